"""The workloads on this library, with its default ledger settings."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import handoffs as hf
from benchmarks.timing.workloads import STEPS_PER_RUN, Job, Result, result


@hf.worker
async def work(i: int) -> Result:
    return result(i)


def completed(outcomes: list[hf.Outcome[Result]]) -> int:
    return sum(isinstance(outcome, hf.Completed) for outcome in outcomes)


@hf.flow
async def chain(n: int) -> int:
    return completed([await hf.handoff(work, i) for i in range(n)])


@hf.flow
async def fan_out_unbounded(n: int) -> int:
    return completed(await hf.fan_out(work, range(n), limit=n))


@hf.flow
async def fan_out_default(n: int) -> int:
    return completed(await hf.fan_out(work, range(n)))


@asynccontextmanager
async def jobs(database: Path, api: str) -> AsyncIterator[dict[str, Job]]:
    fan_out = fan_out_unbounded if api == "unbounded" else fan_out_default
    async with hf.Runtime(database, flows=[chain, fan_out]) as runtime:

        async def run(flow, n: int) -> int:
            return (await runtime.outcome(await runtime.start(flow, n))).value

        async def runs(n: int) -> int:
            return sum(await asyncio.gather(*(run(chain, STEPS_PER_RUN) for _ in range(n))))

        yield {"chain": partial(run, chain), "fan_out": partial(run, fan_out), "runs": runs}
