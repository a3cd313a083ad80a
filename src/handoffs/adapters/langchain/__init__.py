"""A LangChain agent or a compiled LangGraph graph as a worker. It needs the `langchain` extra."""

from __future__ import annotations

from handoffs.adapters.langchain import _compat  # first, since it checks what is installed

# isort: split
import functools
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Unpack

from langchain.agents.structured_output import StructuredOutputValidationError
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables.config import RunnableConfig, merge_configs
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.errors import GraphRecursionError
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from pydantic import ValidationError

from handoffs.adapters.langchain import middleware  # noqa: F401 (for its hooks)
from handoffs.adapters.langchain.models import UnseenCalls
from handoffs.adapters.langchain.results import as_data
from handoffs.adapters.langchain.tools import described
from handoffs.adapters.wrapping.guard import Guard
from handoffs.adapters.wrapping.tools import listings
from handoffs.adapters.wrapping.worker import Ended, Options, Wrapped, reached_limit
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Stop
from handoffs.core.payloads import explain
from handoffs.runtime.steps import Step
from handoffs.runtime.workers import Worker

__all__ = ["mcp_tools", "wrap"]

Graph = Pregel[Any, Any, Any, Any]

_ASK_OUR_WAY = "Call `interrupt` in a node, or use @hf.effect(approval=True)"


def wrap(
    agent: Graph, *, config: RunnableConfig | None = None, **options: Unpack[Options]
) -> Worker[Any]:
    """What `create_agent` or `compile` returned, as a worker. Its `context` is the run's `deps`."""
    if not isinstance(agent, Pregel):
        raise UsageError(
            f"This wrap takes what `create_agent` or a graph's `compile` returns, not a "
            f"{type(agent).__name__}."
        )
    return _LangChainAgent(agent, config or {}, options)


def mcp_tools(tools: Iterable[Callable[..., Awaitable[Any]]]) -> list[BaseTool]:
    """Tools of a `handoffs.mcp.Server`, with the schemas that it lists."""
    return [
        _McpTool(
            name=it.name,
            description=it.description,
            args_schema=it.schema,
            coroutine=it.function,
            func=_only_async,
        )
        for it in listings(tools)
    ]


def _only_async(**arguments: Any) -> Any:
    """LangGraph reads this signature, and would fill in an MCP tool's own `runtime` argument."""
    raise UsageError("An MCP tool is async. Call it with `ainvoke`.")


class _McpTool(StructuredTool):
    """Its base would put LangChain's own `config` in the place of an argument of that name."""

    def _run(self, /, *args: Any, **arguments: Any) -> Any:
        assert self.func
        return self.func(*args, **arguments)

    async def _arun(self, /, *args: Any, **arguments: Any) -> Any:
        assert self.coroutine
        return await self.coroutine(*args, **arguments)


class _LangChainAgent(Wrapped):
    def __init__(self, graph: Graph, config: RunnableConfig, options: Options) -> None:
        if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
            raise UsageError(f"This graph has static interrupts. {_ASK_OUR_WAY}.")
        self._notes = []
        if graph.checkpointer:  # it would add the task to its thread again on each resume
            graph = graph.copy({"checkpointer": None})
            self._notes.append("The graph ran without its checkpointer: the ledger resumes it.")
        self._graph, self._config = graph, config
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
        self.is_graph, self.takes_more_tools = not is_agent, bool(tools)
        self._parameter = _compat.entrypoint_parameter(graph)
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
        if self._parameter:
            inputs = step.call.inputs
            is_whole = inputs.keys() in ({"prompt"}, {self._parameter})
            return await self._run(guard, next(iter(inputs.values())) if is_whole else inputs, deps)
        state = {name: value for name, value in step.call.inputs.items() if name in channels}
        if "messages" in channels:
            state.setdefault("messages", [HumanMessage(task)])
        elif lost := step.call.inputs.keys() - state.keys():
            raise UsageError(f"the graph's state has no `{min(lost)}`. Name each input for a key")
        return await self._run(guard, state, deps)

    async def _run(self, guard: Guard, state: Any, deps: Any) -> Ended:
        # There is no checkpointer to need a thread, but nodes and stores use its id as a name.
        ours: RunnableConfig = {"configurable": {"thread_id": guard.step.run.id}}
        config = merge_configs(
            ours, self._graph.config, self._config, {"callbacks": [UnseenCalls()]}
        )
        result, problem = None, ""
        try:
            async for values in self._graph.astream(
                state, config, context=deps, stream_mode="values"
            ):
                result = values
        except StructuredOutputValidationError as error:
            if self.is_graph or result is None:
                raise
            result = result | {"messages": [*result["messages"], error.ai_message]}
            cause = error.source.__cause__
            problem = explain(cause) if isinstance(cause, ValidationError) else "it is not JSON"
        if isinstance(result, dict) and "__interrupt__" in result:
            raise UsageError(f"the graph was interrupted. {_ASK_OUR_WAY}")
        if not self._converses or result is None:
            return Ended(as_data(result), None)
        # Running a graph of the user's own again could repeat the writes that its nodes make.
        may_resume = not (self.is_graph and guard.step.tally.effects)
        resume = (
            functools.partial(self._resume, guard, state | result, deps) if may_resume else None
        )
        if result.get("structured_response") is not None:
            return Ended(result["structured_response"], resume)
        last = result["messages"][-1]
        if isinstance(last, HumanMessage) and len(result["messages"]) == 1 and may_resume:
            return Ended("", None)  # it has neither answered nor written
        if isinstance(last, ToolMessage) and last.status == "error":
            problem = f"its last call gave no result: {last.text}"
        elif self.output.annotation not in (str, Any):
            problem = problem or "it is in words"
        return Ended(str(last.text), resume, problem)

    def stop_for(self, error: Exception, step: Step) -> Stop | None:
        is_at_limit = isinstance(error, GraphRecursionError)
        return reached_limit(step.target.name, "`recursion_limit`") if is_at_limit else None

    def _resume(
        self, guard: Guard, state: dict[str, Any], deps: Any, text: str
    ) -> Awaitable[Ended]:
        kept = {name: value for name, value in state.items() if name != "structured_response"}
        return self._run(guard, kept | {"messages": [*state["messages"], HumanMessage(text)]}, deps)
