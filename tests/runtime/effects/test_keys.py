import asyncio
import gc

import pytest

import handoffs as hf
from tests.runtime.effects.world import Bank, Lost, by_order, decide, inbox, paying, verdict
from tests.support import handed_off, until


async def test_another_run_gets_the_recorded_result_marked_with_its_run_and_time():
    bank = Bank(key=by_order)
    first, second = [await hf.run(paying(bank), id=id) for id in ("first", "second")]
    assert (first.value, second.value, bank.paid) == ("receipt 1", "receipt 1", ["a"])
    [made], [reused] = first.effects, second.effects
    assert (made.reused, reused.reused, reused.run, reused.at) == (False, True, "first", made.at)


async def test_a_reused_write_needs_no_approval():
    bank = Bank(key=by_order, approval=True)
    await hf.run(paying(bank), id="r")
    await decide("approve")
    await hf.run(paying(bank), id="r")
    assert (await hf.run(paying(bank))).value == "receipt 1"


async def test_other_arguments_under_a_used_key_are_a_conflict():
    bank = Bank(key=by_order)
    await hf.run(paying(bank), "a", 1, id="first")
    outcome = await handed_off(bank.pay, "a", 2)
    assert (verdict(outcome), bank.paid) == (("rejected", "conflict"), ["a"])
    assert "run first" in outcome.reason.message


async def test_the_same_arguments_are_the_same_however_they_are_passed():
    bank = Bank(key=by_order)

    @hf.source
    async def due() -> int:
        return 1

    @hf.flow
    async def flow():
        return await bank.pay("a", await hf.handoff(due))

    found = [await hf.run(flow), await hf.run(flow), await hf.run(paying(bank))]
    found.append(await handed_off(bank.pay, amount=1, order="a"))
    assert [each.value for each in found] == ["receipt 1"] * 4


async def test_concurrent_callers_of_one_key_share_one_write():
    bank = Bank(key=by_order)
    outcomes = await asyncio.gather(*(hf.run(paying(bank)) for _ in range(12)))
    assert ({each.value for each in outcomes}, bank.paid) == ({"receipt 1"}, ["a"])
    assert sum(not each.effects[0].reused for each in outcomes) == 1


async def test_of_concurrent_callers_with_other_arguments_one_wins():
    bank = Bank(key=by_order)

    @hf.flow
    async def flow():
        outcomes = await hf.fan_out(hf.options(bank.pay), ["b", "b"])
        outcomes += await asyncio.gather(*(hf.handoff(bank.pay, "a", n) for n in range(3)))
        return sorted(each.status for each in outcomes)

    assert (await hf.run(flow)).value == ["completed"] * 3 + ["rejected"] * 2
    assert bank.paid == ["b", "a"]


async def test_a_concurrent_caller_waits_only_for_its_time_out():
    bank = Bank(release := asyncio.Event(), key=by_order)
    first = asyncio.create_task(hf.run(paying(bank)))
    await until(lambda: bank.entered)
    second = await hf.run(hf.options(bank.pay, timeout=0.05), "a")
    release.set()
    assert (second.status, (await first).value, bank.entered) == ("unknown", "receipt 1", 1)
    assert await inbox() == []


async def test_an_unknown_write_keeps_its_key_and_one_resolve_settles_every_run():
    bank = Bank(Lost, key=by_order)
    for id in ("first", "second"):
        outcome = await hf.run(paying(bank), id=id)
        assert outcome.status == "unknown"
    assert (await handed_off(bank.pay, "a", 2)).reason.code == "conflict"
    async with hf.Runtime() as runtime:
        await runtime.resolve(outcome.effects[0].id, True, value="by hand")
    assert await inbox() == []
    for id in ("first", "second"):
        assert (await hf.run(paying(bank), id=id)).value == "by hand"
    assert bank.entered == 1


@pytest.mark.parametrize("amount", [1, 2])
async def test_a_write_that_was_not_applied_frees_its_key(amount):
    bank = Bank(hf.NotApplied("declined"), key=by_order)
    assert verdict(await hf.run(paying(bank), id="first")) == ("failed", "not_applied")
    outcome = await hf.run(paying(bank), "a", amount)
    assert (outcome.value, outcome.effects[0].reused) == ("receipt 1", False)
    again = await hf.run(paying(bank), id="first")
    assert (again.reason.code, bank.paid) == ("ok" if amount == 1 else "conflict", ["a"])


async def test_a_denied_write_takes_no_key():
    bank = Bank(key=by_order, approval=lambda amount: amount > 1)
    await hf.run(paying(bank), "a", 2, id="r")
    await decide("deny")
    assert (await hf.run(paying(bank), "a", 2, id="r")).status == "rejected"
    assert (await hf.run(paying(bank), "a", 1)).value == "receipt 1"


async def test_two_approved_runs_with_one_key_write_once():
    bank = Bank(key=by_order, approval=True)
    async with hf.Runtime() as runtime:
        for id in "xy":
            await hf.run(paying(bank), id=id)
        for item in await runtime.inbox():
            await runtime.approve(item.id)
    outcomes = await asyncio.gather(*(hf.run(paying(bank), id=id) for id in "xy"))
    assert ([each.value for each in outcomes], bank.paid) == (["receipt 1"] * 2, ["a"])


async def test_keys_belong_to_an_effects_name():
    one, other = Bank(key=by_order), Bank(key=by_order, name="charge")
    await handed_off(one.pay, "a")
    await handed_off(other.pay, "a")
    assert one.paid == other.paid == ["a"]


@pytest.mark.parametrize("key", [None, "", object()])
async def test_a_key_that_identifies_nothing_stops_the_write(key):
    bank = Bank(key=lambda order: key)
    assert (verdict(await handed_off(bank.pay, "a")), bank.paid) == (("failed", "wrong_use"), [])


def test_two_effects_cannot_share_a_name():
    gc.collect()  # of this test's own effects, from its run on the other store

    @hf.effect
    def ship(): ...

    with pytest.raises(hf.UsageError, match="Two effects are named ship"):

        @hf.effect(name="ship")
        def send(): ...


async def test_namesakes_from_two_places_are_refused_when_they_meet():
    bank = Bank(key=by_order)

    @hf.effect(key=by_order)
    async def pay(order: str, amount: int = 1): ...

    @hf.flow
    async def flow():
        await bank.pay("a")
        await pay("a")

    assert "Two effects are named pay" in (await hf.run(flow)).reason.message
