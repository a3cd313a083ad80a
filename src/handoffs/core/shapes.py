"""Where the markers are in an output type, and which parts of a value they fall on."""

from __future__ import annotations

import dataclasses
import re
import sys
import typing
from collections.abc import Collection, Iterator, Mapping
from types import UnionType
from typing import Annotated, Any, ForwardRef, Literal, NamedTuple, TypeVar, get_args, get_origin

from handoffs.core.errors import UsageError
from handoffs.core.markers import Marker

ABSENT: Any = object()

_WRAPPERS = {"Required", "NotRequired", "ReadOnly", "Final"}
_PLAIN_KEY = re.compile(r"[\w.-]{1,32}")


class Claim(NamedTuple):
    """One marker on one part of a value. `holder` is the object that has the field."""

    path: str
    marker: Marker
    value: Any
    holder: Any


@dataclasses.dataclass(eq=False)
class Shape:
    """A type, reduced to what finding its markers needs. Recursive types make cycles."""

    kind: Literal["leaf", "union", "items", "tuple", "mapping", "record"] = "leaf"
    cls: type = object
    parts: dict[Any, Shape] = dataclasses.field(default_factory=dict)
    markers: tuple[Marker, ...] = ()
    optional: Collection[str] = ()
    literals: tuple[Any, ...] = ()
    marked: bool = False  # here or anywhere below

    def fits(self, value: Any) -> bool:
        """Whether a value belongs to this arm of a union."""
        if self.kind == "union":
            return any(arm.fits(value) for arm in self.parts.values())
        if not isinstance(value, (int, float) if self.cls is float else self.cls):
            return False
        if self.literals:
            return value in self.literals
        if self.kind == "record" and self.cls is not dict:
            return True
        return all(
            part is not ABSENT and shape.fits(part) for _, shape, part in self.split(value, "")
        )

    def split(self, value: Any, path: str) -> Iterator[tuple[str, Shape, Any]]:
        """The parts of a value, each with its path and shape."""
        if self.kind == "record":
            for name, shape in self.parts.items():
                part = field_of(value, name)
                if part is not ABSENT or name not in self.optional:
                    yield f"{path}.{name}" if path else name, shape, part
        elif self.kind == "mapping" and isinstance(value, Mapping):
            for position, (key, part) in enumerate(value.items()):
                # A key is the worker's own text, and the path goes into the reason.
                label = key if _PLAIN_KEY.fullmatch(str(key)) else f"#{position}"
                yield f"{path}[{label}].key", self.parts[0], key
                yield f"{path}[{label}]", self.parts[1], part
        elif self.kind == "items" and isinstance(value, Collection):
            for position, part in enumerate(value):
                yield f"{path}[{position}]", self.parts[0], part
        elif self.kind == "tuple" and isinstance(value, tuple | list):
            for position, shape in self.parts.items():
                part = value[position] if position < len(value) else ABSENT
                yield f"{path}[{position}]", shape, part
        else:
            yield from ((path, shape, ABSENT) for shape in self.parts.values())


def field_of(value: Any, name: str) -> Any:
    return value.get(name, ABSENT) if isinstance(value, Mapping) else getattr(value, name, ABSENT)


class Shapes:
    """The shapes of one output type and of every type in it."""

    def __init__(self, annotation: Any) -> None:
        self._named: dict[Any, Shape] = {}
        self._all: list[Shape] = []
        self._namespace: dict[str, Any] = {}
        self.root = self._compile(annotation)

    def claims(self, value: Any) -> Iterator[Claim]:
        """Every claim that a value makes. One that the value has no place for is `ABSENT`."""
        stack = [("", self.root, value, value)]
        while stack:
            path, shape, part, holder = stack.pop()
            if part is ABSENT:
                yield Claim(path or "value", Marker(), ABSENT, holder)
                continue
            if shape.kind == "record":
                holder = part
                if isinstance(part, shape.cls) and shape.cls not in (dict, type(part)):
                    subclass = self._compile(type(part))  # it may add markers of its own
                    added = {name: s for name, s in subclass.parts.items() if s.marked}
                    shape = dataclasses.replace(shape, parts=shape.parts | added)
            yield from (Claim(path or "value", marker, part, holder) for marker in shape.markers)
            if shape.kind == "union":
                arms = list(shape.parts.values())
                below = [(path, arm, part) for arm in [a for a in arms if a.fits(part)] or arms]
            else:
                below = list(shape.split(part, path))
            stack += [(*entry, holder) for entry in reversed(below) if entry[1].marked]

    def _compile(self, annotation: Any) -> Shape:
        start = len(self._all)
        root = self._shape(annotation, {})
        while newly := [
            shape
            for shape in self._all[start:]
            if not shape.marked and (shape.markers or any(p.marked for p in shape.parts.values()))
        ]:
            for shape in newly:
                shape.marked = True
        return root

    def _new(self, kind: Any = "leaf", cls: type = object, *parts: Shape, **rest: Any) -> Shape:
        self._all.append(Shape(kind, cls, dict(enumerate(parts)), **rest))
        return self._all[-1]

    def _shape(self, hint: Any, bound: Mapping[Any, Shape]) -> Shape:
        origin, args = get_origin(hint) or hint, get_args(hint)
        if isinstance(hint, str | ForwardRef):
            raise UsageError(
                f"The type {hint!r} is not resolved. Use the type instead of its name."
            )
        if isinstance(hint, Marker):
            raise UsageError(f"{hint!r} is not a type. Write `Annotated[TYPE, {hint!r}]`.")
        if isinstance(hint, TypeVar):
            return bound.get(hint) or self._shape(hint.__bound__, {})
        if origin is Annotated:
            return self._new("union", object, self._shape(args[0], bound), markers=_markers(args))
        if origin is Literal:
            return self._new(literals=args)
        if hasattr(hint, "__supertype__"):
            return self._shape(hint.__supertype__, bound)
        parts = [self._shape(arg, bound) for arg in args if arg is not ...]
        if origin in (typing.Union, UnionType) or getattr(origin, "_name", None) in _WRAPPERS:
            return self._new("union", object, *parts)
        if type(origin).__name__ == "TypeAliasType" or _is_record(origin):
            return self._named_shape(origin, parts)
        cls = origin if isinstance(origin, type) and origin is not Any else object
        if parts and issubclass(cls, Mapping):
            return self._new("mapping", cls, *[*parts, self._new()][:2])
        if parts and cls is tuple and ... not in args:
            return self._new("tuple", cls, *parts)
        if len(parts) == 1 and (issubclass(cls, Collection) or cls.__name__ == "Iterable"):
            return self._new("items", cls, *parts)
        # Markers inside any other generic cannot be reached, and are reported as such.
        return self._new("leaf", object if getattr(cls, "_is_protocol", False) else cls, *parts)

    def _named_shape(self, origin: Any, arguments: list[Shape]) -> Shape:
        """A record or an alias. It is remembered before its parts, which may lead back to it."""
        key = (origin, *arguments)
        if key in self._named:
            return self._named[key]
        self._namespace[origin.__name__] = origin
        shape = self._named[key] = self._new("union")
        bound = dict(zip(getattr(origin, "__parameters__", ()), arguments, strict=False))
        if isinstance(origin, type):
            shape.kind, shape.cls = "record", dict if issubclass(origin, dict) else origin
            shape.markers = _own_markers(origin)
            for base in getattr(origin, "__orig_bases__", ()):
                variables = getattr(get_origin(base), "__parameters__", ())
                for variable, argument in zip(variables, get_args(base), strict=False):
                    bound.setdefault(variable, self._shape(argument, bound))
        try:
            hints = self._hints(origin)
        except NameError as error:
            raise UsageError(
                f"The fields of `{origin.__name__}` cannot be read: {error}. "
                "Define that name at the top level of the module, before the worker."
            ) from None
        shape.optional = {
            *getattr(origin, "__optional_keys__", ()),
            *(name for name, h in hints.items() if "NotRequired" in repr(get_origin(h))),
        }
        shape.parts = {name: self._shape(hint, bound) for name, hint in hints.items()}
        return shape

    def _hints(self, origin: Any) -> dict[str, Any]:
        if type(origin).__name__ == "TypeAliasType":
            alias = type("Alias", (), {"__annotations__": {"value": origin.__value__}})
            names = vars(sys.modules[origin.__module__])
            return typing.get_type_hints(alias, names, self._namespace, include_extras=True)
        if hasattr(origin, "model_rebuild"):
            if any("ForwardRef" in repr(f.annotation) for f in origin.model_fields.values()):
                origin.model_rebuild(_types_namespace=self._namespace)
            fields = origin.model_fields
            defaults = {name: field.default for name, field in fields.items()}
            hints: dict[str, Any] = {
                name: Annotated[field.annotation, None, *field.metadata]
                for name, field in fields.items()
            }
            for name, computed in origin.model_computed_fields.items():
                getter = getattr(computed.wrapped_property, "fget", None)
                if getter and "Annotated" in str(getter.__annotations__.get("return")):
                    hints[name] = typing.get_type_hints(getter, include_extras=True)["return"]
        else:
            hints = typing.get_type_hints(origin, None, self._namespace, include_extras=True)
            hints = {n: h for n, h in hints.items() if get_origin(h) is not typing.ClassVar}
            defaults = {name: getattr(origin, name, None) for name in hints}
        for name, default in defaults.items():
            if isinstance(default, Marker):
                raise UsageError(
                    f"`{origin.__name__}.{name}` has a marker as its default, where it checks "
                    f"nothing. Write `{name}: Annotated[TYPE, {default!r}]`."
                )
        return hints


def _is_record(cls: Any) -> bool:
    return isinstance(cls, type) and (
        hasattr(cls, "model_rebuild")
        or dataclasses.is_dataclass(cls)
        or any(hasattr(cls, name) for name in ("__required_keys__", "__struct_fields__"))
        or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )


def _own_markers(cls: Any) -> tuple[Marker, ...]:
    """The marker of a type that is always checked, as `Calculation` is."""
    return (cls.__handoffs_marker__,) if hasattr(cls, "__handoffs_marker__") else ()


def _markers(metadata: tuple[Any, ...]) -> tuple[Marker, ...]:
    for item in metadata[1:]:
        if isinstance(item, type) and issubclass(item, Marker):
            raise UsageError(f"`{item.__name__}` must be called: write `{item.__name__}(...)`.")
        if _own_markers(item):
            raise UsageError("`Calculation` is a type, not a marker. Write `name: hf.Calculation`.")
    return tuple(item for item in metadata[1:] if isinstance(item, Marker))
