"""The models are scripted."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated

import pytest
from pydantic import BaseModel

import handoffs as hf
from handoffs.ledger import paging
from handoffs.testing import JumpClock, ScriptedModel
from tests.evaluation.rig import Shop, scored
from tests.support import records, until

START = datetime(2026, 5, 1, tzinfo=UTC)


async def test_each_model_has_its_own_score_with_the_calls_that_never_answered():
    def is_polite(value):
        return "please" in value

    def writer(name, *script, **options):
        model = ScriptedModel(*script, name=name)
        return hf.Agent("writer", model=model, checks=[is_polite], repairs=1, **options)

    await hf.run(writer("big", "please", price=(1000, 1000)), "1234")
    await hf.run(writer("big", "now", "please", price=(1000, 1000)), "1234")
    await hf.run(writer("small", "now", "now"), "1234")
    await hf.run(writer("small", ConnectionError()), "1234")
    big, small = (await scored())["workers"]
    assert (big["model"], big["outcomes"], big["repaired"]) == ("big", {"completed": 2}, 1)
    tokens = big["usage"]["input_tokens"] + big["usage"]["output_tokens"]
    assert (big["usage"]["usd"], big["unpriced"]) == (pytest.approx(tokens / 1000), 0)
    assert (small["outcomes"], small["unpriced"]) == ({"failed": 1, "rejected": 1}, 2)
    assert small["failed_checks"] == [{"name": "is_polite", "result": "does_not_hold", "tasks": 1}]
    assert (await scored(model="small"))["workers"] == [small]


async def test_a_task_counts_once_however_many_attempts_and_rows_failed_a_check():
    shop = Shop()

    class Dues(BaseModel):
        cents: list[Annotated[int, hf.Observed(shop.owed)]]

    @hf.worker(tools=[shop.owed], retries=1)
    async def reader() -> Dues:
        cents = await shop.owed("a")
        return Dues(cents=[cents] if hf.current().attempt > 1 else [1, 2])

    await hf.run(reader)
    [score] = (await scored())["workers"]
    assert (score["tasks"], score["completed_rate"], score["retried"]) == (1, 1, 1)
    assert score["failed_checks"] == [{"name": "cents[]", "result": "does_not_hold", "tasks": 1}]


async def test_working_time_leaves_out_people_and_the_wait_for_a_resume():
    shop, clock = Shop(approval=True), JumpClock(START)

    @hf.source
    async def slow() -> None:
        clock.jump(10)

    @hf.worker(tools=[slow, shop.pay])
    async def clerk() -> None:
        await slow()
        await hf.ask("Pay?")
        await shop.pay("a", 1)
        await slow()

    while (await hf.run(clerk, id="run", clock=clock)).status == "input_required":
        [score] = (await scored())["workers"]
        assert (score["tasks"], score["open"], score["median_seconds"]) == (0, 1, None)
        clock.jump(600)
        async with hf.Runtime(clock=clock) as runtime:
            [item] = await runtime.inbox()
            await (runtime.approve(item.id) if item.effect else runtime.answer(item.id, "yes"))
        clock.jump(7200)
    [score] = (await scored())["workers"]
    assert score["median_seconds"] == pytest.approx(20, rel=0.005)


async def test_work_beside_a_wait_counts_and_time_as_a_failed_run_does_not(ledger):
    clock, errors = JumpClock(START), [ConnectionError()]

    @hf.source
    async def slow() -> None:
        await until(lambda: records(ledger, "opened")[1:])  # the sleep has begun
        clock.jump(200)

    @hf.worker(tools=[slow])
    async def both() -> None:
        await asyncio.gather(hf.sleep(100), slow())
        if errors:
            raise errors.pop()

    assert (await hf.run(both, id="run", clock=clock)).status == "failed"
    clock.jump(3600)
    assert (await hf.run(both, id="run", clock=clock)).status == "completed"
    [score] = (await scored())["workers"]
    assert score["median_seconds"] == pytest.approx(200, rel=0.005)


async def test_filters_choose_tasks_across_pages_of_runs(monkeypatch):
    monkeypatch.setattr(paging, "_PAGE_RUNS", 2)
    shop, clock = Shop(), JumpClock(START)

    @hf.flow
    async def nightly(order: str):
        await hf.handoff(shop.clerk, order)

    for day in range(5):
        await hf.run(nightly if day % 2 else shop.clerk, str(day), clock=clock)
        clock.jump(86400)

    async def count(**filters):
        return sum(score["tasks"] for score in (await scored(**filters))["workers"])

    second_day = START.timestamp() + 86400
    assert [await count(), await count(flow="nightly"), await count(worker="x")] == [5, 2, 0]
    assert [await count(since=second_day), await count(until=second_day)] == [4, 1]
