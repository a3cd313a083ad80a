"""Reports print the ids of runs, requests and effects. People give one in place of another."""

from __future__ import annotations

from handoffs.core.errors import UsageError
from handoffs.runtime.effects import book
from handoffs.runtime.inbox import SPACE as INBOX
from handoffs.runtime.runtime import Runtime

_LISTED = 5


async def origin(runtime: Runtime, id: str) -> tuple[str, str] | None:
    """The run and the step that made this request, or sent this effect."""
    host = runtime.host
    if await host.ledger.store.run(id):
        return None
    if await host.ledger.store.cell(INBOX, id):
        item, _ = await host.desk.item(id)
        return item.run, item.step
    delivery = await book.load(host.ledger, id)
    return (delivery.effect.run, delivery.effect.step) if delivery else None


async def refuse_a_run(runtime: Runtime, id: str) -> None:
    """A decision names its request: what a run waits for can change after it was looked at."""
    store = runtime.host.ledger.store
    if await store.cell(INBOX, id) or not await store.run(id):
        return
    waiting = [item for item in await runtime.inbox() if item.run == id]
    if not waiting:
        raise UsageError(f"{id!r} is a run, and nothing in it waits for a person.")
    lines = [f"{id!r} is a run. Give the id of a request, as `handoffs inbox` shows it:"]
    lines += (f"{item.id}  {item.action or item.kind}" for item in waiting[:_LISTED])
    if len(waiting) > _LISTED:
        lines.append(f"and {len(waiting) - _LISTED} more")
    raise UsageError("\n".join(lines))
