"""Continuing answered and orphaned runs, with nobody at the terminal."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

from handoffs.bridge.home import RUN
from handoffs.cli import folders
from handoffs.cli.drawing.reports import outcome_lines
from handoffs.cli.interrupts import until_interrupted
from handoffs.cli.loading import Flow, FlowFile, flow_of, split
from handoffs.cli.session import COMPLETED, NOT_COMPLETED, Session
from handoffs.core.errors import HandoffsError, LedgerError, UsageError
from handoffs.ledger.location import shown
from handoffs.ledger.store import RunRow
from handoffs.ledger.views import View, history_of, outcome_view
from handoffs.runtime.drivers import ACTIVE, Entry
from handoffs.runtime.host import MAX_ADOPTED, POLL_S
from handoffs.runtime.runtime import Runtime

_AFTER_LEDGER_ERROR_S = 5.0


def serve(session: Session, specs: Sequence[str], once: bool, here: bool) -> int:
    if session.json and not once:
        raise UsageError("--json reports when the runner has finished. Add --once.")
    session.locate()
    session.keep_stdout_for_json()
    anywhere = [folders.absolute(spec) for spec in specs]
    with contextlib.chdir("."):  # a file may change the directory as it is imported
        flows = flows_in(specs)
    session.follow([split(spec)[0] for spec in anywhere], [flow for flow, _ in flows.values()])
    runner = _Runner(session, flows, once, None if here else anywhere)
    code = until_interrupted(
        runner.work(), lambda: session.err.say("Stopped. The next runner continues what is left.")
    )
    if session.json:
        session.out.json(runner.outcomes)
    return code if once else COMPLETED  # being stopped is how it is meant to end


def flows_in(specs: Sequence[str]) -> dict[str, tuple[Flow, Any]]:
    found: dict[str, tuple[Flow, Any]] = {}
    for path, name in map(split, specs):
        file = FlowFile(path)
        for flow in [file.find(name)] if name else file.flows:
            if found.setdefault(flow.name, (flow, file.deps_for(flow)))[0] is not flow:
                raise UsageError(f"Two flows are named {flow.name}. Give one a `name=`.")
    return found


class _Runner:
    def __init__(
        self,
        session: Session,
        flows: dict[str, tuple[Flow, Any]],
        once: bool,
        specs: list[str] | None,
    ) -> None:
        self._specs = specs  # for the runners of other folders; None to leave their runs alone
        self._folders: dict[str, str] = {}  # of the active runs
        self._elsewhere: dict[str, asyncio.Task[None]] = {}  # by folder
        self._session, self._flows, self._once = session, flows, once
        self._open = contextlib.AsyncExitStack()
        self._runtimes: dict[int, Runtime] = {}  # one for each `deps`
        self._opening = asyncio.Lock()
        self._at_work: dict[str, asyncio.Task[None]] = {}
        self._given_up: dict[str, int] = {}  # a run is tried again when its version changes
        self.outcomes: list[View] = []

    async def work(self) -> int:
        session = self._session
        if not self._once:
            which = f"runs of {', '.join(self._flows)}" if self._flows else "all runs"
            session.err.say(f"Watching {which} in {shown(session.locate())}. Ctrl-C stops.")
        while not session.has_ledger:
            if self._once:
                session.err.say(session.no_ledger)
                return COMPLETED
            await asyncio.sleep(POLL_S)
        async with self._open:
            try:
                await self._watch(await self._runtime_for(None))
            finally:
                for task in (*self._at_work.values(), *self._elsewhere.values()):
                    task.cancel()
                await asyncio.gather(*self._elsewhere.values(), return_exceptions=True)
        return NOT_COMPLETED if self._given_up else COMPLETED

    async def _watch(self, runtime: Runtime) -> None:
        while True:
            try:
                for tasks in (self._at_work, self._elsewhere):
                    for key in [key for key, task in tasks.items() if task.done()]:
                        tasks.pop(key).result()
                rows = await runtime.runs(*ACTIVE)
                self._folders = {
                    id: self._folders[id] for id in self._folders.keys() & {row.id for row in rows}
                }
                for row in await runtime.host.orphans(list(filter(self._is_ours, rows[::-1]))):
                    if self._is_ours(row):
                        await self._take_up(runtime, row)
            except LedgerError as error:
                if self._once:
                    raise
                self._session.complain(str(error))
                await asyncio.sleep(_AFTER_LEDGER_ERROR_S)
            if self._once and not (self._at_work or self._elsewhere):
                return
            await asyncio.sleep(POLL_S)

    async def _folder_of(self, runtime: Runtime, row: RunRow) -> str:
        if row.id not in self._folders:
            self._folders[row.id] = (await history_of(runtime.host.ledger, row.id)).root.start.cwd
        return self._folders[row.id]

    async def _take_up(self, runtime: Runtime, row: RunRow) -> None:
        try:
            folder = await self._folder_of(runtime, row)
            if folders.is_here(folder):
                self._at_work[row.id] = asyncio.create_task(self._continue(runtime, row))
            elif self._specs is not None and folder not in self._elsewhere:
                folders.require(row.id, folder)
                self._elsewhere[folder] = asyncio.create_task(self._delegate(runtime, folder))
        except HandoffsError as error:
            await self._cannot(runtime, row, error)

    async def _delegate(self, runtime: Runtime, folder: str) -> None:
        before = await runtime.runs(*ACTIVE)
        outcomes = await folders.run_in(folder, self._session.locate(), self._specs or ())
        self.outcomes += outcomes if self._session.json else []
        done = {outcome["run"] for outcome in outcomes}
        for id in (row.id for row in before if self._folders.get(row.id) == folder):
            row = await runtime.host.desk.row(id)
            if id not in done and await runtime.host.is_orphaned(row):
                self._given_up[id] = row.version
                self._session.complain(f"The runner in {folder} left run {id} unfinished.")
            else:
                self._given_up.pop(id, None)

    def _is_ours(self, row: RunRow) -> bool:
        if row.id in self._at_work or self._given_up.get(row.id) == row.version:
            return False
        if RUN.fullmatch(row.id):  # only its host continues a call through the bridge
            return False
        return len(self._at_work) < MAX_ADOPTED and (not self._flows or row.flow in self._flows)

    async def _runtime_for(self, deps: Any) -> Runtime:
        if id(deps) not in self._runtimes:
            opening = self._session.open(deps=deps)
            self._runtimes[id(deps)] = await self._open.enter_async_context(opening)
        return self._runtimes[id(deps)]

    async def _continue(self, watching: Runtime, row: RunRow) -> None:
        ledger, screen = watching.host.ledger, self._session.err
        self._given_up.pop(row.id, None)
        try:
            async with self._opening:
                flow, deps = self._flows.get(row.flow) or await self._load(watching, row)
                host = (await self._runtime_for(deps)).host
            # Unlike a resume, adopting never reopens a run that another process has just ended.
            driver = await host.adopt(row, Entry(flow, host.secrets()))
            if driver is None:
                return
            await driver.was_taken()
            if driver.run:
                screen.say((f"Continuing run {row.id} of {row.flow}", "dim"))
            if await driver.outcome() is not None:
                outcome = outcome_view(await history_of(ledger, row.id))
                screen.show(outcome_lines(outcome))
                self.outcomes += [outcome] if self._session.json else []
        except HandoffsError as error:
            await self._cannot(watching, row, error)

    async def _cannot(self, watching: Runtime, row: RunRow, error: HandoffsError) -> None:
        if isinstance(error, LedgerError) and not self._once:
            await asyncio.sleep(_AFTER_LEDGER_ERROR_S)
        else:
            self._given_up[row.id] = (await watching.host.desk.row(row.id)).version
        self._session.complain(f"Run {row.id} cannot go on here. {error}")

    async def _load(self, watching: Runtime, row: RunRow) -> tuple[Flow, Any]:
        where = (await history_of(watching.host.ledger, row.id)).root.start.where
        # On a thread, so that a slow import lets no lease run out.
        with contextlib.chdir("."):
            return await asyncio.to_thread(flow_of, row.id, row.flow, where)
