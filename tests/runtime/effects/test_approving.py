import asyncio
import logging
from datetime import timedelta

import pytest

import handoffs as hf
from handoffs.testing import JumpClock
from tests.runtime.effects.world import Bank, decide, inbox, paying, states, verdict
from tests.support import handed_off, until


async def test_an_approval_names_its_effect_arguments_and_evidence_and_records_who_gave_it():
    bank = Bank(approval=True)

    @hf.source
    async def due(order: str) -> int:
        return 40

    @hf.flow
    async def flow():
        return await bank.pay("a", await due("a"))

    for _ in range(2):
        parked = await hf.run(flow, id="r")
    assert (verdict(parked), bank.paid) == (("input_required", "approval"), [])
    item = await decide("approve", by="ops")
    assert f"handoffs approve {item.id}" in parked.reason.message
    assert (item.action, item.arguments) == ("pay", {"order": "a", "amount": 40})
    assert [(fact.scope, fact.value) for fact in item.evidence] == [({"order": "a"}, 40)]
    [effect] = (await hf.run(flow, id="r")).effects
    assert (effect.id, effect.by, bank.ids) == (item.effect, "ops", [item.effect])


async def test_a_denial_is_final_and_gives_its_reason():
    bank = Bank(approval=True, retries=2)
    await hf.run(paying(bank), id="r")
    item = await decide("deny", "too much", by="ops")
    outcome = await hf.run(paying(bank), id="r")
    assert (verdict(outcome), states(outcome)) == (("rejected", "denied"), ["proposed"])
    assert "ops denied" in outcome.reason.message and "too much" in outcome.reason.message
    async with hf.Runtime() as runtime:
        with pytest.raises(hf.UsageError, match="already denied"):
            await runtime.approve(item.id)
    assert bank.paid == []


async def test_an_approval_can_be_taken_back_until_it_is_used():
    bank = Bank(approval=True)
    async with hf.Runtime() as runtime:
        await hf.run(paying(bank), id="early")
        await runtime.deny((await decide("approve")).id)
        assert (await hf.run(paying(bank), id="early")).status == "rejected"
        await hf.run(paying(bank), id="late")
        item = await decide("approve")
        await hf.run(paying(bank), id="late")
        with pytest.raises(hf.UsageError, match="already been sent"):
            await runtime.deny(item.id)
    assert bank.paid == ["a"]


async def test_an_approval_taken_back_during_the_recheck_sends_nothing():
    bank, clock, items = Bank(approval=True), JumpClock(), []

    @hf.source(max_age=60)
    async def due() -> int:
        if items:
            async with hf.Runtime() as runtime:
                await runtime.deny(items[0].id)
        return 1

    @hf.flow
    async def flow():
        return await bank.pay("a", await due())

    await hf.run(flow, id="r", clock=clock)
    clock.jump(61)
    items.append(await decide("approve", clock=clock))
    assert ((await hf.run(flow, id="r", clock=clock)).status, bank.paid) == ("rejected", [])


@pytest.mark.parametrize(("hours", "paid"), [(23, ["a"]), (25, [])])
async def test_an_approval_expires_a_day_after_it_is_given(hours, paid):
    bank, clock = Bank(approval=True), JumpClock()
    await hf.run(paying(bank), id="r", clock=clock)
    clock.jump(timedelta(days=9))  # the request itself keeps
    await decide("approve", clock=clock)
    clock.jump(timedelta(hours=hours))
    await hf.run(paying(bank), id="r", clock=clock)
    assert (bank.paid, len(await inbox())) == (paid, not paid)


async def test_a_write_that_proved_not_applied_needs_a_new_approval():
    bank = Bank(TimeoutError(), approval=True, read_back=True, settle=0)
    for _ in range(2):
        assert (await hf.run(paying(bank), id="r")).status == "input_required"
        item = await decide("approve")
    assert "An earlier try was not applied" in item.text
    assert ((await hf.run(paying(bank), id="r")).value, bank.entered) == ("receipt 1", 2)


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        (lambda amount: amount > 100, "completed"),
        (lambda order, amount: amount > 1, "input_required"),
        (lambda amount: None, "failed"),
        (lambda amount: 1 / 0, "failed"),
    ],
)
async def test_approval_as_a_function_lets_through_only_a_clear_no(rule, status):
    bank = Bank(approval=rule)
    assert (await hf.run(paying(bank), "a", 5)).status == status
    assert len(bank.paid) == (status == "completed")


async def test_ending_an_attempt_voids_its_request():
    bank = Bank(approval=True)
    await hf.run(paying(bank), id="r")
    async with hf.Runtime() as runtime:
        [item] = await runtime.inbox()
        assert (await runtime.cancel("r")).status == "canceled"
        with pytest.raises(hf.UsageError, match="Nothing waits"):
            await runtime.approve(item.id)
    assert bank.paid == []


async def test_waiting_for_an_approver_uses_none_of_a_time_out():
    bank, clock = Bank(approval=True, timeout=5), JumpClock()
    work = hf.worker(tools=[bank.pay], timeout=5)(paying(bank).__wrapped__)
    await hf.run(work, id="r", clock=clock)
    clock.jump(3600)
    await decide("approve", clock=clock)
    assert (await hf.run(work, id="r", clock=clock)).value == "receipt 1"


async def test_arguments_changed_in_place_while_the_approver_looks_are_not_sent():
    sent, accounts = [], ["ours"]

    @hf.effect(approval=True)
    async def wire(accounts: list[str]):
        sent.append(list(accounts))

    @hf.flow
    async def flow():
        await asyncio.gather(wire(accounts), hf.sleep(3600))

    async with hf.Runtime() as runtime:
        await runtime.start(flow, id="r")
        [item] = await until(runtime.inbox)
        accounts.append("theirs")
        await runtime.approve(item.id)
        assert (verdict(await runtime.outcome("r")), sent) == (("failed", "wrong_use"), [])


async def test_an_open_runtime_goes_on_by_itself_and_tells_its_hook_once():
    bank, told = Bank(TimeoutError(), approval=True), []
    async with hf.Runtime(on_wait=told.append) as runtime:
        await runtime.outcome(await runtime.start(paying(bank), id="r"))
        await runtime.resume("r")
        await asyncio.gather(runtime.approve(told[0].id), runtime.approve(told[0].id))
        assert (await runtime.outcome("r")).status == "unknown"
        await runtime.resume("r")
        await runtime.resolve(told[1].id, True, value="by hand")
        assert (await runtime.outcome("r")).value == "by hand"
    assert [item.kind for item in told] == ["approval", "unknown"]


async def test_a_hook_that_fails_loses_no_request_and_is_tried_again(caplog):
    bank, told = Bank(approval=True), []

    async def page(item):
        told.append(item.id)
        if len(told) == 1:
            raise ConnectionError("the pager is down")

    flow = hf.flow(on_wait=page)(paying(bank).__wrapped__)
    with caplog.at_level(logging.WARNING):
        for _ in range(3):
            assert (await hf.run(flow, id="r")).status == "input_required"
    assert told == [(await inbox())[0].id] * 2 and "the pager is down" in caplog.text


async def test_parking_starts_no_write_from_a_finally():
    bank = Bank(approval=lambda order: order == "a")

    @hf.flow
    async def flow():
        try:
            await bank.pay("a")
        finally:
            await bank.pay("b")

    assert ((await hf.run(flow)).status, bank.paid) == ("input_required", [])
    assert (await handed_off(bank.pay, "c")).value == "receipt 1"
