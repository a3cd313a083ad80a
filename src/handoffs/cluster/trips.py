"""Posting a visit, following it to its end or recalling it, and taking in its records."""

from __future__ import annotations

import asyncio
import os
from typing import TYPE_CHECKING, NoReturn

from msgspec.structs import replace

from handoffs.cluster import visits
from handoffs.cluster.visits import Grant, Order, Visit
from handoffs.core.errors import LedgerError
from handoffs.core.inbox import InboxItem
from handoffs.runtime.branches import detached
from handoffs.runtime.steps import Closed, Step

if TYPE_CHECKING:
    from handoffs.cluster.away import Away

_FIRST_POLL_S = 0.01
_LONGEST_POLL_S = 0.1
_LONGEST_PAUSE_S = 30.0
_POLLS_A_SECOND = 200  # for all of one run's visits together


class Trip:
    """The visits to one recorded step, on behalf of a live one."""

    _visit: Visit | None = None
    _items: list[InboxItem]
    _pause_s = 0.0  # before the next visit, since whatever lost the last may lose that too
    _recalling: asyncio.Task[None] | None = None

    def __init__(self, away: Away, step: Step, id: str, queue: str) -> None:
        self._away, self._run, self._step, self._id, self._queue = away, away.run, step, id, queue

    async def visit(self, order: Order) -> Visit:
        """Post a visit, and return it when it is over and its records are taken in."""
        away, run = self._away, self._run
        await run.clock.sleep(self._pause_s)
        if self._step.closed or run.history.cancel:
            await self._stand_by()
        ids = (*(away.part_of.ids if away.part_of else ()), os.urandom(8).hex())
        self._visit = visit = Visit(run.id, self._id, ids, run.fence, self._queue, order, "posted")
        for step in self._step.lineage():
            away.trips[step].add(self)
        try:
            await run.commit([], [visit.put()])
            with away.without_slot():
                visit = await self._follow(visit)
            if visit.state == "lost":  # it may only be paused
                await run.commit([], [visit.recall()])
            await self._catch_up()
        except LedgerError as error:
            run.stop(error)
        if self._recalling or self._step.closed:
            await self._stand_by()
        self._come_home()
        self._pause_s = min(self._pause_s * 2 + 0.1, _LONGEST_PAUSE_S) * (visit.state == "lost")
        return visit

    async def _follow(self, posted: Visit) -> Visit:
        away, run = self._away, self._run
        pause_s, remind_at = _FIRST_POLL_S, 0.0
        while not self._recalling:
            if run.loop.time() > remind_at:  # again and again, in case Temporal has lost it
                remind_at = run.loop.time() + await away.runner.announce(posted)
            await asyncio.sleep(max(pause_s, len(away.trips.get(run.root, ())) / _POLLS_A_SECOND))
            pause_s = min(pause_s * 1.5, _LONGEST_POLL_S)
            visit, version = await visits.load(run.ledger.store, run.id, self._id)
            if visit and visit.id == posted.id and visit.state in ("ended", "parked", "lost"):
                return visit
            if visit and visit.state == "asking" and not self._recalling:
                answered = replace(visit, state="taken", grant=await self._grant(visit))
                await run.commit([], [answered.put(version)])
                pause_s = _FIRST_POLL_S
        return posted

    async def _grant(self, visit: Visit) -> Grant:
        return Grant()

    async def _stand_by(self) -> NoReturn:
        """Its step is about to close, which ends this task."""
        if not self._step.closed:
            await asyncio.Event().wait()
        raise Closed(f"{self._step.target.name} has ended.")

    def recall(self) -> asyncio.Task[None]:
        async def recall() -> None:
            assert self._visit
            try:
                await self._run.commit([], [self._visit.recall(), self._visit.erase()])
                await self._catch_up()
            except LedgerError as error:
                self._run.stop(error)
            finally:
                self._come_home()

        self._recalling = self._recalling or detached(recall())
        return self._recalling

    def _come_home(self) -> None:
        trips = self._away.trips
        for step in self._step.lineage():
            trips[step].discard(self)
            if not trips[step]:
                del trips[step]

    async def _catch_up(self) -> None:
        await self._away.mirror.catch_up(self._run.ledger)
        # A decision on a request that the run does not know yet would be passed over.
        async with self._run.reading_news:
            if self._away.mirror.position < self._run.history.position:
                await self._away.mirror.catch_up(self._run.ledger)
            if not self._step.closed:
                self._take_in()

    def _take_in(self) -> None:
        run = self._run
        self._items = self._away.mirror.graft(self._id, run.history)
        for log in run.history.steps[self._id].walk():
            run.effects.recorded.update(each.id for each in (log.effect, *log.effects) if each)
        for item in self._items:
            run.inbox.notify(item.id)
            if item.kind == "unknown" and item.state == "open" and item.effect:
                run.effects.handed_over.add(item.effect)
