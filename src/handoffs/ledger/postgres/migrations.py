"""The PostgreSQL format, as the steps that lead to it: `1.sql`, `2.sql` and so on.

A released step never changes: a new format is one more step.
"""

from __future__ import annotations

from importlib import resources

from handoffs.core.errors import LedgerError
from handoffs.ledger.postgres.link import Connection

FORMAT = 2

_SERVER = """
    SELECT current_setting('fsync'), current_setting('server_encoding'),
    EXISTS (SELECT FROM pg_tables WHERE schemaname = 'handoffs' AND tablename = 'formats')"""
# One message and one transaction. Of the processes that start together, the first does the work.
_STEP = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL synchronous_commit = on;
    SELECT pg_advisory_xact_lock(x'68616e64'::bigint);
    DO $guard$ BEGIN
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'handoffs') THEN
            CREATE SCHEMA handoffs;
        END IF;
        CREATE TABLE IF NOT EXISTS handoffs.formats (format integer PRIMARY KEY);
        INSERT INTO handoffs.formats VALUES ({number}) ON CONFLICT DO NOTHING;
        IF FOUND THEN
            EXECUTE $step${statements}$step$;
        END IF;
    END $guard$"""


def step(number: int) -> str:
    return resources.files(__package__).joinpath(f"{number}.sql").read_text("utf-8")


async def inspect(connection: Connection, location: str) -> int:
    """The ledger's format, or 0 if there is none. Refuses a server that is unfit to hold one."""
    [(fsync, encoding, exists)] = await connection.fetch(_SERVER)
    format: int = exists and await connection.fetchval("SELECT max(format) FROM handoffs.formats")
    if connection.get_server_version().major < 14:
        problem = "is on a server older than PostgreSQL 14. Upgrade the server."
    elif fsync != "on":
        problem = (
            "is on a server with fsync=off, which after a power cut could forget that an effect "
            "was sent. Set fsync=on."
        )
    elif encoding != "UTF8":
        problem = f"is in a database that holds {encoding}. Create one with `createdb -E UTF8`."
    elif format > FORMAT:
        problem = (
            f"has format {format}, newer than the {FORMAT} that this version of handoffs reads. "
            "It was left as it is. Upgrade handoffs."
        )
    else:
        return format
    raise LedgerError(f"The ledger {location} {problem}")


async def migrate(connection: Connection, location: str) -> None:
    for number in range(await inspect(connection, location) + 1, FORMAT + 1):
        await connection.execute(_STEP.format(number=number, statements=step(number)))
