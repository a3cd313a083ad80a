"""The model of a Pydantic AI agent, with its requests passed through the guard."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from pydantic_ai import RunContext, exceptions
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, SystemPromptPart
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from handoffs.adapters.wrapping.guard import Guard, status_of
from handoffs.adapters.wrapping.model_calls import Notes, Prompt
from handoffs.core.outcomes import NotCompleted
from handoffs.llm.call import Answer
from handoffs.llm.handles import OPEN
from handoffs.llm.pydantic_ai import request_to, response_of, with_notes
from handoffs.llm.request import Request


class GuardedModel(WrapperModel):
    def __init__(self, model: Model, guard: Guard, allows_empty: bool) -> None:
        super().__init__(model)
        self._guard, self._allows_empty = guard, allows_empty

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        guard, model, parameters = self._guard, self.wrapped, model_request_parameters
        guard.offer(
            [each.name for each in parameters.function_tools if each.name != OPEN.name],
            [each.kind for each in parameters.native_tools],
        )
        limit_s, ids = guard.worker.request_timeout, guard.models.ids
        settings = {**({"request_timeout": limit_s} if limit_s else {}), **(model_settings or {})}
        responses = []

        def request(notes: Notes) -> Request:
            sent = with_notes(messages, notes)
            made = request_to(model, sent, settings, parameters, ids, is_prepared=True)
            made.allows_empty = self._allows_empty
            return made

        def read(answer: Answer) -> tuple[int, list[str]]:
            responses.append(response := response_of(answer))
            return response.usage.input_tokens, [it.tool_call_id for it in response.tool_calls]

        asked = (part for each in messages if isinstance(each, ModelRequest) for part in each.parts)
        answered = [id for part in asked if (id := getattr(part, "tool_call_id", None))]
        entries, setting = list(map(_entries, messages)), _setting(messages, parameters)
        try:
            await guard.reply(
                Prompt(entries, setting, model.system, answered, request, read, messages[-1].run_id)
            )
        except NotCompleted as failure:
            if status := status_of(failure):
                raise exceptions.ModelHTTPError(status, model.model_name, str(failure)) from None
            raise
        return responses[0]

    @contextlib.asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[CompletedStreamedResponse]:
        """Nothing may act on a reply before it is recorded, so its events come all at once."""
        reply = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(
            reply, model_request_parameters=model_request_parameters, replay_events=True
        )


def _entries(message: ModelMessage) -> list[Any]:
    return [
        [part.part_kind, *map(vars(part).get, ("tool_name", "args", "content"))]
        for part in message.parts
        if not isinstance(part, SystemPromptPart)
    ]


def _setting(messages: list[ModelMessage], shown: ModelRequestParameters) -> list[Any]:
    parts = (part for message in messages for part in message.parts)
    return [
        [part.content for part in parts if isinstance(part, SystemPromptPart)],
        [part.content for part in shown.instruction_parts or ()],
        [
            [each.name, each.description, each.parameters_json_schema]
            for each in (*shown.function_tools, *shown.output_tools)
        ],
        shown.output_object and shown.output_object.json_schema,
    ]
