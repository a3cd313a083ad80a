"""A resumed run gets what it got before."""

import asyncio
import contextlib
import dataclasses
import itertools
import random
from datetime import UTC, datetime

import pytest

import handoffs as hf
from handoffs.testing import JumpClock
from tests.support import across_a_park, answer_all, forever, query, until


@pytest.fixture
def ticket():
    """A source whose every real call gives a new number."""
    numbers = itertools.count()

    @hf.source
    async def ticket(delay_s=0):
        number = next(numbers)
        await asyncio.sleep(delay_s)
        return number

    return ticket


async def both_executions(body):
    """What `body` gives when it first runs, and when it is replayed."""
    seen = []

    @hf.flow
    async def flow():
        seen.append(await body(len(seen)))
        await hf.ask("Go on?")

    assert (await across_a_park(flow)).status == "completed"
    return seen


async def test_steps_and_clock_reads_replay(ticket):
    async def body(_):
        return [await ticket(), await ticket(), await hf.now(), await hf.handoff(ticket)]

    first, again = await both_executions(body)
    assert (first, first[:2]) == (again, [0, 1])


@pytest.mark.parametrize("style", ["gather", "task group", "workers"])
async def test_identical_calls_in_concurrent_branches_never_swap(ticket, style):
    async def body(execution):
        async def branch(n):
            await asyncio.sleep(0.005 * (3 - n if execution else n))
            return [await ticket(), await ticket()]

        if style == "gather":
            return await asyncio.gather(*map(branch, range(4)))
        if style == "workers":
            return await asyncio.gather(*map(hf.worker(tools=[ticket])(branch), range(4)))
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(branch(n)) for n in range(4)]
        return [task.result() for task in tasks]

    first, again = await both_executions(body)
    assert first == again


async def test_a_race_has_the_same_winner(ticket):
    async def body(_):
        tasks = [asyncio.create_task(ticket(delay_s)) for delay_s in (0.2, 0, 0.1)]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        winners = [task.result() for task in done]
        await asyncio.wait(pending)
        return winners

    assert await both_executions(body) == [[1], [1]]


async def test_a_race_whose_losers_were_canceled_has_the_same_winner(ticket):
    async def body(_):
        tasks = [asyncio.create_task(ticket(delay_s)) for delay_s in (60, 0.01)]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        return [task.result() for task in done]

    assert await both_executions(body) == [[1], [1]]


@pytest.mark.parametrize("seed", range(5))
async def test_branches_finish_in_the_same_order(ticket, seed):
    async def body(_):
        chance, order = random.Random(seed), []

        async def branch(delays):
            for delay_s in delays:
                order.append(await ticket(delay_s))

        plans = [[chance.randrange(4) / 500 for _ in range(4)] for _ in range(6)]
        await asyncio.gather(*map(branch, plans))
        return order

    first, again = await both_executions(body)
    assert first == again


@pytest.mark.parametrize("seed", range(5))
async def test_a_pool_of_branches_that_share_a_queue_repeats_no_read(seed):
    reads = []

    @hf.source
    async def read(n):
        reads.append(n)
        await asyncio.sleep(random.Random(seed * 100 + n).randrange(3) / 1000)

    async def body(_):
        jobs = iter(range(30))

        async def drain():
            for n in jobs:
                await read(n)

        await asyncio.gather(drain(), drain(), drain())

    await both_executions(body)
    assert sorted(reads) == list(range(30))


async def test_a_wait_that_timed_out_times_out_again():
    calls = []

    @hf.source
    async def slow_once():
        calls.append(1)
        return "quick" if len(calls) > 1 else await forever()

    async def body(_):
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(slow_once(), 0.05)
        return "gave up"

    assert (await both_executions(body), calls) == (["gave up"] * 2, [1])


async def test_a_race_against_a_durable_sleep_replays(ticket):
    async def body(_):
        timer, work = asyncio.create_task(hf.sleep(0.01)), asyncio.create_task(ticket(60))
        await asyncio.wait([timer, work], return_when=asyncio.FIRST_COMPLETED)
        work.cancel()
        return timer.done()

    assert await both_executions(body) == [True, True]


async def test_added_and_reordered_steps_leave_the_others_their_results(ticket):
    async def body(execution):
        delays = (0.002, 0.003, 0.001) if execution else (0.001, 0.002)
        return {delay_s: await ticket(delay_s) for delay_s in delays}

    first, again = await both_executions(body)
    assert again == first | {0.003: 2}


async def test_an_interrupted_sleep_waits_only_for_what_is_left(ledger):
    clock = JumpClock(datetime(2030, 1, 1, tzinfo=UTC))

    @hf.flow
    async def nap():
        began = await hf.now()
        await hf.sleep(3600)
        return (await hf.now() - began).seconds

    async with hf.Runtime(clock=clock) as runtime:
        await runtime.start(nap, id="r")
        await until(lambda: query(ledger, "SELECT 1 FROM records WHERE instr(body, 'sleep')"))
    clock.jump(3599.99)
    assert (await hf.run(nap, id="r", clock=clock)).value == 3600


@pytest.mark.parametrize(
    ("error", "status"), [(ConnectionError(), "failed"), (TimeoutError(), "unknown")]
)
async def test_continuing_reopens_the_last_bad_step_and_nothing_else(ticket, error, status):
    errors = [error]

    @hf.source
    async def flaky():
        if errors:
            raise errors.pop()
        return "up"

    @hf.worker(tools=[ticket, flaky])
    async def inner():
        return [await ticket(), await flaky()]

    @hf.flow
    async def flow():
        return [await ticket(), await inner()]

    assert (await hf.run(flow, id="r")).status == status
    assert (await hf.run(flow, id="r")).value == [0, [1, "up"]]


async def test_continuing_a_fan_out_tries_only_its_failures_again():
    calls = []

    @hf.source
    async def read(n):
        calls.append(n)
        return 1 / 0 if n == 1 and calls.count(1) == 1 else n

    @hf.flow
    async def flow():
        return [each.value for each in await hf.fan_out(read, range(6), limit=2)]

    assert (await hf.run(flow, id="r")).status == "failed"
    assert ((await hf.run(flow, id="r")).value, calls[6:]) == (list(range(6)), [1])


async def test_a_failure_that_the_flow_built_on_replays_unchanged(ticket):
    calls = []

    @hf.source
    async def down():
        calls.append(1)
        raise ConnectionError

    @hf.flow
    async def flow(divisor):
        return [(await hf.handoff(down)).status, await ticket() / divisor]

    assert (await hf.run(flow, 0, id="r")).status == "failed"
    assert ((await hf.run(flow, 1, id="r")).value, calls) == (["failed", 0], [1])


@pytest.mark.parametrize("has_later_read", [False, True])
async def test_continuing_a_stale_run_reads_again(has_later_read):
    clock, reads = JumpClock(), []

    @hf.source(max_age=60)
    async def load():
        reads.append(1)
        return len(reads)

    @hf.source
    async def other():
        return 0

    @hf.worker(tools=[load, other])
    async def slow_once():
        found = await load()
        if has_later_read:
            await other()
        clock.jump(100 if len(reads) == 1 else 0)
        return found

    @hf.flow
    async def flow():
        return await hf.handoff(slow_once)

    assert (await hf.run(flow, id="r", clock=clock)).status == "stale"
    assert (await hf.run(flow, id="r", clock=clock)).value == 2


async def test_a_finished_run_gives_its_outcome_and_refuses_other_input_or_another_flow():
    executions = []

    @hf.flow
    async def flow(n):
        executions.append(n)
        return n

    assert await hf.run(flow, 1, id="r") == await hf.run(flow, 1, id="r")
    with pytest.raises(hf.UsageError, match="other arguments"):
        await hf.run(flow, 2, id="r")
    with pytest.raises(hf.UsageError, match="other arguments"):
        await hf.run(flow, True, id="r")
    with pytest.raises(hf.UsageError, match="is of the flow"):
        await hf.run(hf.worker(name="other")(lambda: 1), id="r")
    assert executions == [1]


async def test_a_recorded_result_that_no_longer_fits_its_type_stops_the_run_and_loses_nothing():
    def version(*fields):
        row = dataclasses.make_dataclass("Row", [(name, int) for name in fields])

        @hf.source
        async def read() -> row:
            return row(*range(len(fields)))

        @hf.flow
        async def flow():
            return [(await read()).a, await hf.ask("Go on?")]

        return flow

    await hf.run(version("a"), id="r")
    await answer_all()
    with pytest.raises(hf.UsageError, match="Restore its type"):
        await hf.run(version("a", "b"), id="r")
    assert (await hf.run(version("a"), id="r")).value == [0, "yes"]
