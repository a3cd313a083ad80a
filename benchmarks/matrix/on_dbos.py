"""DBOS, on SQLite. It has no agents. The agent SDKs' durable add-ons use its helpers."""

import asyncio
import itertools

from dbos import DBOS, SetWorkflowID, SetWorkflowTimeout

from benchmarks.matrix import destination, scripts
from benchmarks.matrix.destination import KEYED
from benchmarks.matrix.processes import PATIENCE_S, STORE

NAME, PACKAGES = "DBOS", ["dbos"]
ON_DBOS = "on DBOS"
ONCE, TIMEOUT, QUEUE = "`max_recovery_attempts=0`", "a timeout", "a queue"
OPTIONS = {
    "killed": ["", KEYED, ONCE],
    "raced": [""],
    "changed": [""],
    "flipped": ["", TIMEOUT],
    "flooded": ["", QUEUE],
    "paused": ["", KEYED],
}

send = DBOS.step()(destination.write)
switch = DBOS.step()(destination.switch)
call = DBOS.step()(destination.call)


async def start(workflow, *arguments):
    """Launching recovers the run if there is one, and then its id makes the start do nothing."""
    config = {"name": "matrix", "system_database_url": f"sqlite:///{STORE}", "enable_otlp": False}
    DBOS(config=config)
    DBOS.launch()
    with SetWorkflowID("run"):
        return await DBOS.start_workflow_async(workflow, *arguments)


async def finish(workflow, *arguments):
    await (await start(workflow, *arguments)).get_result()
    return "finished"


async def approval():
    await DBOS.set_event_async("state", "waiting")
    assert await DBOS.recv_async("approval", timeout_seconds=PATIENCE_S)


async def park(workflow):
    await start(workflow, scripts.APPROVED)
    return await DBOS.get_event_async("run", "state")


async def resume(workflow, amount, ready):
    run = await start(workflow, amount)
    await asyncio.to_thread(ready)
    await DBOS.send_async("run", True, "approval")
    await run.get_result()
    return "finished"


@DBOS.workflow()
async def checkout(amount):
    await approval()
    await send(str(amount))


async def write(option, whats):
    @DBOS.workflow(**({"max_recovery_attempts": 0} if option == ONCE else {}))
    async def order():
        for what in whats:
            await send(what, option == KEYED)

    return await finish(order)


async def ask(option):
    return await park(checkout)


async def approve(option, amount, ready):
    return await resume(checkout, amount, ready)


async def flip(option):
    @DBOS.workflow()
    async def team():
        for to in itertools.cycle([True, False]):
            await switch(to)

    with SetWorkflowTimeout(2 if option == TIMEOUT else None):
        return await finish(team)


async def fan_out(option):
    @DBOS.workflow()
    async def one(number):
        await call(number)

    @DBOS.workflow()
    async def survey():
        if option != QUEUE:
            return await asyncio.gather(*map(call, range(scripts.CALLS)))
        queue = await DBOS.register_queue_async(
            "destination", global_concurrency=scripts.CAPACITY, polling_interval_sec=0.1
        )
        runs = [await queue.enqueue_async(one, number) for number in range(scripts.CALLS)]
        return [await run.get_result() for run in runs]

    return await finish(survey)
