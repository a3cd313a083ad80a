"""Time tool calls through the bridge and its peers, as a Markdown table for each era.

Each measurement has a new bridge process, and the contestants take turns. Every answer is checked.
Only handoffs checks a token and records its writes. Only ratios from one run can be compared.
"""

import argparse
import asyncio
import contextlib
import json
import os
import platform
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import uvloop

from benchmarks.bridge.contestants import (
    CEILING,
    OURS,
    PEERS,
    PEERS_FOLDER,
    Running,
    running,
)
from benchmarks.bridge.load import Caller, WrongAnswer
from benchmarks.common import add_folder, positive, print_table
from tests.bridge.support import ERAS, Client

CONNECTIONS = 32
TOOLS = {"Read": "echo", "Write": "note"}
MEGABYTE = 100_000  # repeats of a call's ten-character text
STALL_S = 120
WARM_UP_S = 6  # Node compiles its hot code only after thousands of calls


class Load(NamedTuple):
    times_s: list[float]
    wall_s: float
    cpu_s: float


async def load(
    bridge: Running, clients: list[Client], tool: str, seconds: float, times: int = 1
) -> Load:
    """Keep a call in flight for each client: half as long to warm up, and then for `seconds`."""

    async def keep_calling(caller: Caller, until: float, times_s: list[float]) -> None:
        while time.perf_counter() < until:
            times_s.append(await caller.call())

    async with asyncio.timeout(2 * seconds + STALL_S), contextlib.AsyncExitStack() as stack:
        callers = [await stack.enter_async_context(Caller(each, tool, times)) for each in clients]
        for duration in (seconds / 2, seconds):
            times_s, cpu_s, began = [], bridge.cpu_s(), time.perf_counter()
            await asyncio.gather(*(keep_calling(c, began + duration, times_s) for c in callers))
        return Load(sorted(times_s), time.perf_counter() - began, bridge.cpu_s() - cpu_s)


async def measure(bridge: Running, era: str, seconds: float) -> dict[str, float]:
    figures = {}
    async with contextlib.AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(Client(bridge.url, era, token=bridge.token))
            for _ in range(CONNECTIONS)
        ]
        await load(bridge, clients, "echo", WARM_UP_S)
        for kind, tool in TOOLS.items():
            many = await load(bridge, clients, tool, seconds)
            one = (await load(bridge, clients[:1], tool, seconds / 2)).times_s
            figures |= {
                f"{kind}s a second, {CONNECTIONS} connections": len(many.times_s) / many.wall_s,
                f"{kind}: bridge CPU a call, us": many.cpu_s / len(many.times_s) * 1e6,
                f"{kind} on 1 connection: median, us": statistics.median(one) * 1e6,
                f"{kind} on 1 connection: 99th percentile, us": one[len(one) * 99 // 100] * 1e6,
            }
        own_mb, *children_mb = bridge.memory_mb()
        large = await load(bridge, clients[:1], "echo", seconds / 2, MEGABYTE)
    return figures | {
        "1 MB result: median, us": statistics.median(large.times_s) * 1e6,
        "Memory of the bridge, MB": own_mb,
        "Memory with its children, MB": own_mb + sum(children_mb),
        "Children": len(children_mb),
    }


def rows(era: str, samples: dict[str, list[dict[str, float]]]):
    yield [era, *samples, "Ours over the better peer's"]
    for title in next(iter(samples.values()))[0]:
        median = {name: statistics.median(s[title] for s in samples[name]) for name in samples}
        better = max if "a second" in title else min
        peer = better((median[name] for name in PEERS if name in median), default=0)
        ratio = f"{median[OURS] / peer:.2f}" if peer and OURS in median else "-"
        yield [title, *(f"{figure:,.0f}" for figure in median.values()), ratio]


def main() -> None:
    everyone = (OURS, *PEERS, CEILING)
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bridge", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=everyone, default=everyone)
    parser.add_argument("--eras", nargs="+", choices=ERAS, default=ERAS)
    parser.add_argument("--rounds", type=positive, default=3, help="default: 3")
    parser.add_argument("--seconds", type=positive, default=2, help="of each load; default: 2")
    add_folder(parser)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    samples = {era: defaultdict(list) for era in options.eras}
    turns = [(era, name) for era in options.eras for name in options.only] * options.rounds
    for turn, (era, name) in enumerate(turns, 1):
        print(f"{turn}/{len(turns)} {name}, {era}", file=sys.stderr)
        with (
            tempfile.TemporaryDirectory(dir=options.folder.resolve()) as scratch,
            running(name, Path(scratch)) as bridge,
        ):
            try:
                samples[era][name].append(uvloop.run(measure(bridge, era, options.seconds)))
            except WrongAnswer as error:
                sys.exit(f"{name} failed: {error}")

    for era in samples:
        print_table(list(rows(era, samples[era])))
        print()
    versions = [
        f"{name} {json.loads((PEERS_FOLDER / name / 'package.json').read_text())['version']}"
        for name in PEERS
        if name in options.only
    ]
    machine = f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}"
    print(f"Median of {options.rounds}.", ", ".join([*versions, machine]) + ".")


if __name__ == "__main__":
    main()
