"""Working out the shape that turns an object's JSON back into that very object.

The JSON is pydantic's or msgspec's, so it may lack a field or show it in another form. The shape
makes up for that, but never with something that the class keeps out of its JSON.
"""

from __future__ import annotations

import base64
import contextlib
import enum
import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from operator import is_
from typing import Any, Protocol
from uuid import UUID

from handoffs.core.classes import Classes, path_of
from handoffs.core.errors import Unrecordable
from handoffs.core.facts import NO_EVIDENCE, Evidence
from handoffs.core.layouts import MISSING, Layout, attributes, layout_of
from handoffs.core.outcomes import BaseOutcome
from handoffs.core.payloads import canonical, encode, item_shapes, sequence_shape
from handoffs.core.sameness import same
from handoffs.core.subclasses import base_of, content_of, option_of
from handoffs.core.timezones import zone_of
from handoffs.core.unpacking import Unpacker, validated
from handoffs.core.values import leaves

SCALARS: frozenset[type] = frozenset({str, int, bool, type(None)})

_WORDS = re.compile(r"[^\W\d_]+|\d+")
_FIGURES = (float, Decimal, date, time, timedelta)
_OFF_THE_RECORD = "Nothing is recorded that a class keeps out of its JSON."


class Refused(Unrecordable):
    """A part of a value cannot be kept. `path` leads to it, and grows on the way out."""

    def __init__(self, reason: str, *path: Any) -> None:
        self.reason, self.path = reason, list(path)

    def __str__(self) -> str:
        place = ".".join(f"{name!s:.60}" for name in self.path)
        return f"in `{place}`, {self.reason}" if place else self.reason


class Irregular(Exception):
    """The JSON is more than a plain image of the value, and so may need mending."""


class Packer(Protocol):
    def __call__(self, value: Any, /) -> tuple[Any, Any]:
        """A value's own JSON and shape."""


class Describer:
    """`may_validate` lets it try a class's own validation on what it cannot rebuild otherwise."""

    def __init__(self, pack: Packer, may_validate: bool) -> None:
        self._pack, self._may_validate = pack, may_validate
        self.classes: Classes = {}
        self.unshown: list[Any] = []  # the JSON of what only the shape tells
        self._is_hasty = False

    def path(self, cls: type) -> str:
        path = path_of(cls)
        if self.classes.setdefault(path, cls) is not cls:
            raise Refused(f"two classes are named {cls.__qualname__}. Rename one.")
        return path

    def shape_if_regular(self, value: Any, plain: Any) -> Any:
        """None if the JSON is irregular, and then it has had no effect."""
        self._is_hasty = True
        try:
            return self.shape(value, plain)
        except (Refused, Irregular):
            return None
        finally:
            self._is_hasty = False

    def whole(self, value: Any, plain: Any) -> Any:
        """The shape of an object, given its own JSON. Raises `Refused`."""
        kind: type = type(value)
        is_leaf = _method_for(kind) is Describer._leaf
        return self.leaf(value, plain) if is_leaf else self.shape(value, plain)

    def _note_irregular(self) -> None:
        if self._is_hasty:
            raise Irregular

    def shape(self, value: Any, plain: Any) -> Any:
        """Raises `Refused`."""
        kind: type = type(value)
        if kind is type(plain) and kind in SCALARS and value == plain:
            return None
        return _method_for(kind)(self, value, plain)

    def _instead(self, value: Any, plain: Any) -> Any:
        """The value's own JSON, to be read in place of what a serializer made of it."""
        self._note_irregular()
        if plain is not MISSING and not _shows(plain, value):
            raise Refused(f"its serializer changes or masks it. {_OFF_THE_RECORD} Remove that.")
        json, shape = self._pack(value)
        if json != plain:
            self.unshown.append(json)
        return ["instead", shape, json]

    def _float(self, value: float, plain: Any) -> Any:
        is_same = _is_finite(plain) and value == plain
        return None if is_same and (value or same(value, plain)) else self._instead(value, plain)

    def _bytes(self, value: bytes, plain: Any) -> Any:
        if type(plain) is str and plain.encode(errors="replace") == value:
            return "utf8"
        return "bytes" if plain == base64.b64encode(value).decode() else self._instead(value, plain)

    def _secret(self, value: Any, plain: Any) -> Any:
        self._note_irregular()
        return self._instead(value, MISSING)

    def _each(self, names: Iterable[Any], values: Iterable[Any], parts: Iterable[Any]) -> list[Any]:
        shapes: list[Any] = []
        for name, value, part in zip(names, values, parts, strict=True):
            try:
                shapes.append(self.shape(value, part))
            except Refused as error:
                error.path.insert(0, name)
                raise
        return shapes

    def _sequence(self, value: Any, plain: Any) -> Any:
        if type(plain) is not list or len(value) != len(plain):
            return self._instead(value, plain)
        kind = "evidence" if type(value) is Evidence else type(value).__name__
        if SCALARS.issuperset(map(type, value)) and all(map(is_, value, plain)):
            return None if kind == "list" else [kind, None]
        return sequence_shape(kind, self._each(range(len(value)), value, plain))

    def _set(self, value: Any, plain: Any) -> Any:
        self._note_irregular()
        json, shape = self._pack(value)
        shapes = dict(zip(map(canonical, json), item_shapes(shape, len(json)), strict=True))
        listed = list(map(canonical, plain)) if type(plain) is list else [b""]
        if len(shapes) < len(json) or sorted(listed) != sorted(shapes):
            return self._instead(value, plain)
        return sequence_shape(shape[0], [shapes[item] for item in listed])

    def _dict(self, value: dict[Any, Any], plain: Any) -> Any:
        named = {str}.issuperset(map(type, value))
        if type(plain) is not dict or len(value) != len(plain) or (named and [*value] != [*plain]):
            return self._instead(value, plain)
        shape = sequence_shape("list", self._each(value, value.values(), plain.values()))
        if named:
            return shape and ["dict", shape, None]
        self._note_irregular()
        return ["dict", shape, list(self._pack([*value]))]

    def _subclass(self, value: Any, plain: Any) -> Any:
        try:
            content = content_of(value)
            return self.subclass(value, self.shape(content, plain), content)
        except Refused as error:
            return self._by_validation(value, plain, error)

    def subclass(self, value: Any, inner: Any, content: Any) -> Any:
        """The shape of an instance of a subclass of a built-in type, given that of its content."""
        name, option = type(value).__name__, option_of(value)
        instead = f"Convert it to a plain {type(content).__name__}."
        if not same(content, content_of(value)):
            raise Refused(f"a {name} holds more than it shows. {instead}")
        for attribute in attributes(value):
            raise Refused(f"this attribute of a {name} is not in its JSON. {instead}", attribute)
        if callable(option) and not isinstance(option, type):
            raise Refused(f"a {name} has a function as its `default_factory`. {instead}")
        option = self.path(option) if isinstance(option, type) else option
        return ["subclass", self.path(type(value)), inner, option]

    def _object(self, value: Any, plain: Any) -> Any:
        try:
            return self.object(value, plain)
        except Refused as error:
            return self._by_validation(value, plain, error)

    def object(self, value: Any, plain: Any, known: Mapping[str, Any] = {}) -> Any:
        """The shape of a value with fields. `known` has the shapes of those that have one."""
        kind: type = type(value)
        layout = layout_of(kind)
        assert layout
        values, extra, unset, hidden = layout.contents(value)
        parts = layout.split(plain)
        if extra:
            for name in extra.keys() & values.keys():
                raise Refused("a field and an extra have one name. Remove the extra.", name)
            values = values | extra
        if layout.serialized or len(parts) != len(values):
            self._note_irregular()
        shapes = {}
        for name, part in values.items():
            shown = parts.get(name, MISSING)
            if part is shown and (type(part) in SCALARS or _is_finite(part)):
                continue
            try:
                if shown is MISSING:
                    shape = self._absent(layout, values, name, plain)
                else:
                    shape = known[name] if name in known else self.shape(part, shown)
            except Refused as error:
                error.path.insert(0, name)
                raise
            if shape is not None:
                shapes[name] = shape
        if hidden:
            shapes |= self._hidden(hidden, layout.hidden_defaults(values))
        shape = ["object", self.path(kind), layout.signature, shapes, unset, [*extra]]
        return shape[: 6 if extra else 5 if unset else 4 if shapes else 3]

    def _absent(self, layout: Layout, values: dict[str, Any], name: str, plain: Any) -> Any:
        """The shape of a field that its object's JSON does not have."""
        self._note_irregular()
        value, is_excluded = values[name], name in layout.excluded
        if value is MISSING:
            raise Refused("the field has no value. Give it one.")
        if name in layout.fields and same(value, layout.fields[name].default(values)):
            return None
        kind: type = type(value)
        if is_secret(kind):
            return self._secret(value, MISSING)
        if is_excluded:
            raise Refused(
                f"the field is excluded. {_OFF_THE_RECORD} Include it, or leave it unset."
            )
        if not layout.is_passed_over(name, layout.split(plain)) and not _shows(plain, value, True):
            raise Refused(f"its class leaves it out. {_OFF_THE_RECORD} Include it.")
        return self._instead(value, MISSING)

    def _hidden(self, hidden: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        shapes = {}
        for name, value in hidden.items():
            kind: type = type(value)
            if is_secret(kind):
                shapes[name] = self._secret(value, MISSING)
            elif not same(value, defaults.get(name, MISSING)):
                reason = f"the attribute is not a field. {_OFF_THE_RECORD} Make it a field."
                raise Refused(reason, name)
        return shapes

    def _by_validation(self, value: Any, plain: Any, error: Refused) -> Any:
        """Its class may work out again, from the JSON, what a shape cannot hold."""
        if self._may_validate and not self._is_hasty:
            with contextlib.suppress(Exception):
                if same(value, validated(type(value), encode(plain))):
                    return ["validated", self.path(type(value))]
        raise error

    def _leaf(self, value: Any, plain: Any) -> Any:
        try:
            return self.leaf(value, plain)
        except Refused:
            self._note_irregular()
            return self._instead(value, plain)

    def leaf(self, value: Any, plain: Any) -> Any:
        """The shape of a value that has no parts of its own, if this JSON gives it back."""
        kind: type = type(value)
        shape: Any = self.path(kind)
        if _is_usual_text(kind, value, plain):
            return ["time", shape, "UTC"] if kind is datetime else shape
        if hasattr(value, "__recorded_by_name__"):
            return shape
        if isinstance(value, datetime | time):
            try:
                shape = ["time", shape, zone_of(value, self.path), *[1] * value.fold]
            except Unrecordable as error:
                raise Refused(str(error)) from None
        if self._gives(value, plain, shape):
            return shape
        if isinstance(value, datetime | time):  # pydantic drops the seconds of an offset
            exact = ["instead", shape, value.isoformat()]
        elif isinstance(value, enum.Enum):
            exact = ["instead", ["member", shape], value.name]
        else:
            exact = None
        if exact and _shows(plain, value) and self._gives(value, plain, exact):
            self._note_irregular()
            self.unshown.append(exact[2])
            return exact
        name = type(value).__name__
        raise Refused(f"a {name} does not come back equal from its JSON. Convert it to plain data.")

    def _gives(self, value: Any, plain: Any, shape: Any) -> bool:
        try:
            back = Unpacker(lambda id: NO_EVIDENCE, False, self.classes).unpack(plain, shape, {})
        except Exception:
            return False
        return same(value, back)


@functools.lru_cache(maxsize=4096)
def is_secret(kind: type) -> bool:
    return hasattr(kind, "get_secret_value")


@functools.lru_cache(maxsize=4096)
def _method_for(kind: Any) -> Callable[[Describer, Any, Any], Any]:
    exact: dict[type, Callable[[Describer, Any, Any], Any]] = {
        **dict.fromkeys(SCALARS, Describer._instead),
        **dict.fromkeys((list, tuple, Evidence), Describer._sequence),
        **dict.fromkeys((set, frozenset), Describer._set),
        dict: Describer._dict,
        float: Describer._float,
        bytes: Describer._bytes,
    }
    if kind in exact:
        return exact[kind]
    layout, base = layout_of(kind), base_of(kind)
    if is_secret(kind):
        return Describer._secret
    if issubclass(kind, BaseOutcome):
        return Describer._instead
    if issubclass(kind, enum.Enum):
        return Describer._leaf
    if layout:
        return Describer._object
    return Describer._subclass if base else Describer._leaf


def _is_usual_text(kind: type, value: Any, plain: Any) -> bool:
    """The commonest leaves need no trial."""
    if type(plain) is not str:
        return False
    if kind is datetime:
        return value.tzinfo is UTC and not value.fold and plain == f"{value.isoformat()[:-6]}Z"
    if kind is UUID or kind is date or (kind is Decimal and value.is_finite()):
        return plain == str(value)
    return isinstance(value, enum.Enum) and type(value._value_) is str and plain == value._value_


def _is_finite(value: Any) -> bool:
    return type(value) is float and math.isfinite(value)


def _shows(plain: Any, value: Any, to_the_digit: bool = False) -> bool:
    """Whether a serializer's output has every word of a value. It may round or reword a figure."""
    shown = {word for leaf, names, _ in leaves(plain) for word in _words(leaf, *names)}
    has_figures = not to_the_digit and any(map(str.isdigit, shown))
    return all(
        shown.issuperset(_words(leaf)) or (has_figures and isinstance(leaf, _FIGURES))
        for leaf in _telling_parts(value)
    )


def _words(*parts: Any) -> list[str]:
    texts = (it.decode(errors="replace") if isinstance(it, bytes) else str(it) for it in parts)
    return [word.lstrip("0") or "0" for text in texts for word in _WORDS.findall(text.casefold())]


def _telling_parts(value: Any) -> Iterator[Any]:
    """The leaves of a value that could give something away."""
    kind: type = type(value)
    if value is None or isinstance(value, bool | enum.Enum | BaseOutcome) or is_secret(kind):
        return
    if layout := layout_of(kind):
        value = [
            part for name, part in layout.contents(value)[0].items() if name not in layout.excluded
        ]
    elif base_of(kind):
        value = content_of(value)
    if isinstance(value, dict | list | tuple | set | frozenset):
        for part in value.items() if isinstance(value, dict) else value:
            yield from _telling_parts(part)
    else:
        yield value
