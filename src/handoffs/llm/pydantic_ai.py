"""Requests to a Pydantic AI model, for `hf.Agent` and for wrapped Pydantic AI agents."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from pydantic import TypeAdapter
from pydantic_ai import direct
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.profiles.anthropic import ANTHROPIC_THINKING_BUDGET_MAP
from pydantic_ai.settings import ModelSettings

from handoffs.llm.call import Answer
from handoffs.llm.errors import BrokeOff
from handoffs.llm.prices import ModelName, Tokens, is_listed
from handoffs.llm.request import Attempt, CallIds, Reply, Request, client_timeout, time_limit

_RESPONSE = TypeAdapter(ModelResponse)
_TEXT_FIELDS = ("content", "args", "content_delta", "args_delta")


def request_to(
    model: Model,
    messages: Sequence[ModelMessage],
    given: Mapping[str, Any],
    parameters: ModelRequestParameters,
    ids: CallIds,
    is_prepared: bool = False,
) -> Request:
    """`is_prepared`: an agent's run has already made the messages ready for this model."""
    chosen: dict[str, Any] = {**(model.settings or {}), **given}
    models = _each_model(model)
    settings = _with_defaults(chosen, model, parameters)

    async def send(attempt: Attempt) -> Reply:
        limit = {"max_tokens": attempt.max_tokens} if attempt.max_tokens else {}
        shown = parameters
        if attempt.notes and not is_prepared:  # forced to call a tool, a model may find no end
            shown = dataclasses.replace(parameters, allow_text_output=True)
        sender = _Sender(model, cast(ModelSettings, settings | limit), shown, is_prepared)
        sent = with_notes(messages, {len(messages) - 1: attempt.notes})
        response = await sender.send(sent, attempt.on_text)
        while response.state == "suspended" and (delay := model.continuation_delay(response)):
            await asyncio.sleep(delay)  # the provider is at work on it in the background
            response = await sender.send([*sent, response], None)
        return _reply(response, ids)

    return Request(
        [ModelName(each.model_name, each.system, each.base_url) for each in models],
        send,
        model.base_url or id(models[0]),
        chosen.get("max_tokens"),
        chosen.get("max_retries"),
        _time_limit(chosen),
        _longest_reply(models),
        _thinking_tokens(chosen, models),
        [_key_of(each) for each in models],
        can_stream=all(type(each).request_stream is not Model.request_stream for each in models),
    )


def response_of(answer: Answer) -> ModelResponse:
    response: ModelResponse = answer.live or _RESPONSE.validate_python(answer.record)
    return response


def with_notes(
    messages: Sequence[ModelMessage], notes: Mapping[int, Sequence[str]]
) -> list[ModelMessage]:
    """The messages, with each note after the message whose index it has."""
    noted = list(messages)
    for place in sorted(filter(notes.get, notes), reverse=True):
        parts, message = [UserPromptPart(each) for each in notes[place]], noted[place]
        if isinstance(message, ModelRequest):
            noted[place] = dataclasses.replace(message, parts=[*message.parts, *parts])
        else:
            noted.insert(place + 1, ModelRequest(parts))
    return noted


def _time_limit(chosen: dict[str, Any]) -> float:
    return time_limit(chosen.get("request_timeout"), chosen.get("timeout"))


def _with_defaults(
    chosen: dict[str, Any], model: Model, parameters: ModelRequestParameters
) -> dict[str, Any]:
    # With no tools there is seldom a next turn, and writing to a cache costs more than not to.
    defaults: dict[str, Any] = {"cache": True if parameters.function_tools else {"messages": False}}
    if limit_s := chosen.get("request_timeout"):  # or the client would give up at its own limit
        defaults["timeout"] = client_timeout(limit_s)
    settings = {"request_timeout": _time_limit(chosen), **defaults, **chosen, "max_retries": 0}
    for name in model.unsupported_settings & (settings.keys() - chosen.keys()):
        del settings[name]
    return settings


@dataclasses.dataclass
class _Sender:
    model: Model
    settings: ModelSettings
    parameters: ModelRequestParameters
    is_prepared: bool

    async def send(
        self, messages: list[ModelMessage], on_text: Callable[[str], None] | None
    ) -> ModelResponse:
        model, settings, parameters = self.model, self.settings, self.parameters
        options: dict[str, Any] = {
            "model_settings": settings,
            "model_request_parameters": parameters,
        }
        if on_text is None:
            if self.is_prepared:
                return await model.request(messages, settings, parameters)
            return await direct.model_request(model, messages, **options)
        async with (
            model.request_stream(messages, settings, parameters)
            if self.is_prepared
            else direct.model_request_stream(model, messages, **options)
        ) as stream:
            async for event in stream:
                if isinstance(event, PartStartEvent | PartDeltaEvent):
                    piece = event.part if isinstance(event, PartStartEvent) else event.delta
                    on_text("".join(str(getattr(piece, name, "") or "") for name in _TEXT_FIELDS))
        if _broke_off(response := stream.get(), model):
            raise BrokeOff
        return response


def _broke_off(streamed: ModelResponse, model: Model) -> bool:
    """Whether a provider's stream closed before it said how the reply ended."""
    details = streamed.provider_details or {}
    if not streamed.provider_url or streamed.state != "complete" or "finish_reason" in details:
        return False
    classes = {kind.__name__ for each in _each_model(model) for kind in type(each).__mro__}
    is_made_up = "OpenAIChatModel" in classes and streamed.finish_reason != "content_filter"
    return is_made_up or not streamed.finish_reason


def _reply(response: ModelResponse, ids: CallIds) -> Reply:
    parts = [
        dataclasses.replace(part, tool_call_id=ids.distinct(part.tool_call_id))
        if isinstance(part, ToolCallPart)
        else part
        for part in response.parts
    ]
    response, used = dataclasses.replace(response, parts=parts), response.usage
    tokens = Tokens(used.input_tokens, used.output_tokens, used.cache_read_tokens)
    is_empty = response.state != "suspended" and all(
        isinstance(part, ThinkingPart) or (isinstance(part, TextPart) and not part.content.strip())
        for part in parts
    )
    return Reply(
        _RESPONSE.serializer.to_python(response, mode="json", exclude_none=True),
        None if used.unmeasured_requests else tokens,
        _ending(response),
        is_empty,
        _usd(response),
        response,
    )


def _ending(response: ModelResponse) -> str:
    if response.state not in ("complete", "suspended"):
        return "interrupted"
    if response.finish_reason == "error":  # the provider's own word says which
        return f"error {(response.provider_details or {}).get('finish_reason')}"
    return response.finish_reason or "stop"


def _usd(response: ModelResponse) -> float | None:
    if response.usage.cost is not None:
        return float(response.usage.cost)
    if is_listed(ModelName(response.model_name, response.provider_name, response.provider_url)):
        with contextlib.suppress(LookupError, ValueError):
            return float(response.cost().total_price)
    return None


def _each_model(model: Model) -> list[Model]:
    if isinstance(model, FallbackModel):
        return [each for member in model.models for each in _each_model(member)]
    return _each_model(model.wrapped) if isinstance(model, WrapperModel) else [model]


def _longest_reply(models: list[Model]) -> int | None:
    known: list[Any] = [each.profile.get("anthropic_max_output_tokens") for each in models]
    return max(known) if all(known) else None


def _thinking_tokens(chosen: dict[str, Any], models: list[Model]) -> int:
    if given := (chosen.get("anthropic_thinking") or {}).get("budget_tokens"):
        return int(given)
    if all(each.profile.get("anthropic_supports_adaptive_thinking") for each in models):
        return 0
    return ANTHROPIC_THINKING_BUDGET_MAP.get(chosen.get("thinking", False), 0)


def _key_of(model: Model) -> object:
    client = getattr(model, "client", None)
    return getattr(getattr(client, "_api_client", client), "api_key", None)  # Google's is inside
