"""The stated limits that are quick to try. `make limits` tries them all."""

import subprocess
import sys
from pathlib import Path


def test_a_job_works_just_under_each_limit_and_is_refused_well_over_it():
    command = [sys.executable, "-m", "benchmarks.limits", "--quick"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "nesting of a result" in done.stdout
