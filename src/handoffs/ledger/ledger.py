"""Writing and reading records. Writers that arrive together share one commit."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable, Collection
from typing import TypeAlias

import msgspec

from handoffs.core.errors import LedgerError
from handoffs.core.payloads import digest, encode
from handoffs.ledger.records import Record, decode_record, payloads
from handoffs.ledger.store import Store, Verdict, Write
from handoffs.ledger.tombstones import refuse_pruned

LARGE_BYTES = 2048

Listener: TypeAlias = Callable[[Verdict | LedgerError], None]


def add_record(write: Write, record: Record) -> None:
    """Put a record in a write. A large value goes beside it, to be stored once by its hash."""
    body = encode(record)
    if len(body) > LARGE_BYTES:
        large = [(each, each.json) for each in payloads(record) if len(each.json) > LARGE_BYTES]
        for payload, json in large:
            content = bytes(json)
            payload.json, payload.ref = msgspec.Raw(b"null"), digest(content, 32)
            write.blobs[payload.ref] = content
        body = encode(record)
        for payload, json in large:
            payload.json = json
    write.records.append((write.run, str(record.__struct_config__.tag), body))


class Ledger:
    """Commits writes in the order they were submitted."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.batch: list[Write] = []  # replaced as its commit begins; until then a write may grow
        self._listeners: list[Listener] = []
        self._loop = asyncio.get_running_loop()
        self._committer: asyncio.Task[None] | None = None
        self._closed = False

    def submit(self, write: Write, listener: Listener, within_s: float = 0.0) -> None:
        """With `within_s` it may wait that long to share the commit of a later write."""
        if self._closed:
            closed = LedgerError(f"The ledger {self.store.location} is closed. Open a Runtime.")
            self._loop.call_soon(listener, closed)
            return
        self.batch.append(write)
        self._listeners.append(listener)
        if not within_s:
            self._begin()
        elif len(self.batch) == 1:
            self._loop.call_later(within_s, self._begin)

    def _begin(self) -> None:
        if self._committer is None and self.batch:
            self._committer = asyncio.Task(
                self._commit_all(), loop=self._loop, context=contextvars.Context()
            )

    def commit(self, write: Write, within_s: float = 0.0) -> asyncio.Future[Verdict]:
        """Submit a write at once, and get its verdict when it is on disk."""
        future: asyncio.Future[Verdict] = self._loop.create_future()

        def listener(verdict: Verdict | LedgerError) -> None:
            if future.done():
                return
            if isinstance(verdict, LedgerError):
                future.set_exception(verdict)
            else:
                future.set_result(verdict)

        self.submit(write, listener, within_s)
        return future

    async def _commit_all(self) -> None:
        try:
            while self.batch:
                writes, listeners = self._take()
                verdicts: list[Verdict] | list[LedgerError]
                try:
                    verdicts = await self.store.commit(writes)
                except LedgerError as error:
                    # Later writes may rest on the failed ones, so they must not land either.
                    listeners += self._take()[1]
                    verdicts = [error] * len(listeners)
                for listener, verdict in zip(listeners, verdicts, strict=True):
                    listener(verdict)
        finally:
            self._committer = None

    def _take(self) -> tuple[list[Write], list[Listener]]:
        taken = self.batch, self._listeners
        self.batch, self._listeners = [], []
        return taken

    async def read(
        self, run: str, after: int = 0, kinds: Collection[str] = ()
    ) -> tuple[list[Record], int]:
        """A run's records past a position, with their large values, and the last position."""
        rows = await self.store.records(run, after, kinds)
        try:
            records: list[Record] = [decode_record(body) for _, body in rows]
            large = [each for record in records for each in payloads(record) if each.ref]
            blobs = await self.store.blobs({each.ref for each in large}) if large else {}
            for payload in large:
                payload.json = msgspec.Raw(blobs[payload.ref])
        except (ValueError, KeyError) as error:
            await refuse_pruned(self.store, run)
            raise self.damaged(run, str(error)) from error
        return records, rows[-1][0] if rows else after

    def damaged(self, run: str, detail: str) -> LedgerError:
        return LedgerError(
            f"The ledger {self.store.location} has a damaged record in run {run!r} ({detail}). "
            "It was left as it is. Restore a backup; other runs may still work."
        )

    async def close(self) -> None:
        self._closed = True
        self._begin()
        if self._committer:
            await asyncio.wait([self._committer])
        await self.store.close()
