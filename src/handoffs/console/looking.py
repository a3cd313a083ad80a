"""What the page reads about runs and gates."""

from __future__ import annotations

import asyncio
import time

import msgspec
from aiohttp import web

from handoffs.console.ledgers import LEDGERS, shown_for
from handoffs.console.requests import number_in
from handoffs.core.errors import UsageError
from handoffs.ledger import views
from handoffs.ledger.history import History
from handoffs.ledger.views import View
from handoffs.ledger.views.costs import costs_of

_PAGE = 50
_LISTED = 20
# Not every change ends a wait, and a process can die with no word, so the page looks again anyway.
_WAIT_S = 1.5


async def news(request: web.Request) -> View:
    """With `seen`, the `mark` of an earlier answer, this waits a moment for a change."""
    shown, seen, mark = shown_for(request), number_in(request, "seen"), 0
    if shown.exists:
        store = (await shown.runtime()).host.ledger.store
        mark = await store.changed(seen, _WAIT_S)
    elif seen is not None:
        await asyncio.sleep(_WAIT_S)
    ledgers = []
    for name, each in request.app[LEDGERS].items():
        if each.exists:
            store = (await each.runtime()).host.ledger.store
            waiting = len(await each.waiting())
            ledgers.append({"name": name, "location": store.location, "waiting": waiting})
    return {"mark": str(mark), "ledgers": ledgers}


async def runs(request: web.Request) -> View:
    shown, query = shown_for(request), request.query
    if not shown.exists:
        return {"runs": [], "has_more": False}
    filters = {name: query.get(name, "") for name in ("flow", "text", "before")}
    host = (await shown.runtime()).host
    rows = await host.ledger.store.runs(query.getall("status", []), _PAGE + 1, **filters)
    listed = [await shown.standing_of(row) for row in rows[:_PAGE]]
    return {"runs": listed, "has_more": len(rows) > _PAGE}


async def run(request: web.Request) -> View:
    """`position` grows with the run's records, so the page knows when to read its other views."""
    standing = await shown_for(request).standing(request.query.get("run", ""))
    history = await _history(request)
    root, waiting = views.step_view(history, history.root), history.open_items()
    return standing | {
        "position": history.position,
        "where": history.root.start.where,
        "steps": len(history.steps),
        **{name: root.get(name) for name in ("reason", "usage", "seconds")},
        "waiting": len(waiting),
        "items": [views.item_brief(item) for item in waiting[:3]],
    }


async def _history(request: web.Request) -> History:
    return await shown_for(request).history(request.query.get("run", ""))


async def graph(request: web.Request) -> View:
    history = await _history(request)
    return views.graph_view(history, views.Outline(history, request.query.getall("move", [])))


async def timeline(request: web.Request) -> View:
    history = await _history(request)
    outline = views.Outline(history, request.query.getall("move", []))
    return views.timeline_view(history, outline, time.time())


async def changes(request: web.Request) -> View:
    last = max(number_in(request, "last") or 0, views.LATEST_VERSIONS)
    return views.changes_view(await _history(request), last)


async def costs(request: web.Request) -> View:
    view: View = msgspec.to_builtins(costs_of(await _history(request)))
    return view


async def why(request: web.Request) -> View:
    history, id = await _history(request), request.query.get("step", "")
    if id not in history.steps:
        raise UsageError(f"Run {history.run!r} has no step {id!r}.")
    command = shown_for(request).place.command("why", f"{history.run}/{id}")
    return views.grounds_view(history, history.steps[id], _LISTED) | {"command": command}


async def gates(request: web.Request) -> View:
    shown = shown_for(request)
    found = await (await shown.runtime()).gates() if shown.exists else []
    return {"gates": [views.gate_view(gate) for gate in found]}
