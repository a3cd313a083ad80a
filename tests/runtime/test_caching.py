"""The cache for read-only workers. The model is scripted."""

import asyncio

import pytest
from pydantic import BaseModel

import handoffs as hf
from handoffs.testing import JumpClock, ScriptedModel, tool_call
from tests.support import across_a_park


@hf.source(max_age=60)
async def stock(item: str) -> int:
    return 7


@hf.effect(name="restock in cache tests")
async def restock() -> None:
    pass


@hf.worker(tools=[stock], cache=True)
async def count(item: str) -> list[int]:
    return [await stock(item)]


def is_hit(outcome):
    return any("From the cache" in note for note in outcome.notes)


async def test_a_hit_has_the_first_facts_at_their_age_costs_nothing_and_replays():
    clock, seen = JumpClock(), []
    model = ScriptedModel(tool_call(stock, item="tea"), "Seven.", by_turn=True)
    clerk = hf.Agent("clerk", model=model, tools=[stock], cache=True)

    @hf.flow
    async def twice():
        first = await hf.handoff(clerk, "Tea?")
        if not seen:
            clock.jump(40)
        seen.append((first, await hf.handoff(clerk, "Tea?")))
        await hf.ask("Go on?")

    assert (await across_a_park(twice, clock=clock)).usage.model_calls == len(model.requests) == 2
    for first, hit in seen:
        assert (hit.value, hit.evidence, hit.inference) == ("Seven.", first.evidence, False)
        assert hit.usage.model_calls == hit.usage.tokens == 0
        assert hit.notes == (f"From the cache: this is the result of {first.id}.",)
    assert len(seen) == 2


async def test_age_a_write_another_input_and_other_checks_each_miss():
    clock = JumpClock()

    @hf.flow
    async def story():
        async def hits(target=count, item="tea"):
            outcome = await hf.handoff(target, item)
            assert outcome.value == [7]
            outcome.value.append("the caller's own change")
            return is_hit(outcome)

        found = [await hits(), await hits(), await hits(item="milk")]
        found.append(await hits(hf.options(count, checks=[bool])))
        for _ in range(2):  # the first of these hits, and must not renew the age
            clock.jump(40)
            found.append(await hits())
        await restock()
        return [*found, await hits(), await hits()]

    hits = (await hf.run(story, clock=clock)).value
    assert hits == [False, True, False, False, True, False, False, True]
    assert not is_hit(await hf.run(count, "tea"))


async def test_only_a_completed_result_that_no_write_overtook_is_kept():
    began, wrote = asyncio.Event(), asyncio.Event()

    @hf.worker(cache=True)
    async def slow(unsure: bool) -> int:
        began.set()
        await wrote.wait()
        hf.report(unsure="the count" if unsure else None)
        return 1

    @hf.flow
    async def story():
        overtaken = asyncio.ensure_future(hf.handoff(slow, False))
        await began.wait()
        await restock()
        wrote.set()
        await overtaken
        return [is_hit(await hf.handoff(slow, unsure)) for unsure in (False, True, True, False)]

    assert (await hf.run(story)).value == [False, False, False, True]


async def test_look_alike_closures_live_arguments_and_state_readers_never_share_a_result():
    class Board(BaseModel):
        n: int = 0

    def adder(n):
        @hf.worker(cache=True, context="db")
        async def add(db) -> int:
            return n + db["n"]

        return add

    @hf.worker(cache=True)
    async def reads(board) -> int:
        return board.n

    @hf.flow
    async def story():
        one, two, db, board = adder(1), adder(2), {"n": 10}, hf.State(Board)
        found = [await one(db), await two(db), await one({"n": 20}), await reads(board)]
        await board.apply({"n": 5})
        return [*found, await reads(board)]

    assert (await hf.run(story)).value == [11, 12, 21, 0, 5]


async def test_a_worker_that_can_write_cannot_be_cached():
    @hf.worker(tools=[restock])
    async def buyer():
        await restock()

    with pytest.raises(hf.UsageError, match="can write through the effect restock"):
        hf.Agent("boss", model=ScriptedModel(), tools=[buyer], cache=True)

    @hf.worker(cache=True)
    async def undeclared():
        await buyer()

    outcome = await hf.run(undeclared)
    assert (outcome.status, outcome.effects) == ("failed", ())
    assert "cache=True" in outcome.reason.message
