"""Taking a run to its outcome in this process, and reporting that outcome."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Iterator
from typing import Any

from handoffs.bridge.home import HOST_CONTINUES, RUN
from handoffs.cli import asking, folders
from handoffs.cli.drawing.items import command_lines, waiting_lines
from handoffs.cli.drawing.progress import Progress
from handoffs.cli.drawing.reports import outcome_lines
from handoffs.cli.drawing.screen import Line
from handoffs.cli.drawing.wording import in_full
from handoffs.cli.interrupts import until_interrupted
from handoffs.cli.loading import Flow, FlowFile, flow_of, split
from handoffs.cli.session import COMPLETED, NOT_COMPLETED, WAITING, Session
from handoffs.core.errors import LedgerError, UsageError
from handoffs.ledger.records import Start
from handoffs.ledger.store import RunRow
from handoffs.ledger.views import View, history_of, outcome_view
from handoffs.runtime.drivers import GOES_ON, Entry
from handoffs.runtime.replay import REOPENABLE
from handoffs.runtime.runtime import Runtime, run_id

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_Recorded = tuple[RunRow, Start]


def start(session: Session, spec: str, id: str | None, words: list[str]) -> int:
    from handoffs.cli.arguments import parse

    is_named, id = id is not None, run_id(id)
    session.locate()
    session.keep_stdout_for_json()
    anywhere = folders.absolute(spec)
    session.follow(files := [split(anywhere)[0]])
    recorded = _to_continue_here(session, id) if is_named else None
    has_moved = bool(recorded and folders.enter(session, *recorded))
    path, name = split(anywhere if has_moved else spec)
    flow = (file := FlowFile(path)).find(name)
    if session.follow(files, [flow]) and is_named:  # the file has it from another project
        recorded = _to_continue_here(session, id)
        has_moved = bool(recorded and folders.enter(session, *recorded)) or has_moved
    if recorded:
        folders.enter(session, *recorded)  # its file may have changed the directory
    arguments = parse(flow, spec, words, session.out)
    if arguments is None:
        return COMPLETED
    return drive(session, id, flow, file.deps_for(flow), arguments, recorded if has_moved else None)


def _to_continue_here(session: Session, run: str) -> _Recorded | None:
    """A queue's runners have folders of their own."""
    recorded = asyncio.run(_recorded(session, run, must_exist=False))
    return None if recorded and asyncio.run(_is_queued(session, run)) else recorded


async def _recorded(session: Session, run: str, must_exist: bool = True) -> _Recorded | None:
    if not (must_exist or session.has_ledger):
        return None
    async with session.open() as runtime:
        host = runtime.host
        row = await (host.desk.row(run) if must_exist else host.ledger.store.run(run))
        return (row, (await history_of(host.ledger, run)).root.start) if row else None


async def _is_queued(session: Session, run: str) -> bool:
    async with session.open() as runtime:
        return await runtime.host.is_queued(run)


def prepare(
    session: Session, run: str, spec: str | None = None, here: bool = False
) -> tuple[Flow | None, Any]:
    """The flow and the deps with which a run goes on, unless that is on a queue's runners.

    Its file is imported outside any loop.
    """
    if RUN.fullmatch(run):
        raise UsageError(f"Run {run!r} is a tool call through the bridge. {HOST_CONTINUES}")
    if spec and not asyncio.run(_recorded(session, run, must_exist=False)):
        session.follow([split(folders.absolute(spec))[0]])
    if asyncio.run(_is_queued(session, run)):
        return None, None
    recorded = asyncio.run(_recorded(session, run))
    assert recorded
    row, start = recorded
    session.keep_stdout_for_json()
    if here:
        return flow_of(run, row.flow, start.where, spec)
    spec = spec and folders.absolute(spec)
    folders.enter(session, row, start)
    found = flow_of(run, row.flow, start.where, spec)
    folders.enter(session, row, start)  # its file may have changed the directory
    return found


def drive(
    session: Session,
    run: str,
    flow: Flow | None,
    deps: Any,
    arguments: _Arguments | None = None,
    moved_to: _Recorded | None = None,
    replace_deps: bool = False,
) -> int:
    is_queued = False
    deps = None if session.is_for_queue else deps  # the file gives each runner its own

    def farewell() -> None:
        if is_queued:
            session.err.show(
                [Line(), session.hint(f"Run {run} goes on. To stop it", "cancel", run)]
            )
            return
        session.err.show(
            [
                Line(),
                Line((f"Interrupted. Run {run} keeps all that it has recorded.", "yellow")),
                session.hint("To continue it", "resume", run),
            ]
        )

    async def work() -> int:
        nonlocal is_queued
        async with session.open(create=True, deps=deps) as runtime:
            if arguments:
                entry = runtime.entry(flow, *arguments)
                if moved_to and entry.differs_from(moved_to[0], moved_to[1].input, allowed=True):
                    raise UsageError(
                        f"Run {run!r} began in {moved_to[1].cwd}, with other arguments. Give new "
                        "ones from that folder, so that a relative path is clear, or another id."
                    )
            else:
                if replace_deps:
                    await runtime.replace_deps(run, deps)
                entry = runtime.entry_again(run, flow)
                # This process has only what the flow's file set on import, as `handoffs run` had.
                entry.context = contextvars.copy_context()
            is_queued = bool(entry.queue) or await runtime.host.is_queued(run)
            try:
                outcome = await _finish(session, runtime, run, entry)
            except LedgerError as error:
                resume = session.command("resume", run)
                raise LedgerError(
                    f"{error}\nIf the run had begun, continue with: {resume}"
                ) from None
        return report(session, outcome)

    return until_interrupted(work(), farewell)


async def _finish(session: Session, runtime: Runtime, run: str, entry: Entry) -> View:
    row = await runtime.host.ledger.store.run(run)
    flow = entry.target.name if entry.target else row and row.flow
    if row is None:
        where = f", on the queue {entry.queue}" if entry.queue else ""
        session.err.say((f"Run {run} of {flow}{where}", "dim"))
    elif row.flow == flow:
        goes_on = row.status in GOES_ON
        news = f"Continuing run {run} of {row.flow}" if goes_on else f"Run {run} has already ended"
        session.err.say((news, "dim"))
    progress = Progress(session, runtime, run)
    has_asked = False
    while True:
        async with progress.shown():
            await runtime.finish(run, entry)
        outcome = outcome_view(progress.history)
        will_ask = outcome["status"] == "input_required" and asking.is_possible(session)
        if not (will_ask and has_asked):
            progress.conclude()
        has_asked = will_ask
        if not will_ask or not await asking.ask(session, runtime, outcome["inbox"]):
            return outcome


def report(session: Session, outcome: View) -> int:
    """The result on stdout, and all else on stderr."""
    status, reason = outcome["status"], outcome["reason"]
    outcome = {**outcome, "reason": {**reason, "message": session.on_ledger(reason["message"])}}
    if session.json:
        session.out.json(outcome)
    elif outcome.get("value") is not None:
        value = outcome["value"]
        session.out.write(value if isinstance(value, str) else in_full(value))
    session.err.show([*outcome_lines(outcome), *_next_steps(session, outcome)])
    if status == "input_required":
        return WAITING
    return COMPLETED if status == "completed" else NOT_COMPLETED


def _next_steps(session: Session, outcome: View) -> Iterator[Line]:
    run, status = outcome["run"], outcome["status"]
    if status == "input_required" and asking.is_possible(session) and outcome["inbox"]:
        yield from command_lines(session, outcome["inbox"][0])  # it is still on the screen
        yield from waiting_lines(session, outcome["inbox"][1:])
    else:
        yield from waiting_lines(session, outcome["inbox"])
    if status not in ("input_required", "canceled") and (
        outcome["evidence"] or status != "completed"
    ):
        yield session.hint("What it rests on", "why", run)
    if status in REOPENABLE and not outcome["inbox"]:
        yield session.hint("To try again from where it stopped", "resume", run)
