"""Hooks on LangChain's models, through which every agent and graph node asks them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import SecretStr

from handoffs.adapters.wrapping.guard import Guard, Request, hook
from handoffs.adapters.wrapping.replies import Reply, recorded_reply
from handoffs.runtime import threads
from handoffs.runtime.prices import ModelName

Function = Callable[..., Any]

_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_ENDINGS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")


@hook(BaseChatModel, "_agenerate_with_cache")
def _agenerate(
    guard: Guard, original: Function, model: BaseChatModel, *args: Any, **kwargs: Any
) -> Awaitable[ChatResult]:
    return _reply(guard, original, model, *args, **kwargs)


@hook(BaseChatModel, "_generate_with_cache")
def _generate(
    guard: Guard, original: Function, model: BaseChatModel, *args: Any, **kwargs: Any
) -> ChatResult:
    return guard.wait_for(_reply(guard, original, model, *args, **kwargs))


@hook(BaseChatModel, "_should_stream")
def _should_stream(guard: Guard, *args: Any, **kwargs: Any) -> bool:
    """`stream` then gives the recorded reply as one chunk."""
    return False


async def _reply(
    guard: Guard,
    generate: Function,
    model: BaseChatModel,
    messages: list[BaseMessage],
    /,
    **kwargs: Any,
) -> ChatResult:
    _offer(guard, kwargs)
    described = model._get_ls_params()
    name = ModelName(
        described.get("ls_model_name") or model._llm_type,
        described.get("ls_provider"),
        getattr(model, "openai_api_base", None),
    )
    said = [
        [
            each.type,
            each.content,
            [[it["name"], it["args"]] for it in getattr(each, "tool_calls", ())],
        ]
        for each in messages
        if not isinstance(each, SystemMessage)
    ]
    setting = [
        [each.content for each in messages if isinstance(each, SystemMessage)],
        kwargs.get("tools"),
        _schema(kwargs.get("response_format")),
    ]
    fields = type(model).model_fields
    limits = [each for each in _TOKEN_LIMITS if each in kwargs]
    limits += [each for each in _TOKEN_LIMITS if each in fields]

    async def send(max_tokens: int | None) -> Reply:
        changes, given = _without_retries(model), dict(kwargs)
        if max_tokens and limits:
            (given if limits[0] in kwargs else changes)[limits[0]] = max_tokens
        elif max_tokens:
            guard.note(f"{name.model} takes no limit on tokens, so one reply may pass the budget.")
        sender = model.model_copy(update=changes) if changes else model
        return _recordable(await threads.call(generate, sender, messages, **given))

    most = kwargs.get(limits[0], getattr(model, limits[0], None)) if limits else None
    keys = [it.get_secret_value() for it in vars(model).values() if isinstance(it, SecretStr)]
    keys.append(getattr(getattr(model, "root_async_client", None), "api_key", ""))
    request = Request(said, setting, name.provider)
    record = await recorded_reply(guard, name, request, most and max(most, 0), send, keys)
    replies = [AIMessage.model_validate(each) for each in record]
    guard.asked_for.update(call["name"] for each in replies for call in each.tool_calls)
    return ChatResult(generations=[ChatGeneration(message=each) for each in replies])


def _schema(form: Any) -> Any:
    return form.model_json_schema() if hasattr(form, "model_json_schema") else form


def _offer(guard: Guard, kwargs: dict[str, Any]) -> None:
    names, hosted = [], []
    for tool in kwargs.get("tools") or ():
        if isinstance(tool, dict) and tool.get("type", "function") not in ("function", "custom"):
            hosted.append(tool.get("name") or tool["type"])
        elif isinstance(tool, dict):
            names.append(tool.get("function", tool).get("name", "a tool"))
    # A forced call is how a typed answer is asked for, and says nothing of having tools.
    guard.offer(names if kwargs.get("tool_choice") in (None, "auto") else [], hosted)


def _without_retries(model: BaseChatModel) -> dict[str, Any]:
    if "max_retries" not in type(model).model_fields or "max_retries" in model.model_fields_set:
        return {}
    changes: dict[str, Any] = {"max_retries": 0}
    for name, client in vars(model).items():  # these were made with the model's first setting
        if hasattr(type(client), "with_options") and hasattr(client, "max_retries"):
            changes[name] = client = client.with_options(max_retries=0)
            if name.startswith("root_"):
                changes[name.removeprefix("root_")] = client.chat.completions
    return changes


def _recordable(result: ChatResult) -> Reply:
    messages = [each.message for each in result.generations]
    used: Any = getattr(messages[0], "usage_metadata", None) or {}
    details = {name: it or 0 for name, it in used.get("input_token_details", {}).items()}
    for_an_hour = details.get("ephemeral_1h_input_tokens", 0)
    by_lifetime = details.get("ephemeral_5m_input_tokens", 0) + for_an_hour
    return Reply(
        [
            each.model_dump(mode="json", exclude={"type"}, exclude_defaults=True)
            for each in messages
        ],
        used.get("input_tokens", 0),
        details.get("cache_read", 0),
        used.get("output_tokens", 0),
        _ending(messages[0]),
        (by_lifetime or details.get("cache_creation", 0), for_an_hour),
    )


def _ending(message: BaseMessage) -> str:
    told = message.response_metadata
    blocks = [each.get("type") for each in message.content if isinstance(each, dict)]
    is_blocked = (told.get("prompt_feedback") or {}).get("block_reason")
    if is_blocked or "refusal" in blocks or message.additional_kwargs.get("refusal"):
        return "refusal"
    why = (told.get("incomplete_details") or {}).get("reason")
    return str(why or next(filter(None, map(told.get, _ENDINGS)), ""))


def _note_unseen(guard: Guard, original: Function, model: Any, *args: Any, **kwargs: Any) -> Any:
    guard.note(f"{type(model).__name__} is no chat model, so its calls are not recorded or paid.")
    return original(model, *args, **kwargs)


for _method in ("generate", "agenerate", "stream", "astream"):
    hook(BaseLLM, _method)(_note_unseen)
