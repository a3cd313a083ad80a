"""One call's passage through a gate."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from handoffs.core.errors import UsageError
from handoffs.core.gates import Holder
from handoffs.core.outcomes import Stop
from handoffs.runtime.faults import push_back
from handoffs.runtime.gates.gate import Gate

if TYPE_CHECKING:
    from handoffs.runtime.runs import Run
    from handoffs.runtime.steps import Step

# Asked to stay away for longer than this, a call fails with the time to try again. Waiting it
# out, even where `max_wait` allows, would look like a hang.
LONGEST_PAUSE_WAITED_S = 120.0
_HOLDERS_NAMED = 5

_numbers = itertools.count()


class Ticket:
    """`async with` takes a slot and gives it back. An error that pushes back pauses the gate."""

    nested = False  # a step above it holds a slot of the same gate
    _held = False
    _over = False
    _woken: asyncio.Event | None = None
    _timer_set = False
    _lender: Ticket | None = None
    borrowers = 0  # calls at work in its slot, which a thread may still be after its time-out

    def __init__(self, run: Run, gate: Gate, name: str, step: Step | None, weight: int = 1) -> None:
        if not isinstance(weight, int) or not 0 <= weight <= gate.capacity:
            raise UsageError(
                f"{name} weighs {weight!r}, and {gate} takes whole weights up to {gate.capacity}. "
                "Lower the weight, or raise the capacity"
            )
        self.run, self.gate, self.name, self.step, self.weight = run, gate, name, step, weight
        self.line = gate.line(run.host)
        self.id = f"{run.host.owner.id}.{next(_numbers)}"

    def holder(self, now: float, owner: str) -> Holder:
        step = f"{self.run.id}/{self.step.id}" if self.step else self.run.id
        return Holder(self.name, step, self.weight, now, owner)

    async def __aenter__(self) -> Self:
        await self.take()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.end(error)

    def end(self, error: BaseException | None = None) -> None:
        """The work has really ended. The pause comes first, so that nobody takes the freed slot."""
        if error:
            self.pause_for(error)
        self._over = True
        if not self.borrowers:
            self.give_back()
        if lender := self._lender:
            self._lender = None
            lender.borrowers -= 1
            if lender._over:
                lender.end()

    async def borrow(self, lender: Ticket) -> None:
        self._lender = lender
        lender.borrowers += 1
        await self.wait_out_pause()

    def pause_for(self, error: BaseException) -> None:
        if (wait_s := push_back(error, self.run.clock.now())) is not None:
            self.line.pause(self.run.clock.now() + wait_s)

    def give_back(self) -> None:
        if self._held:
            self._held = False
            self.line.leave(self)

    async def take(self) -> None:
        while self._woken:  # another branch of its step is taking it
            await self.run.clock.sleep(0.01)
        if self._held or self._over:
            return
        line = self.line
        self.nested = bool(line.inside) and bool(self.holders_above())
        line.join(self)
        try:
            if self not in line.inside or line.paused_until:
                await self._wait()
        except BaseException as error:
            line.leave(self, refused=isinstance(error, Stop))
            raise
        finally:
            self._woken = None
        self._held = True
        if self._over:
            self.give_back()

    @property
    def paused_s(self) -> float:
        """Above 0 while the downstream has asked for a pause, as far as this process knows."""
        return self.line.paused_until and self.line.paused_until - self.run.clock.now()

    async def wait_out_pause(self) -> None:
        """For a call that had more to do between taking its slot and starting."""
        while (paused_s := self.paused_s) > 0:
            if paused_s > min(self.gate.max_wait, LONGEST_PAUSE_WAITED_S):
                self._give_up(paused_s)
            await self.run.clock.sleep(paused_s)

    def holders_above(self) -> list[Ticket]:
        above = self.step.parent.lineage() if self.step and self.step.parent else ()
        return [step.ticket for step in above if step.ticket in self.line.inside and step.ticket]

    async def _wait(self) -> None:
        line, gate, clock = self.line, self.gate, self.run.clock
        self._woken = woken = asyncio.Event()
        out_of_time, timer = False, None

        def expire() -> None:
            nonlocal out_of_time
            out_of_time = True
            woken.set()

        try:
            while True:
                paused_s = self.paused_s
                if self in line.inside and paused_s <= 0:
                    return None
                if paused_s > min(gate.max_wait, LONGEST_PAUSE_WAITED_S) or out_of_time:
                    return self._give_up(paused_s)
                if self in line.inside:  # the pause came between its admission and its start
                    await clock.sleep(paused_s)
                    continue
                if self.nested:
                    self._refuse_deadlock()
                if timer is None:
                    await line.looked_at(self)  # even a `max_wait` of 0 gets one look
                    timer = clock.call_later(gate.max_wait, expire)
                    continue
                await woken.wait()
                woken.clear()
        finally:
            if timer:
                timer.cancel()

    def _give_up(self, paused_s: float) -> None:
        gate, line = self.gate, self.line
        if paused_s > 0:  # availability is no reason to call a service that has said no
            message = f"{self.name} was not called: its downstream asked for a pause."
            raise Stop(
                "failed", "rate_limited", f"{message} Try again in {paused_s:.0f} s.", paused_s
            )
        if gate.on_timeout == "proceed":
            line.proceed(self)
            if self.step:
                self.step.notes += (f"It went ahead after {gate.max_wait:g} s, with {gate} full.",)
            return
        holders = itertools.islice(line.state.holders.values(), _HOLDERS_NAMED)
        held = ", ".join(f"{each.name} ({each.step})" for each in holders)
        raise Stop(
            "failed",
            "gate_refused",
            f"{self.name} was refused by {gate} after {gate.max_wait:g} s, "
            f"{f'held by {held}' if held else 'at its rate'}. "
            "Try again later, or raise its `capacity`, `rate` or `max_wait`.",
        )

    def _refuse_deadlock(self) -> None:
        waiters = itertools.takewhile(lambda ticket: ticket.nested, list(self.line.waiting))
        stuck = {holder for waiter in waiters for holder in waiter.holders_above()}
        if sum(holder.weight for holder in stuck) + self.weight > self.gate.capacity:
            parent = self.holders_above()[0].name
            raise Stop(
                "failed",
                "gate_deadlock",
                f"{self.name} needs a slot of {self.gate}, which {parent} holds while it waits "
                "for it. Put the gate only on the call that reaches the downstream.",
            )

    def wake(self) -> None:
        if self._woken:
            self._on_its_loop(self._woken.set)

    def look_again_in(self, delay_s: float) -> None:
        """It is first in line, and only time keeps it out."""

        def look() -> None:
            self._timer_set = False
            self.line.changed()

        if not self._timer_set:
            self._timer_set = True
            self._on_its_loop(lambda: self.run.clock.call_later(delay_s, look))

    def _on_its_loop(self, action: Callable[[], object]) -> None:
        if asyncio._get_running_loop() is self.run.loop:
            action()
        else:
            with contextlib.suppress(RuntimeError):  # its loop has closed
                self.run.loop.call_soon_threadsafe(action)
