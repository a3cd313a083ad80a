"""Reserving tokens and money before a model call, so that parallel calls cannot overshoot."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, NamedTuple

from handoffs.core.outcomes import NO_USAGE, Stop, Usage
from handoffs.core.payloads import encode
from handoffs.ledger.records import Reserved
from handoffs.llm.prompts import tell_task
from handoffs.runtime.budgets import Account
from handoffs.runtime.gates.gate import Gate, default_gate
from handoffs.runtime.gates.tickets import Ticket

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step

# A reply that may be no longer than this is not worth paying for.
_LEAST_OUTPUT_TOKENS = 64
# What is reserved for a reply with no `max_tokens`. A tight budget makes it the limit.
DEFAULT_OUTPUT_TOKENS = 8192
# The longest reply of a model whose own maximum is not known.
ASSUMED_LONGEST_REPLY = 128_000


class ReplyLimit(NamedTuple):
    """What bounds a reply, in tokens."""

    given: int | None = None  # the request's own `max_tokens`
    longest: int | None = None  # the model's own maximum
    thinking: int = 0  # set aside for reasoning, so that a lower limit is refused
    is_generous: bool = False  # a reply was cut off, so the next may take all that is left


def _has_limit(step: Step, name: str) -> bool:
    """Whether the user, and not just the default, limits this for the step."""
    return any(account.given.get(name, float("inf")) < float("inf") for account in step.accounts)


class Passage:
    """One model call's way through its provider's gate and its budgets.

    The caller sets `used` once the provider has answered. Until then all that was reserved counts.
    """

    used: Usage | None = None

    def __init__(
        self, step: Step, downstream: tuple[str | None, object], gate: Gate | None, model: str
    ) -> None:
        """`downstream` is the provider's name, and whatever tells its servers apart."""
        self._step, self._model, self._provider = step, model, downstream[0] or ""
        self._gate = gate or default_gate(step.run.host, downstream)
        self.is_limited = _has_limit(step, "tokens") or _has_limit(step, "usd")

    @contextlib.asynccontextmanager
    async def paid(
        self, price: Callable[[int, int], float] | None, input_tokens: int, limit: ReplyLimit
    ) -> AsyncIterator[int | None]:
        """Gives the `max_tokens` that the request must carry."""
        step = self._step
        reservation = _Reservation(step, price, self._model, self._provider)
        longest = limit.longest or ASSUMED_LONGEST_REPLY
        async with Ticket(step.run, self._gate, self._model, step) as ticket:
            try:
                wanted = limit.given or min(DEFAULT_OUTPUT_TOKENS + limit.thinking, longest)
                # With room for the longest reply, the request can go as it is.
                if (
                    self.is_limited
                    and not limit.given
                    and (limit.is_generous or not await reservation.short_of(input_tokens, longest))
                ):
                    wanted = longest
                least = min(limit.thinking + _LEAST_OUTPUT_TOKENS, wanted)
                allowed = await reservation.make(input_tokens, wanted, least)
                self.used = NO_USAGE  # until the call starts
                await ticket.wait_out_pause()
                self.used = None
                is_needed = allowed < longest if self.is_limited else allowed < wanted
                yield allowed if limit.given or is_needed else None
            finally:
                reservation.settle(self.used)


class _Reservation:
    """The most that one call can cost. It stays charged unless `settle` learns the real cost."""

    def __init__(
        self, step: Step, price: Callable[[int, int], float] | None, model: str, provider: str
    ) -> None:
        """`price` gives the most that so many input and output tokens can cost, if known."""
        if price is None and _has_limit(step, "usd"):
            raise Stop(
                "failed",
                "no_price",
                f"The model {model} has no known price, so a `usd` budget cannot hold it. "
                "Give the agent `price=`, or limit `tokens` instead.",
            )
        self._step, self._model, self._provider = step, model, provider
        self._has_price = price is not None
        self._price = price or (lambda _in, _out: 0.0)
        self._before = step.usage
        self._held: Usage | None = None

    async def make(self, input_tokens: int, output_tokens: int, least: int) -> int:
        """Reserve, and return how many output tokens the call may have.

        If it does not fit, it waits for other calls to give back what they did not use. With none
        left to wait for, it settles for a shorter reply.
        """
        step = self._step
        while short := await self.short_of(input_tokens, output_tokens):
            account, name = short
            if account.in_flight:
                account.released = account.released or asyncio.Event()
                await account.released.wait()
            elif fewer := self._affordable(account, input_tokens, least, output_tokens):
                output_tokens = fewer
            else:
                takes = f"may take {input_tokens:,} tokens in and needs {least:,} for its reply"
                raise account.refusal(name, f"A call of the model {self._model} {takes}")
        self._held = held = self._cost(input_tokens, output_tokens)
        self._charge(held, 1, 1)
        step.usage = self._before + held
        step.announce()
        step.reserved = self._record(held)
        await step.run.commit([step.reserved])
        return output_tokens

    def _record(self, held: Usage) -> Reserved:
        step = self._step
        record = Reserved(step.id, held, self._model, self._provider)
        if self._has_price:
            reply_usd = held.usd - self._price(held.input_tokens, 0)
            record.output_rate = reply_usd / held.output_tokens
        assert step.parent
        record.task_bytes = len(encode(tell_task(step.parent.call, step.run.secrets)))
        return record

    def settle(self, used: Usage | None) -> None:
        """The call has ended. With None it gave no answer, and may have cost all of it."""
        held, step = self._held, self._step
        if held is None:
            return
        self._held = None
        if used is None or step.closed:  # a closed step's record already has the whole of it
            used = held
        self._charge(held, -1, -1)
        self._charge(used, 1, 0)
        step.usage = self._before + used
        for account in step.accounts:
            account.release()

    def _cost(self, input_tokens: int, output_tokens: int) -> Usage:
        return Usage(0, 1, input_tokens, 0, output_tokens, self._price(input_tokens, output_tokens))

    async def short_of(self, input_tokens: int, output_tokens: int) -> tuple[Account, str] | None:
        cost = self._cost(input_tokens, output_tokens)
        await self._step.run.afford(tokens=cost.tokens, usd=cost.usd)
        for account in self._step.accounts:
            if name := _lacking(account, cost):
                return account, name
        return None

    def _affordable(self, account: Account, input_tokens: int, least: int, most: int) -> int | None:
        if _lacking(account, self._cost(input_tokens, least)):
            return None
        while most - least > 1:
            middle = (least + most) // 2
            fits = not _lacking(account, self._cost(input_tokens, middle))
            least, most = (middle, most) if fits else (least, middle)
        return least

    def _charge(self, usage: Usage, sign: int, calls: int) -> None:
        for account in self._step.accounts:
            account.used["tokens"] += sign * usage.tokens
            account.used["usd"] += sign * usage.usd
            account.in_flight += calls


def _lacking(account: Account, cost: Usage) -> str | None:
    if cost.tokens > account.left("tokens"):
        return "tokens"
    return "usd" if cost.usd and cost.usd > account.left("usd") else None
