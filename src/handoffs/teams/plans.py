"""What a plan is asked, and a plan that is a function."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeAlias

from handoffs.core.errors import UsageError
from handoffs.core.outcomes import BaseOutcome
from handoffs.runtime.state.state import State
from handoffs.teams.rounds import Result
from handoffs.teams.tasks import Task

# More than anyone would allow in one round, so that a plan that yields for ever still ends.
MOST_TASKS = 100_000

_EXTRAS = ("outcomes", "guidance", "round")


@dataclasses.dataclass
class Briefing:
    """What a plan may know besides the state."""

    results: list[Result] = dataclasses.field(default_factory=list)  # of the last round
    guidance: str | None = None  # a person's latest answer to a halt
    round: int = 1


Plan: TypeAlias = Callable[[State[Any], Briefing], Awaitable[list[Task]]]


async def called(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Plans and predicates are flow code: they run on the event loop, and again on resume."""
    returned = function(*args, **kwargs)
    return await returned if inspect.isawaitable(returned) else returned


def coded(function: Callable[..., Any]) -> Plan:
    """It gets the state, then any of `outcomes`, `guidance` and `round` that it names."""
    wanted: dict[str, str] = {}
    for place, each in enumerate(list(inspect.signature(function).parameters.values())[1:]):
        required = each.default is each.empty and "VAR" not in each.kind.name
        if each.name in _EXTRAS or (required and place == 0):
            wanted[each.name] = each.name if each.name in _EXTRAS else "outcomes"
        elif required:
            raise UsageError(f"A plan has no `{each.name}`. It may take: {', '.join(_EXTRAS)}.")

    async def plan(state: State[Any], briefing: Briefing) -> list[Task]:
        known = vars(briefing) | {"outcomes": [result.outcome for result in briefing.results]}
        extras = {name: known[meaning] for name, meaning in wanted.items()}
        return _tasks(await called(function, state, **extras))

    return plan


def _tasks(planned: Any) -> list[Task]:
    if planned is None:
        return []
    is_many = isinstance(planned, Iterable) and not isinstance(planned, str | Mapping | BaseOutcome)
    tasks = list(itertools.islice(planned, MOST_TASKS + 1)) if is_many else [planned]
    for task in tasks:
        if not isinstance(task, Task):
            raise UsageError(f"The plan gave a {type(task).__name__}. Return a list of hf.Task.")
    return tasks
