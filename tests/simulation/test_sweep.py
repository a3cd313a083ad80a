import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from handoffs.core.effects import TRANSITIONS
from tests.simulation.faults import CHANCES
from tests.simulation.mutations import MUTATIONS, first_catch
from tests.simulation.world import simulate


def test_a_quick_sweep_meets_every_fault_and_breaks_no_invariant():
    results = [simulate(seed) for seed in range(400)]

    assert {each.seed: each.violation for each in results if each.violation} == {}
    counts = sum((each.counts for each in results), Counter())
    assert {name for group, name in counts if group == "fault"} == set(CHANCES)
    reached = {name.split()[-1] for group, name in counts if group == "effect"}
    assert reached == set(TRANSITIONS) - {"proposed", "approved"}  # those two are never stored


@pytest.mark.parametrize("guard", MUTATIONS)
def test_taking_out_a_guard_is_caught(guard):
    assert first_catch(guard, range(2000))


def test_a_seed_gives_the_same_trace_in_any_process_and_after_any_other_seeds():
    def trace(start, hash_seed):
        command = f"-m tests.simulation --trace --start {start} --seeds {30 - start}"
        output = subprocess.check_output(
            [sys.executable, *command.split()],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            text=True,
        )
        return output.partition("\ndestination\n")[0]

    alone = trace(start=10, hash_seed="1")

    assert "[fault: crash]" in alone
    assert trace(start=0, hash_seed="2").endswith(alone)
