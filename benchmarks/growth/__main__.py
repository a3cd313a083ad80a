"""Whether cost for each item stays flat: every case at full size, and at a tenth of it.

    python -m benchmarks.growth [CASE ...] [--scale 0.1]

Times are CPU time. Memory for each item is what the peak grew by during the job. The exit code is
1 if a target is missed. This process imports little, since a child's peak starts at its parent's.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.growth import LEDGER_REPEATS

MOST_GROWTH = 1.5
MOST_MB = 1024
MOST_BYTES = 700
MOST_IMPORT_S = 0.2
NOISE_MB = 2  # a peak that grew by less says nothing
STARTS = 7
TRIES = {"agent": 5}  # the quickest counts, where one try is too short to tell

# Each case's full size, and its stages in cases.py.
CASES = {
    "fan-out": (100_000, ["fan-out", "fan-out, resumed"]),
    "unlimited": (100_000, ["fan-out with no limit", "fan-out with no limit, resumed"]),
    "chain": (100_000, ["chain", "chain, resumed"]),
    "agent": (500, ["agent", "agent, resumed"]),
    "json": (1000, ["observed in JSON"]),
    "text": (1000, ["observed in text"]),
    "evidence": (10_000, ["chain that gathers evidence"]),
    "state": (10_000, ["writes beside a large key"]),
    "ledger": (1_000_000, ["fill", "open", "list", "inbox", "show", "new run"]),
}


def stages_at(size, stages):
    with tempfile.TemporaryDirectory() as folder:
        ledger, figures = Path(folder, "ledger.db"), {}
        command = [sys.executable, "-m", "benchmarks.growth.cases", str(size), ledger]
        for stage in stages:
            command.append(stage)
            figures[stage] = json.loads(subprocess.check_output(command))
            figures[stage]["bytes"] = ledger.stat().st_size
        return figures


def grow(case, scale):
    """Yields each row of the table, and whether it meets its targets."""
    size, stages = CASES[case]
    size = int(size * scale)
    tenths, fulls = (
        [stages_at(each, stages) for _ in range(TRIES.get(case, 1))] for each in (size // 10, size)
    )
    # In a large ledger the item is one operation, which should not notice the size at all.
    few, many = (LEDGER_REPEATS,) * 2 if case == "ledger" else (size // 10, size)
    for stage in stages[case == "ledger" :]:
        small, large = (
            min((each[stage] for each in tries), key=lambda figures: figures["cpu_s"])
            for tries in (tenths, fulls)
        )
        small_us, large_us = small["cpu_s"] / few * 1e6, large["cpu_s"] / many * 1e6
        small_mb, large_mb = (max(each["grown_mb"], NOISE_MB) for each in (small, large))
        time, memory = large_us / small_us, (large_mb / many) / (small_mb / few)
        yield (
            f"{stage:32}{size:>10,}{small_us:>12,.0f}{large_us:>10,.0f}{time:>7.2f}x"
            f"{large['peak_mb']:>9,.0f}{memory:>7.2f}x",
            max(time, memory) <= MOST_GROWTH and large["peak_mb"] <= MOST_MB,
        )
    if case == "chain":
        each = fulls[0]["chain"]["bytes"] / size
        yield f"{'bytes for a plain handoff':32}{each:>10,.0f}", each < MOST_BYTES


def start_up():
    """With bytecode cached, as it is after an install."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": folder,
            "HANDOFFS_LEDGER": f"{folder}/ledger.db",
            "HANDOFFS_HOME": folder,
        }

        def cpu_s(words, says):
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            assert says in subprocess.check_output([sys.executable, *words], env=environment)
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

        cpu_s(["-m", "benchmarks.growth.cases", "120", f"{folder}/ledger.db", "fill"], b"cpu_s")
        commands = {
            "import langgraph.graph": (["-c", "import langgraph.graph"], b""),
            "import handoffs": (["-c", "import handoffs"], b""),
            "handoffs --help": (["-m", "handoffs", "--help"], b"resume"),
            "handoffs runs": (["-m", "handoffs", "runs"], b"asking"),
        }
        rounds = [[cpu_s(*each) for each in commands.values()] for _ in range(STARTS + 1)][1:]
    medians = dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    for name, took_s in medians.items():
        most_s = MOST_IMPORT_S if name == "import handoffs" else medians["import langgraph.graph"]
        yield f"{name:32}{took_s:>10.3f} s", took_s <= most_s


def main():
    names = [*CASES, "start-up"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(names)}")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"there is no case {unknown.pop()}")
    print(f"{'':32}{'size':>10}{'µs, a tenth':>12}{'µs, full':>10}{'':8}{'peak MB':>9}{'each':>8}")
    missed = False
    for case in options.cases or names:
        for row, is_met in start_up() if case == "start-up" else grow(case, options.scale):
            print(row if is_met else f"{row}  MISSED", flush=True)
            missed |= not is_met
    sys.exit(missed)


if __name__ == "__main__":
    main()
