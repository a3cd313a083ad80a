"""Turning a value into plain JSON and a shape, or refusing it with the reason."""

from __future__ import annotations

import base64
import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any

import msgspec

from handoffs.core.errors import Unrecordable
from handoffs.core.facts import Evidence
from handoffs.core.outcomes import BaseOutcome, Outcome, result_of
from handoffs.core.payloads import (
    OutcomeRest,
    Payload,
    adapter_for,
    canonical,
    decode,
    encode,
    explain,
)
from handoffs.core.secrets import Secrets
from handoffs.core.unpacking import path_of

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100

_SCALARS = frozenset({str, int, bool, type(None)})
_CONTAINERS = frozenset({dict, list, tuple})
_TOO_LARGE = f"it is over {MAX_BYTES // 2**20} MB. Store it elsewhere and pass its address."
_TOO_DEEP = f"it contains itself or is nested over {MAX_DEPTH} deep."


class Packed:
    """One value, made ready for the ledger. `outcomes` are those found inside it."""

    __slots__ = ("_secrets", "_withheld", "outcomes", "payload", "plain")

    def __init__(self, value: Any, secrets: Secrets) -> None:
        self._secrets = secrets
        self._withheld = False
        self.outcomes: list[Outcome[Any]] = []
        if type(value) in _CONTAINERS:
            _least_bytes(value, {}, 0)
        self.plain, shape = self._pack(value, 0)
        if secrets.known:
            self.plain, shape = self._withhold(self.plain), self._withhold(shape)
        try:
            raw = encode(self.plain)
        except ValueError as error:  # half of a surrogate pair, or an integer of absurd length
            raise Unrecordable(f"it is not valid JSON ({explain(error)}).") from None
        if len(raw) > MAX_BYTES:
            raise Unrecordable(_TOO_LARGE)
        self.payload = Payload(msgspec.Raw(raw), shape, "", self._withheld)

    def _pack(self, value: Any, depth: int) -> tuple[Any, Any]:
        kind: type = type(value)
        if kind in _SCALARS:
            return value, None
        if depth > MAX_DEPTH:
            raise Unrecordable(_TOO_DEEP)
        if isinstance(value, dict):
            return self._pack_dict(value, depth)
        if kind is list or kind is tuple:
            return self._pack_items(kind.__name__, value, depth)
        if isinstance(value, float):
            return _finite(float(value)), None
        if kind is set or kind is frozenset:
            in_order = sorted(value, key=lambda item: canonical(self._pack(item, depth + 1)[0]))
            return self._pack_items(kind.__name__, in_order, depth)
        if kind is bytes:
            if any(secret.encode(errors="replace") in value for secret in self._secrets.known):
                self._withheld = True
                return self._secrets.stand_in(value), None
            return base64.b64encode(value).decode(), "bytes"
        if kind is Evidence:
            return self._pack(list(value), depth)
        if isinstance(value, BaseOutcome):
            return self._pack_outcome(value, depth)  # type: ignore[arg-type]
        if _is_secret(kind):
            return self._hide(value), None
        return self._pack_object(value), path_of(kind)

    def _pack_items(self, kind: str, items: Iterable[Any], depth: int) -> tuple[list[Any], Any]:
        plain, shapes = [], []
        for item in items:
            json, shape = self._pack(item, depth + 1)
            plain.append(json)
            shapes.append(shape)
        first = shapes[0] if shapes else None
        if shapes.count(first) < len(shapes):
            return plain, [kind, None, shapes]
        return plain, None if first is None and kind == "list" else [kind, first]

    def _pack_dict(self, value: dict[Any, Any], depth: int) -> tuple[Any, Any]:
        named = {str}.issuperset(map(type, value))
        if named and _SCALARS.issuperset(map(type, value.values())):
            return dict(value), None
        values, shape = self._pack_items("list", value.values(), depth)
        if named:
            return dict(zip(value, values, strict=True)), shape and ["dict", shape, None]
        keys = self._pack_items("list", value, depth)
        names = [key if isinstance(key, str) else encode(key).decode() for key in keys[0]]
        if len(set(names)) < len(names):
            raise Unrecordable("two keys of a dict are the same in JSON. Use keys of one type.")
        return dict(zip(names, values, strict=True)), ["dict", shape, list(keys)]

    def _pack_outcome(self, outcome: Outcome[Any], depth: int) -> tuple[Any, Any]:
        self.outcomes.append(outcome)
        result, shape = self._pack(result_of(outcome), depth + 1)
        fields: list[Any] = [getattr(outcome, name, ()) for name in OutcomeRest.__struct_fields__]
        rest = OutcomeRest(*fields)
        plain = {"status": outcome.status, "value": result}
        return plain, ["outcome", shape, msgspec.to_builtins(rest)]

    def _pack_object(self, value: Any) -> Any:
        kind: type = type(value)
        try:
            if isinstance(value, msgspec.Struct):
                return decode(encode(value))
            dump = adapter_for(kind).serializer.to_python
            live = dump(
                value,
                round_trip=True,
                by_alias=False,
                warnings=False,
                polymorphic_serialization=True,
            )
            plain = dump(value, mode="json", round_trip=True, by_alias=False, warnings=False)
        except Exception as error:
            if hasattr(value, "__await__"):
                raise Unrecordable("it is a call that nobody awaited. Add `await`.") from None
            if isinstance(error, RecursionError) or "depth exceeded" in str(error):
                raise Unrecordable(_TOO_DEEP) from None
            has_fields = dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_fields__")
            detail = f" ({explain(error)})" if has_fields else ""
            raise Unrecordable(
                f"a {kind.__name__} has no JSON form{detail}. Use plain data, a pydantic model "
                "or a dataclass; name a live argument, such as a connection, in `context=`."
            ) from None
        return self._mend(live, plain)

    def _mend(self, live: Any, plain: Any) -> Any:
        """Undo what pydantic's JSON hides: the order of sets, NaN as null, secrets as stars."""
        kind: type = type(live)
        if kind in _SCALARS:
            return plain
        if kind is float:
            _finite(live)
        elif isinstance(live, dict) and type(plain) is dict and live.keys() > plain.keys():
            raise Unrecordable(
                f"the field {min(live.keys() - plain.keys())!r} would be lost, since it belongs to "
                "a subclass of the declared type. Declare the subclass, or a union."
            )
        elif isinstance(live, dict) and type(plain) is dict and len(live) == len(plain):
            if not _SCALARS.issuperset(map(type, live.values())):
                return dict(zip(plain, map(self._mend, live.values(), plain.values()), strict=True))
        elif type(plain) is list and hasattr(live, "__len__") and len(live) == len(plain):
            items = list(map(self._mend, live, plain))
            return sorted(items, key=canonical) if kind in (set, frozenset) else items
        elif _is_secret(kind):
            return self._hide(live)
        return plain

    def _hide(self, secret: Any) -> str:
        self._withheld = True
        return self._secrets.stand_in(secret.get_secret_value())

    def _withhold(self, plain: Any) -> Any:
        if isinstance(plain, str):
            text = self._secrets.withhold(plain)
            self._withheld |= text != plain
            return text
        if isinstance(plain, dict):
            return {self._withhold(key): self._withhold(item) for key, item in plain.items()}
        return [self._withhold(item) for item in plain] if isinstance(plain, list) else plain


def _least_bytes(container: Any, known: dict[int, int], depth: int) -> int:
    """Refuses early what repeats its parts, and so is small in memory and vast as JSON."""
    size = 2 * len(container)
    if size <= MAX_BYTES and depth <= MAX_DEPTH:
        known[id(container)] = size  # for now, in case it contains itself
        for part in container.values() if type(container) is dict else container:
            if (kind := type(part)) is str:
                size += len(part)
            elif kind in _CONTAINERS and part:
                size += known.get(id(part)) or _least_bytes(part, known, depth + 1)
    if size > MAX_BYTES:
        raise Unrecordable(_TOO_LARGE)
    known[id(container)] = size
    return size


def _finite(number: float) -> float:
    if not math.isfinite(number):
        raise Unrecordable(f"JSON has no {number}. Use None for a missing number.")
    return number


@functools.lru_cache(maxsize=4096)
def _is_secret(kind: type) -> bool:
    return hasattr(kind, "get_secret_value")
