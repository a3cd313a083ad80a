"""The commands that run and look. Their docstrings are the help pages."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from typing import Literal

from handoffs.cli import items, reports
from handoffs.cli.gates import gate_view, gates_lines
from handoffs.cli.grounds import Grounds
from handoffs.cli.options import COMMON, Common
from handoffs.cli.screen import Line
from handoffs.cli.session import COMPLETED, NOT_COMPLETED, Session, is_orphaned
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Status
from handoffs.ledger import views
from handoffs.ledger.views import View


def run(file: str, /, *args: str, id: str | None = None, common: Common = COMMON) -> int:
    """Start a run of a flow, or continue the run with that id.

    The flow's own arguments go after `--`, and `-- --help` lists them.

    Parameters
    ----------
    file
        FILE.py, or FILE.py:FLOW if it has several flows.
    args
        The flow's arguments.
    id
        A name for the run. The same command with the same id continues it.
    """
    from handoffs.cli import driving

    return driving.start(common.session(), file, id, list(args))


def resume(
    run: str, file: str | None = None, /, *, here: bool = False, common: Common = COMMON
) -> int:
    """Continue a run from where it stopped, in the folder where it began.

    Parameters
    ----------
    run
        The run's id.
    file
        The flow's file, if it has moved.
    here
        Work in the current folder instead, if the run's own has moved.
    """
    from handoffs.cli import driving

    session = common.session()
    return driving.drive(session, run, *driving.prepare(session, run, file, here))


async def cancel(run: str, /, *, by: str | None = None, common: Common = COMMON) -> int:
    """Stop a run and all of its steps, for good.

    Parameters
    ----------
    run
        The run's id.
    by
        Who cancels it, for the record. Without this: your user name.
    """
    session = common.session()
    async with session.open() as runtime:
        canceling = asyncio.create_task(runtime.cancel(run, by=by))
        if not (await asyncio.wait([canceling], timeout=2))[0]:
            session.err.say("Waiting for the process that owns the run to stop it.")
        await canceling
        outcome = views.outcome_view(await views.history_of(runtime.host.ledger, run))
    session.report(outcome, lambda: reports.outcome_lines(outcome))
    if outcome["status"] == "canceled":
        return COMPLETED
    session.err.say("It was not canceled: that outcome stands.")
    return NOT_COMPLETED


def runner(*files: str, once: bool = False, here: bool = False, common: Common = COMMON) -> int:
    """Continue answered and orphaned runs, until stopped.

    Parameters
    ----------
    files
        Continue only the flows in these files. Without any, each run's own file is loaded.
    once
        Exit when there is nothing left to continue.
    here
        Continue only the runs that began in the current folder.
    """
    from handoffs.cli.runner import serve

    return serve(common.session(), files, once, here)


async def runs(
    *,
    status: Status | Literal["running", "ready"] | None = None,
    limit: int | None = None,
    common: Common = COMMON,
) -> None:
    """List runs, newest first.

    Parameters
    ----------
    status
        Only runs with this status.
    limit
        At most this many. Without this: 50, or all with --json.
    """
    if limit is not None and not 0 < limit < 2**31:
        raise UsageError(f"--limit takes a number of runs from 1 up, not {limit}.")
    session, found = common.session(), []
    limit = limit or (None if common.json else 50)
    if session.has_ledger:
        async with session.open() as runtime:
            rows = await runtime.runs(*filter(None, [status]), limit=limit and limit + 1)
            found = [views.row_view(row, await is_orphaned(runtime, row)) for row in rows]
    _list(session, found[:limit], reports.runs_lines, "No runs.")
    if limit and len(found) > limit and not common.json:
        session.err.say(f"These are the newest {limit}. Raise --limit for more.")


async def show(run: str, /, *, all: bool = False, common: Common = COMMON) -> None:
    """Show one run as a tree of its steps.

    Parameters
    ----------
    run
        The run's id.
    all
        Do not fold the completed steps of a large fan-out.
    """
    session = common.session()
    async with session.open() as runtime:
        row = await runtime.host.desk.row(run)
        history = await views.history_of(runtime.host.ledger, run)
        folding = None if all or common.json else views.Folding()
        view = views.run_view(row, await is_orphaned(runtime, row), history, folding)
    if common.json:
        view["messages"] = views.messages_view(history)
    session.report(view, lambda: reports.run_lines(session, view, all))


async def why(id: str, /, *, all: bool = False, common: Common = COMMON) -> None:
    """Show what a result rests on: its claims, checks and facts.

    Parameters
    ----------
    id
        A run, an outcome's id (RUN/STEP), or a step as `handoffs show` prints it.
    all
        List every claim and fact, with values in full.
    """
    session = common.session()
    async with session.open() as runtime:
        view = views.grounds_view(*await views.find_step(runtime.host.ledger, id))
    session.report(view, lambda: Grounds(view, all).lines())


async def inbox(*, common: Common = COMMON) -> None:
    """List what waits for a person, oldest first."""
    session, found = common.session(), []
    if session.has_ledger:
        async with session.open() as runtime:
            found = [views.item_view(item) for item in await runtime.inbox()]

    def lines(found: list[View]) -> list[Line]:
        return list(items.waiting_lines(session, found, all=True))[1:]

    _list(session, found, lines, "Nothing waits for a person.")


async def gates(*, common: Common = COMMON) -> None:
    """List the named gates, and the calls that hold them in any process."""
    session, found = common.session(), []
    if session.has_ledger:
        async with session.open() as runtime:
            found = [gate_view(gate) for gate in await runtime.gates()]
    _list(session, found, gates_lines, "No named gate has been used.")


def _list(
    session: Session, found: list[View], lines: Callable[[list[View]], Iterable[Line]], empty: str
) -> None:
    session.report(found, lambda: lines(found) if found else [Line(empty)])
    if not session.has_ledger:
        session.err.say((session.no_ledger, "dim"))
