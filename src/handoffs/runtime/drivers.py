"""Taking one run, as a new one or from its last owner, and driving it."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.fingerprints import CHANGING, Fingerprint
from handoffs.core.outcomes import Outcome
from handoffs.core.payloads import Payload, canonical
from handoffs.core.secrets import Secrets
from handoffs.core.unpacking import Reader
from handoffs.ledger.history import History
from handoffs.ledger.ledger import add_record
from handoffs.ledger.records import ROOT, Opened, Reopened
from handoffs.ledger.store import RunRow, Write
from handoffs.runtime import deps, originals, queues, tracing
from handoffs.runtime.branches import detached
from handoffs.runtime.deps import Live, OtherDeps
from handoffs.runtime.durable import IN_EFFECT, Note
from handoffs.runtime.endings import start_of
from handoffs.runtime.locating import file_of
from handoffs.runtime.replay import REOPENABLE, steps_to_reopen
from handoffs.runtime.runs import Run
from handoffs.runtime.signatures import Elsewhere
from handoffs.runtime.targets import Call, Target

if TYPE_CHECKING:
    from handoffs.runtime.host import Host

ACTIVE = ("running", "ready")
GOES_ON = (*ACTIVE, "input_required", *REOPENABLE)


class Entry(msgspec.Struct):
    """How to execute a run. With no `call` it gets its recorded input, and with no `target` it
    can only be canceled."""

    target: Target[Any] | None
    secrets: Secrets
    call: Call | None = None
    queue: str = ""  # the run goes there, unless it is on one already
    # Only a runner of the run's queue gives these, and only with them is such a run executed.
    away: Callable[[Run], queues.Away] | None = None
    deps: Live | None = None  # with none, it has the runtime's
    live: Mapping[str, Any] = {}  # with no `call`: the live arguments that its starter passed
    context: contextvars.Context | None = None  # with none, it sees no context variables

    def __post_init__(self) -> None:
        if self.call and self.context is None:  # whoever gives the arguments gives the context
            self.context = contextvars.copy_context()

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
    is_unasked = False  # the runtime took the run by itself, so no caller hears of an error
    _has_queued = False

    def __init__(self, host: Host, id: str, entry: Entry, row: RunRow | None) -> None:
        self.entry = entry
        self.taken: asyncio.Future[None] = host.loop.create_future()
        self._deps, self._key = entry.deps or host.own_deps, host.ledger.store.key
        self._live = entry.live
        if entry.target and entry.call and entry.call.live:
            passed = entry.target.passed_live(entry.call, self._deps.value)
            self._live = {name: entry.call.live[name] for name in passed}
        self._given = [self._deps, *deps.arguments(self._live, self._key)]
        context = host.empty_context() if entry.context is None else entry.context
        # Of whoever continues a run, only their span goes with it, for the trace to link to.
        resumer = {} if entry.call else tracing.carrier()
        self.task = context.run(detached, self._drive(host, id, row, resumer))

    @property
    def entry_again(self) -> Entry:
        """All that its starter gave the run, and that the ledger cannot give back."""
        entry, call = self.entry, self.entry.call
        if call and call.payload and call.payload.withheld:
            return msgspec.structs.replace(entry, live=self._live)
        return msgspec.structs.replace(entry, target=None, call=None, live=self._live)

    @property
    def may_go_on(self) -> bool:
        outcome = self.run.root.outcome if self.run else None
        return outcome is None or outcome.status in GOES_ON

    async def was_taken(self) -> None:
        await asyncio.shield(self.taken)
        if self.run is None:
            await self.outcome()  # raises whatever kept it from the run

    async def outcome(self) -> Outcome[Any] | None:
        if not self.task.done():
            await asyncio.wait([self.task])
        return None if self.task.cancelled() else self.task.result()

    async def _drive(
        self, host: Host, id: str, seen: RunRow | None, resumer: dict[str, str]
    ) -> Outcome[Any] | None:
        IN_EFFECT.set(None)  # another run's effect may have started this one
        try:
            await host.owner.hold()
            history = History(id)
            created = None if seen else await self._create(host, history)
            if not self._has_queued:
                self.run = created or await self._take_over(host, history, seen)
            self.taken.set_result(None)
            with tracing.joining(resumer):
                return await self.run.drive() if self.run else None
        finally:
            del host.drivers[id]
            if not self.taken.done():
                self.taken.set_result(None)
            if self.run:
                host.keep_entry(id, self)
                for each in self._given:  # to learn what the run has changed in them
                    if each is not host.own_deps:
                        each.fingerprint()
                deps.keep_watching(id, self._given, self._key, self.may_go_on)

    async def _create(self, host: Host, history: History) -> Run | None:
        target, call = self.entry.target, self.entry.call
        if target is None or call is None:
            return None
        if call.is_lossy and not await host.ledger.store.run(history.run):
            call.require_readable(target.name)
        run = self._run_of(host, history, target, call)
        run.deps, now = self._deps.value, host.clock.now()
        row = RunRow(run.id, target.name, "running", 1, 1, host.owner.id, now, now)
        write, start = Write(run.id, version=0, row=row), start_of(run.root)
        start.deps, start.file = self._to_record(host), "" if start.where else file_of(target)
        add_record(write, Opened(ROOT, start))
        if self.entry.queue:
            await self._enqueue(host, write, self.entry.queue)
            return None
        if await host.ledger.commit(write) != "ok":
            return None
        run.row, run.root.announced = row, True
        return run

    def _run_of(self, host: Host, history: History, target: Target[Any], call: Call) -> Run:
        if call.payload and call.payload.withheld:  # so each execution gets this same call
            originals.keep(call, self.entry.secrets)
            originals.restore(call, self.entry.secrets)
        return Run(host, history, target, call, self.entry.secrets)

    def _to_record(self, host: Host) -> Fingerprint | None:
        recorded = deps.to_record(self._given)
        is_own = self._deps is not host.own_deps
        if recorded and is_own and not deps.difference(recorded, [host.own_deps], self._key):
            recorded[deps.NOT_THE_RUNTIMES] = CHANGING
        return recorded

    async def _enqueue(self, host: Host, write: Write, queue: str) -> None:
        """Make a write leave the run to the runners of a queue, and not take it."""
        target, call = self.entry.target, self.entry.call
        if target and call:
            queues.check_input(target, call, self._deps.value)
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
            free = free and row.status in GOES_ON
            changed = self.entry.differs_from(row, history.root.start.input, allowed=free)
            if not free:
                return None
            place = await queues.place_of(host.ledger.store, row.id)
            queue = place.queue if place else self.entry.queue
            is_for_runners = bool(queue) and not (self.entry.away or history.cancel)
            try:
                run = self._prepare(host, row, history, is_for_runners)
            except OtherDeps as refusal:
                if seen and row.status in ACTIVE and row.note != refusal.note:
                    # The version stays, or the other runtimes that have left it would look again.
                    noted = msgspec.structs.replace(row, note=refusal.note)
                    await host.ledger.commit(Write(row.id, version=row.version, row=noted))
                raise
            taken = msgspec.structs.replace(
                row,
                status="running",
                owner=host.owner.id,
                version=row.version + 1,
                fence=row.fence + 1,
                updated=host.clock.now(),
                note="" if row.note.startswith(deps.NOTE) else row.note,
            )
            write = Write(row.id, version=row.version, row=taken)
            start = start_of(run.root) if changed else history.root.start
            # A run that had no deps has those that it is now given by hand.
            if not (start.deps or seen or queue) and (own := self._to_record(host)):
                start = msgspec.structs.replace(start, deps=own)
            if start is not history.root.start:
                add_record(write, Opened(ROOT, start))
            if is_for_runners:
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

    def _prepare(self, host: Host, row: RunRow, history: History, is_for_runners: bool) -> Run:
        target, call, secrets = self.entry.target, self.entry.call, self.entry.secrets
        start, away, given = history.root.start, self.entry.away, self._deps.value
        recorded = None if is_for_runners else start.deps
        difference = deps.difference(recorded, self._given, self._key)
        if recorded and deps.NOT_THE_RUNTIMES in recorded and self.entry.deps is None:
            difference = difference or "`start` gave them, and these are a runtime's"
        if target is None or history.cancel:
            target = Note(start.name, lambda step: host.loop.create_future())
            call, given = Call(start.name, {}, secrets), None if difference else given
        elif difference:
            raise OtherDeps(row, difference)
        elif call is None:
            try:
                inputs = Reader().read(start.input, history.evidence_of) if start.input else {}
            except Unrecordable as error:
                raise UsageError(
                    f"The input of run {history.run!r} cannot be read back: {error} "
                    "Start the flow again with the same arguments and the same id."
                ) from None
            if self._live:  # a method's object is among them
                target, inputs = target.changed(self_=()), {**inputs, **self._live}
            call = target.rebind(inputs, secrets, Elsewhere(given) if is_for_runners else given)
        if call.live and deps.has_arguments(recorded):  # what was passed may now come from deps
            live = [self._deps, *deps.arguments(call.live, self._key)]
            if difference := deps.difference(recorded, live, self._key):
                raise OtherDeps(row, difference)
        run = self._run_of(host, history, target, call)
        run.deps = given
        if away:
            run.queue, run.away = self.entry.queue, away(run)
            run.stand_in, run.parks_asleep = run.away.stand_in, True
        return run
