"""One step of a run, from its start to the moment its caller sees its outcome.

A step *begins* either live or as a replay. It *closes* once, in one turn of the event loop: its
open children close first, and its outcome is decided and queued for the ledger. It is *delivered*
to its caller when that record is on disk.
"""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from handoffs.core.effects import APPLIED, UNWRITTEN, Effect
from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.facts import NO_EVIDENCE, Evidence, Fact
from handoffs.core.outcomes import NO_USAGE, Cause, Outcome, cause
from handoffs.ledger.history import StepLog, next_attempt, outcome_from
from handoffs.ledger.records import ROOT, Ended, Opened, Provenance, Reserved
from handoffs.runtime import originals, tracing
from handoffs.runtime.branches import Branch
from handoffs.runtime.budgets import Account
from handoffs.runtime.clock import Timer
from handoffs.runtime.effects import contention, repeats, retracing, routes
from handoffs.runtime.effects.readings import Readings, note_write
from handoffs.runtime.endings import ending_of, start_of
from handoffs.runtime.forking import Forking
from handoffs.runtime.reentry import REENTRY
from handoffs.runtime.replay import ReplayOrder
from handoffs.runtime.results import Verdict
from handoffs.runtime.side_tasks import note_writer, side_tasks_of
from handoffs.runtime.step_ids import take_id
from handoffs.runtime.tally import WORK, Tally
from handoffs.runtime.targets import Call, Target
from handoffs.runtime.waiting import Waiting
from handoffs.runtime.working import work

if TYPE_CHECKING:
    from handoffs.runtime.gates.tickets import Ticket
    from handoffs.runtime.runs import Run
    from handoffs.runtime.tracing.legs import Leg

# A replayed step that its caller once gave up on waits for that to happen again: a little over
# the time it took then, and for a timer that the caller set earlier, up to this much more.
_ABANDON_SLACK_S = 60.0
_MAY_TAKE_LONG = ("flow", "worker", "question", "sleep")


class Closed(asyncio.CancelledError):
    """Raised in code that makes a call after its own step has ended. `except Exception` lets it
    through, so that a worker that timed out, parked or lost its run cannot carry on."""


class Step(Waiting, Forking):
    # Most steps are leaves that need none of these, so they start as shared defaults.
    attempt = 1
    next_attempt: Step | None = None
    announced = False
    log: StepLog | None = None
    outcome: Outcome[Any] | None = None
    task: asyncio.Task[None] | None = None
    usage = NO_USAGE  # its own, without its children's
    reserved: Reserved | None = None  # for a model call
    leg: Leg | None = None  # of the run's trace, while the step is live
    told: Provenance | None = None  # what a source says of its answer
    fact: Fact | None = None
    missing: tuple[str, ...] = ()
    handed = NO_EVIDENCE
    causes: tuple[Cause, ...] = ()  # known before it ends; no time-out hides them
    items: tuple[str, ...] = ()  # what it has asked of a person
    effect: Effect | None = None
    scope_shown: Effect | None = None  # as it was when a person was last asked to approve it
    notes: tuple[str, ...] = ()
    ticket: Ticket | None = None
    inferred = False  # its result is an inference, whatever facts lie below it
    confidence: float | None = None
    backed = False  # checks vouch for its result, though no fact lies below it
    stage = (0, False)  # for a team: its present round, and whether that is being planned
    _restart: Timer | None = None
    _order: ReplayOrder | None = None
    _replaying = False
    has_reused = False  # a write of an earlier attempt
    write_number = 0  # of an effect, among its caller's writes
    is_parent = False

    def __init__(
        self, run: Run, caller: Branch | None, id: str, target: Target[Any], call: Call, tick: int
    ) -> None:
        self.run, self.caller, self.id, self.target, self.call = run, caller, id, target, call
        self.parent = caller.step if caller else None
        self.tick = self.since = tick  # `since` is that of its first attempt
        self.first_attempt = id
        self.begun_in: tuple[int, bool] = caller.step.stage if caller else Step.stage
        self.depth: int = caller.step.depth + 1 if caller else 0
        self.level: int = caller.step.level + (target.kind in ("flow", "worker")) if caller else 0
        self.accounts: tuple[Account, ...] = caller.step.accounts if caller else ()
        self.started: float = run.clock.now()
        self.result: asyncio.Future[Outcome[Any]] = run.loop.create_future()
        self.branch = Branch(self)

    @functools.cached_property
    def children(self) -> dict[str, Step]:  # type: ignore[override]
        """Those that have not been delivered yet."""
        self.is_parent = True
        return {}

    @functools.cached_property
    def tally(self) -> Tally:
        self.is_parent = True
        return Tally(self.target.kind)

    @functools.cached_property
    def unreached(self) -> dict[str, StepLog]:
        """Its recorded children that this execution has not got to."""
        return {child.id: child for child in self.log.children} if self.log else {}

    @functools.cached_property
    def unreached_writes(self) -> dict[str, Effect]:
        """For each of those that wrote something, one such write.

        A call that only stood for a sibling's write is left out, since that sibling counts.
        """
        now = self.run.history.effects
        siblings = {each.id for each in self.log.children} if now and self.log else ()
        return {
            id: each.effect
            for id, log in (self.unreached.items() if now else ())
            for each in log.walk()
            if each.effect and (effect := now[each.effect.id]).state not in UNWRITTEN
            if each is not log
            or effect.step == id
            or effect.step not in siblings
            or effect.run != self.run.id
        }

    @functools.cached_property
    def readings(self) -> Readings:
        return Readings(self)

    @functools.cached_property
    def handoff(self) -> routes.Handoff:
        return routes.handoff_of(self)

    @functools.cached_property
    def writers(self) -> dict[str, Step]:
        """The effects that it and the steps below it have stood for, each with the lowest step."""
        return {}

    @functools.cached_property
    def due(self) -> dict[str, str]:
        """An earlier attempt's writes that it has yet to make, each with one that it has reused."""
        return {}

    def stand_for(self, effect_id: str) -> None:
        for step in self.lineage():
            if step.parent:  # the root has no sibling that could repeat it
                if step.parent.has_side_tasks:
                    note_writer(step, effect_id)
                if effect_id in step.parent.tally.unused and effect_id not in step.writers:
                    retracing.note_retraced(step, self, effect_id)
                if self.target.kind == "effect" or effect_id not in step.writers:
                    step.writers[effect_id] = self

    def lineage(self) -> Iterator[Step]:
        step: Step | None = self
        while step:
            yield step
            step = step.parent

    def open_steps(self) -> Iterator[Step]:
        yield self
        if self.is_parent:
            for child in list(self.children.values()):
                yield from child.open_steps()

    def evidence(self) -> Evidence:
        """What it has read or been handed so far."""
        read = self.tally.evidence() if self.is_parent else NO_EVIDENCE
        return Evidence([self.handed, read]) if self.handed and read else read or self.handed

    # Beginning

    @staticmethod
    def under(caller: Branch, target: Target[Any], call: Call, tick: int = 0) -> Step:
        """Begin a child. Steps that are admitted one by one may share the `tick` of the first."""
        run, reentry = caller.step.run, REENTRY.get()
        reentry = reentry if reentry and reentry.parent is caller.step else None
        if reentry and (earlier := reentry.earlier(target.kind, call.digest)):
            return earlier
        if caller.step.tally.last_written is not None and target.kind in _MAY_TAKE_LONG:
            run.effects.before_a_wait(caller.step)
        side_tasks = side_tasks_of(caller) if caller.step.has_side_tasks else ()
        is_a_task = bool(side_tasks) and caller.step.target.is_async
        id = take_id(caller, target, call, is_a_task)
        if target.kind == "effect":
            log = run.history.steps.get(id)
            call.require_readable(target.name, log.start.input if log else None)
        elif target.retries:
            originals.keep(call, run.secrets)
        step = Step(run, caller, id, target, call, tick or run.next_tick())
        if side_tasks:
            step.side_tasks = side_tasks
        if reentry:
            reentry.add(step)
        return step.begin()

    @property
    def next_id(self) -> str:
        return next_attempt(self.id)

    def again(self) -> Step:
        """Begin the next attempt at this step's task."""
        originals.restore(self.call, self.run.secrets)
        step = Step(
            self.run, self.caller, self.next_id, self.target, self.call, self.run.next_tick()
        )
        step.attempt = self.attempt + 1
        step.since, step.first_attempt = self.since, self.first_attempt
        step.account, step.side_tasks = self.account, self.side_tasks
        step.slots = tuple(slot for slot in self.slots if slot is not self.ticket)
        self.next_attempt = step
        return step.begin()

    def begin(self) -> Step:
        parent = self.parent
        if parent:
            if parent.closed:
                raise Closed(f"{parent.target.name} has ended, so it can start nothing more.")
            parent.children[self.id] = self
            if parent._resting:
                parent._reconsider()
        if self.call.outcomes:
            self.handed = Evidence(each.evidence for each in self.handed_over())
        self.log = log = self.run.history.steps.get(self.id)
        if log:
            self.announced, self.started, self.usage = True, log.start.at, log.charged
            self._reached()
        if self.target.budget or not parent:
            self.account = account = self.account or Account(self)
            self.accounts += (account,)
            if log:
                account.recall(log)
        self.target.begun(self)
        if log and log.end and not (log.end.value and log.end.value.withheld):
            self._replay(log.end)
        else:
            self._go_live()
        return self

    def handed_over(self) -> list[Outcome[Any]]:
        passing = ("completed", "partial")
        return [each for each in self.call.outcomes if each.status in passing and each.evidence]

    def _replay(self, end: Ended) -> None:
        self._replaying = True
        if not self.parent:
            self._release()
        elif end.abandoned:
            slack_s = min(abs(self.started - self.parent.started), _ABANDON_SLACK_S) + 1
            took_s = max(end.at - self.started, 0)  # the clock may have been set back
            self._restart = self.run.clock.call_later(took_s + slack_s, self._go_live)
        else:
            assert self.parent._order
            self.parent._order.in_turn(self.id, asyncio.current_task(), self._release)

    def _release(self) -> None:
        if not self.closed and self._recall():
            self._hand_over()

    def _recall(self) -> bool:
        assert self.log and self.log.end
        end, value = self.log.end, None
        try:
            if end.value and end.status in ("completed", "partial"):
                value = self.target.output.reader.read(end.value, self.run.history.evidence_of)
        except Unrecordable as error:
            problem = f"The recorded result of {self.target.name} cannot be read back: {error}"
            self.run.stop(UsageError(f"{problem} Restore its type, then resume the run."))
            return False
        self.closed = True
        outcome = outcome_from(self.run.id, end, value, self.log.evidence, self.log.effects)
        self._conclude(outcome, end)
        return True

    def _go_live(self) -> None:
        self._replaying = False
        if self.log:
            self._order = ReplayOrder(self.log.children)
            self.is_parent = True
            if self.parent and self.parent._order:
                self.parent._order.forget(self.id)
        if self.parent and self.parent.leg:
            self.leg = self.parent.leg
            self.leg.begin(self)
        elif self.id == ROOT or (self.parent is self.run.root and self.run.root.id != ROOT):
            self.leg = tracing.leg_from(self)  # a queue's runner begins below a stand-in root
        self.task = asyncio.Task(work(self), loop=self.run.loop)

    def _reached(self) -> None:
        if parent := self.parent:
            if parent.unreached_writes.pop(self.id, None) and not parent.unreached_writes:
                self.run.inbox.release_deferred()
            parent.unreached.pop(self.id, None)
            if self.log and (self.side_tasks or parent.tally.dropped):
                # Another branch may write before the replay gets to the writes in this one.
                for each in self.log.walk():
                    if each.effect:
                        self.stand_for(each.effect.id)

    def announce(self) -> None:
        """Make sure that the ledger knows of this step."""
        if not self.announced and not self.closed:
            if self.parent:
                self.parent.announce()
            self.announced = True
            self.run.append(Opened(self.id, start_of(self)))

    async def retake_slots(self) -> None:
        """Before work goes on, get back what this step and those above it gave up to wait."""
        for step in reversed(list(self.lineage())):
            for slot in step.slots:
                await slot.take()

    # Ending

    def abandon(self) -> None:
        """Its caller has stopped waiting for it."""
        message = f"{self.target.name} was canceled by its caller. Hand it off again if needed."
        self.close([cause("canceled", "canceled", message)], abandoned=True)
        outcome = self.outcome
        if outcome is not None and outcome.status == "completed" and self.caller:
            repeats.note_outcome(self, outcome, is_seen=False)  # it was on its way to the disk

    def close(
        self, causes: Sequence[Cause], verdict: Verdict | None = None, abandoned: bool = False
    ) -> None:
        if self.closed:
            return
        if self._replaying:
            self._halt()
            self.closed = False
            if self._recall():
                self._hand_over()
            return
        run = self.run
        if run.away and run.away.puts_off(self, lambda: self.close(causes, verdict, abandoned)):
            return
        if run.history.states:
            causes = [*causes, *run.states.closing(self, verdict is not None)]
        if self.is_parent:
            self.close_children()
        if self.parent:
            self.parent.announce()
        end, outcome = ending_of(self, causes, verdict)
        end.abandoned = abandoned
        self._halt()
        self._conclude(outcome, end)
        self.withdraw_items()
        run.append(end, self)
        if self.leg:
            self.leg.end(self, end)

    def withdraw_items(self) -> None:
        for id in self.items:
            self.run.inbox.withdraw(id)
        self.items = ()

    def close_children(self) -> None:
        if self.children:
            message = f"It was canceled because {self.target.name} ended before it."
            causes = [cause("canceled", "parent_ended", message)]
            for child in list(self.children.values()):
                child.result.cancel()
                child.close(causes)

    def _halt(self) -> None:
        self.closed = True
        if self.countdown:
            self.countdown.pause()
        if self._restart:
            self._restart.cancel()
        if self.account:
            self.account.stop()
        if self._resting:
            self._tell_parent(False, False)
        if self.task and self.task is not asyncio.current_task():
            self.task.cancel()
            self.run.host.watch(self.task)

    def unwind(self) -> None:
        """Stop it and all below it with no outcome, so that a resume goes on from here."""
        steps = list(self.open_steps())
        for leg in {step.leg for step in steps if step.leg}:
            leg.leave()
        for step in reversed(steps):
            step.waiting = step._resting = False
            step.result.cancel()
            if not step.closed:
                step._halt()

    def _conclude(self, outcome: Outcome[Any], end: Ended) -> None:
        self.outcome = outcome
        if (log := self.log) and log.end and log.end.value and log.end.value.withheld:
            retracing.note_secret(self, end.value)
        if self.caller:
            tally = self.caller.step.tally
            tally.spend(outcome.usage, self.target.kind)
            if self.target.kind in WORK and not self.caller.aside:
                tally.add(self.target, self.call, outcome, end.value)
                repeats.note_try(self, outcome)
                if outcome.evidence and self.target.kind != "effect":
                    contention.note_reads(self)
            if self.target.kind == "sleep" and tally.unused:
                retracing.note_sleep(self, end.at)
            if outcome.effects:
                for effect in outcome.effects:
                    tally.effects.setdefault(effect.id, effect)
                repeats.note_outcome(self, outcome)
                if any(effect.state in APPLIED for effect in outcome.effects):
                    is_own = self.target.kind == "effect"
                    number = (
                        self.write_number
                        if is_own
                        else note_write(self.caller.step, self.call.plain)
                    )
                    tally.last_written = number
        else:
            self.run.wake()

    def deliver(self) -> None:
        """Its outcome is on disk. It may not overtake one that was recorded before it."""
        order = self.parent and self.parent._order
        if order and order.is_releasing:
            order.in_turn(self.id, self, self._hand_over)
        else:
            self._hand_over()

    def _hand_over(self) -> None:
        assert self.outcome is not None
        if not self.result.done():
            self.result.set_result(self.outcome)
        if parent := self.parent:
            parent.children.pop(self.id, None)
            if parent._resting_children:
                parent._reconsider()
