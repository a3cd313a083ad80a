"""The store's operations, on PostgreSQL."""

from __future__ import annotations

import asyncio
import math
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterable, Collection, Sequence
from typing import Any, Self

from handoffs.core.errors import LedgerError
from handoffs.ledger.postgres import copying, migrations
from handoffs.ledger.postgres.link import Connection, Link
from handoffs.ledger.postgres.lookups import Lookups
from handoffs.ledger.postgres.news import News
from handoffs.ledger.postgres.wire import Batch, cell_id, escape, escaped, unescaped
from handoffs.ledger.store import TABLES, Cell, Part, RunRow, Verdict, Write, refusal

# The server takes no message over 1 GB, so writes past this go in a commit of their own.
BATCH_BYTES = 128 * 2**20
_SLOWEST_BYTES_PER_S = 4 * 2**20
_RECEIPT_TRUSTED_S = 86400.0  # half of the time for which the server keeps one

_RUN = ", ".join(TABLES["runs"])
_CELL = ", ".join(TABLES["cells"])
_HAS_TEXT = " OR ".join(
    f'strpos(lower({name}), lower({{0}} COLLATE "C")) > 0' for name in ("id", "flow", "note")
)
_COMMIT = "CALL handoffs.commit($1, $2, $3, $4, $5, $6, $7, $8, $9, NULL, NULL, NULL)"
_VERDICTS: dict[str, Verdict] = {"o": "ok", "f": "fenced", "c": "conflict"}


class PostgresStore:
    key = b""

    def __init__(self, url: str) -> None:
        self._link = link = Link(url, self._admit)
        self.location = link.location
        self._runs = Lookups(link, f"SELECT id, {_RUN} FROM handoffs.runs WHERE id = ANY($1)")
        self._cells = Lookups(
            link,
            f"SELECT replace(id::text, '-', ''), {_CELL} FROM handoffs.cells"
            " WHERE id = ANY($1::text[]::uuid[])",
        )
        self._writer = secrets.randbits(63)
        self._last_sent = self._last_landed = 0
        self._committing = asyncio.Lock()
        self._news = News(link, self._committing)

    @classmethod
    async def open(cls, url: str) -> Self:
        store = cls(url)
        await store._link.open()
        return store

    async def _admit(self, connection: Connection) -> None:
        if self.key:
            await migrations.inspect(connection, self.location)
        else:
            await migrations.migrate(connection, self.location)
            self.key = await connection.fetchval("SELECT key FROM handoffs.settings")

    async def commit(self, writes: Sequence[Write]) -> list[Verdict]:
        verdicts: list[Verdict] = []
        async with self._committing:
            batch = Batch(self._writer)
            for write in writes:
                if len(batch.bodies) > BATCH_BYTES:
                    verdicts += await self._commit(batch)
                    batch = Batch(self._writer)
                batch.add(write)
            verdicts += await self._commit(batch)
        if any(it.row and verdict == "ok" for it, verdict in zip(writes, verdicts, strict=True)):
            self._news.tell()
        return verdicts

    async def _commit(self, batch: Batch) -> list[Verdict]:
        """Sent again under the same number, a commit that had landed gives its first verdicts."""
        self._last_sent += 1
        identity = self.key, self._writer, self._last_sent, self._last_landed
        _, json, bodies = arguments = batch.arguments()
        latest = math.inf

        async def send(connection: Connection, expires: float) -> list[Verdict]:
            nonlocal latest
            is_repeat, latest = latest < math.inf, min(latest, expires + _RECEIPT_TRUSTED_S)
            asked_at = time.monotonic()
            [(answer, detail, now)] = await connection.fetch(
                _COMMIT, *identity, is_repeat, min(expires, latest), *arguments
            )
            self._link.clock.learn(now, asked_at)
            if answer == "late":
                raise TimeoutError
            if answer == "refused":
                raise refusal(self.location, *unescaped([detail]))
            if answer == "forgotten":
                raise LedgerError(
                    f"The ledger {self.location} has lost commits that it had confirmed, as after "
                    "a restore or a failover to a standby that was behind. Effects may be missing "
                    "from it. Stop every runner, and see Failover in docs/postgres.md."
                )
            return [_VERDICTS[letter] for letter in detail]

        verdicts = await self._link.persist(send, (len(json) + len(bodies)) / _SLOWEST_BYTES_PER_S)
        if "ok" in verdicts:
            self._last_landed = self._last_sent
        return verdicts

    async def run(self, id: str) -> RunRow | None:
        row = await self._runs.find(escape(id))
        return RunRow(*unescaped(row)) if row else None

    async def runs(
        self,
        statuses: Collection[str] = (),
        limit: int | None = None,
        *,
        flow: str = "",
        text: str = "",
        before: str = "",
    ) -> list[RunRow]:
        filters = {
            "status = ANY({0})": escaped(statuses),
            "flow = {0}": escape(flow),
            f"({_HAS_TEXT})": escape(text),
            "position < (SELECT position FROM handoffs.runs WHERE id = {0})": escape(before),
        }
        given = {test: value for test, value in filters.items() if value}
        where = " AND ".join(test.format(f"${place}") for place, test in enumerate(given, 2))
        rows = await self._link.read(
            f"SELECT {_RUN} FROM handoffs.runs WHERE {where or 'true'}"
            " ORDER BY position DESC LIMIT $1",
            None if limit is None or limit < 0 else limit,
            *given.values(),
        )
        return [RunRow(*unescaped(row)) for row in rows]

    async def records(
        self, run: str, after: int = 0, kinds: Collection[str] = ()
    ) -> list[tuple[int, bytes]]:
        rows = await self._link.read(
            "SELECT position, body FROM handoffs.records WHERE run = $1 AND position > $2"
            " AND (kind = ANY($3) OR $3 = '{}') ORDER BY position",
            escape(run),
            after,
            escaped(kinds),
        )
        return [(position, body) for position, body in rows]

    async def blobs(self, hashes: Collection[str]) -> dict[str, bytes]:
        query = "SELECT hash, body FROM handoffs.blobs WHERE hash = ANY($1)"
        return dict(await self._select(query, escaped(hashes)))

    async def cell(self, space: str, key: str) -> Cell | None:
        row = await self._cells.find(cell_id(space, key))
        return Cell(*unescaped(row)) if row else None

    async def open_cells(self, space: str) -> list[Cell]:
        query = f"SELECT {_CELL} FROM handoffs.cells WHERE space = $1 AND open ORDER BY position"
        return [Cell(*row) for row in await self._select(query, escape(space))]

    async def now(self) -> float:
        return await self._link.now()

    async def changed(self, seen: int | None, timeout_s: float) -> int:
        return await self._news.wait(seen, timeout_s)

    async def scrub(self, shrink: bool = False) -> bool:
        async with self._link.alone() as connection:
            for table in TABLES:
                await connection.execute(f"VACUUM (FULL {shrink}) handoffs.{table}")
        return shrink

    async def sealed(self) -> str:
        return str((await self._select("SELECT seal FROM handoffs.settings"))[0][0])

    async def seal(self, seal: str, expect: str) -> bool:
        async with self._link.alone() as connection:  # tried once: a repeat would answer False
            call = "CALL handoffs.seal($1, $2, NULL)"
            return bool(await connection.fetchval(call, escape(seal), escape(expect)))

    def dump(self) -> AsyncGenerator[Part, None]:
        return copying.dump(self._link)

    async def load(self, seal: str, key: bytes, parts: AsyncIterable[Part]) -> None:
        await copying.load(self._link, seal, key, parts)
        self.key = key

    async def close(self) -> None:
        await self._news.close()
        await self._link.close()

    async def _select(self, query: str, *parameters: Any) -> list[Any]:
        return [unescaped(row) for row in await self._link.read(query, *parameters)]
