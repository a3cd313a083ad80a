"""A destination that keeps every write that it gets, and a person at the inbox."""

import asyncio
import contextlib

import handoffs as hf
from handoffs.testing import JumpClock


class Bank:
    """`pay` meets each of `faults` in turn: an exception before the write, `Lost` after it."""

    def __init__(self, *faults, read_back=False, **settings):
        self.paid, self.ids, self.entered, self.faults = [], [], 0, list(faults)

        @hf.effect(**settings)
        async def pay(order: str, amount: int = 1) -> str:
            self.entered += 1
            fault = self.faults.pop(0) if self.faults else None
            if isinstance(fault, Exception):
                raise fault
            if isinstance(fault, asyncio.Event):
                await fault.wait()
            self.paid.append(order)
            self.ids.append(hf.current().effect_id)
            if fault is Lost:
                raise Lost
            return f"receipt {len(self.paid)}"

        async def find():
            id = hf.current().effect_id
            return f"receipt {self.ids.index(id) + 1}" if id in self.ids else None

        self.pay = pay
        if read_back:
            pay.read_back(find)


class Lost(ConnectionError):
    """The write landed, and its reply did not."""


def by_order(order):
    return order


def states(outcome):
    return [effect.state for effect in outcome.effects]


def verdict(outcome):
    return outcome.status, outcome.reason.code


def paying(bank):
    @hf.flow
    async def checkout(order: str = "a", amount: int = 1):
        return await bank.pay(order, amount)

    return checkout


async def inbox(kind=None):
    async with hf.Runtime() as runtime:
        return [item for item in await runtime.inbox() if kind in (None, item.kind)]


async def decide(verb, *args, kind=None, clock=None, **kwargs):
    """Decide the one open item, from a runtime that has no flows. Returns it as it was asked."""
    [item] = await inbox(kind)
    async with hf.Runtime(clock=clock) as runtime:
        await getattr(runtime, verb)(item.id, *args, **kwargs)
    return item


@contextlib.asynccontextmanager
async def racing_clock():
    """A clock on which two seconds pass every few milliseconds."""
    clock = JumpClock()

    async def race():
        while True:
            await asyncio.sleep(0.002)
            clock.jump(2)

    task = asyncio.create_task(race())
    try:
        yield clock
    finally:
        task.cancel()
