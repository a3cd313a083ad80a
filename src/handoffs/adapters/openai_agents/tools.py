"""The tools of an OpenAI agent, with their calls passed through the guard."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeGuard

import agents
from agents import AgentBase, FunctionTool
from agents.function_schema import function_schema
from agents.tool_context import ToolContext

from handoffs.adapters.openai_agents import _compat
from handoffs.adapters.wrapping.guard import Guard, hook
from handoffs.adapters.wrapping.signals import Signal
from handoffs.adapters.wrapping.tool_calls import Told
from handoffs.adapters.wrapping.tools import Invocation, Tool
from handoffs.core.errors import UsageError
from handoffs.llm.handles import OPEN
from handoffs.runtime.addresses import FRAMEWORK_CONTEXTS

Function = Callable[..., Any]

# These run on this machine by ways of their own, and a resume would run them again.
_LOCAL_TOOLS = (
    agents.LocalShellTool,
    agents.ApplyPatchTool,
    agents.ComputerTool,
    agents.CustomTool,
)


FRAMEWORK_CONTEXTS.append(
    lambda it: it.context if isinstance(it, agents.RunContextWrapper) else NotImplemented
)


@dataclasses.dataclass
class McpInvoker:
    function: Callable[..., Awaitable[Any]]

    async def __call__(self, context: ToolContext[Any], text: str) -> Any:
        return await self.function(**_arguments_in(text))


class McpToolError(Exception):
    """A tool of the SDK's own MCP client answered with an error."""


def is_function(tool: Any) -> TypeGuard[FunctionTool]:
    """If not, its provider runs it. Raises `UsageError` for one that cannot be guarded."""
    if isinstance(tool, _LOCAL_TOOLS) or (isinstance(tool, agents.ShellTool) and tool.executor):
        raise UsageError(
            f"A {type(tool).__name__} cannot be guarded, and a resume would repeat its work. "
            "Offer it as a function tool, with @hf.effect(contained=True) for a workspace."
        )
    return isinstance(tool, FunctionTool)


def described(tool: FunctionTool, agent: AgentBase[Any]) -> Tool:
    name, invoker = tool.qualified_name, tool.on_invoke_tool
    is_final = getattr(agent, "tool_use_behavior", "run_llm_again") != "run_llm_again"
    if isinstance(invoker, McpInvoker):
        return Tool(name, invoker.function, schema=tool.params_json_schema, is_final=is_final)
    function = getattr(tool, "__wrapped__", None)
    if function is None and hasattr(invoker, "__handoffs__"):
        raise UsageError(f"{tool.name} gets raw JSON. Make it with `function_tool` instead.")
    injected = _context_of(function) if function else ()
    signal = None if function else _signal
    return Tool(name, function, injected, _compat.is_agent(tool), signal, is_final=is_final)


def _signal(error: Exception) -> Signal | None:
    return Signal("refusal", str(error)) if isinstance(error, McpToolError) else None


@functools.lru_cache(maxsize=1024)
def _context_of(function: Function) -> tuple[str, ...]:
    schema = function_schema(function, use_docstring_info=False, strict_json_schema=False)
    return tuple(schema.signature.parameters)[:1] if schema.takes_context else ()


@_compat.hook_mcp_result
def _mcp_result(guard: Guard, original: Function, *, result: Any, **kwargs: Any) -> Any:
    """The SDK gives the model an error's text as if it were a result."""
    if _compat.result_is_error(result):
        raise McpToolError(" ".join(each.text for each in result.content if each.type == "text"))
    return original(result=result, **kwargs)


@hook(AgentBase, "get_all_tools")
async def _get_all_tools(
    guard: Guard, original: Function, agent: AgentBase[Any], *args: Any, **kwargs: Any
) -> list[Any]:
    tools = await original(agent, *args, **kwargs)
    try:
        guarded = [_rerouted(guard, it, agent) if is_function(it) else it for it in tools]
    except UsageError as error:
        guard.stop(error)
    if guard.tools.can_open and guard.is_top_level:

        async def open_handle(context: Any, text: str) -> str:
            return guard.tools.open(text)

        about = OPEN.description or ""
        guarded += [FunctionTool(OPEN.name, about, OPEN.schema, open_handle, False)]
    return guarded


def _rerouted(guard: Guard, tool: FunctionTool, agent: AgentBase[Any]) -> FunctionTool:
    ours = described(tool, agent)._replace(timeout_s=tool.timeout_seconds)

    async def invoke(context: Any, text: Any) -> Any:
        id = context.tool_call_id
        text = guard.tools.filled_in(text, tool.params_json_schema, ours, id)
        try:
            invocation = _invocation(ours, tool.on_invoke_tool, context, text)
        except (ValueError, agents.ModelBehaviorError) as error:
            return guard.tools.wrong_arguments(ours, error).text
        needs_approval = tool.needs_approval is not False and await _needs_approval(tool, context)
        result = await guard.call(
            ours, invocation._replace(call_id=id, needs_approval=needs_approval)
        )
        if not isinstance(result, Told):
            return result
        if tool.timeout_behavior == "raise_exception" and _has_timed_out(result):
            raise agents.ToolTimeoutError(tool.name, tool.timeout_seconds or 0)
        return result.text

    invoke.__annotations__.clear()  # the runner would evaluate them on each call
    return _compat.altered(tool, on_invoke_tool=invoke, needs_approval=False, timeout_seconds=None)


def _has_timed_out(told: Told) -> bool:
    return not isinstance(told.outcome, Exception) and told.outcome.reason.code == "timeout"


async def _needs_approval(tool: FunctionTool, context: ToolContext[Any]) -> bool:
    arguments, id = context.tool_arguments, context.tool_call_id
    found = await _compat.evaluate_function_tool_approval(tool, context, arguments, id)
    return found.outcome != "invoke"


def _invocation(tool: Tool, invoker: Any, context: ToolContext[Any], text: str) -> Invocation:
    if tool.function is None:
        return Invocation(
            _arguments_in(text), _compat.without_error_handling(invoker, context, text)
        )
    if isinstance(invoker, McpInvoker):
        return Invocation.of(tool, (), _arguments_in(text))
    args, kwargs = _compat.validated(invoker, tool.name, text)
    return Invocation.of(tool, [context] * len(tool.injected) + args, kwargs)


def _arguments_in(text: str) -> dict[str, Any]:
    arguments = json.loads(text or "{}")
    return arguments if isinstance(arguments, dict) else {"input": arguments}
