"""A model that says what a test tells it to."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any

from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_json

from handoffs.runtime.targets import target_of

_CHARS_PER_TOKEN = 4


def tool_call(tool: Any, /, **arguments: Any) -> ToolCallPart:
    """For a script: a call of a tool, which is given as itself or by name."""
    name = tool if isinstance(tool, str) else target_of(tool).name
    return ToolCallPart(name, to_json(arguments).decode())


@dataclasses.dataclass(frozen=True)
class Request:
    """One request that a `ScriptedModel` saw."""

    messages: list[ModelMessage]
    settings: ModelSettings
    parameters: ModelRequestParameters

    @property
    def told(self) -> list[str]:
        """What is new in it: the prompt, each tool's result, or why an answer was sent back."""
        return _texts(self.messages[-1])


class ScriptedModel(Model):
    """Gives one entry of its script for each request, and fails when there is none.

    An entry is text, a `tool_call`, a list of them, an exception to raise, a `ModelResponse`, a
    function of the messages that returns an entry, or any other value, which is sent as JSON.
    With `by_turn`, every conversation starts at the first entry and a resumed one goes on where
    it was. A token is counted for every four characters.
    """

    def __init__(self, *script: Any, by_turn: bool = False, name: str = "scripted") -> None:
        super().__init__(profile={"supports_json_schema_output": True, "context_window": None})
        self.requests: list[Request] = []
        self._script, self._by_turn, self._name = script, by_turn, name
        self._reached = 0

    @property
    def model_name(self) -> str:
        return self._name

    @property
    def system(self) -> str:
        return "scripted"

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        turn = sum(isinstance(each, ModelResponse) for each in messages)
        place = turn if self._by_turn else len(self.requests)
        self.requests.append(
            Request(list(messages), model_settings or {}, model_request_parameters)
        )
        self._reached = max(self._reached, place + 1)
        if place >= len(self._script):
            # Any other error may hide a reply, so a budget would be charged the most it can cost.
            raise UserError(self._progress() + _why_another(messages, place != turn))
        entry = self._script[place]
        if callable(entry) and not isinstance(entry, type):
            entry = entry(messages)
            entry = await entry if inspect.isawaitable(entry) else entry
        if isinstance(entry, BaseException | type):
            raise entry
        if isinstance(entry, ModelResponse):
            return entry
        response = ModelResponse(_parts(entry, turn), model_name=self._name)
        response.usage = RequestUsage(
            input_tokens=sum(map(_tokens, messages)), output_tokens=_tokens(response)
        )
        return response

    def assert_finished(self) -> None:
        """Fail if an entry is unused, or if a request came for which there was none."""
        if self._reached != len(self._script):
            raise AssertionError(self._progress())

    def _progress(self) -> str:
        return f"The script has {len(self._script)} replies, and {self._reached} were asked for."


def _why_another(messages: list[ModelMessage], is_out_of_turn: bool) -> str:
    if is_out_of_turn:
        return " If each conversation is to start at the first, pass `by_turn=True`."
    if len(messages) > 1 and not any(isinstance(each, ToolCallPart) for each in messages[-2].parts):
        told = " ".join(_texts(messages[-1]))
        return f" Its answer was sent back, which `repairs=0` prevents: {told}"
    return ""


def _parts(entry: Any, turn: int) -> list[TextPart | ToolCallPart]:
    parts = entry if isinstance(entry, list | tuple) else [entry]
    if not any(isinstance(part, ToolCallPart) for part in parts):
        return [
            TextPart(entry if isinstance(entry, str) else to_json(entry, by_alias=True).decode())
        ]
    return [
        TextPart(part)
        if isinstance(part, str)
        else ToolCallPart(part.tool_name, part.args, f"call_{turn}_{place}")
        for place, part in enumerate(parts)
    ]


def _texts(message: ModelMessage) -> list[str]:
    return [
        str(part.args if isinstance(part, ToolCallPart) else part.content)
        for part in message.parts
        if isinstance(part, TextPart | ToolCallPart | ToolReturnPart | UserPromptPart)
    ]


def _tokens(message: ModelMessage) -> int:
    return -(-sum(map(len, _texts(message))) // _CHARS_PER_TOKEN)
