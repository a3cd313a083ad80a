"""One step of a run, from its start to the moment its caller sees its outcome.

A step *begins* either live or as a replay. It *closes* once, in one turn of the event loop: its
open children close first, and its outcome is decided and queued for the ledger. It is *delivered*
to its caller when that record is on disk.
"""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from msgspec.structs import replace

from handoffs.core.effects import UNWRITTEN, Effect
from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.facts import NO_EVIDENCE, Evidence, Fact
from handoffs.core.outcomes import NO_USAGE, Cause, Outcome, Stop, cause, decide
from handoffs.core.packing import Packed
from handoffs.core.payloads import digest
from handoffs.ledger.history import StepLog, outcome_from
from handoffs.ledger.records import Ended, Late, Moved, Opened, Provenance, Start
from handoffs.runtime.branches import BRANCH, Branch
from handoffs.runtime.budgets import Account, admit
from handoffs.runtime.clock import Countdown, Timer
from handoffs.runtime.effects import guards
from handoffs.runtime.faults import causes_of, describe
from handoffs.runtime.replay import ReplayOrder
from handoffs.runtime.results import Verdict
from handoffs.runtime.tally import WORK, Tally
from handoffs.runtime.targets import Call, Target

if TYPE_CHECKING:
    from handoffs.runtime.gates.tickets import Ticket
    from handoffs.runtime.runs import Run

# A replayed step that its caller once gave up on waits for that to happen again: a little over
# the time it took then, and for a timer that the caller set earlier, up to this much more.
_ABANDON_SLACK_S = 60.0
# Ending a tree of steps recurses through it, and must stay within Python's own limit.
MAX_DEPTH = 100


class Closed(asyncio.CancelledError):
    """Raised in code that makes a call after its own step has ended. `except Exception` lets it
    through, so that a worker that timed out, parked or lost its run cannot carry on."""


class Slot(Protocol):
    """Room that a step occupies while it works, and not while it waits for a person."""

    async def take(self) -> None: ...
    def give_back(self) -> None: ...


class Step:
    # Most steps are leaves that need none of these, so they start as shared defaults.
    attempt = 1
    closed = False
    announced = False
    log: StepLog | None = None
    outcome: Outcome[Any] | None = None
    task: asyncio.Task[None] | None = None
    usage = NO_USAGE  # its own, without its children's
    told: Provenance | None = None  # what a source says of its answer
    fact: Fact | None = None
    missing: tuple[str, ...] = ()
    handed = NO_EVIDENCE
    causes: tuple[Cause, ...] = ()  # known before it ends; no time-out hides them
    slots: tuple[Slot, ...] = ()
    items: tuple[str, ...] = ()  # what it has asked of a person
    effect: Effect | None = None
    notes: tuple[str, ...] = ()
    ticket: Ticket | None = None
    account: Account | None = None  # of its own budget
    inferred = False  # its result is an inference, whatever facts lie below it
    asking = False
    _sleeping = False
    _resting = False  # it, or every open step below it, sleeps or waits for a person
    _resting_children = 0
    waiting = False  # it, or every open step below it, waits for a person
    _waiting_children = 0
    _retries_due = 0
    _countdown: Countdown | None = None
    _restart: Timer | None = None
    _order: ReplayOrder | None = None
    _replaying = False
    is_parent = False

    def __init__(
        self, run: Run, caller: Branch | None, id: str, target: Target[Any], call: Call, tick: int
    ) -> None:
        self.run, self.caller, self.id, self.target, self.call = run, caller, id, target, call
        self.parent = caller.step if caller else None
        self.tick = self.since = tick  # `since` is that of its first attempt
        self.first_attempt = id
        self.depth: int = caller.step.depth + 1 if caller else 0
        self.level: int = caller.step.level + (target.kind in ("flow", "worker")) if caller else 0
        self.accounts: tuple[Account, ...] = caller.step.accounts if caller else ()
        self.started: float = run.clock.now()
        self.result: asyncio.Future[Outcome[Any]] = run.loop.create_future()

    @functools.cached_property
    def branch(self) -> Branch:
        return Branch(self)

    @functools.cached_property
    def children(self) -> dict[str, Step]:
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
        """For each of those that wrote something, one such write."""
        now = self.run.history.effects
        return {
            id: each.effect
            for id, log in (self.unreached.items() if now else ())
            for each in log.walk()
            if each.effect and now[each.effect.id].state not in UNWRITTEN
        }

    @functools.cached_property
    def effect_ids(self) -> set[str]:
        """The effects that it and the steps below it have stood for."""
        return set()

    def stand_for(self, effect_id: str) -> None:
        for step in self.lineage():
            step.effect_ids.add(effect_id)

    @functools.cached_property
    def tasks(self) -> set[asyncio.Task[Any]]:
        """The live tasks that its code has created."""
        return set()

    @functools.cached_property
    def unawaited(self) -> list[Any]:
        """Calls of `def` tools that its async code has made and not yet awaited."""
        return []

    def adopt(self, task: asyncio.Task[Any]) -> None:
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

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
        place = caller.place_of(call.digest)
        id = digest(f"{caller.step.id} {caller.path} {target.kind} {call.digest} {place}".encode())
        run = caller.step.run
        return Step(run, caller, id, target, call, tick or run.next_tick()).begin()

    @property
    def next_id(self) -> str:
        return digest(f"{self.id} again".encode())

    def again(self) -> Step:
        """Begin the next attempt at this step's task."""
        step = Step(
            self.run, self.caller, self.next_id, self.target, self.call, self.run.next_tick()
        )
        step.attempt = self.attempt + 1
        step.since, step.first_attempt = self.since, self.first_attempt
        step.account = self.account
        step.slots = tuple(slot for slot in self.slots if slot is not self.ticket)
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
            self.handed = Evidence(each.evidence for each in self._handed_over())
        self.log = log = self.run.history.steps.get(self.id)
        if log:
            self.announced, self.started = True, log.start.at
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

    def _handed_over(self) -> list[Outcome[Any]]:
        passing = ("completed", "partial")
        return [each for each in self.call.outcomes if each.status in passing and each.evidence]

    def _replay(self, end: Ended) -> None:
        self._replaying = True
        if not self.parent:
            self._release()
        elif end.abandoned:
            slack_s = min(self.started - self.parent.started, _ABANDON_SLACK_S) + 1
            self._restart = self.run.clock.call_later(
                end.at - self.started + slack_s, self._go_live
            )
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
        self._conclude(outcome_from(self.run.id, end, value, self.log.evidence, self.log.effects))
        return True

    def _go_live(self) -> None:
        self._replaying = False
        if self.log:
            self._order = ReplayOrder(self.log.children)
            self.is_parent = True
            if self.parent and self.parent._order:
                self.parent._order.forget(self.id)
        self.task = asyncio.Task(self._work(), loop=self.run.loop)

    def _reached(self) -> None:
        if parent := self.parent:
            if parent.unreached_writes.pop(self.id, None) and not parent.unreached_writes:
                self.run.inbox.release_deferred()
            parent.unreached.pop(self.id, None)

    def start_record(self) -> Start:
        target, parent = self.target, self.parent.id if self.parent else ""
        start = Start(
            parent,
            target.kind,
            target.name,
            self.started,
            self.tick,
            self.call.payload,
            self.attempt,
        )
        start.where = target.distinction if self.parent else target.where
        if self.call.outcomes:
            outcomes = self._handed_over()
            own = [each for each in outcomes if self.parent and each.run == self.run.id]
            start.handed = tuple(each.id.rpartition("/")[2] for each in own)
            if len(own) < len(outcomes):
                start.imported = {each.id: list(each.evidence) for each in outcomes}
        return start

    def announce(self) -> None:
        """Make sure that the ledger knows of this step."""
        if not self.announced and not self.closed:
            if self.parent:
                self.parent.announce()
            self.announced = True
            self.run.append(Opened(self.id, self.start_record()))

    # Working

    async def _work(self) -> None:
        BRANCH.set(self.branch)
        target, run = self.target, self.run
        returned: Any = None
        try:
            if (
                self.caller
                and not self.caller.aside
                and (refusal := self.caller.step.target.refuses(target))
            ):
                raise Stop("failed", "not_allowed", refusal)
            if self.depth > MAX_DEPTH:
                message = f"{target.name} is nested over {MAX_DEPTH} steps deep. Use a loop."
                raise Stop("failed", "wrong_use", message)
            admit(self)
            if run.has_waited:
                await self.retake_slots()
            if target.kind == "source" or (target.gate and target.holds_slot):
                await self._take_slot()
            if target.timeout is not None and target.kind != "effect":
                self.limit_time(target.timeout)
            returned = await (target.perform(self) if self.parent else self._perform_run())
            if not self.closed:
                if self.is_parent:
                    self._close_children()
                if not isinstance(returned, Verdict):
                    returned = await target.review(self, returned)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # whatever got past here would leave its caller waiting
            if self.ticket:
                self.ticket.end(error)
            if not self.closed:
                self.close(causes_of(error, target.name, run.secrets, run.clock.now()))
            elif isinstance(error, Exception):
                self._record_late(None, describe(error, run.secrets))
        else:
            if self.closed:
                self._record_late(returned.value if isinstance(returned, Verdict) else returned)
            else:
                self.close(returned.causes, returned)
        finally:
            self.task = None
            if self.ticket:
                self.ticket.end()

    async def _take_slot(self) -> None:
        ticket = self.target.ticket(self.run, self.call, self)
        # A recheck reads in its effect's slot, and a source that calls itself in its own.
        may_borrow = not self.target.gate or (self.parent and self.parent.effect)
        if not (may_borrow and ticket.holders_above()):
            self.ticket = ticket
            await ticket.take()
            self.slots += (ticket,)

    async def _perform_run(self) -> Any:
        try:
            return await self.target.perform(self)
        finally:
            if self.run.history.effects and not self.closed:
                self._close_children()
                await self.run.effects.settle_loose_ends(patiently=True)

    def limit_time(self, limit_s: float) -> None:
        self._countdown = Countdown(self.run.clock, limit_s, lambda: self._time_out(limit_s))

    def _time_out(self, limit_s: float) -> None:
        message = (
            f"{self.target.name} gave no answer within {limit_s:g} s. "
            "Hand it off again, or raise its `timeout=`."
        )
        known = self.tally.outstanding.values()
        self.close(
            [
                cause("unknown", "timeout", message),
                *(Cause("unknown", each.reason) for each in known),
            ]
        )

    def _record_late(self, value: Any, error: str = "") -> None:
        late = Late(self.id, self.run.clock.now(), error=error)
        try:
            late.value = None if error else Packed(value, self.run.secrets).payload
        except Unrecordable as problem:
            late.error = f"Its reply cannot be recorded: {problem}"
        self.run.record_late(late)

    # Waiting for a person

    def set_asking(self, asking: bool) -> None:
        self.asking = asking
        self._reconsider()

    def rest(self) -> None:
        """It only sleeps from here on, which is no working time."""
        self._sleeping = True
        self._reconsider()

    def expect_retry(self, due: bool) -> None:
        """A child that is between two attempts is still work to do, so the run may not park."""
        self._retries_due += 1 if due else -1
        self._reconsider()

    def _reconsider(self) -> None:
        at_work = len(self.children) + self._retries_due
        waiting = self.asking or 0 < self._waiting_children == at_work
        resting = waiting or self._sleeping or 0 < self._resting_children == at_work
        if self.closed or (waiting, resting) == (self.waiting, self._resting):
            return
        if self.account:
            self.account.set_working(not resting)
        if self._countdown:
            self._countdown.pause() if waiting else self._countdown.resume()
        if waiting:
            self.run.has_waited = True
            for slot in self.slots:
                slot.give_back()
        self._tell_parent(waiting, resting)

    def _tell_parent(self, waiting: bool, resting: bool) -> None:
        more_waiting, more_resting = waiting - self.waiting, resting - self._resting
        self.waiting, self._resting = waiting, resting
        if self.parent:
            self.parent._waiting_children += more_waiting
            self.parent._resting_children += more_resting
            self.parent._reconsider()
        elif more_waiting:
            self.run.wake()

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
        if run.history.states:
            causes = [*causes, *run.states.closing(self, verdict is not None)]
        if self.is_parent:
            self._close_children()
        if self.parent:
            self.parent.announce()
        if self.account and causes:  # it may be tried again, or reopened
            self.account.save_worked(finally_=True)
        effects = self._effects() if self.is_parent or self.effect else ()
        # A flow sees its children's outcomes and decides for itself, unless it is the whole run.
        if effects and (causes or self.target.kind != "flow" or not self.parent):
            causes = [*causes, *run.effects.doubts(effects, causes)]
        if effects and self.target.kind == "worker":
            for action in run.effects.ruled_out(self.tally.effects):
                message = f"{action} turned out not to have been applied. Hand it off again."
                self.causes += (cause("partial", "undelivered", message),)
                self.missing += (action,)
        self._halt()
        end = self._end_record(causes, verdict or Verdict())
        end.abandoned = abandoned
        if effects:
            end.effects = tuple((each.id, each.state, each.reused) for each in effects)
        if self.fact and verdict:
            end.provenance, evidence = self.told, Evidence([self.fact])
        else:
            evidence = self.evidence()
        end.inference = self.target.kind == "worker" and not (evidence.sourced or effects)
        end.inference |= self.inferred
        self._conclude(
            outcome_from(run.id, end, verdict.value if verdict else None, evidence, effects)
        )
        self.withdraw_items()
        run.append(end, self)

    def withdraw_items(self) -> None:
        for id in self.items:
            self.run.inbox.withdraw(id)
        self.items = ()

    def _effects(self) -> tuple[Effect, ...]:
        """Its own effect and all below it, in the state that they have now."""
        tally = self.tally
        for log in self.unreached.values():
            tally.add_unreached(log)
        if self.effect:
            tally.effects[self.effect.id] = self.effect
            if self.run.effects.now[self.effect.id].version == 0:  # it never reached the door
                self.announce()
                self.run.append(Moved(self.id, replace(self.effect, state="proposed", version=0)))
        return tuple(map(self.run.effects.present, tally.effects.values())) if tally.effects else ()

    def _end_record(self, causes: Sequence[Cause], verdict: Verdict) -> Ended:
        end = Ended(self.id, self.run.clock.now(), self.run.next_tick(), value=verdict.payload)
        if not self.announced:
            end.start = self.start_record()
        if causes or self.causes:
            end.status, end.reason = decide([*causes, *self.causes])
            end.missing = verdict.missing + self.missing
        end.checks, end.usage, end.notes = verdict.checks, self.usage, self.notes
        if self.is_parent:
            tally = self.tally
            end.done, end.not_done = tally.done, tally.not_done
            end.usage += tally.usage
            end.rests_on = tuple(tally.rests_on)
        return end

    def _close_children(self) -> None:
        if self.children:
            message = f"It was canceled because {self.target.name} ended before it."
            causes = [cause("canceled", "parent_ended", message)]
            for child in list(self.children.values()):
                child.result.cancel()
                child.close(causes)

    def _halt(self) -> None:
        self.closed = True
        if self._countdown:
            self._countdown.pause()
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
        for step in reversed(list(self.open_steps())):
            step.waiting = step._resting = False
            step.result.cancel()
            if not step.closed:
                step._halt()

    def _conclude(self, outcome: Outcome[Any]) -> None:
        self.outcome = outcome
        if self.caller:
            tally = self.caller.step.tally
            tally.spend(outcome.usage, self.target.kind)
            if self.target.kind in WORK and not self.caller.aside:
                tally.add(self.target, self.call, outcome)
            if outcome.effects:
                for effect in outcome.effects:
                    tally.effects.setdefault(effect.id, effect)
                guards.note_outcome(self, outcome)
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
