"""A write whose task was given up on, or whose result `gather` dropped, is not made again."""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import handoffs as hf
from tests.runtime.effects.world import Bank, inbox
from tests.support import until


async def fail_after(event):
    await event()
    raise RuntimeError


@pytest.mark.parametrize("in_helper", [False, True])
@pytest.mark.parametrize("how", ["gather", "group", "wait", "shield", "timeout"])
async def test_a_retry_after_a_result_was_dropped_is_held(how, in_helper):
    release = asyncio.Event()
    bank = Bank(*[release] * (how in ("wait", "shield")))

    async def helper():
        await bank.pay("a")

    async def entered():
        while not bank.entered:
            await asyncio.sleep(0.005)

    async def first(pay):
        task = asyncio.ensure_future(pay)
        if how in ("wait", "shield"):
            await entered()
            await (
                asyncio.wait([task], timeout=0)
                if how == "wait"
                else asyncio.wait_for(asyncio.shield(task), 0.001)
            )
        elif how == "timeout":
            async with asyncio.timeout(None) as limit:
                task.add_done_callback(lambda _: limit.reschedule(0))
                await asyncio.gather(task, asyncio.sleep(60))
        else:
            done = asyncio.Event()
            task.add_done_callback(lambda _: done.set())
            await asyncio.gather(task, fail_after(done.wait))

    async def in_a_group(pay):
        async with asyncio.TaskGroup() as group:
            done = asyncio.Event()
            group.create_task(pay).add_done_callback(lambda _: done.set())
            group.create_task(fail_after(done.wait))

    @hf.flow(on_wait=lambda _: loop.call_soon_threadsafe(release.set))
    async def flow():
        with contextlib.suppress(Exception):
            await (in_a_group if how == "group" else first)(
                helper() if in_helper else bank.pay("a")
            )
        await (helper() if in_helper else bank.pay("a"))

    loop = asyncio.get_running_loop()
    assert ((await hf.run(flow)).status, bank.paid) == ("input_required", ["a"])


async def test_a_task_that_was_given_up_on_does_not_write_after_its_replacement():
    bank, replaced = Bank(), asyncio.Event()

    async def slow():
        await replaced.wait()
        await bank.pay("a")

    @hf.flow(on_wait=lambda _: loop.call_soon_threadsafe(held.set))
    async def flow():
        await asyncio.wait([asyncio.create_task(slow())], timeout=0)
        await bank.pay("a")
        replaced.set()
        await held.wait()

    loop, held = asyncio.get_running_loop(), asyncio.Event()
    assert ((await hf.run(flow)).status, bank.paid) == ("completed", ["a"])


@pytest.mark.parametrize("how", ["gather", "exceptions", "group", "window", "polling", "completed"])
async def test_writes_whose_results_were_taken_can_be_made_again(how):
    bank = Bank()

    async def pay():
        await bank.pay("a")

    async def twice():
        if how == "group":
            async with asyncio.TaskGroup() as group:
                group.create_task(pay()), group.create_task(pay())
        elif how == "window":
            first = asyncio.create_task(pay())
            await asyncio.wait(
                [first, asyncio.create_task(asyncio.sleep(0))], return_when="FIRST_COMPLETED"
            )
            await asyncio.wait([first, asyncio.create_task(pay())])
        elif how == "polling":
            for task in map(asyncio.create_task, (pay(), pay())):
                while not (await asyncio.wait([task], timeout=0))[0]:
                    pass
        elif how == "completed":
            for each in asyncio.as_completed([pay(), pay()]):
                await each
        else:
            failing = [fail_after(lambda: asyncio.sleep(0.05))] if how == "exceptions" else []
            await asyncio.gather(pay(), bank.pay("a"), *failing, return_exceptions=bool(failing))

    @hf.flow
    async def flow():
        await twice()
        await twice()

    assert ((await hf.run(flow)).status, bank.paid, await inbox()) == ("completed", ["a"] * 4, [])


@pytest.mark.parametrize("how", ["to_thread", "Thread", "pool"])
async def test_a_retry_after_giving_up_on_a_thread_is_held(how):
    sent, go = [], threading.Event()

    @hf.effect
    def send() -> None:
        sent.append(1)

    def work():
        send()
        go.wait(30)

    def give_up():
        if how == "Thread":
            (thread := threading.Thread(target=work)).start()
        else:
            future = ThreadPoolExecutor().submit(work)
        while not sent:
            time.sleep(0.01)
        thread.join(0.2) if how == "Thread" else concurrent.futures.wait([future], 0.2)

    @hf.flow
    async def notify():
        if how == "to_thread":
            task = asyncio.create_task(asyncio.to_thread(work))
            await until(lambda: sent)
            await asyncio.wait([task], timeout=0.2)
        else:
            await asyncio.to_thread(give_up)
        go.set()
        await send()

    assert ((await hf.run(notify)).status, sent) == ("input_required", [1])
