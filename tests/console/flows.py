"""Runs to look at."""

from typing import Annotated

from pydantic import BaseModel

import handoffs as hf

sent = []


@hf.source(max_age=300)
async def errors(service: str) -> int:
    hf.provenance(version="v7", origin="metrics")
    return 310


class Finding(BaseModel):
    errors: Annotated[int, hf.Observed(errors)]


@hf.worker(tools=[errors])
async def analyst(service: str) -> Finding:
    read = await errors(service)
    return Finding(errors=4242 if service == "payments" else read)


@hf.effect(approval=True)
async def roll_back(service: str, cents: int = 0) -> str:
    sent.append(service)
    return "rolled back"


@hf.flow
async def incident(service: str = "checkout", cents: int = 0) -> str:
    await hf.fan_out(analyst, [service, "payments"])
    return await roll_back(service, cents)


@hf.flow
async def survey(size: int) -> None:
    await hf.fan_out(analyst, ["payments" if n == 70 else f"shop {n}" for n in range(size)])


@hf.flow
async def asks(question: str = "How many?") -> int:
    return await hf.ask(question, int)


async def waiting(run):
    async with hf.Runtime() as runtime:
        (item,) = [item for item in await runtime.inbox() if item.run == run]
    return item
