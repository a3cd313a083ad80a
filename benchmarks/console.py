"""How the console holds up on a large ledger, and on a large run. Needs chromium on PATH.

    python -m benchmarks.console [--runs N] [--handoffs N]

The console is the real command, in a process of its own. All but the waiting runs are copies of
one real run that was approved and completed, with its records and its closed inbox item.
"""

import argparse
import asyncio
import contextlib
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import aiohttp
import msgspec
from playwright.async_api import async_playwright
from yarl import URL

import handoffs as hf
from handoffs.ledger.store import Put, Write
from handoffs.runtime import inbox

FEW_RUNS, WAITING, MANY_WAITING = 100, 20, 1000
REQUESTS = 51
QUERIES = {
    "list": "runs",
    "list, waiting only": "runs?status=input_required",
    "search, many match": "runs?text=order",
    "search, none match": "runs?text=nowhere",
    "inbox": "inbox",
    "live update": "news",
}


@hf.source
async def stock(item: int) -> int:
    return 7 * item + 1000


@hf.worker(tools=[stock])
async def clerk(item: int) -> Annotated[int, hf.Observed(stock)]:
    return await stock(item) + (item % 100 == 99)  # one in a hundred is rejected


@hf.effect(approval=True)
async def reorder(item: int, left: int) -> None:
    pass


@hf.flow
async def order(item: int) -> None:
    await reorder(item, await stock(item))


@hf.flow
async def inventory(size: int) -> None:
    await hf.fan_out(clerk, range(size))


async def park(runtime: hf.Runtime, count: int) -> None:
    for item in range(count):
        await runtime.outcome(await runtime.start(order, item))


async def fill(runtime: hf.Runtime, count: int) -> None:
    store, id = runtime.host.ledger.store, await runtime.start(order, 0)
    await runtime.outcome(id)
    item = await runtime.approve((await runtime.inbox())[-1].id)
    await runtime.outcome(id)
    row, cell = await store.run(id), await store.cell(inbox.SPACE, item.id)
    bodies = [body for _, body in await store.records(id)]
    kinds = [msgspec.json.decode(body)["is"] for body in bodies]

    def copy(run: str) -> Write:
        records = [(run, kind, body) for kind, body in zip(kinds, bodies, strict=True)]
        put = Put(msgspec.structs.replace(cell, key=run, run=run))
        return Write(run, row=msgspec.structs.replace(row, id=run), records=records, puts=[put])

    for first in range(1, count, 5000):
        await store.commit([copy(f"order-{n}") for n in range(first, min(first + 5000, count))])


@contextlib.asynccontextmanager
async def console(ledger: Path):
    command = (sys.executable, "-m", "handoffs", "ui", "--ledger", ledger)
    pipe, nowhere = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=nowhere)
    try:
        yield URL((await process.stdout.readline()).decode().strip())
    finally:
        process.terminate()
        await process.wait()


async def median_ms(address: URL, query: str) -> float:
    headers, times = {"Authorization": f"Bearer {address.query['token']}"}, []
    async with aiohttp.ClientSession(address.origin(), headers=headers) as session:
        for _ in range(REQUESTS):
            began = time.perf_counter()
            async with session.get(f"/api/{query}", raise_for_status=True) as reply:
                await reply.read()
            times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


async def many_runs(folder: Path, runs: int) -> None:
    small, large = folder / "small.db", folder / "large.db"
    for ledger, count in ((small, FEW_RUNS), (large, runs)):
        async with hf.Runtime(ledger) as runtime:
            await park(runtime, WAITING)
            await fill(runtime, count - WAITING)
    print(f"| Median of {REQUESTS} requests | {FEW_RUNS} runs | {runs:,} runs | Ratio |")
    print("|---|--:|--:|--:|")
    async with console(small) as few, console(large) as many:

        async def compare(name: str, query: str) -> None:
            a, b = await median_ms(few, query), await median_ms(many, query)
            print(f"| {name} | {a:.2f} ms | {b:.2f} ms | {b / a:.1f}x |")

        for name, query in QUERIES.items():
            await compare(name, query)
        async with hf.Runtime(large) as runtime:
            await park(runtime, MANY_WAITING - WAITING)
        await compare(f"inbox, {WAITING} waiting against {MANY_WAITING:,}", "inbox")


async def large_run(ledger: Path, handoffs: int) -> None:
    await hf.run(inventory, handoffs, id="large", ledger=ledger)
    print(f"\n| A run of {handoffs:,} handoffs, in Chromium | Time | Steps drawn |\n|---|--:|--:|")
    async with console(ledger) as address, async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page()

        async def timed(name: str, action, shows: str) -> None:
            began = time.perf_counter()
            await action
            await page.wait_for_function("it => document.querySelector(it)", arg=shows)
            took, drawn = time.perf_counter() - began, await page.locator("[data-row]").count()
            print(f"| {name} | {took:.2f} s | {drawn} |")

        await page.goto(str(address))
        await timed("open it", page.click(".runs .id"), ".node")
        await timed("pick a rejected claim", page.click("a.node.rejected"), ".why .reading")
        await timed("show 50 more", page.click(".fold"), ".place:nth-of-type(60)")
        await timed("pick the whole run", page.click(".node.flow"), ".why .use .call")
        await timed("timeline", page.keyboard.press("2"), ".timeline")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--handoffs", type=int, default=10_000)
    options = parser.parse_args()
    if not shutil.which("chromium"):
        sys.exit("chromium is not on PATH. On Debian: apt-get install chromium.")
    with tempfile.TemporaryDirectory() as folder:
        await many_runs(Path(folder), options.runs)
        await large_run(Path(folder) / "one.db", options.handoffs)


if __name__ == "__main__":
    asyncio.run(main())
