"""Between a state's pydantic model and the JSON data that its versions hold."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Collection, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, TypeAlias, TypeVar, Union, get_args, get_origin

import msgspec
from pydantic import BaseModel, ValidationError

from handoffs.core.classes import path_of
from handoffs.core.conforming import conformer_for
from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.facts import NO_EVIDENCE
from handoffs.core.layouts import layout_of
from handoffs.core.packing import Packed
from handoffs.core.payloads import Payload, decode, encode, explain
from handoffs.core.secrets import Secrets
from handoffs.core.unpacking import FindEvidence, Reader
from handoffs.runtime.state.validation import has_independent_keys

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
        for key in self.initial.model_extra or ():
            raise UsageError(f"A state cannot hold {self.name}.{key}. Declare it as a field.")
        self._reader = Reader(self.model)
        merges = merge if isinstance(merge, Mapping) else dict.fromkeys(self.keys, merge)
        self.check_keys(merges, "merge=")
        self.merges = {key: _with_key(key, each) for key, each in merges.items() if each}
        self._always: Collection[str] = self.keys
        if has_independent_keys(self.model.__pydantic_core_schema__):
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
        plain = Packed(value, secrets).plain
        return {key: plain[key] for key in self.keys if key in plain}

    def pack(self, value: M, secrets: Secrets) -> tuple[dict[str, Any], dict[str, str]]:
        """Each key's JSON, and its shape as text, which is empty if it is read by validation."""
        packed = Packed(value, secrets)
        if packed.payload.withheld:
            raise Unrecordable("it holds a secret, and state is recorded. Pass secrets in `deps=`.")
        kind, _, *rest = packed.payload.shape
        given = packed.plain if isinstance(packed.plain, dict) else {}
        plain = {key: given[key] for key in self.keys if key in given}
        if kind != "object":
            return plain, dict.fromkeys(plain, "")
        signature, shapes = rest[0], dict(*rest[1:2])
        for key in set(self.keys) - plain.keys():  # a serializer left it out
            alone = Packed(getattr(value, key), secrets)
            plain[key], shapes[key] = alone.plain, alone.payload.shape
        return plain, {key: encode([signature, shapes.get(key)]).decode() for key in plain}

    def build(
        self,
        plain: Mapping[str, Any],
        shapes: Mapping[str, str],
        evidence: FindEvidence = lambda id: NO_EVIDENCE,
    ) -> M:
        """A new instance, which shares nothing with any other."""
        layout = layout_of(self.model)
        assert layout
        known = {key: plain[key] for key in self.keys if key in plain}
        json = encode(known)
        exact = {key: decode(shapes[key]) for key in known if shapes.get(key)}
        validated = None
        if len(exact) < len(known):
            validated = self.model.model_validate_json(json, by_alias=False, by_name=True)
        # Keys were written at different times, and the model may have changed between.
        changed = {
            key
            for key, (signature, _) in exact.items()
            if signature != layout.signature and key in layout.changed_since(signature)
        }
        inner = {key: shape for key, (_, shape) in exact.items() if shape is not None}
        shape = ["object", path_of(self.model), layout.signature_without(changed), inner]
        value: M = self._reader.read(Payload(msgspec.Raw(json), shape), evidence)
        if validated is None:
            return value
        vars(validated).update({key: vars(value)[key] for key in exact})
        return validated

    def answer_type(self, key: str) -> Any:
        """A key's type with its markers, less the None that stands for "no answer yet"."""
        field = self.model.model_fields[key]
        annotation: Any = field.annotation
        if get_origin(annotation) in (Union, UnionType):
            kinds = [each for each in get_args(annotation) if each is not NoneType]
            annotation = functools.reduce(operator.or_, kinds)
        return Annotated[annotation, *field.metadata] if field.metadata else annotation

    def has_validated(self, annotation: Any, key: str) -> bool:
        """Whether a result of this type has been through the validators in this key's type."""
        conformer = conformer_for(annotation) if annotation == self.answer_type(key) else None
        return bool(conformer and conformer.has_validators)

    def blank(self, key: str, initial: Callable[[], M]) -> Any:
        """What stands in for a hidden entry: its default, or else its initial value."""
        field = self.model.model_fields[key]
        if field.is_required() or key not in self.initial.model_fields_set:
            return getattr(initial(), key)
        return field.get_default(call_default_factory=True, validated_data=dict(initial()))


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
