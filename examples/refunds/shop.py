"""The shop's own database. It knows nothing of handoffs."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import BaseModel

SETUP = """
BEGIN;
CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY, status TEXT, cents INTEGER, address TEXT
);
CREATE TABLE IF NOT EXISTS refunds (
    id INTEGER PRIMARY KEY, order_id INTEGER, cents INTEGER, label TEXT
);
INSERT OR IGNORE INTO orders VALUES
    (1001, 'delivered', 2500, '1 Mill Lane'),
    (1002, 'delivered', 48000, '2 Quay Street'),
    (1003, 'disputed', 9000, '3 Station Road');
COMMIT;
"""


class Order(BaseModel):
    id: int
    status: str
    cents: int
    address: str

    def can_refund(self, cents: int) -> bool:
        return self.status == "delivered" and self.cents == cents


class Refund(BaseModel):
    id: int
    order_id: int
    cents: int


class Refused(Exception):
    """The order does not allow this refund, and nothing was written."""


class Shop:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._connect() as db:
            db.executescript(SETUP)

    def order(self, id: int) -> Order | None:
        with self._connect() as db:
            return _order(db, id)

    def refund(self, order_id: int, cents: int, label: str) -> Refund:
        with self._connect() as db:
            # An order can change a moment after any recheck, so the write has its own condition.
            db.execute("BEGIN IMMEDIATE")
            order = _order(db, order_id)
            if not order or not order.can_refund(cents):
                raise Refused(f"Order {order_id} no longer allows a refund of {cents} cents")
            db.execute("UPDATE orders SET status = 'refunded' WHERE id = ?", (order_id,))
            added = db.execute(
                "INSERT INTO refunds VALUES (NULL, ?, ?, ?)", (order_id, cents, label)
            )
            return Refund(id=added.lastrowid, order_id=order_id, cents=cents)

    def find_refund(self, label: str) -> Refund | None:
        with self._connect() as db:
            row = db.execute("SELECT * FROM refunds WHERE label = ?", (label,)).fetchone()
        return row and Refund(**row)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path)) as db, db:
            db.row_factory = sqlite3.Row
            yield db


def _order(db: sqlite3.Connection, id: int) -> Order | None:
    row = db.execute("SELECT * FROM orders WHERE id = ?", (id,)).fetchone()
    return row and Order(**row)
