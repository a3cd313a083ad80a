"""Values as the ledger holds them.

The JSON is what a person would write by hand. Types that JSON lacks go beside it, in a *shape*:

    null                       plain JSON
    "module:Class"             a model, dataclass, enum, date, ...
    ["list", shape]            one shape for all items; likewise "tuple", "set" and "frozenset"
    ["list", null, [shapes]]   a shape for each item
    ["dict", shape, keys]      the shape of its values as a list; and, unless its keys are all
                               strings, their [json, shape] as a list
    ["outcome", shape, rest]   an outcome: its result's shape, and its other fields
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
