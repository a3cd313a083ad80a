"""Budgets across runners. They stay with the run's owner, and a guest asks before it spends."""

from __future__ import annotations

import asyncio

from handoffs.cluster.visits import Grant, Order, Request
from handoffs.core.budgets import NO_LIMITS
from handoffs.core.outcomes import Cause, cause
from handoffs.runtime.budgets import EXTENDABLE, Account
from handoffs.runtime.steps import Step

_CRUMBS = {"usd": 1e-9}  # or a sum of floats could leave a guest just short of what it asked for


class Allowance(Account):
    """A guest's share of all the budgets above its step. It starts with nothing."""

    def __init__(self, step: Step, order: Order) -> None:
        super().__init__(step)
        self.given = dict.fromkeys(order.limited, 0.0)
        self.limits = NO_LIMITS | dict.fromkeys(EXTENDABLE, 0.0) | {"depth": order.levels_left}
        self._refusals_given: dict[str, str] = {}

    def request(self, amounts: dict[str, float]) -> Request | None:
        fits = all(amount <= self.left(name) for name, amount in amounts.items())
        return None if fits else Request(dict(self.used), amounts)

    def take(self, grant: Grant) -> None:
        self.limits |= grant.limits
        self._refusals_given = grant.refusals

    def over(self, name: str, lead: str = "") -> Cause:
        otherwise = f"a budget above it is at its `{name}` limit. Raise that, then resume the run."
        return cause("failed", "over_budget", lead + self._refusals_given.get(name, otherwise))


class Share:
    """The owner's side: what one step that is away has been charged."""

    def __init__(self, step: Step, recorded: dict[str, float]) -> None:
        self._step, self._recorded = step, recorded
        self._held = dict.fromkeys(EXTENDABLE, 0.0)  # on top of what its records show
        self._has_spare = False
        self._short: list[tuple[Account, str]] = []

    async def grant(self, request: Request) -> Grant:
        step, more, recorded = self._step, request.more, self._recorded
        self._hold(request.used, has_spare=False)
        while True:
            await step.run.afford(**more)
            if self._recorded is not recorded:  # its guest was recalled while it waited
                return Grant()
            tightest = {name: min(step.accounts, key=lambda it: it.left(name)) for name in more}
            self._short = [
                (it, name) for name, it in tightest.items() if it.left(name) < more[name]
            ]
            # As for any model call: others may yet give back what they have reserved.
            busy = [it for it, name in self._short if it.in_flight and name != "handoffs"]
            if not busy:
                break
            busy[0].released = busy[0].released or asyncio.Event()
            await busy[0].released.wait()
        limits = dict(request.used)
        for name, account in tightest.items():
            limits[name] += max(0, min(more[name] + _CRUMBS.get(name, 0), account.left(name)))
        self._hold(limits, has_spare="tokens" in more)
        return Grant(limits, {name: it.over(name).reason.message for it, name in self._short})

    def settle(self, recorded: dict[str, float]) -> None:
        """A visit is over, so what was really used is on record."""
        self._hold({name: recorded[name] - self._recorded[name] for name in EXTENDABLE}, False)
        self._recorded, self._held = recorded, dict.fromkeys(EXTENDABLE, 0.0)

    def ran_out(self) -> None:
        for account, name in self._short:
            account.exhausted.add(name)

    def _hold(self, amounts: dict[str, float], has_spare: bool) -> None:
        for account in self._step.accounts:
            for name, amount in amounts.items():
                account.used[name] += amount - self._held[name]
            account.in_flight += has_spare - self._has_spare
            if self._has_spare:
                account.release()
        self._held, self._has_spare = dict(amounts), has_spare
