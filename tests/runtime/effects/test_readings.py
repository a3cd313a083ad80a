"""A caller's own writes do not stop it, and a change by someone else still does."""

import asyncio

import pytest

import handoffs as hf
from handoffs.testing import JumpClock
from tests.runtime.effects.world import decide, inbox, verdict


class Orders:
    def __init__(self, count=30, **settings):
        self.clock, self.reads = JumpClock(), 0
        self.states, self.limit = dict.fromkeys(range(count), "paid"), 50

        @hf.source(max_age=300)
        async def state(shop: str, order: int) -> str:
            self.reads += 1
            return self.states[order]

        @hf.source(max_age=300)
        async def paid() -> list[dict]:
            return [{"id": id, "total": 5} for id, it in self.states.items() if it == "paid"]

        @hf.source(max_age=300)
        async def limit() -> int:
            return self.limit

        @hf.effect(**settings)
        async def refund(shop: str, order: int, amount: int = 5) -> None:
            self.states[order] = "refunded"

        self.state, self.paid, self.read_limit, self.refund = state, paid, limit, refund
        self.tools = [state, paid, limit, refund]

    async def run(self, function, as_worker=False):
        target = hf.worker(tools=self.tools)(function) if as_worker else hf.flow(function)
        return await hf.run(target, id="r", clock=self.clock)

    @property
    def refunded(self):
        return [id for id, state in self.states.items() if state == "refunded"]


@pytest.mark.parametrize("as_worker", [False, True])
@pytest.mark.parametrize("how", ["in turn", "read first", "from a list"])
async def test_a_slow_batch_is_not_held_to_the_items_that_it_has_finished(how, as_worker):
    shop = Orders()

    async def batch():
        await shop.read_limit()
        orders = [each["id"] for each in await shop.paid()] if how == "from a list" else range(30)
        for order in orders if how == "read first" else ():
            await shop.state("eu", order)
        for order in orders:
            if how == "in turn":
                await shop.state("eu", order)
            shop.clock.jump(60)
            await shop.refund("eu", order)

    assert (verdict(await shop.run(batch, as_worker)), len(shop.refunded)) == (
        ("completed", "ok"),
        30,
    )
    assert shop.reads <= 60


@pytest.mark.parametrize("how", ["its item", "its row", "a setting"])
async def test_a_batch_stops_at_what_someone_else_has_changed(how):
    shop = Orders()

    async def batch():
        await shop.read_limit()
        await shop.paid() if how == "its row" else [await shop.state("eu", n) for n in range(4)]
        for order in range(4):
            if order == 2:
                shop.clock.jump(301)
                shop.limit, shop.states[2] = (0, "paid") if how == "a setting" else (50, "lost")
            await shop.refund("eu", order)

    assert (verdict(await shop.run(batch)), shop.refunded) == (
        ("stale", "evidence_changed"),
        [0, 1],
    )


async def test_concurrent_items_that_wait_for_approval_do_not_stop_each_other():
    shop = Orders(4, approval=True)

    async def one(order):
        await shop.state("eu", order)
        await shop.refund("eu", order)

    async def batch():
        await asyncio.gather(*map(one, range(4)))

    await shop.run(batch)
    for item in await inbox():
        shop.clock.jump(3600)
        async with hf.Runtime(clock=shop.clock) as runtime:
            await runtime.approve(item.id)
        outcome = await shop.run(batch)
    assert (outcome.status, shop.refunded) == ("completed", [0, 1, 2, 3])


@pytest.mark.parametrize("waits_for", ["an answer", "an approval"])
@pytest.mark.parametrize("meanwhile", ["refunded", "disputed"])
async def test_a_second_write_for_an_item_allows_for_the_first(waits_for, meanwhile):
    shop, mailed = Orders(), []

    @hf.effect(approval=waits_for == "an approval")
    async def mail(order: int) -> None:
        mailed.append(order)

    async def flow():
        await shop.state("eu", 7)
        await shop.refund("eu", 7)
        if waits_for == "an answer":
            await hf.ask("Tell them?")
        await mail(7)

    await shop.run(flow)
    shop.clock.jump(3600)
    shop.states[7] = meanwhile
    await (
        decide("answer", "yes") if waits_for == "an answer" else decide("approve", clock=shop.clock)
    )
    is_completed = (await shop.run(flow)).status == "completed"
    assert (is_completed, mailed) == ((True, [7]) if meanwhile == "refunded" else (False, []))


@pytest.mark.parametrize(("reads_last", "status"), [(False, "completed"), (True, "stale")])
async def test_a_fact_ages_only_until_it_is_acted_on(reads_last, status):
    shop = Orders()

    async def clerk():
        await shop.state("eu", 1)
        await shop.refund("eu", 1)
        if reads_last:
            await shop.read_limit()
        shop.clock.jump(301)

    assert (await shop.run(clerk, as_worker=True)).status == status
