"""A simulated process: the real runtime, with its own clock, loop and connection to the store."""

import asyncio
import contextlib
import contextvars
import functools

import handoffs as hf
from handoffs.ledger.sqlite import SqliteStore
from handoffs.runtime import owners
from handoffs.runtime.clock import Clock
from handoffs.runtime.gates import lines
from tests.simulation import threads
from tests.simulation.faults import LEASE_S
from tests.simulation.scheduler import Loop

EPOCH = 1_800_000_000.0
_MOST_STORE_CALLS = 20_000


class MemoryStore(SqliteStore):
    """The real store, which here never hands its work to a thread."""

    def __init__(self, key):
        super().__init__(":memory:")
        self._db.deserialize(_empty_ledger())
        self._set("key", key)
        self.key = key

    async def _do(self, work, *arguments, quick=True):
        return work(*arguments)

    def discard(self):
        self._db.close()


@functools.cache
def _empty_ledger():
    store = SqliteStore(":memory:")
    store.prepare()
    with contextlib.closing(store._db) as db:
        return db.serialize()


class Connection:
    """One process's way to the store, on which things go wrong."""

    location = "simulated"

    def __init__(self, process):
        self._process, self._world = process, process.world
        self.key = process.world.store.key
        self._calls = 0

    async def commit(self, writes):
        world, process = self._world, self._process
        await self._begin()
        is_slow = world.faults.strikes("commit is slow", process)
        await asyncio.sleep(world.random.uniform(0, 0.3 if is_slow else 0.01))
        await process.at_risk()
        at_gate = any(put.cell.space == lines.SPACE for write in writes for put in write.puts)
        if world.faults.strikes("commit fails", process, weight=5 if at_gate else 1):
            raise hf.LedgerError("The commit failed.")
        verdicts = await world.store.commit(writes)
        for write, verdict in zip(writes, verdicts, strict=True):
            if verdict == "ok":
                world.audit.committed(process, write)
            else:
                world.count("write turned down", verdict, process)
        await process.at_risk()
        if world.store_is_remote:
            await asyncio.sleep(world.random.uniform(0, 0.01))
        if world.faults.strikes("commit's answer lost", process):
            raise hf.LedgerError("The commit's answer was lost.")
        return verdicts

    def __getattr__(self, name):
        """Every other call of a store is a read."""
        return functools.partial(self._read, getattr(self._world.store, name))

    async def _read(self, read, *args, **kwargs):
        world, process = self._world, self._process
        await self._begin()
        if world.faults.strikes("store read fails", process):
            raise hf.LedgerError("The read failed.")
        found = await read(*args, **kwargs)
        if world.store_is_remote and process.flows:
            await asyncio.sleep(world.random.uniform(0, 0.005))
        return found

    async def _begin(self):
        self._calls += 1
        if self._world.is_over:
            raise hf.LedgerError("The simulation is over.")
        if self._calls > _MOST_STORE_CALLS:
            self._world.violated("finishes", f"{self._process} calls the store without end")
            await asyncio.sleep(0)

    async def close(self):
        """The store outlives each process."""


class Process(Clock, owners.Processes):
    """It is its runtime's clock, its view of other processes, and its `deps`.

    One with no `flows` is a person's console. `release` is the version of the code that it runs.
    """

    runtime = None
    closing = False

    def __init__(self, *own):
        # What the constructor of `deps` names is a setting, which a run's next owner must share.
        self.world, self.machine, self.flows, self.release = world, machine, _, release = own
        self.pid = len(world.processes)
        self.loop = Loop(world.scheduler, self._raised)
        world.processes.append(self)
        world.note(self, "starts on", machine, "with release", release)
        self.spawn(self._open())

    def __str__(self):
        return f"{'runner' if self.flows else 'console'}-{self.pid}"

    def now(self):
        return EPOCH + self.world.scheduler.now + self.world.clock_offsets[self.machine]

    def this(self):
        return owners.Process(self.machine, self.pid, 0.0)

    def has_left(self, process, effect):
        return self.world.destination.has_subprocess(process.pid, effect.id)

    def is_dead(self, process):
        return process.machine == self.machine and self.world.processes[process.pid].loop.dead

    @property
    def is_serving(self):
        return self.runtime and not (self.loop.dead or self.loop.paused or self.closing)

    async def _open(self):
        settings = {"deps": self, "lease": LEASE_S, "clock": self, "processes": self}
        self.runtime = await hf.Runtime(Connection(self), flows=self.flows, **settings).__aenter__()
        self.host = self.runtime.host
        self.host.owner.id = str(self)

    def spawn(self, work):
        """Do something in this process as its user would, who may be refused or cut off."""

        def ended(task):
            error = None if task.cancelled() else task.exception()
            if isinstance(error, hf.LedgerError | hf.UsageError):
                self.world.note(self, "refuses:", error)
            elif error:
                self._raised(error)

        asyncio.Task(work, loop=self.loop, context=contextvars.Context()).add_done_callback(ended)

    def _raised(self, error):
        self.world.violated("no internal error", f"{self} raised {error!r}")

    async def at_risk(self, weight=1):
        """A moment at which the process may die, freeze, be shut down or have its clock set."""
        world, strikes = self.world, self.world.faults.strikes
        if strikes("clock jump", self, weight):
            self._jump_clock()
        if not self.closing and strikes("shutdown", self, weight):
            self.closing = True
            self.spawn(self._shut_down())
        if strikes("crash", self, weight):
            self._die()
            await threads.sleep(0)
        elif strikes("pause", self, weight):
            self.loop.paused = True
            world.scheduler.after(world.random.uniform(0.5, 3) * LEASE_S, self._wake)
            await threads.sleep(0)

    def _jump_clock(self):
        offsets, random = self.world.clock_offsets, self.world.random
        self.world.crowd.note_lapses()
        if random.random() < 0.3:
            for machine in offsets:
                offsets[machine] += 3600
        else:  # small, since a dead owner's lease must be waited out on another machine's clock
            offsets[self.machine] += random.uniform(-2, 2)

    def _wake(self):
        self.world.note(self, "wakes")
        self.loop.paused = False

    async def _shut_down(self):
        try:
            await self.runtime.__aexit__(None, None, None)
        finally:
            self._die()

    def _die(self):
        self.loop.dead = True
        self.world.died(self)
