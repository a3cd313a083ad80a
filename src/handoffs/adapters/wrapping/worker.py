"""Another framework's agent as a worker."""

from __future__ import annotations

import functools
import operator
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple, TypedDict

from handoffs.adapters.wrapping.guard import Guard
from handoffs.adapters.wrapping.provider_sdks import watch_loaded_sdks
from handoffs.adapters.wrapping.tools import Tool, Tools
from handoffs.core.budgets import Budget
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Stop
from handoffs.llm.errors import ModelFailure
from handoffs.llm.handles import may_give_handles
from handoffs.llm.prices import Price
from handoffs.llm.prompts import tell_task
from handoffs.llm.repairs import judge
from handoffs.llm.worker import ModelWorker
from handoffs.runtime.branches import ORDERLY_PACKAGES
from handoffs.runtime.clock import Duration, seconds
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.results import Output, Verdict
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import CheckFunction, Target

ORDERLY_PACKAGES.update(("pydantic_ai", "pydantic_graph", "langgraph", "langchain_core", "agents"))


class Options(TypedDict, total=False):
    name: str | None
    checks: Iterable[CheckFunction]
    reads: Iterable[Any]
    delegates: Iterable[Any]
    output: Any
    deps: Callable[[Any], Any] | None
    max_turns: int
    repairs: int
    handle_over: int | None
    max_repeats: int | None
    request_timeout: Duration | None
    require_tools: bool
    gate: Gate | None
    price: Price | None
    budget: Budget | None
    timeout: Duration | None
    retries: int
    optional: bool
    description: str | None


class Ended(NamedTuple):
    """One run of a framework's agent. `resume` continues its conversation with a user message."""

    value: Any
    resume: Callable[[str], Awaitable[Ended]] | None
    problem: str = ""  # why there is no value of the agent's type
    has_tools: bool = True  # false if it passed the conversation to an agent with none


class Wrapped(ModelWorker[Any]):
    """A subclass runs its framework, whose hooks pass each call to the ambient `Guard`."""

    runs_code = True
    takes_more_tools = True  # so its model can be given the one that opens handles

    def __init__(
        self,
        own_name: str | None,
        own_outputs: Iterable[Any],
        own_tools: Iterable[Tool],
        /,
        *,
        name: str | None = None,
        reads: Iterable[Any] = (),
        delegates: Iterable[Any] = (),
        output: Any = None,
        deps: Callable[[Any], Any] | None = None,
        request_timeout: Duration | None = None,
        **settings: Any,
    ) -> None:
        if unknown := settings.keys() - Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise UsageError(f"wrap has no `{min(unknown)}`. It takes {known}.")
        if not (deps is None or callable(deps)):
            raise UsageError(
                "deps= of wrap is a function of the run's deps. Give those to the run."
            )
        super().__init__(name or own_name or "agent", **settings)
        self.request_timeout = seconds(request_timeout, "request_timeout")
        self.output = Output(_one_of(own_outputs) if output is None else output, output is None)
        self._deps = deps
        self.toolbox = Tools(self.name, reads, delegates)
        self.own_tools = {tool.name: self.toolbox.target_for(tool) for tool in own_tools}

    async def run_agent(self, guard: Guard, task: str, deps: Any) -> Ended:
        raise NotImplementedError

    def stop_for(self, error: Exception, step: Step) -> Stop | None:
        """What one of its framework's exceptions means for the step whose agent raised it."""
        return None

    def refuses(self, child: Target[Any]) -> None:
        """The framework decides which tools its agent has."""

    async def perform(self, step: Step) -> Verdict:
        watch_loaded_sdks()
        deps = self._deps(step.run.deps) if self._deps else step.run.deps
        guard = Guard(self, step)
        task = self._task(guard)
        run: Callable[[], Awaitable[Ended]] = functools.partial(self.run_agent, guard, task, deps)
        repairs = self.repairs
        while True:
            ended = await guard.watch(step, run)
            value, resume = ended.value, ended.resume
            if isinstance(value, str) and not value.strip():
                raise ModelFailure("empty_reply", f"of {self.name}")
            has_turns = 0 < guard.models.turns[step.id] < self.max_turns
            may_repair = bool(resume and repairs and has_turns)
            reviewer = self._reviewer(guard, ended)
            if problem := ended.problem or guard.tools.problem_behind(value):
                value = reviewer.misfit(step, problem)
            judged = await judge(reviewer, step, guard.models.latest, value, may_repair)
            if isinstance(judged, Verdict):
                return judged
            assert resume
            repairs, run = repairs - 1, functools.partial(resume, judged)

    def _task(self, guard: Guard) -> str:
        step, tools = guard.step, guard.tools
        task = tell_task(step.call, step.run.secrets)
        if not self.takes_more_tools:
            return task
        task = tools.handles.notice(task)
        has_workers = any(map(may_give_handles, self.own_tools.values()))
        tools.can_open = bool(tools.handles.held) or (has_workers and self.handle_over is not None)
        return task

    def _reviewer(self, guard: Guard, ended: Ended) -> Wrapped:
        tools = {**self.own_tools, **dict.fromkeys(guard.offered)}
        reviewer = self.changed(tools=tools if ended.has_tools or guard.step.tally.worked else {})
        if self.output.annotation is Any:  # markers count even where no type was declared
            kind: type = type(ended.value)
            reviewer.output = _output_of(kind)
        return reviewer


def reached_limit(name: str, limit: str) -> Stop:
    """For a limit on turns or calls that the user set in the framework."""
    message = f"{name} reached a limit of its framework ({limit.rstrip('.')})."
    return Stop("failed", "out_of_turns", f"{message} Raise it, or ask for less.")


@functools.lru_cache(maxsize=256)
def _output_of(kind: type) -> Output:
    return Output(kind, trusted=True)


def _one_of(types: Iterable[Any]) -> Any:
    found = list(types)
    return Any if not found or Any in found else functools.reduce(operator.or_, found)
