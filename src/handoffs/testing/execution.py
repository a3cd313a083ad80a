"""One execution of a flow under test, in a forked process that may kill itself at a crash point.

Only SIGKILL stops every thread, skips every `finally`, drops every lock and forgets every global.
It also leaves the next execution real proof that the sender is dead.
"""

from __future__ import annotations

import asyncio
import dataclasses
import inspect
import multiprocessing
import os
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from handoffs.core.errors import HandoffsError, UsageError
from handoffs.core.inbox import InboxItem
from handoffs.core.outcomes import result_of
from handoffs.ledger.sqlite import SqliteStore
from handoffs.ledger.store import Verdict, Write
from handoffs.runtime.clock import Clock
from handoffs.runtime.effects.declaring import Compensation, EffectTarget
from handoffs.runtime.runtime import Runtime
from handoffs.runtime.steps import Step
from handoffs.testing.journal import Journal

RUN_ID = "crash-test"
NO_ANSWER: Any = object()
# Not zero, so that work which a sleep is there to wait for still gets done.
_LONGEST_SLEEP_S = 0.005
_LEASE_S = 1e9  # never renewed, since a renewal would shift the numbers of later commits
_POLL_S = 0.002


@dataclasses.dataclass
class Job:
    """A call of a flow, and how a person would decide what it asks."""

    flow: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    deps: Any
    approve: Any
    answer: Any


class Point(msgspec.Struct, frozen=True):
    name: str
    about: str


class Returned(msgspec.Struct, frozen=True):
    """An effect's function returned, so as far as anyone knows it wrote."""

    effect: str
    action: str
    call: str
    idempotent: bool


class Skipped(msgspec.Struct, frozen=True):
    total_s: float


class Ending(msgspec.Struct, frozen=True):
    """Where an execution that was not killed left its run. `error`: it could not get there."""

    status: str = ""
    reason: str = ""
    value: str = ""
    unknown: tuple[str, ...] = ()
    diverged: tuple[str, ...] = ()
    error: str = ""


Event = Point | Returned | Skipped | Ending


async def called(function: Callable[..., Any], *args: Any) -> Any:
    """Call a test's function, plain or async, on this thread, where its connections belong."""
    result = function(*args)
    return await result if inspect.isawaitable(result) else result


async def execute(
    job: Job, ledger: Path, events: Journal[Event], crash_at: str | None, limit_s: float
) -> Ending | None:
    """Start or resume the run in a new process. None if that was killed at `crash_at`."""
    process = multiprocessing.get_context("fork").Process(
        target=lambda: _Execution(job, events, crash_at).main(ledger)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # pytest's plugins keep threads
        process.start()
    deadline = time.monotonic() + limit_s
    try:
        while (code := process.exitcode) is None:
            if time.monotonic() > deadline:
                advice = "If it only needs longer, raise `crashes.timeout`."
                return Ending(error=f"The run did not end within {limit_s:g} s. {advice}")
            await asyncio.sleep(_POLL_S)
    finally:
        process.kill()
        process.join()
        process.close()
    seen = list(events)
    if crash_at and any(isinstance(each, Point) and each.name == crash_at for each in seen):
        return None
    endings = (each for each in seen if isinstance(each, Ending))
    return next(endings, Ending(error=f"The run's process died by itself, with exit code {code}."))


class _SkippingClock(Clock):
    """Sleeps end almost at once and move the time on. Time-outs still take real time."""

    def __init__(self, events: Journal[Event]) -> None:
        self._events = events
        self._ahead_s = max((e.total_s for e in events if isinstance(e, Skipped)), default=0.0)

    def now(self) -> float:
        return time.time() + self._ahead_s

    async def sleep(self, delay_s: float) -> None:
        due = self.now() + delay_s
        await super().sleep(min(delay_s, _LONGEST_SLEEP_S))
        if (left_s := due - self.now()) > 0:
            self._ahead_s += left_s
            self._events.append(Skipped(self._ahead_s))


class _Store(SqliteStore):
    execution: _Execution

    def prepare(self) -> None:
        super().prepare()
        # A kill loses nothing unsynced, and a slow disk would change which writes share a commit.
        self._db.execute("PRAGMA synchronous = OFF")

    async def commit(self, writes: Sequence[Write]) -> list[Verdict]:
        name, about = self.execution.numbered("commit"), _contents(writes)
        self.execution.reach(f"before-{name}", f"just before the ledger stored {about}")
        verdicts = await super().commit(writes)
        self.execution.reach(f"after-{name}", f"just after the ledger stored {about}")
        return verdicts


def _contents(writes: Sequence[Write]) -> str:
    parts = []
    for write in writes:
        for _, kind, body in write.records:
            record = msgspec.json.decode(body)
            if kind == "moved":
                parts.append(f"{record['effect']['name']} as {record['effect']['state']}")
            elif kind == "ended":
                parts.append(f"the end of {record.get('start', {}).get('name', 'a step')}")
            elif kind == "opened":
                parts.append(f"the start of {record['start']['name']}")
            else:
                parts.append(f"a record of the kind {kind}")
        if write.row:
            parts.append(f"the run as {write.row.status}")
    return ", ".join(list(dict.fromkeys(parts))[:4]) or "its own bookkeeping"


class _Execution:
    """All of this runs in the forked process, so what it patches stays there."""

    def __init__(self, job: Job, events: Journal[Event], crash_at: str | None) -> None:
        self._job, self._events, self._crash_at = job, events, crash_at
        self._counts: Counter[str] = Counter()

    def main(self, ledger: Path) -> NoReturn:
        for kind in (EffectTarget, Compensation):
            kind.write = self._around(kind.write)  # type: ignore[method-assign]
        try:
            self._events.append(asyncio.run(self._finish(ledger)))
        except HandoffsError as error:
            self._events.append(Ending(error=str(error)))
        except BaseException:
            self._events.append(Ending(error=traceback.format_exc()))
        sys.stdout.flush()
        os._exit(0)

    def numbered(self, name: str) -> str:
        self._counts[name] += 1
        return f"{name}-{self._counts[name]}"

    def reach(self, name: str, about: str) -> None:
        self._events.append(Point(name, about))
        if name == self._crash_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def _around(self, write: Callable[[Any, Step], Awaitable[Any]]) -> Any:
        async def watched(target: EffectTarget[Any], step: Step) -> Any:
            assert step.effect
            effect, name = step.effect, self.numbered(f"effect-{target.name}")
            self.reach(f"before-{name}", f"just before {effect.action} was called")
            try:
                result = await write(target, step)
                if not target.contained:
                    returned = Returned(effect.id, effect.action, effect.call, target.idempotent)
                    self._events.append(returned)
                return result
            finally:
                self.reach(f"after-{name}", f"just after {effect.action}, before its record")

        return watched

    async def _finish(self, ledger: Path) -> Ending:
        job, store = self._job, await _Store.open(ledger)
        store.execution = self
        clock = _SkippingClock(self._events)
        async with Runtime(store, deps=job.deps, clock=clock, lease=_LEASE_S) as runtime:
            while True:
                entry = runtime.entry(job.flow, job.args, job.kwargs)
                outcome = await runtime.finish(RUN_ID, entry)
                items = await runtime.inbox()
                unknown = tuple(item.text for item in items if item.kind == "unknown")
                if not unknown and outcome.reason.code == "effect_unknown":
                    unknown = (str(outcome.reason),)  # a contained effect has no item
                diverged = tuple(item.text for item in items if item.kind == "diverged")
                # Saying yes to anything now could be allowing the very duplicate under test.
                if unknown or diverged or not items or outcome.status != "input_required":
                    value = repr(result_of(outcome))
                    return Ending(outcome.status, str(outcome.reason), value, unknown, diverged)
                for item in items:
                    await self._decide(runtime, item)

    async def _decide(self, runtime: Runtime, item: InboxItem) -> None:
        policy = self._job.answer if item.kind == "question" else self._job.approve
        if policy is NO_ANSWER:
            raise UsageError(f"The flow asks {item.text!r}. Set `crashes.decide(answer=...)`.")
        decision = await called(policy, item) if callable(policy) else policy
        if item.kind == "question":
            await runtime.answer(item.id, decision, by="the test")
        elif decision is True:
            await runtime.approve(item.id, by="the test")
        elif decision is False:
            await runtime.deny(item.id, by="the test")
        else:
            raise UsageError(f"approve= gave {decision!r} for {item.text!r}. Give True or False.")
