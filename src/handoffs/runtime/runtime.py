"""`Runtime`: the way in for a service, and for `hf.run` and the command line."""

from __future__ import annotations

import asyncio
import importlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from handoffs.core.effects import Effect
from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.gates import GateStatistics
from handoffs.core.inbox import InboxItem
from handoffs.core.logs import logger
from handoffs.core.outcomes import Outcome
from handoffs.core.unpacking import Reader
from handoffs.ledger.history import History, outcome_from
from handoffs.ledger.location import Location, locate, name_of, open_store, reopen_store
from handoffs.ledger.messages import Message, messages_of
from handoffs.ledger.store import RunRow, Store, refusal
from handoffs.runtime import queues
from handoffs.runtime.artifacts import Artifact, content_of
from handoffs.runtime.branches import BRANCH, detached
from handoffs.runtime.clock import Clock, Duration, count, seconds
from handoffs.runtime.deps import NOTE, OtherDeps, to_record
from handoffs.runtime.drivers import ACTIVE, GOES_ON, Driver, Entry
from handoffs.runtime.gates import lines
from handoffs.runtime.host import Host
from handoffs.runtime.inbox import WaitHook
from handoffs.runtime.locating import default_ledger, for_here, require_ledger
from handoffs.runtime.owners import Processes, clock_of
from handoffs.runtime.progress import TokenHook
from handoffs.runtime.signatures import Elsewhere, declares
from handoffs.runtime.targets import Target, target_of

T = TypeVar("T")

DEFAULT_LEASE_S = 30.0
_ID_CHARS = 200
_OTHERS_TURN_S = 2.0  # for a runtime that has a run's own deps to take it

log = logger()


class Runtime:
    """An open ledger, and the runs that this process drives on it.

    While it is open it continues any run of `flows`, or of a flow that it has started, that is
    answered or orphaned. `deps` reaches steps as `hf.current().deps` and through `context=`; a run
    that was given other deps is left to a runtime that has those.
    `on_wait` is called with each item that a run puts in the inbox. With `on_tokens`, models'
    replies are streamed, and it is called as they arrive. `lease` is how long a silent owner keeps
    its runs; a dead one on this machine loses them at once.

    With `temporal`, an address, or with a `queue`, it executes nothing until it is told to `serve`:
    the runs that it starts go to that queue's runners.
    """

    def __init__(
        self,
        ledger: Location | Store = None,
        *,
        flows: Iterable[Any] = (),
        deps: Any = None,
        on_wait: WaitHook | None = None,
        on_tokens: TokenHook | None = None,
        lease: Duration = DEFAULT_LEASE_S,
        temporal: str | None = None,
        queue: str | None = None,
        clock: Clock | None = None,
        processes: Processes | None = None,
    ) -> None:
        self._location = ledger
        self._flows = [target_of(flow) for flow in flows]
        self._settings: dict[str, Any] = {
            "deps": deps,
            "on_wait": on_wait,
            "on_tokens": on_tokens,
            "lease_s": max(seconds(lease, "lease"), 0.01),
            "processes": processes or Processes(),
        }
        self._clock, self._temporal = clock, temporal
        self._queue = queues.checked(queue) or ("" if temporal is None else queues.DEFAULT_QUEUE)
        self._host: Host | None = None
        self._default: Path | None = None  # its ledger, if none was named
        self._serving: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        if self._host:
            raise UsageError("This Runtime is already open. Enter it once, and share it.")
        flows = {flow.name: flow for flow in self._flows}
        if twins := [
            each for each in self._flows if flows[each.name].original is not each.original
        ]:
            raise UsageError(f"Two flows are named {twins[0].name}. Give one a `name=`.")
        place, self._default = self._location, None
        if isinstance(place, str | None) and not name_of(place):
            place = self._default = default_ledger(self._flows)
        if isinstance(place, str | os.PathLike | None):
            found = locate(place)
            store = await open_store(found)
        else:
            found, store = None, place
        if found and (seal := await store.sealed()):
            await store.close()  # even reading it would mislead: its runs go on elsewhere
            raise refusal(store.location, seal)
        self._host = Host(store, clock=self._clock or await clock_of(store), **self._settings)
        self._host.flows = flows
        if found and not self._clock:  # a store or a clock that was passed in knows no threads
            self._host.owner.hold_when_blocked(lambda: reopen_store(found), self._host.needs_lease)
        try:
            if self._queue:  # by name, since that package builds on this one
                module = importlib.import_module("handoffs.cluster.temporal")
                self._host.cluster = module.Temporal(self._host, self._temporal)
        except UsageError:
            await self.__aexit__(None, None, None)
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        """Runs that are still going stop where they are, ready for the next runtime."""
        host, self._host = self.host, None
        try:
            while self._serving:
                if (serving := self._serving.pop()).cancel():
                    await asyncio.wait([serving])
        finally:
            await host.close()

    @property
    def host(self) -> Host:
        if self._host is None:
            raise UsageError("This Runtime is not open. Use it in `async with hf.Runtime(...)`.")
        return self._host

    async def start(self, flow: Any, /, *args: Any, id: str | None = None, **kwargs: Any) -> str:
        """Start a run, or continue the one with this id. Returns the id once it is on disk.

        `deps=` gives the run deps of its own, unless the flow has a parameter of that name.
        """
        target, id = target_of(flow), run_id(id)
        for name in ("ledger", "clock"):
            if name in kwargs and not declares(target, name):
                raise UsageError(
                    f"`{name}=` is for a whole Runtime. Open it with `hf.Runtime({name}=...)`."
                )
        if self._default and target.name not in self.host.flows:
            require_ledger(target, self._default)
        deps = None if declares(target, "deps") else kwargs.pop("deps", None)
        if deps is None and (own := self.host.entry_again(id, None).deps):
            deps = own.value
        entry = self.entry(target, args, kwargs, deps)
        self.host.flows.setdefault(target.name, target.original)
        driver = await self._take(id, entry)
        if driver.run is None and driver.task.cancelled():
            raise UsageError(
                f"Starting run {id!r} was cut short, as when its Runtime closes. "
                "Start it again with this id."
            )
        return id

    async def resume(
        self, id: str, flow: Any = None, *, deps: Any = None, replace_deps: bool = False
    ) -> Outcome[Any]:
        """Continue a run with its recorded input, and wait for its outcome.

        Deps that differ from the run's own are refused, unless `replace_deps` makes them its own.
        """
        row = await self.host.desk.row(id)
        target = self.host.flows.get(row.flow) if flow is None else target_of(flow)
        if target is None and not await self.host.is_queued(id):
            raise UsageError(f"Run {id!r} needs the flow {row.flow}. Pass it in `flows=`.")
        if replace_deps:
            deps = self.host.deps if deps is None else deps
            await self.replace_deps(id, deps)
        return for_here(await self.finish(id, self.entry_again(id, target, deps)), self._default)

    async def replace_deps(self, id: str, deps: Any) -> None:
        """Make these a run's deps. With None, it goes on with those of whoever continues it."""
        host = self.host
        if (await host.desk.row(id)).status in GOES_ON:
            host.forget_deps(id)
            await host.desk.replace_deps(id, to_record([host.live(deps)]))

    async def serve(self, *also: str, slots: int = queues.DEFAULT_SLOTS) -> None:
        """Be a runner of this runtime's queue, and of those named, until canceled or closed.

        It holds at most `slots` runs of each queue at a time, and as many steps.
        """
        host = self.host
        if host.cluster is None:
            raise UsageError("This Runtime has no queue to serve. Give it `temporal=`.")

        async def find(row: RunRow) -> tuple[Target[Any], Any]:
            if row.flow not in host.flows:
                raise UsageError(f"This runner does not have the flow {row.flow}.")
            return host.flows[row.flow], host.deps

        names = [self._queue, *map(queues.checked, also)]
        self._serving.append(detached(host.cluster.serve(names, count(slots, "slots", 1), find)))
        await self._serving[-1]

    async def outcome(self, id: str) -> Outcome[Any]:
        """Wait until the run has ended or parked, here or in another process."""
        return for_here(await self._follow(id, None), self._default)

    async def runs(self, *statuses: str, limit: int | None = None) -> list[RunRow]:
        """The ledger's runs, newest first."""
        return await self.host.ledger.store.runs(statuses, limit)

    async def gates(self) -> list[GateStatistics]:
        """Every named gate that has been used on this ledger, with its holders in all processes."""
        cells = await self.host.ledger.store.open_cells(lines.SPACE)
        return [GateStatistics.of(cell.key, lines.decode_state(cell.body)) for cell in cells]

    async def messages(self, run: str) -> list[Message]:
        """Each task that a run has handed off, and each reply, in order."""
        await self.host.desk.row(run)
        return messages_of(await History(run).catch_up(self.host.ledger))

    async def open(self, handle: Artifact[T]) -> T:
        """The content of an artifact, outside its run."""
        history = await History(handle.run).catch_up(self.host.ledger)
        content: T = content_of(history, handle.id)
        return content

    async def inbox(self) -> list[InboxItem]:
        """Everything that waits for a person, oldest first."""
        return await self.host.desk.items()

    async def answer(self, id: str, value: Any, *, by: str | None = None) -> InboxItem:
        """Answer a question. `by` is recorded, and is this process's user unless given."""
        return await self._decided(await self.host.desk.answer(id, value, by))

    async def extend(
        self,
        id: str,
        rounds: int | None = None,
        *,
        tokens: int | None = None,
        usd: float | None = None,
        handoffs: int | None = None,
        by: str | None = None,
    ) -> InboxItem:
        """Let a halted team go on. With no amounts, it gets as much again of what ran out."""
        amounts = {"rounds": rounds, "tokens": tokens, "usd": usd, "handoffs": handoffs}
        return await self._decided(await self.host.desk.extend(id, amounts, by))

    async def approve(self, id: str, *, by: str | None = None) -> InboxItem:
        """Allow exactly what an item shows, once. Approving it again does nothing."""
        return await self._decided(await self.host.desk.approve(id, by))

    async def deny(self, id: str, reason: str | None = None, *, by: str | None = None) -> InboxItem:
        """Refuse a request, or take back an approval that is still unused."""
        return await self._decided(await self.host.desk.deny(id, reason, by))

    async def resolve(
        self, id: str, applied: bool, *, value: Any = None, by: str | None = None
    ) -> Effect:
        """Say whether an unknown effect happened. If so, its caller gets `value`."""
        if not isinstance(applied, bool):
            raise UsageError(f"applied is {applied!r}. Give True or False.")
        effect = (await self.host.desk.resolve(id, applied, value, by)).effect
        await self._attend(effect.run)
        return effect

    async def cancel(self, id: str, *, by: str | None = None) -> Outcome[Any]:
        """Stop a run and all of its steps. A run that has already ended keeps its outcome."""
        await self.host.desk.cancel(id, by)
        await self.host.attend(await self.host.desk.row(id))
        return for_here(await self._follow(id, self.host.entry_again(id, None)), self._default)

    async def _decided(self, item: InboxItem) -> InboxItem:
        await self._attend(item.run)
        return item

    async def _attend(self, run: str) -> None:
        row = await self.host.desk.row(run)
        await self.host.attend(row)
        if row.owner is None:
            self.host.wake(row)

    def _queue_for(self, target: Target[Any]) -> str:
        return self._queue and (target.queue or self._queue)

    def entry(
        self, flow: Any, args: tuple[Any, ...], kwargs: dict[str, Any], deps: Any = None
    ) -> Entry:
        host, target = self.host, target_of(flow)
        live, queue = None if deps is None else host.live(deps), self._queue_for(target)
        if queue and live not in (None, host.own_deps):
            raise UsageError("`deps=` cannot go to a queue. Give them to that queue's runners.")
        deps, secrets = host.deps if deps is None else deps, host.secrets(deps)
        call = target.bind(args, kwargs, secrets, Elsewhere(deps) if queue else deps)
        return Entry(target, secrets, call, queue, deps=live)

    def entry_again(self, id: str, target: Target[Any] | None, deps: Any = None) -> Entry:
        """For a run's recorded input. A run on a queue needs no target here."""
        queue = self._queue_for(target) if target else ""
        return replace(self.host.entry_again(id, target, deps), queue=queue)

    async def finish(self, id: str, entry: Entry) -> Outcome[Any]:
        """Start or continue a run and wait for it. Canceling the wait interrupts the run."""
        try:
            driver: Driver | None = await self._take(id, entry)
            return await self._follow(id, entry if entry.target else None, driver)
        except asyncio.CancelledError:
            driver = self._host.drivers.get(id) if self._host else None
            if driver and driver.entry is entry:
                driver.task.cancel()
            raise

    async def _take(self, id: str, entry: Entry) -> Driver:
        host = self.host
        if (branch := BRANCH.get()) and not branch.step.closed:
            raise UsageError("A run cannot start another run durably. Use `hf.handoff(flow, ...)`.")
        while driver := host.drivers.get(id):
            await asyncio.shield(driver.taken)
            if run := driver.run:
                entry.differs_from(run.row, run.root.call.payload, allowed=False)
                return driver
        driver = host.drive(id, entry)
        await driver.was_taken()
        return driver

    async def _follow(
        self, id: str, entry: Entry | None, driver: Driver | None = None
    ) -> Outcome[Any]:
        has_warned = False
        while True:
            host = self.host
            if driver := driver or host.drivers.get(id):
                try:
                    if (outcome := await driver.outcome()) is not None:
                        return outcome
                except OtherDeps:
                    if driver.entry is entry:
                        raise
            news = host.news
            row = await host.desk.row(id)
            if row.status not in ACTIVE:
                history = await History(id).catch_up(host.ledger)
                if row == await host.desk.row(id):
                    return self._recorded(row, history, entry)
                driver = None
            elif (driver := await host.adopt(row, entry)) is None:
                if error := host.refusal(row):
                    due = error.since + _OTHERS_TURN_S if isinstance(error, OtherDeps) else 0.0
                    if time.monotonic() > due and await host.is_free(row):
                        raise error
                elif row.note.startswith(NOTE) and not has_warned:
                    has_warned = True
                    log.warning("Run %r does not go on. %s", id, row.note)
                await host.until_news(news)

    def _recorded(self, row: RunRow, history: History, entry: Entry | None) -> Outcome[Any]:
        end, value = history.root.end, None
        if row.status == "input_required" or end is None:
            return history.waiting()
        if end.value and end.status in ("completed", "partial"):
            target = entry.target if entry else self.host.flows.get(row.flow)
            try:
                reader = target.output.reader if target else Reader()
                value = reader.read(end.value, history.evidence_of)
            except Unrecordable as error:
                if target or end.value.withheld:
                    raise UsageError(
                        f"Run {row.id!r} is {end.status}, but its result cannot be read back: "
                        f"{error} See it with `handoffs show {row.id}`."
                    ) from None
                value = end.value.plain()  # a process without the flow has none of its classes
        return outcome_from(row.id, end, value, history.root.evidence, history.root.effects)


def run_id(given: str | None) -> str:
    if given is None:
        return os.urandom(6).hex()
    if not isinstance(given, str) or not 0 < len(given) <= _ID_CHARS or not given.isprintable():
        raise UsageError(
            f"A run's id is one line of 1 to {_ID_CHARS} characters, not {given!r:.60}."
        )
    return given
