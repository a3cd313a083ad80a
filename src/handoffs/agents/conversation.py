"""The messages between one agent and its model, which every resume builds again."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import cast

from pydantic_ai.direct import model_request
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from handoffs.agents.requests import Asking, recorded_request
from handoffs.agents.tools import json_of
from handoffs.core.payloads import digest, encode
from handoffs.runtime.branches import Branch

REQUEST_TIMEOUT_S = 600.0
# What a chat template adds to each message, and what a provider adds to a request with tools.
_FRAME_TOKENS = 24
_HIDDEN_TOKENS = {"anthropic": 1000, "bedrock": 1000}


class Conversation:
    """Only replies are recorded. Each is found again by its turn and a digest of what was said
    before it, which leaves out the times and ids that differ from one execution to the next."""

    def __init__(
        self,
        branch: Branch,
        asking: Asking,
        instructions: str,
        settings: ModelSettings,
        schema_bytes: int,
    ) -> None:
        self.model = model = asking.model
        self._asking = asking
        self.count_schemas(schema_bytes)
        self._most_tokens = 0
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

    def count_schemas(self, size: int) -> None:
        # A token is at least a byte, so bytes bound what a provider has not yet counted for us.
        self._schema_tokens = size + _HIDDEN_TOKENS.get(self.model.system, 0) * bool(size)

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
        # Left out, these are searched for in the whole conversation at every turn.
        told = self._instructions
        parameters.instruction_parts = [InstructionPart(told)] if told else []
        settings = dict(self._settings)
        if parameters.function_tools and not parameters.allow_text_output:
            settings["tool_choice"] = "none"  # to Pydantic AI, none but the answer's

        def send(max_tokens: int | None) -> Awaitable[ModelResponse]:
            limit = {"max_tokens": max_tokens} if max_tokens else {}
            return model_request(
                self.model,
                self._messages,
                model_settings=cast(ModelSettings, settings | limit),
                model_request_parameters=parameters,
            )

        response = await recorded_request(
            self._branch,
            self._asking,
            send,
            self._most_tokens + self._schema_tokens,
            cast(int | None, settings.get("max_tokens")),
            turn=self.turn,
            conversation=self.digest,
        )
        self._messages.append(response)
        self._chain(response.text, [(it.tool_name, json_of(it)) for it in response.tool_calls])
        if response.usage.input_tokens:
            self._most_tokens = response.usage.total_tokens + _FRAME_TOKENS
        return response

    def _chain(self, *said: object) -> None:
        material = encode([self.digest, said])
        self.digest = digest(material, 16)
        self._most_tokens += len(material) - len(self.digest) + _FRAME_TOKENS
