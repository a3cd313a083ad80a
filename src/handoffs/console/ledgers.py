"""The ledgers that a console shows. Each is opened once it exists, and none is ever created."""

from __future__ import annotations

import asyncio
import contextlib
from typing import Protocol

from aiohttp import web

from handoffs.bridge import home
from handoffs.core.errors import UsageError
from handoffs.ledger import views
from handoffs.ledger.history import History
from handoffs.ledger.store import Cell, RunRow
from handoffs.runtime import inbox
from handoffs.runtime.runtime import Runtime

_HISTORIES_KEPT = 4


class Place(Protocol):
    """Where a ledger is, as the command line knows it."""

    @property
    def has_ledger(self) -> bool: ...

    def open(self) -> contextlib.AbstractAsyncContextManager[Runtime]: ...

    def command(self, name: str, id: str | None = None) -> str: ...


class Shown:
    """One ledger. Its runtime has no flows, so it records decisions and continues no run."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self._runtime: Runtime | None = None
        self._histories: dict[str, History] = {}  # the least recently used is first
        self._lock = asyncio.Lock()
        self._stack = contextlib.AsyncExitStack()

    @property
    def exists(self) -> bool:
        return self._runtime is not None or self.place.has_ledger

    async def runtime(self) -> Runtime:
        if self._runtime is None:
            async with self._lock:
                if self._runtime is None:
                    self._runtime = await self._stack.enter_async_context(self.place.open())
        return self._runtime

    async def history(self, run: str) -> History:
        """Only what is new is read, so that following a large run costs little."""
        host = (await self.runtime()).host
        await host.desk.row(run)
        async with self._lock:
            history = self._histories.pop(run, None) or History(run)
            self._histories[run] = await history.catch_up(host.ledger)
            if len(self._histories) > _HISTORIES_KEPT:
                del self._histories[next(iter(self._histories))]
        return history

    async def waiting(self) -> list[Cell]:
        """The open inbox items, oldest first. Decoding them all would be most of a list's time."""
        return await (await self.runtime()).host.ledger.store.open_cells(inbox.SPACE)

    async def standing(self, run: str) -> views.View:
        return await self.standing_of(await (await self.runtime()).host.desk.row(run))

    async def standing_of(self, row: RunRow) -> views.View:
        """The row, and the command that continues it. No command continues a host's call."""
        host = (await self.runtime()).host
        resume = None if home.RUN.fullmatch(row.id) else self.place.command("resume", row.id)
        return views.row_view(row, await host.is_orphaned(row)) | {"resume": resume}

    async def close(self) -> None:
        await self._stack.aclose()


LEDGERS = web.AppKey("ledgers", dict[str, Shown])


def shown_for(request: web.Request) -> Shown:
    """The ledger that a request names, or else the first."""
    ledgers = request.app[LEDGERS]
    name = request.query.get("ledger") or next(iter(ledgers))
    if name not in ledgers:
        raise UsageError(f"This console has no ledger {name!r}. It has: {', '.join(ledgers)}.")
    return ledgers[name]
