"""A running bridge: its servers, and the tick that keeps their times."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from handoffs.bridge import sessions
from handoffs.bridge.launcher import cold_start_gate
from handoffs.bridge.servers import Server
from handoffs.bridge.settings import GateSettings, Settings
from handoffs.bridge.writes.register import Writes
from handoffs.core.errors import LedgerError
from handoffs.core.logs import logger
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.runtime import Runtime

TICK_S = 0.1
GATE_WAIT_S = 30.0
_CATCH_UP_S = 1.0
_SWEEP_S = 6 * 3600.0
_LAST_RECORDS_S = 2.0

log = logger("handoffs.bridge")


class Bridge:
    def __init__(self, runtime: Runtime, ledger_option: str = "") -> None:
        self.host = runtime.host
        self.writes = Writes(runtime, ledger_option)
        self.cold_starts = cold_start_gate()
        self.settings = Settings()
        self.servers: dict[str, Server] = {}
        self.gates: dict[str, Gate] = {}
        self._closing: set[Server] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._keepers = [
            self.spawn(_every(TICK_S, self._tick)),
            self.spawn(_every(_CATCH_UP_S, self.writes.catch_up)),
            self.spawn(_every(_SWEEP_S, lambda: sessions.forget_old(self.host))),
        ]

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.Task(work, loop=self.host.loop))
        task.add_done_callback(self._done)
        return task

    def _done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A task of the bridge failed", exc_info=error)

    def apply(self, settings: Settings) -> list[str]:
        """Serve these from now on. Returns the servers that were added, changed or removed."""
        old, self.settings = self.settings, settings
        self.gates = {
            name: self.gates[name] if old.gates.get(name) == given else _gate(name, given)
            for name, given in settings.gates.items()
        }
        for name in self.servers.keys() - settings.servers.keys():
            self._closing.add(server := self.servers.pop(name))
            self.spawn(self._close(server))
        for name, given in settings.servers.items():
            if name in self.servers:
                self.servers[name].update(given)
            else:
                self.servers[name] = Server(self, name, given)
        names = old.servers | settings.servers
        return [name for name in names if old.servers.get(name) != settings.servers.get(name)]

    async def _close(self, server: Server) -> None:
        await server.close()
        self._closing.discard(server)

    async def _tick(self) -> None:
        """One timer for all calls costs far less than one for each."""
        for server in (*self.servers.values(), *self._closing):
            server.tick(time.monotonic())

    async def close(self) -> None:
        """Drain every server, and record how each write ended."""
        await asyncio.gather(*(each.close() for each in (*self.servers.values(), *self._closing)))
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.wait(self._tasks, timeout=_LAST_RECORDS_S)
        for task in self._tasks:
            task.cancel()


async def _every(period_s: float, chore: Callable[[], Awaitable[None]]) -> None:
    """No fault ends it: every time-out and every recovery depends on a chore."""
    while True:
        try:
            await chore()
        except LedgerError:
            pass  # each write finds out for itself
        except Exception:
            log.exception("A chore of the bridge failed")
        await asyncio.sleep(period_s)


def _gate(name: str, given: GateSettings) -> Gate:
    return Gate(name, given.capacity, max_wait=given.max_wait or GATE_WAIT_S, rate=given.rate)
