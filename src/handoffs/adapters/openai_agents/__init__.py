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
from pydantic import ValidationError

from handoffs.adapters.openai_agents import models  # noqa: F401 (for its hooks)
from handoffs.adapters.openai_agents.tools import McpInvoker, described, is_function
from handoffs.adapters.wrapping.guard import Guard
from handoffs.adapters.wrapping.tools import listings
from handoffs.adapters.wrapping.worker import Ended, Options, Wrapped, reached_limit
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Stop
from handoffs.core.payloads import explain
from handoffs.llm.errors import ModelFailure
from handoffs.runtime.steps import Step
from handoffs.runtime.workers import Worker

__all__ = ["mcp_tools", "wrap"]

_TRIPWIRES = (
    agents.InputGuardrailTripwireTriggered,
    agents.OutputGuardrailTripwireTriggered,
    agents.ToolInputGuardrailTripwireTriggered,
    agents.ToolOutputGuardrailTripwireTriggered,
)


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
        misfits: list[agents.RunErrorData] = []
        try:
            result = await Runner.run(
                agent,
                said,
                context=deps,
                max_turns=None,
                run_config=config,
                error_handlers={"invalid_final_output": lambda it: misfits.append(it.run_data)},
            )
        except agents.ModelBehaviorError:
            if not misfits:
                raise
            last = misfits[-1]
            resume = functools.partial(self._run, last.last_agent, last.history, deps)
            return Ended(None, resume, _problem_in(last))
        if result.interruptions:
            raise UsageError(
                "a tool that its provider runs needs approval. Give `on_approval_request`"
            )
        final = result.last_agent
        resume = functools.partial(self._run, final, result.to_input_list(), deps)
        has_tools = final is self._agent or bool(final.tools or final.mcp_servers)
        return Ended(result.final_output, resume, has_tools=has_tools)

    def stop_for(self, error: Exception, step: Step) -> Stop | None:
        name = step.target.name
        match error:
            case agents.ModelBehaviorError():
                message = f"The answer of {name} was not accepted ({error.message:.500})."
                return Stop("rejected", "invalid_output", f"{message} Correct it.")
            case agents.ModelRefusalError():
                return ModelFailure("content_filter", f"of {name}")
            case agents.MaxTurnsExceeded():
                return reached_limit(name, error.message)
        if isinstance(error, _TRIPWIRES):
            return Stop("rejected", "guardrail", f"{name} was stopped: {error}. Reword the task.")
        return None


def _problem_in(run: agents.RunErrorData) -> str:
    """The SDK's own error leaves out what is wrong."""
    text = agents.ItemHelpers.extract_last_text(run.raw_responses[-1].output[-1]) or ""
    try:
        _compat.validate_output(run.last_agent, text)
    except ValidationError as error:
        return explain(error)
    return "its output schema refused it"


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
