"""The owner's side of steps on queues: sending one away, taking in what it did, recalling it.

To the owner, a guest's work is like an earlier execution of the step: it is read from the records.
A step with a guest at or below it closes only once that guest is recalled and its records are
read, so an outcome lists every write that was made for it, and none can follow.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from handoffs.cluster import orders, visits
from handoffs.cluster.allowances import Share
from handoffs.cluster.mirrors import Mirror
from handoffs.cluster.trips import Trip
from handoffs.cluster.visits import Grant, Order, Visit
from handoffs.core.effects import UNWRITTEN
from handoffs.core.errors import LedgerError, UsageError
from handoffs.core.facts import Fact
from handoffs.core.outcomes import Cause, Completed, cause
from handoffs.core.payloads import encode
from handoffs.ledger.history import StepLog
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
from handoffs.runtime.steps import Step
from handoffs.runtime.tally import Tally
from handoffs.runtime.targets import Target

if TYPE_CHECKING:
    from handoffs.cluster.runner import Runner

_CAUSES_KEPT = 20


class Away:
    def __init__(self, runner: Runner, run: Run, part_of: Visit | None = None) -> None:
        self.runner, self.run, self.part_of = runner, run, part_of
        self.trips: defaultdict[Step, set[Trip]] = defaultdict(set)  # at or below each step
        self._closing: set[asyncio.Task[None]] = set()

    @functools.cached_property
    def mirror(self) -> Mirror:
        return self.runner.mirror_of(self.run.id)

    def without_slot(self) -> contextlib.AbstractContextManager[None]:
        if not self.part_of:
            return contextlib.nullcontext()
        return self.runner.slots[self.part_of.queue].given_up(self.part_of.id)

    def sends_to(self, queue: str) -> bool:
        return queue not in ("", self.part_of.queue if self.part_of else "")

    def stand_in(self, step: Step) -> Target[Any]:
        target = step.target
        if not step.parent or not self.sends_to(target.queue):
            return target
        return Note(
            target.name,
            lambda step: _Handoff(self, step).perform(),
            timeout=None if target.kind == "effect" else target.timeout,
        )

    async def settle(self, effect: str, queue: str) -> None:
        trip = Trip(self, self.run.root, self.run.effects.steps[effect], queue)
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


class _Handoff(Trip):
    """A worker or an effect on a queue, through as many visits as it takes."""

    def __init__(self, away: Away, step: Step) -> None:
        super().__init__(away, step, step.id, step.target.queue)
        self._share = Share(
            step, used_below(step.log) if step.log else dict.fromkeys(EXTENDABLE, 0)
        )

    async def perform(self) -> Verdict:
        step, run = self._step, self._run
        try:
            return await self._until_ended()
        finally:
            if step.outcome is not None and not run.history.cancel:  # which ends them all itself
                message = f"It was canceled because {step.target.name} ended before it."
                why = cause("canceled", "parent_ended", message)
                run.end_left_open(list(step.unreached.values()), why)

    async def _until_ended(self) -> Verdict:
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
        if self._recalling:
            step.causes += _known_causes(log)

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


def _known_causes(log: StepLog) -> tuple[Cause, ...]:
    """What a step had tried in vain when it was stopped, which a time-out must not hide."""
    ended = (each for each in log.children if each.end and each.start.input)
    latest = {(each.start.name, encode(each.start.input)): each.end for each in ended}
    failed = [end for end in latest.values() if end and end.status in ("failed", "unknown")]
    return tuple(Cause("partial", end.reason) for end in failed[:_CAUSES_KEPT])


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
