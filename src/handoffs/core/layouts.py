"""Classes with named fields: reading an instance, and building one without running its validators.

This is the only module that knows how models, dataclasses, named tuples, msgspec structs and attrs
classes differ.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import re
import types
import typing
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import msgspec

MISSING: Any = object()

# What an instance holds: its fields, its undeclared fields if its class allows them, the names of
# those that nobody set if its class keeps track, and its other attributes. None may be changed.
Contents: TypeAlias = tuple[dict[str, Any], dict[str, Any], list[str], dict[str, Any]]

_NOTHING: dict[str, Any] = {}
_TAG_CHARS = 4
# What differs in the text of one annotation from process to process: addresses, and modules.
_INCIDENTAL = re.compile(r"0x[0-9a-f]+|[\w<>]+\.(?=[\w<])")
_CUSTOM = re.compile("Serializer|exclude_if")
_DECORATED = "PydanticDescriptorProxy"  # a method that pydantic has not yet collected
_set = object.__setattr__


@dataclasses.dataclass(frozen=True)
class Field:
    declared: Any  # its annotation as written, which may be a string
    default: Callable[[Mapping[str, Any]], Any] = lambda earlier: MISSING
    settings: Collection[Any] = ()  # pydantic's: its `FieldInfo`, validators and serializers


class Layout:
    """The fields of one class. `signature` has a tag for the name and type of each."""

    def __init__(self, cls: Any, fields: dict[str, Field]) -> None:
        self.cls, self.fields = cls, fields
        self._tags = {name: _tag(name, field.declared) for name, field in fields.items()}
        self.signature = "".join(self._tags.values())
        self.names = list(fields)
        self._has_other_slots = not fields.keys() >= set(_slots_and_caches(cls)[0])

    @functools.cached_property
    def types(self) -> dict[str, Any]:
        """Each field's type; `Any` if it cannot be resolved."""
        declared = {name: field.declared for name, field in self.fields.items()}
        if hasattr(self.cls, "__pydantic_fields__"):
            return declared
        try:
            declared |= typing.get_type_hints(self.cls, include_extras=True)
        except (NameError, TypeError):
            declared = {name: Any if isinstance(it, str) else it for name, it in declared.items()}
        return {name: declared[name] for name in self.fields}

    def _settings(self, name: str) -> list[Any]:
        return [*self.fields[name].settings, *getattr(self.types[name], "__metadata__", ())]

    @functools.cached_property
    def excluded(self) -> frozenset[str]:
        """The fields that its author keeps out of its JSON."""
        return frozenset(
            name
            for name in self.fields
            if any(getattr(each, "exclude", None) is True for each in self._settings(name))
        )

    @functools.cached_property
    def serialized(self) -> frozenset[str]:
        """The fields in whose JSON code of its author's has a say."""
        members = (each for base in self.cls.__mro__ for each in vars(base).values())
        infos = [it.decorator_info for it in members if type(it).__name__ == _DECORATED]
        if known := getattr(self.cls, "__pydantic_decorators__", None):
            tables = known.field_serializers, known.model_serializers
            infos += [each.info for table in tables for each in table.values()]
        named = {
            name
            for info in infos
            if "Serializer" in type(info).__name__
            for name in getattr(info, "fields", "*")
        }
        if "*" in named or getattr(self.cls, "model_config", {}).get("json_encoders"):
            return frozenset(self.fields)
        written = {name: repr([self.types[name], self._settings(name)]) for name in self.fields}
        return frozenset(
            name for name in self.fields if name in named or _CUSTOM.search(written[name])
        )

    def changed_since(self, signature: str) -> list[str]:
        """The fields that the class did not have, or had with another type, at that time."""
        tags = {signature[at : at + _TAG_CHARS] for at in range(0, len(signature), _TAG_CHARS)}
        return [name for name, tag in self._tags.items() if tag not in tags]

    def signature_without(self, names: Collection[str]) -> str:
        return "".join(tag for name, tag in self._tags.items() if name not in names)

    def is_passed_over(self, name: str, shown: Collection[str]) -> bool:
        """Whether pydantic leaves a field out of the JSON, though nobody asked it to.

        It does so with a dataclass's `init=False` field that has no default, and with a subclass's
        own fields where its base is declared.
        """
        field = getattr(self.cls, "__dataclass_fields__", {}).get(name)
        if name in self.serialized or (field and not field.repr):  # its author does not show it
            return False
        bases = filter(None, map(layout_of, self.cls.__mro__[1:]))
        return name in self._late or any(
            shown and base.fields.keys() - base.excluded - base._late == set(shown)
            for base in bases
        )

    @functools.cached_property
    def _late(self) -> set[str]:
        fields = getattr(self.cls, "__dataclass_fields__", {})
        return {
            name
            for name, it in fields.items()
            if not it.init and it.default is it.default_factory is dataclasses.MISSING
        }

    def contents(self, instance: Any) -> Contents:
        held = getattr(instance, "__dict__", _NOTHING)
        if held.keys() == self.fields.keys() and not self._has_other_slots:
            return held, _NOTHING, [], _NOTHING
        values = {name: getattr(instance, name, MISSING) for name in self.names}
        is_all = not held and not self._has_other_slots
        return values, _NOTHING, [], _NOTHING if is_all else attributes(instance, self.fields)

    def hidden_defaults(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """What else it holds once `build` has made it."""
        return {}

    def split(self, plain: Any) -> dict[str, Any]:
        """Its JSON by the name of the field. That may be the very dict that was given."""
        return plain if type(plain) is dict else {}

    def join(self, parts: dict[str, Any]) -> Any:
        return parts

    def build(self, values: dict[str, Any], extra: dict[str, Any], unset: Iterable[str]) -> Any:
        instance = object.__new__(self.cls)
        for name, value in values.items():
            _set(instance, name, value)
        return instance


class _Model(Layout):
    def __init__(self, cls: Any) -> None:
        if not cls.__pydantic_complete__:
            cls.model_rebuild(raise_errors=False)
        super().__init__(cls, _pydantic_fields(cls))
        self._allows_extra = cls.model_config.get("extra") == "allow"
        self._is_root, self._has_private = cls.__pydantic_root_model__, cls.__private_attributes__

    def contents(self, instance: Any) -> Contents:
        values, _, unset, hidden = Layout.contents(self, instance)
        given, extra = instance.__pydantic_fields_set__, instance.__pydantic_extra__ or _NOTHING
        if extra or not given.issuperset(values):
            unset = [name for name in (*self.names, *extra) if name not in given]
        if private := instance.__pydantic_private__:
            hidden = hidden | private
        return values, extra, unset, hidden

    def hidden_defaults(self, values: Mapping[str, Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, private in self.cls.__private_attributes__.items():
            if (default := _pydantic_default(private, {**values, **found})) is not MISSING:
                found[name] = default
        return found

    def build(self, values: dict[str, Any], extra: dict[str, Any], unset: Iterable[str]) -> Any:
        instance = object.__new__(self.cls)
        given = {*values, *extra}
        given.difference_update(unset)
        _set(instance, "__dict__", values)
        _set(instance, "__pydantic_fields_set__", given)
        if not self._is_root:
            _set(instance, "__pydantic_extra__", extra if extra or self._allows_extra else None)
            _set(instance, "__pydantic_private__", None)
        if self._has_private:
            _set(instance, "__pydantic_private__", self.hidden_defaults(values))
        return instance


class _RootModel(_Model):
    def split(self, plain: Any) -> dict[str, Any]:
        return {"root": plain}

    def join(self, parts: dict[str, Any]) -> Any:
        return parts["root"]


class _NamedTuple(Layout):
    def __init__(self, cls: Any) -> None:
        declared = getattr(cls, "__annotations__", {})
        fields = {
            name: Field(declared.get(name, Any), _default(cls._field_defaults.get(name, MISSING)))
            for name in cls._fields
        }
        super().__init__(cls, fields)

    def split(self, plain: Any) -> dict[str, Any]:
        return dict(zip(self.fields, plain, strict=False)) if type(plain) is list else {}

    def join(self, parts: dict[str, Any]) -> Any:
        return list(parts.values())

    def build(self, values: dict[str, Any], extra: dict[str, Any], unset: Iterable[str]) -> Any:
        return tuple.__new__(self.cls, values.values())


class _Struct(Layout):
    def __init__(self, cls: Any) -> None:
        names, given = cls.__struct_fields__, cls.__struct_defaults__
        defaults = dict(zip(reversed(names), reversed(given), strict=False))
        declared: dict[str, Any] = {}
        for base in reversed(cls.__mro__):
            declared |= getattr(base, "__annotations__", {})
        fields = {
            name: Field(declared.get(name, Any), _default(defaults.get(name, MISSING)))
            for name in names
        }
        super().__init__(cls, fields)
        self._keys = dict(zip(names, cls.__struct_encode_fields__, strict=True))

    def split(self, plain: Any) -> dict[str, Any]:
        if type(plain) is list:
            tagged = self.cls.__struct_config__.tag is not None
            return dict(zip(self.fields, plain[tagged:], strict=False))
        given = super().split(plain)
        return {name: given[key] for name, key in self._keys.items() if key in given}

    def join(self, parts: dict[str, Any]) -> Any:
        return {self._keys[name]: part for name, part in parts.items()}

    @functools.cached_property
    def _without_post_init(self) -> Any:
        """msgspec calls `__post_init__` on every instance, so a subclass has to switch it off."""
        body = {"__post_init__": lambda self: None}
        return type(self.cls)(f"_Unchecked{self.cls.__name__}", (self.cls,), body)

    def build(self, values: dict[str, Any], extra: dict[str, Any], unset: Iterable[str]) -> Any:
        if not hasattr(self.cls, "__post_init__"):
            return self.cls(**values)
        instance = self._without_post_init(**values)
        vars(object)["__class__"].__set__(instance, self.cls)
        return instance


@functools.lru_cache(maxsize=4096)
def layout_of(cls: Any) -> Layout | None:
    if issubclass(cls, msgspec.Struct):
        return _Struct(cls)
    if issubclass(cls, tuple):
        return _NamedTuple(cls) if hasattr(cls, "_field_defaults") else None
    if any(
        type(vars(base).get("__new__")) is types.BuiltinFunctionType for base in cls.__mro__[:-1]
    ):
        return None  # a built-in base holds something that is in no field
    if hasattr(cls, "__pydantic_root_model__") and hasattr(cls, "__pydantic_fields__"):
        return _RootModel(cls) if cls.__pydantic_root_model__ else _Model(cls)
    if dataclasses.is_dataclass(cls):
        known = _pydantic_fields(cls)
        return Layout(
            cls,
            {it.name: known.get(it.name) or _dataclass_field(it) for it in dataclasses.fields(cls)},
        )
    if hasattr(cls, "__attrs_attrs__"):
        fields = {
            it.name: Field(it.type or Any, _default(it.default)) for it in cls.__attrs_attrs__
        }
        return Layout(cls, fields)
    return None


def attributes(instance: Any, besides: Collection[str] = ()) -> dict[str, Any]:
    """What an object holds in its `__dict__` and its slots, less what it can work out again."""
    kind: type = type(instance)
    slots, derived = _slots_and_caches(kind)
    held = getattr(instance, "__dict__", {})
    found = {name: held[name] for name in held if name not in besides and name not in derived}
    for name in slots:
        if name not in besides and hasattr(instance, name):
            found[name] = getattr(instance, name)
    return found


@functools.lru_cache(maxsize=4096)
def _slots_and_caches(cls: type) -> tuple[list[str], set[str]]:
    def named(kind: type, bases: Iterable[type]) -> Iterator[str]:
        members = (each for base in bases for each in vars(base).items())
        return (name for name, member in members if isinstance(member, kind))

    with_slots = (base for base in cls.__mro__ if "__slots__" in vars(base))
    slots = [name for name in named(types.MemberDescriptorType, with_slots) if name[:2] != "__"]
    return slots, {"__orig_class__", *named(functools.cached_property, cls.__mro__)}


def _tag(name: str, declared: Any) -> str:
    text = _INCIDENTAL.sub("", f"{name}: {declared!r}")
    return f"{zlib.crc32(text.encode()):08x}"[:_TAG_CHARS]


def _default(given: Any) -> Callable[[Mapping[str, Any]], Any]:
    """A default as msgspec or attrs holds it, or a plain value."""
    kind = type(given)
    if kind.__name__ == "Factory" and kind.__module__.startswith(("msgspec", "attr")):
        return lambda earlier: MISSING if getattr(given, "takes_self", False) else given.factory()
    is_none = given is msgspec.NODEFAULT or (kind.__name__, repr(given)) == ("_Nothing", "NOTHING")
    return lambda earlier: MISSING if is_none else given


def _dataclass_field(field: dataclasses.Field[Any]) -> Field:
    if (factory := field.default_factory) is not dataclasses.MISSING:
        return Field(field.type, lambda earlier: factory())
    default = MISSING if field.default is dataclasses.MISSING else field.default
    is_info = type(default).__name__ == "FieldInfo"
    return Field(field.type, _default(default), [default] if is_info else [])


def _pydantic_fields(cls: Any) -> dict[str, Field]:
    return {
        name: Field(it.annotation, functools.partial(_pydantic_default, it), [it, *it.metadata])
        for name, it in getattr(cls, "__pydantic_fields__", {}).items()
    }


def _pydantic_default(field: Any, earlier: Mapping[str, Any]) -> Any:
    from pydantic_core import PydanticUndefined

    default = field.get_default(call_default_factory=True, validated_data=copy.copy(earlier))
    return MISSING if default is PydanticUndefined else default
