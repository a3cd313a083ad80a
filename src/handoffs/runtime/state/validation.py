"""Validating a patch once, and what the state already holds never again."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import functools
import operator
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import core_schema

from handoffs.core.conforming import Conformer, Schema
from handoffs.core.layouts import MISSING
from handoffs.core.sameness import same

# Not pydantic's `context`, which the model's own validators would see.
_UNTOUCHED: contextvars.ContextVar[Mapping[str, Any]] = contextvars.ContextVar("untouched")


def patched(
    model: type[BaseModel],
    present: Mapping[str, Any],
    patch: Mapping[str, Any],
    validated: Collection[str] = (),
) -> Any:
    """The model with a patch on it. The keys in `validated` have been through its validators.

    Code that sees several keys, or a whole list, also runs over what the patch does not change.
    What it does to that stands only if it would not do it again, as with a total that it derives.
    """
    given = {**present, **patch}
    untouched = present.keys() - patch.keys()
    made = _validate(model, given, untouched)
    values = vars(made)
    kept = {
        key: it
        if key in untouched or key in validated
        else _carried_over(present.get(key), it, values[key])
        for key, it in given.items()
    }
    if changed := [key for key in given if not same(kept[key], values[key])]:
        try:
            again = vars(_validate(model, values, untouched))
        except (ValueError, TypeError, AttributeError):  # it does not accept its own result
            again = {}
        values |= {key: kept[key] for key in changed if not same(again.get(key), values[key])}
    return made


def _validate(model: type[BaseModel], fields: Mapping[str, Any], untouched: Collection[str]) -> Any:
    # A validator may change what it is given in place.
    conformer, sees_all = _conformer(model)
    sample = {key: _copy(it, sees_all) for key, it in fields.items() if key in model.model_fields}
    token = _UNTOUCHED.set({key: sample[key] for key in untouched})
    try:
        return conformer.convert(sample, by_alias=False)
    finally:
        _UNTOUCHED.reset(token)


def _copy(value: Any, deep: bool) -> Any:
    if deep:
        with contextlib.suppress(TypeError):  # then it cannot be recorded either, and is refused
            return copy.deepcopy(value)
    return copy.copy(value) if isinstance(value, list | dict | set) else value


def _carried_over(old: Any, given: Any, made: Any) -> Any:
    """`made`, but with the items of a list or dict that the patch took over as they were."""
    if type(old) is type(given) is type(made) is dict:
        return {
            key: old[key]
            if key in old and same(old[key], given.get(key, MISSING))
            else _carried_over(old.get(key), given.get(key), item)
            for key, item in made.items()
        }
    if type(old) is type(given) is type(made) is list and len(given) == len(made):
        if all(map(operator.is_, given, made)):
            return made
        present = Counter(map(repr, old))  # wherever the patch has moved them
        items = []
        for proposed, item in zip(given, made, strict=True):
            present[text := repr(proposed)] -= 1
            items.append(proposed if present[text] >= 0 else item)
        return items
    return made


@functools.lru_cache(maxsize=256)
def _conformer(model: type[BaseModel]) -> tuple[Conformer, bool]:
    sees_all = not has_independent_keys(model.__pydantic_core_schema__)
    return Conformer(model, _unless_untouched), sees_all


def _unless_untouched(field: Schema) -> Schema:
    if sees_other_fields(field["schema"]):
        return field
    if field["schema"]["type"] == "default":
        return field | {"schema": _unless_untouched(field["schema"])}

    def validate(value: Any, handler: Any, info: Any) -> Any:
        return value if _UNTOUCHED.get().get(info.field_name, MISSING) is value else handler(value)

    wrapped = core_schema.with_info_wrap_validator_function(validate, field["schema"])
    return field | {"schema": wrapped}


def has_independent_keys(schema: Any) -> bool:
    """Whether none of a model's own code, such as a validator, can see two keys at once."""
    model = schema["schema"] if schema["type"] == "definitions" else schema
    return (
        model["type"] == "model"
        and model["schema"]["type"] == "model-fields"
        and not any(map(model.get, ("custom_init", "post_init", "serialization")))
        and not sees_other_fields(schema)
    )


def sees_other_fields(schema: Any) -> bool:
    if isinstance(schema, dict):
        return (
            schema.get("type") == "with-info"
            or any(map(schema.get, ("is_field_serializer", "default_factory_takes_data")))
            or any(map(sees_other_fields, schema.values()))
        )
    return isinstance(schema, list | tuple) and any(map(sees_other_fields, schema))
