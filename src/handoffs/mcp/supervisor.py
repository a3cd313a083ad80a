"""Keeping one server at hand: started on demand, again after a crash, and ended when idle."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from msgspec.structs import replace

from handoffs.mcp.connection import DEFAULT_STARTUP_S, Connection, Handler
from handoffs.mcp.entries import Entry
from handoffs.mcp.eras import Greeting
from handoffs.mcp.errors import EndedAtStart, NotSent
from handoffs.mcp.stdio import StdioConnection

_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 30.0
_LONGEST_PAUSE_WAITED_S = 2.0


Opener: TypeAlias = Callable[[Greeting], Awaitable[Connection]]


def child_opener(
    name: str, entry: Entry, handler: Handler | None = None, startup_s: float = DEFAULT_STARTUP_S
) -> Opener:
    async def opened(greeting: Greeting) -> Connection:
        connection = StdioConnection(name, entry, handler or Handler())
        await connection.start()
        await connection.greet(greeting, startup_s)
        return connection

    return opened


class Supervisor:
    """It belongs to one event loop. A restart repeats the handshake and never a request."""

    def __init__(
        self,
        name: str,
        opener: Opener,
        greeting: Greeting | None = None,
        *,
        idle_s: float | None = None,
    ) -> None:
        self.name, self._opener = name, opener
        self._greeting, self._idle_s = greeting or Greeting(), idle_s
        self.current: Connection | None = None
        self.failures = 0  # in a row, with no request answered in between
        self.last_failure = ""
        self._not_before = 0.0
        self._starting: asyncio.Task[Connection] | None = None
        self._reaper: asyncio.Task[None] | None = None

    async def connection(self) -> Connection:
        """Raises `NotSent`. Callers share one start, which goes on if some are canceled."""
        if self.current and self.current.is_open:
            self.current.used_at = time.monotonic()
            return self.current
        if self._starting is None or not self.is_starting:
            self._starting = asyncio.create_task(self._replace())
            self._starting.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([starting := self._starting])
        if starting.cancelled():
            raise NotSent(f"The MCP server {self.name} was stopped as it started. Call it again.")
        return starting.result()

    @property
    def is_starting(self) -> bool:
        return self._starting is not None and not self._starting.done()

    async def close(self) -> None:
        """End its process. A later call starts another."""
        if self._starting and self._starting.cancel():
            await asyncio.wait([self._starting])
        if self._reaper:
            self._reaper.cancel()
        if self.current:
            await self.current.close()

    async def _replace(self) -> Connection:
        if old := self.current:
            await old.wait()  # it may hold a port or a lock that the next one needs
            self.current = None
            if old.served:
                self.failures = 0
            if not old.was_closed:
                self._failed(old.cause, old.ended_at or 0.0)
        pause_s = self._not_before - time.monotonic()
        if pause_s > _LONGEST_PAUSE_WAITED_S:
            message = f"{self.last_failure}. It failed {self.failures} times in a row."
            raise NotSent(message, retry_after=round(pause_s, 1))
        await asyncio.sleep(pause_s)
        try:
            self.current = await self._open()
        except NotSent as error:
            self._failed(str(error), time.monotonic())
            raise
        if self._reaper:
            self._reaper.cancel()
        if self._idle_s is not None:
            self._reaper = asyncio.create_task(_reap(self.current, self._idle_s))
        return self.current

    async def _open(self) -> Connection:
        try:
            return await self._opener(self._greeting)
        except EndedAtStart:
            if self._greeting.era == "legacy":
                raise
        # Some legacy servers exit at any first request but `initialize`.
        return await self._opener(replace(self._greeting, era="legacy"))

    def _failed(self, cause: str, at: float) -> None:
        self._not_before = at + min(_FIRST_PAUSE_S * 2 ** min(self.failures, 20), _LONGEST_PAUSE_S)
        self.failures, self.last_failure = self.failures + 1, cause


async def _reap(connection: Connection, idle_s: float) -> None:
    while connection.is_open:
        left_s = connection.used_at + idle_s - time.monotonic()
        if left_s <= 0 and not connection.in_flight:
            await connection.close()
        else:
            await asyncio.sleep(left_s if left_s > 0 else max(idle_s, _FIRST_PAUSE_S))
