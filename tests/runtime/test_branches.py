"""Tasks and threads keep their own results on resume, however they are created."""

import asyncio
import dataclasses
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import handoffs as hf
from tests.runtime.effects.world import Bank, decide
from tests.support import across_a_park


def ticket_source(is_async=True):
    numbers = itertools.count()

    async def draw() -> int:
        return next(numbers)

    return hf.source(name="ticket")(draw if is_async else lambda: next(numbers))


@dataclasses.dataclass
class Guest:
    name: str


@pytest.mark.parametrize("make", [str, Guest, lambda name: {"name": name}])
@pytest.mark.parametrize("how", ["as_completed", "another order", "with a time limit"])
async def test_tasks_that_are_created_in_another_order_keep_their_results(how, make):
    ticket, seen, names = ticket_source(), [], list("abcdefgh")

    async def serve(guest):
        return repr(guest), None if guest == make("a") else await ticket()

    @hf.flow
    async def flow():
        calls = [serve(make(name)) for name in names]
        names.reverse()
        if how == "as_completed":
            seen.append(dict([await each for each in asyncio.as_completed(calls)]))
        else:
            calls = calls if how == "another order" else [asyncio.wait_for(it, 60) for it in calls]
            seen.append(dict(await asyncio.gather(*calls)))
        await hf.ask("Go on?")

    assert (await across_a_park(flow)).status == "completed"
    assert seen[0] == seen[1]


@pytest.mark.parametrize("when", ["before", "while open", "in the flow"])
async def test_a_programs_own_task_factory_gets_each_task_and_hides_none(when):
    ticket, seen, made, delays = ticket_source(), [], [], {"a": 0, "b": 0.05}
    loop = asyncio.get_running_loop()

    def install():
        earlier = loop.get_task_factory()

        def factory(loop, coro, **options):
            made.append(coro.__name__)
            return earlier(loop, coro) if earlier else asyncio.Task(coro, loop=loop, **options)

        loop.set_task_factory(factory)

    async def branch(name):
        await asyncio.sleep(delays[name])
        return await ticket()

    @hf.flow
    async def flow():
        if when == "in the flow":
            install()
        seen.append(await asyncio.gather(branch("a"), branch("b")))
        await hf.ask("Go on?")

    if when == "before":
        install()
    async with hf.Runtime() as runtime:
        if when == "while open":
            install()
        await runtime.outcome(await runtime.start(flow, id="r"))
        delays.update(a=0.05, b=0)
        await decide("answer", "yes")
        await runtime.outcome("r")
    assert (seen, "branch" in made) == ([[0, 1]] * 2, True)
    assert loop.get_task_factory().__name__ == "factory"


def in_a_pool(work, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def in_threads(work, items):
    results = {}
    threads = [
        threading.Thread(target=lambda it: results.update({it: work(it)}), args=(it,))
        for it in items
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return [results[each] for each in items]


@pytest.mark.parametrize("spread", [in_a_pool, in_threads])
async def test_threads_pass_the_gate_and_are_recorded_and_replayed(spread):
    inside, peaks, seen, numbers = [], [], [], itertools.count()

    @hf.source(gate=hf.Gate(capacity=2))
    def ticket() -> int:
        inside.append(1)
        peaks.append(len(inside))
        time.sleep(0.01)
        inside.pop()
        return next(numbers)

    @hf.effect(approval=True)
    def publish() -> None:
        pass

    @hf.worker(tools=[ticket, publish])
    def crawl() -> None:
        seen.append(spread(lambda page: ticket(), range(8)))
        publish()

    await hf.run(crawl, id="r")
    await decide("approve")
    outcome = await hf.run(crawl, id="r")
    assert (len(outcome.evidence), max(peaks), len(peaks), seen[0]) == (8, 2, 8, seen[1])


async def test_a_write_in_an_executor_is_made_once():
    bank = Bank()

    @hf.flow
    async def flow():
        await asyncio.get_running_loop().run_in_executor(None, asyncio.run, bank.pay("a"))
        await hf.ask("Go on?")

    assert ((await across_a_park(flow)).status, bank.paid) == ("completed", ["a"])


async def test_a_pool_or_a_thread_that_outlives_its_step_belongs_to_no_run():
    ticket, later, results = ticket_source(is_async=False), threading.Event(), []
    thread = threading.Thread(target=lambda: later.wait() and results.append(ticket()))

    @hf.worker(tools=[ticket])
    def work() -> int:
        thread.start()
        return pool.submit(ticket).result()

    with ThreadPoolExecutor(1) as pool:
        assert len((await hf.run(work)).evidence) == 1
        later.set()
        thread.join()
        assert (results, pool.submit(ticket).result()) == ([1], 2)
