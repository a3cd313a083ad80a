"""Hooks on LangChain's models, through which every agent and graph node asks them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from handoffs.adapters.langchain import _compat
from handoffs.adapters.langchain.requests import request_to
from handoffs.adapters.wrapping.guard import GUARD, Guard
from handoffs.adapters.wrapping.model_calls import Notes, Prompt, with_notes
from handoffs.adapters.wrapping.provider_sdks import watch_loaded_sdks
from handoffs.llm.call import Answer
from handoffs.llm.errors import ModelFailure
from handoffs.llm.handles import OPEN
from handoffs.llm.request import MAX_CONTINUATIONS, Request

Function = Callable[..., Any]

_OPEN_TOOL = {"name": OPEN.name, "description": OPEN.description, "parameters": OPEN.schema}


@_compat.hook_agenerate
async def _agenerate(guard: Guard, original: Function, /, *args: Any, **kwargs: Any) -> ChatResult:
    return await _result(guard, original, *args, **kwargs)


@_compat.hook_generate
def _generate(guard: Guard, original: Function, /, *args: Any, **kwargs: Any) -> ChatResult:
    return guard.wait_for(_result(guard, original, *args, **kwargs), "_reply")


@_compat.hook_should_stream
def _should_stream(guard: Guard, *args: Any, **kwargs: Any) -> bool:
    """`stream` then gives the recorded reply as one chunk."""
    return False


async def _result(
    guard: Guard,
    generate: Function,
    model: BaseChatModel,
    messages: list[BaseMessage],
    /,
    **kwargs: Any,
) -> ChatResult:
    if manager := kwargs.get("run_manager"):
        for handler in manager.handlers:
            if isinstance(handler, UnseenCalls):
                handler.seen.add(manager.run_id)
    _offer(guard, model, kwargs)
    replies = await _replies(guard, generate, model, messages, kwargs)
    for _ in range(MAX_CONTINUATIONS):
        # LangChain would take a reply that Anthropic has paused for a whole one.
        if replies[0].response_metadata.get("stop_reason") != "pause_turn":
            guard.tools.asked_for.update(it["name"] for each in replies for it in each.tool_calls)
            return ChatResult(generations=[ChatGeneration(message=each) for each in replies])
        paused = replies[0]
        replies = await _replies(guard, generate, model, [*messages, paused], kwargs)
        replies[0].content = [*_blocks(paused), *_blocks(replies[0])]
    return guard.stop(
        ModelFailure("cut_off", _compat.name_and_provider(model)[0], "it kept pausing")
    )


def _blocks(message: AIMessage) -> list[Any]:
    content = message.content
    return (
        content
        if isinstance(content, list)
        else [{"type": "text", "text": content}][: len(content)]
    )


async def _replies(
    guard: Guard,
    generate: Function,
    model: BaseChatModel,
    messages: list[BaseMessage],
    kwargs: dict[str, Any],
) -> list[AIMessage]:
    replies: list[AIMessage] = []

    def request(notes: Notes) -> Request:
        return request_to(guard, generate, model, with_notes(messages, notes, HumanMessage), kwargs)

    def read(answer: Answer) -> tuple[int, list[str]]:
        replies.extend(AIMessage.model_validate(each) for each in answer.record["reply"])
        return answer.record["input_tokens"], [it["id"] or "" for it in replies[0].tool_calls]

    form = kwargs.get("response_format")
    setting = [
        [each.content for each in messages if isinstance(each, SystemMessage)],
        kwargs.get("tools"),
        form.model_json_schema() if form and hasattr(form, "model_json_schema") else form,
    ]
    answered = [each.tool_call_id for each in messages if isinstance(each, ToolMessage)]
    provider = _compat.name_and_provider(model)[1]
    await guard.reply(
        Prompt(list(map(_entries, messages)), setting, provider, answered, request, read)
    )
    return replies


def _entries(message: BaseMessage) -> list[Any]:
    calls = [[it["name"], it["args"]] for it in getattr(message, "tool_calls", ())]
    return [] if isinstance(message, SystemMessage) else [[message.type, message.content, calls]]


def _offer(guard: Guard, model: BaseChatModel, kwargs: dict[str, Any]) -> None:
    names, hosted = [], []
    for tool in kwargs.get("tools") or ():
        if isinstance(tool, dict) and tool.get("type", "function") not in ("function", "custom"):
            hosted.append(tool.get("name") or tool["type"])
        elif isinstance(tool, dict):
            names.append(tool.get("function", tool).get("name", "a tool"))
    # A forced call is how a typed answer is asked for, and says nothing of having tools.
    guard.offer(names if kwargs.get("tool_choice") in (None, "auto") else [], hosted)
    if guard.tools.can_open and guard.is_top_level and guard.worker.own_tools.keys() & names:
        bound = getattr(model.bind_tools([_OPEN_TOOL]), "kwargs", {})  # in this provider's format
        kwargs["tools"] = [*kwargs["tools"], *bound.get("tools", ())]


class UnseenCalls(BaseCallbackHandler):
    """Notices, through LangChain's own callbacks, each model call that went around our hooks."""

    run_inline = raise_error = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self) -> None:
        self.seen: set[UUID] = set()

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        watch_loaded_sdks()  # a node may only just have imported its model

    def on_llm_start(self, *args: Any, **kwargs: Any) -> None:
        if guard := GUARD.get():
            guard.unseen_model_call("a LangChain model that is no chat model")

    def on_llm_end(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        if run_id in self.seen:
            self.seen.remove(run_id)
        elif guard := GUARD.get():
            guard.unseen_model_call("a method that LangChain does not let us record")
