"""Continuing a run with other code or input, or after it ended badly."""

import asyncio

import pytest
from pydantic import SecretStr

import handoffs as hf
from handoffs.core.secrets import Secrets
from tests.runtime.effects.world import Bank, decide, inbox, verdict
from tests.support import answer_all


def version(bank, before, after=""):
    @hf.flow
    async def flow(amount: int = 1):
        for order in before:
            await bank.pay(order, amount)
        await hf.ask("Go on?")
        for order in after:
            await bank.pay(order, amount)

    return flow


@pytest.mark.parametrize(("orders", "amount"), [("A", 1), ("a", 2), ("ba", 1)])
async def test_no_new_write_goes_out_while_a_recorded_one_is_unreached(orders, amount):
    bank = Bank()
    await hf.run(version(bank, "a"), id="r")
    outcome = await hf.run(version(bank, orders), amount, id="r")
    assert (verdict(outcome), bank.paid) == (("input_required", "diverged"), ["a"])
    assert 'had made pay(order="a", amount=1)' in outcome.reason.message


async def test_restored_code_goes_on_and_withdraws_the_request():
    bank = Bank()
    await hf.run(version(bank, "a"), id="r")
    await answer_all()
    await hf.run(version(bank, "A"), id="r")
    assert (await hf.run(version(bank, "a", "b"), id="r")).status == "completed"
    assert (bank.paid, await inbox()) == (["a", "b"], [])


@pytest.mark.parametrize(("verb", "paid"), [("approve", "aAB"), ("deny", "a")])
async def test_a_person_decides_whether_a_diverged_run_may_write(verb, paid):
    bank = Bank()
    await hf.run(version(bank, "a"), id="r")
    await answer_all()
    await hf.run(version(bank, "AB"), id="r")
    await decide(verb)
    outcome = await hf.run(version(bank, "AB"), id="r")
    assert (bank.paid, len(outcome.effects) >= len(paid)) == (list(paid), True)
    assert outcome.status == ("completed" if verb == "approve" else "rejected")


async def test_a_changed_handoff_cannot_write_what_the_old_one_wrote():
    bank = Bank()

    @hf.worker(tools=[bank.pay])
    async def work(prompt):
        await bank.pay("a")

    @hf.flow
    async def flow(prompt):
        await work(prompt)
        await hf.ask("Go on?")

    await hf.run(flow, "Pay.", id="r")
    assert (await hf.run(flow, "Please pay.", id="r")).reason.code == "diverged"
    assert bank.paid == ["a"]


async def test_a_branch_that_is_slow_to_replay_is_no_divergence():
    bank, delays = Bank(approval=lambda order: order == "b"), [0, 0.2]

    async def slow():
        await asyncio.sleep(delays.pop(0))
        await bank.pay("a")

    @hf.flow
    async def flow():
        await asyncio.gather(slow(), bank.pay("b"))

    await hf.run(flow, id="r")
    await decide("approve")
    assert ((await hf.run(flow, id="r")).status, bank.paid) == ("completed", ["a", "b"])


async def test_reopening_a_failed_worker_keeps_its_writes():
    bank, bugs = Bank(), [KeyError()]

    @hf.worker(tools=[bank.pay])
    async def work():
        receipt = await bank.pay("a")
        if bugs:
            raise bugs.pop()
        return receipt

    @hf.flow
    async def flow():
        return await work()

    assert (await hf.run(flow, id="r")).status == "failed"
    assert ((await hf.run(flow, id="r")).value, bank.paid) == ("receipt 1", ["a"])


async def test_a_reopened_flow_that_skips_its_fallback_still_lists_what_that_wrote():
    bank = Bank(hf.NotApplied("declined"))

    @hf.flow
    async def flow():
        if (await hf.handoff(bank.pay, "a")).status == "failed":
            await bank.pay("fallback")
        raise RuntimeError("crashed")

    for _ in range(2):
        outcome = await hf.run(flow, id="r")
    assert (bank.paid, len(outcome.effects)) == (["fallback"], 2)


async def test_a_released_run_goes_on_though_its_record_has_a_secret_that_is_now_withheld(
    monkeypatch,
):
    bank = Bank()

    @hf.flow
    async def checkout():
        await bank.pay("https://bank.example/?code=open%20sesame")
        await hf.ask("Go on?")
        return await bank.pay("b")

    deps = {"code": SecretStr("open sesame")}
    with monkeypatch.context() as released:
        released.setattr("handoffs.runtime.runs.ID_VERSION", 1)
        released.setattr(Secrets, "withhold", lambda secrets, text: text)
        await hf.run(checkout, id="r", deps=deps)
    await decide("answer", "yes")
    assert (await hf.run(checkout, id="r", deps=deps)).value == "receipt 2"
