"""Time no-op handoffs through Temporal, beside plain Temporal activities on the same server.

The client and one runner share this process, as do the plain client and its worker. Temporal's
development server and PostgreSQL both sync each commit. The systems take turns.
"""

import argparse
import asyncio
import contextlib
import os
import statistics
import time
import uuid
from collections import defaultdict
from datetime import timedelta
from importlib.metadata import version

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Worker

import handoffs as hf
from benchmarks.common import positive, print_table
from benchmarks.timing.workloads import STEPS_PER_RUN, Result, result
from tests.services.postgres import Postgres
from tests.services.temporal import Temporal

AT_ONCE = 100  # the slots of a runner, and of a Temporal worker, by default
SYSTEMS = ("run on a queue", "each step on a queue", "plain activities")


@hf.worker
async def step(index: int) -> Result:
    return result(index)


@hf.flow
async def ours(size: int, parallel: bool, queue: str | None) -> int:
    target = hf.options(step, queue=queue)
    if parallel:
        outcomes = await hf.fan_out(target, range(size), limit=AT_ONCE)
    else:
        outcomes = [await hf.handoff(target, index) for index in range(size)]
    return sum(each.status == "completed" for each in outcomes)


@activity.defn
async def plain_step(index: int) -> Result:
    return result(index)


@workflow.defn(sandboxed=False)
class Plain:
    @workflow.run
    async def run(self, size: int, parallel: bool) -> int:
        room = asyncio.Semaphore(AT_ONCE if parallel else 1)

        async def one(index: int) -> Result:
            async with room:
                return await workflow.execute_activity(
                    plain_step, index, start_to_close_timeout=timedelta(seconds=60)
                )

        return len(await asyncio.gather(*map(one, range(size))))


@contextlib.asynccontextmanager
async def system(name, url, address):
    """Gives a function that does `count` runs of `size` steps at once."""
    if name == "plain activities":
        client = await Client.connect(address, data_converter=pydantic_data_converter)

        async def plain(count, size, parallel):
            runs = (
                client.execute_workflow(
                    Plain.run, args=[size, parallel], id=uuid.uuid4().hex, task_queue="plain"
                )
                for _ in range(count)
            )
            return sum(await asyncio.gather(*runs))

        async with Worker(client, task_queue="plain", workflows=[Plain], activities=[plain_step]):
            yield plain
        return
    queue = "handoffs" if name == "each step on a queue" else None
    async with hf.Runtime(url, temporal=address, flows=[ours]) as runtime:

        async def placed(count, size, parallel):
            starts = (runtime.start(ours, size, parallel, queue) for _ in range(count))
            return sum([(await runtime.outcome(id)).value for id in await asyncio.gather(*starts)])

        serving = asyncio.create_task(runtime.serve())
        yield placed
        serving.cancel()
        await asyncio.wait([serving])


async def measure(workloads, repeats, url, address):
    rates = defaultdict(list)
    for _ in range(repeats):
        for name in SYSTEMS:
            async with system(name, url, address) as work:
                await work(2, STEPS_PER_RUN, False)
                for title, (count, size, parallel) in workloads.items():
                    began = time.perf_counter()
                    assert await work(count, size, parallel) == count * size
                    rates[title, name].append(count * size / (time.perf_counter() - began))
    return rates


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.cluster.timing", description=__doc__)
    for name, size in (("chain", 500), ("fan-out", 1000), ("runs", 200), ("repeats", 3)):
        parser.add_argument(f"--{name}", type=positive, default=size, help=f"default: {size}")
    options = parser.parse_args()
    workloads = {
        f"chain of {options.chain:,}": (1, options.chain, False),
        f"fan-out of {options.fan_out:,}, {AT_ONCE} at a time": (1, options.fan_out, True),
        f"{options.runs:,} runs of {STEPS_PER_RUN}": (options.runs, STEPS_PER_RUN, False),
    }
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
    with Postgres() as postgres, Temporal(durable=True) as temporal:
        rates = asyncio.run(
            measure(workloads, options.repeats, postgres.database(), temporal.address)
        )
    rows = [
        [title, *(f"{statistics.median(rates[title, name]):,.0f}" for name in SYSTEMS)]
        for title in workloads
    ]
    print_table([["Handoffs a second", *SYSTEMS], *rows])
    print(
        f"\nMedian of {options.repeats}. "
        f"temporalio {version('temporalio')}, {os.cpu_count()} cores."
    )


if __name__ == "__main__":
    main()
