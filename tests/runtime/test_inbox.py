"""Asking a person, parking, and waking up."""

import asyncio
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

import handoffs as hf
from handoffs.testing import JumpClock
from tests.support import across_a_park, answer_all, until


@hf.flow
async def confirm() -> str:
    return await hf.ask("Ship it?", Literal["yes", "no"], about={"version": 3})


async def test_a_question_parks_the_run_and_is_asked_once():
    parked = [await hf.run(confirm, id="r") for _ in range(2)]
    async with hf.Runtime() as runtime:
        (item,) = await runtime.inbox()
    assert (item.kind, item.run, item.about) == ("question", "r", {"version": 3})
    assert parked[0] == parked[1]
    assert f"handoffs answer {item.id}" in parked[0].reason.message


async def test_an_answer_must_fit_and_the_first_one_stands():
    async with hf.Runtime() as runtime:
        await runtime.outcome(id := await runtime.start(confirm))
        (item,) = await runtime.inbox()
        with pytest.raises(hf.UsageError, match="does not answer"):
            await runtime.answer(item.id, "maybe")
        await runtime.answer(item.id, "no", by="Ada")
        assert (await runtime.answer(item.id, "no", by="Bo")).by == "Ada"
        with pytest.raises(hf.UsageError, match="already answered"):
            await runtime.answer(item.id, "yes")
        assert (await runtime.outcome(id)).value == "no"


async def test_an_answer_that_fails_a_validator_is_asked_for_again():
    class Even(BaseModel):
        n: int

        @field_validator("n")
        def is_even(cls, n):
            assert n % 2 == 0, "it is odd"
            return n

    @hf.flow
    async def flow():
        return await hf.ask("How many?", Even)

    await hf.run(flow, id="r")
    await answer_all({"n": 3})
    assert "it is odd" in (await hf.run(flow, id="r")).reason.message
    await answer_all({"n": 4})
    assert (await hf.run(flow, id="r")).value == Even(n=4)


async def with_gather(jobs):
    await asyncio.gather(*jobs)


async def with_task_group(jobs):
    async with asyncio.TaskGroup() as group:
        for job in jobs:
            group.create_task(job)


async def with_as_completed(jobs):
    for job in asyncio.as_completed([asyncio.create_task(job) for job in jobs]):
        await job


@pytest.mark.parametrize("together", [with_gather, with_task_group, with_as_completed])
async def test_a_run_parks_only_when_every_branch_waits(together):
    reads = []

    @hf.source
    async def read():
        reads.append(1)

    async def busy():
        await asyncio.sleep(0.1)
        await read()

    @hf.flow
    async def flow():
        await together([hf.ask("One?"), hf.handoff(confirm), busy()])

    parked = await asyncio.wait_for(hf.run(flow, id="r"), 8)
    assert (sorted(parked.not_done), reads) == (["One?", "Ship it?"], [1])
    await answer_all()
    assert ((await hf.run(flow, id="r")).status, reads) == ("completed", [1])


async def test_branches_behind_a_semaphore_ask_in_turn():
    @hf.flow
    async def flow():
        turn = asyncio.Semaphore(1)

        async def branch(n):
            async with turn:
                return await hf.ask(f"{n}?")

        return await asyncio.gather(branch(0), branch(1))

    for n in range(2):
        assert (await asyncio.wait_for(hf.run(flow, id="r"), 8)).not_done == (f"{n}?",)
        await answer_all(f"answer {n}")
    assert (await hf.run(flow, id="r")).value == ["answer 0", "answer 1"]


async def test_a_def_worker_parks_and_resumes():
    @hf.worker
    def blocking():
        return asyncio.run(confirm())

    assert (await asyncio.wait_for(across_a_park(blocking), 8)).value == "yes"


async def test_parking_starts_no_step_from_a_finally_and_cannot_be_swallowed():
    cleanups = []

    @hf.source
    async def clean_up():
        cleanups.append(1)

    @hf.flow
    async def flow():
        try:
            return await hf.ask("Go on?")
        except BaseException:
            return "swallowed"
        finally:
            await clean_up()

    assert ((await hf.run(flow, id="r")).status, cleanups) == ("input_required", [])
    await answer_all()
    assert ((await hf.run(flow, id="r")).value, cleanups) == ("yes", [1])


async def test_waiting_for_a_person_pauses_a_time_out():
    clock, release = JumpClock(), asyncio.Event()

    @hf.worker(timeout=60)
    async def asker():
        return await hf.ask("Go on?")

    @hf.worker
    async def keeps_the_run_live():
        await release.wait()

    @hf.flow
    async def flow():
        return (await asyncio.gather(asker(), keeps_the_run_live()))[0]

    async with hf.Runtime(clock=clock) as runtime:
        id = await runtime.start(flow)
        (item,) = await until(runtime.inbox)
        await asyncio.sleep(0.01)
        clock.jump(86400)
        await runtime.answer(item.id, "yes")
        release.set()
        assert (await runtime.outcome(id)).value == "yes"


@pytest.mark.parametrize("same_runtime", [True, False])
async def test_no_wake_up_is_lost_whenever_the_answer_lands(same_runtime):
    async with hf.Runtime() as service, hf.Runtime() as other:
        desk = service if same_runtime else other

        async def one(turns):
            id = await service.start(confirm)
            while not (items := [item for item in await desk.inbox() if item.run == id]):
                await asyncio.sleep(0)
            for _ in range(turns):
                await asyncio.sleep(0)
            await desk.answer(items[0].id, "yes")

        for turns in range(40):
            await one(turns)

        async def all_completed():
            return len(await desk.runs("completed")) == 40

        assert await until(all_completed)


async def test_a_question_that_lost_a_race_leaves_the_inbox():
    @hf.flow
    async def flow():
        tasks = [asyncio.create_task(hf.ask("Object?")), asyncio.create_task(hf.sleep(0.05))]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)

    assert ((await hf.run(flow)).status, await answer_all()) == ("completed", [])


async def test_a_reworded_question_replaces_the_old_one():
    @hf.flow
    async def flow(text):
        return await hf.ask(text)

    await hf.run(flow, "Old?", id="r")
    await hf.run(flow, "New?", id="r")
    assert [item.text for item in await answer_all()] == ["New?"]


async def test_a_hook_hears_of_each_question_once_and_again_only_if_it_failed():
    heard = []

    def notify(item):
        heard.append(item.text)
        assert len(heard) > 1, "the pager is down"

    @hf.flow(on_wait=notify)
    async def flow():
        await hf.ask("Go on?")

    for _ in range(3):
        await hf.run(flow, id="r")
    assert heard == ["Go on?"] * 2
