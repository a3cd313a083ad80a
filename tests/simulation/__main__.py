"""Sweep seeds, trace one, or take out each guard in turn. Exits with 1 if anything is amiss."""

import argparse
import contextlib
import gc
import itertools
import sys
import time
from collections import Counter

from tests.simulation.mutations import MUTATIONS, SEEDS_SEARCHED, first_catch, without
from tests.simulation.world import simulate

_SEEDS_SWEPT = 2000
_FAILURES_SHOWN = 20


def sweep(seeds, trace):
    counts, failures, began = Counter(), 0, time.process_time()
    for seed in seeds:
        result = simulate(seed, trace)
        counts.update(result.counts)
        for line in result.trace:
            print(line)
        failures += bool(result.violation)
        if result.violation and failures <= _FAILURES_SHOWN:
            print(f"seed {seed} broke {result.violation}", flush=True)
    each_ms = (time.process_time() - began) / len(seeds) * 1000
    for group, rows in itertools.groupby(sorted(counts.items()), key=lambda row: row[0][0]):
        print(f"{group} (in all, and per 1,000 seeds)")
        for (_, name), count in rows:
            print(f"{count:>12,} {count / len(seeds) * 1000:>10,.1f}  {name}")
    print(f"{failures:,} of {len(seeds):,} seeds failed, at {each_ms:.1f} ms of CPU time a seed.")
    if failures and not trace:
        print("See one with `python -m tests.simulation --seed SEED --trace`.")
    return not failures


def mutate(guards, seeds):
    all_caught = True
    for guard in guards:
        catch = first_catch(guard, seeds)
        found = f"seed {catch.seed:<6} on try {catch.tries}" if catch else "NOT CAUGHT"
        print(f"{guard:<34} {MUTATIONS[guard].invariant:<18} {found}", flush=True)
        all_caught &= bool(catch)
    print("See one with `python -m tests.simulation --without GUARD --seed SEED --trace`.")
    return all_caught


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, help="how many seeds to run")
    parser.add_argument("--start", type=int, default=0, help="the first of them")
    parser.add_argument("--seed", type=int, help="run this seed alone")
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    parser.add_argument("--mutations", action="store_true", help="take out each guard in turn")
    parser.add_argument("--without", choices=MUTATIONS, metavar="GUARD", help="take out this one")
    given = parser.parse_args()
    if given.seeds is None:
        given.seeds = SEEDS_SEARCHED if given.mutations else _SEEDS_SWEPT
    if given.seeds < 1:
        parser.error("--seeds takes a number from 1 up.")
    seeds = range(given.start, given.start + given.seeds) if given.seed is None else [given.seed]
    gc.freeze()  # so that the collector does not go through all the imports again and again
    if given.mutations:
        return mutate([given.without] if given.without else MUTATIONS, seeds)
    with without(given.without) if given.without else contextlib.nullcontext():
        return sweep(seeds, given.trace)


if __name__ == "__main__":
    sys.exit(not main())
