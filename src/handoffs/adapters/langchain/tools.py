"""Hooks on LangChain's tools, through which every agent and graph node calls them."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.messages import ToolMessage
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.tools import Tool as SimpleTool
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime
from langgraph.types import Command

from handoffs.adapters.langchain import _compat, interrupts, results
from handoffs.adapters.langchain.middleware import HANDLED
from handoffs.adapters.wrapping.guard import Guard, hook
from handoffs.adapters.wrapping.signals import Signal
from handoffs.adapters.wrapping.tool_calls import Told
from handoffs.adapters.wrapping.tools import Invocation, Tool
from handoffs.core.errors import Unrecordable
from handoffs.core.outcomes import Completed, NotCompleted
from handoffs.core.packing import Packed
from handoffs.core.payloads import decode, encode
from handoffs.llm.handles import OPEN
from handoffs.runtime.addresses import FRAMEWORK_CONTEXTS

Function = Callable[..., Any]

_OWN_SETTING = re.compile(r"__|checkpoint_|thread_id$")
_OWN_STATE = ("messages", "remaining_steps", "is_last_step", "jump_to")


def described(tool: BaseTool) -> Tool:
    functions = _compat.functions_of(tool)
    function = next((each for each in functions if hasattr(each, "__handoffs__")), functions[0])
    plain = getattr(function, "__func__", function)
    injected = (*_filled_in(plain), *_compat.injected_parameters(tool))
    return Tool(tool.name, function, injected, False, _signal, tool.args_schema, tool.return_direct)


def _destination_in(given: Any) -> Any:
    """The user's own data in what LangChain gives a tool or a node."""
    if isinstance(given, ToolRuntime):
        own = {"state": _without_messages(given.state), "config": _destination_in(given.config)}
        return {"context": given.context, **own}
    if isinstance(given, Runtime):
        return {"context": given.context}
    if isinstance(given, dict) and given.keys() >= {"configurable", "callbacks"}:
        return {
            name: it for name, it in given["configurable"].items() if not _OWN_SETTING.match(name)
        }
    if isinstance(given, BaseCallbackManager | BaseRunManager):
        return {}
    return _without_messages(given) if results.messages_in([given]) else NotImplemented


def _without_messages(state: Any) -> dict[str, Any]:
    fields = state if isinstance(state, dict) else getattr(state, "__dict__", {})
    return {name: it for name, it in fields.items() if name not in _OWN_STATE}


FRAMEWORK_CONTEXTS.append(_destination_in)


def _signal(error: Exception) -> Signal | None:
    if isinstance(error, GraphInterrupt):
        return interrupts.signal_of(error)
    return Signal("refusal", str(error)) if isinstance(error, ToolException) else None


@functools.lru_cache(maxsize=1024)
def _filled_in(function: Function) -> tuple[str, ...]:
    names = ("run_manager", "callbacks", _compat.config_parameter(function))
    return tuple(name for name in inspect.signature(function).parameters if name in names)


class _ToolCall:
    """One call of a tool, made in its function's place so that arguments are validated first."""

    def __init__(self, guard: Guard, tool: BaseTool, call_id: str | None) -> None:
        self._guard, self._ours, self._call_id = guard, described(tool), call_id
        self._is_models = bool(call_id) or tool.name in guard.tools.asked_for
        self._has_artifact = tool.response_format == "content_and_artifact"
        self._live_artifact: list[Any] = []
        self._handled = handled if (handled := HANDLED.get()) and handled.id == call_id else None
        if handled := self._handled:
            self._ours = self._ours._replace(signal=lambda it: _signal(it) or handled.signal_of(it))

    def install_in(self, tool: BaseTool) -> None:
        function = self._ours.function
        assert function

        @functools.wraps(function)
        async def call(*args: Any, **kwargs: Any) -> Any:
            return await self._make(args, kwargs)

        @functools.wraps(function)
        def wait(*args: Any, **kwargs: Any) -> Any:
            return self._guard.wait_for(self._make(args, kwargs), call.__qualname__)

        _compat.set_functions(tool, call, wait)

    async def _make(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        ours, answers = self._ours, list[Any]()
        invocation = Invocation.of(ours, args, kwargs)
        conversation = results.messages_in(kwargs.get(name) for name in ours.injected)

        async def run() -> Any:
            return results.as_data(self._recordable(await invocation.run()), conversation)

        while True:
            # Its interrupts are its own: it may be replayed while others in its node are not.
            token = var_child_runnable_config.set(_compat.with_answers(ensure_config(), answers))
            try:
                made = invocation._replace(run=run, call_id=self._call_id)
                result = await self._guard.call(ours, made)
            finally:
                var_child_runnable_config.reset(token)
            signal = result.signal if isinstance(result, Told) else None
            if signal is None or signal.kind != "interrupt":
                break
            answers.append(await interrupts.answer_to(self._guard, signal))

        if isinstance(result, Told):
            if self._is_models or not isinstance(result.outcome, Completed):
                return self._in_words(result)
            result = result.outcome.value
        if self._live_artifact:
            return result[0], self._live_artifact[0]
        result = results.from_data(result, conversation)
        if isinstance(result, Command) and not invocation.arguments:
            self._guard.tools.allow_again(ours, self._call_id)
        return result

    def _recordable(self, result: Any) -> Any:
        """An artifact is for code and not for the model, so it may be any object."""
        if isinstance(result, ToolMessage) and result.status == "error":
            raise ToolException(result.text)
        if self._has_artifact and isinstance(result, tuple) and len(result) == 2:
            try:
                Packed(results.as_data(result[1]), self._guard.step.run.secrets)
            except Unrecordable:
                self._live_artifact = [result[1]]
                return result[0], results.unrecorded(result[1])
        return result

    def _in_words(self, told: Told) -> Any:
        if isinstance(told.outcome, Completed):
            return (told.text, None) if self._has_artifact else told.text
        if not self._is_models:  # code would take the words for a result
            problem = told.outcome
            raise problem if isinstance(problem, Exception) else NotCompleted(problem)
        if self._handled and told.signal and told.signal.kind == "error":
            raise self._handled.exception_for(told.signal, told.text)
        raise ToolException(told.text)


def _run_tool(
    guard: Guard, original: Function, tool: BaseTool, tool_input: Any, *args: Any, **kwargs: Any
) -> Any:
    call_id = kwargs.get("tool_call_id")
    if guard.is_in_tool and not call_id:  # it is how that tool does its work
        return original(tool, tool_input, *args, **kwargs)
    if call_id and guard.tools.handles.held and isinstance(tool_input, dict):
        ours = described(tool)
        given = {name: it for name, it in tool_input.items() if name not in ours.injected}
        schema = {"properties": tool.args}
        tool_input |= decode(guard.tools.filled_in(encode(given).decode(), schema, ours, call_id))
    copy = tool.model_copy(update={"handle_tool_error": True})
    _ToolCall(guard, tool, call_id).install_in(copy)
    return original(copy, tool_input, *args, **kwargs)


@_compat.hook_unknown_tool
def _open_handle(guard: Guard, original: Function, node: Any, call: Any) -> Any:
    """A compiled graph takes no more tools, so ours is answered where it is found to be missing."""
    if call["name"] != OPEN.name or not guard.tools.can_open:
        return original(node, call)
    text = guard.tools.open(encode(call["args"]).decode())
    return ToolMessage(text, name=OPEN.name, tool_call_id=call["id"])


def _stay_on_the_loop(guard: Guard, original: Function, *args: Any, **kwargs: Any) -> Any:
    """A `def` tool would otherwise hold a thread of the shared pool while it waits."""
    return BaseTool.ainvoke(*args, **kwargs)


hook(BaseTool, "run")(_run_tool)
hook(BaseTool, "arun")(_run_tool)
hook(StructuredTool, "ainvoke")(_stay_on_the_loop)
hook(SimpleTool, "ainvoke")(_stay_on_the_loop)
