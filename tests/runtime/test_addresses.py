"""Calls that differ only in a live argument, or in their factory, are different calls."""

import asyncio
import contextvars
import dataclasses
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import handoffs as hf
from handoffs.testing import JumpClock
from tests.support import across_a_park, answer_all, handed_off


@dataclasses.dataclass
class Shop:
    name: str
    timeout_s: int = 5


def reader(how, answer, **settings):
    """A function of a shop's name that calls one source, with no recorded argument."""

    @hf.source(context="shop", **settings)
    async def read(shop: Shop):
        return answer(shop.name)

    def made_for(name):
        @hf.source(**settings)
        async def read():
            return answer(name)

        return read

    return (lambda name: read(Shop(name))) if how == "argument" else lambda name: made_for(name)()


WAYS = pytest.mark.parametrize("how", ["argument", "factory"])


@WAYS
async def test_a_reading_of_one_place_does_not_replace_that_of_another(how):
    clock, health, deployed = JumpClock(), {"prod": "up", "staging": "up"}, []
    read = reader(how, health.get, max_age=60)

    @hf.effect
    async def deploy() -> None:
        deployed.append(1)

    @hf.flow
    async def promote():
        assert await read("prod") == await read("staging") == "up"
        clock.jump(100)
        health["prod"] = "down"
        await deploy()

    assert ((await hf.run(promote, clock=clock)).reason.code, deployed) == ("evidence_changed", [])


@WAYS
async def test_no_update_is_lost_when_workers_also_read_another_place(how):
    stock = {"north": 10, "south": 10}
    read = reader(how, stock.get)

    @hf.effect
    async def set_north(count: int) -> None:
        await asyncio.sleep(0.01)
        stock["north"] = count

    async def sell(count):
        here, _ = await read("north"), await read("south")
        await set_north(here - count)

    @hf.flow
    async def orders():
        results = await asyncio.gather(sell(1), sell(3), return_exceptions=True)
        return [each.outcome.status if each else "completed" for each in results]

    assert ((await hf.run(orders)).value, stock["north"]) == (["completed", "stale"], 9)


async def test_a_failed_read_is_not_made_good_by_reading_another_place():
    @hf.source(context="shop")
    async def count(shop: Shop) -> int:
        if shop.name == "north":
            raise ConnectionError
        return 1

    @hf.worker(tools=[count])
    async def total() -> int:
        outcomes = [await hf.handoff(count, Shop(name)) for name in ("north", "south")]
        return sum(each.value for each in outcomes if each.status == "completed")

    assert (await handed_off(total)).status == "partial"


@pytest.mark.parametrize("how", ["copied context", "to_thread", "another loop"])
async def test_threads_that_come_in_another_order_keep_their_readings(how):
    slow, reads = ["a"], []

    @hf.source(context="shop")
    async def name_of(shop: Shop) -> str:
        reads.append(shop.name)
        return shop.name

    @hf.source
    def ticket() -> int:
        reads.append("ticket")
        return len(reads)

    async def on_a_loop(name):
        await asyncio.sleep(0.1 * (name in slow))
        return await name_of(Shop(name))

    def in_a_thread(name):
        time.sleep(0.1 * (name in slow))
        return ticket()

    async def gathered():
        each = on_a_loop if how == "another loop" else lambda it: asyncio.to_thread(in_a_thread, it)
        return await asyncio.gather(*map(each, "ab"))

    def both():
        if how != "copied context":
            return asyncio.run(gathered())
        with ThreadPoolExecutor(2) as pool:
            jobs = [pool.submit(contextvars.copy_context().run, in_a_thread, it) for it in "ab"]
        return [each.result() for each in jobs]

    seen = []

    @hf.flow
    async def survey():
        seen.append(await asyncio.to_thread(both))
        slow[:] = "b"
        await hf.ask("Go on?")

    await across_a_park(survey)
    assert (seen[1], len(reads)) == (seen[0], 2)


@pytest.mark.parametrize("kind", [hf.source, hf.effect])
async def test_consumers_of_a_queue_never_get_the_result_for_another_place(kind):
    order, called = ["a", "b"], []

    @kind(context="shop")
    async def visit(shop: Shop) -> str:
        called.append(shop.name)
        return shop.name

    @hf.flow
    async def tour():
        async def consume():
            name = order.pop()
            assert await visit(Shop(name)) == name

        await asyncio.gather(consume(), consume())
        await hf.ask("Go on?")

    await hf.run(tour, id="r")
    await answer_all()
    order[:] = "ba"
    outcome = await hf.run(tour, id="r")
    expected = ("completed", 4) if kind is hf.source else ("diverged", 2)
    assert (outcome.reason.code if kind is hf.effect else outcome.status, len(called)) == expected


async def test_calls_made_one_by_one_replay_after_a_change_to_their_clients_settings():
    clock, timeouts, calls = JumpClock(), [30, 5], []

    @hf.source(context="shop", max_age=60)
    async def stock(shop: Shop) -> int:
        calls.append(shop.timeout_s)
        return len(calls)

    @hf.flow
    async def count():
        shop = Shop("north", timeouts.pop())
        first = await stock(shop)
        await hf.ask("Go on?")
        return first, await stock(shop)

    outcome = await across_a_park(count, clock=clock)
    assert (outcome.value, calls) == ((1, 2), [5, 30])
    assert [fact.value for fact in outcome.evidence.latest()] == [2]


@pytest.mark.parametrize("shop", [Shop("north"), {"timeout_s": 5}], ids=["object", "dict"])
async def test_what_changes_inside_one_object_is_its_state(shop):
    state, calls = shop if isinstance(shop, dict) else vars(shop), []

    @hf.source(context="shop")
    async def look(shop) -> int:
        calls.append(1)
        return state["timeout_s"]

    @hf.flow
    async def watch():
        [before] = await asyncio.gather(look(shop))
        state["timeout_s"] += 1
        await hf.ask("Go on?")
        return before

    before = state["timeout_s"]
    assert ((await across_a_park(watch)).value, calls) == (before, [1])


@pytest.mark.parametrize("shape", [tuple, dict])
async def test_fan_out_passes_on_a_live_or_an_optional_argument(shape):
    @hf.source(context="shop")
    async def greet(text: str, shop: Shop) -> str:
        return f"{text} {shop.name}"

    @hf.source(context="shop")
    async def untyped(text, shop: Shop):
        return f"{text} {shop.name}"

    @hf.source
    async def optional(text: str, shop: Shop | None = None) -> str:
        return f"{text} {shop.name}"

    named = {"text": "hi", "shop": Shop("north")}
    item = named if shape is dict else tuple(named.values())

    @hf.flow
    async def each():
        return [(await hf.fan_out(it, [item]))[0].value for it in (greet, untyped, optional)]

    assert (await hf.run(each, deps={"shop": Shop("default")})).value == ["hi north"] * 3


async def test_fan_out_leaves_whole_an_input_that_is_meant_for_one_parameter():
    @hf.source(context="shop")
    async def size(pair: tuple[str, str], shop: Shop) -> int:
        return len(pair)

    @hf.source
    async def untyped(row, limit=3):
        return len(row)

    @hf.flow
    async def each():
        return [(await hf.fan_out(it, [("a", "b")]))[0].value for it in (size, untyped)]

    assert (await hf.run(each, deps={"shop": Shop("north")})).value == [2, 2]
