"""Time wrapped agents against bare ones, and `hf.Agent` against the OpenAI Agents SDK.

    python -m benchmarks.adapters [overhead | throughput]

Models are scripted. Ours write a SQLite ledger with full sync, and the bare agents write nothing.
CPU time is that of the whole process, the ledger's thread included. Figures are medians of
rounds, within which the rivals take turns.
"""

import argparse
import asyncio
import functools
import gc
import statistics
import tempfile
import time
from pathlib import Path

import handoffs as hf
from benchmarks.adapters import scripted
from benchmarks.adapters.scripted import ANSWER, PROMPT, Job

CALLS = 9
# From the first to the second only tool calls are added, and to the third only model calls.
JOBS = (Job(1, 1), Job(1, CALLS), Job(CALLS, 1))


async def timed(run, runs: int, at_once: int) -> tuple[float, float]:
    """Seconds of CPU and of the clock, for each run."""

    async def lane():
        for _ in range(runs // at_once):
            assert await run() == ANSWER

    gc.collect()
    cpu, wall = time.process_time(), time.perf_counter()
    await asyncio.gather(*(lane() for _ in range(at_once)))
    return (time.process_time() - cpu) / runs, (time.perf_counter() - wall) / runs


async def in_rounds(rivals: dict, rounds: int, runs: int, at_once: int) -> dict:
    for run in rivals.values():
        await timed(run, 2, 1)
    gc.freeze()  # or collections would mostly time the three frameworks' modules
    found = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, run in rivals.items():
            found[name].append(await timed(run, runs, at_once))
    return found


async def overhead(durably, given) -> None:
    print(f"\nCPU added by wrapping, in ms, with {given.at_once} runs at once")
    print(f"{'':<16}{'model call':<22}{'read':<22}{'write':<22}")
    for framework in (scripted.PydanticAI, scripted.LangChain, scripted.OpenAIAgents):
        rivals = {}
        for job in JOBS:
            agent = framework.agent(job)
            rivals["bare", job] = functools.partial(framework.run, agent)
            rivals["read", job] = durably(framework.wrap(agent, reads=["stock"]))
            if job.turns == 1:
                rivals["write", job] = durably(framework.wrap(agent))
        times = await in_rounds(rivals, given.rounds, given.at_once, given.at_once)
        small, wide, long = JOBS
        cases = ("read", long, wide), ("read", wide, small), ("write", wide, small)
        print(f"{framework.name:<16}" + "".join(added(times, *each) for each in cases), flush=True)


def added(times: dict, kind: str, more: Job, fewer: Job) -> str:
    """What each further call costs a wrapped agent beyond a bare one: the median, and quartiles."""
    rows = times[kind, more], times["bare", more], times[kind, fewer], times["bare", fewer]
    each_ms = [
        (a - b - (c - d)) * 1000 / (CALLS - 1)
        for (a, _), (b, _), (c, _), (d, _) in zip(*rows, strict=True)
    ]
    low, middle, high = statistics.quantiles(each_ms)
    return f"{middle:.2f} ({low:.2f} to {high:.2f})".ljust(22)


async def throughput(durably, given) -> None:
    job, peer = Job(1, 1), scripted.OpenAIAgents
    rivals = {
        "hf.Agent": durably(scripted.ours(job)),
        peer.name: functools.partial(peer.run, peer.agent(job)),
    }
    times = {
        name: [statistics.median(each) for each in zip(*rounds, strict=True)]
        for name, rounds in (await in_rounds(rivals, given.rounds, 200, 100)).items()
    }
    print("\nRuns of one tool call and a typed answer, 100 at once")
    print(f"{'':<16}{'per CPU second':>16}{'per second':>12}")
    for name, (cpu, wall) in times.items():
        print(f"{name:<16}{1 / cpu:>16.0f}{1 / wall:>12.0f}")
    by_cpu, by_wall = (theirs / mine for mine, theirs in zip(*times.values(), strict=True))
    print(f"{'ratio':<16}{by_cpu:>16.2f}{by_wall:>12.2f}")


async def main(given: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory(dir=given.folder) as folder:
        async with hf.Runtime(Path(folder) / "ledger.db") as runtime:

            def durably(worker):
                async def run():
                    return (await runtime.outcome(await runtime.start(worker, PROMPT))).value

                return run

            for measure in (overhead, throughput):
                if given.what in (None, measure.__name__):
                    await measure(durably, given)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.adapters",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("what", nargs="?", choices=["overhead", "throughput"])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--at-once", type=int, default=10, help="runs, when timing the overhead")
    parser.add_argument("--folder", help="where the ledger goes; it should be on a real disk")
    asyncio.run(main(parser.parse_args()))
