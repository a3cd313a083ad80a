"""Going through a ledger's runs without holding them all in memory."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection

from handoffs.ledger.store import RunRow, Store

_PAGE_RUNS = 500


async def each_run(
    store: Store, statuses: Collection[str] = (), flow: str = ""
) -> AsyncIterator[RunRow]:
    """The runs that pass each filter that is not empty, newest first."""
    before = ""
    while page := await store.runs(statuses, _PAGE_RUNS, flow=flow, before=before):
        for row in page:
            yield row
        before = page[-1].id
        await asyncio.sleep(0)  # lets Ctrl-C in, as a quick store never suspends
