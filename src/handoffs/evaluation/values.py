"""Recorded values as a case holds them: with no secret, and safe to edit and save again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec

from handoffs.core.artifacts import handles_in
from handoffs.core.credentials import ANY_MASK, MASK
from handoffs.core.errors import Unrecordable
from handoffs.core.payloads import Payload, canonical, encode, item_shapes
from handoffs.core.secrets import Secrets
from handoffs.core.unpacking import FindEvidence, Reader

_scrub = Secrets().scrub


def _mapped(plain: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(plain, dict):
        plain = {change(key): _mapped(item, change) for key, item in plain.items()}
    elif isinstance(plain, list | tuple):
        plain = [_mapped(item, change) for item in plain]
    return change(plain)


def _masked(part: Any) -> Any:
    return _scrub(ANY_MASK.sub(MASK, part)) if isinstance(part, str) else part


def masked(plain: Any) -> Any:
    """Without the keyed hashes of known secrets, or anything shaped like a credential."""
    return _mapped(plain, _masked)


def in_run(plain: Any, run: str) -> Any:
    """With each artifact's handle as that run would hold it."""

    def moved(part: Any) -> Any:
        is_handle = isinstance(part, dict) and "run" in part and handles_in(str(part.get("id")))
        return part | {"run": run} if is_handle else part

    return _mapped(plain, moved)


def same_form(plain: Any) -> bytes:
    """Equal for values that differ only in secrets, key order, or 1 against 1.0."""

    def whole(part: Any) -> Any:
        return int(part) if isinstance(part, float) and part.is_integer() else _masked(part)

    return canonical(_mapped(in_run(plain, ""), whole))


def types_of(plain: Any, shape: Any) -> Any:
    """A shape that names a dict's keys, where the ledger's counts on their order."""
    match shape:
        case ["dict", values, None]:
            pairs = zip(plain.items(), item_shapes(values, len(plain)), strict=True)
            return {key: types_of(item, inner) for (key, item), inner in pairs if inner}
    return shape


def rebuilt(plain: Any, types: Any, reader: Reader, evidence: FindEvidence) -> Any:
    """A copy of the value in its own types. Raises `Unrecordable` if it does not fit them."""
    if isinstance(types, dict) and isinstance(plain, dict):
        return {key: rebuilt(it, types.get(key), Reader(), evidence) for key, it in plain.items()}
    try:
        return reader.read(Payload(msgspec.Raw(encode(plain)), types), evidence, edited=True)
    except AttributeError:  # the ledger's values always fit their shapes, but these are edited
        raise Unrecordable("it is not what its `types` say.") from None
