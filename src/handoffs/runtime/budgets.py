"""Holding a tree of steps to its budgets: handoffs, depth and time."""

from __future__ import annotations

import asyncio
import math
from typing import TYPE_CHECKING

from handoffs.core.budgets import DEFAULT_LIMITS, NO_LIMITS, Budget
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Cause, Stop, cause
from handoffs.ledger.history import StepLog, is_handoff
from handoffs.ledger.records import Extended, Worked
from handoffs.runtime.clock import Countdown, Timer

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step

EXTENDABLE = ("tokens", "usd", "handoffs")
# Code that ignores this many refusals will not stop by itself.
MAX_REFUSALS = 10_000
# Working time is recorded in steps of this share of its limit, which is what a crash can lose.
_WORKED_SHARE = 0.02


def checked(budget: object) -> Budget | None:
    if budget is None or isinstance(budget, Budget):
        return budget
    raise UsageError(f"budget= takes an hf.Budget, not {budget!r:.60}.")


class Account:
    """What one budget has left. All attempts at a task share one."""

    _countdown: Countdown | None = None
    _deadline: Timer | None = None
    _worked_s = 0.0
    _refusals = 0
    in_flight = 0  # reservations whose calls have not ended
    released: asyncio.Event | None = None

    def __init__(self, step: Step) -> None:
        self.step, self.first = step, step.id
        budget = step.target.budget
        self.given = budget.limits(step.started) if budget else {}
        self.limits = NO_LIMITS | self.given
        if step.parent is None:
            deadline = step.started + DEFAULT_LIMITS["deadline"]
            self.limits = DEFAULT_LIMITS | {"deadline": deadline} | self.given
        self.used = dict.fromkeys(EXTENDABLE, 0.0)
        self.exhausted: set[str] = set()

    def recall(self, log: StepLog) -> None:
        """Take in what earlier executions of this attempt used, and were granted."""
        self._worked_s += log.worked_s
        for amounts in log.grants.values():
            self._raise(amounts)
        for name, amount in used_below(log).items():
            self.used[name] += amount

    def left(self, name: str) -> float:
        return self.limits[name] - self.used[name]

    def release(self) -> None:
        """A reservation has ended, so whoever waits for room may look again."""
        if self.released:
            self.released.set()
            self.released = None

    def refusal(self, name: str, wanted: str) -> Stop:
        self.exhausted.add(name)
        self._refusals += 1
        why = self.over(name, f"{wanted}, but ")
        if self._refusals > MAX_REFUSALS:
            self.step.close([why])
        return Stop(why.status, why.reason.code, why.reason.message)

    def over(self, name: str, lead: str = "") -> Cause:
        limit = self.limits[name]
        amount = "" if name == "deadline" else f" of {limit:,.10g}"
        used = f" ({self.used[name]:,.10g} used)" if name in self.used else ""
        kind = "budget" if name in self.given else "default budget"
        message = (
            f"{lead}{self.step.target.name} is at its {kind}'s `{name}` limit{amount}{used}. "
            f"Raise it with `budget=hf.Budget({name}=...)`, then resume the run."
        )
        return cause("failed", "over_budget", message)

    def _raise(self, amounts: dict[str, float]) -> None:
        for name, amount in amounts.items():
            self.limits[name] += amount

    def extend(self, grant: str, amounts: dict[str, float]) -> None:
        step = self.step
        if amounts and not (step.log and grant in step.log.grants):
            self._raise(amounts)
            step.announce()
            step.run.append(Extended(step.id, grant, amounts))
        self.exhausted -= amounts.keys()
        self._refusals = 0

    # Time

    def start(self, step: Step) -> None:
        """Start the clocks, for a step that is about to work."""
        self.step, clock = step, step.run.clock
        left_s = {
            "seconds": self.limits["seconds"] - self._worked_s,
            "deadline": self.limits["deadline"] - clock.now(),
        }
        for name, amount in left_s.items():
            if amount <= 0:
                raise self.refusal(name, "It was to go on")
        if left_s["seconds"] < math.inf:
            self._countdown = Countdown(clock, left_s["seconds"], lambda: self._expire("seconds"))
        if left_s["deadline"] < math.inf:
            self._deadline = clock.call_later(left_s["deadline"], lambda: self._expire("deadline"))

    def _expire(self, name: str) -> None:
        self.step.close([self.over(name)])

    def set_working(self, working: bool) -> None:
        if self._countdown:
            self._countdown.resume() if working else self._countdown.pause()

    def save_worked(self, finally_: bool = False) -> None:
        """Record the working time that has passed, so that a restart does not give it back."""
        if self._countdown:
            limit_s = self.limits["seconds"]
            unsaved_s = limit_s - self._countdown.left_s - self._worked_s
            if unsaved_s > (0 if finally_ and "seconds" in self.given else limit_s * _WORKED_SHARE):
                self._worked_s += unsaved_s
                self.step.announce()
                self.step.run.append(Worked(self.step.id, unsaved_s))

    def stop(self) -> None:
        self.set_working(False)
        self._countdown = None
        if self._deadline:
            self._deadline.cancel()


def used_below(log: StepLog) -> dict[str, float]:
    used = dict.fromkeys(EXTENDABLE, 0.0)
    for each in log.walk():
        used["tokens"] += each.charged.tokens
        used["usd"] += each.charged.usd
        kind, started = each.start.kind, (child for child in each.children if not child.refused)
        used["handoffs"] += sum(is_handoff(child.start.kind, kind) for child in started)
    return used


def is_new_handoff(step: Step) -> bool:
    is_new = step.log is None or step.log.refused
    return bool(step.parent and is_new and is_handoff(step.target.kind, step.parent.target.kind))


def admit(step: Step) -> None:
    """Count a step against every budget above it, or refuse it. Then start its own budget."""
    if (parent := step.parent) and is_new_handoff(step):
        for account in parent.accounts:
            if account.left("handoffs") < 1:
                raise account.refusal("handoffs", f"{step.target.name} was to be handed work")
            if step.level - account.step.level > account.limits["depth"]:
                raise account.refusal("depth", f"{step.target.name} was to go one level deeper")
        for account in parent.accounts:
            account.used["handoffs"] += 1
    if step.account:
        step.account.start(step)


def extend_budgets(
    step: Step,
    grant_id: str,
    tokens: float | None = None,
    usd: float | None = None,
    handoffs: float | None = None,
) -> None:
    """Raise the budgets of this step and those above it, once for each `grant_id`.

    With no amounts, each gets its original limits once more.
    """
    asked = {"tokens": tokens, "usd": usd, "handoffs": handoffs}
    for account in step.accounts:
        amounts = {name: amount for name, amount in asked.items() if amount is not None}
        if not amounts:
            original = DEFAULT_LIMITS | account.given
            chosen = account.given.keys() | account.exhausted
            amounts = {name: original[name] for name in EXTENDABLE if name in chosen}
        finite = {name: it for name, it in amounts.items() if account.limits[name] + it < math.inf}
        account.extend(grant_id, finite)
