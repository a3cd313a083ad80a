"""The JSON schemas that a model is shown."""

from __future__ import annotations

from typing import Any, TypeAlias

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from handoffs.core.errors import UsageError
from handoffs.core.payloads import encode, explain

Schema: TypeAlias = dict[str, Any]

_NOT_AT_THE_TOP = {"$ref", "allOf", "anyOf", "oneOf", "enum", "const", "not", "if", "then", "else"}
# The keywords that hold schemas: by name, and alone or in a list.
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_UNNAMED = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf")
_MAX_DEPTH = 32


class _WithoutFieldTitles(GenerateJsonSchema):
    """A field's title only repeats its name, and every turn pays for it."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def described(annotation: Any, what: str, step: str) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    """A type's validator and schema. `what` and `step` word the error if it has none."""
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        schema = adapter.json_schema(schema_generator=_WithoutFieldTitles)
    except PydanticUserError as error:
        problem = explain(error).partition(". ")[0]
        raise UsageError(f"A model cannot write {what} ({problem}). {step}") from None
    if b'"writeOnly":true' in encode(schema):
        raise UsageError(f"A model is never trusted with a secret, as {what} would need. {step}")
    for part in (schema, *schema.get("$defs", {}).values()):
        part.pop("title", None)
    return adapter, schema


def portable(schema: Schema) -> Schema:
    """A tool's schema in a form that every provider takes. It may allow more than the original,
    against which calls are still checked.

    Providers want a plain object at the top, and OpenAI wants `items` in every array.
    """
    if schema.keys() & _NOT_AT_THE_TOP:
        schema = _flattened(schema, schema, {"#"})
    typed: Schema = _with_items({**schema, "type": "object"}, 0)
    return {**typed, "properties": typed.get("properties") or {}}


def has_open_dict(schema: Any) -> bool:
    """Whether it has an object with keys of any name, which constrained decoding would empty."""
    if isinstance(schema, list):
        return any(map(has_open_dict, schema))
    if not isinstance(schema, dict):
        return False
    is_open = schema.get("additionalProperties") or schema.get("patternProperties")
    return bool(is_open) or schema == {} or any(map(has_open_dict, _subschemas(schema)))


def _subschemas(schema: Schema) -> list[Any]:
    named = [each for key in _BY_NAME if isinstance(each := schema.get(key), dict)]
    return [*(it for each in named for it in each.values()), *map(schema.get, _UNNAMED)]


def _flattened(schema: Any, root: Schema, above: set[str]) -> Schema:
    """One object with the properties of all alternatives, and those that all of them require."""
    if not isinstance(schema, dict) or schema.get("$ref") in above:
        return {}
    flat = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    parts = [flat, *(_flattened(each, root, above) for each in schema.get("allOf", ()))]
    if reference := schema.get("$ref"):
        parts.append(_flattened(_resolved(reference, root), root, above | {reference}))
    required = [name for part in parts for name in part.get("required", ())]
    for key in ("anyOf", "oneOf"):
        if options := [_flattened(each, root, above) for each in schema.get(key, ())]:
            needs = [each.get("required", []) for each in options]
            required += [name for name in needs[0] if all(name in each for each in needs)]
            parts += options
            sets = "; or ".join(dict.fromkeys(", ".join(each) for each in needs if each))
            if sets:
                flat["description"] = f"{flat.get('description', '')} Give {sets}.".strip()

    forms: dict[str, list[Any]] = {}
    for part in parts:
        for name, form in part.get("properties", {}).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    flat["properties"] = {
        name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()
    }
    return flat | ({"required": list(dict.fromkeys(required))} if required else {})


def _resolved(reference: str, root: Schema) -> Any:
    found: Any = root
    for key in reference.split("/")[1:]:
        found = found.get(key) if isinstance(found, dict) else None
    return found


def _with_items(schema: Any, depth: int) -> Any:
    if isinstance(schema, list):
        return [_with_items(each, depth + 1) for each in schema]
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return schema
    mended = dict(schema)
    for key, value in schema.items():
        if key in _BY_NAME and isinstance(value, dict):
            mended[key] = {name: _with_items(each, depth + 1) for name, each in value.items()}
        elif key in _UNNAMED:
            mended[key] = _with_items(value, depth + 1)
    kind = schema.get("type")
    if kind == "array" or (isinstance(kind, list) and "array" in kind):
        mended.setdefault("items", {})
    return mended
