"""What a large ledger costs to list, back up, copy and prune.

    python -m benchmarks.keeping [--postgres] [RUNS ...]

Each run has one keyed write, and every tenth a 4 KB input. They are copies of two real runs under
other ids, with 20 real parked ones. A command's figures include starting Python, and leave out
the PostgreSQL server's own work.
"""

import argparse
import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import handoffs as hf
from handoffs.core.payloads import digest
from handoffs.ledger.location import open_store
from handoffs.ledger.store import TABLES

PAGE = 50
QUERIES = {
    "list": {},
    "status": {"statuses": ["completed"]},
    "rare status": {"statuses": ["input_required", "unknown"]},
    "flow": {"flow": "checkout"},
    "rare flow": {"flow": "asking"},
    "flow and status": {"flow": "checkout", "statuses": ["failed"]},
    "rare flow and status": {"flow": "asking", "statuses": ["completed"]},
    "deep page": {"before": "order-0000060"},
    "search, many matches": {"text": "ORDER"},
    "search, no match": {"text": "absent"},
}


@hf.effect(key=lambda order: order)
async def pay(order: str) -> str:
    return f"receipt for {order}"


@hf.flow
async def checkout(order: str, remarks: str) -> str:
    return await pay(order)


@hf.flow
async def asking() -> str:
    return await hf.ask("Go on?")


async def template(path, remarks):
    """The rows of one real run, and the names in them that each copy needs its own of."""
    await hf.run(checkout, "order-0000000", remarks, id="order-0000000", ledger=path)
    store, tables = await open_store(path), {table: [] for table in TABLES}
    async for table, rows in store.dump():
        tables[table] += rows
    await store.close()
    return tables, [row[1] for row in tables["cells"]] + [row[0] for row in tables["blobs"]]


def renamed(value, names):
    for old, new in names.items() if isinstance(value, str | bytes) else ():
        value = value.replace(*((old, new) if type(value) is str else (old.encode(), new.encode())))
    return value


async def fill(path, count):
    small = await template(path.with_name("small.db"), "")
    large = await template(path.with_name("large.db"), "order-0000000 " * 300)

    async def parts():
        for first in range(0, count, 1000):
            part = {table: [] for table in TABLES}
            for n in range(first, min(first + 1000, count)):
                tables, hashes = small if n % 10 else large
                names = {each: digest(f"{each} {n}".encode(), len(each) // 2) for each in hashes}
                names["order-0000000"] = f"order-{n:07}"
                for table, rows in tables.items():
                    for row in rows:
                        row = [renamed(each, names) for each in row]
                        part[table].append(
                            [row[0] + 10 * n, *row[1:]] if table == "records" else row
                        )
            for each in part.items():
                yield each

    store = await open_store(path)
    await store.load("", store.key, parts())
    await store.close()
    for _ in range(20):
        await hf.run(asking, ledger=path)


def filled(path, count):
    asyncio.run(fill(path, count))


async def time_queries(place):
    async def best_ms(ask):
        times = []
        for _ in range(15):
            began = time.perf_counter()
            await ask()
            times.append(time.perf_counter() - began)
        return min(times) * 1000

    async with hf.Runtime(place) as runtime:
        store = runtime.host.ledger.store
        for name, query in QUERIES.items():
            took = await best_ms(lambda query=query: store.runs(limit=PAGE, **query))
            print(f"  {name:28}{took:8.3f} ms")
        print(f"  {'inbox':28}{await best_ms(runtime.inbox):8.3f} ms")


def time_command(label, *words):
    began = time.perf_counter()
    command = [sys.executable, "-m", "handoffs", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    cpu_s, wall_s = usage.ru_utime + usage.ru_stime, time.perf_counter() - began
    print(f"  {label:28}{cpu_s:8.1f} s CPU {wall_s:6.1f} s {usage.ru_maxrss / 1024:5.0f} MB peak")


def measure(count, folder, server):
    path, backup = folder / "ledger.db", folder / "backup.db"
    with ProcessPoolExecutor(1) as apart:  # a command's peak memory would include its parent's
        apart.submit(filled, path, count).result()
    print(f"{count:,} runs, {path.stat().st_size / 1e6:.1f} MB in SQLite")
    asyncio.run(time_queries(path))
    time_command("backup", "backup", backup, "--ledger", path)
    time_command("prune", "prune", "--older-than", "0s", "--ledger", path)
    print(f"  {'results left in the file':28}{leftovers(path):8}")
    time_command("prune --shrink, afterwards", "prune", "--shrink", "--ledger", path)
    print(f"  {'results left in the file':28}{leftovers(path):8}")
    print(f"  {'size':28}{path.stat().st_size / count:8.0f} bytes a run")
    if server:
        print(f"{count:,} runs in PostgreSQL")
        time_command("copy", "copy", url := server.database(), "--ledger", backup)
        asyncio.run(time_queries(url))
        time_command("prune", "prune", "--older-than", "0s", "--ledger", url)


def leftovers(path):
    with path.open("rb") as file:
        return sum(part.count(b"receipt for") for part in iter(lambda: file.read(2**20), b""))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=int, default=[100, 10_000, 100_000])
    parser.add_argument("--postgres", action="store_true", help="also on a server of its own")
    options, server = parser.parse_args(), None
    with contextlib.ExitStack() as stack:
        if options.postgres:
            from tests.services.postgres import Postgres

            server = stack.enter_context(Postgres())
        for count in options.runs:
            with tempfile.TemporaryDirectory() as folder:
                measure(count, Path(folder), server)


if __name__ == "__main__":
    main()
