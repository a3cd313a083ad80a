"""Rebuilding a recorded value from its JSON and its shape."""

from __future__ import annotations

import contextlib
import enum
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec

from handoffs.core import subclasses
from handoffs.core.classes import Classes, NotLoaded, classes_in, find_class, path_of
from handoffs.core.conforming import conformer_for
from handoffs.core.errors import Unrecordable
from handoffs.core.facts import NO_EVIDENCE, Evidence
from handoffs.core.layouts import MISSING, Layout, layout_of
from handoffs.core.outcomes import build
from handoffs.core.payloads import (
    OutcomeRest,
    Payload,
    adapter_for,
    encode,
    explain,
    has_objects,
    item_shapes,
)
from handoffs.core.timezones import moment_from

FindEvidence: TypeAlias = Callable[[str], Evidence]

_SEQUENCES: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "evidence": Evidence,
}


class Reader:
    """`annotation` says which classes to expect, if it is known."""

    def __init__(self, annotation: Any = Any) -> None:
        self._annotation = annotation
        self._expected = classes_in(annotation)
        for cls in self._expected.values():
            path_of(cls)

    def read(
        self,
        payload: Payload,
        evidence: FindEvidence = lambda id: NO_EVIDENCE,
        *,
        edited: bool = False,
        classes: Classes | None = None,
    ) -> Any:
        """The value. `evidence` finds the facts of any outcome inside it, by the outcome's id.

        JSON that a person may have `edited` is held to the types of its fields. `classes` are the
        very classes that the value had, if it was packed in this process.
        """
        if payload.withheld:
            raise Unrecordable("it held a secret, and secrets are never recorded.")
        unpacker = Unpacker(evidence, edited, classes or {})
        try:
            return unpacker.unpack(payload.plain(), payload.shape, self._expected)
        except LookupError as error:
            # The class was renamed, and the annotation knows it now.
            if self._annotation is not Any and not has_objects(payload.shape):
                with contextlib.suppress(Exception):
                    return validated(self._annotation, bytes(payload.json))
            raise Unrecordable(f"its class {error} is not loaded. Import it first.") from None
        except (ValueError, TypeError, RecursionError) as error:
            raise Unrecordable(f"its JSON does not fit its class ({explain(error)}).") from None


class Unpacker:
    def __init__(self, evidence: FindEvidence, edited: bool, classes: Classes) -> None:
        self._evidence, self._edited, self._classes = evidence, edited, classes

    def unpack(self, plain: Any, shape: Any, expected: Classes) -> Any:
        """`expected` are the classes that the annotation at this place names."""
        if shape is None:
            return plain
        if type(shape) is str:
            return self._leaf(plain, shape, expected)
        kind = shape[0]
        if kind == "object":
            return self._object(plain, expected, *shape[1:])
        if kind in _SEQUENCES:
            if shape == [kind, None]:
                return _SEQUENCES[kind](plain)
            pairs = zip(plain, item_shapes(shape, len(plain)), strict=True)
            return _SEQUENCES[kind]([self.unpack(item, each, expected) for item, each in pairs])
        if kind == "time":
            _, path, zone, *fold = shape
            return moment_from(self._class(path, expected), plain, zone, sum(fold), find_class)
        find = functools.partial(self._class, expected=expected)
        match shape:
            case ["dict", inner, keys]:
                names = self.unpack(keys[0], keys[1], expected) if keys else plain
                values = self.unpack([*plain.values()], inner, expected)
                return dict(zip(names, values, strict=True))
            case ["outcome", inner, fields]:
                rest = msgspec.structs.asdict(msgspec.convert(fields, OutcomeRest))
                result = self.unpack(plain["value"], inner, expected)
                return build(plain["status"], result, evidence=self._evidence(rest["id"]), **rest)
            case ["instead", inner, json]:
                return self.unpack(msgspec.json.decode(encode(json)), inner, expected)
            case ["subclass", path, inner, option]:
                option = find(option) if isinstance(option, str) else option
                return subclasses.build(find(path), self.unpack(plain, inner, expected), option)
            case ["member", path]:
                return getattr(find(path), "__members__", {})[plain]
            case ["validated", path]:
                return self._leaf(plain, path, expected)
            case ["lost", reason]:
                raise Unrecordable(reason)
        raise ValueError("its shape is unknown to this version of handoffs")

    def _class(self, path: str, expected: Classes) -> type:
        return self._classes.get(path) or expected.get(path) or find_class(path)

    def _exactly(self, path: str, expected: Classes) -> type | None:
        """Not a namesake from another module, which is a worse guess than the annotation's."""
        if cls := self._classes.get(path) or expected.get(path):
            return cls
        with contextlib.suppress(NotLoaded):
            cls = find_class(path)
        return cls if cls and (cls in expected.values() or path_of(cls) == path) else None

    def _leaf(self, plain: Any, path: str, expected: Classes) -> Any:
        if path == "bytes":
            return msgspec.convert(plain, bytes)
        if path == "utf8":
            return str.encode(plain)
        cls = self._exactly(path, expected) or _only_enum(expected) or find_class(path)
        return validated(cls, encode(plain))

    def _object(
        self,
        plain: Any,
        expected: Classes,
        path: str,
        signature: str,
        shapes: Any = None,
        unset: Any = (),
        extra: Any = (),
    ) -> Any:
        layout = self._layout(plain, path, signature, expected)
        parts = layout.split(plain)  # nobody else has this JSON, so it can become the fields
        if shapes:
            classes = _classes_by_field(layout)
            for name, shape in shapes.items():
                # Not if the field has since been removed, or its JSON has.
                if (name in classes or name in extra) and (name in parts or shape[0] == "instead"):
                    parts[name] = self._field(parts.get(name), shape, classes.get(name, {}))
        is_unchanged = signature == layout.signature and not self._edited
        if is_unchanged and [*parts] == layout.names:
            return layout.build(parts, {}, unset)
        values = {name: parts[name] for name in layout.names if name in parts}
        if not is_unchanged:
            for name in layout.fields if self._edited else layout.changed_since(signature):
                if name in values and (values[name] is not None or name not in unset):
                    values[name] = _converted(layout, name, values[name])
            unset = [*unset, *(layout.fields.keys() - values.keys())]
        if len(values) < len(layout.fields):
            values = _with_defaults(layout, values)
        undeclared = {name: parts[name] for name in extra if name not in values}
        return layout.build(values, undeclared, unset)

    def _field(self, plain: Any, shape: Any, expected: Classes) -> Any:
        try:
            return self.unpack(plain, shape, expected)
        except (ValueError, TypeError, AttributeError):
            if self._edited:  # then the field's type says what it is
                return plain
            raise

    def _layout(self, plain: Any, path: str, signature: str, expected: Classes) -> Layout:
        cls: Any = self._exactly(path, expected) or _renamed(plain, signature, expected)
        try:
            layout = layout_of(cls or find_class(path))
        except NotLoaded:  # pydantic makes the class `Box[int]` only when code names it
            layout = layout_of(cls := self._class(path.partition("[")[0], expected))
        if layout is None:
            raise TypeError(f"{path} no longer has fields")
        return layout


def validated(annotation: Any, json: bytes) -> Any:
    if isinstance(annotation, msgspec.StructMeta):
        return msgspec.json.decode(json, type=annotation)
    return adapter_for(annotation).validator.validate_json(json, by_alias=False, by_name=True)


@functools.lru_cache(maxsize=4096)
def _classes_by_field(layout: Layout) -> dict[str, Classes]:
    return {name: classes_in(annotation) for name, annotation in layout.types.items()}


def _only_enum(expected: Classes) -> type | None:
    enums = [cls for cls in expected.values() if issubclass(cls, enum.Enum)]
    return enums[0] if len(enums) == 1 else None


def _renamed(plain: Any, signature: str, expected: Classes) -> Any:
    """The one expected class that has these fields."""
    layouts = list(filter(None, map(layout_of, expected.values())))
    fitting = [each for each in layouts if each.signature == signature] or [
        each for each in layouts if each.split(plain).keys() <= each.fields.keys()
    ]
    return fitting[0].cls if len(fitting) == 1 else None


@functools.lru_cache(maxsize=4096)
def _conformer(layout: Layout, name: str) -> Callable[[Any], Any] | None:
    return conformer_for(layout.types[name])


def _converted(layout: Layout, name: str, value: Any) -> Any:
    conform = _conformer(layout, name)
    try:
        return conform(value) if conform else value
    except ValueError as error:
        raise ValueError(f"{name}: {explain(error)}") from None


def _with_defaults(layout: Layout, given: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, field in layout.fields.items():
        values[name] = given[name] if name in given else field.default(values)
        if values[name] is MISSING:
            raise ValueError(f"{name}: Field required")
    return values
