"""The calls that are at the gated downstream at once, counted where they arrive."""

import contextlib
import functools
import math

import msgspec

import handoffs as hf
from handoffs.runtime.gates.lines import decode_state
from tests.simulation import threads
from tests.simulation.faults import GRACE_S

GATE = "downstream"


class TooManyRequests(hf.NotApplied, ConnectionError):
    def __init__(self, retry_after):
        super().__init__("429")
        self.retry_after = retry_after


class Crowd:
    """The manual's one exception is kept: a process that lets its lease run out loses its slots."""

    def __init__(self, world):
        self._world, self._capacity = world, world.program.capacity
        self.gate = self._capacity and hf.Gate(GATE, self._capacity, grace=GRACE_S)
        self._calls = []  # the process of each
        self._told_to_wait = {}  # by process: until when, on its own clock
        self._holders, self._leases = {}, {}  # as on disk
        self._died_at = {}
        self._lapsed, self._excused = set(), set()

    @contextlib.contextmanager
    def call(self, process):
        world = self._world
        if not self.gate:
            yield
            return
        line = process.host.lines[GATE]
        paused_s = max(self._told_to_wait.get(process, 0), line.paused_until) - process.now()
        if paused_s > 1e-6:
            world.violated("paused", f"{process} called with {paused_s:.3f} s of a pause left")
        self._calls.append(process)
        try:
            inside = [str(each) for each in self._calls if str(each) not in self._excused]
            if len(inside) > self._capacity:
                world.violated("capacity", f"{inside} are in a gate of {self._capacity}")
            world.count("gate", "call fills it" if len(inside) == self._capacity else "call")
            yield
        except TooManyRequests as error:
            told = functools.partial(self._tell, process, process.now() + error.retry_after)
            # From a thread, the error takes a moment to reach the event loop.
            process.loop.call_later(1e-6, told) if threads.current() else told()
            raise
        finally:
            if not process.loop.dead and process in self._calls:
                self._calls.remove(process)

    def _tell(self, process, until):
        self._told_to_wait[process] = max(until, self._told_to_wait.get(process, 0))

    def may_push_back(self, process):
        if self.gate and self._world.faults.strikes("push-back", process):
            raise TooManyRequests(self._world.random.uniform(0.05, 0.5))

    def process_died(self, process):
        """The downstream goes on with its calls, for less than the gate's grace."""
        world = self._world
        self.note_lapses(dying=process)
        self._died_at[str(process)] = world.scheduler.now
        for _ in range(self._calls.count(process)):
            delay_s = world.random.uniform(0, 0.999 * GRACE_S)
            world.scheduler.after(delay_s, lambda: self._calls.remove(process))

    # In the ledger

    def note_lapses(self, dying=None):
        """Call it before a lease, a holder or a clock changes."""
        if self._holders:
            processes = self._world.processes
            latest = max(each.now() for each in processes)
            owners = {holder.owner for holder in self._holders.values()}
            for each in processes:
                holds = str(each) in owners and (each is dying or not each.loop.dead)
                if holds and (each.closing or self._leases[str(each)] <= latest):
                    self._lapsed.add(str(each))

    def lease_written(self, cell):
        if self.gate:
            self.note_lapses()
            until = msgspec.json.decode(cell.body)["until"] if cell.body else -math.inf
            self._leases[cell.key] = until

    def gate_written(self, process, cell):
        world, holders = self._world, decode_state(cell.body).holders
        self.note_lapses()
        for id, holder in self._holders.items():
            if id in holders or holder.owner == str(process):
                continue
            if holder.owner in self._lapsed:
                world.count("gate", "slot taken from the silent", holder.owner)
                self._excused.add(holder.owner)
            elif world.scheduler.now < self._died_at.get(holder.owner, math.inf) + GRACE_S:
                world.violated("capacity", f"{holder.owner} lost a slot within its lease or grace")
            else:
                world.count("gate", "slot taken from the dead", holder.owner)
        self._holders = holders
        world.note(process, "gate holds", [f"{it.owner} {it.name}" for it in holders.values()])

    def unreturned(self):
        owners = (holder.owner for holder in self._holders.values())
        return [f"{owner} holds a slot" for owner in owners if owner not in self._died_at]
