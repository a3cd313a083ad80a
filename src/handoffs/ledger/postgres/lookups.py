"""Reading rows by id. Readers that arrive together share one round trip."""

from __future__ import annotations

import asyncio
from typing import Any

from handoffs.core.errors import LedgerError
from handoffs.ledger.postgres.link import Link


class Lookups:
    """`query` takes an array of ids, and each row that it returns begins with its id."""

    def __init__(self, link: Link, query: str) -> None:
        self._link, self._query = link, query
        self._waiting: list[tuple[str, asyncio.Future[Any]]] = []
        self._readers: set[asyncio.Task[None]] = set()

    def find(self, id: str) -> asyncio.Future[tuple[Any, ...] | None]:
        """The rest of that row, from a query that begins after this call."""
        id.encode()  # one that is no text fails alone, and not with those that it would join
        if not self._waiting:
            self._readers.add(reader := asyncio.create_task(self._read()))
            reader.add_done_callback(self._readers.discard)
        self._waiting.append((id, future := asyncio.get_running_loop().create_future()))
        return future

    async def _read(self) -> None:
        waiting, self._waiting = self._waiting, []
        try:
            rows = await self._link.read(self._query, list({id for id, _ in waiting}))
        except LedgerError as error:
            for _, future in waiting:
                if not future.done():
                    future.set_exception(error)
            return
        found = {row[0]: row[1:] for row in rows}
        for id, future in waiting:
            if not future.done():
                future.set_result(found.get(id))
