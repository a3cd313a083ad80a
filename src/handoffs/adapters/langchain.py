"""A LangChain agent or a compiled LangGraph graph as a worker. It needs the `langchain` extra."""

from __future__ import annotations

from handoffs.adapters.wrapping import require

require("langgraph", "langchain")

import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Unpack

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.errors import GraphRecursionError
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from handoffs.adapters.wrapping import langchain_models  # noqa: F401 (for its hooks)
from handoffs.adapters.wrapping.langchain_tools import as_data, described
from handoffs.adapters.wrapping.tools import Listing
from handoffs.adapters.wrapping.worker import Options, Wrapped
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Stop
from handoffs.runtime.steps import Step
from handoffs.runtime.telling import tell_task
from handoffs.runtime.workers import Worker

__all__ = ["mcp_tools", "wrap"]

Graph = Pregel[Any, Any, Any, Any]

_ASK_OUR_WAY = "Use `hf.ask` or @hf.effect(approval=True) instead"


def wrap(agent: Graph, **options: Unpack[Options]) -> Worker[Any]:
    """What `create_agent` or `compile` returned, as a worker. Its `context` is the run's `deps`."""
    if not isinstance(agent, Pregel):
        raise UsageError(
            f"This wrap takes what `create_agent` or a graph's `compile` returns, not a "
            f"{type(agent).__name__}."
        )
    return _LangChainAgent(agent, options)


def mcp_tools(tools: Iterable[Callable[..., Awaitable[Any]]]) -> list[BaseTool]:
    """Tools of a `handoffs.mcp.Server`, with the schemas that it lists."""
    return [
        _McpTool(
            name=it.name, description=it.description, args_schema=it.schema, coroutine=it.function
        )
        for it in map(Listing.of, tools)
    ]


class _McpTool(StructuredTool):
    """Its base would put LangChain's own `config` in the place of an argument of that name."""

    def _run(self, /, *args: Any, **arguments: Any) -> Any:
        if self.func is None:  # the guard sets it
            raise UsageError(f"{self.name} is async. Call it with `ainvoke`.")
        return self.func(*args, **arguments)

    async def _arun(self, /, *args: Any, **arguments: Any) -> Any:
        assert self.coroutine
        return await self.coroutine(*args, **arguments)


class _LangChainAgent(Wrapped):
    agent_types = (Pregel, BaseChatModel)

    def __init__(self, graph: Graph, options: Options) -> None:
        if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
            raise UsageError(f"This graph has interrupts. {_ASK_OUR_WAY}.")
        self._notes = []
        if graph.checkpointer:  # it would add the task to its thread again on each resume
            graph = graph.copy({"checkpointer": None})
            self._notes.append("The graph ran without its checkpointer: the ledger resumes it.")
        self._graph = graph
        nodes = {name: node.bound for name, node in graph.nodes.items() if name != "__start__"}
        tool_nodes = [node for node in nodes.values() if isinstance(node, ToolNode)]
        model_node = getattr(nodes.get("model"), "func", None)
        is_agent = getattr(model_node, "__module__", "") == "langchain.agents.factory"
        if not is_agent and (own := [name for name in nodes if nodes[name] not in tool_nodes]):
            self._notes.append(
                f"Only the model and tool calls of these nodes are guarded: {', '.join(own)}."
            )
        tools = [tool for node in tool_nodes for tool in node.tools_by_name.values()]
        self._notes += [
            f"{tool.name} has its own `ainvoke`, and is guarded only if that calls `arun`."
            for tool in tools
            if not type(tool).ainvoke.__module__.startswith("langchain_core.")
        ]
        self._converses = is_agent or list(graph.output_channels) == ["messages"]
        if is_agent:
            output = _response_type(model_node)
        else:
            state = getattr(getattr(graph, "builder", None), "output_schema", Any)
            output = str if self._converses else state
        name = None if graph.name == "LangGraph" else graph.name
        super().__init__(name, [output], map(described, tools), **options)

    async def run_agent(self, step: Step, deps: Any) -> Any:
        step.notes += tuple(self._notes)
        channels = self._graph.channels
        state = {name: value for name, value in step.call.inputs.items() if name in channels}
        if "messages" in channels:
            state.setdefault("messages", [HumanMessage(tell_task(step.call, step.run.secrets))])
        elif lost := step.call.inputs.keys() - state.keys():
            raise UsageError(f"the graph's state has no `{min(lost)}`. Name each input for a key")
        try:
            result = await self._graph.ainvoke(state, context=deps)
        except GraphRecursionError:
            message = (
                f"{self.name} reached its graph's `recursion_limit`. Raise it, or ask for less."
            )
            raise Stop("failed", "out_of_turns", message) from None
        if isinstance(result, dict) and "__interrupt__" in result:
            raise UsageError(f"the graph was interrupted. {_ASK_OUR_WAY}")
        if not self._converses:
            return as_data(result)
        if result.get("structured_response") is not None:
            return result["structured_response"]
        if self.output.annotation not in (str, Any):
            message = f"{self.name} answered in words, not with its type. Hand it off again."
            raise Stop("rejected", "invalid_output", message)
        return str(result["messages"][-1].text)


def _response_type(model_node: Any) -> Any:
    """`create_agent` keeps its `response_format` nowhere but in this closure."""
    form = inspect.getclosurevars(model_node).nonlocals["initial_response_format"]
    return str if form is None else Any if isinstance(form.schema, dict) else form.schema
