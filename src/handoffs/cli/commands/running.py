"""The commands that start, continue and stop runs. Their docstrings are the help pages."""

from __future__ import annotations

import asyncio
from typing import Annotated

from cyclopts import Parameter

from handoffs.cli.commands.options import COMMON, PLACING, Common, Placing
from handoffs.cli.drawing import reports
from handoffs.cli.session import COMPLETED, NOT_COMPLETED
from handoffs.core.errors import UsageError
from handoffs.ledger import views


def run(file: str, /, *args: str, id: str | None = None, common: Placing = PLACING) -> int:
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

    session = common.session()
    return session.attempt(lambda: driving.start(session, file, id, list(args)))


def resume(
    run: str,
    file: str | None = None,
    /,
    *,
    here: bool = False,
    replace_deps: bool = False,
    common: Placing = PLACING,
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
    replace_deps
        Go on with the file's `deps`, or its queue's, although the run was given others.
    """
    from handoffs.cli import driving

    session = common.session()

    def go_on() -> int:
        flow, deps = driving.prepare(session, run, file, here)
        return driving.drive(session, run, flow, deps, replace_deps=replace_deps)

    return session.attempt(go_on)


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
    async with session.open(run) as runtime:
        canceling = asyncio.create_task(runtime.cancel(run, by=by))
        if not (await asyncio.wait([canceling], timeout=2))[0]:
            session.err.say("Waiting for the process that owns the run to stop it.")
        await canceling
        history = await views.history_of(runtime.host.ledger, run)
    outcome = views.outcome_view(history)
    session.report(outcome, lambda: reports.outcome_lines(outcome))
    if outcome["status"] == "canceled":
        return COMPLETED
    if history.cancel and outcome["status"] == "unknown":
        session.err.say("It is canceled, and stays unknown until its writes are resolved.")
        return COMPLETED
    session.err.say("It was not canceled: that outcome stands.")
    return NOT_COMPLETED


def runner(
    *files: str,
    once: bool = False,
    here: bool = False,
    temporal: Annotated[str | None, Parameter(metavar="ADDRESS")] = None,
    queue: Annotated[list[str] | None, Parameter(metavar="NAME")] = None,
    slots: int | None = None,
    lease: Annotated[float | None, Parameter(metavar="SECONDS")] = None,
    common: Common = COMMON,
) -> int:
    """Continue answered and orphaned runs, or work for a queue, until stopped.

    Parameters
    ----------
    files
        Continue only the flows in these files. Without any, each run's own file is loaded.
    once
        Exit when there is nothing left to continue.
    here
        Continue only the runs that began in the current folder.
    temporal
        Take work from the queues of this Temporal server.
    queue
        A queue to work for, if it is not `handoffs`. Give it again for each other one.
    slots
        How many runs of each queue to hold at a time, and how many steps. Without this: 100.
    lease
        How long it keeps its work if it falls silent. Without this: 30.
    """
    if temporal is not None or queue:
        from handoffs.cli.serving import serve_queues

        if once or here or common.json:
            raise UsageError("A runner of queues takes none of --once, --here and --json.")
        return serve_queues(common.ledger, files, temporal, queue or [], slots, lease)
    if slots is not None or lease is not None:
        raise UsageError("--slots and --lease are for a runner of queues. Add --temporal ADDRESS.")
    from handoffs.cli.runner import serve

    return serve(common.session(), files, once, here)
