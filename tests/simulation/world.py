"""One seed, from its start to its verdict."""

import gc
import logging
from collections import Counter
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from handoffs.runtime import owners
from tests.simulation import flows, threads
from tests.simulation.audit import Audit
from tests.simulation.crowd import Crowd
from tests.simulation.destination import Destination
from tests.simulation.documents import Documents
from tests.simulation.faults import Faults
from tests.simulation.invariants import Invariants
from tests.simulation.person import Person
from tests.simulation.processes import MemoryStore, Process
from tests.simulation.programs import Program
from tests.simulation.provider import Provider
from tests.simulation.scheduler import Scheduler, seeded_sets

_MACHINES = ("here", "there")
_LOOK_S = 0.1
_PATIENCE_S = 60.0  # after the last fault


class Result(NamedTuple):
    seed: int
    violation: str | None
    counts: Counter
    trace: list[str]

    @property
    def invariant(self):
        return self.violation and self.violation.partition(":")[0]


def simulate(seed, trace=False):
    # The collector would run a dead process's `finally` blocks, at no repeatable moment.
    gc.disable()
    logging.disable(logging.WARNING)
    try:
        world = World(seed, trace)
        # No world has a secret, and the search for one would take a third of the time.
        no_secrets = patch("handoffs.core.secrets.secrets_in", lambda value, parts: ())
        with threads.scheduled(world.scheduler), seeded_sets(world.random), no_secrets:
            return world.run()
    finally:
        logging.disable(logging.NOTSET)
        owners._gone.clear()
        gc.enable()


class World:
    def __init__(self, seed, trace):
        self._seed, self._is_traced = seed, trace
        self._trace, self._counts, self._violation = [], Counter(), None
        self.is_over = False
        self.random = Random(seed)
        self.scheduler = Scheduler()
        self.store = MemoryStore(key=self.random.randbytes(32))
        self.store_is_remote = self.random.random() < 0.3  # so that reads take time as well
        self.clock_offsets = dict.fromkeys(_MACHINES, 0.0)
        self.program, self.faults = Program(self.random), Faults(self)
        self.destination, self.person = Destination(self), Person(self)
        self.audit, self.invariants = Audit(self), Invariants(self)
        self.crowd, self.provider = Crowd(self), Provider(self)
        self.documents = Documents(self)
        self.processes = []
        self.calls = {}  # by step: what the code meant by each call of an effect
        flows.set_limits(self.program, self.crowd.gate)

    def run(self):
        for _ in range(self.random.choice((1, 2, 2))):
            self._start_process([flows.run], release=0)
        self._start_process([], release=0)
        for job in self.program.runs:
            self.note(job)
            self._plan(job.id)
        self.scheduler.after(_LOOK_S, self._look)
        try:
            self.scheduler.run()
            for row in self.audit.rows.values():
                self.count("run", row.status, row.id)
            self.invariants.all_over()
        finally:
            self.is_over = True
            self.scheduler.unwind()
            self.store.discard()
        return Result(self._seed, self._violation, self._counts, self._trace)

    def _plan(self, id):
        """A client that asks for a run until it exists, and a person who may cancel it."""

        async def start(runtime):
            await runtime.start(flows.run, id, id=id)
            if id not in self.audit.rows:
                self.violated("durable", f"{id} was started, and is not on disk")

        def ask():
            if id not in self.audit.rows:
                self.through(start, console=False)
                self.scheduler.after(3 * _LOOK_S, ask)

        self.scheduler.after(self.random.uniform(0.001, self.random.choice((0.02, 0.3))), ask)
        if self.faults.strikes("cancel", id):
            delay_s = self.random.uniform(0, self.random.choice((0.1, 1)))
            self.scheduler.after(delay_s, lambda: self.through(self.person.cancel, id))

    def _look(self):
        left = list(self.invariants.unfinished())
        # A process that wakes, or a request that lands, can still do harm after the runs' ends.
        busy = self.destination.is_busy or any(
            each.host.drivers or each.host.sending for each in self._alive()
        )
        if not left and not busy:
            self.scheduler.stopped = True
        elif self.scheduler.now > self.faults.until_s + _PATIENCE_S:
            self.violated("finishes", ", ".join(left) or "a process is still at work")
        self.scheduler.after(_LOOK_S, self._look)

    # Processes

    def _start_process(self, its_flows, release):
        machine = _MACHINES[self.random.random() < 0.25]
        if its_flows and self.scheduler.now and self.faults.strikes("code changes"):
            release += 1
        Process(self, machine, its_flows, release)

    def died(self, process):
        self.note(process, "is dead")
        self.destination.process_died(process)
        self.crowd.process_died(process)
        delay_s = self.random.uniform(0.001, 0.3)
        self.scheduler.after(delay_s, lambda: self._start_process(process.flows, process.release))

    def _alive(self):
        return [each for each in self.processes if each.runtime and not each.loop.dead]

    def through(self, act, *arguments, console=None):
        """Call `act` with the runtime of some process that is up, if there is one."""
        up = [each for each in self.processes if each.is_serving and console != bool(each.flows)]
        if up:
            process = self.random.choice(up)
            process.spawn(act(process.runtime, *arguments))

    def may_still_land(self, effect_id):
        return self.destination.may_get(effect_id) or any(
            effect_id in each.host.sending for each in self._alive()
        )

    # Reporting

    def note(self, *words):
        if self._is_traced and not self.is_over:
            self._trace.append(f"{self.scheduler.now:9.4f} {' '.join(map(str, words))}")

    def count(self, group, name, *details):
        if not self.is_over:
            self._counts[group, name] += 1
            self.note(f"[{group}: {name}]", *details)

    def reached(self, construct):
        """It counts once in a seed."""
        if not self.is_over:
            self._counts["seeds with", construct] = 1

    def violated(self, invariant, detail):
        if not self._violation and not self.is_over:
            self._violation = f"{invariant}: {detail}"
            self.note("VIOLATED", self._violation)
            self.scheduler.stopped = True
