"""What makes two calls of an effect the same write: its key, its arguments and its scope.

The scope is a fingerprint of all that its function gets without being recorded: its `context=`
arguments, the object of a method, and what a factory closed over.
"""

from __future__ import annotations

import contextlib
import functools
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from handoffs.core.conforming import Conformer
from handoffs.core.effects import Effect
from handoffs.core.equality import normal_form, text_of
from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.fingerprints import CHANGING, Fingerprint, differing, fingerprint
from handoffs.core.packing import Packed
from handoffs.core.payloads import canonical, digest, encode
from handoffs.core.secrets import Secrets
from handoffs.runtime.addresses import FRAMEWORK_CONTEXTS


def with_declared_types(inputs: dict[str, Any], types: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments as their annotations have them, such as 7 for "7". For comparing only."""
    converted = {}
    for name, value in inputs.items():
        declared = types.get(name, Any)
        if declared is not Any and type(value) is not declared and value is not None:
            with contextlib.suppress(Exception):  # then it is compared as it is
                converted[name] = _converter(declared)(value)
    return inputs | converted if converted else inputs


@functools.lru_cache(maxsize=1024)
def _converter(declared: Any) -> Callable[[Any], Any]:
    from pydantic import ConfigDict

    holder = type("Holder", (), {"__annotations__": {"it": declared}})
    if typing.get_origin(declared) is Annotated or typing.get_args(declared):
        declared = typing.get_type_hints(holder)["it"]  # without the user's validators
    config = ConfigDict(coerce_numbers_to_str=True, arbitrary_types_allowed=True)
    validate = Conformer(tuple[declared], config=config).convert
    return lambda value: validate((value,))[0]


def arguments_digest(inputs: dict[str, Any], secrets: Secrets) -> str:
    return secrets.keyed(canonical(normal_form(inputs, secrets)))[:24]


def key_text(name: str, key: Any, secrets: Secrets) -> str:
    if format_1_key_text(name, key, secrets) in ("", "null") and not key:
        raise UsageError(f"The key of {name} is {key!r}. Give what identifies the write")
    return text_of(key, secrets)


def format_1_key_text(name: str, key: Any, secrets: Secrets) -> str:
    """The text under which the first release stored a key, so that its keys stay used."""
    try:
        plain = Packed(key, secrets).plain
    except Unrecordable as error:
        raise UsageError(f"The key of {name} cannot be recorded: {error}") from None
    return plain if isinstance(plain, str) else canonical(plain).decode()


def key_cell(name: str, key: str) -> str:
    return digest(encode([name, key]), 20)


def scope_of(arguments: Mapping[str, Any], secrets: Secrets) -> Fingerprint:
    settings, own = {}, dict(arguments)
    for name, value in arguments.items():
        for reduce in FRAMEWORK_CONTEXTS:
            if (part := reduce(value)) is not NotImplemented:
                settings[name] = part
                own.pop(name, None)
    return fingerprint(own, secrets) | fingerprint(settings, secrets, settings_only=True)


def without_own_changes(before: Effect, after: Fingerprint) -> tuple[tuple[str, str], ...]:
    """A write's scope, less the parts that it changed: those are what it writes to."""
    changed = differing(dict(before.scope), after)
    return tuple((path, CHANGING if path in changed else it) for path, it in before.scope)


def has_same_arguments(one: Effect, other: Effect) -> bool:
    return one.call == other.call or "" != one.arguments == other.arguments


def other_scope(one: Effect, other: Effect) -> str:
    """Words for how their scopes differ. Empty if they do not."""
    paths = differing(dict(one.scope), dict(other.scope)) if one.scope else []
    return f"another {', '.join(f'`{path}`' for path in paths[:3])}" if paths else ""


def is_same_call(one: Effect, other: Effect) -> bool:
    return has_same_arguments(one, other) and not other_scope(one, other)
