"""A Pydantic AI agent as a worker. It needs the `pydantic-ai` extra."""

from __future__ import annotations

from handoffs.adapters.pydantic_ai import _compat  # first, since it checks what is installed

# isort: split
import dataclasses
import functools
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, Unpack

import pydantic_ai
from pydantic_ai import Agent, DeferredToolRequests, UsageLimits, exceptions
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import CapabilityOrdering
from pydantic_ai.messages import ModelMessage
from pydantic_ai.models import Model
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset

from handoffs.adapters.pydantic_ai.models import GuardedModel
from handoffs.adapters.pydantic_ai.tools import GuardedTools, described
from handoffs.adapters.wrapping.guard import Guard, hook
from handoffs.adapters.wrapping.tools import Tool, listings
from handoffs.adapters.wrapping.worker import Ended, Options, Wrapped, reached_limit
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Stop
from handoffs.llm.errors import ErrorContext, failure_for
from handoffs.runtime.steps import Step
from handoffs.runtime.workers import Worker

__all__ = ["mcp_tools", "wrap"]


def wrap(agent: AbstractAgent[Any, Any], **options: Unpack[Options]) -> Worker[Any]:
    """The agent as a worker. Its `deps` are the run's. The agent itself is left as it is."""
    if not isinstance(agent, AbstractAgent):
        raise UsageError(f"This wrap takes a Pydantic AI agent, not a {type(agent).__name__}.")
    pydantic_ai.BANNER_ENABLED = False  # showing it starts a check for new versions
    return _PydanticAgent(agent, options)


def mcp_tools(tools: Iterable[Callable[..., Awaitable[Any]]]) -> list[pydantic_ai.Tool[Any]]:
    """Tools of a `handoffs.mcp.Server`, with the schemas that it lists."""
    return [pydantic_ai.Tool.from_schema(*each) for each in listings(tools)]


class _PydanticAgent(Wrapped):
    def __init__(self, agent: AbstractAgent[Any, Any], options: Options) -> None:
        self._agent = agent
        super().__init__(agent.name, _output_types(agent.output_type), _tools_of(agent), **options)

    async def run_agent(
        self, guard: Guard, task: str, deps: Any, history: list[ModelMessage] | None = None
    ) -> Ended:
        result = await self._agent.run(
            task,
            message_history=history,
            deps=deps,
            usage_limits=UsageLimits(request_limit=None),  # `max_turns` takes its place
            infer_name=False,
        )
        resume = functools.partial(self.run_agent, guard, deps=deps, history=result.all_messages())
        return Ended(result.output, resume)

    def stop_for(self, error: Exception, step: Step) -> Stop | None:
        name, run = step.target.name, step.run
        match error:
            case exceptions.OutputRetriesExceeded():
                message = f"The answer of {name} was not accepted ({error.message}). Correct it."
                return Stop("rejected", "invalid_output", message)
            case exceptions.ToolRetriesExceeded():
                message = f"{name} kept calling a tool wrongly ({error.message})."
                return Stop("failed", "out_of_turns", f"{message} Raise its `retries`.")
            case exceptions.UsageLimitExceeded():
                return reached_limit(name, error.message)
            case exceptions.ModelAPIError():  # such as its own deadline for a request
                context = ErrorContext(error.model_name, (), run.secrets, run.clock.now())
                return failure_for(error, context)
        return None


def _output_types(spec: Any) -> list[Any]:
    types = _compat.types_from_output_spec(spec)
    return [type(None) if it is None else it for it in types if it is not DeferredToolRequests]


def _tools_of(agent: AbstractAgent[Any, Any]) -> Iterator[Tool]:
    toolsets: list[AbstractToolset[Any]] = []
    for toolset in agent.toolsets:
        toolset.apply(toolsets.append)
    for toolset in toolsets:
        for name, tool in toolset.tools.items() if isinstance(toolset, FunctionToolset) else ():
            yield described(name, tool.function_schema)


@dataclasses.dataclass
class _Guarded(GuardedTools):
    """The capability that puts the guard around one run's model and tools."""

    allows_empty: bool = False

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return GuardedModel(model, self.guard, self.allows_empty)


@hook(Agent, "iter")
def _iter(
    guard: Guard, original: Callable[..., Any], agent: Agent[Any, Any], *args: Any, **kwargs: Any
) -> Any:
    """Every run begins here, that of an agent inside a tool too."""
    allows_empty = type(None) in _output_types(kwargs.get("output_type") or agent.output_type)
    ours = _Guarded(guard=guard, allows_empty=allows_empty)
    kwargs["capabilities"] = [*(kwargs.get("capabilities") or ()), ours]
    return original(agent, *args, **kwargs)
