"""A runner of queues."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from typing import Any

from handoffs.cli.folders import absolute
from handoffs.cli.interrupts import until_interrupted
from handoffs.cli.loading import Flow, FlowFile, flow_of, split
from handoffs.cli.runner import flows_in
from handoffs.cli.session import COMPLETED, Session
from handoffs.core.errors import UsageError
from handoffs.ledger.location import shown
from handoffs.ledger.store import RunRow
from handoffs.ledger.views import history_of
from handoffs.runtime import queues
from handoffs.runtime.clock import count
from handoffs.runtime.runtime import DEFAULT_LEASE_S, Runtime

_RUNS_REMEMBERED = 10_000


def serve_queues(
    ledger: str | None,
    specs: Sequence[str],
    address: str | None,
    names: Sequence[str],
    slots: int | None,
    lease_s: float | None,
) -> int:
    names = [queues.checked(name) for name in names] or [queues.DEFAULT_QUEUE]
    slots = count(queues.DEFAULT_SLOTS if slots is None else slots, "--slots", least=1)
    session = Session(ledger, temporal=address, queue=names[0])
    session.locate()
    with contextlib.chdir("."):  # a file may change the directory as it is imported
        files = [FlowFile(split(spec)[0]) for spec in specs]
        # A file may have only workers or effects, for runs that other runners own.
        flows = flows_in(
            [it for it, file in zip(specs, files, strict=True) if file.has_flows or split(it)[1]]
        )
    session.follow([split(absolute(spec))[0] for spec in specs], [it for it, _ in flows.values()])
    deps = next((it for file in files if (it := file.deps_for(None)) is not None), None)
    logging.basicConfig(format="%(asctime)s %(message)s")

    async def work() -> int:
        lease = DEFAULT_LEASE_S if lease_s is None else lease_s
        async with session.open(create=True, deps=deps, lease=lease) as runtime:
            session.err.say(
                f"Working for {', '.join(names)} on {shown(session.locate())}. Ctrl-C stops."
            )
            assert runtime.host.cluster
            await runtime.host.cluster.serve(names, slots, _Flows(runtime, flows, not specs).find)
        return COMPLETED

    until_interrupted(work(), lambda: session.err.say("Stopped. Its work is back on the queue."))
    return COMPLETED  # being stopped is how it is meant to end


class _Flows:
    def __init__(self, runtime: Runtime, named: dict[str, tuple[Flow, Any]], loads: bool) -> None:
        self._ledger, self._named, self._loads = runtime.host.ledger, named, loads
        self._loaded: dict[tuple[str, str], tuple[Flow, Any]] = {}
        self._where: dict[str, str] = {}  # by run, since each of its steps may ask
        self._loading = asyncio.Lock()

    async def find(self, row: RunRow) -> tuple[Flow, Any]:
        if row.flow in self._named:
            return self._named[row.flow]
        if not self._loads:
            raise UsageError(f"This runner does not have the flow {row.flow}.")
        if row.id not in self._where:
            where = (await history_of(self._ledger, row.id)).root.start.where
            self._where = {} if len(self._where) > _RUNS_REMEMBERED else self._where
            self._where[row.id] = where
        key = row.flow, self._where[row.id]
        async with self._loading:
            if key not in self._loaded:
                # On a thread, so that a slow import lets no lease run out.
                with contextlib.chdir("."):
                    self._loaded[key] = await asyncio.to_thread(flow_of, row.id, *key)
        return self._loaded[key]
