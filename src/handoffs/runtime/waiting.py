"""Whether a step is at work, and what stops while it is not.

A step that waits for a person runs no clock and holds no slot, and neither does a step all of whose
children wait. When that reaches the root, the run can park. Sleeping stops only working time.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from handoffs.runtime.budgets import Account
from handoffs.runtime.clock import Countdown

if TYPE_CHECKING:
    from handoffs.runtime.runs import Run
    from handoffs.runtime.steps import Step


class Slot(Protocol):
    """Room that a step occupies while it works, and not while it waits for a person."""

    async def take(self) -> None: ...
    def give_back(self) -> None: ...


class Waiting:
    run: Run
    parent: Step | None
    children: dict[str, Step]

    closed = False
    slots: tuple[Slot, ...] = ()
    account: Account | None = None  # of its own budget
    asking = False
    parks_at_once = False  # its tasks are a framework's, whose waits `is_passive` cannot read
    _sleeping = False
    _resting = False  # it, or every open step below it, sleeps or waits for a person
    _resting_children = 0
    waiting = False  # it, or every open step below it, waits for a person
    _waiting_children = 0
    _retries_due = 0
    countdown: Countdown | None = None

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
        if self.countdown:
            self.countdown.pause() if waiting else self.countdown.resume()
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
