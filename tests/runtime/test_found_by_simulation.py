"""Faults that the simulation found, each told again without it."""

import asyncio
import threading
import time

import msgspec
import pytest
from pydantic import BaseModel

import handoffs as hf
from handoffs.ledger.sqlite import SqliteStore
from handoffs.llm.metering import Passage, ReplyLimit
from handoffs.runtime.branches import BRANCH
from handoffs.runtime.desk import Desk
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call
from handoffs.testing import JumpClock
from tests.simulation.flows import ModelCall
from tests.support import PATIENCE_S, handed_off, until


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


async def test_a_resolve_that_comes_twice_does_not_rule_out_a_later_send():
    sends = []

    @hf.effect
    async def pay():
        sends.append("lost" if not sends else "landed")
        raise ConnectionResetError

    await hf.run(pay, id="pay")
    async with hf.Runtime() as runtime:
        (first,) = await runtime.inbox()
        await runtime.resolve(first.id, applied=False)
        outcome = await runtime.resume("pay", pay)
        (second,) = await runtime.inbox()
        assert f"handoffs resolve {second.id} --applied" in outcome.reason.message

        with pytest.raises(hf.UsageError, match=f"then resolve {second.id}"):
            await runtime.resolve(first.id, applied=False)
        assert (await runtime.resume("pay", pay)).status == "unknown"

        await runtime.resolve(second.id, applied=True)
        assert (await runtime.resume("pay", pay)).status == "completed"
    assert sends == ["lost", "landed"]


async def test_a_resend_that_is_unknown_too_replaces_the_item_of_the_earlier_send():
    @hf.effect(idempotent=True)
    async def pay():
        raise ConnectionResetError

    await hf.run(pay, id="pay")
    outcome = await hf.run(pay, id="pay")

    async with hf.Runtime() as runtime:
        assert [item.id for item in await runtime.inbox()] == [outcome.effects[0].send_id]


@pytest.mark.parametrize(("undone", "bookings"), [(True, 2), (False, 1)])
async def test_a_retry_does_not_reuse_a_write_whose_undoing_is_unknown(undone, bookings):
    booked = []

    @hf.effect
    async def book():
        booked.append("room")

    @book.compensate
    async def release():
        raise ConnectionResetError

    @hf.flow(retries=1)
    async def trip():
        await book()
        if hf.current().attempt == 1:
            await hf.compensate()
            raise ConnectionResetError

    @hf.flow
    async def flow():
        await trip()

    outcome = await hf.run(flow, id="trip")
    assert (outcome.status, booked) == ("unknown", ["room"])
    assert "book was not sent" in outcome.reason.message

    async with hf.Runtime() as runtime:
        (item,) = await runtime.inbox()
        await runtime.resolve(item.id, applied=undone)
    assert ((await hf.run(flow, id="trip")).status, len(booked)) == ("completed", bookings)


async def test_a_fan_out_whose_input_gave_up_its_place_replays_in_order(monkeypatch):
    replayed, recall = [], Step._recall

    def noted(step):
        replayed.append(step.call.plain.get("name"))
        return recall(step)

    @hf.flow
    async def job(name: str):
        return await hf.ask("Go?") if name == "asks" else name

    @hf.flow
    async def flow():
        await hf.fan_out(job, ["asks", "quick"], limit=1)
        await hf.ask("Done?")

    await hf.run(flow, id="both")
    async with hf.Runtime() as runtime:
        await runtime.answer((await runtime.inbox())[0].id, "yes")
    await hf.run(flow, id="both")
    monkeypatch.setattr(Step, "_recall", noted)
    await hf.run(flow, id="both")

    assert replayed == ["quick", "asks"]


class SlowDown(ConnectionError):
    retry_after = 0.1


async def test_a_pause_that_comes_while_sent_goes_to_the_disk_holds_the_write_back(monkeypatch):
    gate, commit, times = hf.Gate(capacity=2), SqliteStore.commit, {}
    sending, pushed_back = asyncio.Event(), asyncio.Event()

    async def slow_to_record_sent(store, writes):
        if any(put.cell.space == "effect" for write in writes for put in write.puts):
            sending.set()
            await pushed_back.wait()
        return await commit(store, writes)

    monkeypatch.setattr(SqliteStore, "commit", slow_to_record_sent)

    @hf.source(gate=gate)
    async def look():
        await sending.wait()
        pushed_back.set()
        times["paused"] = time.time()
        raise SlowDown

    @hf.effect(gate=gate)
    async def pay():
        times["paid"] = time.time()

    @hf.flow
    async def flow():
        await asyncio.gather(hf.handoff(look), pay())

    assert (await hf.run(flow)).status == "completed"
    assert times["paid"] >= times["paused"] + SlowDown.retry_after


async def test_rechecks_in_their_effects_slot_take_turns_and_pass_on_push_back():
    gate, inside, crowds = hf.Gate(capacity=1), [], []

    @hf.source(gate=gate, max_age=0.05)
    async def look(name: str):
        inside.append(name)
        crowds.append(len(inside))
        await asyncio.sleep(0)
        inside.remove(name)
        if len(crowds) == 4:
            raise SlowDown
        return name

    @hf.effect(gate=gate)
    async def pay():
        pass

    @hf.flow
    async def flow():
        await asyncio.gather(hf.handoff(look, "one"), hf.handoff(look, "two"))
        await asyncio.sleep(0.06)
        await pay()

    await hf.run(flow)

    assert crowds == [1, 1, 1, 1]
    assert gate.statistics().paused_until > 0


async def test_a_slot_comes_back_although_the_commit_that_returns_it_fails(monkeypatch):
    gate, commit, trouble = hf.Gate("search", 1), SqliteStore.commit, []

    async def fail_once(store, writes):
        if trouble == ["due"] and any(put.cell.space == "gate" for w in writes for put in w.puts):
            trouble.append("met")
            raise hf.LedgerError("The disk is full.")
        return await commit(store, writes)

    monkeypatch.setattr(SqliteStore, "commit", fail_once)

    @hf.source(gate=gate)
    async def look():
        trouble.append("due")

    async def is_empty():
        return "met" in trouble and [each.in_use for each in await runtime.gates()] == [0]

    async with hf.Runtime() as runtime:
        await runtime.start(look)
        assert await until(is_empty)


def model_call(name, answer, gate=None):
    """A scripted model call that reserves 30 tokens."""

    async def request(step):
        async with Passage(step, "provider", gate, "script").paid(None, 10, ReplyLimit(20)):
            await answer()

    caller = BRANCH.get()
    return Step.under(
        caller, ModelCall("model", request), Call("model", {"name": name}, caller.step.run.secrets)
    )


async def test_a_pause_that_comes_during_a_reservation_holds_the_model_call_back():
    gate, times = hf.Gate(capacity=2), []

    async def push_back():
        times.append(time.time())
        raise SlowDown

    @hf.flow
    async def flow():
        for step in [model_call(name, push_back, gate) for name in ("one", "two")]:
            await step.result

    await hf.run(flow)

    assert times[1] >= times[0] + SlowDown.retry_after


async def test_a_resumed_model_call_that_is_canceled_at_once_keeps_its_charge():
    called = asyncio.Event()

    async def hang():
        called.set()
        await asyncio.Future()

    @hf.flow
    async def flow():
        step = model_call("one", hang)
        if called.is_set():
            step.abandon()
        await step.result

    async with hf.Runtime() as runtime:
        await runtime.start(flow, id="cut")
        await called.wait()

    assert (await hf.run(flow, id="cut")).usage.tokens == 30


class Notes(BaseModel):
    text: str = ""


async def test_a_worker_that_outlives_its_step_does_not_read_another_runs_state():
    notes, other_wrote, seen = hf.State(Notes), asyncio.Event(), []

    @hf.worker(timeout=0.01)
    async def straggle():
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            await other_wrote.wait()
            seen.append(notes.text)

    @hf.flow
    async def flow(customer: str):
        await notes.apply({"text": customer})
        if customer == "ann":
            await hf.handoff(straggle)

    async with hf.Runtime() as runtime:
        for customer in ("ann", "bob"):
            await runtime.outcome(await runtime.start(flow, customer))
        other_wrote.set()
        assert await until(lambda: seen) == ["ann"]


async def test_a_run_that_gave_up_on_another_runs_refused_write_can_still_be_read():
    @hf.effect(key=lambda: "the one", approval=True)
    async def write():
        raise hf.NotApplied("no")

    @hf.flow
    async def flow():
        return (await hf.handoff(write)).reason.code

    async with hf.Runtime() as runtime:
        for id in ("refused", "denied"):
            await runtime.outcome(await runtime.start(flow, id=id))
        refused, denied = await runtime.inbox()
        await runtime.approve(refused.id)
        assert (await runtime.outcome("refused")).value == "not_applied"
        await runtime.deny(denied.id)
        assert (await runtime.outcome("denied")).value == "denied"

    assert (await hf.run(flow, id="denied")).value == "denied"


async def test_a_resumed_write_that_is_canceled_before_it_works_still_guards_the_retry():
    writes, give_up = [], False

    @hf.effect
    async def write():
        writes.append(1)
        raise ConnectionError("the reply was lost")

    @hf.flow
    async def job():
        writing = asyncio.create_task(write())
        if give_up:
            await asyncio.sleep(0)  # the step has begun, and its task has not
            raise ConnectionError
        await writing

    @hf.flow
    async def flow():
        nonlocal give_up
        first = await hf.handoff(job)
        if give_up:
            give_up = False
            return first.status, (await hf.handoff(job)).status
        return first

    assert (await hf.run(flow, id="r")).status == "unknown"
    give_up = True
    await hf.run(flow, id="r")
    assert writes == [1]


async def test_reopening_a_stale_worker_does_not_repeat_its_write_of_shared_state():
    class Notes(BaseModel):
        lines: list[str] = []

    clock, delays = JumpClock(), [90, 0]
    notes = hf.State(Notes, merge=lambda key, current, proposed: current + proposed)

    @hf.source(max_age=60)
    async def gauge():
        return 7

    @hf.worker(tools=[gauge])
    async def scribe():
        await notes.apply({"lines": [f"level {await gauge()}"]}, 0)
        clock.jump(delays.pop(0))

    @hf.flow
    async def flow():
        await scribe()
        return notes.lines

    assert (await hf.run(flow, id="r", clock=clock)).status == "stale"
    assert (await hf.run(flow, id="r", clock=clock)).value == ["level 7"]


async def test_a_write_that_is_unknown_again_after_a_late_reply_returns_to_the_inbox():
    may_reply = threading.Event()

    @hf.effect(timeout=0.01, settle=0.01)
    def write():
        may_reply.wait(PATIENCE_S)

    @write.read_back
    def never_there():
        return None

    async with hf.Runtime() as runtime:
        id = await runtime.start(write)
        assert (await runtime.outcome(id)).status == "unknown"
        (first,) = await runtime.inbox()
        may_reply.set()

        async def asked_again():
            return [item for item in await runtime.inbox() if "It replied" in item.text]

        (second,) = await until(asked_again)
        assert second.effect == first.effect
        await runtime.resolve(second.id, applied=True)
        assert (await runtime.outcome(id)).status == "completed"


async def test_a_retry_passes_over_an_undone_write_to_the_one_made_since():
    bookings = []

    @hf.effect
    async def book():
        bookings.append(1)

    @book.compensate
    async def cancel():
        bookings.pop()

    @hf.flow
    async def job():
        here = hf.current()
        await book()
        if here.attempt == 1:
            await hf.compensate()
        # As after a cancel in the middle of the commit that marks the first write as undone.
        now = BRANCH.get().step.run.effects.now
        first = next(iter(now.values()))
        now[first.id] = msgspec.structs.replace(first, state="submitted", version=99)
        if here.attempt < 3:
            raise ConnectionError

    assert (await handed_off(hf.options(job, retries=2))).status == "completed"
    assert bookings == [1]
