"""Evidence that grows old between the reading and the write."""

import threading
from datetime import UTC, datetime, timedelta

import pytest

import handoffs as hf
from handoffs.testing import JumpClock
from tests.runtime.effects.world import Bank, decide, inbox, verdict


class Shop:
    """Reads what is due, lets `wait_s` pass, and pays."""

    def __init__(self, wait_s=0, then_due=40, narrow=None, **settings):
        self.clock = clock = JumpClock(datetime(2027, 1, 1, tzinfo=UTC))
        self.due, self.reads, self.as_of = 40, 0, None

        @hf.source(max_age=300)
        async def due(order: str) -> int:
            self.reads += 1
            hf.provenance(as_of=self.as_of)
            return 1 // 0 if self.due is None else self.due

        self.bank = Bank(rests_on=narrow and narrow(due), **settings)

        @hf.flow
        async def flow():
            amount = await due("a")
            if wait_s:
                clock.jump(wait_s)
                self.due = then_due
            return await self.bank.pay("a", amount)

        self.source, self.flow = due, flow

    async def run(self, flow=None):
        return await hf.run(flow or self.flow, id="r", clock=self.clock)

    async def after(self, hours, verb="approve"):
        self.clock.jump(timedelta(hours=hours))
        return await decide(verb, clock=self.clock)


@pytest.mark.parametrize(("wait_s", "reads"), [(300, 1), (301, 2)])
async def test_only_a_fact_past_its_limit_is_read_again(wait_s, reads):
    shop = Shop(wait_s)
    assert ((await shop.run()).value, shop.reads) == ("receipt 1", reads)


async def test_changed_evidence_with_no_approver_is_stale():
    shop = Shop(301, then_due=0)
    outcome = await shop.run()
    assert (verdict(outcome), shop.bank.paid) == (("stale", "evidence_changed"), [])
    assert "was 40 and is now 0" in outcome.reason.message


@pytest.mark.parametrize("trouble", ["down", "old data"])
async def test_a_fact_must_come_back_fresh_and_the_run_can_be_continued_once_it_does(trouble):
    shop = Shop(approval=True)
    await shop.run()
    shop.due, shop.as_of = (None, None) if trouble == "down" else (40, shop.clock.now())
    await shop.after(1)
    assert (verdict(await shop.run()), shop.bank.paid) == (("stale", "stale_fact"), [])
    shop.due, shop.as_of = 40, None
    await shop.run()
    await shop.after(0)
    assert (await shop.run()).value == "receipt 1"


@pytest.mark.parametrize(("then_due", "status"), [(50, "completed"), (30, "stale")])
async def test_still_valid_judges_the_new_evidence(then_due, status):
    shop = Shop(301, then_due)
    shop.bank.pay.still_valid(lambda amount, evidence: evidence[0].value >= amount)
    assert (await shop.run()).status == status


async def test_a_still_valid_that_crashes_sends_nothing():
    shop = Shop(301, then_due=0)
    shop.bank.pay.still_valid(lambda evidence: 1 / 0)
    assert ((await shop.run()).status, shop.bank.paid) == ("failed", [])


@pytest.mark.parametrize(
    ("narrow", "status"),
    [
        (lambda due: [], "completed"),
        (lambda due: [due], "stale"),
        (lambda due: due, "stale"),
        (lambda due: lambda order, fact: fact.scope["order"] != order, "completed"),
        (lambda due: lambda order, fact: fact.scope["order"] == order, "stale"),
    ],
)
async def test_rests_on_narrows_the_evidence(narrow, status):
    assert (await Shop(301, then_due=0, narrow=narrow).run()).status == status


async def test_an_effect_rests_on_the_latest_reading_only():
    shop = Shop()

    @hf.flow
    async def flow():
        await shop.source("a")
        shop.clock.jump(301)
        shop.due = 50
        return await shop.bank.pay("a", await shop.source("a"))

    assert ((await shop.run(flow)).value, shop.reads) == ("receipt 1", 2)


async def test_a_slow_approver_alone_stops_nothing_not_even_in_a_worker():
    shop = Shop(approval=True)
    work = hf.worker(tools=[shop.source, shop.bank.pay])(shop.flow.__wrapped__)
    await shop.run(work)
    await shop.after(9)
    assert ((await shop.run(work)).value, shop.reads) == ("receipt 1", 2)


@pytest.mark.parametrize("hours", [1, 48])
@pytest.mark.parametrize(("verb", "status"), [("approve", "completed"), ("deny", "rejected")])
async def test_the_approver_is_asked_once_more_with_old_and_new(verb, status, hours):
    shop = Shop(approval=True)
    await shop.run()
    await shop.after(1)
    shop.due = 50
    assert ((await shop.run()).status, shop.bank.paid) == ("input_required", [])
    item = await shop.after(hours, verb)
    assert (item.before[0].value, item.evidence[0].value) == (40, 50)
    shop.due = 60
    assert ((await shop.run()).status, await inbox()) == (status, [])


async def test_the_second_request_stands_while_its_run_is_continued_in_vain():
    shop = Shop(approval=True)
    await shop.run()
    await shop.after(1)
    shop.due = 50
    await shop.run()
    asked = await inbox()
    shop.clock.jump(timedelta(days=2))
    await shop.run()
    assert await inbox() == asked


@pytest.mark.parametrize("to_effect", [False, True])
async def test_facts_that_were_handed_over_are_rechecked_after_a_restart(to_effect):
    shop = Shop()

    @hf.worker(tools=[shop.source])
    async def analyst() -> int:
        return await shop.source("a")

    @hf.worker(tools=[shop.bank.pay])
    async def clerk(order: str, amount: int):
        return await shop.bank.pay(order, amount)

    @hf.flow
    async def flow():
        found = await hf.handoff(analyst)
        await hf.ask("Go on?")
        return await hf.handoff(shop.bank.pay if to_effect else clerk, "a", found)

    await shop.run(flow)
    shop.clock.jump(301)
    await decide("answer", "yes")
    shop.due = 0
    assert (verdict(await shop.run(flow)), shop.bank.paid) == (("stale", "evidence_changed"), [])


async def test_a_retry_reads_anew_and_writes_what_is_due_now():
    shop = Shop(301, then_due=50)

    @hf.worker(tools=[shop.source, shop.bank.pay], retries=1)
    async def work():
        amount = await shop.source("a")
        if amount == 40:
            shop.clock.jump(301)
            shop.due = 50
        return await shop.bank.pay("a", amount)

    @hf.flow
    async def flow():
        return await work()

    assert '"a", amount=50' in (await shop.run(flow)).effects[-1].action
    assert shop.bank.paid == ["a"]


async def test_a_worker_whose_write_went_ahead_on_a_reading_that_it_never_saw_is_stale():
    shop = Shop(301, then_due=50)
    shop.bank.pay.still_valid(lambda evidence: True)
    work = hf.worker(tools=[shop.source, shop.bank.pay])(shop.flow.__wrapped__)
    assert ((await shop.run(work)).status, shop.bank.paid) == ("stale", ["a"])


async def test_a_recheck_that_timed_out_keeps_its_effects_slot_until_its_thread_ends():
    gate, clock, go, inside = hf.Gate("bank", 1), JumpClock(), threading.Event(), []

    @hf.source(gate=gate, max_age=60, timeout=0.2)
    def balance() -> int:
        inside.append("read")
        if len(inside) == 2:
            go.wait(30)
            inside.append("ended")
        return 1

    @hf.effect(gate=gate)
    async def pay() -> None:
        pass

    @hf.source(gate=gate)
    async def other() -> None:
        inside.append("other")

    @hf.flow
    async def checkout():
        await balance()
        clock.jump(100)
        assert (await hf.handoff(pay)).status == "stale"
        threading.Timer(0.2, go.set).start()
        await other()

    await hf.run(checkout, clock=clock)
    assert inside == ["read", "read", "ended", "other"]
