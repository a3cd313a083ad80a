"""What the runners of the fault campaign execute. Each write goes to the `Destination`."""

import asyncio
import os

import handoffs as hf

CAPACITY = 5
gate = hf.Gate("destination", capacity=CAPACITY, max_wait=3600, grace=1)


async def call(verb: str, order: int, what: str) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ["DESTINATION"]))
    try:
        writer.write(f"{verb} {os.getpid()} {order} {what}\n".encode())
        return (await reader.readline()).decode().strip()
    finally:
        writer.close()


@hf.source(max_age=5)
async def price(order: int) -> int:
    return 10 + order


@hf.effect(key=lambda order: order, approval=lambda order: order % 10 == 0, gate=gate, settle=1)
async def charge(order: int, amount: int) -> str:
    return await call("write", order, "charge")


@charge.read_back
async def find_charge(order: int) -> str | None:
    return await call("find", order, "charge") or None


@hf.effect(gate=gate)
async def ship(order: int) -> str:
    """It has no key and no read-back, so only a person can settle one that is cut off."""
    return await call("write", order, "ship")


@hf.worker(tools=[ship], retries=1)
async def packer(order: int) -> str:
    return await ship(order)


@hf.flow
async def sell(order: int) -> str:
    """One order in four has one of its writes made on another queue."""
    charging = hf.options(charge, queue="far" if order % 8 == 0 else None)
    charged = await hf.handoff(charging, order, await price(order))
    if not isinstance(charged, hf.Completed):
        return charged
    return await hf.handoff(hf.options(packer, queue="far" if order % 8 == 1 else None), order)
