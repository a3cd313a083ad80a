"""A whole ledger, from any store into any other: as a backup, or to move it for good."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import os
import tempfile
from collections.abc import AsyncGenerator
from pathlib import Path

import msgspec

from handoffs.core.errors import LedgerError, UsageError
from handoffs.ledger.files import sync_folder
from handoffs.ledger.sqlite import SqliteStore
from handoffs.ledger.store import TABLES, Part, Store, refusal

_LEAVING = "is being copied to "


class _Tally:
    """How many rows each table has, and a checksum of them in any order."""

    def __init__(self) -> None:
        self.rows, self.checksums = dict.fromkeys(TABLES, 0), dict.fromkeys(TABLES, 0)

    async def of(self, store: Store) -> AsyncGenerator[Part, None]:
        async with contextlib.aclosing(store.dump()) as parts:
            async for table, rows in parts:
                self.rows[table] += len(rows)
                for row in map(msgspec.msgpack.encode, rows):
                    self.checksums[table] += int.from_bytes(hashlib.blake2b(row).digest())
                yield table, rows
                await asyncio.sleep(0)  # lets Ctrl-C in, as a quick store never suspends


async def _transfer(source: Store, target: Store, seal: str) -> dict[str, int]:
    """Fill a target that has this seal, and read it back. Returns each table's count of rows."""
    sent, found = _Tally(), _Tally()
    async with contextlib.aclosing(sent.of(source)) as parts:
        await target.load(seal, source.key, parts)
    async for _ in found.of(target):
        pass
    if wrong := [table for table in TABLES if sent.checksums[table] != found.checksums[table]]:
        raise LedgerError(
            f"The {' and '.join(wrong)} in {target.location} are not what was written to it, so "
            "it was not put to use. Check its storage, then try again."
        )
    return sent.rows


async def back_up(source: Store, path: Path) -> dict[str, int]:
    """Write the ledger as of one moment to a new SQLite file, which appears only when whole."""
    try:
        # SQLite would apply a log that an earlier file of this name left behind.
        if os.path.lexists(path) or os.path.lexists(f"{path}-wal"):
            raise FileExistsError
        with tempfile.TemporaryDirectory(prefix="partial-backup-", dir=path.parent) as folder:
            target = await SqliteStore.open(draft := Path(folder, path.name))
            try:
                await target.seal(seal := "is a backup that was never finished. Delete it.", "")
                rows = await _transfer(source, target, seal)
                await target.seal("", seal)
                await target.scrub()  # leaves nothing in the log, where closing could lose it
            finally:
                await target.close()
            os.link(draft, path)  # unlike a rename, it fails if the name has been taken meanwhile
        sync_folder(path.parent)
    except FileExistsError:
        raise UsageError(
            f"{path} is taken, by a file or by its -wal. Nothing was changed. Choose another name."
        ) from None
    except OSError as error:
        problem = f"The backup {path} cannot be written ({error.strerror})."
        raise LedgerError(f"{problem} Choose another folder.") from error
    return rows


async def move(source: Store, target: Store) -> dict[str, int] | None:
    """Copy a ledger into an empty one, and seal it for good. None if that was done before.

    One of the two is sealed at every moment, so they never both send a run's effects. The target
    is sealed first and opened last, and only after the source says that it has moved there. Each
    attempt has seals of its own, so that one that has been overtaken can change nothing.
    """
    attempt = f"run `handoffs copy` again (attempt {os.urandom(4).hex()})."
    unfinished = f"holds an unfinished copy of {source.location}. To finish it, "
    leaving = f"{_LEAVING}{target.location}. If that has stopped, {attempt}"
    moved = f"has moved to {target.location}. Name that with --ledger or HANDOFFS_LEDGER."
    arriving, ours, theirs = unfinished + attempt, await source.sealed(), await target.sealed()
    if ours == moved and not theirs and target.key == source.key:
        return None
    if theirs and not theirs.startswith(unfinished):
        raise refusal(target.location, theirs)
    # What has moved may have been used since, unless its copy is still unfinished.
    if ours and not ours.startswith(_LEAVING) and not (ours == moved and theirs):
        raise refusal(source.location, ours)
    if theirs:
        await _reseal(target, arriving, theirs)
    else:
        await _seal_empty(target, arriving, source)
    try:
        if ours != moved:
            await _reseal(source, leaving, ours)
        rows = await _transfer(source, target, arriving)
        if ours != moved:
            await _reseal(source, moved, leaving)
    except BaseException:
        await source.seal("", leaving)
        raise
    await _reseal(target, "", arriving)
    return rows


async def _seal_empty(target: Store, seal: str, source: Store) -> None:
    # Look twice: a ledger in use must not be sealed even for a moment, and an empty one can
    # take a run until it is sealed.
    if target.key != source.key and not await target.runs(limit=1):
        await _reseal(target, seal, "")
        if not await target.runs(limit=1):
            return
        await target.seal("", seal)
    raise UsageError(
        f"The ledger {target.location} is in use, and was left as it is. Copy into an empty one."
    )


async def _reseal(store: Store, seal: str, expect: str) -> None:
    if not await store.seal(seal, expect):
        raise LedgerError(
            f"Another `handoffs copy` has taken over {store.location}. Let it end, then run this "
            "one again."
        )
