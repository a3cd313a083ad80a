"""Entering an effect's function, once, and recording how that ended.

This runs in a task of its own. When the step that wanted the write is canceled or fenced, a write
in flight is left to finish, since a reply settles it and an interruption leaves it unknown.
"""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from handoffs.core.effects import Effect, Event, NotApplied
from handoffs.core.errors import LedgerError, Unrecordable
from handoffs.core.packing import Packed
from handoffs.ledger.records import Late, Moved, Record
from handoffs.ledger.store import Put
from handoffs.runtime.branches import detached
from handoffs.runtime.clock import Countdown
from handoffs.runtime.durable import IN_EFFECT, Current
from handoffs.runtime.effects import book
from handoffs.runtime.effects.book import Delivery
from handoffs.runtime.faults import describe, is_outage, retry_after
from handoffs.runtime.threads import StillRunning

if TYPE_CHECKING:
    from handoffs.runtime.effects.declaring import EffectTarget
    from handoffs.runtime.runs import Run
    from handoffs.runtime.steps import Step

T = TypeVar("T")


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

    def __init__(
        self,
        step: Step,
        target: EffectTarget[Any],
        sent: Delivery,
        records: Sequence[Record],
        puts: Sequence[Put],
    ) -> None:
        self._step, self._target, self._sent = step, target, sent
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
            if step.closed:
                return
            step.announce()  # only now, so that it shares the commit of `sent`
            before = run.effects.now[effect.id]
            # From here on it may land, so a step that closes meanwhile must count it as in doubt.
            run.effects.now[effect.id] = doubt = msgspec.structs.replace(
                before, state="sent", stopped=False, sends=effect.sends
            )
            # The row's version is the check that nobody has canceled the run or changed their mind.
            records, puts = [Moved(step.id, effect), *records], [sent.put(), *puts]
            self.passed = await run.commit(records, puts, run.row.version)
            if not self.passed:
                if run.effects.now[effect.id] is doubt:
                    run.effects.now[effect.id] = before
                return
            run.effects.learn(effect)
            run.effects.recorded.add(effect.id)
            for record in records[1:]:
                run.history.apply(record)
            await self._record(*await self._call())
        except LedgerError as error:  # it stays `sent`, and is settled from there on resume
            run.stop(error)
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
        try:
            self.reply = await target.write(step)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            self._ticket.end(error)
            self.retry_after = retry_after(error, run.clock.now())
            certain = isinstance(error, (NotApplied, *target.not_applied))
            self.turned_down = certain and not is_outage(error)
            problem = f"It raised {describe(error, run.secrets)}"
            if isinstance(error, asyncio.CancelledError):
                problem = self.timeout_problem if self.timed_out else "It was interrupted"
            stopped = not isinstance(error, StillRunning)
            return "refuse" if certain else "lose", {"problem": problem, "stopped": stopped}
        finally:
            self._in_function = False
            if countdown:
                countdown.pause()
        reply: dict[str, Any] = {"unprovable": True, "result_from": "reply", "problem": ""}
        try:
            reply["result"] = Packed(self.reply, run.secrets).payload
        except Unrecordable as error:
            reply["problem"] = run.secrets.scrub(f"Its result cannot be recorded: {error}")
        if self.timed_out or step.closed:
            run.record_late(Late(step.id, run.clock.now(), reply.get("result"), reply["problem"]))
        return "reply", reply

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
            await run.effects.release(moved)
