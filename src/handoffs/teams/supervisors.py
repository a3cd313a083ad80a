"""`hf.supervise`: rounds of tasks over a shared state, until it is done or the team must halt."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from handoffs.core.errors import UsageError
from handoffs.core.facts import Evidence
from handoffs.core.outcomes import BaseOutcome, Completed, NotCompleted, Outcome, Stop, result_of
from handoffs.core.packing import Packed
from handoffs.core.payloads import canonical, digest
from handoffs.core.stopping import Halt, Mark, Watch
from handoffs.runtime.branches import single_call
from handoffs.runtime.calls import current_branch, settle
from handoffs.runtime.clock import count
from handoffs.runtime.effects.readings import as_acted_on
from handoffs.runtime.halts import Decision, halt
from handoffs.runtime.results import Output
from handoffs.runtime.sources import judge_age
from handoffs.runtime.state.state import State, parts_of, snapshot
from handoffs.runtime.state.writing import Write
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call, Target
from handoffs.teams.plans import MOST_TASKS, Briefing, Plan, called, coded
from handoffs.teams.rounds import Result, Round
from handoffs.teams.tasks import Task, Workers, by_name

M = TypeVar("M", bound=BaseModel)

_FAILURES_SHOWN = 5


@single_call
async def supervise(
    state: State[M] | M,
    plan: Any,
    done: Callable[[State[M]], Any],
    workers: Workers | None = None,
    max_rounds: int = 6,
    progress: Callable[[State[M]], Any] | None = None,
    *,
    goal: str = "",
    max_tasks: int = 100,
    max_depth: int = 2,
    name: str = "supervisor",
) -> Outcome[M]:
    """Run rounds of tasks until `done(state)`. The outcome's value is the final state.

    `plan` is a function of the state that returns `hf.Task`s, or a model or an agent, which is told
    the `goal`. Neither it nor `done` sees stale entries. `progress(state)` is a measure that must
    keep changing. `max_tasks` bounds one round, and `max_depth` the levels of supervisors.
    """
    caller = current_branch("hf.supervise")
    team: State[M] = state if isinstance(state, State) else State(state)
    form, known = parts_of(team, caller)[1], None if workers is None else by_name(workers)
    if callable(plan):
        planner = coded(plan)
    else:
        from handoffs.teams.planners import Planner  # only a model needs the `agents` extra

        planner = Planner(plan, form, known, goal)
    supervisor = Supervisor(name, team, planner, done, max_rounds, progress, max_tasks, max_depth)
    supervisor.workers, supervisor.is_model = known, not callable(plan)
    supervisor.output = Output(form.model, trusted=True)
    return await supervisor.handed_off()


class Supervisor(Target[Any]):
    kind = "flow"
    workers: dict[str, Target[Any]] | None = None
    takes_patches = True

    def __init__(
        self,
        name: str,
        state: State[Any],
        plan: Plan,
        done: Callable[..., Any],
        max_rounds: int = 6,
        progress: Callable[..., Any] | None = None,
        max_tasks: int = 100,
        max_depth: int = 2,
    ) -> None:
        super().__init__(name)
        if not callable(done) or not (progress is None or callable(progress)):
            raise UsageError("done= and progress= take functions of the state.")
        self.state, self.plan, self.done, self.progress = state, plan, done, progress
        self.max_rounds = count(max_rounds, "max_rounds", least=1)
        self.max_tasks = min(count(max_tasks, "max_tasks", least=1), MOST_TASKS)
        self.max_depth = count(max_depth, "max_depth", least=1)

    async def handed_off(self) -> Outcome[Any]:
        caller = current_branch(self.name)
        call = Call(self.name, {"state": self.state}, caller.step.run.secrets)
        return await settle(Step.under(caller, self, call))

    async def perform(self, step: Step) -> Any:
        above = [each.target for each in step.lineage() if isinstance(each.target, Supervisor)]
        if len(above) > (limit := above[-1].max_depth):
            message = (
                f"{self.name} would be level {len(above)} of supervisors, and {limit} are allowed. "
                "Flatten the team, or raise `max_depth=` on the outermost."
            )
            raise Stop("failed", "too_deep", message)
        return self.result(await Team(self, step).work())

    def result(self, value: Any) -> Any:
        return value


class Team:
    """One supervisor at work."""

    def __init__(self, supervisor: Supervisor, step: Step) -> None:
        self._rules, self._step, self._state = supervisor, step, supervisor.state
        self._shared, self._form = parts_of(self._state, step.branch)
        self._shared.supervisors.add(step.id)
        self._watch, self._briefing = Watch(supervisor.max_rounds), Briefing()
        self._max_tasks = supervisor.max_tasks

    async def work(self) -> Any:
        self._watch.restart(await self._mark())
        why: Halt | None = None
        while (value := await self._final_value()) is None:
            if why := why or self._watch.halt():
                await self._halt(why)
                self._watch.restart(await self._mark())
                why = None
            else:
                why = await self._round()
        return value

    async def _final_value(self) -> Any:
        while True:
            now = snapshot(self._state)
            done = await called(self._rules.done, self._state)
            if isinstance(done, BaseOutcome):
                raise UsageError("done= returned an outcome. Have it return True or False.")
            if not done:
                return None
            if snapshot(self._state).version == now.version:  # or it judged a state that is gone
                keys = [key for key in self._form.keys if key not in now.stale]
                revisions = [self._shared.versions.revision(key, now.version) for key in keys]
                self._step.inferred = any(each.basis.inference for each in revisions)
                self._require_fresh(Evidence(self._shared.evidence(it.version) for it in revisions))
                return now.whole()

    def _require_fresh(self, evidence: Evidence) -> None:
        """To call it done is a use of the facts behind its entries."""
        at = self._step.run.clock.datetime()
        for why in judge_age(self._rules.name, as_acted_on(self._step, evidence, at), at):
            raise Stop(why.status, why.reason.code, why.reason.message)

    async def _mark(self) -> Mark:
        secrets, measure = self._step.run.secrets, self._rules.progress
        plain = self._form.plain(snapshot(self._state).whole(), secrets)
        keys = {key: digest(canonical(value)) for key, value in plain.items()}
        if measure is None:
            return Mark(keys)
        progress = Packed(await called(measure, self._state), secrets).plain
        return Mark(keys, digest(canonical(progress)))

    async def _round(self) -> Halt | None:
        caller, briefing = self._step.branch, self._briefing
        version = snapshot(self._state).version
        self._shared.reader(caller).keys = {}
        briefing.round = self._watch.rounds + 1
        self._step.stage = briefing.round, True
        try:
            tasks: list[Task] = await self._rules.plan(self._state, briefing)
        except NotCompleted as error:
            if why := _over_budget([error.outcome]):
                return why
            raise
        self._step.stage = briefing.round, False
        if not tasks:
            return Halt("deadlock", "it is in deadlock. It is not done, and its plan has no task.")
        if len(tasks) > self._max_tasks:
            text = (
                f"its task creation has run away. The plan asks for {len(tasks):,} tasks in one "
                f"round, and `max_tasks` is {self._max_tasks}. None was started."
            )
            if (await self._halt(Halt("runaway", text))).answer is not None:
                return None
            self._max_tasks = min(len(tasks), MOST_TASKS)
            if len(tasks) > MOST_TASKS:
                return None
        round = Round(caller, self._state, version, tasks)
        await round.hand_off(self._rules.workers)
        await round.land()
        briefing.results = round.results
        for key, results in round.conflicts.items():
            await self._resolve(round, key, results)
        round.note_refusals()
        self._watch.note(round.workers, await self._mark())
        return _over_budget([result.outcome for result in round.results])

    async def _resolve(self, round: Round, key: str, results: list[Result]) -> None:
        names = " and ".join(dict.fromkeys(result.worker.name for result in results))
        lack = "its merge failed" if key in self._form.merges else "the state has no `merge=`"
        text = (
            f"there is a conflict over `{key}`. It has {len(results)} results, from {names}, and "
            f"{lack}. Answer with the number of one, or with a patch."
        )
        choices = [
            {"choice": number, "worker": each.worker.name, "value": result_of(each.outcome)}
            for number, each in enumerate(results, 1)
        ]
        about = Packed(choices, self._step.run.secrets).plain
        answer = (await self._halt(Halt("conflict", text), about, len(results))).answer
        chosen = results[int(answer) - 1] if isinstance(answer, int | float) else None
        for result in results:
            if result is not chosen:
                result.outcome = round.set_aside(result, key)
            elif not isinstance(
                landed := await round.write(key, result, snapshot(self._state).version), Completed
            ):
                result.outcome = landed

    async def _halt(self, why: Halt, about: Any = None, choices: int = 0) -> Decision:
        """Wait for a person, and do as they decide."""
        caller, problem = self._step.branch, ""
        keys = self._form.keys if self._rules.takes_patches else ()
        while True:
            shown = why._replace(text=why.text + self._obstacle(why) + problem)
            decision = await halt(caller, shown, keys, about or self._failures(), choices)
            if not isinstance(patch := decision.answer, dict):
                break
            expected = dict.fromkeys(patch, snapshot(self._state).version)
            write = Write(self._shared, self._form, patch, expected, decision.by, inference=False)
            if isinstance(outcome := await write.send(caller), Completed):
                break
            problem = f" (The last answer failed: {outcome.reason})"
        if isinstance(decision.answer, str):
            self._briefing.guidance = decision.answer
        self._watch.allow(decision.rounds)
        return decision

    def _obstacle(self, why: Halt) -> str:
        """A team that gets nowhere because a task keeps failing should say so first."""
        for result in self._briefing.results if why.cause in ("plateau", "round_limit") else ():
            if (outcome := result.outcome).status != "completed":
                said = f"{result.worker.name} was {outcome.status}: {outcome.reason.message}"
                return f" In the last round, {said}"
        return ""

    def _failures(self) -> str | None:
        lines = [
            f"{result.worker.name}: {result.outcome.status}. {result.outcome.reason}"
            for result in self._briefing.results
            if result.outcome.status != "completed"
        ]
        return "\n".join(lines[:_FAILURES_SHOWN]) or None


def _over_budget(outcomes: list[Outcome[Any]]) -> Halt | None:
    for outcome in outcomes:
        for reason in outcome.reason.causes or [outcome.reason]:
            if reason.code == "over_budget":
                return Halt(
                    "budget", f"it is out of budget. {reason.message.partition(' Raise ')[0]}"
                )
    return None
