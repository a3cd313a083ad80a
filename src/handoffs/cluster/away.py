"""The owner's side of steps on queues: sending one away, taking in what it did, recalling it.

To the owner, a guest's work is like an earlier execution of the step: it is read from the records.
A step with a guest at or below it closes only once that guest is recalled and its records are
read, so an outcome lists every write that was made for it, and none can follow.
"""

from __future__ import annotations

import asyncio
import functools
import os
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec.structs import replace

from handoffs.cluster import orders, visits
from handoffs.cluster.allowances import Share
from handoffs.cluster.mirrors import Mirror
from handoffs.cluster.visits import Grant, Order, Visit
from handoffs.core.effects import UNWRITTEN
from handoffs.core.errors import LedgerError, UsageError
from handoffs.core.facts import Fact
from handoffs.core.outcomes import Cause, Completed
from handoffs.ledger.records import Ended
from handoffs.ledger.store import Write
from handoffs.runtime import alarms
from handoffs.runtime.branches import detached
from handoffs.runtime.budgets import EXTENDABLE, used_below
from handoffs.runtime.durable import Note
from handoffs.runtime.effects.declaring import EffectTarget
from handoffs.runtime.effects.divergence import wait_for_replay
from handoffs.runtime.effects.recheck import Recheck
from handoffs.runtime.results import Verdict
from handoffs.runtime.runs import Run
from handoffs.runtime.steps import Closed, Step
from handoffs.runtime.tally import Tally
from handoffs.runtime.targets import Target

if TYPE_CHECKING:
    from handoffs.cluster.runner import Runner

_FIRST_POLL_S = 0.01
_LONGEST_POLL_S = 0.1
_LONGEST_PAUSE_S = 30.0
_POLLS_A_SECOND = 200  # for all of one run's visits together


class Away:
    def __init__(self, runner: Runner, run: Run, part_of: Visit | None = None) -> None:
        self.runner, self.run, self.part_of = runner, run, part_of
        self.trips: defaultdict[Step, set[_Trip]] = defaultdict(set)  # at or below each step
        self._closing: set[asyncio.Task[None]] = set()

    @functools.cached_property
    def mirror(self) -> Mirror:
        return self.runner.mirror_of(self.run.id)

    def stand_in(self, step: Step) -> Target[Any]:
        target = step.target
        here = self.part_of.queue if self.part_of else ""
        if not step.parent or target.queue in ("", here):
            return target
        return Note(
            target.name,
            lambda step: _Handoff(self, step).perform(),
            timeout=None if target.kind == "effect" else target.timeout,
        )

    async def settle(self, effect: str, queue: str) -> None:
        trip = _Trip(self, self.run.root, self.run.effects.steps[effect], queue)
        while (await trip.visit(Order(settles=effect))).state != "ended":
            pass

    async def recall(self, step: Step) -> None:
        while trips := self.trips.get(step):
            await asyncio.wait([trip.recall() for trip in trips])

    def puts_off(self, step: Step, close: Callable[[], None]) -> bool:
        if step not in self.trips:
            return False
        for trip in self.trips[step]:
            trip.recall()

        async def close_later() -> None:
            await self.recall(step)
            close()

        self._closing.add(task := detached(close_later()))
        task.add_done_callback(self._closing.discard)
        return True

    async def closed(self) -> None:
        if self._closing:
            await asyncio.wait(self._closing)


class _Trip:
    """The visits to one recorded step, on behalf of a live one."""

    _visit: Visit | None = None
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


class _Handoff(_Trip):
    """A worker or an effect on a queue, through as many visits as it takes."""

    def __init__(self, away: Away, step: Step) -> None:
        super().__init__(away, step, step.id, step.target.queue)
        self._share = Share(
            step, used_below(step.log) if step.log else dict.fromkeys(EXTENDABLE, 0)
        )

    async def perform(self) -> Verdict:
        step, run = self._step, self._run
        orders.check(step)
        facts = await self._identify_write()
        await wait_for_replay(step, f"{step.target.name} on its queue", only_above=True)
        lineage = self._away.part_of.order.lineage if self._away.part_of else ()
        visit = await self._left_parked() if step.log else None
        while True:
            order = orders.order_for(step, facts, lineage)
            if visit and visit.state == "parked" and visit.order.effects == order.effects:
                await self._wait_out(visit)
                order = orders.order_for(step, facts, lineage)
            step.announce()
            visit = await self.visit(order)
            if visit.end:
                run.ledger.submit(Write(run.id, run.fence, puts=[visit.erase()]), lambda _: None)
                return self._verdict(visit.end)

    async def _identify_write(self) -> list[Fact]:
        """Record which effect a write stands for. Returns the facts that it rests on."""
        step, target = self._step, self._step.target
        if not isinstance(target, EffectTarget):
            return []
        recheck = Recheck(step, target)
        await target.door_for(step)
        assert step.effect
        if not (step.log and step.log.effect):
            step.announce()
            step.run.effects.note(step.id, step.effect)
        return await recheck.facts()

    async def _left_parked(self) -> Visit | None:
        """So that resuming a run does not send out each step that has nothing to do yet."""
        try:
            return (await visits.load(self._run.ledger.store, self._run.id, self._id))[0]
        except LedgerError as error:
            self._run.stop(error)
            await self._stand_by()

    async def _wait_out(self, visit: Visit) -> None:
        step, run = self._step, self._run
        step.items += visit.waits
        if any(run.history.items[id].state != "open" for id in visit.waits):
            return
        for id in visit.waits:
            run.inbox.notify(id)
        if visit.until:
            await alarms.wait(step, run.inbox.watch(visit.waits), visit.until)
        elif visit.waits:
            await run.inbox.wait(step, run.inbox.watch(visit.waits))

    async def _grant(self, visit: Visit) -> Grant:
        assert visit.request
        if visit.request.artifact:
            return Grant(version=await self._run.next_version(visit.request.artifact))
        return await self._share.grant(visit.request)

    def _take_in(self) -> None:
        super()._take_in()
        step = self._step
        step.log = log = self._run.history.steps[step.id]
        step.is_parent, step.unreached = True, {child.id: child for child in log.children}
        step.items = tuple(item.id for item in self._items if item.kind != "unknown")
        if effect := log.effect:
            is_own = (effect.run, effect.step) == (step.run.id, step.id)
            step.effect = replace(effect, reused=not is_own and effect.state not in UNWRITTEN)
        self._share.settle(used_below(log))

    def _verdict(self, end: Ended) -> Verdict:
        """Make the step such that closing it gives the outcome that its guest decided."""
        step, history, value = self._step, self._run.history, None
        if end.value and end.status in ("completed", "partial"):
            if end.value.withheld:
                raise UsageError("Its result holds a secret, which cannot come back from a queue")
            value = step.target.output.reader.read(end.value, history.evidence_of)
        if end.reason.code == "over_budget":
            self._share.ran_out()
        step.tally, step.unreached = _Reported(end), {}
        for id in end.rests_on:
            below = Completed(None, id=f"{history.run}/{id}", evidence=history.steps[id].evidence)
            step.tally.rest_on(below)
        for id, state, reused in end.effects:
            step.tally.effects[id] = replace(history.effects[id], state=state, reused=reused)
        step.usage, step.notes, step.confidence = end.usage, end.notes, end.confidence
        step.inferred, step.backed = end.inference, True
        causes = [] if end.status == "completed" else [Cause(end.status, end.reason)]
        return Verdict(value, end.value, causes, end.checks, end.missing)


class _Reported(Tally):
    def __init__(self, end: Ended) -> None:
        super().__init__("worker")
        self._end = end

    @property
    def done(self) -> tuple[str, ...]:
        return self._end.done

    @property
    def not_done(self) -> tuple[str, ...]:
        return self._end.not_done
