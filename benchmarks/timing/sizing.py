"""What limits one PostgreSQL ledger: more and more processes write to it, as a Markdown table.

The server runs on loopback with its default settings, and shares this machine's cores with the
writers. So the costs of one handoff carry over to other hardware better than the rates do.
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import os
import time

import psutil

import handoffs as hf
from benchmarks.common import add_folder, positive, print_table
from benchmarks.timing.__main__ import postgres_in
from benchmarks.timing.measure import stored_bytes
from benchmarks.timing.time_handoffs import chain, completed, effects
from benchmarks.timing.workloads import STEPS_PER_RUN, Result, result
from tests.services.postgres import Postgres, query

AT_ONCE = 32
ROUND = 160  # handoffs
TITLES = {
    "chain": "handoffs, 1 at a time",
    "runs": f"handoffs, in {AT_ONCE} runs of {STEPS_PER_RUN} at a time",
    "effects": f"keyed effects, {AT_ONCE} at a time",
    "gate": f"reads, {AT_ONCE} at a time, at one gate of 5",
}


@hf.source(gate=hf.Gate("hot", capacity=5))
async def read(i: int) -> Result:
    return result(i)


@hf.flow
async def reads(n: int) -> int:
    return completed(await hf.fan_out(read, range(n), limit=AT_ONCE))


async def one_round(runtime: hf.Runtime, workload: str, first_key: int) -> int:
    async def run(flow, *args: int) -> int:
        return (await runtime.outcome(await runtime.start(flow, *args))).value

    match workload:
        case "chain":
            return await run(chain, ROUND)
        case "runs":
            return sum(await asyncio.gather(*(run(chain, STEPS_PER_RUN) for _ in range(AT_ONCE))))
        case "effects":
            return await run(effects, ROUND, first_key, AT_ONCE)
        case _:
            return await run(reads, ROUND)


def write(url: str, workload: str, seconds: float, together, results) -> None:
    async def work() -> None:
        first_key = os.getpid() * 10**9
        async with hf.Runtime(url) as runtime:
            await one_round(runtime, workload, first_key - ROUND)
            for _ in ("warm", "measuring"):
                await asyncio.to_thread(together.wait)
            done, began, ends = 0, time.process_time(), time.monotonic() + seconds
            while time.monotonic() < ends:
                done += await one_round(runtime, workload, first_key + done)
            results.put((done, time.process_time() - began))

    asyncio.run(work())


def counters(server: Postgres, url: str) -> list[float]:
    """The time, commits, the server's CPU seconds, bytes of WAL, and bytes stored."""
    [(commits, wal)] = query(url, "SELECT sum(number), pg_current_wal_lsn() - '0/0' FROM receipts")
    cpu_s = sum((main := psutil.Process(server.process.pid)).cpu_times()[:4])
    for child in main.children():
        with contextlib.suppress(psutil.NoSuchProcess):
            cpu_s += sum(child.cpu_times()[:2])
    return [time.monotonic(), float(commits), cpu_s, float(wal), stored_bytes(url)]


def measure(server: Postgres, workload: str, processes: int, seconds: float) -> list[str]:
    url, spawn = server.database(), multiprocessing.get_context("spawn")
    together, results = spawn.Barrier(processes + 1, timeout=120), spawn.Queue()
    arguments = (url, workload, seconds, together, results)
    writers = [spawn.Process(target=write, args=arguments, daemon=True) for _ in range(processes)]
    for writer in writers:
        writer.start()
    together.wait()
    before = counters(server, url)
    together.wait()
    done, writers_s = map(sum, zip(*(results.get(timeout=300) for _ in writers), strict=True))
    ended = time.monotonic()
    for writer in writers:
        writer.join()
    after = [ended, *counters(server, url)[1:]]
    took, commits, server_s, wal, stored = (b - a for a, b in zip(before, after, strict=True))
    rates = done / took, commits / took
    costs = 1e6 * server_s / done, 1e6 * writers_s / done, wal / done, stored / done
    return [TITLES[workload], *(f"{figure:,.0f}" for figure in (processes, *rates, *costs))]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.timing.sizing", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=TITLES, default=TITLES)
    parser.add_argument("--processes", nargs="+", type=positive, default=[1, 2, 4, 8])
    parser.add_argument("--seconds", type=positive, default=3, help="for each row (default: 3)")
    add_folder(parser)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    costs = ["Server CPU µs", "Writer CPU µs", "WAL bytes", "Stored bytes"]
    table = [["Each process makes", "Processes", "A second", "Commits a second", *costs]]
    with postgres_in(options.folder) as server:
        for workload in options.workloads:
            table += [measure(server, workload, n, options.seconds) for n in options.processes]
    print_table(table)
    print("\nCommits include those that lost a race. Costs are for one handoff, effect or read.")
    print(f"{os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
