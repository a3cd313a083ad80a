"""The flows of the sample ledger. Its runs replay them, so keep their names, steps and inputs.

The outside world is the file `events` in the working directory. The model is scripted.
"""

import asyncio
import contextlib
import math
import os
import signal
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

import handoffs as hf
from handoffs.testing import ScriptedModel, tool_call
from tests.servers import events

NO_DEADLINE = hf.Budget(deadline=math.inf, seconds=3600)
till = hf.Gate("till", capacity=1, grace=0.01)


class Count(BaseModel):
    pears: Annotated[int, hf.Observed()]


class Shelf(BaseModel):
    pears: int = 0


def note(kind, detail):
    with open("events", "a") as file:
        print(kind, detail, file=file)


@hf.source(max_age=300, gate=till)
async def stock(item: str) -> int:
    note("read", item)
    hf.provenance(version="v1")
    return 3


@hf.worker(timeout=0.05)
async def dawdle() -> str:
    try:
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        return "too late"


@hf.worker
async def add_one(pears: int) -> int:
    return pears + 1


@hf.effect(key=lambda order: order)
async def pay(order: str) -> str:
    note("write", f"pay {order}")
    return f"receipt {order}"


@pay.compensate
async def pay_back(order: str) -> None:
    note("write", f"pay back {order}")


@hf.effect(approval=True)
async def refund(order: str) -> str:
    note("write", f"refund {order}")
    return f"refunded {order}"


@hf.effect
async def mail(order: str) -> str:
    note("write", f"mail {order}")
    raise ConnectionError("the reply was lost")


@hf.effect(gate=till)
async def ship(order: str) -> str:
    note("write", f"ship {order}")
    if Path("fatal").exists():
        os.kill(os.getpid(), signal.SIGKILL)
    return f"shipped {order}"


@ship.read_back
async def find_shipment(order: str) -> str | None:
    return f"shipped {order}" if f"ship {order}" in events(Path(), "write") else None


@hf.source
async def courier() -> str:
    if not Path("courier").exists():
        raise ConnectionError("the courier is out")
    return Path("courier").read_text()


@hf.worker(tools=[pay], queue="depot")
async def pack(order: str) -> str:
    return f"{await pay(order)} in a {await hf.ask('Which box?')}"


@hf.worker(queue="depot")
async def loiter() -> None:
    note("loiter", "")
    await asyncio.Event().wait()


script = ScriptedModel(tool_call(stock, item="pears"), Count(pears=3), by_turn=True)
counter = hf.Agent("counter", model=script, tools=[stock], output=Count, price=(1, 2))


@hf.flow(budget=NO_DEADLINE, on_wait=lambda item: note("told", item.kind))
async def question() -> list:
    count = (await hf.handoff(counter, "How many pears?")).value
    shelf = hf.State(Shelf)
    await shelf.apply({"pears": count.pears}, shelf.version)
    pears = shelf.pears
    report = await hf.artifact("report", "pear\n" * 1000)
    began, late = await hf.now(), await hf.handoff(dawdle)
    await hf.sleep(0.05)
    receipt = await pay("Q")
    more = await hf.ask("How many more?", int)
    assert began < await hf.now()
    return [pears + more, len(report.open()), late.status, receipt]


@hf.flow(budget=NO_DEADLINE)
async def approval() -> str:
    await stock("plums")
    return await refund("A")


@hf.flow(budget=NO_DEADLINE)
async def unknown() -> str:
    return await mail("U")


@hf.flow(budget=NO_DEADLINE)
async def killed() -> list[str]:
    return [await pay("K"), await ship("K"), await ship("L")]


@hf.flow(budget=hf.Budget(deadline=math.inf, handoffs=2))
async def halted() -> int:
    def plan(shelf):
        return [hf.Task(add_one, shelf.pears, into="pears")]

    return (await hf.supervise(Shelf(), plan, lambda shelf: shelf.pears == 5)).value.pears


@hf.flow(budget=NO_DEADLINE)
async def queued() -> str:
    loitering = asyncio.create_task(loiter())
    await hf.ask("Stop waiting?")
    loitering.cancel()
    return await pack("D")


@hf.flow(budget=NO_DEADLINE)
async def finished() -> list[str]:
    await pay("undone")
    await hf.compensate()
    return [await pay("F"), await courier()]


@hf.flow(budget=NO_DEADLINE)
async def canceled() -> str:
    return await refund("C")


@contextlib.asynccontextmanager
async def runners(temporal):
    """One for the run `queued`, and one for its steps on the queue `depot`."""
    owner = hf.Runtime(temporal=temporal, flows=[queued])
    async with owner, hf.Runtime(temporal=temporal, queue="depot") as guest:
        serving = [asyncio.create_task(each.serve()) for each in (owner, guest)]
        try:
            yield owner
        finally:
            for task in serving:
                task.cancel()
            await asyncio.wait(serving)
