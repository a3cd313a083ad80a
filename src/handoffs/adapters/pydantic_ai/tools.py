"""The tools of a Pydantic AI agent, with their calls passed through the guard."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Awaitable
from typing import Any

import pydantic_ai
from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext, exceptions
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import (
    AbstractToolset,
    CombinedToolset,
    FunctionToolset,
    ToolsetTool,
    WrapperToolset,
)

from handoffs.adapters.pydantic_ai._compat import (
    FunctionSchema,
    call_arguments,
    schema_of,
    time_limit,
    with_call,
)
from handoffs.adapters.wrapping.guard import Guard
from handoffs.adapters.wrapping.signals import Signal
from handoffs.adapters.wrapping.tool_calls import Told
from handoffs.adapters.wrapping.tools import Invocation, Tool
from handoffs.core.payloads import encode
from handoffs.llm.handles import OPEN
from handoffs.runtime.addresses import FRAMEWORK_CONTEXTS

FRAMEWORK_CONTEXTS.append(lambda it: it.deps if isinstance(it, RunContext) else NotImplemented)


def described(name: str, schema: FunctionSchema) -> Tool:
    injected = list(inspect.signature(schema.function).parameters)[:1] if schema.takes_ctx else []
    return Tool(name, schema.function, tuple(injected), signal=_signal, schema=schema.json_schema)


def _signal(error: Exception) -> Signal | None:
    if isinstance(error, exceptions.ModelRetry):
        return Signal("retry", error.message)
    if isinstance(error, exceptions.ToolFailed):
        return Signal("refusal", error.message)
    if isinstance(error, exceptions.ApprovalRequired):
        return Signal("approval", error.metadata)
    return (
        Signal("deferred", error.metadata) if isinstance(error, exceptions.CallDeferred) else None
    )


def _mcp_signal(error: Exception) -> Signal | None:
    """The MCP client raises `ModelRetry` for any error, even after the tool has written."""
    signal = _signal(error)
    return signal._replace(kind="refusal") if signal and signal.kind == "retry" else signal


@dataclasses.dataclass(kw_only=True)
class GuardedTools(AbstractCapability[Any]):
    guard: Guard
    # The calls that the framework has been told to make, and for which the guard asks a person.
    to_approve: set[str] = dataclasses.field(default_factory=set)
    tools: dict[str, ToolsetTool[Any]] = dataclasses.field(default_factory=dict)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        guard = self.guard
        guarded = _GuardedToolset(toolset, self)
        if not (guard.tools.can_open and guard.is_top_level):
            return guarded

        async def open_handle(**arguments: Any) -> str:
            return guard.tools.open(encode(arguments).decode())

        tool = pydantic_ai.Tool.from_schema(open_handle, OPEN.name, OPEN.description, OPEN.schema)
        return CombinedToolset([guarded, FunctionToolset([tool])])

    async def before_tool_validate(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: str | dict[str, Any],
    ) -> str | dict[str, Any]:
        if not self.guard.tools.handles.held or call.tool_name not in self.tools:
            return args
        tool = _ours(call.tool_name, self.tools[call.tool_name])
        json = args if isinstance(args, str) else encode(args).decode()
        schema = tool_def.parameters_json_schema
        return self.guard.tools.filled_in(json, schema, tool, call.tool_call_id)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        """What the agent's own handlers have left goes to the inbox."""
        self.to_approve.update(call.tool_call_id for call in requests.approvals)
        results = {}
        for call in requests.calls:
            about = requests.metadata.get(call.tool_call_id)
            results[call.tool_call_id] = await self.guard.ask_for_result(
                call.tool_name, call.args_as_dict(), about
            )
        approvals: dict[str, Any] = {call.tool_call_id: True for call in requests.approvals}
        return DeferredToolResults(calls=results, approvals=approvals, metadata=requests.metadata)


def _ours(name: str, tool: ToolsetTool[Any]) -> Tool:
    if schema := schema_of(tool):
        return described(name, schema)._replace(timeout_s=time_limit(tool))
    leaves: list[AbstractToolset[Any]] = []
    (getattr(tool, "source_toolset", None) or tool.toolset).apply(leaves.append)
    classes = (kind for leaf in leaves for kind in type(leaf).__mro__)
    is_mcp = any(kind.__module__ == "pydantic_ai.mcp" for kind in classes)
    return Tool(name, signal=_mcp_signal if is_mcp else _signal)


@dataclasses.dataclass
class _GuardedToolset(WrapperToolset[Any]):
    capability: GuardedTools

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        self.capability.tools = tools = await super().get_tools(ctx)
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        ours, schema = _ours(name, tool), schema_of(tool)
        if schema is None:
            run = functools.partial(self.wrapped.call_tool, name, tool_args, ctx, tool)
            return await self._call(ours, Invocation(tool_args, run), ctx)

        # In the function's place, so that the agent's own wrappers stay outside the guard.
        def call(arguments: dict[str, Any], ctx: RunContext[Any]) -> Awaitable[Any]:
            invocation = Invocation.of(ours, *call_arguments(schema, arguments, ctx))
            return self._call(ours, invocation, ctx)

        return await self.wrapped.call_tool(name, tool_args, ctx, with_call(tool, call))

    async def _call(self, tool: Tool, invocation: Invocation, ctx: RunContext[Any]) -> Any:
        id, capability = ctx.tool_call_id, self.capability
        invocation = invocation._replace(call_id=id, needs_approval=id in capability.to_approve)
        result = await capability.guard.call(tool, invocation)
        if not isinstance(result, Told):
            return result
        match result.signal:
            case Signal("retry", message):
                raise exceptions.ModelRetry(message)
            case Signal("refusal", message):
                raise exceptions.ToolFailed(message)
            case Signal("approval", metadata):
                raise exceptions.ApprovalRequired(metadata)
            case Signal("deferred", metadata):
                raise exceptions.CallDeferred(metadata)
        return result.text
