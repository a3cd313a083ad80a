"""Folding SQLite's write-ahead log into its file, only while no connection can write.

In most versions up to 3.51.2, a checkpoint that races with another connection's commit can lose
later commits: the "WAL-reset bug". SQLite's own checkpoints take no lock against that. So they are
off, and ours hold the write lock on one connection while they work on another.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import time

# A log that is written over syncs faster than one that grows, so it is kept short.
LOG_BYTES = 2**20
LOOK_EVERY_S = 0.005  # asking for its size before each commit slows small ones by a tenth
_ONE_PAGE_BYTES = 8192


class Log:
    """Its methods are called between transactions, and raise SQLite's errors."""

    def __init__(self, db: sqlite3.Connection, location: str) -> None:
        self._db, self._location, self._file = db, location, f"{location}-wal"
        self._next_look = 0.0

    def prepare(self) -> None:
        self._db.execute("PRAGMA wal_autocheckpoint = 0")
        self._db.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")

    def keep_short(self) -> None:
        """The first commit after a checkpoint starts the log again, and cuts it to the limit."""
        if (now := time.monotonic()) >= self._next_look:
            if self._bytes() > LOG_BYTES:
                self._fold()
            self._next_look = now + LOOK_EVERY_S

    def empty(self) -> None:
        """The log keeps old pages, with their erased rows, until it is cut."""
        db = self._db
        if self._fold():
            db.execute("PRAGMA journal_size_limit = 0")
            try:  # any write will do
                db.execute("PRAGMA application_id = {}".format(*_one(db, "application_id")))
            finally:
                self.prepare()
        if self._bytes() > _ONE_PAGE_BYTES:  # a reader or a writer got in the way
            error = sqlite3.OperationalError()
            error.sqlite_errorcode = sqlite3.SQLITE_BUSY
            raise error

    def _bytes(self) -> int:
        try:
            return os.stat(self._file).st_size
        except FileNotFoundError:
            return 0

    def _fold(self) -> bool:
        """Whether all of it went in."""
        self._db.execute("BEGIN IMMEDIATE")
        try:
            with contextlib.closing(sqlite3.connect(self._location, timeout=0)) as other:
                other.executescript("PRAGMA synchronous = FULL; PRAGMA checkpoint_fullfsync = ON")
                is_busy, pages, folded = _one(other, "wal_checkpoint(PASSIVE)")
        finally:
            self._db.execute("ROLLBACK")
        return not is_busy and pages == folded


def _one(db: sqlite3.Connection, pragma: str) -> tuple[int, ...]:
    return tuple(db.execute(f"PRAGMA {pragma}").fetchone())
