"""Workers that read one thing and then change it lose no update, and others are not slowed."""

import asyncio
import random

import pytest

import handoffs as hf
from tests.runtime.effects.world import inbox


def settings_file(**options):
    file = {"debug": False}

    @hf.source
    async def load() -> dict:
        return dict(file)

    @hf.effect(**options)
    async def store(settings: dict) -> None:
        await asyncio.sleep(0.01)
        file.clear()
        file.update(settings)

    return file, load, store


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("retries", [0, 9])
async def test_each_worker_that_completes_has_its_change_kept(seed, retries):
    (file, load, store), chance = settings_file(), random.Random(seed)

    @hf.worker(tools=[load, store], retries=retries)
    async def enable(key: str) -> None:
        await asyncio.sleep(chance.random() / 50)
        settings = await load()
        await asyncio.sleep(chance.random() / 50)
        await store({**settings, key: True})

    @hf.flow
    async def everyone() -> list[str]:
        outcomes = await hf.fan_out(enable, list("abcd"))
        return [key for key, it in zip("abcd", outcomes, strict=True) if it.status == "completed"]

    completed = (await hf.run(everyone)).value
    assert {"debug", *completed} == set(file) and (len(completed) == 4 or not retries)


@pytest.mark.parametrize("in_workers", [False, True])
async def test_an_update_is_not_lost_across_a_park(in_workers):
    file, load, store = settings_file(approval=True)

    async def enable(key: str) -> None:
        await store({**await load(), key: True})

    work = hf.worker(tools=[load, store])(enable) if in_workers else enable

    @hf.flow
    async def both() -> None:
        await asyncio.gather(work("a"), work("b"))

    await hf.run(both, id="r")
    for item in await inbox():
        async with hf.Runtime() as runtime:
            await runtime.approve(item.id)
        await hf.run(both, id="r")
    [again] = await inbox()
    assert (len(file), "has changed" in again.text) == (2, True)


async def test_a_first_write_that_changes_nothing_hides_no_lost_update():
    file, load, store = settings_file()
    turns = {key: asyncio.Event() for key in ("debug", "a", "b")}

    @hf.worker(tools=[load, store])
    async def enable(key: str) -> None:
        settings = await load()
        await (asyncio.sleep(0.05) if key == "debug" else turns["debug"].wait())
        await store({**settings, key: key != "debug"})
        turns[key].set()

    @hf.flow
    async def everyone() -> list[str]:
        return [each.status for each in await hf.fan_out(enable, list(turns))]

    assert (await hf.run(everyone)).value.count("completed") <= len(file)


@pytest.mark.parametrize("shared", ["a setting", "a list of the work", "a value that moves"])
async def test_workers_that_only_share_a_reading_all_complete(shared):
    open_orders, inside, peaks, ticks = list(range(12)), [], [], iter(range(1000))

    @hf.source
    async def look():
        return {"a setting": 5, "a list of the work": list(open_orders)}.get(shared, next(ticks))

    @hf.effect
    async def ship(order: int) -> None:
        inside.append(order)
        await asyncio.sleep(0.05)
        peaks.append(len(inside))
        inside.remove(order)
        open_orders.remove(order)

    @hf.worker(tools=[look, ship])
    async def clerk(order: int) -> None:
        await look()
        await ship(order)

    @hf.flow
    async def everyone() -> set[str]:
        return {each.status for each in await hf.fan_out(clerk, range(12))}

    assert ((await hf.run(everyone)).value, open_orders) == ({"completed"}, [])
    assert max(peaks) > 1 or shared == "a list of the work"


async def test_edits_of_different_files_do_not_contend():
    files = {"a": "", "b": ""}

    @hf.source
    async def read(path: str) -> str:
        return files[path]

    @hf.effect(contained=True)
    async def write(path: str, text: str) -> None:
        files[path] = text

    @hf.worker(tools=[read, write])
    async def coder(path: str) -> None:
        await asyncio.gather(read("a"), read("b"))
        await asyncio.sleep(0.05)
        await write(path, "edited")

    @hf.flow
    async def team() -> list[str]:
        return [each.status for each in await hf.fan_out(coder, ["a", "b", "b"])]

    assert sorted((await hf.run(team)).value) == ["completed", "completed", "stale"]


async def test_a_reading_that_a_helper_task_made_counts_for_its_creator():
    counter = [0]

    @hf.source
    async def read() -> int:
        return counter[0]

    @hf.effect
    async def write(count: int) -> None:
        await asyncio.sleep(0.01)
        counter[0] = count

    async def helper():
        return await read()

    @hf.worker(tools=[read, write], retries=2)
    async def add(amount: int) -> None:
        await write(await asyncio.create_task(helper()) + amount)

    @hf.flow
    async def team():
        await asyncio.gather(add(1), add(10))

    assert ((await hf.run(team)).status, counter) == ("completed", [11])
