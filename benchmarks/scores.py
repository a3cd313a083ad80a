"""The CPU time and memory of `handoffs eval` as a ledger grows: python -m benchmarks.scores

Each run hands one task to an agent, which reads once and answers. Its model is scripted.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import handoffs as hf
from handoffs.testing import ScriptedModel, tool_call

SIZES = (1, 1_000, 10_000)
_AT_ONCE = 100
# A child's peak memory starts from its parent's size, so a small process starts the command.
_MEASURE = """
import os, subprocess, sys
_, _, used = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, file=sys.stderr)
"""


@hf.source
async def stock(item: str) -> int:
    return 7


@hf.flow
async def check(number: int) -> str:
    model = ScriptedModel(tool_call(stock, item=str(number)), "There are 7.")
    return (await hf.handoff(hf.Agent("clerk", model=model, tools=[stock]), "How many?")).value


async def fill(ledger: Path, numbers: range) -> None:
    for first in range(0, len(numbers), _AT_ONCE):
        batch = numbers[first : first + _AT_ONCE]
        await asyncio.gather(*(hf.run(check, number, ledger=ledger) for number in batch))


def main() -> None:
    print(f"{'runs':>8} {'CPU s':>7} {'peak MB':>8}")
    with tempfile.TemporaryDirectory() as folder:
        ledger, filled = Path(folder, "ledger.db"), 0
        for size in SIZES:
            asyncio.run(fill(ledger, range(filled, filled := size)))
            command = [sys.executable, "-m", "handoffs", "eval", "--json", "--ledger", ledger]
            done = subprocess.run(
                [sys.executable, "-c", _MEASURE, *command], capture_output=True, check=True
            )
            assert json.loads(done.stdout)["workers"][0]["tasks"] == size
            cpu_s, peak_mb = map(float, done.stderr.split())
            print(f"{size:>8,} {cpu_s:>7.2f} {peak_mb:>8.0f}", flush=True)


if __name__ == "__main__":
    main()
