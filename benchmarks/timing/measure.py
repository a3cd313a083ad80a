"""One measurement, printed as JSON. It is meant to have a process to itself.

python -m benchmarks.timing.measure SYSTEM WORKLOAD API SIZE NEW_FILE_OR_URL
"""

import asyncio
import importlib
import json
import os
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

from benchmarks.timing.workloads import WORKLOADS
from tests.services.postgres import query

WARM_UP_SIZE = 5
DURABLE = ("wal", 2)  # journal_mode=WAL, synchronous=FULL


class Durability:
    """Checks the settings of the very connections that a system writes through.

    `synchronous` belongs to a connection, so asking a new one would prove nothing.
    """

    def __init__(self) -> None:
        self._open: set[sqlite3.Connection] = set()
        connect = sqlite3.connect

        def watched(*args, **kwargs):
            connection = connect(*args, **{**kwargs, "check_same_thread": False})
            self._open.add(connection)
            return connection

        sqlite3.connect = sqlite3.dbapi2.connect = watched

    def verify(self) -> None:
        settings = set()
        for connection in list(self._open):
            try:
                wrote = connection.total_changes > 0
            except sqlite3.ProgrammingError:  # closed after setting up the schema
                continue
            if wrote:
                [(mode,)] = connection.execute("PRAGMA journal_mode")
                [(synchronous,)] = connection.execute("PRAGMA synchronous")
                settings.add((mode, synchronous))
        if settings != {DURABLE}:
            sys.exit(f"Writers must have (journal_mode, synchronous) = {DURABLE}, not {settings}.")


def stored_bytes(database: Path | str) -> int:
    """The size of the database, counting the pages that are still in its write-ahead log."""
    if isinstance(database, str):
        return query(database, "SELECT pg_database_size(current_database())")[0][0]
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        [(size,)] = connection.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
    return size


async def measure(system: str, workload: str, api: str, size: int, database: Path | str) -> dict:
    os.environ.update(LANGSMITH_TRACING="false", OTEL_SDK_DISABLED="true", DO_NOT_TRACK="1")
    durability = Durability()
    module = importlib.import_module(f"benchmarks.timing.time_{system}")
    expected = size * WORKLOADS[workload].handoffs_per_unit
    async with module.jobs(database, api) as jobs:
        await jobs[workload](WARM_UP_SIZE)
        bytes_before = stored_bytes(database)
        began = time.perf_counter()
        completed = await jobs[workload](size)
        seconds = time.perf_counter() - began
        grown = stored_bytes(database) - bytes_before
        if isinstance(database, Path):  # on PostgreSQL, none of them lowers the server's defaults
            durability.verify()
    if completed != expected:
        sys.exit(f"Only {completed} of {expected} handoffs completed.")
    return {"per_second": completed / seconds, "bytes_each": grown / completed}


if __name__ == "__main__":
    system, workload, api, size, database = sys.argv[1:]
    place = database if "://" in database else Path(database)
    print(json.dumps(asyncio.run(measure(system, workload, api, int(size), place))))
