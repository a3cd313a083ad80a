"""A request to a LangChain chat model. Each provider's package names its settings differently."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from pydantic import SecretStr
from pydantic_core import to_json

from handoffs.adapters.langchain import _compat
from handoffs.adapters.wrapping.guard import Guard
from handoffs.llm.errors import BrokeOff
from handoffs.llm.prices import ModelName, Tokens
from handoffs.llm.request import (
    Attempt,
    CallIds,
    Reply,
    Request,
    client_timeout,
    is_readable,
    time_limit,
)
from handoffs.runtime import threads

_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_TIME_LIMITS = ("request_timeout", "default_request_timeout", "timeout")
_URLS = ("openai_api_base", "anthropic_api_url")
_ENDINGS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_UNFINISHED = ("", "in_progress")
_CALL_BLOCKS = {"tool_use": "id", "tool_call": "id", "function_call": "call_id"}  # and their ids


def request_to(
    guard: Guard,
    generate: Callable[..., Any],
    model: BaseChatModel,
    messages: list[BaseMessage],
    kwargs: dict[str, Any],
) -> Request:
    name, provider = _compat.name_and_provider(model)
    fields, url = type(model).model_fields, _first(model, _URLS)
    limits = [each for each in _TOKEN_LIMITS if each in kwargs]
    limits += [each for each in _TOKEN_LIMITS if each in fields]
    limit_s = time_limit(guard.worker.request_timeout, _first(model, _TIME_LIMITS))
    if provider == "anthropic" and kwargs.get("tools") and not _sets_cache_points(messages, kwargs):
        kwargs = kwargs | {"cache_control": {"type": "ephemeral"}}

    async def send(attempt: Attempt) -> Reply:
        changes, given = _client_settings(model, limit_s), dict(kwargs)
        if attempt.max_tokens and limits:
            (given if limits[0] in kwargs else changes)[limits[0]] = attempt.max_tokens
        elif attempt.max_tokens:
            guard.note(f"{name} takes no limit on tokens, so one reply may pass the budget.")
        pieces = _Pieces(attempt.on_text)
        if manager := copy.copy(given.get("run_manager")):
            manager.handlers = [*manager.handlers, pieces]
            given["run_manager"] = manager
        if manager and attempt.on_text:
            changes |= dict.fromkeys(fields.keys() & {"streaming", "stream_usage"}, True)
            if "streaming" not in fields:
                given["stream"] = True
        sender = model.model_copy(update=changes) if changes else model
        sent = [*messages, *map(HumanMessage, attempt.notes)]
        result = await threads.call(generate, sender, sent, **given)
        reply = _reply([each.message for each in result.generations], guard.models.ids)
        return pieces.checked(reply)

    longest = (model.profile or {}).get("max_output_tokens")
    given = kwargs.get(limits[0], getattr(model, limits[0], None)) if limits else None
    thinking = kwargs.get("thinking") or getattr(model, "thinking", None)
    keys = [it.get_secret_value() for it in vars(model).values() if isinstance(it, SecretStr)]
    return Request(
        [ModelName(name, provider, url)],
        send,
        url or name,
        # Some packages fill in the model's own maximum, which is no choice of the user's.
        given if given and given > 0 and given != longest else None,
        vars(model).get("max_retries") if "max_retries" in model.model_fields_set else None,
        limit_s,
        longest,
        thinking.get("budget_tokens", 0) if isinstance(thinking, dict) else 0,
        [*keys, getattr(getattr(model, "root_async_client", None), "api_key", "")],
        _compat.can_stream(model),
    )


def _first(model: BaseChatModel, names: tuple[str, ...]) -> Any:
    return next(filter(None, map(vars(model).get, names)), None)


def _sets_cache_points(messages: list[BaseMessage], kwargs: dict[str, Any]) -> bool:
    blocks = (
        block for each in messages if isinstance(each.content, list) for block in each.content
    )
    holders = (kwargs, *kwargs["tools"], *blocks)
    return any(isinstance(each, dict) and "cache_control" in each for each in holders)


def _client_settings(model: BaseChatModel, limit_s: float) -> dict[str, Any]:
    """What turns off its client's own retries, and gives that client our limit on time."""
    fields = type(model).model_fields
    options: dict[str, Any] = {"max_retries": 0} if "max_retries" in fields else {}
    changes = dict(options)
    if not _first(model, _TIME_LIMITS) and (names := fields.keys() & _TIME_LIMITS):
        options["timeout"] = client_timeout(limit_s)
        changes |= dict.fromkeys(names, options["timeout"])
    for name, client in vars(model).items():  # these were made with the model's first settings
        if options and hasattr(type(client), "with_options") and hasattr(client, "max_retries"):
            changes[name] = client = client.with_options(**options)
            if name.startswith("root_"):
                changes[name.removeprefix("root_")] = client.chat.completions
    return changes


class _Pieces(BaseCallbackHandler):
    """Watches a reply that is streamed. LangChain completes whatever has come of one."""

    run_inline = True

    def __init__(self, on_text: Callable[[str], None] | None) -> None:
        self._on_text = on_text
        self._is_from_a_provider = False
        self._arguments: defaultdict[object, list[str]] = defaultdict(list)  # of each call

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **kwargs: Any) -> None:
        message = getattr(chunk, "message", None)
        self._is_from_a_provider |= "model_provider" in getattr(message, "response_metadata", ())
        calls = getattr(message, "tool_call_chunks", ())
        for call in calls:
            index = object() if call["index"] is None else call["index"]
            self._arguments[index].append(call["args"] or "")
        if self._on_text:
            blocks = [{"text": token}] if isinstance(token, str) else token
            texts = [
                it.get(key) for it in blocks if isinstance(it, dict) for key in ("text", "thinking")
            ]
            self._on_text("".join(filter(None, [*texts, *(call["args"] for call in calls)])))

    def checked(self, reply: Reply) -> Reply:
        if self._is_from_a_provider and reply.ending.removesuffix(" malformed") in _UNFINISHED:
            raise BrokeOff
        if not all(is_readable("".join(each)) for each in self._arguments.values()):
            reply.ending += " malformed"
        return reply


def _reply(messages: list[Any], ids: CallIds) -> Reply:
    first: AIMessage = messages[0]
    _make_ids_distinct(first, ids)
    used: Any = first.usage_metadata or {}
    details = {name: it or 0 for name, it in used.get("input_token_details", {}).items()}
    for_an_hour = details.get("ephemeral_1h_input_tokens", 0)
    written = details.get("ephemeral_5m_input_tokens", 0) + for_an_hour
    tokens = Tokens(
        used.get("input_tokens", 0),
        used.get("output_tokens", 0),
        details.get("cache_read", 0),
        written or details.get("cache_creation", 0),
        for_an_hour,
    )
    plain = [it.model_dump(mode="json", exclude={"type"}, exclude_defaults=True) for it in messages]
    record = {"reply": plain, "input_tokens": tokens.input}
    return Reply(record, tokens if tokens.input else None, _ending(first), _is_empty(first))


def _make_ids_distinct(message: AIMessage, ids: CallIds) -> None:
    blocks = [
        it for it in message.content if isinstance(it, dict) and it.get("type") in _CALL_BLOCKS
    ]
    for place, call in enumerate(message.tool_calls):
        if (id := ids.distinct(call["id"])) != call["id"]:
            call["id"] = id
            if len(blocks) == len(message.tool_calls):
                blocks[place][_CALL_BLOCKS[blocks[place]["type"]]] = id


def _is_empty(message: AIMessage) -> bool:
    kinds = {each.get("type") for each in message.content if isinstance(each, dict)}
    has_more = kinds - {"text", "thinking", "reasoning", "redacted_thinking"}
    others = message.additional_kwargs.keys() & {"audio", "function_call", "parsed"}
    is_paused = message.response_metadata.get("stop_reason") == "pause_turn"
    return not (message.text.strip() or message.tool_calls or has_more or others or is_paused)


def _ending(message: AIMessage) -> str:
    told = message.response_metadata
    if error := told.get("error"):
        raise RuntimeError(to_json(error, fallback=str).decode())
    blocks = [each.get("type") for each in message.content if isinstance(each, dict)]
    is_blocked = (told.get("prompt_feedback") or {}).get("block_reason")
    said = [*blocks, told.get("normalized_finish_reason")]
    if is_blocked or "refusal" in said or message.additional_kwargs.get("refusal"):
        return "refusal"
    why = (told.get("incomplete_details") or {}).get("reason")
    ending = str(why or next(filter(None, map(told.get, _ENDINGS)), ""))
    # LangChain's agents skip a call that they cannot read, and may then end as if all was done.
    return f"{ending} malformed" if message.invalid_tool_calls else ending
