"""Taking a run to its outcome in this process, and reporting that outcome."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from typing import Any

from handoffs.cli import asking
from handoffs.cli.interrupts import until_interrupted
from handoffs.cli.items import command_lines, waiting_lines
from handoffs.cli.loading import Flow, FlowFile, flow_of, split
from handoffs.cli.progress import Progress
from handoffs.cli.reports import outcome_lines
from handoffs.cli.screen import Line
from handoffs.cli.session import COMPLETED, NOT_COMPLETED, WAITING, Session
from handoffs.cli.wording import in_full
from handoffs.core.errors import LedgerError
from handoffs.ledger.views import View, history_of, outcome_view
from handoffs.runtime.host import Entry
from handoffs.runtime.replay import REOPENABLE
from handoffs.runtime.runtime import Runtime, run_id

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def start(session: Session, spec: str, id: str | None, words: list[str]) -> int:
    from handoffs.cli.arguments import parse

    id = run_id(id)
    session.locate()
    session.keep_stdout_for_json()
    path, name = split(spec)
    flow = (file := FlowFile(path)).find(name)
    arguments = parse(flow, spec, words, session.out)
    if arguments is None:
        return COMPLETED
    return drive(session, id, flow, file.deps_for(flow), arguments)


def prepare(session: Session, run: str, spec: str | None = None) -> tuple[Flow, Any]:
    """The flow and the deps with which a run goes on. Its file is imported outside any loop."""

    async def recorded() -> tuple[str, str]:
        async with session.open() as runtime:
            row = await runtime.host.desk.row(run)
            return row.flow, (await history_of(runtime.host.ledger, run)).root.start.where

    flow_name, where = asyncio.run(recorded())
    session.keep_stdout_for_json()
    return flow_of(run, flow_name, where, spec)


def drive(
    session: Session, run: str, flow: Flow, deps: Any, arguments: _Arguments | None = None
) -> int:
    def farewell() -> None:
        session.err.show(
            [
                Line(),
                Line((f"Interrupted. Run {run} keeps all that it has recorded.", "yellow")),
                session.hint("To continue it", "resume", run),
            ]
        )

    async def work() -> int:
        async with session.open(create=True, deps=deps) as runtime:
            if arguments:
                entry = runtime.entry(flow, *arguments)
            else:
                entry = Entry(flow, runtime.host.secrets())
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
    assert entry.target
    row = await runtime.host.ledger.store.run(run)
    if row is None:
        session.err.say((f"Run {run} of {entry.target.name}", "dim"))
    elif row.flow == entry.target.name:
        goes_on = row.status in ("running", "ready", "input_required", *REOPENABLE)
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
    status = outcome["status"]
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
