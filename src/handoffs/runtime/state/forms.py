"""Between a state's pydantic model and the JSON data that its versions hold."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Collection, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, TypeAlias, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError

from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.packing import Packed
from handoffs.core.payloads import encode, explain
from handoffs.core.secrets import Secrets

M = TypeVar("M", bound=BaseModel)

Merge: TypeAlias = Callable[..., Any] | Mapping[str, Callable[..., Any]]


class Form(Generic[M]):
    """A state's model, its initial value, and how its conflicts are merged."""

    def __init__(self, model: type[M] | M, merge: Merge | None) -> None:
        if isinstance(model, BaseModel):
            self.initial: M = model.model_copy(deep=True)
        elif isinstance(model, type) and issubclass(model, BaseModel):
            try:
                self.initial = model()
            except ValidationError as error:
                raise UsageError(
                    f"{model.__name__} has no initial value ({explain(error)}). Give its fields "
                    f"defaults, or pass an instance: hf.State({model.__name__}(...))."
                ) from None
        else:
            raise UsageError(f"hf.State takes a pydantic model or an instance, not {model!r:.60}.")
        self.model: type[M] = type(self.initial)
        self.name = self.model.__name__
        self.keys = tuple(self.model.model_fields)
        for key, field in self.model.model_fields.items():
            if field.exclude or key == "apply":
                raise UsageError(f"A state cannot hold {self.name}.{key}. Rename or include it.")
        merges = merge if isinstance(merge, Mapping) else dict.fromkeys(self.keys, merge)
        self.check_keys(merges, "merge=")
        self.merges = {key: _with_key(key, each) for key, each in merges.items() if each}
        self._always: Collection[str] = self.keys
        if _has_independent_keys(self.model.__pydantic_core_schema__):
            self._always = {
                k for k, field in self.model.model_fields.items() if field.is_required()
            }

    def part(self, plain: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
        """As much of a value as the model needs in order to validate these keys."""
        return {key: it for key, it in plain.items() if key in keys or key in self._always}

    def check_keys(self, keys: Any, what: str) -> None:
        if unknown := [key for key in keys if key not in self.keys]:
            raise UsageError(
                f"{what} names {unknown[0]!r:.60}, which is no key of {self.name}. "
                f"Use one of: {', '.join(self.keys)}."
            )

    def plain(self, value: M, secrets: Secrets) -> dict[str, Any]:
        packed = Packed(value, secrets)
        if packed.payload.withheld:
            raise Unrecordable("it holds a secret, and state is recorded. Pass secrets in `deps=`.")
        return {key: packed.plain[key] for key in self.keys if key in packed.plain}

    def build(self, plain: Mapping[str, Any]) -> M:
        """A new instance, which shares nothing with any other."""
        known = {key: plain[key] for key in self.keys if key in plain}
        return self.model.model_validate_json(encode(known), by_alias=False, by_name=True)

    def patched(self, plain: Mapping[str, Any], patch: Mapping[str, Any]) -> M:
        current = self.build(plain)
        fields = {key: getattr(current, key) for key in self.keys if key in plain} | dict(patch)
        return self.model.model_validate(fields, by_alias=False, by_name=True)

    def answer_type(self, key: str) -> Any:
        """A key's type with its markers, less the None that stands for "no answer yet"."""
        field = self.model.model_fields[key]
        annotation: Any = field.annotation
        if get_origin(annotation) in (Union, UnionType):
            kinds = [each for each in get_args(annotation) if each is not NoneType]
            annotation = functools.reduce(operator.or_, kinds)
        return Annotated[annotation, *field.metadata] if field.metadata else annotation

    def blank(self, key: str, initial: Callable[[], M]) -> Any:
        """What stands in for a hidden entry: its default, or else its initial value."""
        field = self.model.model_fields[key]
        if field.is_required() or key not in self.initial.model_fields_set:
            return getattr(initial(), key)
        return field.get_default(call_default_factory=True, validated_data=dict(initial()))


def _has_independent_keys(schema: Any) -> bool:
    """Whether none of a model's own code, such as a validator, can see two keys at once."""
    model = schema["schema"] if schema["type"] == "definitions" else schema
    return (
        model["type"] == "model"
        and model["schema"]["type"] == "model-fields"
        and not any(map(model.get, ("custom_init", "post_init", "serialization")))
        and not _sees_other_fields(schema)
    )


def _sees_other_fields(schema: Any) -> bool:
    if isinstance(schema, dict):
        return (
            schema.get("type") == "with-info"
            or any(map(schema.get, ("is_field_serializer", "default_factory_takes_data")))
            or any(map(_sees_other_fields, schema.values()))
        )
    return isinstance(schema, list | tuple) and any(map(_sees_other_fields, schema))


def _with_key(key: str, merge: Any) -> Callable[[Any, Any], Any]:
    if not callable(merge) or inspect.iscoroutinefunction(merge):
        raise UsageError("merge= takes a plain function: merge(key, current, proposed).")
    try:
        inspect.signature(merge).bind("current", "proposed")
    except TypeError:
        return lambda current, proposed: merge(key, current, proposed)
    except ValueError:  # a built-in such as `max`
        pass
    function: Callable[[Any, Any], Any] = merge
    return function
