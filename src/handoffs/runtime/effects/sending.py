"""Entering an effect's function, once, and recording how that ended.

This runs in a task of its own. When the step that wanted the write is canceled or fenced, a write
in flight is left to finish, since a reply settles it and an interruption leaves it unknown.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from handoffs.core.effects import Effect, Event, NotApplied
from handoffs.core.errors import LedgerError, Unrecordable
from handoffs.ledger.records import Late, Moved, Record
from handoffs.ledger.store import Put
from handoffs.runtime import originals, spawning
from handoffs.runtime.branches import detached
from handoffs.runtime.clock import Countdown
from handoffs.runtime.durable import IN_EFFECT, Current
from handoffs.runtime.effects import book, identity
from handoffs.runtime.effects.book import Delivery
from handoffs.runtime.faults import describe, is_outage, retry_after
from handoffs.runtime.threads import StillRunning

if TYPE_CHECKING:
    from handoffs.runtime.effects.declaring import EffectTarget
    from handoffs.runtime.runs import Run
    from handoffs.runtime.steps import Step

T = TypeVar("T")

_WINDING_DOWN_S = 0.05  # for a thread that has given its result and has yet to exit
_FIRST_POLL_S = 0.005
_LONGEST_POLL_S = 1.0
_LONGEST_WAIT_S = 300.0


def companion_task(
    run: Run, effect: Effect, work: Coroutine[Any, Any, T], attempt: int = 1
) -> asyncio.Task[T]:
    """A task in which `hf.current()` names the effect, and in which nothing is replayed."""
    step = f"{effect.run}/{effect.step}"
    token = IN_EFFECT.set(Current(run.id, step, attempt, run.fence, run.deps, effect.id))
    try:
        return detached(work)
    finally:
        IN_EFFECT.reset(token)


class Sending:
    """`over` is set when the end is recorded, when time is up, or when the door stayed shut."""

    passed = False
    timed_out = False
    recorded: Delivery | None = None
    reply: Any = None
    retry_after: float | None = None
    turned_down = False  # the destination said no, as opposed to being out of reach
    held_back = False  # its gate was paused while `sent` went to the disk
    _in_function = False
    _started: spawning.Started | None = None

    def __init__(
        self,
        step: Step,
        target: EffectTarget[Any],
        sent: Delivery,
        records: Sequence[Record],
        puts: Sequence[Put],
        is_held: Callable[[], bool],
    ) -> None:
        self._step, self._target, self._sent, self._is_held = step, target, sent, is_held
        self.over = asyncio.Event()
        assert step.ticket
        self._ticket, step.ticket = step.ticket, None
        run, id = step.run, sent.effect.id
        self.task = companion_task(run, sent.effect, self._send(records, puts), step.attempt)
        run.host.sending.setdefault(id, set()).add(self)

    def interrupt(self) -> None:
        if self._in_function:
            self.task.cancel()

    async def _send(self, records: Sequence[Record], puts: Sequence[Put]) -> None:
        step, sent = self._step, self._sent
        run, effect = step.run, sent.effect
        try:
            if step.closed or self._is_held():  # in the turn of the loop that makes it known
                return
            step.announce()  # only now, so that it shares the commit of `sent`
            before = run.effects.now[effect.id]
            # From here on it may land, so a step that closes meanwhile must count it as in doubt.
            run.effects.now[effect.id] = doubt = msgspec.structs.replace(
                before, state="sent", stopped=False, sends=effect.sends
            )
            # The row's version is the check that nobody has canceled the run or changed their mind.
            records, puts = [Moved(step.id, effect), *records], [sent.put(), *puts]
            run.effects.committing.add(effect.id)
            self.passed = await run.commit(records, puts, run.row.version)
            run.effects.committing.discard(effect.id)
            if not self.passed:
                if run.effects.now[effect.id] is doubt:
                    run.effects.now[effect.id] = before
                return
            run.effects.learn(effect)
            run.effects.recorded.add(effect.id)
            for record in records[1:]:
                run.history.apply(record)
            run.effects.sent_here.add(effect.id)
            event, changes = await self._call()
            originals.restore(step.call, run.secrets)  # for its read-back, and any other send
            if effect.scope:
                after = dict(self._target.scope_of(step.call, run))
                changes["scope"] = identity.without_own_changes(effect, after)
            if event == "lose" and changes["stopped"]:
                await self._record_doubt(changes)
            else:
                await self._record(event, changes)
        except LedgerError as error:  # it stays `sent`, and is settled from there on resume
            run.stop(error)
            if self._started and self._is_at_work():
                run.host.left_running[effect.id] = self._is_at_work
        finally:
            self._ticket.end()
            run.host.sending[effect.id].discard(self)
            if not run.host.sending[effect.id]:
                del run.host.sending[effect.id]
            self.over.set()

    async def _call(self) -> tuple[Event, dict[str, Any]]:
        step, target = self._step, self._target
        run = step.run
        if step.closed:
            return "refuse", {"problem": "Its step ended before its function was entered"}
        if self._ticket.paused_s > 0:  # waiting here would age its evidence and its approval
            self.held_back = True
            return "refuse", {"problem": "Its downstream asked for a pause before it was entered"}
        limit_s = target.timeout
        countdown = None if limit_s is None else Countdown(run.clock, limit_s, self._time_out)
        self._in_function = True
        this = run.host.owner.processes.this()
        self._started = spawning.Started(
            spawning.mark_of(this.pid, this.started), self._sent.effect.id
        )
        spawning.STARTED.set(self._started)
        originals.keep(step.call, run.secrets)
        try:
            self.reply = await target.write(step)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            self._ticket.pause_for(error)
            self.retry_after = retry_after(error, run.clock.now())
            certain = isinstance(error, (NotApplied, *target.not_applied))
            self.turned_down = certain and not is_outage(error)
            problem = f"It raised {describe(error, run.secrets)}"
            if isinstance(error, asyncio.CancelledError):
                problem = self.timeout_problem if self.timed_out else "It was interrupted"
            stopped = not isinstance(error, StillRunning)
            return "refuse" if certain else "lose", {"problem": problem, "stopped": stopped}
        finally:
            spawning.STARTED.set(None)
            self._in_function = False
            if countdown:
                countdown.pause()
        reply: dict[str, Any] = {"unprovable": True, "result_from": "reply", "problem": ""}
        try:
            reply["result"] = target.output.pack(self.reply, run.secrets).payload
        except Unrecordable as error:
            reply["problem"] = run.secrets.scrub(f"Its result cannot be recorded: {error}")
        if self.timed_out or step.closed:
            run.record_late(Late(step.id, run.clock.now(), reply.get("result"), reply["problem"]))
        return "reply", reply

    async def _record_doubt(self, changes: dict[str, Any]) -> None:
        """Its function has ended, but a thread, task or process that it started may yet write."""
        if not await self._is_at_work_after(_WINDING_DOWN_S):
            return await self._record("lose", changes)
        problem = f"{changes['problem']}, and work that it started is still running"
        await self._record("lose", changes | {"stopped": False, "problem": problem})
        self.over.set()
        self._in_function, has_stopped = True, False  # so that closing the runtime ends the wait
        with contextlib.suppress(asyncio.CancelledError):
            has_stopped = not await self._is_at_work_after(self._target.timeout or _LONGEST_WAIT_S)
        self._in_function = False
        never_known = {"stopped": False, "unprovable": True}
        return await self._record("lose", changes if has_stopped else never_known)

    def _is_at_work(self) -> bool:
        sent, processes = self._sent, self._step.run.host.owner.processes
        assert sent.sender and self._started
        return self._started.is_running() or processes.has_left(sent.sender.process, sent.effect)

    async def _is_at_work_after(self, wait_s: float) -> bool:
        pause_s = _FIRST_POLL_S
        while self._is_at_work():
            if wait_s <= 0:
                return True
            await asyncio.sleep(pause_s)
            wait_s, pause_s = wait_s - pause_s, min(pause_s * 2, _LONGEST_POLL_S)
        return False

    @property
    def timeout_problem(self) -> str:
        return f"It gave no answer within {self._target.timeout:g} s"

    def _time_out(self) -> None:
        self.timed_out = True
        self.interrupt()
        self.over.set()

    async def _record(self, event: Event, changes: dict[str, Any]) -> None:
        run = self._step.run
        if moved := await book.report(run.ledger, self._sent, event, changes):
            self.recorded = moved
            run.effects.learn(moved.effect)
            run.effects.note_changing(moved.effect)
            await run.effects.release(moved)
