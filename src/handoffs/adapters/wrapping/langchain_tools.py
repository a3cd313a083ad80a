"""Hooks on LangChain's tools, through which every agent and graph node calls them."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable
from typing import Any

from langchain_core.messages.base import TextAccessor
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.tools import Tool as SimpleTool
from langchain_core.tools.base import _get_runnable_config_param
from langgraph.types import Command, Send

from handoffs.adapters.wrapping.guard import Guard, Told, hook
from handoffs.adapters.wrapping.tools import Invocation, Tool
from handoffs.core.outcomes import Completed, NotCompleted

Function = Callable[..., Any]


def described(tool: BaseTool) -> Tool:
    if isinstance(tool, StructuredTool | SimpleTool):
        functions = [each for each in (tool.coroutine, tool.func) if each]
    else:
        is_async = type(tool)._arun is not BaseTool._arun
        functions = [tool._arun, tool._run] if is_async else [tool._run]
    function = next((each for each in functions if hasattr(each, "__handoffs__")), functions[0])
    injected = (*_filled_in(getattr(function, "__func__", function)), *tool._injected_args_keys)
    return Tool(tool.name, function, injected, answers=(ToolException,), schema=tool.args_schema)


@functools.lru_cache(maxsize=1024)
def _filled_in(function: Function) -> tuple[str, ...]:
    names = ("run_manager", "callbacks", _get_runnable_config_param(function))
    return tuple(name for name in inspect.signature(function).parameters if name in names)


def _rerouted(guard: Guard, tool: BaseTool, is_models: bool) -> BaseTool:
    """A copy with the guard in its function's place, so that arguments are validated first."""
    ours = described(tool)
    assert ours.function

    @functools.wraps(ours.function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        invocation = Invocation.of(ours, args, kwargs)

        async def run() -> Any:
            return as_data(await invocation.run())

        result = await guard.call(ours, invocation._replace(run=run))
        if not isinstance(result, Told):
            return _from_data(result)
        if isinstance(result.outcome, Completed):
            if not is_models:
                return _from_data(result.outcome.value)
            has_artifact = tool.response_format == "content_and_artifact"
            return (result.text, None) if has_artifact else result.text
        if not is_models:  # code would take the words for a result
            problem = result.outcome
            raise problem if isinstance(problem, Exception) else NotCompleted(problem)
        raise ToolException(result.text)

    @functools.wraps(ours.function)
    def wait(*args: Any, **kwargs: Any) -> Any:
        return guard.wait_for(call(*args, **kwargs))

    copy = tool.model_copy(update={"handle_tool_error": True})
    if isinstance(tool, StructuredTool | SimpleTool):
        vars(copy).update(coroutine=call, func=wait)
    else:
        vars(copy).update(_arun=call, _run=wait)
    return copy


class _Tag(enum.Enum):
    """Keys that no text from outside can pass for."""

    COMMAND = "command"
    SEND = "send"


def as_data(value: Any) -> Any:
    """A result in a form that the ledger can hold."""
    if isinstance(value, Command):
        fields = {"graph": value.graph, "update": value.update, "goto": value.goto}
        return {_Tag.COMMAND: as_data(fields)}
    if isinstance(value, Send):
        return {_Tag.SEND: [value.node, as_data(value.arg)]}
    return str(value) if isinstance(value, TextAccessor) else _each(as_data, value)


def _from_data(value: Any) -> Any:
    if type(value) is dict and value.keys() == {_Tag.COMMAND}:
        return Command(**_from_data(value[_Tag.COMMAND]))
    if type(value) is dict and value.keys() == {_Tag.SEND}:
        return Send(*_from_data(value[_Tag.SEND]))
    return _each(_from_data, value)


def _each(change: Function, value: Any) -> Any:
    if type(value) is dict:
        return {key: change(item) for key, item in value.items()}
    return type(value)(map(change, value)) if type(value) in (list, tuple) else value


def _run_tool(guard: Guard, original: Function, tool: BaseTool, *args: Any, **kwargs: Any) -> Any:
    is_models = bool(kwargs.get("tool_call_id")) or tool.name in guard.asked_for
    if guard.is_in_tool and not kwargs.get("tool_call_id"):  # it is how that tool does its work
        return original(tool, *args, **kwargs)
    return original(_rerouted(guard, tool, is_models), *args, **kwargs)


def _stay_on_the_loop(guard: Guard, original: Function, *args: Any, **kwargs: Any) -> Any:
    """A `def` tool would otherwise hold a thread of the shared pool while it waits."""
    return BaseTool.ainvoke(*args, **kwargs)


hook(BaseTool, "run")(_run_tool)
hook(BaseTool, "arun")(_run_tool)
hook(StructuredTool, "ainvoke")(_stay_on_the_loop)
hook(SimpleTool, "ainvoke")(_stay_on_the_loop)
