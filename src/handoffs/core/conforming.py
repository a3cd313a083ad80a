"""Holding a value to a type without validating again what has been validated.

pydantic runs a model's `after` and `wrap` validators even on a finished instance, and a validator
in an annotation on every value. So these validators are built from a changed copy of its schema.
"""

from __future__ import annotations

import contextlib
import copy
import functools
from collections import deque
from collections.abc import Callable, Collection
from datetime import datetime
from operator import is_
from typing import Any, TypeAlias

from handoffs.core.payloads import adapter_for

Schema: TypeAlias = dict[str, Any]
FieldWrapper: TypeAlias = Callable[[Schema], Schema]

_SCALARS = frozenset({str, int, float, bool, type(None)})
_CLASSES = ("model", "dataclass")
_CHILDREN = frozenset(
    {"schema", "choices", "steps", "fields", "definitions"}
    | {f"{role}_schema" for role in ("items", "keys", "values", "extras", "arguments", "return")}
    | {f"{role}_schema" for role in ("lax", "strict", "json", "python")}
)


class Conformer:
    """One type. `wrap_field` changes the schema of each field of that type, if it is a model."""

    def __init__(
        self, annotation: Any, wrap_field: FieldWrapper | None = None, config: Any = None
    ) -> None:
        from pydantic import TypeAdapter

        self._annotation, self._wrap_field = annotation, wrap_field
        is_plain = isinstance(annotation, type) and not config
        adapter = adapter_for(annotation) if is_plain else TypeAdapter(annotation, config=config)
        schema: Schema = dict(adapter.core_schema)
        self._definitions = schema.get("definitions", [])
        self.has_validators = False  # in the annotation, and not in a class that it names
        self._validator = _validator(self._converting(schema, in_class=False), config)
        self._is_scalar = isinstance(annotation, type) and annotation in _SCALARS

    def convert(self, value: Any, by_alias: bool | None = None) -> Any:
        """Validate a value, but only check the instances in it. Raises `ValidationError`."""
        return self._validator.validate_python(value, by_alias=by_alias, by_name=True)

    def __call__(self, value: Any) -> Any:
        """The value itself if it is of this type, else converted. Raises `ValidationError`."""
        if self._is_scalar and type(value) is self._annotation:
            return value
        sample = value
        if self.has_validators:  # they may change it in place
            with contextlib.suppress(Exception):
                sample = copy.deepcopy(value)
        converted = self.convert(sample)
        return value if self._is_like(value, converted) else converted

    def _is_like(self, given: Any, converted: Any) -> bool:
        """Whether converting changed no type, though a validator may have changed the content."""
        if given is converted:
            return True
        kind: Any = type(converted)
        if kind is type(given) and _is_shallow_copy(kind, given, converted):
            return True
        if kind.__name__ == "ValidatorIterator":  # what pydantic makes of anything for `Iterable`
            return self._is_like(given, list(converted))
        if not _is_a(given, kind):
            return False
        if isinstance(converted, dict):
            if given.keys() == converted.keys():
                parts = map(converted.__getitem__, given)
                return _are_among(given, converted) and all(
                    map(self._is_like, given.values(), parts)
                )
            return (
                self.has_validators
                and _are_among(given, converted)
                and _are_among(given.values(), converted.values())
            )
        if isinstance(converted, list | tuple | deque) and len(given) == len(converted):
            return all(map(self._is_like, given, converted))
        if isinstance(converted, list | tuple | deque | set | frozenset):
            return _are_among(given, converted)
        return True

    def _converting(self, schema: Schema, in_class: bool) -> Schema:
        from pydantic_core import core_schema

        ref, node = schema.get("ref"), _class_in(schema)
        inside = in_class or node is not None
        changed = _mapped(schema, lambda part: self._converting(part, inside))
        if self._wrap_field and schema is node and node["cls"] is self._annotation:
            fields = _innermost(changed["schema"])["fields"]
            fields |= {name: self._wrap_field(field) for name, field in fields.items()}
        if node is not None:
            changed.pop("ref", None)
            guard = self._guard(schema, node)
            return dict(core_schema.no_info_wrap_validator_function(guard, changed, ref=ref))
        if not in_class and _is_users_function(schema):
            self.has_validators = True
            if schema["type"] == "function-before":
                parse = self._parse_if_raw(schema["function"]["function"])
                function = schema["function"] | {"function": parse}
                return changed | {"type": "function-wrap", "function": function}
        return changed

    def _guard(self, schema: Schema, node: Schema) -> Callable[[Any, Any], Any]:
        cls = node.get("generic_origin") or node["cls"]

        @functools.cache
        def checker() -> Any:
            whole = {"type": "definitions", "definitions": self._definitions}
            unnamed = {key: part for key, part in _checking(schema).items() if key != "ref"}
            return _validator(_mapped(whole, _checking) | {"schema": unnamed})

        def guard(value: Any, validate: Callable[[Any], Any]) -> Any:
            if not isinstance(value, cls):
                return validate(value)
            checker().validate_python(value)
            return value

        return guard

    def _parse_if_raw(self, parse: Callable[..., Any]) -> Callable[..., Any]:
        """A `before` validator that parses text may not expect its own result."""

        def parse_if_raw(value: Any, validate: Callable[[Any], Any], *info: Any) -> Any:
            try:
                return validate(parse(value, *info))
            except (AttributeError, TypeError):
                if not self._is_like(value, validate(value)):
                    raise
                return value

        return parse_if_raw


def conformer_for(annotation: Any) -> Conformer | None:
    """None for a type that pydantic cannot check, such as a protocol or a msgspec struct."""
    return (_cached if isinstance(annotation, type) else _cached.__wrapped__)(annotation)


@functools.lru_cache(maxsize=4096)
def _cached(annotation: Any) -> Conformer | None:
    from pydantic import PydanticUserError

    try:
        return None if annotation is Any else Conformer(annotation)
    except PydanticUserError:
        return None


def _checking(schema: Schema) -> Schema:
    """Checks an instance's fields, but none that its author's code may have changed."""
    from pydantic_core import core_schema

    kind, node = schema.get("type", ""), _class_in(schema)
    named = {"ref": schema["ref"]} if "ref" in schema else {}
    if node is None and (kind.startswith("function") or kind in ("json", "chain")):
        return {"type": "any", **named}
    if kind == "default":
        inner = _checking(schema["schema"])
        return {"type": "nullable", "schema": inner} if schema.get("default", 0) is None else inner
    if node is None:
        return _mapped(schema, _checking)
    steps: list[Any] = [core_schema.is_instance_schema(node.get("generic_origin") or node["cls"])]
    fields = {"root": node} if node.get("root_model") else node["schema"].get("fields")
    if node is schema and fields and not (node.get("post_init") or node.get("custom_init")):
        pairs = fields.items() if isinstance(fields, dict) else [(it["name"], it) for it in fields]
        checked = {
            name: core_schema.typed_dict_field(_checking(field["schema"]), required=False)
            for name, field in pairs
            if not field.get("init_only")
        }

        # A default is never validated, and need not fit.
        has_odd_defaults = any(
            it["schema"].get("default") is not None or "default_factory" in it["schema"]
            for _, it in pairs
        )

        def given(instance: Any) -> dict[str, Any]:
            names = getattr(instance, "__pydantic_fields_set__", checked)
            held: dict[str, Any] = getattr(instance, "__dict__", {})
            if len(names) == len(held) or (held and not has_odd_defaults):
                return held
            return {name: getattr(instance, name, None) for name in names}

        as_dict = core_schema.typed_dict_schema(
            checked, extra_behavior="ignore", config=node.get("config")
        )
        steps.append(core_schema.no_info_before_validator_function(given, as_dict))
    return {"type": "chain", "steps": steps, **named}


def _validator(schema: Schema, config: Any = None) -> Any:
    from pydantic_core import SchemaValidator

    # Or else it would use each class's own validator, in place of the schema that it is given.
    return SchemaValidator(schema, config, _use_prebuilt=False)


def _mapped(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy, with a change to each schema that is directly in it."""

    def each(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return type(part)(map(each, part))
        return change(part) if isinstance(part, dict) else part

    changed = dict(schema)
    for key in _CHILDREN.intersection(schema):
        part = schema[key]
        is_table = key in ("fields", "choices") and isinstance(part, dict)
        changed[key] = {name: each(it) for name, it in part.items()} if is_table else each(part)
    return changed


def _class_in(schema: Schema) -> Schema | None:
    """The class whose whole schema this is. Its model validators stand between it and its `ref`."""
    node = schema
    while "ref" in schema and node["type"].startswith("function") and "schema" in node:
        if "ref" in (node := node["schema"]):
            return None
    return node if node.get("type") in _CLASSES else None


def _innermost(schema: Schema) -> Schema:
    return schema if "fields" in schema else _innermost(schema["schema"])


def _is_users_function(schema: Schema) -> bool:
    if not schema.get("type", "").startswith("function"):
        return False
    function = schema["function"]["function"]
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.partition(".")[0] != "pydantic"


def _is_shallow_copy(kind: Any, given: Any, converted: Any) -> bool:
    return (
        (kind is list or kind is dict)
        and len(given) == len(converted)
        and all(map(is_, given, converted))
        and (kind is list or all(map(is_, given.values(), converted.values())))
    )


def _is_a(value: Any, kind: type) -> bool:
    """As people read types: a bool is no int, and a datetime is no date."""
    if type(value) is kind:
        return True
    is_narrower = isinstance(value, bool) or (isinstance(value, datetime) and kind is not datetime)
    return isinstance(value, kind) and not is_narrower


def _are_among(given: Collection[Any], converted: Collection[Any]) -> bool:
    kinds = set(map(type, converted))
    samples = dict(zip(map(type, given), given, strict=True)).values()
    return not kinds or all(any(_is_a(each, kind) for kind in kinds) for each in samples)
