"""The flows under test, and their destination: a SQLite file that accepts any duplicate."""

import asyncio
import contextlib
import dataclasses
import signal
import sqlite3
import time
from collections import Counter
from pathlib import Path

import handoffs as hf

SETTLE_S = 0.01
TRAVEL_S = 0.003  # each way, so that signals also land while a request or its reply is under way
READ_BACK = ("reserve", "charge", "ship")
EFFECTS = (*READ_BACK, "email")


@dataclasses.dataclass(frozen=True)
class Trap:
    """A signal that a process sends itself just `before` or `after` one effect's write."""

    when: str
    effect: str
    signal: int


@dataclasses.dataclass(frozen=True)
class Shop:
    path: Path
    traps: list[Trap] = dataclasses.field(default_factory=list)  # a list is no setting of deps

    def create(self) -> None:
        self._sql("PRAGMA journal_mode = WAL")
        self._sql("CREATE TABLE writes (id INTEGER PRIMARY KEY, item TEXT, effect TEXT)")
        self._sql("CREATE INDEX by_item ON writes (item)")

    def write(self, effect: str, item: str) -> int:
        time.sleep(TRAVEL_S)
        self._spring("before", effect)
        [(id,)] = self._sql("INSERT INTO writes VALUES (NULL, ?, ?) RETURNING id", item, effect)
        self._spring("after", effect)
        time.sleep(TRAVEL_S)
        return id

    def find(self, effect: str, item: str) -> int | None:
        rows = self._sql("SELECT id FROM writes WHERE item = ? AND effect = ?", item, effect)
        return rows[0][0] if rows else None

    def held(self, item: str) -> Counter[str]:
        rows = self._sql("SELECT effect FROM writes WHERE item = ?", item, wait_s=1)
        return Counter(effect for (effect,) in rows)

    def _spring(self, when: str, effect: str) -> None:
        for trap in (it for it in self.traps if (it.when, it.effect) == (when, effect)):
            # To this thread: after `os.kill` it could run on until another thread took the signal.
            signal.raise_signal(trap.signal)

    def _sql(self, query: str, *values: str, wait_s: float = 60) -> list:
        with contextlib.closing(
            sqlite3.connect(self.path, timeout=wait_s, isolation_level=None)
        ) as db:
            db.execute("PRAGMA synchronous = OFF")  # processes die here, and the machine does not
            return db.execute(query, values).fetchall()


def _shop() -> Shop:
    return hf.current().deps


@hf.effect(key=lambda item: item, settle=SETTLE_S)
def reserve(item: str) -> int:
    return _shop().write("reserve", item)


@hf.effect(approval=True, settle=SETTLE_S)
def charge(item: str) -> int:
    return _shop().write("charge", item)


@hf.effect(settle=SETTLE_S)
async def ship(item: str) -> int:
    return await asyncio.to_thread(_shop().write, "ship", item)


@hf.effect
def email(item: str) -> int:
    return _shop().write("email", item)


reserve.read_back(lambda item: _shop().find("reserve", item))
charge.read_back(lambda item: _shop().find("charge", item))
ship.read_back(lambda item: _shop().find("ship", item))


@hf.worker(tools=[ship])
async def warehouse(item: str) -> int:
    return await ship(item)


@hf.flow
async def order(item: str) -> None:
    """A keyed write, an approved one, one inside a worker, and one that cannot be read back."""
    await reserve(item)
    await charge(item)
    shipped = await hf.handoff(warehouse, item)
    if not isinstance(shipped, hf.Completed):
        raise hf.NotCompleted(shipped)
    await email(item)


@hf.flow
async def payment(item: str) -> int:
    return await charge(item)


@hf.flow
async def reservation(item: str) -> int:
    return await reserve(item)


@hf.flow
async def careless(item: str) -> None:
    """The control: the same writes, not declared as effects. A campaign must catch it."""
    for effect in EFFECTS:
        await asyncio.to_thread(_shop().write, effect, item)
