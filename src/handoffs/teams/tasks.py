"""`hf.Task`: one handoff that a plan asks for, and the keys that its result will rest on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from handoffs.core.errors import UsageError
from handoffs.core.mentions import Mentions
from handoffs.core.outcomes import Completed, Outcome, Stop
from handoffs.core.packing import Packed
from handoffs.runtime.state.shared import Shared
from handoffs.runtime.state.writing import is_inference
from handoffs.runtime.targets import Target, target_of

Workers = Iterable[Any] | Mapping[str, Any]


class Task:
    """Hand these arguments to `target`, a worker or its name, and put the result `into` a key.

    `reads` names the keys that the result rests on, in place of those that the plan read.
    """

    appends = False  # its result is added to the list in its key, and so conflicts with nothing
    handed: tuple[str, ...] = ()  # the keys whose values it is given by handle

    def __init__(
        self,
        target: Any,
        /,
        *args: Any,
        into: str | None = None,
        reads: str | Iterable[str] | None = None,
        **kwargs: Any,
    ) -> None:
        self.target = target if isinstance(target, str) else target_of(target)
        self.args, self.kwargs, self.into = args, kwargs, into
        self.reads = None if reads is None else (reads,) if isinstance(reads, str) else (*reads,)

    def __repr__(self) -> str:
        return f"Task({getattr(self.target, 'name', self.target)}, into={self.into!r})"

    def additions(self, author: str, outcome: Completed[Any], present: list[Any]) -> list[Any]:
        """For a task that `appends`: what its result adds."""
        raise NotImplementedError


def by_name(workers: Workers) -> dict[str, Target[Any]]:
    if isinstance(workers, Mapping):
        return {name: target_of(worker) for name, worker in workers.items()}
    if isinstance(workers, str) or not isinstance(workers, Iterable):
        raise UsageError("workers= takes a list, such as workers=[first, second].")
    named: dict[str, Target[Any]] = {}
    for target in map(target_of, workers):
        if named.setdefault(target.name, target).original is not target.original:
            raise UsageError(f"Two workers are named {target.name}. Give one a `name=`.")
    return named


def worker_for(task: Task, workers: Mapping[str, Target[Any]] | None) -> Target[Any]:
    wanted = task.target
    if isinstance(wanted, str):
        if workers and wanted in workers:
            return workers[wanted]
    elif workers is None or any(each.original is wanted.original for each in workers.values()):
        return wanted
    name = wanted if isinstance(wanted, str) else wanted.name
    message = (
        f"The plan names the worker {name!r:.60}, which this team does not have. It has: "
        f"{', '.join(workers or ['none'])}. Correct the plan, or add it to `workers=`."
    )
    raise Stop("failed", "unknown_worker", message)


def as_drafted(outcome: Outcome[Any]) -> Outcome[Any]:
    """In a team, even a flow's result is an inference if no reading or write backs it."""
    return msgspec.structs.replace(outcome, inference=is_inference(outcome))


class Planned:
    """What a plan read, and so what its tasks rest on."""

    def __init__(self, shared: Shared, version: int, read: Mapping[str, int], tasks: list[Task]):
        self._shared, self._version, self._read = shared, version, dict(read)
        with shared.lock:
            self._values = shared.versions.plain(version)
        self._rewritten = {task.into for task in tasks}

    def given(self, task: Task) -> list[str]:
        """The keys whose values, or parts of them, are among a task's arguments."""
        if task.reads is not None:
            return list(task.reads)
        arguments = Packed([*task.args, *task.kwargs.values()], self._shared.run.secrets).plain
        if task.into and (own := self._values.get(task.into)) in arguments:
            arguments.remove(own)  # another key may hold the same by chance
        mentions = Mentions(arguments)
        return [
            key for key in self._read if key in task.handed or self._values.get(key) in mentions
        ]

    def grounds(self, task: Task, given: list[str]) -> tuple[dict[str, int], list[str]]:
        """The version of each key that its result rests on, and which of them are tentative."""
        rests_on = {key: self._read.get(key, self._version) for key in given}
        if task.reads is not None:
            return rests_on, []
        versions, tentative = self._shared.versions, []
        known = versions.grounds(filter(None, [task.into]))
        for key, seen in self._read.items():
            unwritten = versions.revision(key, seen).version == 0
            independent = key in self._rewritten and key not in known
            if not (key in given or independent or (unwritten and not self._values.get(key))):
                rests_on[key] = seen
                tentative += [key] * unwritten
        return rests_on, tentative
