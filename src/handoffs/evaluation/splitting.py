"""`hf.split`: a worker that sends a stable share of its tasks to a candidate."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, overload

from handoffs.core.errors import UsageError
from handoffs.core.payloads import canonical, digest
from handoffs.core.secrets import Secrets
from handoffs.ledger.records import Opened
from handoffs.runtime.endings import start_of
from handoffs.runtime.functions import FunctionTarget
from handoffs.runtime.runs import Run
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call, Target, target_of

T = TypeVar("T")

BASELINE, CANDIDATE = "baseline", "candidate"


@overload
def split(worker: Target[T], candidate: Any, /, *, share: float) -> Target[T]: ...
@overload
def split(worker: Callable[..., Awaitable[T]], candidate: Any, /, *, share: float) -> Target[T]: ...
@overload
def split(worker: Callable[..., T], candidate: Any, /, *, share: float) -> Target[T]: ...
def split(worker: Any, candidate: Any, /, *, share: float) -> Target[Any]:
    """The worker, with `share` of its tasks, from 0 to 1, done by `candidate` in its name.

    A task's `task=`, or else its input, decides its side. Within a run it stays on the side that
    it first took, whatever `share` becomes. `handoffs eval` shows the two side by side.
    """
    baseline, candidate = target_of(worker), target_of(candidate)
    if not isinstance(share, int | float) or not 0 <= share <= 1:
        raise UsageError(f"share is {share!r:.40}. Give a number from 0 to 1, such as 0.1.")
    for each in (baseline, candidate):
        if each.kind != "worker" or each.variant:
            what = "already split" if each.variant else f"a {each.kind}"
            raise UsageError(f"{each.name} is {what}. Give hf.split two plain workers.")
        if each.queue:
            raise UsageError(f"{each.name} is on a queue, whose runners cannot split its tasks.")
    if candidate.output.annotation != baseline.output.annotation:
        raise UsageError(
            f"{candidate.name} does not return what {baseline.name} does. Give both one type."
        )
    for limit in ("timeout", "retries", "budget"):
        if getattr(candidate, limit) not in (None, 0, getattr(baseline, limit)):
            raise UsageError(
                f"The two sides of a split have one `{limit}`, which is {baseline.name}'s. "
                f"Set it there, and not on {candidate.name}."
            )
    if candidate.is_write and candidate.name != baseline.name:
        raise UsageError(
            f"Using {candidate.name} is a write, and writes are guarded by name. "
            f"Name it {baseline.name} too."
        )
    # A copy and no wrapper, so that it is the same step and the same tool as the worker alone.
    router = _Router(baseline, candidate, share)
    both = baseline.changed(
        variant=BASELINE, output=baseline.output, bind=router.bind, begun=router.begun
    )
    both.original = both
    return both


class _Router:
    def __init__(self, baseline: Target[Any], candidate: Target[Any], share: float) -> None:
        self._baseline, self._candidate, self._share = baseline, candidate, share
        # For each run: whether a task, by its name or its input, went to the candidate.
        self._taken: weakref.WeakKeyDictionary[Run, dict[str, bool]] = weakref.WeakKeyDictionary()

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], secrets: Secrets, deps: Any
    ) -> Call:
        call = self._baseline.bind(args, kwargs, secrets, deps)
        if isinstance(self._candidate, FunctionTarget):  # a misfit shows at once, not by chance
            self._for_candidate(call, secrets, deps)
        return call

    def _for_candidate(self, call: Call, secrets: Secrets, deps: Any) -> Call:
        """The same call to the ledger, with its arguments as the candidate takes them."""
        candidate = self._candidate
        if isinstance(candidate, FunctionTarget):
            live = {key: it for key, it in call.live.items() if key in candidate.signature.context}
            own = candidate.rebind(call.inputs | live, secrets, deps)
        else:
            own = candidate.bind((), call.inputs, secrets, deps)
        same = copy.copy(call)
        same.inputs, same.live, same.plain = own.inputs, own.live, own.plain
        return same

    def begun(self, step: Step) -> None:
        if not self._goes_to_candidate(step):
            return self._baseline.begun(step)
        where = step.target.where
        step.call = self._for_candidate(step.call, step.run.secrets, step.run.deps)
        step.target = self._in_place_of(step.target)
        if step.announced and not (step.log and step.log.start.variant == step.target.variant):
            start = start_of(step)  # a run's first step is recorded before it begins
            start.where = where
            step.run.append(Opened(step.id, start))
        return step.target.begun(step)

    def _goes_to_candidate(self, step: Step) -> bool:
        name, task = step.target.name, step.target.task
        taken = self._taken_in(step.run)
        key = step.call.digest if task is None else f"task {task}"
        if step.log and (step.log.end or step.log.children):
            taken[key] = step.log.start.variant.startswith(CANDIDATE)
        elif key not in taken:
            # The share is not in the hash, so raising it only adds to the candidate's tasks.
            drawn = int(digest(canonical([name, key]), 6), 16) / 2**48 < self._share
            taken[key] = taken.get(step.call.digest, drawn)
        return taken[key]

    def _taken_in(self, run: Run) -> dict[str, bool]:
        if run not in self._taken:
            self._taken[run] = taken = {}
            for log in run.history.steps.values():
                start = log.start
                is_ours = (start.kind, start.name) == ("worker", self._baseline.name)
                if is_ours and start.input and (log.end or log.children):
                    call = Call(start.name, start.input.plain(), run.secrets)
                    taken[call.digest] = start.variant.startswith(CANDIDATE)
        return self._taken[run]

    def _in_place_of(self, worker: Target[Any]) -> Target[Any]:
        """The candidate on the caller's terms. The guards know a job by its worker's name."""
        own = self._candidate
        return own.changed(
            name=worker.name,
            variant=CANDIDATE if own.name == worker.name else f"{CANDIDATE} {own.name}",
            checks=tuple(dict.fromkeys(own.checks + worker.checks)),
            timeout=worker.timeout,
            retries=worker.retries,
            budget=worker.budget,
            optional=worker.optional,
            task=worker.task,
            queue=worker.queue,
        )
