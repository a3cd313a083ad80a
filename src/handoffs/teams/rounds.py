"""One round: its tasks are handed off together, and their results land in the plan's order."""

from __future__ import annotations

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec

from handoffs.core.outcomes import Completed, Outcome, Reason, Rejected
from handoffs.runtime.branches import Branch
from handoffs.runtime.calls import settle
from handoffs.runtime.effects import repeats
from handoffs.runtime.state.state import State, parts_of, placeholders, snapshot
from handoffs.runtime.state.writing import Write
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Target
from handoffs.teams.tasks import Planned, Task, as_drafted, worker_for

_BEFORE_ANY_VERSION = -1


@dataclasses.dataclass
class Result:
    """A task and its outcome. If its value could not land, the outcome says why."""

    task: Task
    worker: Target[Any]
    given: list[str]
    outcome: Outcome[Any]


class Round:
    def __init__(self, caller: Branch, state: State[Any], version: int, tasks: list[Task]) -> None:
        self._caller, self._state, self._version, self._tasks = caller, state, version, tasks
        self._shared, self._form = parts_of(state, caller)
        self.results: list[Result] = []
        self.conflicts: dict[str, list[Result]] = {}  # by key: the results that wait for a choice

    async def hand_off(self, workers: Mapping[str, Target[Any]] | None) -> None:
        """Nothing starts unless every task can."""
        run, shared, tasks = self._caller.step.run, self._shared, self._tasks
        targets = [worker_for(task, workers) for task in tasks]
        calls = []
        for task, target in zip(tasks, targets, strict=True):
            self._form.check_keys(filter(None, [task.into, *(task.reads or ())]), repr(task))
            calls.append(target.bind(task.args, dict(task.kwargs), run.secrets, run.deps))
        self._planned = Planned(shared, self._version, shared.reader(self._caller).keys, tasks)
        given = [self._planned.given(task) for task in tasks]
        steps = []
        for target, call, keys in zip(targets, calls, given, strict=True):
            written = {shared.versions.revision(key, self._version).version for key in keys}
            call.outcomes += [shared.carrier(each) for each in sorted(written) if each]
            steps.append(Step.under(self._caller, target, call))
        outcomes = await asyncio.gather(*map(settle, steps))
        self.results = list(map(Result, tasks, targets, given, map(as_drafted, outcomes)))
        self._handoffs = list(zip(steps, outcomes, strict=True))

    def note_refusals(self) -> None:
        """For its writes, a task whose result was turned down did not complete. One that
        was only overtaken did, and to do it for the new version is a new job."""
        for (step, outcome), result in zip(self._handoffs, self.results, strict=True):
            if outcome.status == "completed" and result.outcome.status == "rejected":
                refusal = msgspec.structs.replace(result.outcome, effects=outcome.effects)
                repeats.note_try(step, refusal)
                repeats.note_outcome(step, refusal)

    async def land(self) -> None:
        ready: dict[str, list[Result]] = {}
        for result in self.results:
            if result.task.into and isinstance(result.outcome, Completed):
                ready.setdefault(result.task.into, []).append(result)
        for key, results in ready.items():
            if results[0].task.appends:
                for result in results:
                    await self._append(key, result)
            elif len(results) > 1 and key not in self._form.merges:
                self.conflicts[key] = results
            else:
                await self._merge(key, results)

    async def _merge(self, key: str, results: list[Result]) -> None:
        expected = self._version
        for result in results:
            landed = await self.write(key, result, expected)
            if landed.reason.code == "conflict":
                self.conflicts[key] = [
                    each for each in results if each.outcome.status == "completed"
                ]
            elif isinstance(landed, Completed):
                expected = _BEFORE_ANY_VERSION  # so that the next is merged, whatever this changed
            else:
                result.outcome = landed

    async def write(self, key: str, result: Result, expected: int) -> Outcome[int]:
        shared = self._shared
        rests_on, tentative = self._planned.grounds(result.task, result.given)
        if result.task.reads is None:
            read = shared.reads_of(result.outcome.id.rpartition("/")[2])
            tentative = [each for each in tentative if each not in read]
            rests_on, tentative = rests_on | read, tentative + placeholders(shared, read)
        patch, by = {key: result.outcome}, result.worker.name
        write = Write(shared, self._form, patch, {key: expected}, by, rests_on, tentative)
        if self._form.has_validated(result.worker.output.annotation, key):
            write.validated = [key]
        return await write.send(self._caller)

    async def _append(self, key: str, result: Result) -> None:
        assert isinstance(result.outcome, Completed)
        now, by = snapshot(self._state), result.worker.name
        present, entry = now.read(key), now.entry(key)
        if added := result.task.additions(by, result.outcome, present):
            inference = entry.inference or result.outcome.inference
            longer = msgspec.structs.replace(
                result.outcome, value=[*present, *added], inference=inference
            )
            write = Write(self._shared, self._form, {key: longer}, {key: now.version}, by)
            write.grounds = [self._shared.carrier(entry.version)]
            if not isinstance(landed := await write.send(self._caller), Completed):
                result.outcome = landed

    @staticmethod
    def set_aside(result: Result, key: str) -> Outcome[Any]:
        message = f"The result of {result.worker.name} was not chosen for `{key}`. Plan again."
        return Rejected(id=result.outcome.id, reason=Reason("conflict", message))

    @property
    def workers(self) -> str:
        counts = Counter(result.worker.name for result in self.results)
        return " + ".join(name if n == 1 else f"{name} x{n}" for name, n in counts.items())
