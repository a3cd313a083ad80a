"""A tool's input schema as a Python signature, and as the check of each call."""

from __future__ import annotations

import collections
import functools
import inspect
import keyword
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jsonschema
import msgspec
import referencing

from handoffs.core.errors import WrongArguments
from handoffs.core.payloads import adapter_for, preview
from handoffs.runtime.signatures import Signature

_Kind = inspect.Parameter
_TYPES: dict[str, Any] = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list[Any],
    "object": dict[str, Any],
    "null": type(None),
}
_JSON = functools.reduce(operator.or_, _TYPES.values())
_ADDS_NAMES = ("additionalProperties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf", "if")


class Schema:
    def __init__(self, given: Any) -> None:
        self.json: dict[str, Any] = {"type": "object", **_members(given)}
        listed = _members(self.json.get("properties"))
        self.properties = {name: _members(each) for name, each in listed.items()}
        required = self.json.get("required")
        self.required = list(map(str, required)) if isinstance(required, list) else []
        self.names = list(dict.fromkeys([*self.required, *self.properties]))
        # A server may ignore a name that it does not know, such as a misspelt `dry_run`.
        self.is_open = "properties" not in self.json or any(
            self.json.get(each, False) not in (False, None) for each in _ADDS_NAMES
        )
        self.defaults = {
            name: self.properties[name].get("default")
            for name in self.names
            if name not in self.required
        }

    @property
    def signature(self) -> inspect.Signature:
        """Only a lone required argument may go by position: a server may reorder the others."""
        named = [each for each in self.names if each.isidentifier() and not keyword.iskeyword(each)]
        parameters = []
        for name in named:
            annotation = _annotation(self.properties.get(name, {}))
            default = self.defaults.get(name, _Kind.empty)
            kind = _Kind.POSITIONAL_OR_KEYWORD if self.required == [name] else _Kind.KEYWORD_ONLY
            if default is None and annotation is not Any:
                annotation |= None
            parameters.append(_Kind(name, kind, default=default, annotation=annotation))
        if self.is_open or named != self.names:
            rest = "more" + "_" * max(map(len, named)) if "more" in named else "more"
            parameters.append(_Kind(rest, _Kind.VAR_KEYWORD, annotation=Any))
        return inspect.Signature(parameters, return_annotation=Any)

    def named(self, tool: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """What is left out stays out, since only the server knows what that means."""
        if args:
            if len(args) > 1 or len(self.required) != 1 or self.required[0] in kwargs:
                raise WrongArguments(f"{tool} takes its arguments by name: {self._listed}.")
            kwargs = {self.required[0]: args[0], **kwargs}
        if not self.is_open and (unknown := [each for each in kwargs if each not in self.names]):
            raise WrongArguments(f"{tool} has no argument {unknown[0]!r}. It takes {self._listed}.")
        return {
            name: value
            for name, value in kwargs.items()
            if value is not None or name not in self.defaults or self._takes_null(name)
        }

    def check(self, tool: str, plain: dict[str, Any]) -> None:
        if error := jsonschema.exceptions.best_match(self._errors(plain)):
            # Not its own message, which shows the value: that may be a secret.
            place = ".".join(map(str, error.absolute_path)) or "the call"
            rule = preview({str(error.validator): error.validator_value})
            problem = error.message if error.validator == "required" else f"{place} must fit {rule}"
            raise WrongArguments(f"Wrong arguments for {tool}: {problem}.")

    def _takes_null(self, name: str) -> bool:
        return not any(list(each.path)[:1] == [name] for each in self._errors({name: None}))

    def _errors(self, plain: dict[str, Any]) -> list[jsonschema.ValidationError]:
        try:
            return list(self._validator.iter_errors(plain))
        except Exception:  # the schema itself is broken, so the server must judge
            return []

    @functools.cached_property
    def _validator(self) -> Any:
        kind = jsonschema.validators.validator_for(self.json, jsonschema.Draft202012Validator)
        return kind(self.json, registry=referencing.Registry())  # which fetches no `$ref`

    @property
    def _listed(self) -> str:
        return f"({', '.join(self.names)})"


class ToolSignature(Signature):
    """Calls are recorded as they are sent. Companions also see the defaults."""

    def __init__(self, function: Callable[..., Any], schema: Schema) -> None:
        super().__init__(function)
        self._schema, self._is_plain = schema, True
        self.types = collections.defaultdict(lambda: _JSON)

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], deps: Any
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._schema.named(self.name, args, kwargs), {}

    def companion_arguments(
        self, companion: Callable[..., Any], named: Mapping[str, Any], extra: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return super().companion_arguments(companion, {**self._schema.defaults, **named}, extra)


def as_sent(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Plain JSON, with secrets opened: the server is who they are for."""

    def plain(value: Any) -> Any:
        if hasattr(value, "get_secret_value"):
            return value.get_secret_value()
        if hasattr(value, "model_dump"):
            return value.model_dump(by_alias=True)
        return adapter_for(Any).dump_python(value, mode="json")

    found: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(arguments, enc_hook=plain))
    return found


def _members(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _annotation(schema: dict[str, Any]) -> Any:
    kind = schema.get("type")
    if kind == "array":
        return list[_annotation(_members(schema.get("items")))]  # type: ignore[misc]
    choices = [{"type": each} for each in kind] if isinstance(kind, list) else schema.get("anyOf")
    if isinstance(choices, list) and choices:
        found = [_annotation(_members(each)) for each in choices]
        return Any if Any in found else functools.reduce(operator.or_, found)
    return _TYPES.get(str(kind), Any)
