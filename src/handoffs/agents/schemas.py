"""Python types as the JSON schemas that a model is shown."""

from __future__ import annotations

from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from handoffs.core.errors import UsageError
from handoffs.core.payloads import encode, explain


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
