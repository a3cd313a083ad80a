"""The workloads on this library, with its default ledger settings."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import handoffs as hf
from benchmarks.timing.workloads import EFFECTS_AT_ONCE, STEPS_PER_RUN, Job, Result, result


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


@hf.effect(key=lambda i: i)
async def write(i: int) -> Result:
    return result(i)


@hf.flow
async def effects(n: int, first_key: int, width: int) -> int:
    outcomes = await hf.fan_out(write, range(first_key, first_key + n), limit=width)
    # A key that was used before would get the recorded result, which costs less.
    return completed([each for each in outcomes if not each.effects[0].reused])


@asynccontextmanager
async def jobs(database: Path | str, api: str) -> AsyncIterator[dict[str, Job]]:
    fan_out = fan_out_unbounded if api == "unbounded" else fan_out_default
    async with hf.Runtime(database, flows=[chain, fan_out, effects]) as runtime:
        keys_used = 0

        async def run(flow, *args: int) -> int:
            return (await runtime.outcome(await runtime.start(flow, *args))).value

        async def new_effects(width: int, n: int) -> int:
            nonlocal keys_used
            keys_used += n
            return await run(effects, n, keys_used - n, width)

        async def runs(n: int) -> int:
            return sum(await asyncio.gather(*(run(chain, STEPS_PER_RUN) for _ in range(n))))

        yield {
            "chain": partial(run, chain),
            "fan_out": partial(run, fan_out),
            "runs": runs,
            **{name: partial(new_effects, width) for name, width in EFFECTS_AT_ONCE.items()},
        }
