"""Reading what a person typed as the value that is expected."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import msgspec

from handoffs.core.effects import Effect
from handoffs.core.errors import UsageError
from handoffs.core.inbox import InboxItem
from handoffs.ledger.views import View
from handoffs.runtime.runtime import Runtime

_TRUTH = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_TYPES = {
    "boolean": "yes or no",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "null": "null",
    "array": "a JSON list",
    "object": "a JSON object",
}


def meanings(text: str) -> Iterator[Any]:
    """What `text` may stand for, most literal first."""
    yield text
    with contextlib.suppress(ValueError, RecursionError):
        yield msgspec.json.decode(text)
    if (truth := yes_or_no(text)) is not None:
        yield truth


def yes_or_no(text: str) -> bool | None:
    return _TRUTH.get(text.strip().lower())


def read_answer(text: str, schema: View | None) -> Any:
    """The first meaning that fits. If none does, the one whose refusal will say the most."""
    found = list(meanings(text))
    return _first_to_fit(found, schema, found[min(1, len(found) - 1)])


def read_json(text: str, schema: View | None) -> Any:
    """JSON; but where a string is expected, it may go without its quotes."""
    try:
        value = msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        if schema and _first_to_fit([text], schema, None) is not None:
            return text
        raise UsageError(f"The value is not JSON ({error}). Put a string in quotes.") from None
    return _first_to_fit([value, text], schema, value)


def _first_to_fit(values: list[Any], schema: View | None, otherwise: Any) -> Any:
    import jsonschema

    return next(filter(jsonschema.Draft202012Validator(schema or {}).is_valid, values), otherwise)


async def answer(runtime: Runtime, id: str, text: str, by: str | None = None) -> InboxItem:
    item, _ = await runtime.host.desk.item(id)
    return await runtime.answer(id, read_answer(text, item.schema), by=by)


async def resolve(
    runtime: Runtime, id: str, applied: bool, text: str | None, by: str | None = None
) -> tuple[Effect, str]:
    """The settled effect, and the run that waited for it. An effect may have no inbox item."""
    item = None
    with contextlib.suppress(UsageError):
        item, _ = await runtime.host.desk.item(id)
    value = None if text is None else read_json(text, item.schema if item else None)
    effect = await runtime.resolve(id, applied, value=value, by=by)
    return effect, (item or effect).run


def expected(schema: View, root: View | None = None, depth: int = 0) -> str:
    """What fits a JSON Schema, in a few words."""
    root = root or schema
    if "$ref" in schema:
        schema = root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], {})
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        words = (c if isinstance(c, str) else msgspec.json.encode(c).decode() for c in choices)
        return " | ".join(words)
    if depth < 2 and (options := schema.get("anyOf") or schema.get("oneOf")):
        return " or ".join(expected(option, root, depth + 1) for option in options)
    if depth < 2 and (fields := schema.get("properties")):
        parts = (f'"{name}": {expected(each, root, depth + 1)}' for name, each in fields.items())
        return f"JSON {{{', '.join(parts)}}}"
    if schema.get("format") in ("date", "date-time", "time", "duration"):
        return f"an ISO 8601 {schema['format']}"
    return _TYPES.get(str(schema.get("type")), "text")
