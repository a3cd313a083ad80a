import asyncio
import contextlib

import pytest

import handoffs as hf
from tests.runtime.effects.world import Bank, Lost, by_order, decide, paying, states, verdict
from tests.support import across_a_park, handed_off


def refunding(bank, *faults, **settings):
    bank.refunded, faults = [], list(faults)

    @bank.pay.compensate(**settings)
    async def refund(order: str, result: str) -> None:
        bank.refunded.append((order, result))
        if faults:
            raise faults.pop()

    return refund


async def test_writes_are_undone_in_reverse_order_and_each_once():
    bank = Bank()
    refunding(bank)

    @hf.flow
    async def flow():
        for order in "ab":
            await bank.pay(order)
        await hf.compensate()
        await hf.ask("Go on?")
        return (await hf.compensate()).status

    outcome = await across_a_park(flow)
    assert (outcome.value, bank.refunded) == ("completed", [("b", "receipt 2"), ("a", "receipt 1")])
    assert states(outcome)[:2] == ["compensated"] * 2


async def test_nothing_is_undone_unless_it_is_asked_for():
    bank = Bank()
    refunding(bank)

    @hf.flow
    async def flow():
        await bank.pay("a")
        raise RuntimeError("crashed")

    assert ((await hf.run(flow)).status, bank.refunded) == ("failed", [])


async def test_a_failed_handoff_is_undone_after_a_restart_and_its_retry_writes_anew():
    bank, tried = Bank(), []
    refunding(bank)

    @hf.worker(tools=[bank.pay])
    async def work():
        tried.append(await bank.pay("a"))
        assert len(tried) > 1

    @hf.flow
    async def flow():
        failed = await hf.handoff(work)
        await hf.ask("Undo it?")
        await hf.compensate(failed)
        await work()

    assert (await across_a_park(flow)).status == "completed"
    assert (tried, bank.refunded) == (["receipt 1", "receipt 2"], [("a", "receipt 1")])


async def test_undoing_stops_at_an_unknown_effect_and_goes_on_once_it_is_resolved():
    bank = Bank(None, Lost)
    refunding(bank)

    @hf.flow
    async def flow():
        for order in "ab":
            await hf.handoff(bank.pay, order)
        return await hf.compensate()

    assert ((await hf.run(flow, id="r")).status, bank.refunded) == ("unknown", [])
    await decide("resolve", True, value="by hand")
    assert (await hf.run(flow, id="r")).status == "completed"
    assert bank.refunded == [("b", "by hand"), ("a", "receipt 1")]


async def test_a_worker_cannot_hide_that_its_undoing_was_not_sent():
    bank = Bank(Lost, key=by_order)
    refund = refunding(bank)
    await hf.run(paying(bank))

    @hf.worker(tools=[refund])
    async def work():
        with contextlib.suppress(hf.NotCompleted):
            await refund("a")

    assert ((await hf.run(work)).status, bank.refunded) == ("failed", [])


async def test_an_effect_with_no_compensation_is_missing():
    bank = Bank()

    @hf.flow
    async def flow():
        await bank.pay("a")
        return await hf.compensate()

    assert (await hf.run(flow)).missing == ('pay(order="a", amount=1) has no compensation',)


async def test_a_write_that_another_run_made_is_left_alone():
    bank = Bank(key=by_order)
    refunding(bank)
    await hf.run(paying(bank))

    @hf.flow
    async def flow():
        await bank.pay("a")
        return await hf.compensate()

    assert ((await hf.run(flow)).value, bank.refunded) == ([], [])


async def test_a_compensation_called_from_another_run_frees_the_key():
    bank = Bank(key=by_order)
    refund = refunding(bank)
    assert verdict(await handed_off(refund, "a")) == ("rejected", "nothing_to_undo")
    await hf.run(paying(bank))
    assert [(await handed_off(refund, "a")).status for _ in range(2)] == ["completed"] * 2
    assert ((await hf.run(paying(bank), "a", 2)).value, len(bank.refunded)) == ("receipt 2", 1)


@pytest.mark.parametrize(("applied", "value"), [(True, "receipt 2"), (False, "receipt 1")])
async def test_a_write_whose_undoing_is_unknown_is_not_reused_until_that_is_settled(applied, value):
    bank = Bank(key=by_order)
    refund = refunding(bank, Lost())

    @hf.flow
    async def flow():
        await bank.pay("a")
        await hf.handoff(refund, "a")
        await hf.now()

    assert (await hf.run(flow)).status == "unknown"
    assert verdict(await hf.run(paying(bank), id="r")) == ("unknown", "earlier_unknown")
    await decide("resolve", applied)
    assert (await hf.run(paying(bank), id="r")).value == value


async def test_a_compensation_can_need_approval():
    bank = Bank()
    refunding(bank, approval=True)

    @hf.flow
    async def flow():
        await bank.pay("a")
        return await hf.compensate()

    assert ((await hf.run(flow, id="r")).status, bank.refunded) == ("input_required", [])
    await decide("approve")
    assert (await hf.run(flow, id="r")).value == ['pay(order="a", amount=1)']
    assert len(bank.refunded) == 1


async def test_a_resume_undoes_what_it_first_set_out_to_though_more_has_ended_since():
    undone, may_end = [], asyncio.Event()

    @hf.effect
    async def book(seat: str) -> None:
        if seat == "slow":
            await may_end.wait()

    @book.compensate(approval=True)
    async def cancel(seat: str) -> None:
        undone.append(seat)

    @hf.flow
    async def trip():
        slow = asyncio.create_task(book("slow"))
        await book("fast")
        if may_end.is_set():
            await slow
        asyncio.get_running_loop().call_soon(may_end.set)
        return (await hf.compensate()).status

    await hf.run(trip, id="r")
    await decide("approve")
    assert ((await hf.run(trip, id="r")).value, undone) == ("completed", ["fast"])
