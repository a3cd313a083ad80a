"""Pruning: erasing what old runs recorded, and keeping what stops them from writing again."""

from __future__ import annotations

import re
from collections import Counter

import msgspec

from handoffs.core.payloads import decode, encode
from handoffs.ledger.ledger import Ledger
from handoffs.ledger.paging import each_run
from handoffs.ledger.records import Asked, Moved, Opened, Record, decode_record, payloads
from handoffs.ledger.store import Cell, Put, RunRow, Write
from handoffs.ledger.tombstones import PRUNED, burial
from handoffs.runtime import inbox, queues
from handoffs.runtime.desk import UNSETTLED
from handoffs.runtime.effects import book
from handoffs.runtime.effects.book import Delivery
from handoffs.runtime.replay import REOPENABLE

_ENDED = ("completed", "partial", "rejected", "canceled", "failed", "stale")
# Other writers wait while a batch commits. A blob counts as many rows, since it may be large.
_BATCH_ROWS = 1000
_BLOB_ROWS = 100
_ARTIFACT_OF = re.compile(rb'"id":"artifact:[0-9a-f]{16}","run":("(?:[^"\\]|\\.)*")')


class _Spared(Exception):
    def __init__(self, why: str) -> None:
        self.why = why


class Pruning:
    """One pass over the runs that last changed before `cutoff`, a Unix time."""

    def __init__(self, ledger: Ledger, cutoff: float, dry_run: bool = False) -> None:
        self._ledger, self._store = ledger, ledger.store
        self._cutoff, self._dry_run = cutoff, dry_run
        self._needed_runs: set[str] = set()
        self._needed_effects: set[str] = set()
        self.pruned: Counter[str] = Counter()  # by status
        self.spared: Counter[str] = Counter()  # by why: unsettled, needed, changed or damaged

    async def go(self) -> None:
        async for row in each_run(self._store, {*UNSETTLED, *REOPENABLE}):
            if row.status in UNSETTLED or not self._is_old(row):
                await self._note_needs(row.id)
                if self._is_old(row):
                    self.spared["unsettled"] += 1
        batch: list[tuple[RunRow, Write]] = []
        weight = 0
        async for row in each_run(self._store, _ENDED):
            if not self._is_old(row):
                continue
            try:
                records = await self._records(row.id)
                batch.append((row, burial(row, await self._changes(row.id, records))))
            except _Spared as spared:
                self.spared[spared.why] += 1
                continue
            weight += len(records) + _BLOB_ROWS * len(_blobs_of(records))
            if weight >= _BATCH_ROWS:
                await self._commit(batch)
                batch, weight = [], 0
        await self._commit(batch)

    def _is_old(self, row: RunRow) -> bool:
        return row.updated < self._cutoff

    async def _records(self, run: str) -> list[Record]:
        try:
            return [decode_record(body) for _, body in await self._store.records(run)]
        except ValueError:
            row = await self._store.run(run)
            raise _Spared("changed" if row and row.status == PRUNED else "damaged") from None

    async def _note_needs(self, run: str) -> None:
        """A run that can go on may yet ask for the results it reused, or open its artifacts."""
        try:
            records = await self._records(run)
        except _Spared:
            return  # it cannot go on
        self._needed_effects |= _effects_of(records)
        self._note_artifacts(encode(records))
        for each in _blobs_of(records):
            for body in (await self._store.blobs([each])).values():
                self._note_artifacts(body)

    def _note_artifacts(self, json: bytes) -> None:
        self._needed_runs.update(map(decode, _ARTIFACT_OF.findall(json)))

    async def _changes(self, run: str, records: list[Record]) -> list[Put]:
        """What becomes of a run's inbox items and effects. Each holds only if it is as read."""
        if run in self._needed_runs:
            raise _Spared("needed")
        # What a step on a queue was told stays behind if it never came back.
        queued = (each for each in records if isinstance(each, Opened) and each.start.queue)
        puts = [Put(queues.visit_cell(run, each.step)) for each in queued]
        for id in {each.item.id for each in records if isinstance(each, Asked)}:
            if item := await self._store.cell(inbox.SPACE, id):
                if item.open:
                    raise _Spared("unsettled")
                puts.append(Put(Cell(inbox.SPACE, id, b""), item.version))
        for id in _effects_of(records):
            delivery = await book.load(self._ledger, id)
            if delivery and (put := await self._change_of(run, delivery)):
                puts.append(put)
        return puts

    async def _change_of(self, run: str, delivery: Delivery) -> Put | None:
        effect = delivery.effect
        if effect.lowers:
            raise _Spared("unsettled")
        if effect.run != run:
            # It goes with the run that sent it. If that has gone, a read-back may have refilled it.
            sender = await self._store.run(effect.run)
            if not sender or sender.status != PRUNED or _tombstone(delivery) == delivery:
                return None
        if effect.id in self._needed_effects:
            raise _Spared("needed")
        if effect.key is None:  # only its own run could ask for it again
            return Put(Cell(book.EFFECTS, effect.id, b""), effect.version)
        return _tombstone(delivery, effect.version + 1).put()

    async def _commit(self, batch: list[tuple[RunRow, Write]]) -> None:
        writes = [] if self._dry_run else [write for _, write in batch]
        verdicts = await self._store.commit(writes) if writes else ["ok"] * len(batch)
        for (row, _), verdict in zip(batch, verdicts, strict=True):
            if verdict == "ok":
                self.pruned[row.status] += 1
            else:
                self.spared["changed"] += 1


def _effects_of(records: list[Record]) -> set[str]:
    return {each.effect.id for each in records if isinstance(each, Moved)}


def _blobs_of(records: list[Record]) -> set[str]:
    return {each.ref for record in records for each in payloads(record) if each.ref}


def _tombstone(delivery: Delivery, version: int = 0) -> Delivery:
    """A keyed effect with its state and the digest of its call, but no arguments, key or result."""
    effect, result = delivery.effect, delivery.result
    bare = msgspec.structs.replace(
        effect, action=f"{effect.name}(…)", key="", by=None, version=version or effect.version
    )
    return msgspec.structs.replace(
        delivery,
        effect=bare,
        result=result if result and bytes(result.json) == b"null" else None,
        problem="The run that sent it has been pruned.",
    )
