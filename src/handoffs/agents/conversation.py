"""The messages between one agent and its model, which every resume builds again."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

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
from pydantic_ai.models import Model, ModelRequestParameters

from handoffs.core.payloads import digest, encode
from handoffs.llm.call import call_model
from handoffs.llm.errors import ModelFailure
from handoffs.llm.identity import ReplyKey
from handoffs.llm.pydantic_ai import request_to, response_of, with_notes
from handoffs.llm.request import FRAME_TOKENS, MAX_CONTINUATIONS, TOOL_PROMPT_TOKENS, CallIds
from handoffs.runtime.steps import Step

if TYPE_CHECKING:
    from handoffs.agents.agent import Agent


def json_of(call: ToolCallPart) -> str:
    return (call.args or "{}") if isinstance(call.args, str) else encode(call.args or {}).decode()


class Conversation:
    """Only replies are recorded. Each is found again by its turn and a digest of what was said
    before it, which leaves out the times and ids that differ from one execution to the next."""

    def __init__(self, agent: Agent[Any], model: Model, step: Step, schema_bytes: int) -> None:
        self._agent, self._model, self._branch = agent, model, step.branch
        self._instructions = step.run.secrets.withhold(agent.instructions)
        # A token is at least a byte, so bytes bound what a provider has not yet counted for us.
        self._most_tokens = schema_bytes and schema_bytes + TOOL_PROMPT_TOKENS.get(model.system, 0)
        self._messages: list[ModelMessage] = []
        self._unsent: list[ModelRequestPart] = []
        self._ids = CallIds()
        self.turn = 0
        self.digest = ""
        self._chain(self._instructions)

    def say(self, text: str) -> None:
        self._unsent.append(UserPromptPart(text))
        self._chain(text)

    def give_result(self, call: ToolCallPart, text: str) -> None:
        self._unsent.append(ToolReturnPart(call.tool_name, text, call.tool_call_id))
        self._chain(text)

    async def reply(self, parameters: ModelRequestParameters) -> ModelResponse:
        told = self._instructions
        self._messages.append(ModelRequest(self._unsent, instructions=told or None))
        self._unsent = []
        self.turn += 1
        # Left out, these are searched for in the whole conversation at every turn.
        parameters.instruction_parts = [InstructionPart(told)] if told else []
        response = await self._ask(parameters)
        for _ in range(MAX_CONTINUATIONS):
            if response.state != "suspended":
                return response
            rest = await self._ask(parameters)
            response = dataclasses.replace(rest, parts=[*response.parts, *rest.parts])
            self._messages[-2:] = [response]
        raise ModelFailure("cut_off", self._model.model_name, "it kept pausing")

    async def _ask(self, parameters: ModelRequestParameters) -> ModelResponse:
        agent, messages = self._agent, self._messages
        request = request_to(self._model, messages, agent.settings, parameters, self._ids)
        key = ReplyKey(self.digest, len(messages) > 1, self.turn)
        answer = await call_model(
            self._branch, request, key, self._most_tokens, agent.gate, agent.price
        )
        response = response_of(answer)
        self._ids.taken.update(call.tool_call_id for call in response.tool_calls)
        messages[-1:] = [*with_notes(messages[-1:], {0: answer.notes}), response]
        self.digest = answer.conversation
        self._chain(response.text, [(it.tool_name, json_of(it)) for it in response.tool_calls])
        if response.usage.input_tokens:
            self._most_tokens = response.usage.total_tokens + FRAME_TOKENS
        return response

    def _chain(self, *said: object) -> None:
        material = encode([self.digest, said])
        self.digest = digest(material, 16)
        self._most_tokens += len(material) - len(self.digest) + FRAME_TOKENS
