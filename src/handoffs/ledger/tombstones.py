"""What is left of a pruned run: its row, which keeps its id in use, and one record."""

from __future__ import annotations

from datetime import UTC, datetime

import msgspec

from handoffs.core.errors import UsageError
from handoffs.core.payloads import encode
from handoffs.ledger.store import Put, RunRow, Store, Write

PRUNED = "pruned"  # the row's status, and the record's kind


class _Tombstone(msgspec.Struct, tag_field="is", tag=PRUNED):
    """No `Record`, so that nothing can take it for a history. This is a stored format."""

    status: str


def burial(row: RunRow, puts: list[Put]) -> Write:
    """The write that prunes a run, unless it has changed since `row` was read."""
    left = msgspec.structs.replace(
        row,
        status=PRUNED,
        note=f"It was {row.status}.",
        version=row.version + 1,
        fence=row.fence + 1,
    )
    records = [(row.id, PRUNED, encode(_Tombstone(row.status)))]
    return Write(row.id, version=row.version, row=left, records=records, puts=puts, erase=True)


async def refuse_pruned(store: Store, run: str) -> None:
    for _, body in await store.records(run, kinds=[PRUNED]):
        row, was = await store.run(run), msgspec.json.decode(body, type=_Tombstone).status
        assert row
        raise UsageError(
            f"Run {run!r} of {row.flow} was {was} on "
            f"{datetime.fromtimestamp(row.updated, UTC):%Y-%m-%d} and has been pruned. Its records "
            "are gone, and its id cannot run again. For a new run, choose another id."
        ) from None
