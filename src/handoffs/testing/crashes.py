"""What the `crashes` fixture gives a test."""

from __future__ import annotations

import asyncio
import dataclasses
import importlib
import os
import shlex
import shutil
import tempfile
import textwrap
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any, NoReturn

import pytest

from handoffs.core.errors import UsageError
from handoffs.runtime.targets import target_of
from handoffs.testing.execution import (
    NO_ANSWER,
    RUN_ID,
    Event,
    Job,
    Point,
    Returned,
    called,
    execute,
)
from handoffs.testing.journal import Journal
from handoffs.testing.judging import Judge, Trial

_TOLD_IN_FULL = 3
# The runtime loads these on first use, which would be once in every process.
_PRELOADED = ("psutil", "jsonschema", "pydantic.type_adapter", "handoffs.core.claims")


@dataclasses.dataclass(frozen=True)
class CrashReport:
    """`points` were all tried. At those in `unknown`, a person would have to resolve a write."""

    status: str
    points: tuple[str, ...]
    unknown: dict[str, str]


@dataclasses.dataclass(frozen=True)
class _Watched:
    writes: Callable[[], Any]
    reset: Callable[[], Any]


class Crashes:
    """Kills a flow at each crash point in turn, resumes it, and fails the test on a fault."""

    timeout = 60.0  # seconds for one execution

    def __init__(self, folder: Path, only: str | None, command: str) -> None:
        if not hasattr(os, "fork"):
            pytest.skip("The crashes fixture needs os.fork. Run it on Linux, macOS or WSL.")
        self.unawaited = 0
        self._folder, self._only, self._command = folder, only, command
        self._watched: dict[str, _Watched] = {}
        self._approve: Any = True
        self._answer = NO_ANSWER

    def watch(
        self, writes: Callable[[], Any], *, reset: Callable[[], Any], name: str | None = None
    ) -> None:
        """Judge by a real destination. `writes` lists what it holds, one item for each write,
        and `reset` restores it before each trial. Either may be async."""
        if not callable(writes) or not callable(reset):
            raise UsageError("watch takes two functions: `crashes.watch(db.rows, reset=db.clear)`.")
        name = name or "the destination"
        if name in self._watched:
            name = f"{name} {len(self._watched) + 1}"
        self._watched[name] = _Watched(writes, reset)

    def destination(self, name: str | None = None) -> Journal[Any]:
        """A stand-in for a real destination: a list that survives crashes, already watched."""
        journal: Journal[Any] = Journal(self._folder / f"destination-{len(self._watched)}")
        self.watch(lambda: journal, reset=journal.clear, name=name)
        return journal

    def decide(self, *, approve: Any = True, answer: Any = NO_ANSWER) -> None:
        """Stand in for the person. Each is a value, or a function of the `hf.InboxItem`."""
        self._approve, self._answer = approve, answer

    def run(
        self, flow: Any, /, *args: Any, deps: Any = None, **kwargs: Any
    ) -> Coroutine[Any, Any, CrashReport]:
        """Try every crash point of `flow(*args, **kwargs)`. Await it."""
        target_of(flow)
        self.unawaited += 1
        return self._run(Job(flow, args, kwargs, deps, self._approve, self._answer))

    def run_sync(self, flow: Any, /, *args: Any, **kwargs: Any) -> CrashReport:
        """`run`, for a test that has no event loop."""
        __tracebackhide__ = True
        if asyncio._get_running_loop():
            raise UsageError("An event loop is already running here. Use `await crashes.run(...)`.")
        return asyncio.run(self.run(flow, *args, **kwargs))

    async def _run(self, job: Job) -> CrashReport:
        self.unawaited -= 1
        for module in _PRELOADED:
            importlib.import_module(module)
        clean, again = await self._clean_trial(job), await self._clean_trial(job)
        judge = Judge(clean, again, resets=bool(self._watched))
        tried, unknown, failures = [], {}, {}
        for name in self._points(clean, again):
            trial = await self._trial(job, name)
            # Concurrent steps share commits by chance, so a run may end short of the last ones.
            if point := next((each for each in trial.points if each.name == name), None):
                tried.append(name)
                if trial.ending.unknown:
                    unknown[name] = " ".join(trial.ending.unknown)
            if faults := judge.faults(trial):
                failures[name] = self._tell(point or Point(name, "never reached"), trial, faults)
            else:
                shutil.rmtree(trial.ledger.parent)
        if failures:
            names, flow = list(failures), target_of(job.flow).name
            parts = [f"{flow} went wrong at {len(names)} of {len(tried)} crash points."]
            parts += [failures[name] for name in names[:_TOLD_IN_FULL]]
            if rest := names[_TOLD_IN_FULL:]:
                parts.append(f"It also went wrong at: {', '.join(rest)}")
            _fail("\n\n".join(parts))
        return CrashReport(clean.ending.status, tuple(tried), unknown)

    def _points(self, *trials: Trial) -> list[str]:
        names = list(dict.fromkeys(point.name for trial in trials for point in trial.points))
        if self._only and self._only not in names:
            _fail(f"This flow has no crash point {self._only}. It has: {', '.join(names)}")
        return [self._only] if self._only else names

    def _tell(self, point: Point, trial: Trial, faults: list[str]) -> str:
        lines = [
            *faults,
            f"Run only this point: {self._command} --crash-at {shlex.quote(point.name)}",
            f"See the run: handoffs show {RUN_ID} --ledger {shlex.quote(str(trial.ledger))}",
        ]
        return f"Killed at {point.name}, {point.about}:\n" + textwrap.indent("\n".join(lines), "  ")

    async def _clean_trial(self, job: Job) -> Trial:
        """A run with no crash. If that does not work, crashing it would prove nothing."""
        trial = await self._trial(job, None)
        ending = trial.ending
        if ending.error:
            _fail(f"The flow cannot be run, even with no crash. {ending.error}")
        if ending.diverged:
            _fail(f"The flow diverges when it resumes, even with no crash. {ending.diverged[0]}")
        if ending.unknown or ending.status in ("failed", "unknown"):
            _fail(f"The flow ends {ending.status}, even with no crash. {ending.reason}")
        if trial.returned and trial.held and not any(trial.held.values()):
            _fail(
                f"{trial.returned[0].action} was called, but no watched destination shows a write. "
                "The flow runs in a process of its own, so a list or a mock in memory stays empty. "
                "Write to a file, a database or a server, or to `crashes.destination()`."
            )
        return trial

    async def _trial(self, job: Job, crash_at: str | None) -> Trial:
        for watched in self._watched.values():
            await called(watched.reset)
        before = await self._held()
        folder = Path(tempfile.mkdtemp(prefix="trial-", dir=self._folder))
        ledger = folder / "ledger.db"
        events: Journal[Event] = Journal(folder / "events")
        while (ending := await execute(job, ledger, events, crash_at, self.timeout)) is None:
            crash_at = None
        seen = list(events)
        return Trial(
            ledger,
            ending,
            [each for each in seen if isinstance(each, Point)],
            [each for each in seen if isinstance(each, Returned)],
            {name: held - before[name] for name, held in (await self._held()).items()},
        )

    async def _held(self) -> dict[str, Counter[str]]:
        held = {}
        for name, watched in self._watched.items():
            writes = await called(watched.writes)
            if isinstance(writes, str | bytes) or not hasattr(writes, "__iter__"):
                raise UsageError(f"{name} is said to hold {writes!r:.60}. Give a list of writes.")
            held[name] = Counter(
                map(repr, writes.items() if isinstance(writes, Mapping) else writes)
            )
        return held


def _fail(message: str) -> NoReturn:
    pytest.fail(message, pytrace=False)
