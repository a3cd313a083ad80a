"""Who owns a run, and whether that owner is still there."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec

from handoffs.core.effects import Effect
from handoffs.core.payloads import digest, encode
from handoffs.ledger.ledger import Ledger
from handoffs.ledger.store import Cell, Put, Store, Write
from handoffs.runtime import spawning
from handoffs.runtime.clock import Clock
from handoffs.runtime.heartbeat import Heartbeat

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


class _Lease(msgspec.Struct, omit_defaults=True):
    process: Process
    until: float
    heartbeat: int = 0  # the thread that renews it while the owner's event loop is blocked


def _has_heartbeat(lease: _Lease) -> bool:
    """Whether a process on this machine still has that thread, and is not paused."""
    import psutil

    try:
        found = psutil.Process(lease.process.pid)
        is_paused = found.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        return not is_paused and any(each.id == lease.heartbeat for each in found.threads())
    except psutil.Error:
        return False


class Owner:
    """One runtime's lease. It covers all of its runs, so renewing costs one write in all."""

    def __init__(self, ledger: Ledger, clock: Clock, processes: Processes, lease_s: float) -> None:
        self.id = os.urandom(6).hex()
        self.processes = processes
        self._ledger, self._clock, self._lease_s = ledger, clock, lease_s
        self._renewed: float | None = None
        self._heartbeat: Heartbeat | None = None

    def hold_when_blocked(
        self, reopen: Callable[[], Awaitable[Store]], is_wanted: Callable[[], bool]
    ) -> None:
        """`reopen` gives another connection to the ledger, since ours belongs to the event loop."""

        async def renew() -> None:
            async with contextlib.AsyncExitStack() as stack:
                stack.push_async_callback((store := await reopen()).close)
                # By its version, so that it never brings back a lease that has been given up.
                if cell := await store.cell(SPACE, self.id):
                    await store.commit([self._renewal(self._clock.now(), cell.version)])

        self._heartbeat = Heartbeat(self._lease_s, is_wanted, renew)

    def _renewal(self, now: float, version: int | None = None) -> Write:
        thread = self._heartbeat.start() if self._heartbeat else 0
        lease = encode(_Lease(self.processes.this(), now + self._lease_s, thread))
        return Write(puts=[Put(Cell(SPACE, self.id, lease, open=True), version)])

    async def hold(self) -> None:
        """Make sure that the lease has at least two thirds of its time left."""
        now = self._clock.now()
        if self._renewed is None or not 0 <= now - self._renewed < self._lease_s / 3:
            began = time.monotonic()
            await self._ledger.commit(self._renewal(now))
            self._renewed = now
            if self._heartbeat:
                self._heartbeat.renewed(began)

    def stop_heartbeat(self) -> None:
        if heartbeat := self._heartbeat:
            self._heartbeat = None
            heartbeat.stop()

    async def resign(self) -> None:
        if self._renewed is not None:
            _gone.add(self.id)
            await self._ledger.commit(Write(puts=[Put(Cell(SPACE, self.id, b""))]))
            _gone.discard(self.id)

    async def is_present(self, owner: str) -> bool:
        """Whether that owner's process may be alive, and has not fallen silent past its lease."""
        cell = await self._ledger.store.cell(SPACE, owner)
        if cell is None or owner in _gone:
            return False
        lease = msgspec.json.decode(cell.body, type=_Lease)
        if lease.until <= self._clock.now():
            is_local = lease.process.machine == self.processes.this().machine
            if not (lease.heartbeat and is_local and _has_heartbeat(lease)):
                return False
        return not self.processes.is_dead(lease.process)
