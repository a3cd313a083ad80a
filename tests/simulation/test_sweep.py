import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from handoffs.core.effects import TRANSITIONS
from handoffs.runtime.effects import repeats
from handoffs.runtime.effects.settling import Settling
from tests.simulation.faults import CHANCES
from tests.simulation.mutations import MUTATIONS, SEEDS_SEARCHED, BrokenMutation, first_catch
from tests.simulation.mutations.patching import Mutation, around, mutation, returning
from tests.simulation.patterns import PATTERNS
from tests.simulation.world import simulate


def test_a_quick_sweep_meets_every_fault_and_pattern_and_breaks_no_invariant():
    results = [simulate(seed) for seed in range(400)]

    assert {each.seed: each.violation for each in results if each.violation} == {}
    counts = sum((each.counts for each in results), Counter())
    assert {name for group, name in counts if group == "fault"} == set(CHANCES)
    assert set(PATTERNS) - {name for group, name in counts if group == "seeds with"} == set()
    reached = {name.split()[-1] for group, name in counts if group == "effect"}
    assert reached == set(TRANSITIONS) - {"proposed", "approved"}  # those two are never stored


@pytest.mark.parametrize("guard", MUTATIONS)
def test_taking_out_a_guard_breaks_the_invariant_that_it_keeps(guard):
    assert first_catch(guard, range(SEEDS_SEARCHED))


def test_breaking_another_invariant_is_no_catch(monkeypatch):
    assert first_catch("sent-before-call", range(10))

    misnamed = MUTATIONS["sent-before-call"]._replace(invariant="in budget")
    monkeypatch.setitem(MUTATIONS, "sent-before-call", misnamed)

    assert not first_catch("sent-before-call", range(10))


def test_no_mutant_may_be_caught_by_a_crash():
    with pytest.raises(ValueError, match="Name the invariant"):
        mutation("no internal error")


_STALE_PATCHES = {
    "wrong signature": lambda: [around(repeats, "holds", lambda holds: {})],
    "missing attribute": lambda: [around(repeats, "holds", lambda holds, step, own: step.gone)],
    "async": lambda: [around(Settling, "settle", lambda settle: None)],
    "wrong result": lambda: [returning(repeats, "holds", 7)],
}


@pytest.mark.parametrize("patches", _STALE_PATCHES.values(), ids=_STALE_PATCHES)
def test_a_patch_that_no_longer_fits_is_an_error(monkeypatch, patches):
    monkeypatch.setitem(MUTATIONS, "stale", Mutation("at most once", (), patches))

    with pytest.raises(BrokenMutation):
        first_catch("stale", range(100))


def test_a_seed_gives_the_same_trace_in_any_process_and_after_any_other_seeds():
    def trace(start, hash_seed):
        command = f"-m tests.simulation --trace --start {start} --seeds {30 - start}"
        output = subprocess.check_output(
            [sys.executable, *command.split()],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            text=True,
        )
        return output.partition("\ndestination (in all")[0]

    alone = trace(start=10, hash_seed="1")

    assert "[fault: crash]" in alone
    assert trace(start=0, hash_seed="2").endswith(alone)
