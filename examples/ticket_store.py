"""A ticket tracker in one SQLite file. It knows nothing of handoffs.

Like most trackers it does not drop repeats: adding a ticket twice makes two tickets.
"""

import sqlite3
from contextlib import closing

SCHEMA = "CREATE TABLE IF NOT EXISTS tickets (number INTEGER PRIMARY KEY, label TEXT, text TEXT)"


class UnusableStore(Exception):
    """The store could not be opened, so no ticket was added."""


def add(path: str, text: str, label: str) -> int:
    with closing(_open(path)) as db:
        return db.execute("INSERT INTO tickets VALUES (NULL, ?, ?)", (label, text)).lastrowid


def find(path: str, label: str) -> int | None:
    with closing(_open(path)) as db:
        return db.execute("SELECT min(number) FROM tickets WHERE label = ?", (label,)).fetchone()[0]


def tickets(path: str) -> list[tuple[int, str]]:
    with closing(_open(path)) as db:
        return db.execute("SELECT number, text FROM tickets ORDER BY number").fetchall()


def _open(path: str) -> sqlite3.Connection:
    try:
        db = sqlite3.connect(path, isolation_level=None)
        db.execute(SCHEMA)
    except sqlite3.Error as error:
        raise UnusableStore(f"Cannot use {path}: {error}. Choose another with --tickets") from None
    return db
