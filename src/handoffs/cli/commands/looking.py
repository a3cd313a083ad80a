"""The commands that look and change nothing. Their docstrings are the help pages."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Annotated, Literal

import msgspec
from cyclopts import Parameter

from handoffs.cli import ids
from handoffs.cli.commands.options import COMMON, Common
from handoffs.cli.drawing import items, reports
from handoffs.cli.drawing.changes import changes_lines
from handoffs.cli.drawing.costs import cost_lines
from handoffs.cli.drawing.gates import gates_lines
from handoffs.cli.drawing.graphs import mermaid_lines, timeline_lines
from handoffs.cli.drawing.grounds import Grounds
from handoffs.cli.drawing.screen import Line
from handoffs.cli.session import Session
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Status
from handoffs.ledger import views
from handoffs.ledger.views import View
from handoffs.ledger.views.costs import costs_of
from handoffs.runtime.drivers import ACTIVE
from handoffs.runtime.host import Host


async def runs(
    *,
    status: Literal[Status, "running", "ready", "orphaned", "pruned"] | None = None,
    flow: Annotated[str, Parameter(metavar="NAME", show_default=False)] = "",
    search: Annotated[str, Parameter(metavar="TEXT", show_default=False)] = "",
    limit: int | None = None,
    common: Common = COMMON,
) -> None:
    """List runs, newest first.

    Parameters
    ----------
    status
        Only runs with this status.
    flow
        Only runs of this flow.
    search
        Only runs with this text in their id, flow or note.
    limit
        At most this many. Without this: 50, or all with --json.
    """
    if limit is not None and not 0 < limit < 2**31:
        raise UsageError(f"--limit takes a number of runs from 1 up, not {limit}.")
    session, found = common.session(), []
    limit = limit or (None if common.json else 50)
    if session.has_ledger:
        async with session.open() as runtime:
            found = await _runs(runtime.host, status, limit and limit + 1, flow, search)
    empty = "No run fits." if status or flow or search else "No runs."
    _list(session, found[:limit], reports.runs_lines, empty)
    if common.json:
        return
    if limit and len(found) > limit:
        session.err.say(f"These are the newest {limit}. Raise --limit for more.")
    if not found and (place := session.bridge_ledger):
        session.err.show([Session(str(place)).hint("The bridge's calls", "runs")])


async def _runs(
    host: Host, status: str | None, limit: int | None, flow: str, text: str
) -> list[View]:
    store = host.ledger.store
    if status == "orphaned":  # which no row says of itself
        rows = await store.runs(ACTIVE, flow=flow, text=text)
        return [views.row_view(row, True) for row in rows if await host.is_orphaned(row)]
    rows = await store.runs([status] if status else [], limit, flow=flow, text=text)
    return [views.row_view(row, await host.is_orphaned(row)) for row in rows]


async def show(
    run: str,
    /,
    *,
    timeline: bool = False,
    mermaid: bool = False,
    diffs: bool = False,
    costs: bool = False,
    all: bool = False,
    common: Common = COMMON,
) -> None:
    """Show one run: as a tree of its steps, unless an option names another view.

    Parameters
    ----------
    run
        The run's id, or that of a request or a sent effect in it.
    timeline
        When each step ran.
    mermaid
        The causal graph, as a Mermaid flowchart.
    diffs
        Each version of its shared states and artifacts.
    costs
        Tokens and money, by worker, model and round.
    all
        Fold nothing and cut nothing short.
    """
    if timeline + mermaid + diffs + costs > 1:
        raise UsageError("Give only one of --timeline, --mermaid, --diffs and --costs.")
    session, whole = common.session(), all or common.json
    async with session.open(run) as runtime:
        if origin := await ids.origin(runtime, run):
            run, _ = origin
        row = await runtime.host.desk.row(run)
        history = await views.history_of(runtime.host.ledger, run)
        orphaned = await runtime.host.is_orphaned(row)
    if timeline:
        view = views.timeline_view(history, views.Outline(history, whole=whole), time.time())
        session.report(view, lambda: timeline_lines(view))
    elif mermaid:
        view = views.graph_view(history, views.Outline(history, whole=whole))
        session.report(view, lambda: mermaid_lines(view))
    elif diffs:
        view = views.changes_view(history, None if whole else views.LATEST_VERSIONS)
        session.report(view, lambda: changes_lines(view))
    elif costs:
        spent = costs_of(history)
        session.report(msgspec.to_builtins(spent), lambda: list(cost_lines(spent))[1:])
    else:
        view = views.run_view(row, orphaned, history, None if whole else views.Folding())
        if common.json:
            view["messages"] = views.messages_view(history)
        session.report(view, lambda: reports.run_lines(session, view, all))


async def why(id: str, /, *, all: bool = False, common: Common = COMMON) -> None:
    """Show what a result rests on, down to its facts, and what used it.

    Parameters
    ----------
    id
        A run, an outcome's id (RUN/STEP), a step as `handoffs show` prints it, a request, or an
        effect that was sent.
    all
        List every claim and fact, with values in full.
    """
    session = common.session()
    async with session.open(id) as runtime:
        if origin := await ids.origin(runtime, id):
            id = "/".join(origin)
        view = views.grounds_view(*await views.find_step(runtime.host.ledger, id))
    session.report(view, lambda: Grounds(view, all).lines())


async def inbox(*, common: Common = COMMON) -> None:
    """List what waits for a person, oldest first."""
    session = common.session()
    waiting = await session.bridge_inbox()
    if session.has_ledger:
        async with session.open() as runtime:
            waiting += await runtime.inbox()
    found = [views.item_view(item) for item in sorted(waiting, key=lambda item: item.asked_at)]

    def lines(found: list[View]) -> list[Line]:
        return list(items.waiting_lines(session, found, all=True))[1:]

    _list(session, found, lines, "Nothing waits for a person.")


async def gates(*, common: Common = COMMON) -> None:
    """List the named gates, and the calls that hold them in any process."""
    session, found = common.session(), []
    if session.has_ledger:
        async with session.open() as runtime:
            found = [views.gate_view(gate) for gate in await runtime.gates()]
    _list(session, found, gates_lines, "No named gate has been used.")


def _list(
    session: Session, found: list[View], lines: Callable[[list[View]], Iterable[Line]], empty: str
) -> None:
    session.report(found, lambda: lines(found) if found else [Line(empty)])
    if not (found or session.has_ledger):
        session.err.say((session.no_ledger, "dim"))
