"""The SQLite store: one private file, in WAL mode with full sync."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import sqlite3
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from handoffs.core.errors import LedgerError
from handoffs.ledger import migrations
from handoffs.ledger.checkpoints import Log
from handoffs.ledger.pins import Pin
from handoffs.ledger.store import TABLES, Cell, Part, Put, RunRow, Verdict, Write, refusal

T = TypeVar("T")

LOCK_WAIT_S = 15.0
# Handing work to a thread costs about as much as a sync on a fast disk. While syncs stay under
# this, the event loop does the work itself; a slow disk or a held lock never blocks it.
QUICK_SYNC_S = 0.002
QUICK_REWRITE_BYTES = 50_000_000
_CROWD = 12  # writes in one commit
_WATCH_S = 0.025
_PART_ROWS = 2000
_PART_BYTES = 2**21

_RUN = "SELECT id, flow, status, version, fence, owner, created, updated, note FROM runs"
_CELL = "SELECT space, key, body, run, open, version FROM cells"
_IN_LIST = "IN (SELECT value FROM json_each(?))"
_SAVE_RUN = """
    INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL) ON CONFLICT (id) DO UPDATE SET
    status = excluded.status, version = excluded.version, fence = excluded.fence,
    owner = excluded.owner, updated = excluded.updated, note = excluded.note"""
_SAVE_CELL = """
    INSERT INTO cells VALUES (?, ?, ?, ?, ?, 1) ON CONFLICT (space, key) DO UPDATE SET
    body = excluded.body, run = excluded.run, open = excluded.open, version = version + 1"""
_ERASE_BLOBS = """
    DELETE FROM blobs WHERE hash IN (SELECT hash FROM uses WHERE run = :run)
    AND NOT EXISTS (SELECT 1 FROM uses WHERE hash = blobs.hash AND run != :run)"""
_USED_BYTES = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_HAS_TEXT = " OR ".join(f"{name} LIKE ? ESCAPE '!'" for name in ("id", "flow", "note"))
_LONGEST_TEXT = 10_000  # far more than an id or a note holds, and a pattern that SQLite takes

_DAMAGED = (
    "is damaged, or is not a ledger. It was left as it is. Restore a backup, or choose another "
    "path with --ledger or HANDOFFS_LEDGER."
)
_FORBIDDEN = "cannot be opened for writing. Check its folder's permissions, or use --ledger."
_PROBLEMS = {
    sqlite3.SQLITE_BUSY: "is locked by another program. Close that program, then try again.",
    sqlite3.SQLITE_FULL: "is on a full disk. Free some space, then resume the run.",
    sqlite3.SQLITE_IOERR: "could not be read or written; its disk may be full or failing. "
    "Check the disk, then resume the run.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_CANTOPEN: _FORBIDDEN,
    sqlite3.SQLITE_READONLY: _FORBIDDEN,
}


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _as_list(values: Collection[str]) -> str:
    return msgspec.json.encode(list(values)).decode()


def _next_rows(cursor: sqlite3.Cursor) -> list[Any]:
    rows, size = [], 0
    for row in cursor:
        rows.append(row)
        size += sum(len(each) for each in row if type(each) is bytes)
        if size >= _PART_BYTES or len(rows) == _PART_ROWS:
            break
    return rows


def _connect(location: str) -> sqlite3.Connection:
    return sqlite3.connect(location, timeout=0, isolation_level=None, check_same_thread=False)


class SqliteStore:
    key: bytes

    def __init__(self, location: str) -> None:
        self.location = location
        self._db = _connect(location)
        self._log = Log(self._db, location)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="handoffs-ledger")
        self._on_thread = 0
        self._sync_s = 0.0
        self._pin: Pin | None = None

    @classmethod
    async def open(cls, path: Path) -> Self:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Only a new file is touched: closing any handle on an open database drops its locks.
            # SQLite gives its side files the permissions of this one.
            with contextlib.suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
            store = cls(str(path))
            store._pin = pin = Pin(path)
        except (OSError, sqlite3.Error) as error:
            raise LedgerError(f"The ledger {path} {_FORBIDDEN} ({error})") from error
        try:
            await store._do(store.prepare)
            pin.hold()
        except BaseException:
            await store.close()
            raise
        return store

    def prepare(self) -> None:
        db = self._db
        outdated = migrations.pending(db, self.location)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync stops at the drive's cache
        db.execute("PRAGMA secure_delete = ON")
        self._log.prepare()
        if outdated:
            with self._transaction():
                migrations.migrate(db, self.location)
        self.key, _ = self._key_and_seal()

    async def commit(self, writes: Sequence[Write]) -> list[Verdict]:
        verdicts = await self._do(self._commit, writes)
        if not self._on_thread and self._db.in_transaction:
            await self._do(self._finish, quick=False)
        return verdicts

    async def run(self, id: str) -> RunRow | None:
        rows = await self._select(f"{_RUN} WHERE id = ?", id)
        return RunRow(*rows[0]) if rows else None

    async def runs(
        self,
        statuses: Collection[str] = (),
        limit: int | None = None,
        *,
        flow: str = "",
        text: str = "",
        before: str = "",
    ) -> list[RunRow]:
        if "\0" in text or len(text) > _LONGEST_TEXT:  # a pattern would end at the NUL
            return []
        filters = {
            f"status IN ({', '.join('?' * len(statuses))})": [*statuses],
            "flow = ?": [flow],
            f"({_HAS_TEXT})": [text and "%" + re.sub("([%_!])", r"!\1", text) + "%"] * 3,
            "position < (SELECT position FROM runs WHERE id = ?)": [before],
        }
        given = {test: values for test, values in filters.items() if any(values)}
        # One index on both would cost every change of status a page. Most runs complete, so for
        # any other status its index is the shorter one.
        by_status = statuses and not (flow and "completed" in statuses)
        index = "status" if by_status else "flow" if flow else ""
        rows = await self._select(
            f"{_RUN} {index and f'INDEXED BY runs_by_{index}'} WHERE {' AND '.join(given) or 1} "
            "ORDER BY position DESC LIMIT ?",
            *(value for values in given.values() for value in values),
            -1 if limit is None else limit,
        )
        return [RunRow(*row) for row in rows]

    async def records(
        self, run: str, after: int = 0, kinds: Collection[str] = ()
    ) -> list[tuple[int, bytes]]:
        only = f"AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
        query = f"SELECT position, body FROM records WHERE run = ? AND position > ? {only}"
        return await self._select(f"{query} ORDER BY position", run, after, *kinds)

    async def blobs(self, hashes: Collection[str]) -> dict[str, bytes]:
        query = f"SELECT hash, body FROM blobs WHERE hash {_IN_LIST}"
        return dict(await self._select(query, _as_list(hashes)))

    async def cell(self, space: str, key: str) -> Cell | None:
        rows = await self._select(f"{_CELL} WHERE space = ? AND key = ?", space, key)
        return Cell(*rows[0]) if rows else None

    async def open_cells(self, space: str) -> list[Cell]:
        query = f"{_CELL} INDEXED BY open_cells WHERE space = ? AND open ORDER BY rowid"
        return [Cell(*row) for row in await self._select(query, space)]

    async def now(self) -> float | None:
        return None

    async def changed(self, seen: int | None, timeout_s: float) -> int:
        clock = asyncio.get_running_loop().time
        deadline = clock() + timeout_s
        while True:
            # The first counts other connections' commits, and the second this one's rows.
            query = "SELECT data_version + total_changes() FROM pragma_data_version"
            mark: int = (await self._select(query))[0][0]
            if mark != seen or clock() >= deadline:
                return mark
            await asyncio.sleep(min(_WATCH_S, deadline - clock()))

    async def scrub(self, shrink: bool = False) -> bool:
        # Deleting zeroes a row, but not the copy that stayed behind if it once moved between pages.
        ((used_bytes,),) = await self._select(_USED_BYTES)
        if shrink := shrink or used_bytes <= QUICK_REWRITE_BYTES:
            await self._select("VACUUM")
        await self._do(self._log.empty)
        return shrink

    async def sealed(self) -> str:
        return (await self._do(self._key_and_seal))[1]

    async def seal(self, seal: str, expect: str) -> bool:
        return await self._do(self._if_sealed, expect, lambda: self._set("seal", seal))

    async def dump(self) -> AsyncGenerator[Part, None]:
        # A connection of its own keeps one snapshot, whatever this store commits meanwhile.
        with contextlib.closing(await self._do(_connect, self.location)) as db:
            db.execute("BEGIN")
            for table, columns in TABLES.items():
                order = "" if table == "uses" else "ORDER BY rowid"
                query = f"SELECT {', '.join(columns)} FROM {table} {order}"
                cursor = await self._do(db.execute, query)
                while rows := await self._do(_next_rows, cursor):
                    if table == "cells":
                        rows = [(*row[:4], bool(row[4]), row[5]) for row in rows]
                    yield table, rows

    async def load(self, seal: str, key: bytes, parts: AsyncIterable[Part]) -> None:
        async def change(work: Callable[..., object], *arguments: Any) -> None:
            if not await self._do(self._if_sealed, seal, lambda: work(*arguments)):
                raise refusal(self.location, await self.sealed())

        for table in TABLES:
            await change(self._db.execute, f"DELETE FROM {table}")
        await change(self._set, "key", key)
        self.key = key
        async for table, rows in parts:
            columns, marks = ", ".join(TABLES[table]), ", ".join("?" * len(TABLES[table]))
            insert = f"INSERT INTO {table} ({columns}) VALUES ({marks})"
            await change(self._db.executemany, insert, rows)

    async def close(self) -> None:
        await self._do(self._close)
        self._thread.shutdown(wait=False)

    def _close(self) -> None:
        self._db.close()
        if pin := self._pin:
            self._pin = None
            pin.release()

    async def _select(self, query: str, *parameters: Any) -> list[Any]:
        return await self._do(lambda: self._db.execute(query, parameters).fetchall())

    async def _do(self, work: Callable[..., T], *arguments: Any, quick: bool = True) -> T:
        try:
            if quick and not self._on_thread and self._sync_s < QUICK_SYNC_S:
                try:
                    return work(*arguments)
                except sqlite3.Error as error:
                    if _code(error) != sqlite3.SQLITE_BUSY:
                        raise
            self._on_thread += 1
            job = asyncio.wrap_future(self._thread.submit(self._when_unlocked, work, arguments))
            job.add_done_callback(self._thread_is_done)
            return await asyncio.shield(job)
        except sqlite3.Error as error:
            problem = _PROBLEMS.get(_code(error), f"failed: {error}.")
            raise LedgerError(f"The ledger {self.location} {problem}") from error

    def _thread_is_done(self, job: asyncio.Future[Any]) -> None:
        self._on_thread -= 1

    def _when_unlocked(self, work: Callable[..., T], arguments: Sequence[Any]) -> T:
        # SQLite's own wait backs off to 100 ms, which lets one busy process starve the others.
        deadline = time.monotonic() + LOCK_WAIT_S
        while True:
            try:
                return work(*arguments)
            except sqlite3.Error as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.001)

    @contextlib.contextmanager
    def _transaction(self, left_open: bool = False) -> Iterator[None]:
        self._log.keep_short()
        self._db.execute("BEGIN IMMEDIATE")
        try:
            yield
        except BaseException:
            self._db.rollback()
            raise
        if not left_open:
            began = time.perf_counter()
            self._finish()
            # Capped, so that one slow commit among quick ones does not move the work.
            took = min(time.perf_counter() - began, 4 * QUICK_SYNC_S)
            self._sync_s += (took - self._sync_s) / 8

    def _finish(self) -> None:
        try:
            self._db.execute("COMMIT")
        finally:
            self._db.rollback()

    def _key_and_seal(self) -> tuple[bytes, str]:
        settings = dict(self._db.execute("SELECT name, value FROM settings"))
        try:
            return settings["key"], settings["seal"]
        except KeyError:
            raise LedgerError(f"The ledger {self.location} {_DAMAGED}") from None

    def _set(self, name: str, value: bytes | str) -> None:
        self._db.execute("UPDATE settings SET value = ? WHERE name = ?", (value, name))

    def _if_sealed(self, seal: str, work: Callable[[], object]) -> bool:
        with self._transaction():
            if holds := self._key_and_seal()[1] == seal:
                work()
        return holds

    def _commit(self, writes: Sequence[Write]) -> list[Verdict]:
        db = self._db
        verdicts: list[Verdict] = []
        # For a crowd, the loop has better things to do than to wait for the disk.
        with self._transaction(left_open=len(writes) >= _CROWD and not self._on_thread):
            key, seal = self._key_and_seal()
            if seal or key != self.key:
                raise refusal(self.location, seal)
            for write in writes:
                verdicts.append(verdict := self._judge(write))
                if verdict != "ok":
                    continue
                if write.erase:
                    self._erase(write)
                elif write.records:
                    db.executemany("INSERT INTO records VALUES (NULL, ?, ?, ?)", write.records)
                if write.row:
                    db.execute(_SAVE_RUN, msgspec.structs.astuple(write.row))
                for put in write.puts:
                    self._put(put.cell)
                if write.blobs:
                    db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", write.blobs.items())
                    uses = [(write.run, each) for each in write.blobs]
                    db.executemany("INSERT OR IGNORE INTO uses VALUES (?, ?)", uses)
        return verdicts

    def _erase(self, write: Write) -> None:
        db, run = self._db, {"run": write.run}
        self._sync_s = 0.0  # such commits are slow by their size, which says nothing of the disk
        # The new records go in first, or SQLite would give them the positions of erased ones.
        (last,) = db.execute("SELECT max(position) FROM records").fetchone()
        db.executemany("INSERT INTO records VALUES (NULL, ?, ?, ?)", write.records)
        db.execute("DELETE FROM records WHERE run = ? AND position <= ?", (write.run, last))
        db.execute(_ERASE_BLOBS, run)
        db.execute("DELETE FROM uses WHERE run = :run", run)

    def _judge(self, write: Write) -> Verdict:
        if write.fence is not None or write.version is not None:
            query = "SELECT fence, version FROM runs WHERE id = ?"
            fence, version = self._db.execute(query, (write.run,)).fetchone() or (0, 0)
            if write.fence is not None and write.fence != fence:
                return "fenced"
            if write.version is not None and write.version != version:
                return "conflict"
        return "ok" if all(map(self._is_as_expected, write.puts)) else "conflict"

    def _is_as_expected(self, put: Put) -> bool:
        if put.expect is None:
            return True
        query = "SELECT version FROM cells WHERE space = ? AND key = ?"
        (version,) = self._db.execute(query, (put.cell.space, put.cell.key)).fetchone() or (0,)
        return bool(version == put.expect)

    def _put(self, cell: Cell) -> None:
        if cell.body:
            self._db.execute(_SAVE_CELL, (cell.space, cell.key, cell.body, cell.run, cell.open))
        else:
            query = "DELETE FROM cells WHERE space = ? AND key = ?"
            self._db.execute(query, (cell.space, cell.key))
