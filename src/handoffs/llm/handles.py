"""Artifacts as a model meets them: a handle and a preview, a tool to read more, an argument."""

from __future__ import annotations

import dataclasses
import typing
from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import DecodeError
from pydantic import Field

from handoffs.core.artifacts import as_text, field_in, handles_in, matches, span
from handoffs.core.outcomes import Outcome, result_of
from handoffs.core.packing import Packed
from handoffs.core.payloads import decode, encode
from handoffs.llm.tools import Tool
from handoffs.runtime import artifacts
from handoffs.runtime.artifacts import Artifact
from handoffs.runtime.results import Output
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Target

HANDLE_OVER = 4000
MAX_RESULT_CHARS = 100_000
_PART_CHARS = 8000

OPEN = Tool(
    "open_artifact",
    "Read part of a long result by its handle: a range of characters, one field of JSON "
    "(such as rows.3.name), or the places that match a search.",
    {
        "handle": str,
        "start": Annotated[int, Field(ge=0, lt=2**31)],
        "length": Annotated[int, Field(ge=1)],
        "field": str,
        "search": str,
    },
    {"start": 0, "length": _PART_CHARS, "field": "", "search": ""},
)


def may_give_handles(tool: Target[Any]) -> bool:
    return tool.kind in ("worker", "flow")


def tell_handle(handle: Artifact[Any]) -> str:
    return (
        f"{handle.id} ({handle.name}, version {handle.version}, {handle.size} characters). "
        f"Read it with {OPEN.name}, or give the handle as an argument. It begins: "
        f"{encode(handle.preview).decode()}"
    )


class Handles:
    """The artifacts that one agent's step has been told of, and may open."""

    def __init__(self, step: Step, over: int | None, result_chars: int) -> None:
        self._step, self._over, self._result_chars = step, over, result_chars
        self.held: set[str] = set()

    def notice(self, text: str) -> str:
        """`text`, and a preview of each artifact that it names for the first time."""
        previews = []
        for id in artifacts.held_in(self._step, text):
            if id not in self.held:
                self.held.add(id)
                artifacts.rest_on(self._step, id)
                handle = artifacts.find(self._step.run.history, id)
                if encode(handle.preview).decode() not in text:
                    previews.append(tell_handle(handle))
        return "\n\n".join([text, *previews])

    async def instead_of(self, outcome: Outcome[Any], child: Target[Any]) -> str | None:
        """What stands for the result of a worker or a flow, if that is long."""
        result = result_of(outcome)
        if self._over is None or result is None or not may_give_handles(child):
            return None
        packed = Packed(result, self._step.run.secrets)
        if len(as_text(packed.plain)) <= min(self._over, self._result_chars):
            return None
        declared = child.output.annotation
        annotation = type(result) if declared is Any else declared
        handle = await artifacts.store(self._step.branch, child.name, packed, annotation, outcome)
        self.held.add(handle.id)
        return tell_handle(handle)

    def open(
        self,
        handle: str,
        start: int = 0,
        length: int = _PART_CHARS,
        field: str = "",
        search: str = "",
    ) -> str:
        if handle not in self.held:
            return "Not opened: you have no such handle. Copy one exactly as you were given it."
        plain = self._step.run.history.artifacts[handle].value.plain()
        try:
            text = as_text(field_in(plain, field) if field else plain)
        except LookupError as error:
            return f"Not opened: {error}."
        if search:
            return matches(text, search, start)
        return span(text, start, min(length, self._result_chars))

    def filled_in(
        self, json: str, types: Mapping[str, Any], for_model: bool
    ) -> tuple[str, list[Any]]:
        """A call's arguments with each handle as its parameter wants it, and the handles' facts."""
        named = [id for id in artifacts.held_in(self._step, json) if id in self.held]
        try:
            given = decode(json) if named else None
        except DecodeError:  # validation says so, in words for the model
            given = None
        if not isinstance(given, dict):
            return json, []
        filled = {
            name: self._fill(value, types.get(name, Any), for_model)
            for name, value in given.items()
        }
        return encode(filled).decode(), [artifacts.carrier(self._step.run, id) for id in named]

    def contents(self, json: str, types: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments given by handle that are of their types as stored, with no validation."""
        given, found = decode(json) if handles_in(json) else {}, {}
        for name in types.keys() & given:
            ids = given[name] if isinstance(given[name], list) else [given[name]]
            if ids and all(isinstance(id, str) and id in self.held for id in ids):
                values = [artifacts.content_of(self._step.run.history, id) for id in ids]
                value = values if ids is given[name] else values[0]
                if type(value) is not str and Output(types[name]).fits(value, unchecked=False):
                    found[name] = value
        return found

    def _fill(self, value: Any, wanted: Any, for_model: bool) -> Any:
        if isinstance(value, list):
            is_list = typing.get_origin(wanted) is list
            item = typing.get_args(wanted)[0] if is_list else wanted
            return [self._fill(each, item, for_model) for each in value]
        if not isinstance(value, str) or value not in self.held:
            return value
        history = self._step.run.history
        choices = [typing.get_origin(it) or it for it in (wanted, *typing.get_args(wanted))]
        if Artifact in choices:
            return dataclasses.asdict(artifacts.find(history, value))
        plain = history.artifacts[value].value.plain()
        if wanted in (str, str | None):
            return value if for_model else as_text(plain)
        return plain
