"""Who owns a run, and whether that owner is still there."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import time
from pathlib import Path

import msgspec

from handoffs.core.effects import Effect
from handoffs.core.payloads import digest, encode
from handoffs.ledger.ledger import Ledger
from handoffs.ledger.store import Cell, Put, Store, Write
from handoffs.runtime import spawning
from handoffs.runtime.clock import Clock

SPACE = "owner"
# Start times are derived from the time of boot, which moves a little when the clock is set.
_START_TOLERANCE_S = 2.0

# This process's owners that closed while the ledger could not be written, and so left a lease.
_gone: set[str] = set()


class Process(msgspec.Struct, frozen=True):
    machine: str  # the scope in which `pid` means something
    pid: int
    started: float  # seconds after boot


class Processes:
    """This machine's processes. A simulation passes in its own."""

    def this(self) -> Process:
        return _process(os.getpid())

    def is_dead(self, process: Process) -> bool:
        """True only with proof. A process on another machine, or a paused one, is not dead."""
        import psutil

        if process.machine != _machine():
            return False
        try:
            found = psutil.Process(process.pid)
            # A process whose first thread has exited shows as a zombie while the others run.
            if found.status() == psutil.STATUS_ZOMBIE:
                return found.num_threads() <= 1
            started = found.create_time() - psutil.boot_time()
        except psutil.NoSuchProcess:
            return not psutil.pid_exists(process.pid)
        except psutil.Error:
            return False
        return abs(started - process.started) > _START_TOLERANCE_S

    def has_left(self, process: Process, effect: Effect) -> bool:
        """Whether a program that this process may have started for an effect is still running."""
        mark = spawning.mark_of(process.pid, process.started)
        return spawning.is_any_running(mark, effect.id, effect.at.timestamp())


@functools.cache
def _process(pid: int) -> Process:
    import psutil

    return Process(_machine(), pid, psutil.Process(pid).create_time() - psutil.boot_time())


@functools.cache
def _machine() -> str:
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):  # on Linux, containers share a name but not their pids
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text())
        parts.append(os.readlink("/proc/self/ns/pid"))
    return digest(encode(parts))


class LedgerClock(Clock):
    """The time by the ledger's database, on which machines agree however their own are set."""

    def __init__(self, store: Store, now: float) -> None:
        self._store, self._offset_s = store, now - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset_s

    async def set(self) -> None:
        self._offset_s = (await self._store.now() or self.now()) - time.monotonic()


async def clock_of(store: Store) -> Clock:
    now = await store.now()
    return Clock() if now is None else LedgerClock(store, now)


class _Lease(msgspec.Struct):
    process: Process
    until: float


class Owner:
    """One runtime's lease. It covers all of its runs, so renewing costs one write in all."""

    def __init__(self, ledger: Ledger, clock: Clock, processes: Processes, lease_s: float) -> None:
        self.id = os.urandom(6).hex()
        self.processes = processes
        self._ledger, self._clock, self._lease_s = ledger, clock, lease_s
        self._renewed: float | None = None

    async def hold(self) -> None:
        """Make sure that the lease has at least two thirds of its time left."""
        now = self._clock.now()
        if self._renewed is None or not 0 <= now - self._renewed < self._lease_s / 3:
            lease = encode(_Lease(self.processes.this(), now + self._lease_s))
            await self._ledger.commit(Write(puts=[Put(Cell(SPACE, self.id, lease, open=True))]))
            self._renewed = now

    async def resign(self) -> None:
        if self._renewed is not None:
            _gone.add(self.id)
            await self._ledger.commit(Write(puts=[Put(Cell(SPACE, self.id, b""))]))
            _gone.discard(self.id)

    async def is_present(self, owner: str) -> bool:
        """Whether that owner's lease runs, and its process may be alive."""
        cell = await self._ledger.store.cell(SPACE, owner)
        if cell is None or owner in _gone:
            return False
        lease = msgspec.json.decode(cell.body, type=_Lease)
        return lease.until > self._clock.now() and not self.processes.is_dead(lease.process)
