"""Taking one run, as a new one or from its last owner, and driving it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.outcomes import Outcome
from handoffs.core.payloads import Payload, canonical
from handoffs.core.secrets import Secrets
from handoffs.core.unpacking import Reader
from handoffs.ledger.history import History
from handoffs.ledger.ledger import add_record
from handoffs.ledger.records import ROOT, Opened, Reopened
from handoffs.ledger.store import RunRow, Write
from handoffs.runtime import queues
from handoffs.runtime.branches import detached
from handoffs.runtime.durable import Note
from handoffs.runtime.endings import start_of
from handoffs.runtime.replay import REOPENABLE, steps_to_reopen
from handoffs.runtime.runs import Run
from handoffs.runtime.targets import Call, Target

if TYPE_CHECKING:
    from handoffs.runtime.host import Host

ACTIVE = ("running", "ready")


class Entry(msgspec.Struct):
    """How to execute a run. With no `call` it gets its recorded input, and with no `target` it
    can only be canceled."""

    target: Target[Any] | None
    secrets: Secrets
    call: Call | None = None
    queue: str = ""  # the run goes there, unless it is on one already
    # Only a runner of the run's queue gives these, and only with them is such a run executed.
    away: Callable[[Run], queues.Away] | None = None
    deps: Any = None

    def differs_from(self, row: RunRow, recorded: Payload | None, allowed: bool) -> bool:
        """Whether its input is not the run's, which only a run that can still go on allows."""
        if self.target and self.target.name != row.flow:
            raise UsageError(f"Run {row.id!r} is of the flow {row.flow}. Choose another id.")
        if self.call:
            self.call.require_readable(row.flow, recorded)
        given = self.call and recorded and (self.call.plain, recorded.plain())
        differs = bool(given and canonical(given[0]) != canonical(given[1]))
        if differs and not allowed:
            raise UsageError(
                f"Run {row.id!r} is {row.status} with other arguments. Choose another id, or see "
                f"it with `handoffs show {row.id}`."
            )
        return differs


class Driver:
    """The task that takes one run and drives it. `taken` resolves when it has tried to take it."""

    run: Run | None = None
    _has_queued = False

    def __init__(self, host: Host, id: str, entry: Entry, row: RunRow | None) -> None:
        self.entry = entry
        self.taken: asyncio.Future[None] = host.loop.create_future()
        self.task = detached(self._drive(host, id, row))

    async def was_taken(self) -> None:
        await asyncio.shield(self.taken)
        if self.run is None:
            await self.outcome()  # raises whatever kept it from the run

    async def outcome(self) -> Outcome[Any] | None:
        if not self.task.done():
            await asyncio.wait([self.task])
        return None if self.task.cancelled() else self.task.result()

    async def _drive(self, host: Host, id: str, seen: RunRow | None) -> Outcome[Any] | None:
        try:
            await host.owner.hold()
            history = History(id)
            created = None if seen else await self._create(host, history)
            if not self._has_queued:
                self.run = created or await self._take_over(host, history, seen)
            self.taken.set_result(None)
            return await self.run.drive() if self.run else None
        finally:
            del host.drivers[id]
            if not self.taken.done():
                self.taken.set_result(None)

    async def _create(self, host: Host, history: History) -> Run | None:
        target, call = self.entry.target, self.entry.call
        if target is None or call is None:
            return None
        if call.is_lossy and not await host.ledger.store.run(history.run):
            call.require_readable(target.name)
        run = Run(host, history, target, call, self.entry.secrets)
        now = host.clock.now()
        row = RunRow(run.id, target.name, "running", 1, 1, host.owner.id, now, now)
        write = Write(run.id, version=0, row=row)
        add_record(write, Opened(ROOT, start_of(run.root)))
        if self.entry.queue:
            await self._enqueue(host, write, self.entry.queue)
            return None
        if await host.ledger.commit(write) != "ok":
            return None
        run.row, run.root.announced = row, True
        return run

    async def _enqueue(self, host: Host, write: Write, queue: str) -> None:
        """Make a write leave the run to the runners of a queue, and not take it."""
        target, call = self.entry.target, self.entry.call
        if target and call:
            queues.check_input(target, call, host.deps)
        assert write.row
        write.row = msgspec.structs.replace(write.row, status="ready", owner=None, note="")
        write.puts.append(queues.Place(queue).put(write.run))
        if await host.ledger.commit(write) == "ok":
            self._has_queued = True
            host.wake(write.row)

    async def _take_over(self, host: Host, history: History, seen: RunRow | None) -> Run | None:
        """Take a run that exists. With `seen`, only if it still needs an owner."""
        while True:
            row = await host.desk.row(history.run)
            await history.catch_up(host.ledger)
            free = await host.is_free(row) and (row.status in ACTIVE or seen in (None, row))
            free = free and row.status in (*ACTIVE, "input_required", *REOPENABLE)
            changed = self.entry.differs_from(row, history.root.start.input, allowed=free)
            if not free:
                return None
            run = self._prepare(host, history)
            taken = msgspec.structs.replace(
                row,
                status="running",
                owner=host.owner.id,
                version=row.version + 1,
                fence=row.fence + 1,
                updated=host.clock.now(),
            )
            write = Write(row.id, version=row.version, row=taken)
            if changed:
                add_record(write, Opened(ROOT, start_of(run.root)))
            place = await queues.place_of(host.ledger.store, row.id)
            queue = place.queue if place else self.entry.queue
            if queue and not (self.entry.away or history.cancel):
                await self._enqueue(host, write, queue)
                if self._has_queued:
                    return None
            elif await host.ledger.commit(write) == "ok":
                break
        await history.catch_up(host.ledger)  # the last owner could write until now
        run.row = taken
        if steps := steps_to_reopen(history):
            history.apply(reopened := Reopened(host.clock.now(), tuple(steps)))
            run.append(reopened)
        return run

    def _prepare(self, host: Host, history: History) -> Run:
        target, call, secrets = self.entry.target, self.entry.call, self.entry.secrets
        start, away = history.root.start, self.entry.away
        deps = self.entry.deps if away else host.deps
        if target is None or history.cancel:
            target = Note(start.name, lambda step: host.loop.create_future())
            call = Call(start.name, {}, secrets)
        elif call is None:
            try:
                inputs = Reader().read(start.input, history.evidence_of) if start.input else {}
            except Unrecordable as error:
                raise UsageError(
                    f"The input of run {history.run!r} cannot be read back: {error} "
                    "Start the flow again with the same arguments and the same id."
                ) from None
            call = target.rebind(inputs, secrets, deps)
        run = Run(host, history, target, call, secrets)
        if away:
            run.queue, run.deps, run.away = self.entry.queue, deps, away(run)
            run.stand_in, run.parks_asleep = run.away.stand_in, True
        return run
