"""Finding a seed that catches a mutant."""

import itertools
from typing import NamedTuple

from tests.simulation.mutations.needs import meets
from tests.simulation.mutations.patching import INTERNAL_ERROR, MUTATIONS, BrokenMutation, without
from tests.simulation.world import simulate

SEEDS_SEARCHED = 200_000
_MOST_TRIES = 2000  # so that a mutant which nothing catches is reported within a test's time


class Catch(NamedTuple):
    seed: int
    tries: int  # the seeds that were run


def first_catch(guard, seeds):
    """The first seed that breaks the guard's own invariant without it, and passes with it."""
    invariant, needs, _ = MUTATIONS[guard]
    suitable = (seed for seed in seeds if meets(seed, needs))
    for tries, seed in enumerate(itertools.islice(suitable, _MOST_TRIES), 1):
        with without(guard):
            result = simulate(seed)
        if result.invariant not in (invariant, INTERNAL_ERROR) or simulate(seed).violation:
            continue
        if result.invariant == INTERNAL_ERROR:  # as when a patch returns the wrong type
            raise BrokenMutation(f"Without {guard}, seed {seed} broke {result.violation}")
        return Catch(seed, tries)
    return None
