"""Time-outs, late replies and cancellation."""

import asyncio
import contextlib
import threading

import pytest

import handoffs as hf
from handoffs.testing import JumpClock
from tests.support import across_a_park, endings, forever, handed_off, records, until


class Family:
    """A worker, its child and its grandchild, which never answers."""

    def __init__(self):
        self.started, self.stopped = asyncio.Event(), asyncio.Event()

        @hf.source
        async def grandchild():
            self.started.set()
            try:
                await forever()
            finally:
                self.stopped.set()

        @hf.worker(tools=[grandchild])
        async def child():
            await asyncio.gather(grandchild())

        @hf.worker
        async def parent():
            await hf.handoff(child)

        self.parent = parent


ALL_CANCELED = dict.fromkeys(["grandchild", "child", "parent"], "canceled")


async def test_a_time_out_is_unknown_and_cancels_every_descendant(ledger):
    family, clock = Family(), JumpClock()
    call = asyncio.create_task(handed_off(hf.options(family.parent, timeout=60), clock=clock))
    await family.started.wait()
    clock.jump(60)
    outcome = await call
    assert (outcome.status, outcome.reason.code, outcome.usage.handoffs) == (
        "unknown",
        "timeout",
        1,
    )
    assert endings(ledger) == ALL_CANCELED | {"parent": "unknown", "caller": "completed"}
    assert family.stopped.is_set()


async def test_a_time_out_does_not_hide_a_known_cause():
    clock = JumpClock()

    @hf.source
    async def tool():
        raise OSError("exit code 127")

    @hf.worker(tools=[tool], timeout=60)
    async def stuck():
        await hf.handoff(tool)
        clock.jump(60)
        await forever()

    outcome = await handed_off(stuck, clock=clock)
    assert (outcome.status, "exit code 127" in outcome.reason.message) == ("unknown", True)


async def test_a_stubborn_worker_holds_nobody_up_and_can_start_nothing_more(ledger):
    clock, moved_on, reads = JumpClock(), asyncio.Event(), []

    @hf.source
    async def tool():
        reads.append(1)

    @hf.worker(tools=[tool], timeout=60)
    async def stubborn():
        clock.jump(60)
        with contextlib.suppress(BaseException):
            await forever()
        await moved_on.wait()
        with contextlib.suppress(BaseException):
            await tool()
        return "late"

    @hf.flow
    async def flow():
        outcome = await hf.handoff(stubborn)
        moved_on.set()
        await until(lambda: records(ledger, "late"))
        await hf.ask("Go on?")
        return outcome.status

    assert ((await across_a_park(flow, clock=clock)).value, reads) == ("unknown", [])
    assert [late["value"]["json"] for late in records(ledger, "late")] == ["late"]


async def test_a_thread_that_times_out_has_its_late_reply_recorded(ledger):
    clock, moved_on = JumpClock(), threading.Event()

    @hf.source(timeout=60)
    def slow():
        clock.jump(60)
        moved_on.wait(20)
        return "late"

    @hf.flow
    async def flow():
        outcome = await hf.handoff(slow)
        moved_on.set()
        return [outcome.status, len(outcome.evidence)]

    assert (await hf.run(flow, clock=clock)).value == ["unknown", 0]
    assert [late["value"]["json"] for late in records(ledger, "late")] == ["late"]


def test_a_hung_thread_does_not_keep_the_program_from_ending(programs):
    source = """
        import time, handoffs as hf
        print(hf.run_sync(hf.worker(timeout=0.01)(lambda: time.sleep(600))).status)
    """
    assert programs.run(source) == "unknown"


@pytest.mark.parametrize("how", ["by its caller", "by its parent's end"])
async def test_cancellation_reaches_every_descendant(ledger, how):
    family = Family()

    @hf.flow
    async def flow():
        task = asyncio.create_task(hf.handoff(family.parent))
        await family.started.wait()
        if how == "by its caller":
            task.cancel()
            await family.stopped.wait()

    assert (await hf.run(flow)).status == "completed"
    assert endings(ledger) == ALL_CANCELED | {"flow": "completed"}
    assert family.stopped.is_set()


async def test_a_worker_that_gives_up_on_a_read_does_not_complete():
    @hf.source
    async def hanging():
        await forever()

    @hf.worker(tools=[hanging])
    async def impatient():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(hanging(), 0.01)
        return "all is well"

    assert (await handed_off(impatient)).status == "failed"


async def test_a_canceled_run_stops_everything_and_stays_canceled(ledger):
    family = Family()
    async with hf.Runtime() as runtime:
        id = await runtime.start(family.parent)
        await family.started.wait()
        outcome = await runtime.cancel(id, by="Ada")
    assert (outcome.status, "Ada" in outcome.reason.message) == ("canceled", True)
    assert (endings(ledger), family.stopped.is_set()) == (ALL_CANCELED, True)
    assert (await hf.run(family.parent, id=id)).status == "canceled"


async def test_another_process_can_cancel_a_run(ledger, programs):
    family = Family()
    running = asyncio.create_task(hf.run(family.parent, id="r"))
    await family.started.wait()
    other = programs.start("""
        import asyncio, handoffs as hf
        async def main():
            async with hf.Runtime() as runtime:
                print((await runtime.cancel("r")).status)
        asyncio.run(main())
    """)
    assert ((await running).status, programs.output(other)) == ("canceled", "canceled")
    assert endings(ledger) == ALL_CANCELED


async def test_canceling_a_parked_run_ends_its_steps_and_empties_the_inbox(ledger):
    @hf.worker
    async def asker():
        await hf.ask("Go on?")

    @hf.flow
    async def flow():
        await hf.handoff(asker)

    await hf.run(flow, id="r")
    async with hf.Runtime() as runtime:
        (item,) = await runtime.inbox()
        assert ((await runtime.cancel("r")).status, await runtime.inbox()) == ("canceled", [])
        with pytest.raises(hf.UsageError, match="Nothing waits"):
            await runtime.answer(item.id, "yes")
    assert endings(ledger) == dict.fromkeys(["ask", "asker", "flow"], "canceled")


async def test_canceling_a_finished_run_changes_nothing():
    finished = await hf.run(hf.worker(lambda: 3))
    async with hf.Runtime() as runtime:
        assert (await runtime.cancel(finished.run)).value == 3


async def test_a_task_that_a_step_left_behind_does_not_outlive_it():
    tasks = []

    @hf.worker
    async def untidy():
        tasks.append(asyncio.create_task(late_read()))

    async def late_read():
        await asyncio.sleep(0.02)
        await hf.now()

    await handed_off(untidy)
    await asyncio.wait(tasks)
    assert tasks[0].cancelled()


async def test_endless_delegation_is_stopped():
    @hf.worker
    async def delegate(depth):
        return await delegate(depth + 1)

    outcome = await hf.run(delegate, 0)
    assert (outcome.reason.code, outcome.usage.handoffs) == ("over_budget", 33)
    outcome = await hf.run(hf.options(delegate, budget=hf.Budget(depth=1000)), 0)
    assert (outcome.status, "over 100 steps deep" in outcome.reason.message) == ("failed", True)
