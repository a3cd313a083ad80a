"""Budgets for handoffs, depth and time. Tokens and money are in tests/agents/test_spending.py."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import handoffs as hf
from handoffs.runtime import budgets
from handoffs.testing import JumpClock
from tests.support import answer_all, forever, handed_off


def within(target, **limits):
    return hf.options(target, budget=hf.Budget(**limits))


async def test_children_that_start_children_are_held_to_the_trees_budget():
    started = []

    @hf.worker
    async def spawn(path):
        started.append(path)
        if len(path) < 4:
            await hf.fan_out(spawn, [path + letter for letter in "ab"])
        return path

    @hf.flow(budget=hf.Budget(handoffs=10))
    async def lead():
        return [each.status for each in await hf.fan_out(spawn, list("xyz"))]

    outcome = await hf.run(lead)
    assert len(started) == 10
    assert "completed" not in outcome.value


async def test_handoffs_are_counted_once_across_a_park_and_a_raised_limit():
    done = []

    @hf.worker
    async def work(n):
        done.append(n)

    @hf.flow
    async def five():
        for n in range(5):
            await work(n)
            if n == 1:
                await hf.ask("Go on?")

    await hf.run(within(five, handoffs=3), id="r")
    await answer_all()
    for _ in range(2):  # trying again does not slip past it
        outcome = await hf.run(within(five, handoffs=3), id="r")
        assert (outcome.status, outcome.reason.code, done) == ("failed", "over_budget", [0, 1, 2])
    assert "hf.Budget(handoffs=...)" in outcome.reason.message
    assert (await hf.run(within(five, handoffs=5), id="r")).status == "completed"
    assert done == [0, 1, 2, 3, 4]


async def test_an_inner_budget_cannot_outgrow_the_one_around_it():
    @hf.worker
    async def leaf(n):
        return n

    @hf.flow(budget=hf.Budget(handoffs=100))
    async def inner():
        return sum(each.status == "completed" for each in await hf.fan_out(leaf, range(9)))

    @hf.flow(budget=hf.Budget(handoffs=4))
    async def outer():
        return await inner()

    assert (await hf.run(outer)).value == 3


async def test_depth_counts_workers_and_not_their_tools():
    @hf.source
    async def read():
        return 1

    @hf.worker(tools=[read])
    async def down(levels):
        return await (down(levels - 1) if levels else read())

    assert (await hf.run(within(down, depth=2), 2)).value == 1
    assert (await hf.run(within(down, depth=2), 3)).reason.code == "over_budget"


async def test_all_attempts_share_one_budget():
    calls = []

    @hf.worker
    async def helper():
        calls.append(1)

    @hf.worker(retries=5, budget=hf.Budget(handoffs=2))
    async def flaky():
        await helper()
        raise ConnectionError

    outcome = await handed_off(flaky)
    assert (outcome.reason.code, len(calls)) == ("over_budget", 2)


async def test_code_that_ignores_refusals_is_stopped(monkeypatch):
    monkeypatch.setattr(budgets, "MAX_REFUSALS", 20)

    @hf.worker
    async def work():
        return 1

    @hf.flow(budget=hf.Budget(handoffs=2))
    async def stubborn():
        while True:
            await hf.handoff(work)

    assert (await hf.run(stubborn)).reason.code == "over_budget"


async def test_working_time_runs_out_and_cancels_what_is_below():
    clock, ended = JumpClock(), []

    @hf.worker
    async def slow():
        clock.jump(600)
        try:
            await forever()
        finally:
            ended.append(True)

    @hf.flow(budget=hf.Budget(seconds=600))
    async def lead():
        await slow()

    outcome = await hf.run(lead, clock=clock)
    assert (outcome.status, outcome.reason.code, ended) == ("failed", "over_budget", [True])


@pytest.mark.parametrize(("afterwards", "status"), [(150, "completed"), (250, "failed")])
async def test_working_time_survives_a_park_and_leaves_out_waits_and_sleeps(afterwards, status):
    clock = JumpClock()

    @hf.worker
    async def work(seconds):
        clock.jump(seconds)
        await asyncio.sleep(0.01)

    @hf.flow(budget=hf.Budget(seconds=timedelta(minutes=10)))
    async def lead():
        await work(400)
        await hf.ask("Go on?")
        asyncio.get_running_loop().call_later(0.1, clock.jump, 86400)
        await hf.sleep(86400)
        await work(afterwards)

    await hf.run(lead, id="r", clock=clock)
    clock.jump(timedelta(days=3))
    await answer_all()
    assert (await hf.run(lead, id="r", clock=clock)).status == status


@pytest.mark.parametrize("deadline", [3600, datetime(2030, 1, 1, 1, tzinfo=UTC)])
async def test_a_deadline_includes_the_wait_for_a_person(deadline):
    clock, sent = JumpClock(datetime(2030, 1, 1, tzinfo=UTC)), []

    @hf.effect(approval=True)
    async def send():
        sent.append(1)

    @hf.flow(budget=hf.Budget(deadline=deadline))
    async def lead():
        await send()

    await hf.run(lead, id="r", clock=clock)
    clock.jump(3601)
    async with hf.Runtime(clock=clock) as runtime:
        await runtime.approve((await runtime.inbox())[0].id)
    outcome = await hf.run(lead, id="r", clock=clock)
    assert (outcome.reason.code, sent) == ("over_budget", [])


@pytest.mark.parametrize(
    "limits", [{"usd": -1}, {"tokens": "many"}, {"usd": float("nan")}, {"deadline": datetime.max}]
)
def test_a_wrong_limit_is_refused(limits):
    with pytest.raises(hf.UsageError, match="Give"):
        hf.Budget(**limits)
