"""Turning a value into plain JSON and a shape, or refusing it with the reason.

Step ids, keys and facts hash the plain JSON, so that must never change for a value that has one.
"""

from __future__ import annotations

import base64
import contextlib
import enum
import math
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

import msgspec

from handoffs.core.classes import Classes
from handoffs.core.describing import SCALARS, Describer, Irregular, Refused, is_secret
from handoffs.core.errors import Unrecordable
from handoffs.core.facts import Evidence
from handoffs.core.layouts import MISSING, Layout, layout_of
from handoffs.core.outcomes import BaseOutcome, Outcome, result_of
from handoffs.core.payloads import (
    OutcomeRest,
    Payload,
    adapter_for,
    canonical,
    decode,
    encode,
    explain,
    sequence_shape,
)
from handoffs.core.secrets import Secrets
from handoffs.core.subclasses import base_of, content_of

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100

_CONTAINERS = frozenset({dict, list, tuple})
_TOO_LARGE = f"it is over {MAX_BYTES // 2**20} MB. Store it elsewhere and pass its address."
_TOO_DEEP = f"it contains itself or is nested over {MAX_DEPTH} deep."


class _NoJson(Exception):
    """Neither pydantic nor msgspec can write this object."""


class Packed:
    """One value, made ready for the ledger. Raises `Unrecordable` if it has no JSON form.

    `outcomes` are those found inside it. `draft` is its record even if it `is_lossy`, and then
    cannot be read back; `payload` is one that can.
    """

    __slots__ = (
        "_depth",
        "_describer",
        "_is_strict",
        "_secrets",
        "_value",
        "_withheld",
        "draft",
        "is_lossy",
        "outcomes",
        "plain",
    )

    draft: Payload
    is_lossy: bool
    _describer: Describer | None

    def __init__(self, value: Any, secrets: Secrets) -> None:
        self._value, self._secrets = value, secrets
        if type(value) in _CONTAINERS:
            _least_bytes(value, {}, 0)
        self._pack_whole(strictly=False)
        if self.is_lossy and type(value) is dict:
            self._value = dict(value)  # a call goes on to replace the outcomes among its inputs

    @property
    def payload(self) -> Payload:
        """Raises `Unrecordable`, with the field's name, if the value would not come back equal."""
        if self.is_lossy:
            # Only now, since this may run a class's validators to see whether they restore it.
            exact = object.__new__(Packed)
            exact._value, exact._secrets = self._value, self._secrets
            exact._pack_whole(strictly=True)
            self.draft, self._describer, self.is_lossy = exact.draft, exact._describer, False
        return self.draft

    @property
    def classes(self) -> Classes:
        return self._describer.classes if self._describer else {}

    @property
    def unshown(self) -> list[Any]:
        """What the value has that its plain JSON does not tell, as JSON data."""
        return self._describer.unshown if self._describer else []

    def _pack_whole(self, strictly: bool) -> None:
        self._is_strict, self._withheld, self.is_lossy = strictly, False, False
        self._describer = None
        self.outcomes: list[Outcome[Any]] = []
        try:
            self.plain, shape = self._pack(self._value, 0)
            if self._secrets.known:
                self.plain, shape = self._withhold(self.plain), self._withhold(shape)
            raw = encode(self.plain)
            size = len(raw) + (len(encode(self.unshown)) if self._describer and self.unshown else 0)
        except Refused as error:
            raise Unrecordable(self._secrets.withhold(str(error))) from None
        except RecursionError:
            raise Unrecordable(_TOO_DEEP) from None
        except ValueError as error:  # half of a surrogate pair, or an integer of absurd length
            raise Unrecordable(f"it is not valid JSON ({explain(error)}).") from None
        if size > MAX_BYTES:
            raise Unrecordable(_TOO_LARGE)
        self.draft = Payload(msgspec.Raw(raw), shape, "", self._withheld)

    def _pack(self, value: Any, depth: int) -> tuple[Any, Any]:
        kind: type = type(value)
        if kind in SCALARS:
            return value, None
        if depth > MAX_DEPTH:
            raise Unrecordable(_TOO_DEEP)
        if kind is dict:
            return self._pack_dict(value, depth)
        if kind is list or kind is tuple:
            return self._pack_items(kind.__name__, value, depth)
        if kind is float:
            return _finite(value), None
        if kind is set or kind is frozenset:
            pairs = [self._pack(item, depth + 1) for item in value]
            pairs.sort(key=lambda pair: canonical(pair[0]))
            shapes = [shape for _, shape in pairs]
            return [json for json, _ in pairs], sequence_shape(kind.__name__, shapes)
        if kind is bytes:
            if any(secret.encode(errors="replace") in value for secret in self._secrets.known):
                self._withheld = True
                return self._secrets.stand_in(value), None
            return base64.b64encode(value).decode(), "bytes"
        if kind is Evidence:
            return self._pack_items("evidence", value, depth)
        if isinstance(value, BaseOutcome):
            return self._pack_outcome(value, depth)  # type: ignore[arg-type]
        if isinstance(value, dict | float):
            return self._pack_subclass(value, depth)
        if is_secret(kind):
            return self._hide(value), None
        return self._pack_object(value, depth)

    def _pack_items(
        self, kind: str, items: Iterable[Any], depth: int, names: Iterable[Any] = ()
    ) -> tuple[list[Any], Any]:
        plain: list[Any] = []
        shapes = []
        try:
            for item in items:
                json, shape = self._pack(item, depth + 1)
                plain.append(json)
                shapes.append(shape)
        except Refused as error:
            error.path.insert(0, [*names][len(plain)] if names else len(plain))
            raise
        return plain, sequence_shape(kind, shapes)

    def _pack_dict(self, value: dict[Any, Any], depth: int) -> tuple[Any, Any]:
        named = {str}.issuperset(map(type, value))
        if named and SCALARS.issuperset(map(type, value.values())):
            return dict(value), None
        values, shape = self._pack_items("list", value.values(), depth, value)
        if named:
            return dict(zip(value, values, strict=True)), shape and ["dict", shape, None]
        keys = self._pack_items("list", value, depth)
        names = [key if isinstance(key, str) else encode(key).decode() for key in keys[0]]
        if len(set(names)) < len(names):
            raise Refused("two keys of a dict are the same in JSON. Use keys of one type.")
        return dict(zip(names, values, strict=True)), ["dict", shape, list(keys)]

    def _pack_outcome(self, outcome: Outcome[Any], depth: int) -> tuple[Any, Any]:
        self.outcomes.append(outcome)
        result, shape = self._pack(result_of(outcome), depth + 1)
        fields: list[Any] = [getattr(outcome, name, ()) for name in OutcomeRest.__struct_fields__]
        rest = OutcomeRest(*fields)
        plain = {"status": outcome.status, "value": result}
        return plain, ["outcome", shape, msgspec.to_builtins(rest)]

    def _describer_at(self, depth: int) -> Describer:
        self._depth = depth
        if self._describer is None:
            self._describer = Describer(self._pack_part, self._is_strict)
        return self._describer

    def _pack_part(self, value: Any) -> tuple[Any, Any]:
        depth = self._depth
        try:
            return self._pack(value, depth + 1)
        finally:
            self._depth = depth

    def _shape(self, describe: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return describe(*arguments)
        except Refused as error:
            if self._is_strict:
                raise
            self.is_lossy = True
            return ["lost", str(error)]

    def _pack_subclass(self, value: Any, depth: int) -> tuple[Any, Any]:
        if isinstance(value, dict):  # it may have its own idea of what it holds
            plain, inner = self._pack_dict(value, depth)
            content = dict(zip(value, value.values(), strict=True))
        else:
            plain, inner = self._pack(content := content_of(value), depth)
        describer = self._describer_at(depth)
        if isinstance(value, enum.Enum):
            return plain, self._shape(describer.leaf, value, plain)
        return plain, self._shape(describer.subclass, value, inner, content)

    def _pack_object(self, value: Any, depth: int) -> tuple[Any, Any]:
        describer = self._describer_at(depth)
        try:
            plain = _dump(value, "json")
            if (shape := describer.shape_if_regular(value, plain)) is not None:
                return plain, shape
            if not isinstance(value, msgspec.Struct):
                plain = self._mended(value, plain)
        except _NoJson as error:
            return self._pack_unknown(value, depth, *error.args)
        return plain, self._shape(describer.whole, value, plain)

    def _pack_unknown(self, value: Any, depth: int, error: Exception) -> tuple[Any, Any]:
        """An object that pydantic cannot write may still have parts that we can."""
        kind: type = type(value)
        if hasattr(value, "__await__"):
            raise Refused("it is a call that nobody awaited. Add `await`.")
        if isinstance(error, RecursionError) or "depth exceeded" in str(error):
            raise Unrecordable(_TOO_DEEP)
        if isinstance(value, enum.Enum | datetime):
            text = value.isoformat() if isinstance(value, datetime) else value.name
            return text, self._shape(self._describer_at(depth).leaf, value, text)
        if layout := layout_of(kind):
            return self._pack_fields(value, layout, depth)
        if base_of(kind):
            return self._pack_subclass(value, depth)
        raise Refused(
            f"a {kind.__name__} has no JSON form. Use plain data, a pydantic model or a "
            "dataclass; name a live argument, such as a connection, in `context=`."
        )

    def _pack_fields(self, value: Any, layout: Layout, depth: int) -> tuple[Any, Any]:
        parts: dict[str, Any] = {}
        shapes = {}
        values, extra, *_ = layout.contents(value)
        for name, part in (values | extra).items():
            try:
                if name in layout.serialized:  # which may mask it, and so is never passed by
                    alone = _dump(value, "json", only=name)
                    split = layout.split(self._mended(value, alone, name))
                    parts |= {name: split[name]} if name in split else {}
                elif not (name in layout.excluded or part is MISSING or part is msgspec.UNSET):
                    parts[name], shapes[name] = self._pack(part, depth + 1)
            except _NoJson as error:
                problem = explain(error.args[0])
                raise Refused(f"its serializer fails ({problem}). Correct that.", name) from None
            except Refused as error:
                error.path.insert(0, name)
                raise
        plain = layout.join(parts)
        return plain, self._shape(self._describer_at(depth).object, value, plain, shapes)

    def _mended(self, value: Any, plain: Any, only: str = "") -> Any:
        live = _dump(value, "python", only, subclasses=True)
        with contextlib.suppress(Irregular):
            return self._mend(live, plain)
        # A field holds a subclass of its declared type, with more fields than the JSON has.
        # If it still lacks them, a serializer leaves them out, which the shape answers for.
        plain = _dump(value, "json", only, subclasses=True)
        return self._mend(live, plain, whole=False)

    def _mend(self, live: Any, plain: Any, whole: bool = True) -> Any:
        """Undo what pydantic's JSON hides: the order of sets, NaN as null, secrets as stars."""
        kind: type = type(live)
        if kind in SCALARS:
            return plain
        if kind is float:
            _finite(live)
        elif isinstance(live, dict) and type(plain) is dict and live.keys() > plain.keys():
            if whole:
                raise Irregular
            return self._mend({key: live[key] for key in plain}, plain, whole)
        elif isinstance(live, dict) and type(plain) is dict and len(live) == len(plain):
            if not SCALARS.issuperset(map(type, live.values())):
                parts = self._mend_each(plain, live.values(), plain.values(), whole)
                return dict(zip(plain, parts, strict=True))
        elif type(plain) is list and hasattr(live, "__len__") and len(live) == len(plain):
            items = self._mend_each(range(len(plain)), live, plain, whole)
            return sorted(items, key=canonical) if kind in (set, frozenset) else items
        elif is_secret(kind):
            return self._hide(live)
        return plain

    def _mend_each(
        self, names: Iterable[Any], live: Iterable[Any], plain: Iterable[Any], whole: bool
    ) -> list[Any]:
        mended = []
        for name, part, json in zip(names, live, plain, strict=False):
            try:
                mended.append(self._mend(part, json, whole))
            except Refused as error:
                error.path.insert(0, name)
                raise
        return mended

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


def _dump(value: Any, mode: str, only: str = "", subclasses: bool | None = None) -> Any:
    kind: type = type(value)
    try:
        if isinstance(value, msgspec.Struct):
            return decode(encode(value))
        return adapter_for(kind).serializer.to_python(
            value,
            mode=mode,
            include={only} if only else None,
            round_trip=True,
            by_alias=False,
            warnings=False,
            polymorphic_serialization=subclasses,
        )
    except Exception as error:
        raise _NoJson(error) from None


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
        raise Refused(f"JSON has no {number}. Use None for a missing number.")
    return number
