"""The messages between one agent and its model, which every resume builds again."""

from __future__ import annotations

from typing import cast

from pydantic_ai.direct import model_request
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from handoffs.agents.requests import recorded_request
from handoffs.agents.tools import json_of
from handoffs.core.payloads import digest, encode
from handoffs.runtime.branches import Branch

REQUEST_TIMEOUT_S = 600.0


class Conversation:
    """Only replies are recorded. Each is found again by its turn and a digest of what was said
    before it, which leaves out the times and ids that differ from one execution to the next."""

    def __init__(
        self, branch: Branch, model: Model, instructions: str, settings: ModelSettings
    ) -> None:
        self.model = model
        self.turn = 0
        self._branch, self._instructions = branch, instructions or None
        self._settings = {"request_timeout": REQUEST_TIMEOUT_S, **(model.settings or {})}
        if "max_retries" not in model.unsupported_settings:
            self._settings["max_retries"] = 0
        self._settings.update(settings)
        self._messages: list[ModelMessage] = []
        self._unsent: list[ModelRequestPart] = []
        self.digest = ""
        self._chain(instructions)

    def say(self, text: str) -> None:
        self._unsent.append(UserPromptPart(text))
        self._chain(text)

    def give_result(self, call: ToolCallPart, text: str) -> None:
        self._unsent.append(ToolReturnPart(call.tool_name, text, call.tool_call_id))
        self._chain(text)

    async def reply(self, parameters: ModelRequestParameters) -> ModelResponse:
        self._messages.append(ModelRequest(self._unsent, instructions=self._instructions))
        self._unsent = []
        self.turn += 1
        settings = dict(self._settings)
        if parameters.function_tools and not parameters.allow_text_output:
            settings["tool_choice"] = "none"  # to Pydantic AI, none but the answer's
        response = await recorded_request(
            self._branch,
            self.model,
            lambda: model_request(
                self.model,
                self._messages,
                model_settings=cast(ModelSettings, settings),
                model_request_parameters=parameters,
            ),
            turn=self.turn,
            conversation=self.digest,
        )
        self._messages.append(response)
        self._chain(response.text, [(it.tool_name, json_of(it)) for it in response.tool_calls])
        return response

    def _chain(self, *said: object) -> None:
        self.digest = digest(encode([self.digest, said]), 16)
