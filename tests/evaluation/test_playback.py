import asyncio
import random
from datetime import UTC, date, datetime, timedelta
from typing import Annotated

import pytest
from pydantic import BaseModel

import handoffs as hf
from handoffs.testing import JumpClock, ScriptedModel, tool_call
from tests.evaluation.rig import Shop, departures
from tests.support import answer_all, handed_off

LONG_AGO = datetime(2020, 5, 1, 9, tzinfo=UTC)


async def test_freshness_and_the_time_of_day_are_the_recordings(cases):
    @hf.source(max_age=300)
    async def level(minutes_old: int, since: datetime) -> int:
        hf.provenance(as_of=LONG_AGO - timedelta(minutes=minutes_old))
        return 7

    @hf.worker(tools=[level])
    async def reader(minutes_old: int) -> int:
        return await level(minutes_old, await hf.now())

    for minutes_old in (2, 10):
        await hf.run(reader, minutes_old, clock=JumpClock(LONG_AGO))
    await cases.export(reader)
    view = await cases.compare(reader)
    assert [it["candidate"]["status"] for it in view["cases"]] == ["stale", "completed"]
    assert {it["change"] for it in view["cases"]} == {"same"}


async def test_a_wait_in_the_recording_ages_facts_and_a_recheck_renews_them(cases):
    shop, clock = Shop(max_age=60, approval=True), JumpClock(LONG_AGO)

    @shop.worker
    async def asks(order: str) -> int:
        cents = await shop.owed(order)
        await hf.ask("Go on?")
        return cents

    for worker in (shop.clerk, asks):
        await hf.run(worker, "a", id=worker.__name__, clock=clock)
    clock.jump(3600)
    async with hf.Runtime(clock=clock) as runtime:
        for item in await runtime.inbox():
            decided = runtime.approve(item.id) if item.effect else runtime.answer(item.id, "yes")
            await decided
    for worker, status in ((shop.clerk, "completed"), (asks, "stale")):
        assert (await hf.run(worker, "a", id=worker.__name__, clock=clock)).status == status
        assert (await cases.again(worker))["status"] == status


async def test_handed_evidence_comes_along_as_old_as_it_was(cases):
    shop, clock = Shop(max_age=60), JumpClock(LONG_AGO)

    class Due(BaseModel):
        cents: Annotated[int, hf.Observed(shop.owed)]

    @hf.worker
    async def repeats(cents: int) -> Due:
        return Due(cents=cents)

    @hf.flow
    async def twice():
        reading = await hf.handoff(shop.owed, "a")
        await hf.handoff(repeats, reading)
        clock.jump(61)
        await hf.handoff(repeats, reading)

    await hf.run(twice, clock=clock)
    await cases.export(repeats)
    view = await cases.compare(repeats)
    assert [it["candidate"]["status"] for it in view["cases"]] == ["completed", "stale"]


async def test_a_reading_from_before_a_write_never_answers_for_after_it(cases):
    shop = Shop()

    def clerk(before, after):
        async def clerk(order: str) -> list[int]:
            seen = [await shop.owed(order) for _ in range(before)]
            await shop.pay(order, 100)
            return seen + [await shop.owed(order) for _ in range(after)]

        return shop.worker(clerk)

    await hf.run(shop.clerk, "a")
    await cases.export(shop.clerk)
    assert departures(await cases.trial(clerk(1, 1))) == [("unrecorded_read", "owed")]
    await hf.run(clerk(2, 1), "b")
    await cases.export(shop.clerk, limit=1)
    assert (await cases.trial(clerk(1, 1)))["value"] == [100, 0]
    assert (await cases.trial(clerk(3, 2)))["value"] == [100, 100, 100, 0, 0]


async def test_polling_for_what_was_never_recorded_ends_and_takes_no_real_time(cases):
    shop = Shop()

    @shop.worker
    async def waits(order: str) -> str:
        while await shop.owed(order):
            await hf.sleep(3600)
        return "paid"

    await hf.run(shop.clerk, "a")
    await cases.export(shop.clerk)
    assert departures(await cases.trial(waits)) == [("unrecorded_read", "owed")]


async def test_swallowing_an_unrecorded_read_earns_no_pass(cases):
    shop = Shop()

    @shop.worker
    async def shrugs(order: str) -> str:
        await hf.handoff(shop.owed, "other")
        return await shop.pay(order, await shop.owed(order))

    await hf.run(shop.clerk, "a")
    await cases.export(shop.clerk)
    trial = await cases.trial(shrugs)
    assert (trial["passed"], departures(trial)) == (False, [("unrecorded_read", "owed")])


@pytest.mark.parametrize("settings", [{}, {"key": lambda order: order}])
async def test_a_write_made_twice_differs_unless_the_door_would_drop_it(cases, settings):
    shop = Shop(**settings)

    @shop.worker
    async def twice(order: str) -> str:
        await shop.pay(order, 100)
        return await shop.pay(order, 100)

    await hf.run(shop.clerk, "a")
    await cases.export(shop.clerk)
    assert departures(await cases.trial(twice)) == ([] if settings else [("other_write", "pay")])
    paying = tool_call(shop.pay, order="a", cents=100)
    model = ScriptedModel(paying, paying, "Paid.")
    assert (await cases.trial(hf.Agent("agent", model=model, tools=[shop.pay])))["passed"]
    assert model.requests[2].told[0].startswith("Not done again")


async def test_failures_are_given_back_and_retried_as_they_came(cases):
    errors = [ConnectionError("down"), None, FileNotFoundError("gone")]

    @hf.source(retries=1)
    async def read(path: str) -> str:
        if error := errors.pop(0):
            raise error
        return "text"

    def agent():
        script = tool_call(read, path="a"), tool_call(read, path="b"), "Done."
        return hf.Agent("reader", model=ScriptedModel(*script), tools=[read])

    await hf.run(recorded := agent(), "Read.")
    again = agent()
    assert (await cases.again(again))["passed"]
    told = [[each.told for each in it.model.requests] for it in (recorded, again)]
    assert told[0] == told[1]


async def test_a_write_that_stayed_unknown_is_no_pass_the_second_time(cases):
    @hf.effect
    async def send() -> None:
        raise TimeoutError

    @hf.worker(tools=[send])
    async def sender() -> str:
        await hf.handoff(send)
        return "sent"

    assert (await hf.run(sender)).status == "unknown"
    assert (await cases.again(sender))["status"] == "unknown"


async def test_only_a_recorded_question_is_answered(cases):
    def asking(question):
        @hf.worker(name="asks")
        async def asks() -> date:
            return await hf.ask(question, date)

        return asks

    await hf.run(asking("When?"), id="run")
    await answer_all("2026-05-01")
    await hf.run(asking("When?"), id="run")
    assert (await cases.again(asking("When?")))["value"] == "2026-05-01"
    assert departures(await cases.trial(asking("Why?"))) == [("unrecorded_question", "ask")]


async def test_a_check_reads_the_recording_and_one_that_goes_around_it_can_be_named(cases):
    shop = Shop()

    async def nothing_is_owed(value):
        return await shop.owed("a") == 0

    def is_in_the_books(value):
        return "a" in shop.paid

    checked = hf.options(shop.clerk, checks=[nothing_is_owed, is_in_the_books])
    assert (await handed_off(checked, "a")).status == "completed"
    shop.paid.clear()
    results = {it["name"]: it["result"] for it in (await cases.again(checked))["checks"]}
    assert results == {"nothing_is_owed": "holds", "is_in_the_books": "does_not_hold"}
    assert (await cases.trial(checked, recorded_checks=["is_in_the_books"]))["passed"]


async def test_a_handed_artifact_can_be_opened_and_passed_to_a_tool(cases):
    @hf.effect
    async def publish(page: hf.Artifact[str]) -> None: ...

    @hf.worker(tools=[publish])
    async def editor(page: hf.Artifact[str]) -> int:
        await publish(page)
        return len(page.open())

    @hf.flow
    async def site():
        await hf.handoff(editor, await hf.artifact("page", "x" * 5000))

    await hf.run(site)
    assert (await cases.again(editor))["value"] == 5000


async def test_a_task_that_came_from_the_cache_has_the_readings_behind_it(cases):
    shop = Shop()

    @hf.worker(tools=[shop.owed], cache=True)
    async def reader(order: str) -> int:
        return await shop.owed(order)

    @hf.flow
    async def twice():
        await hf.handoff(reader, "a")
        await asyncio.sleep(0)
        await hf.handoff(reader, "a")

    await hf.run(twice)
    await cases.export(reader)
    assert ((await cases.compare(reader))["candidate"]["passed"], shop.touched) == (2, ["owed"])


async def test_any_program_passes_on_its_own_recording_and_never_with_a_write_less(cases):
    shop, chance = Shop(max_age=600), random.Random(1)

    def following(skips_a_write):
        async def branch(order, moves):
            seen = []
            for cents in moves:
                seen.append(await (shop.pay(order, cents) if cents else shop.owed(order)))
            return seen

        async def clerk(plan: dict[str, list[int]]) -> list:
            last = [await shop.pay("last", 1)] if not skips_a_write else []
            return last + await asyncio.gather(*(branch(*each) for each in plan.items()))

        return shop.worker(clerk)

    @hf.flow
    async def many(plans: list[dict[str, list[int]]]):
        await hf.fan_out(following(False), plans)

    def plan(number):
        orders = [f"{number}{letter}" for letter in "abc"[: chance.randint(1, 3)]]
        return {order: chance.choices([0, 0, 0, 1, 2], k=chance.randint(1, 6)) for order in orders}

    await hf.run(many, list(map(plan, range(25))))
    await cases.export(shop.clerk)
    shop.touched.clear()
    assert [it["change"] for it in (await cases.compare(following(False)))["cases"]] == [
        "same"
    ] * 25
    assert (await cases.compare(following(True)))["candidate"]["passed"] == 0
    assert shop.touched == []
