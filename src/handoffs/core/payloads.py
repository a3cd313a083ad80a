"""Values as the ledger holds them.

The JSON is what a person would write by hand. Types that JSON lacks go beside it, in a *shape*:

    null                       plain JSON
    "bytes", "utf8"            bytes, as base64 or as text
    "module:Class"             an enum, date, UUID, ..., which pydantic reads. In older records also
                               a model or a dataclass, which is then validated
    ["list", shape]            one shape for all items; likewise "tuple", "set", "frozenset" and
                               "evidence"
    ["list", null, [shapes]]   a shape for each item, or the index of an earlier item that has it
    ["dict", shape, keys]      the shape of its values as a list; and, unless its keys are all
                               strings, their [json, shape] as a list
    ["outcome", shape, rest]   an outcome: its result's shape, and its other fields
    ["object", class, signature, {field: shape}, unset, extra]
                               a model, dataclass, named tuple or struct, built from its fields.
                               The last two list names. What is empty at the end is left out
    ["validated", class]       such an object, which only its class's own validation restores
    ["subclass", class, shape, option]
                               a subclass of a built-in type, and the shape of its content
    ["time", class, zone, 1]   a datetime or a time. The 1 is its `fold`, if it has one
    ["member", class]          a member of an enum, by its name
    ["instead", shape, json]   read this JSON, and not what a serializer made of the value
    ["lost", reason]           an input that was passed live, and cannot be read back
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from handoffs.core.effects import Effect
from handoffs.core.facts import Check
from handoffs.core.outcomes import NO_USAGE, OK, Reason, Usage

if TYPE_CHECKING:
    from pydantic import TypeAdapter

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode
canonical = msgspec.json.Encoder(order="sorted").encode

_NO_JSON = msgspec.Raw()


class Payload(msgspec.Struct, omit_defaults=True, gc=False):
    """A value as it is recorded. One that is `withheld` held a secret and cannot be rebuilt."""

    json: msgspec.Raw = _NO_JSON
    shape: Any = None
    ref: str = ""  # the content hash under which a large value's JSON is stored instead
    withheld: bool = False

    def plain(self) -> Any:
        return decode(self.json)


class OutcomeRest(msgspec.Struct, omit_defaults=True):
    """What an outcome's shape holds, so that its JSON is the same whichever attempt gave it."""

    id: str
    reason: Reason = OK
    missing: tuple[str, ...] = ()
    done: tuple[str, ...] = ()
    not_done: tuple[str, ...] = ()
    effects: tuple[Effect, ...] = ()
    checks: tuple[Check, ...] = ()
    usage: Usage = NO_USAGE
    inference: bool = False
    notes: tuple[str, ...] = ()


def sequence_shape(kind: str, shapes: list[Any]) -> Any:
    first = shapes[0] if shapes else None
    is_uniform = shapes.count(first) == len(shapes)
    # A shape may hold data, such as a dict's keys, in which `==` takes True for 1.
    if is_uniform and (type(first) is not list or encode(shapes) == encode([first] * len(shapes))):
        return None if first is None and kind == "list" else [kind, first]
    places: dict[str, int] = {}
    for at, shape in enumerate(shapes):
        if type(shape) is list and (earlier := places.setdefault(repr(shape), at)) < at:
            shapes[at] = earlier
    return [kind, None, shapes]


def item_shapes(shape: Any, count: int) -> list[Any]:
    """The shape of each item, given that of a sequence."""
    if len(shape) == 2:
        return [shape[1]] * count
    return [shape[2][each] if type(each) is int else each for each in shape[2]]


def has_objects(shape: Any) -> bool:
    """Whether it says how to rebuild an object. The first release only named an object's class."""
    text = encode(shape)
    return b'["object",' in text or b'["validated",' in text


def digest(material: bytes, size: int = 10) -> str:
    return hashlib.blake2b(material, digest_size=size).hexdigest()


@functools.lru_cache(maxsize=4096)
def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    from pydantic import TypeAdapter  # on first use, since it doubles the time to import

    return TypeAdapter(annotation)


def explain(error: BaseException) -> str:
    """What is wrong with a value, without the value: it may be a secret or rejected text."""
    from pydantic import ValidationError

    if not isinstance(error, ValidationError):
        return str(error).partition("\n")[0]
    problems = error.errors(include_input=False, include_url=False)
    return "; ".join(
        f"{'.'.join(map(str, each['loc']))}: {each['msg']}".removeprefix(": ")
        for each in problems[:10]
    )


def preview(plain: Any, limit: int = 80) -> str:
    """A short, one-line form of JSON data, for messages."""
    if isinstance(plain, Mapping):
        text = ", ".join(f"{name}={encode(item).decode()}" for name, item in plain.items())
    else:
        text = encode(plain).decode()
    return text if len(text) <= limit else text[: limit - 1] + "…"
