"""A request to a model of the OpenAI Agents SDK, and its reply as the ledger holds it."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import AsyncIterator, Callable
from typing import Any

import agents
import openai
from agents import Model, ModelResponse, Usage
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputItem,
    ResponseOutputMessage,
    ResponseReasoningItem,
)
from pydantic import TypeAdapter

from handoffs.adapters.openai_agents import _compat
from handoffs.adapters.wrapping.guard import Guard
from handoffs.llm.call import Answer
from handoffs.llm.errors import BrokeOff
from handoffs.llm.prices import ModelName, Tokens
from handoffs.llm.request import (
    DEFAULT_TIMEOUT_S,
    Attempt,
    CallIds,
    Reply,
    Request,
    is_readable,
    time_limit,
)

_OWN_MODELS = ("agents.models.", "agents.extensions.models.")


def request_to(guard: Guard, model: Model, given: dict[str, Any]) -> Request:
    settings, client = given["model_settings"], _compat.client_of(model)
    url = str(client.base_url) if client else getattr(model, "base_url", None)
    name, provider = str(getattr(model, "model", type(model).__name__)), "openai"
    if client is None and "/" in name:  # as LiteLLM and any-llm name a model
        provider, _, name = name.partition("/")
    if provider == "anthropic" and given["tools"] and type(model).__name__ == "AnyLLMModel":
        cached = {"cache_control": {"type": "ephemeral"}, **(settings.extra_args or {})}
        settings = dataclasses.replace(settings, extra_args=cached)
    retries = getattr(client, "max_retries", None)
    own_limit_s = getattr(client, "timeout", None)
    limit_s = time_limit(guard.worker.request_timeout or settings.timeout, own_limit_s)
    if limit_s > DEFAULT_TIMEOUT_S and own_limit_s is openai.DEFAULT_TIMEOUT:
        model = _compat.with_client(model, client.with_options(timeout=limit_s))

    async def send(attempt: Attempt) -> Reply:
        changes: dict[str, Any] = {"max_tokens": attempt.max_tokens}
        if attempt.on_text and settings.include_usage is None:
            changes["include_usage"] = True
        sent = given | {
            "input": [*given["input"], *map(user_message, attempt.notes)],
            "model_settings": dataclasses.replace(settings, **changes),
        }
        with _compat.provider_managed_retries_disabled(True):
            response, ending = await _with_ending(model, sent, attempt.on_text)
        return _reply(response, ending, guard.models.ids)

    return Request(
        [ModelName(name, provider, url)],
        send,
        url or name,
        settings.max_tokens,
        # With a policy of its own, the runner repeats a request itself.
        0 if settings.retry else None if retries == openai.DEFAULT_MAX_RETRIES else retries,
        limit_s,
        keys=[getattr(client or model, "api_key", None)],
        can_stream=type(model).__module__.startswith(_OWN_MODELS),
    )


def user_message(text: str) -> dict[str, str]:
    return {"content": text, "role": "user"}


def calls_in(response: ModelResponse) -> list[ResponseFunctionToolCall]:
    return [each for each in response.output if isinstance(each, ResponseFunctionToolCall)]


async def _with_ending(
    model: Model, given: dict[str, Any], on_text: Callable[[str], None] | None
) -> tuple[ModelResponse, str]:
    """The SDK drops why a chat completion ended, and raises for a response that is incomplete."""
    endings: list[str] = []
    is_chat_stream = False

    def see(completion: Any) -> Any:
        nonlocal is_chat_stream
        if isinstance(completion, tuple):
            is_chat_stream = True
            return completion[0], _SeenStream(completion[1], see)
        choices = getattr(completion, "choices", None) or ()
        if error := next(filter(None, (getattr(it, "error", None) for it in choices)), None):
            raise RuntimeError(str(error))
        endings.extend(str(each.finish_reason) for each in choices if each.finish_reason)
        return completion

    model = _compat.with_raw_reply(model, see)
    try:
        response = await (
            _streamed(model, given, on_text) if on_text else model.get_response(**given)
        )
    except agents.ModelBehaviorError as error:
        why = re.search(r"reason='(\w+)'", error.message)
        if why is None:
            raise
        return ModelResponse([], _compat.usage_at(error) or Usage(), None), f"incomplete: {why[1]}"
    if is_chat_stream and not endings:  # the SDK takes its end for the end of the reply
        raise BrokeOff
    return response, " ".join(endings)


@dataclasses.dataclass
class _SeenStream:
    stream: Any
    see: Callable[[Any], Any]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    async def __aiter__(self) -> AsyncIterator[Any]:
        async for chunk in self.stream:
            yield self.see(chunk)


async def _streamed(
    model: Model, given: dict[str, Any], on_text: Callable[[str], None]
) -> ModelResponse:
    whole = None
    async for event in model.stream_response(**given):
        if event.type == "response.completed":
            whole = event.response
        elif isinstance(piece := getattr(event, "delta", None), str):
            on_text(piece)
    if whole is None:
        raise BrokeOff
    usage = Usage(requests=1)
    if used := whole.usage:
        counts = {name: getattr(used, name) for name in vars(usage) if getattr(used, name, None)}
        usage = Usage(requests=1, **counts)
    return ModelResponse(whole.output, usage, None if whole.id == FAKE_RESPONSES_ID else whole.id)


@functools.cache
def _responses() -> TypeAdapter[ModelResponse]:
    return TypeAdapter(ModelResponse)


def _reply(response: ModelResponse, ending: str, ids: CallIds) -> Reply:
    for call in calls_in(response):
        call.call_id = ids.distinct(call.call_id)
    plain = _responses().dump_python(response, mode="json", exclude={"output"}, exclude_none=True)
    items = [each.to_dict(mode="json", warnings=False) for each in response.output]
    used, messages = response.usage, [it for it in response.output if _is_message(it)]
    record = {"reply": {"response_id": None, **plain, "output": items}}
    cached = used.input_tokens_details
    written = getattr(cached, "cache_write_tokens", 0) or 0
    tokens = Tokens(used.input_tokens, used.output_tokens, cached.cached_tokens, written)
    parts: list[Any] = [part for each in messages for part in getattr(each, "content", None) or ()]
    has_text = any(
        getattr(part, "text", "").strip() for part in parts if part.type == "output_text"
    )
    if any(part.type == "refusal" for part in parts):
        ending = "refusal"
    elif not all(is_readable(call.arguments) for call in calls_in(response)):
        ending += " malformed"  # kept in the conversation, it would fail later requests
    return Reply(
        record | {"input_tokens": used.input_tokens},
        tokens if tokens.input else None,
        ending,
        is_empty=not has_text and len(messages) == len(response.output),
        live=response,
    )


def _is_message(item: Any) -> bool:
    return isinstance(item, ResponseOutputMessage | ResponseReasoningItem)


def response_of(answer: Answer) -> ModelResponse:
    if answer.live:
        live: ModelResponse = answer.live
        return live
    record = answer.record["reply"]
    response = _responses().validate_python(record | {"output": []})
    # Unvalidated, as the client builds them: providers send more kinds than it has types for.
    output = [_compat.construct_type(type_=ResponseOutputItem, value=it) for it in record["output"]]
    response.output = output  # type: ignore[assignment]
    return response
