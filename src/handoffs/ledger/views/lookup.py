"""Finding the run or the step that a person names."""

from __future__ import annotations

import re

from handoffs.core.errors import UsageError
from handoffs.ledger.history import History, StepLog
from handoffs.ledger.ledger import Ledger

# Steps have no index of their own, so a prefix with no run is looked for in this many runs.
_RUNS_SEARCHED = 1000
_MATCHES_LISTED = 5
_PREFIX = re.compile(r"[0-9a-f]{4,}")


async def history_of(ledger: Ledger, run: str) -> History:
    return await History(run).catch_up(ledger)


async def find_step(ledger: Ledger, id: str) -> tuple[History, StepLog]:
    """What `id` names: a run, RUN/STEP or STEP, where STEP may be any unambiguous prefix."""
    store = ledger.store
    if await store.run(id):
        return (history := await history_of(ledger, id)), history.root
    run, _, prefix = id.rpartition("/")
    runs = []
    if run and prefix and await store.run(run):
        runs = [run]
    elif _PREFIX.fullmatch(id):
        mark = f'"step":"{id}'.encode()
        for row in await store.runs(limit=_RUNS_SEARCHED):
            if len(runs) > _MATCHES_LISTED:
                break
            if any(mark in body for _, body in await store.records(row.id)):
                runs.append(row.id)
    histories = [await history_of(ledger, each) for each in runs]
    found = [
        (h, step) for h in histories for key, step in h.steps.items() if key.startswith(prefix)
    ]
    if len(found) == 1:
        return found[0]
    if found:
        ids = ", ".join(f"{history.run}/{step.id}" for history, step in found[:_MATCHES_LISTED])
        more = " and more" if len(found) > _MATCHES_LISTED else ""
        raise UsageError(f"{id!r} could be {ids}{more}. Give one of them in full.")
    if run and runs:
        raise UsageError(f"Run {run!r} has no step {prefix!r}. `handoffs show` lists its steps.")
    raise UsageError(
        f"The ledger {store.location} has no run or step {id!r}. Give a run or RUN/STEP; "
        "list the runs with `handoffs runs`."
    )
