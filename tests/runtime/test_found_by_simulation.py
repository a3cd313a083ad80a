"""Faults that the simulation found, each told again without it."""

import asyncio

import pytest

import handoffs as hf
from handoffs.ledger.sqlite import SqliteStore
from handoffs.runtime.desk import Desk
from tests.support import PATIENCE_S, until


async def test_a_start_that_a_closing_runtime_cuts_short_is_not_acknowledged():
    @hf.flow
    async def flow():
        return 1

    async with hf.Runtime() as runtime:
        starting = asyncio.create_task(runtime.start(flow, id="cut"))
        await asyncio.sleep(0)
        await asyncio.sleep(0)

    with pytest.raises(hf.UsageError, match="Start it again with this id"):
        await starting


async def test_two_branches_that_wake_together_share_their_inputs_place_in_a_fan_out():
    may_finish = asyncio.Event()

    @hf.flow
    async def job(name: str):
        if name == "busy":
            return await may_finish.wait()
        return await asyncio.gather(hf.ask("One?"), hf.ask("Two?"))

    @hf.flow
    async def flow():
        return [each.value for each in await hf.fan_out(job, ["asks", "busy"], limit=1)]

    async def both_questions():
        return items if len(items := await runtime.inbox()) == 2 else None

    async with hf.Runtime() as runtime:
        id = await runtime.start(flow)
        for item in await until(both_questions):
            await runtime.answer(item.id, "yes")
        await until(lambda: not any(step.asking for step in open_steps(runtime, id)))
        may_finish.set()
        outcome = await asyncio.wait_for(runtime.outcome(id), PATIENCE_S)

    assert outcome.value == [["yes", "yes"], True]


def open_steps(runtime, id):
    return runtime.host.drivers[id].run.root.open_steps()


async def test_an_effect_that_learns_of_a_cancel_at_the_door_stops_there():
    written, tasks = [], []

    async def cancel_meanwhile():
        tasks.append(asyncio.current_task())
        await runtime.host.desk.cancel(hf.current().run, "ann")
        return False

    @hf.effect(approval=cancel_meanwhile)
    async def pay():
        written.append("paid")

    @hf.flow
    async def flow():
        await pay()

    async with hf.Runtime() as runtime:
        outcome = await runtime.outcome(await runtime.start(flow))
        await asyncio.wait(tasks, timeout=1)

        assert (outcome.status, written) == ("canceled", [])
        assert [task.done() for task in tasks] == [True]


async def test_letting_another_write_go_ahead_does_not_make_a_retry_a_new_write():
    written = []

    @hf.effect
    async def send(text: str):
        written.append(text)
        if written == ["invoice"]:
            raise ConnectionResetError

    @hf.flow
    async def flow():
        await hf.handoff(send, "invoice")
        await send("newsletter")
        await hf.handoff(send, "invoice")

    async with hf.Runtime() as runtime:
        id = await runtime.start(flow)
        await runtime.outcome(id)
        (held,) = [item for item in await runtime.inbox() if item.kind == "approval"]
        await runtime.approve(held.id)
        outcome = await runtime.outcome(id)

    assert written == ["invoice", "newsletter"]
    assert outcome.status == "unknown"


async def test_a_write_that_turns_unknown_as_its_step_ends_reaches_the_inbox(monkeypatch):
    missed, commit = asyncio.Event(), SqliteStore.commit

    async def slow_to_record_the_miss(store, writes):
        if any(b"does not find it" in put.cell.body for write in writes for put in write.puts):
            missed.set()
            await asyncio.sleep(0.05)
        return await commit(store, writes)

    monkeypatch.setattr(SqliteStore, "commit", slow_to_record_the_miss)

    @hf.effect(settle=0)
    async def file():
        return "filed"

    @file.read_back
    async def find():
        return None

    @hf.flow
    async def flow():
        filing = asyncio.create_task(hf.handoff(file))
        await missed.wait()
        filing.cancel()

    async with hf.Runtime() as runtime:
        outcome = await runtime.outcome(await runtime.start(flow))

        assert outcome.status == "unknown"
        assert [item.kind for item in await runtime.inbox()] == ["unknown"]


async def test_an_item_that_a_dying_resolver_left_open_closes_with_the_next_send(monkeypatch):
    tries = []

    @hf.effect
    async def pay():
        tries.append("try")
        if len(tries) == 1:
            raise ConnectionResetError

    @hf.flow
    async def flow():
        await pay()

    async def fail(desk, delivery):
        raise hf.LedgerError("The connection was lost.")

    assert (await hf.run(flow, id="pay")).status == "unknown"
    async with hf.Runtime() as runtime:
        (item,) = await runtime.inbox()
        with monkeypatch.context() as patched, pytest.raises(hf.LedgerError):
            patched.setattr(Desk, "close_items", fail)
            await runtime.resolve(item.id, applied=False)

        assert (await runtime.resume("pay", flow)).status == "completed"
        assert await runtime.inbox() == []


async def test_code_that_is_rolled_back_does_not_resend_what_the_newer_code_wrote():
    written, release = [], {"wording": "old", "is_up": False}

    @hf.effect
    async def announce(wording: str):
        if not release["is_up"]:
            raise ConnectionResetError
        written.append(wording)

    @hf.flow
    async def flow():
        await announce(release["wording"])
        await hf.ask("Done?")

    await hf.run(flow, id="news")
    async with hf.Runtime() as runtime:
        (item,) = await runtime.inbox()
        await runtime.resolve(item.id, applied=False)
    release.update(wording="new", is_up=True)
    await hf.run(flow, id="news")
    release.update(wording="old")
    outcome = await hf.run(flow, id="news")

    assert written == ["new"]
    assert outcome.reason.code == "diverged"


async def test_undoing_resumes_whatever_order_its_effects_come_back_in():
    undone, names = [], ["hotel", "flight"]

    @hf.effect
    async def book(name: str):
        pass

    @book.compensate(approval=lambda name: name == "hotel")
    async def release(name: str):
        undone.append(name)

    @hf.flow
    async def flow():
        booked = {name: await hf.handoff(book, name) for name in ("hotel", "flight")}
        names.reverse()
        return (await hf.compensate(*(booked[name] for name in names))).status

    await hf.run(flow, id="trip")
    async with hf.Runtime() as runtime:
        (item,) = await runtime.inbox()
        await runtime.approve(item.id)
    outcome = await hf.run(flow, id="trip")

    assert (outcome.status, undone) == ("completed", ["flight", "hotel"])
