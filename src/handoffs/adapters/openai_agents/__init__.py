"""An agent of the OpenAI Agents SDK as a worker. It needs the `openai-agents` extra."""

from __future__ import annotations

from handoffs.adapters.openai_agents import _compat  # first, since it checks what is installed

# isort: split
import dataclasses
import functools
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, Unpack

import agents
from agents import Agent, FunctionTool, RunConfig, Runner

from handoffs.adapters.openai_agents import models  # noqa: F401 (for its hooks)
from handoffs.adapters.openai_agents.tools import McpInvoker, described, is_function
from handoffs.adapters.wrapping.guard import Guard
from handoffs.adapters.wrapping.tools import listings
from handoffs.adapters.wrapping.worker import Ended, Options, Wrapped
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Stop
from handoffs.llm.errors import ModelFailure
from handoffs.runtime.workers import Worker

__all__ = ["mcp_tools", "wrap"]


def wrap(
    agent: Agent[Any], *, run_config: RunConfig | None = None, **options: Unpack[Options]
) -> Worker[Any]:
    """The agent as a worker. Its `context` is the run's `deps`. The agent is left as it is."""
    if not isinstance(agent, Agent):
        raise UsageError(f"This wrap takes an `agents.Agent`, not a {type(agent).__name__}.")
    default = RunConfig(tool_not_found_behavior="return_error_to_model")
    return _OpenAIAgent(agent, run_config or default, options)


def mcp_tools(tools: Iterable[Callable[..., Awaitable[Any]]]) -> list[agents.Tool]:
    """Tools of a `handoffs.mcp.Server`, with the schemas that it lists."""
    return [
        FunctionTool(
            it.name, it.description, it.schema, McpInvoker(it.function), strict_json_schema=False
        )
        for it in listings(tools)
    ]


class _OpenAIAgent(Wrapped):
    agent_types = (Agent, Runner)

    def __init__(self, agent: Agent[Any], config: RunConfig, options: Options) -> None:
        self._agent, self._config = agent, config
        tools = [described(each, agent) for each in agent.tools if is_function(each)]
        super().__init__(agent.name, _output_types(agent, set()), tools, **options)

    async def run_agent(self, guard: Guard, task: str, deps: Any) -> Ended:
        return await self._run(self._agent, [], deps, task)

    async def _run(self, agent: Agent[Any], history: list[Any], deps: Any, text: str) -> Ended:
        config = self._config
        if not config.tracing and not _compat.is_tracing_chosen():
            config = dataclasses.replace(config, tracing_disabled=True)
        said: Any = [*history, {"content": text, "role": "user"}] if history else text
        try:
            result = await Runner.run(agent, said, context=deps, max_turns=None, run_config=config)
        except agents.ModelBehaviorError as error:
            message = (
                f"The answer of {self.name} was not accepted ({error.message:.500}). Correct it."
            )
            raise Stop("rejected", "invalid_output", message) from None
        except agents.ModelRefusalError:
            raise ModelFailure("content_filter", f"of {self.name}") from None
        if result.interruptions:
            raise UsageError(
                "a tool that its provider runs needs approval. Give `on_approval_request`"
            )
        resume = functools.partial(self._run, result.last_agent, result.to_input_list(), deps)
        return Ended(result.final_output, resume)


def _output_types(agent: Any, seen: set[int]) -> Iterator[Any]:
    """Its own, and those of the agents that it may pass the conversation to."""
    if isinstance(agent, agents.Handoff):
        agent = _compat.agent_behind(agent)
    if not isinstance(agent, Agent):
        yield Any
    elif id(agent) not in seen:
        seen.add(id(agent))
        declared: Any = agent.output_type or str
        if isinstance(declared, agents.AgentOutputSchemaBase):
            declared = getattr(declared, "output_type", Any)
        yield declared if agent.tool_use_behavior == "run_llm_again" else Any
        for other in agent.handoffs:
            yield from _output_types(other, seen)
