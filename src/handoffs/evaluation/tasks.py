"""The tasks that workers were handed, read from a ledger one run at a time."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterator
from typing import TypeAlias

import msgspec

from handoffs.core.outcomes import NO_USAGE, Usage
from handoffs.ledger.history import History, StepLog, next_attempt
from handoffs.ledger.ledger import Ledger
from handoffs.ledger.paging import each_run
from handoffs.ledger.records import Asked, Ended, Record, Reopened

Span: TypeAlias = tuple[float, float]

_WAITS = ("question", "sleep")


class Selection(msgspec.Struct, kw_only=True):
    """Which tasks count. `since` and `until` are Unix time, and judge when a task began."""

    worker: str | None = None
    flow: str | None = None
    model: str | None = None
    variant: str | None = None
    since: float = -math.inf
    until: float = math.inf

    def takes(self, task: Task) -> bool:
        start = task.attempts[0].start
        return (
            self.worker in (None, start.name)
            and self.since <= start.at < self.until
            and self.variant in (None, start.variant, start.variant.partition(" ")[0])
            and (self.model is None or self.model in task.models)
        )


class Timeline(History):
    """A history that also knows when each step had to wait, and for what."""

    def __init__(self, run: str) -> None:
        super().__init__(run)
        self.asked: defaultdict[str, list[float]] = defaultdict(list)  # by step
        self.lay_ended: defaultdict[str, list[Span]] = defaultdict(list)  # until it was reopened

    def apply(self, record: Record) -> None:
        if isinstance(record, Asked):
            self.asked[record.item.step].append(record.item.asked_at.timestamp())
        elif isinstance(record, Reopened):
            for id in record.steps:
                if end := self.steps[id].end:
                    self.lay_ended[id].append((end.at, record.at))
        super().apply(record)


class Task(msgspec.Struct):
    """One handoff to a worker, with every attempt that its `retries` made."""

    history: Timeline
    attempts: list[StepLog]

    @property
    def id(self) -> str:
        return f"{self.history.run}/{self.attempts[0].id}"

    @property
    def end(self) -> Ended | None:
        return self.attempts[-1].end

    @property
    def models(self) -> list[str]:
        """Those that it called itself."""
        calls = (child.reserved for each in self.attempts for child in each.children)
        return sorted({call.model for call in calls if call})

    @property
    def usage(self) -> Usage:
        return sum((each.end.usage for each in self.attempts if each.end), NO_USAGE)

    @property
    def is_unpriced(self) -> bool:
        """Whether it called a model whose cost is not in its `usage`."""
        calls = (step for step in self.steps() if step.reserved and not step.charged.usd)
        return any(step.reserved and step.reserved.output_rate is None for step in calls)

    def steps(self) -> Iterator[StepLog]:
        return (step for each in self.attempts for step in each.walk())

    def seconds(self, without: Collection[StepLog] = ()) -> float:
        """Its working time: none in which it only slept, waited for a person, or did these."""
        assert self.end
        began, ended = self.attempts[0].start.at, self.end.at
        apart = {step.id for each in without for step in each.walk()}
        idle = [span for each in self.attempts for span in self.history.lay_ended.get(each.id, ())]
        busy = []
        for step in self.steps():
            span = step.start.at, step.end.at if step.end else step.start.at
            if step.id in apart or step.start.kind in _WAITS:
                idle.append(span)
            elif step.id in self.history.asked:
                idle += _waits_at_the_door(step, self.history.asked[step.id])
            elif step.start.kind in ("model", "source") and step.id not in self.history.lay_ended:
                busy.append(span)
        return max(0.0, ended - began - (_covered(idle + busy) - _covered(busy)))


def _waits_at_the_door(step: StepLog, asked: list[float]) -> list[Span]:
    """A decision ends no wait, since the run may be continued long after it. The write does."""
    sent = step.effect.at.timestamp() if step.effect and step.effect.sends else -math.inf
    return [(at, sent if at <= sent else step.end.at) for at in asked if step.end]


def _covered(spans: list[Span]) -> float:
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def tasks_in(history: Timeline) -> Iterator[Task]:
    for step in history.steps.values():
        if step.start.kind == "worker" and step.start.attempt == 1:
            attempts = [step]
            while again := history.steps.get(next_attempt(attempts[-1].id)):
                attempts.append(again)
            yield Task(history, attempts)


async def recorded_tasks(ledger: Ledger, selection: Selection) -> AsyncIterator[Task]:
    """The newest run's first."""
    async for row in each_run(ledger.store, flow=selection.flow or ""):
        is_over = row.owner is None and row.updated < selection.since
        if row.status != "pruned" and row.created < selection.until and not is_over:
            await (history := Timeline(row.id)).catch_up(ledger)
            for task in filter(selection.takes, tasks_in(history)):
                yield task
