"""What becomes of a write once it is sent: replies, read-backs, time-outs and people."""

import asyncio
import contextlib
import threading

import pytest

import handoffs as hf
from tests.runtime.effects.world import (
    Bank,
    Lost,
    decide,
    inbox,
    paying,
    racing_clock,
    states,
    verdict,
)
from tests.support import forever, handed_off, records, refusing, until


@pytest.mark.parametrize(("read_back", "state"), [(False, "submitted"), (True, "confirmed")])
async def test_only_a_read_back_confirms_a_reply(read_back, state):
    outcome = await hf.run(paying(Bank(read_back=read_back)))
    assert (outcome.value, states(outcome)) == ("receipt 1", [state])


async def test_sent_is_on_disk_before_the_function_is_entered(ledger):
    @hf.effect
    def write():
        return [each["effect"]["state"] for each in records(ledger, "moved")]

    assert (await handed_off(write)).value == ["sent"]


async def test_a_lost_reply_is_read_back_and_never_replayed():
    bank = Bank(Lost, read_back=True)
    outcome = await hf.run(paying(bank))
    assert (outcome.value, states(outcome), bank.entered) == ("receipt 1", ["confirmed"], 1)


async def test_with_no_read_back_it_stays_unknown_however_often_the_run_is_continued():
    bank = Bank(Lost)
    for _ in range(3):
        outcome = await hf.run(paying(bank), id="r")
    [item] = await inbox()
    assert (verdict(outcome), bank.entered) == (("unknown", "effect_unknown"), 1)
    assert f"handoffs resolve {item.id} --applied" in outcome.reason.message


async def test_not_found_proves_nothing_until_settle_has_passed():
    bank, absent_at = Bank(TimeoutError()), []

    @bank.pay.read_back
    async def find():
        return "found" if bank.paid else absent_at.append(clock.now())

    async with racing_clock() as clock:
        outcome = await hf.run(paying(bank), clock=clock)
    assert absent_at[-1] - absent_at[0] >= 60
    assert (states(outcome), bank.entered, bank.paid) == (["confirmed"], 2, ["a"])


async def test_a_write_that_lands_within_settle_is_found_and_not_sent_again():
    bank, looks = Bank(TimeoutError()), []

    @bank.pay.read_back
    async def find():
        looks.append(1)
        return "slow receipt" if len(looks) > 5 else None

    async with racing_clock() as clock:
        outcome = await hf.run(paying(bank), clock=clock)
    assert (outcome.value, bank.entered) == ("slow receipt", 1)


async def test_an_interrupted_write_goes_again_by_itself_a_bounded_number_of_times():
    bank = Bank(*[TimeoutError()] * 3, read_back=True, settle=0)
    outcome = await hf.run(paying(bank), id="r")
    assert verdict(outcome) == ("failed", "undelivered")
    assert (states(outcome), bank.entered) == (["not_applied"], 3)
    assert (await hf.run(paying(bank), id="r")).value == "receipt 1"


async def test_a_reply_that_the_read_back_cannot_find_goes_to_a_person():
    bank = Bank(settle=0.02)
    bank.pay.read_back(lambda: None)
    for _ in range(2):
        assert (await hf.run(paying(bank), id="r")).status == "unknown"
    assert "does not find it" in (await decide("resolve", True)).text
    assert ((await hf.run(paying(bank), id="r")).value, bank.entered) == ("receipt 1", 1)


@pytest.mark.parametrize("find", [lambda: 1 / 0, list, forever])
async def test_a_read_back_that_cannot_tell_proves_nothing(find):
    bank = Bank(Lost, settle=0, timeout=0.2)

    @bank.pay.read_back
    async def look():
        return await find() if find is forever else find()

    assert ((await hf.run(paying(bank))).status, bank.entered) == ("unknown", 1)
    assert "could not tell" in (await inbox())[0].text


@pytest.mark.parametrize("error", [hf.NotApplied("declined"), KeyError("declined")])
async def test_a_certain_refusal_is_not_applied_and_not_sent_again(error):
    bank = Bank(error, not_applied=[LookupError], read_back=True)
    outcome = await hf.run(paying(bank))
    assert (verdict(outcome), bank.entered, await inbox()) == (("failed", "not_applied"), 1, [])
    assert "declined" in outcome.reason.message


async def test_an_idempotent_write_is_resent_at_once_under_one_id_and_one_approval():
    bank = Bank(Lost, Lost, idempotent=True, approval=True)
    await hf.run(paying(bank), id="r")
    await decide("approve")
    assert (await hf.run(paying(bank), id="r")).status == "completed"
    assert (len(bank.ids), len(set(bank.ids))) == (3, 1)


async def test_a_refused_resend_says_nothing_of_the_first_send():
    bank = Bank(Lost, *[hf.NotApplied("down")] * 9, idempotent=True)
    assert (states(await hf.run(paying(bank))), bank.entered) == (["unknown"], 3)


@pytest.mark.parametrize(("applied", "value"), [(True, "by hand"), (False, "receipt 1")])
async def test_a_person_settles_it_and_the_run_goes_on(applied, value):
    bank = Bank(TimeoutError())
    await hf.run(paying(bank), id="r")
    item = await decide("resolve", applied, value="by hand" if applied else None, by="ops")
    assert (await hf.run(paying(bank), id="r")).value == value
    async with hf.Runtime() as runtime:
        with pytest.raises(hf.UsageError, match="already known"):
            await runtime.resolve(item.id, False)


async def test_a_resolved_value_must_fit_the_effects_type():
    await hf.run(paying(Bank(Lost)))
    with pytest.raises(hf.UsageError, match="not of type 'string'"):
        await decide("resolve", True, value=7)


async def test_an_outcome_that_was_built_on_replays_unchanged_after_a_resolve():
    bank = Bank(Lost)

    @hf.flow
    async def flow():
        outcome = await hf.handoff(bank.pay, "a")
        await hf.now()
        return outcome.status

    assert (await hf.run(flow, id="r")).status == "unknown"
    await decide("resolve", True)
    outcome = await hf.run(flow, id="r")
    assert (outcome.value, states(outcome), bank.entered) == ("unknown", ["confirmed"], 1)


async def test_a_thread_that_is_still_at_work_is_never_ruled_out():
    release, entered = threading.Event(), []

    @hf.effect(timeout=0.02, settle=0)
    def write() -> str:
        entered.append(1)
        release.wait()
        return "late"

    write.read_back(lambda: "late" if release.is_set() else None)
    async with hf.Runtime() as runtime:
        assert (await runtime.outcome(await runtime.start(write, id="r"))).status == "unknown"
        release.set()

        async def settled():
            return not await runtime.inbox()

        await until(settled)
        assert ((await runtime.resume("r")).value, entered) == ("late", [1])


async def test_a_retry_after_a_time_out_gets_the_late_reply():
    bank = Bank(release := asyncio.Event())

    @hf.worker(tools=[bank.pay], timeout=0.2, retries=1)
    async def work():
        if hf.current().attempt == 2:
            release.set()
        return await bank.pay("a")

    assert ((await handed_off(work)).value, bank.entered) == ("receipt 1", 1)


@pytest.mark.parametrize("threaded", [False, True])
async def test_a_timed_out_worker_that_wakes_can_write_nothing(threaded):
    written, timed_out, woke = [], threading.Event(), threading.Event()

    @hf.effect
    def write():
        written.append(1)

    def plain():
        timed_out.wait()
        try:
            write()
        finally:
            woke.set()

    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await forever()
        try:
            await write()
        finally:
            woke.set()

    @hf.flow
    async def flow():
        work = hf.worker(tools=[write], timeout=0.05)(plain if threaded else stubborn)
        outcome = await hf.handoff(work)
        timed_out.set()
        await until(woke.is_set)
        return outcome.reason.code

    assert ((await hf.run(flow)).value, written) == ("timeout", [])


async def test_canceling_a_run_of_one_unknown_effect_leaves_it_unknown():
    @hf.effect
    async def pay():
        raise Lost

    assert (await hf.run(pay, id="r")).status == "unknown"
    async with hf.Runtime() as runtime:
        outcome = await runtime.cancel("r")
    assert (outcome.status, states(outcome)) == ("unknown", ["unknown"])


async def test_cancel_with_a_write_in_flight_is_unknown_until_the_reply_comes():
    bank = Bank(release := asyncio.Event())

    @hf.flow
    async def flow():
        try:
            await bank.pay("a")
        finally:
            await bank.pay("b")

    async with hf.Runtime() as runtime:
        await runtime.start(flow, id="r")
        await until(lambda: bank.entered)
        assert (await runtime.cancel("r")).status == "unknown"
        release.set()

        async def canceled():
            return (await runtime.outcome("r")).status == "canceled"

        await until(canceled)
        assert (states(await runtime.outcome("r")), await runtime.inbox()) == (["submitted"], [])
    assert bank.paid == ["a"]


@pytest.mark.parametrize(("state", "entered"), [("sent", 0), ("submitted", 1)])
async def test_a_ledger_that_cannot_record_a_state_stops_the_run(ledger, state, entered):
    bank = Bank(read_back=True)
    await inbox()
    with refusing(ledger, f'"state":"{state}"'), pytest.raises(hf.LedgerError):
        await hf.run(paying(bank), id="r")
    assert bank.entered == entered
    assert ((await hf.run(paying(bank), id="r")).value, bank.entered) == ("receipt 1", 1)


KILLED = """
    import os, pathlib, sys
    import handoffs as hf

    paid = pathlib.Path("paid")

    @hf.effect(settle=0.05)
    def pay() -> str:
        if sys.argv[1] == "before":
            os._exit(9)
        with paid.open("a") as file:
            print("paid", file=file, flush=True)
        if sys.argv[1] == "after":
            os._exit(9)
        return "reply"

    pay.read_back(lambda: "read back" if paid.exists() else None)
    print(hf.run_sync(pay, id="r").value)
"""


@pytest.mark.parametrize(("when", "value"), [("before", "reply"), ("after", "read back")])
def test_a_process_that_dies_around_its_write_ends_with_one_write(programs, when, value):
    assert programs.start(KILLED, when).wait() == 9
    assert (programs.run(KILLED, "never"), programs.lines("paid")) == (value, ["paid"])
