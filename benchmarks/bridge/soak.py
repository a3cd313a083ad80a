"""Keep clients of both eras coming and going, and fail if the bridge grows or answers wrongly.

A visit makes reads and writes. Some end their session, some just leave, and some are cut off with
a call in flight. The first third of the run is warm-up; the last third is compared with the second.
"""

import argparse
import asyncio
import contextlib
import itertools
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import uvloop

from benchmarks.bridge.contestants import OURS, Running, running
from benchmarks.bridge.load import Caller, WrongAnswer
from benchmarks.common import ROOT, positive, print_table
from tests.bridge.support import ERAS, MODERN, Client

VISITORS = 8
SAMPLES = 60
IDLE_S = 10  # with the default of 15 minutes, no abandoned session would end within the run
PAUSE_S = 0.5  # the mean time between one visitor's visits
STALL_S = 60
ENDINGS = {"ended": 16, "left": 1, "cut off": 1}  # weighted to stay under the cap on sessions


class Sample(NamedTuple):
    bridge_mb: float
    children_mb: float
    children: float
    open_files: float


# What chance alone may add. Children vary with the number of abandoned sessions not yet reaped.
ALLOWED_GROWTH = Sample(bridge_mb=3, children_mb=50, children=4, open_files=16)


async def visit(bridge: Running, chance: random.Random, counts: Counter[str]) -> None:
    era = chance.choice(ERAS)
    capabilities = chance.choice([{}, {"sampling": {}, "elicitation": {}}])
    [ending] = chance.choices(list(ENDINGS), list(ENDINGS.values()))
    async with Client(bridge.url, era, token=bridge.token, capabilities=capabilities) as client:
        for tool in ("echo", "note"):
            async with Caller(client, tool) as caller:
                for _ in range(chance.randint(1, 40)):
                    await caller.call()
                    counts["calls"] += 1
                if ending == "cut off":
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(0):
                            await caller.call()
        if ending == "ended" and era != MODERN and (status := await client.end_session()) >= 300:
            raise WrongAnswer(f"ending a session got HTTP {status}")
    counts[f"visits {ending}"] += 1


async def keep_visiting(bridge: Running, seed: int, counts: Counter[str]) -> None:
    chance = random.Random(seed)
    while True:
        async with asyncio.timeout(STALL_S):
            await visit(bridge, chance, counts)
        await asyncio.sleep(chance.uniform(0, 2 * PAUSE_S))


async def soak(bridge: Running, seconds: int, counts: Counter[str]) -> list[Sample]:
    samples, began = [], time.monotonic()
    async with asyncio.TaskGroup() as group:
        visitors = [group.create_task(keep_visiting(bridge, n, counts)) for n in range(VISITORS)]
        for _ in range(SAMPLES):
            await asyncio.sleep(seconds / SAMPLES)
            own, *children = bridge.memory_mb()
            samples.append(Sample(own, sum(children), len(children), bridge.process.num_fds()))
            progress = f"{time.monotonic() - began:.0f} s, {counts['calls']:,} calls"
            print(f"{progress}: {own:.1f} MB, {len(children)} children", file=sys.stderr)
        for visitor in visitors:
            visitor.cancel()
    return samples


def medians(samples: list[Sample], parts: int) -> list[Sample]:
    """The median of each figure, in each of so many equal stretches of the run."""
    edges = itertools.pairwise(range(0, SAMPLES + 1, SAMPLES // parts))
    return [Sample(*map(statistics.median, zip(*samples[a:b], strict=True))) for a, b in edges]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bridge.soak", description=__doc__)
    parser.add_argument("--seconds", type=positive, default=600, help="default: 600")
    seconds, counts = parser.parse_args().seconds, Counter()
    (ROOT / "build").mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=ROOT / "build") as scratch,
        running(OURS, Path(scratch), idle=IDLE_S) as bridge,
    ):
        samples = uvloop.run(soak(bridge, seconds, counts))

    table = [["Up to, s", "Bridge, MB", "Children, MB", "Children", "Open files"]]
    for tenth, sample in enumerate(medians(samples, 10), 1):
        table.append([f"{figure:.4g}" for figure in (seconds * tenth / 10, *sample)])
    print_table(table)
    print("\n" + ", ".join(f"{count:,} {what}" for what, count in sorted(counts.items())) + ".")

    _, middle, last = medians(samples, 3)
    figures = zip(Sample._fields, middle, last, ALLOWED_GROWTH, strict=True)
    if grown := [f"{name} {a:.1f} to {b:.1f}" for name, a, b, most in figures if b - a > most]:
        sys.exit(f"The bridge grew: {', '.join(grown)}.")
    print("Nothing grew.")


if __name__ == "__main__":
    main()
