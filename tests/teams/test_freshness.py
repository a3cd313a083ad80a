"""Shared state is used when a team is called done, and when a worker writes because of it."""

import asyncio

import pytest
from pydantic import BaseModel

import handoffs as hf
from handoffs.testing import JumpClock


class Board(BaseModel):
    level: int | None = None
    note: str | None = None


@pytest.mark.parametrize(("takes", "status"), [(30, "completed"), (90, "stale")])
async def test_a_team_is_not_done_on_facts_past_their_limit(takes, status):
    clock = JumpClock()

    @hf.source(max_age=60)
    async def gauge():
        return 7

    @hf.worker
    async def slow():
        clock.jump(takes)
        return "written"

    def plan(state):
        if state.level is None:
            return [hf.Task(gauge, into="level")]
        return [hf.Task(slow, into="note", reads=())]

    @hf.flow
    async def team():
        return await hf.supervise(hf.State(Board), plan, done=lambda state: state.note)

    assert (await hf.run(team, clock=clock)).status == status


@pytest.mark.parametrize(
    ("key", "result"), [("note", ("completed", [1])), ("level", ("stale", []))]
)
async def test_a_write_decided_on_a_replaced_key_is_not_sent(key, result):
    sent, has_read, changed = [], asyncio.Event(), asyncio.Event()

    @hf.effect
    async def publish(level):
        sent.append(level)

    @hf.worker(tools=[publish])
    async def publisher(state):
        level = state.level
        has_read.set()
        await changed.wait()
        await publish(level)

    @hf.flow
    async def team():
        state = hf.State(Board(level=1))
        publishing = asyncio.create_task(hf.handoff(publisher, state))
        await has_read.wait()
        await state.apply({key: 2 if key == "level" else "other"}, state.version)
        changed.set()
        return (await publishing).status

    assert ((await hf.run(team)).value, sent) == result
