"""Another framework's agent as a worker."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypedDict

from handoffs.adapters.wrapping.guard import Guard
from handoffs.adapters.wrapping.tools import Tool, Tools
from handoffs.core.budgets import Budget
from handoffs.core.errors import UsageError
from handoffs.runtime import prices
from handoffs.runtime.clock import Duration, count
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.prices import Price
from handoffs.runtime.prompted import Prompted
from handoffs.runtime.results import Output, Verdict
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import CheckFunction, Target


class Options(TypedDict, total=False):
    name: str | None
    checks: Iterable[CheckFunction]
    reads: Iterable[Any]
    delegates: Iterable[Any]
    output: Any
    deps: Callable[[Any], Any] | None
    max_turns: int
    require_tools: bool
    gate: Gate | None
    price: Price | None
    budget: Budget | None
    timeout: Duration | None
    retries: int
    optional: bool
    description: str | None


class Wrapped(Prompted[Any]):
    """A subclass runs its framework, whose hooks pass each call to the ambient `Guard`."""

    agent_types: tuple[type, ...]  # what a tool may refer to in order to run a nested agent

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
        max_turns: int = 30,
        price: Price | None = None,
        description: str | None = None,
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
        self.max_turns = count(max_turns, "max_turns", least=1)
        self.price = prices.checked(price)
        self.description = description or f"Hand a task to the agent {self.name}."
        self.output = Output(_one_of(own_outputs) if output is None else output, output is None)
        self._deps = deps
        self.toolbox = Tools(self.name, reads, delegates, self.agent_types)
        self._own_tools = {tool.name: self.toolbox.target_for(tool) for tool in own_tools}

    async def run_agent(self, step: Step, deps: Any) -> Any:
        """The agent's answer to the step's task."""
        raise NotImplementedError

    def refuses(self, child: Target[Any]) -> None:
        """The framework decides which tools its agent has."""

    async def perform(self, step: Step) -> Verdict:
        deps = self._deps(step.run.deps) if self._deps else step.run.deps
        guard = Guard(self, step)
        value = await guard.watch(step, lambda: self.run_agent(step, deps))
        judge = self.changed(tools={**self._own_tools, **dict.fromkeys(guard.offered)})
        if self.output.annotation is Any:  # markers count even where no type was declared
            kind: type = type(value)
            judge.output = _output_of(kind)
        return await judge.review(step, value)


@functools.lru_cache(maxsize=256)
def _output_of(kind: type) -> Output:
    return Output(kind, trusted=True)


def _one_of(types: Iterable[Any]) -> Any:
    found = list(types)
    return Any if not found or Any in found else functools.reduce(operator.or_, found)
