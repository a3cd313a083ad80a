"""An agent's final answer: how a model is asked for one of the right type, and how it is read."""

from __future__ import annotations

import contextlib
import itertools
import re
import typing
from typing import Annotated, Any

from pydantic import ValidationError
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition
from pydantic_core import from_json

from handoffs.core.payloads import encode
from handoffs.llm.schemas import described, has_open_dict, portable

ANSWER_TOOL = "final_answer"

_OBJECT_START = re.compile(r"^\{", re.MULTILINE)
_STARTS_TRIED = 10
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


class AnswerForm:
    """The form of one output type."""

    def __init__(self, annotation: Any, agent: str) -> None:
        self._adapter, schema = described(
            annotation, f"the output of {agent}", "Use plain data, a dataclass or a pydantic model."
        )
        bare = annotation.__origin__ if typing.get_origin(annotation) is Annotated else annotation
        self.is_text = bare is str
        # Providers constrain only objects.
        self._is_wrapped = schema.get("type") != "object"
        if self._is_wrapped:
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"answer": schema}, "required": ["answer"]}
            schema |= shared
        schema = portable(schema)
        self.can_be_constrained = not has_open_dict(schema)
        self.as_object = OutputObjectDefinition(schema, name=ANSWER_TOOL)
        self.as_tool = ToolDefinition(
            name=ANSWER_TOOL,
            description="Give your final answer.",
            parameters_json_schema=schema,
            kind="output",
            strict=None if self.can_be_constrained else False,
        )

    def read(self, text: str, was_asked_for: bool) -> Any:
        """The value in a reply. Raises `ValidationError`.

        JSON after words may be a mere example, unless the model `was_asked_for` its answer alone.
        """
        if self.is_text:
            return self._adapter.validate_python(text)
        last = _last_object(text)
        if last and last.keys() == {"name", "arguments"} and last["name"] == ANSWER_TOOL:
            text = encode(last["arguments"]).decode()  # it wrote the call out as text
        elif last and was_asked_for and not text.lstrip().startswith(("{", "[", "`")):
            text = encode(last).decode()
        if fenced := _FENCED.fullmatch(text.strip()):
            text = fenced[1]
        if self._is_wrapped:
            with contextlib.suppress(ValueError):  # then it may be the bare value
                data = from_json(text)
                if isinstance(data, dict) and list(data) == ["answer"]:
                    return self._adapter.validate_json(encode(data["answer"]))
        return self._adapter.validate_json(text)


def _last_object(text: str) -> dict[str, Any] | None:
    """The JSON object with which a text ends, if it begins a line."""
    text = text.rstrip().removesuffix("```")
    for start in itertools.islice(_OBJECT_START.finditer(text), _STARTS_TRIED):
        with contextlib.suppress(ValueError):
            found: dict[str, Any] = from_json(text[start.start() :])
            return found
    return None


def is_prose(error: ValidationError) -> bool:
    """Whether the reply was not JSON at all."""
    first = error.errors(include_input=False, include_url=False)[0]
    return first["type"] == "json_invalid" and not first["loc"]
