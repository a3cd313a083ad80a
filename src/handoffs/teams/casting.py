"""`hf.roles`: one agent, whose instructions, tools and context code switches between rounds."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel

from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Outcome
from handoffs.runtime.calls import current_branch, options
from handoffs.runtime.results import Output
from handoffs.runtime.state.forms import Form
from handoffs.runtime.state.state import State, parts_of
from handoffs.runtime.targets import CheckFunction, Target
from handoffs.teams.plans import Briefing, called
from handoffs.teams.supervisors import Supervisor
from handoffs.teams.tasks import Task

if TYPE_CHECKING:
    from handoffs.agents.agent import Agent

M = TypeVar("M", bound=BaseModel)


@dataclasses.dataclass(frozen=True)
class Role:
    """The agent is told the keys that it `reads` and no others, and has only these `tools`. Its
    answer goes `into` a key, and has that key's type."""

    instructions: str
    into: str
    reads: Iterable[str] | str = ()
    tools: Iterable[Any] = ()
    checks: Iterable[CheckFunction] = ()

    @property
    def keys(self) -> list[str]:
        return [self.reads] if isinstance(self.reads, str) else list(self.reads)


async def roles(
    agent: Agent[Any],
    state: State[M] | M,
    *,
    roles: Mapping[str, Role],
    plan: Callable[[State[M]], Any],
    done: Callable[[State[M]], Any],
    max_rounds: int = 6,
    progress: Callable[[State[M]], Any] | None = None,
) -> Outcome[M]:
    """Put the agent in the role that `plan(state)` names, round after round, until `done(state)`.

    Each role starts a new conversation, so that it knows of the others only through the state.
    """
    caller = current_branch("hf.roles")
    if not hasattr(agent, "recast"):
        raise UsageError(f"hf.roles takes an hf.Agent, not {agent!r:.60}.")
    team: State[M] = state if isinstance(state, State) else State(state)
    form = parts_of(team, caller)[1]
    cast = {name: _in_role(agent, name, role, form) for name, role in roles.items()}

    async def next_role(state: State[M], briefing: Briefing) -> list[Task]:
        name = await called(plan, state)
        if name not in roles:
            return [] if name is None else [Task(str(name))]
        task = Task(name, into=roles[name].into, reads=roles[name].keys)
        task.args = (briefing.guidance,) if briefing.guidance else ()
        task.kwargs = {key: state[key] for key in roles[name].keys}
        return [task]

    supervisor = Supervisor(agent.name, team, next_role, done, max_rounds, progress)
    # To the effect guards it is one agent on one job, whatever its role is called.
    supervisor.workers, supervisor.is_model = cast, True
    supervisor.output = Output(form.model, trusted=True)
    return await supervisor.handed_off()


def _in_role(agent: Agent[Any], name: str, role: Role, form: Form[Any]) -> Target[Any]:
    form.check_keys([role.into, *role.keys], f"The role {name}")
    instructions = f"{agent.instructions}\n\n{role.instructions}".strip()
    output = form.answer_type(role.into)
    recast = agent.recast(f"{agent.name} as {name}", instructions, output, role.tools)
    return options(recast, checks=role.checks)
