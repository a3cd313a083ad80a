"""A LangChain agent or a compiled LangGraph graph as a worker. It needs the `langchain` extra."""

from __future__ import annotations

from handoffs.adapters.langchain import _compat  # first, since it checks what is installed

# isort: split
import functools
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Unpack

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.errors import GraphRecursionError
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from handoffs.adapters.langchain.models import UnseenCalls
from handoffs.adapters.langchain.results import as_data
from handoffs.adapters.langchain.tools import described
from handoffs.adapters.wrapping.guard import Guard
from handoffs.adapters.wrapping.tools import listings
from handoffs.adapters.wrapping.worker import Ended, Options, Wrapped
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Stop
from handoffs.runtime.workers import Worker

__all__ = ["mcp_tools", "wrap"]

Graph = Pregel[Any, Any, Any, Any]

_ASK_OUR_WAY = "Call `interrupt` in a node, or use @hf.effect(approval=True)"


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
        for it in listings(tools)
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
            raise UsageError(f"This graph has static interrupts. {_ASK_OUR_WAY}.")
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
        self._is_agent, self.takes_more_tools = is_agent, bool(tools)
        self._converses = is_agent or list(graph.output_channels) == ["messages"]
        if is_agent:
            output = _compat.response_type(model_node)
        else:
            state = getattr(getattr(graph, "builder", None), "output_schema", Any)
            output = str if self._converses else state
        name = None if graph.name == "LangGraph" else graph.name
        super().__init__(name, [output], map(described, tools), **options)

    async def run_agent(self, guard: Guard, task: str, deps: Any) -> Ended:
        step, channels = guard.step, self._graph.channels
        step.notes += tuple(self._notes)
        state = {name: value for name, value in step.call.inputs.items() if name in channels}
        if "messages" in channels:
            state.setdefault("messages", [HumanMessage(task)])
        elif lost := step.call.inputs.keys() - state.keys():
            raise UsageError(f"the graph's state has no `{min(lost)}`. Name each input for a key")
        return await self._run(guard, state, deps)

    async def _run(self, guard: Guard, state: dict[str, Any], deps: Any) -> Ended:
        try:
            result = await self._graph.ainvoke(state, {"callbacks": [UnseenCalls()]}, context=deps)
        except GraphRecursionError:
            message = (
                f"{self.name} reached its graph's `recursion_limit`. Raise it, or ask for less."
            )
            raise Stop("failed", "out_of_turns", message) from None
        if isinstance(result, dict) and "__interrupt__" in result:
            raise UsageError(f"the graph was interrupted. {_ASK_OUR_WAY}")
        if not self._converses:
            return Ended(as_data(result), None)
        # Running a graph of the user's own again could repeat the writes that its nodes make.
        may_resume = self._is_agent or not guard.step.tally.effects
        resume = (
            functools.partial(self._resume, guard, state | result, deps) if may_resume else None
        )
        if result.get("structured_response") is not None:
            return Ended(result["structured_response"], resume)
        if self.output.annotation not in (str, Any):
            message = f"{self.name} answered in words, not with its type. Hand it off again."
            raise Stop("rejected", "invalid_output", message)
        return Ended(str(result["messages"][-1].text), resume)

    def _resume(
        self, guard: Guard, state: dict[str, Any], deps: Any, text: str
    ) -> Awaitable[Ended]:
        kept = {name: value for name, value in state.items() if name != "structured_response"}
        return self._run(guard, kept | {"messages": [*state["messages"], HumanMessage(text)]}, deps)
