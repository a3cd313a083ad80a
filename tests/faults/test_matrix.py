"""Our column of the fault matrix, with real processes and signals. Only the model is scripted."""

import subprocess
import sys
from pathlib import Path

from benchmarks.matrix.faults import ROWS

ROOT = Path(__file__).parents[2]
OURS = ["--systems", "handoffs", "--judged", "--verbose"]


def python(*words):
    return subprocess.run([sys.executable, *words], cwd=ROOT, capture_output=True, text=True)


def test_every_row_has_the_right_result():
    done = python("-m", "benchmarks.matrix", *OURS)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("| **") == len(ROWS) == 8


def test_a_wrong_result_is_printed_as_seen_and_fails_the_command():
    careless = """if True:
        import functools, handoffs as hf
        from benchmarks.matrix.__main__ import main
        hf.Agent = functools.partial(hf.Agent, require_tools=False)
        main()"""
    done = python("-c", careless, *OURS, "--rows", "unfounded")
    assert done.returncode == 1 and "Wrong in the row unfounded" in done.stderr
    assert "| **finished** |" in done.stdout
