"""Giving recorded outcomes back in the order they first came, so that races end the same way."""

from __future__ import annotations

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterable

from handoffs.ledger.history import History, StepLog
from handoffs.ledger.records import ROOT
from handoffs.runtime.branches import detached

# Turns of the event loop in which one result reaches whoever waits for it, through any
# reasonable nesting of tasks, before another branch gets its own.
_SETTLING_TURNS = 10
# How long, in all, one step's replay waits for branches that are slow to ask for their results.
_PATIENCE_S = 2.0
_LEAST_WAIT_S = 0.05

# Other steps may carry old facts too, but doing them again would repeat a change.
_READERS = ("source", "worker", "flow")
REOPENABLE = ("unknown", "failed", "stale")


async def let_tasks_settle() -> None:
    for _ in range(_SETTLING_TURNS):
        await asyncio.sleep(0)


class ReplayOrder:
    """The recorded outcomes of one step's children."""

    def __init__(self, logs: Iterable[StepLog]) -> None:
        ends = [(log.end.tick, log) for log in logs if log.end and not log.end.abandoned]
        self._due = OrderedDict((log.id, log) for _, log in sorted(ends, key=lambda end: end[0]))
        self._asked: OrderedDict[str, tuple[object, Callable[[], None]]] = OrderedDict()
        self._arrival = asyncio.Event()
        self._patience_s = _PATIENCE_S
        self._last_asker: object = None
        self._releasing: asyncio.Task[None] | None = None

    @property
    def is_releasing(self) -> bool:
        return self._releasing is not None

    def forget(self, id: str) -> None:
        self._due.pop(id, None)

    def in_turn(self, id: str, asker: object, release: Callable[[], None]) -> None:
        """Call `release` once the steps that ended before this one have had their turn."""
        self._asked[id] = asker, release
        self._arrival.set()
        if self._releasing is None:
            self._releasing = detached(self._release_all())

    async def _release_all(self) -> None:
        while self._asked:
            asker, release = self._asked.pop(await self._next())
            if self._last_asker not in (None, asker):
                await let_tasks_settle()
            self._last_asker = asker
            release()
        self._releasing = None

    async def _next(self) -> str:
        if self._due and next(iter(self._due)) not in self._asked:
            await self._wait_for_first()
        waiting = next((id for id in self._asked if id in self._due), None)
        if waiting is None:
            return next(iter(self._asked))
        while True:  # whatever is skipped here was not asked for: the code has changed
            id, _ = self._due.popitem(last=False)
            if id in self._asked:
                return id

    async def _wait_for_first(self) -> None:
        # The branch that is behind needs no longer than the one that is ahead once took.
        ahead = self._due.get(next(iter(self._asked)))
        if ahead is None or ahead.end is None:
            return
        await let_tasks_settle()
        loop = asyncio.get_running_loop()
        began = loop.time()
        limit_s = min(ahead.end.at - ahead.start.at + _LEAST_WAIT_S, self._patience_s)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limit_s):
                while self._due and next(iter(self._due)) not in self._asked:
                    self._arrival.clear()
                    await self._arrival.wait()
        self._patience_s -= loop.time() - began


def _last_starts(parent: StepLog) -> Callable[[str], int]:
    """For a branch: when a step was last begun by code that could have seen its outcomes.

    That is the branch itself, those that it was forked from, and any that was forked later.
    """
    by_branch: dict[str, int] = {}
    for child in parent.children:
        by_branch[child.start.branch] = max(child.start.tick, by_branch.get(child.start.branch, 0))
    last_fork = max((child.start.forked for child in parent.children), default=0)

    def last_start(branch: str) -> int:
        ends = (place + 1 for place, char in enumerate(branch) if char == "/")
        return max(last_fork, *(by_branch.get(branch[:end], 0) for end in (0, *ends)))

    return last_start


def _was_settled_since(step: StepLog, history: History) -> bool:
    doubted = [each.id for each in step.effects if each.lowers]
    is_seen = step.end and not step.end.abandoned and step.end.reason.code == "effect_unknown"
    return bool(is_seen and doubted) and not any(history.effects[id].lowers for id in doubted)


def steps_to_reopen(history: History) -> list[str]:
    """What continuing a run tries again: each bad end that nothing was built on.

    In a run that has not ended, those are only the ends of writes that have since been settled.
    """
    root = history.root
    if root.end and root.end.status not in REOPENABLE:
        return []
    reopened, stack = [ROOT] if root.end else [], [root] if root.end or history.effects else []
    while stack:
        parent = stack.pop()
        last_start = _last_starts(parent)
        end = parent.end
        # A worker that went stale having written nothing can safely be given new readings.
        reads_anew = parent.start.kind == "worker" and not parent.effects
        for child in parent.children:
            if child.end is None:
                stack += [child] if end is None else []
                continue
            unseen = child.end.tick > last_start(child.start.branch)
            may_read = end and end.status == "stale" and child.start.kind in _READERS
            aged = may_read and end and child.evidence.fresh_until < end.at
            bad = child.end.status in (*REOPENABLE, "canceled")
            bad = bad and (end is not None or _was_settled_since(child, history))
            if (aged and (unseen or reads_anew)) or (bad and unseen):
                reopened.append(child.id)
                stack.append(child)
    return reopened
