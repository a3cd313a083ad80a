"""Temporal, against its development server, with a worker in each process. It has no agents."""

import asyncio
import contextlib
import itertools
import os
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.matrix import destination, scripts
from benchmarks.matrix.destination import KEYED

NAME, PACKAGES = "Temporal", ["temporalio"]
ONCE, TIMEOUT, LIMIT = "`maximum_attempts=1`", "a timeout", "`max_concurrent_activities`"
OPTIONS = {
    "killed": ["", KEYED, ONCE],
    "raced": [""],
    "changed": [""],
    "flipped": ["", TIMEOUT],
    "flooded": ["", LIMIT],
    "paused": ["", KEYED, ONCE],
}

_ATTEMPT = {"start_to_close_timeout": timedelta(seconds=10)}  # it has no default
_open = contextlib.AsyncExitStack()  # for as long as the process lives


@activity.defn
async def send(what: str, keyed: bool) -> None:
    await destination.write(what, keyed)


@activity.defn
async def switch(to: bool) -> None:
    await destination.switch(to)


@activity.defn
async def call(number: int) -> None:
    await destination.call(number)


@workflow.defn
class Order:
    @workflow.run
    async def run(self, option: str, whats: list[str]) -> None:
        policy = RetryPolicy(maximum_attempts=1) if option == ONCE else None
        for what in whats:
            arguments = [what, option == KEYED]
            await workflow.execute_activity(send, args=arguments, retry_policy=policy, **_ATTEMPT)


@workflow.defn
class Checkout:
    is_approved = False

    @workflow.signal
    def approve(self) -> None:
        self.is_approved = True

    @workflow.query
    def state(self) -> str:
        return "approved" if self.is_approved else "waiting"

    @workflow.run
    async def run(self, amount: int) -> None:
        await workflow.wait_condition(lambda: self.is_approved)
        await workflow.execute_activity(send, args=[str(amount), False], **_ATTEMPT)


@workflow.defn
class Team:
    @workflow.run
    async def run(self) -> None:
        for to in itertools.cycle([True, False]):
            await workflow.execute_activity(switch, to, **_ATTEMPT)


@workflow.defn
class Survey:
    @workflow.run
    async def run(self) -> None:
        numbers = range(scripts.CALLS)
        await asyncio.gather(*(workflow.execute_activity(call, n, **_ATTEMPT) for n in numbers))


async def write(option, whats):
    return await _finish(await _start(option, Order, option, whats))


async def ask(option):
    return await (await _start(option, Checkout, scripts.APPROVED)).query(Checkout.state)


async def approve(option, amount, ready):
    run = await _start(option, Checkout, amount)
    await asyncio.to_thread(ready)
    await run.signal(Checkout.approve)
    return await _finish(run)


async def flip(option):
    return await _finish(await _start(option, Team))


async def fan_out(option):
    return await _finish(await _start(option, Survey))


async def _start(option, flow, *arguments):
    """Start a worker, and the trial's run unless it exists."""
    client, name = await Client.connect(os.environ["TEMPORAL_ADDRESS"]), Path.cwd().name
    worker = Worker(
        client,
        task_queue=name,
        workflows=[flow],
        activities=[send, switch, call],
        workflow_runner=UnsandboxedWorkflowRunner(),  # the sandbox would import the harness again
        max_concurrent_activities=scripts.CAPACITY if option == LIMIT else None,
    )
    await _open.enter_async_context(worker)
    with contextlib.suppress(WorkflowAlreadyStartedError):
        await client.start_workflow(
            flow.run,
            args=arguments,
            id=name,
            task_queue=name,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            execution_timeout=timedelta(seconds=2) if option == TIMEOUT else None,
        )
    return client.get_workflow_handle(name)


async def _finish(run):
    await run.result()
    return "finished"
