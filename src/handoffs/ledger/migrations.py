"""The SQLite format, as the steps that lead to it. A file's `user_version` counts those applied.

A released step never changes: a new format is one more step.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence

from handoffs.core.errors import LedgerError

APPLICATION_ID = 0x68616E64  # "hand"

MIGRATIONS: Sequence[Sequence[str]] = (
    (
        f"PRAGMA application_id = {APPLICATION_ID}",
        "CREATE TABLE settings (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID",
        "INSERT INTO settings VALUES ('key', randomblob(32)), ('seal', '')",
        """CREATE TABLE runs (
            id TEXT NOT NULL UNIQUE, flow TEXT NOT NULL, status TEXT NOT NULL,
            version INTEGER NOT NULL, fence INTEGER NOT NULL, owner TEXT,
            created REAL NOT NULL, updated REAL NOT NULL, note TEXT NOT NULL,
            position INTEGER PRIMARY KEY)""",
        "CREATE INDEX runs_by_status ON runs (status)",
        "CREATE INDEX runs_by_flow ON runs (flow)",
        """CREATE TABLE records (
            position INTEGER PRIMARY KEY, run TEXT NOT NULL, kind TEXT NOT NULL,
            body BLOB NOT NULL)""",
        "CREATE INDEX records_by_run ON records (run)",
        """CREATE TABLE cells (
            space TEXT NOT NULL, key TEXT NOT NULL, body BLOB NOT NULL, run TEXT NOT NULL,
            open INTEGER NOT NULL, version INTEGER NOT NULL, UNIQUE (space, key))""",
        "CREATE INDEX open_cells ON cells (space) WHERE open",
        "CREATE TABLE blobs (hash TEXT PRIMARY KEY, body BLOB NOT NULL)",
        "CREATE TABLE uses (run TEXT, hash TEXT, PRIMARY KEY (run, hash)) WITHOUT ROWID",
        "CREATE INDEX uses_by_hash ON uses (hash)",
    ),
    (),  # The same tables. Its records hold what a release of format 1 would misread.
)


def pending(db: sqlite3.Connection, location: str) -> Sequence[Sequence[str]]:
    """The steps that this file lacks. Refuses a file that is not ours to change."""
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION_ID and (application or version or tables):
        raise LedgerError(
            f"{location} is another program's database, not a ledger. It was left as it is. "
            "Choose another path with --ledger or HANDOFFS_LEDGER."
        )
    if version > len(MIGRATIONS):
        raise LedgerError(
            f"The ledger {location} has format {version}, newer than the {len(MIGRATIONS)} that "
            "this version of handoffs reads. It was left as it is. Upgrade handoffs."
        )
    return MIGRATIONS[version:]


def migrate(db: sqlite3.Connection, location: str) -> None:
    """Bring the file up to date. The caller holds the write lock, and commits or rolls back."""
    for step in pending(db, location):
        for statement in step:
            db.execute(statement)
    db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
