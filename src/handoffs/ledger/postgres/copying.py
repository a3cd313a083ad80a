"""A whole ledger, out of the database or into it."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator

from handoffs.ledger.postgres.link import Connection, Link
from handoffs.ledger.postgres.wire import cell_id, escaped, unescaped
from handoffs.ledger.store import TABLES, Part, refusal

_PART_ROWS = 1000
_PART_BLOBS = 16
_GO_PAST_LOADED = """
    SELECT setval('handoffs.positions', greatest(nextval('handoffs.positions'), $1))"""


async def dump(link: Link) -> AsyncGenerator[Part, None]:
    async with link.alone() as connection:
        await connection.transaction(isolation="repeatable_read", readonly=True).start()
        for table, columns in TABLES.items():
            order = "" if table in ("blobs", "uses") else "ORDER BY position"
            query = f"SELECT {', '.join(columns)} FROM handoffs.{table} {order}"
            cursor = await connection.cursor(query)
            while rows := await cursor.fetch(_PART_BLOBS if table == "blobs" else _PART_ROWS):
                yield table, [unescaped(row) for row in rows]


async def load(link: Link, seal: str, key: bytes, parts: AsyncIterable[Part]) -> None:
    async with link.alone() as connection:
        async with _while_sealed(connection, seal, link.location):
            for table in TABLES:
                await connection.execute(f"DELETE FROM handoffs.{table}")
            await connection.execute("UPDATE handoffs.settings SET key = $1", key)
        async for table, rows in parts:
            columns = TABLES[table]
            if table == "cells":
                columns, rows = (*columns, "id"), [(*row, cell_id(*row[:2])) for row in rows]
            async with _while_sealed(connection, seal, link.location):
                await connection.copy_records_to_table(
                    table, schema_name="handoffs", columns=columns, records=map(escaped, rows)
                )
                if table == "records" and rows:
                    await connection.execute(_GO_PAST_LOADED, max(row[0] for row in rows))
        await connection.execute(f"ANALYZE {', '.join(f'handoffs.{each}' for each in TABLES)}")


@contextlib.asynccontextmanager
async def _while_sealed(connection: Connection, seal: str, location: str) -> AsyncIterator[None]:
    """A transaction during which the seal stays. One that fails ends with its connection."""
    # The server ends the session of a loader that stalls, so that the seal can be changed.
    await connection.execute("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '30s'")
    (found,) = unescaped(
        [await connection.fetchval("SELECT seal FROM handoffs.settings FOR SHARE")]
    )
    if found != seal:
        raise refusal(location, found)
    yield
    await connection.execute("COMMIT")
