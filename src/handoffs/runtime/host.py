"""An open runtime's machinery: watching over its runs, adopting others, and letting them go."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import decimal
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from msgspec.structs import replace

from handoffs.core.errors import HandoffsError, LedgerError
from handoffs.core.logs import logger
from handoffs.core.secrets import Secrets
from handoffs.ledger.ledger import Ledger
from handoffs.ledger.store import RunRow, Store
from handoffs.runtime import queues
from handoffs.runtime.branches import detached
from handoffs.runtime.clock import Clock
from handoffs.runtime.deps import Live, OtherDeps
from handoffs.runtime.desk import UNSETTLED, Desk
from handoffs.runtime.drivers import ACTIVE, Driver, Entry
from handoffs.runtime.effects.sending import Sending
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.gates.lines import SharedLine
from handoffs.runtime.inbox import WaitHook
from handoffs.runtime.owners import LedgerClock, Owner, Processes
from handoffs.runtime.progress import TokenHook
from handoffs.runtime.targets import Target
from handoffs.runtime.task_factory import watch_tasks

POLL_S = 0.2
MAX_ADOPTED = 1000
_LISTEN_AFTER_S = 0.25  # listening takes a connection, which a short program can do without
_REST_AFTER_NEWS_S = 0.02
_STRAGGLERS_S = 1.0
_QUEUED_REMEMBERED = 100_000
_ENTRIES_BETWEEN_SWEEPS = 1000
_WRITES_GRACE_S = 5.0

log = logger()


class Host:
    cluster: queues.Cluster | None = None

    def __init__(
        self,
        store: Store,
        *,
        clock: Clock,
        deps: Any,
        lease_s: float,
        on_wait: WaitHook | None,
        on_tokens: TokenHook | None,
        processes: Processes,
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.ledger, self.clock, self.deps, self.on_wait = Ledger(store), clock, deps, on_wait
        self.on_tokens = on_tokens
        self.owner, self.lease_s = Owner(self.ledger, clock, processes, lease_s), lease_s
        self._in_deps = Secrets(store.key)
        self._in_deps.learn(deps)
        self.own_deps = Live(deps, store.key)
        self._arithmetic = contextvars.copy_context().run(decimal.getcontext).copy()
        self.desk = Desk(self.ledger, clock)
        self.flows: dict[str, Target[Any]] = {}  # those whose runs it continues by itself
        self.drivers: dict[str, Driver] = {}
        self.sending: dict[str, set[Sending]] = {}  # by effect: the writes in flight
        # By effect: whether work still runs that a send left behind and could not put on record.
        self.left_running: dict[str, Callable[[], bool]] = {}
        self.lines: dict[str, SharedLine] = {}  # in front of named gates
        self.default_gates: dict[object, Gate] = {}
        self.effect_names: dict[str, str] = {}
        self._entries: dict[str, Entry] = {}  # what starters gave, and the ledger cannot give back
        self._sweep_entries_at = _ENTRIES_BETWEEN_SWEEPS
        self.beyond_us: dict[str, BaseException] = {}  # runs that this program cannot continue
        self.visits: dict[
            object, str
        ] = {}  # the steps that it performs for a queue, with their ids
        self._queued: set[str] = set()  # runs that are known to be on a queue
        self._stragglers: set[asyncio.Task[Any]] = set()
        self._errands: set[asyncio.Task[None]] = set()
        self._poll_s = min(POLL_S, lease_s / 4)
        self._stop_watching = watch_tasks()
        self.news = asyncio.Event()  # set, and replaced, when another machine may have news
        self._keepers = [self.in_background(self._keep())]
        self._is_remote = isinstance(clock, LedgerClock)
        if isinstance(clock, LedgerClock):
            self._keepers += map(self.in_background, [self._keep_time(clock), self._listen()])

    def secrets(self, deps: Any = None) -> Secrets:
        secrets = Secrets(self.ledger.store.key)
        secrets.known |= self._in_deps.known
        if deps is not None and deps is not self.deps:
            secrets.learn(deps)
        return secrets

    def live(self, deps: Any) -> Live:
        return self.own_deps if deps is self.deps else Live(deps, self.ledger.store.key)

    def empty_context(self) -> contextvars.Context:
        """Python keeps `decimal`'s rounding in a context variable, though a program sets it once
        for all. Without it, a run would compute other amounts after a resume."""
        context = contextvars.Context()
        context.run(decimal.setcontext, self._arithmetic.copy())
        return context

    def in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A task that serves many runs, and so has nobody's context variables."""
        return self.empty_context().run(detached, work)

    def watch(self, task: asyncio.Task[Any]) -> None:
        """Keep hold of a task that is still unwinding, or may yet bring a late reply."""
        self._stragglers.add(task)
        task.add_done_callback(self._stragglers.discard)

    def see_through(self, errand: Coroutine[Any, Any, None]) -> None:
        """Do something that outlives its step, and that closing waits for as for a write."""
        self._errands.add(task := detached(errand))
        task.add_done_callback(self._errands.discard)
        self.watch(task)

    def needs_lease(self) -> bool:
        """It may be asked from another thread."""
        has_work = self.drivers or self.sending or self._stragglers or self.visits
        return bool(has_work) and self.loop.is_running()

    async def is_free(self, row: RunRow) -> bool:
        return row.owner in (None, self.owner.id) or not await self.owner.is_present(row.owner)

    async def is_orphaned(self, row: RunRow) -> bool:
        """Whether a run has work to do and no live process is doing it, or is there to."""
        return row.status in ACTIVE and await self.is_free(row) and not await self.is_queued(row.id)

    async def is_queued(self, run: str) -> bool:
        if run not in self._queued and await queues.place_of(self.ledger.store, run):
            if len(self._queued) > _QUEUED_REMEMBERED:
                self._queued.clear()
            self._queued.add(run)
        return run in self._queued

    def wake(self, row: RunRow) -> None:
        """Tell Temporal of a run's news now, if we can. The runners would find it soon enough."""

        async def wake(cluster: queues.Cluster) -> None:
            with contextlib.suppress(LedgerError):
                await cluster.wake(row)

        if self.cluster:
            self.see_through(wake(self.cluster))

    async def orphans(self, rows: Sequence[RunRow]) -> list[RunRow]:
        """Those of these active runs that are orphaned. Each owner is looked up once."""
        one_each = {row.owner: row for row in rows}
        free = {owner for owner, row in one_each.items() if await self.is_free(row)}
        return [row for row in rows if row.owner in free]

    async def until_news(self, news: asyncio.Event) -> None:
        """Wait before looking at a run again. `news` is `self.news` from before the last look."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL_S if self._is_remote else POLL_S / 4):
                await news.wait()

    def entry_again(self, id: str, target: Target[Any] | None, deps: Any = None) -> Entry:
        """For a run's recorded input, with whatever else it was given in this runtime."""
        driver = self.drivers.get(id)
        own = driver.entry_again if driver and driver.run else self._entries.get(id)
        if own is None:
            own = Entry(target, self.secrets())
        elif own.call is None or target is None:
            secrets = self.secrets(own.deps and own.deps.value)
            own = replace(own, target=target, call=None, secrets=secrets)
        if deps is None:
            return own
        own = replace(own, deps=self.live(deps), secrets=self.secrets(deps))
        if own.target and own.call:  # it holds a secret, and live arguments from the old deps
            named = {**own.call.inputs, **own.live}
            own.call = own.target.changed(self_=()).rebind(named, own.secrets, deps)
        return own

    def keep_entry(self, id: str, driver: Driver) -> None:
        """A driver is leaving its run."""
        if not driver.may_go_on:
            self._entries.pop(id, None)
        elif driver.entry.target and not driver.entry.away:
            self._entries[id] = driver.entry_again

    def forget_deps(self, id: str) -> None:
        if own := self._entries.get(id):
            self._entries[id] = replace(own, deps=None, live={})

    async def _sweep_entries(self) -> None:
        """Forget the runs that have failed, or that other processes have ended."""
        before = dict(self._entries)
        unsettled = {row.id for row in await self.ledger.store.runs(UNSETTLED)}
        for id, entry in before.items():
            if id not in unsettled and self._entries.get(id) is entry:
                del self._entries[id]
        self._sweep_entries_at = 2 * len(self._entries) + _ENTRIES_BETWEEN_SWEEPS

    def refusal(self, row: RunRow) -> BaseException | None:
        """Why this program cannot continue a run, if it has tried."""
        error = self.beyond_us.get(row.id)
        return None if isinstance(error, OtherDeps) and error.version < row.version else error

    def drive(self, id: str, entry: Entry, seen: RunRow | None = None) -> Driver:
        self.drivers[id] = driver = Driver(self, id, entry, seen)
        driver.task.add_done_callback(lambda _: self._driven(id, seen, driver))
        self.beyond_us.pop(id, None)
        return driver

    def _driven(self, id: str, seen: RunRow | None, driver: Driver) -> None:
        error = None if driver.task.cancelled() else driver.task.exception()
        if error and driver.is_unasked:
            log.warning("Run %r cannot go on: %r", id, driver.entry.secrets.scrub(str(error)))
        if error and seen and not isinstance(error, LedgerError):
            self.beyond_us[id] = error
        if isinstance(error, OtherDeps):
            error.__traceback__ = None  # which holds the run's whole history

    @property
    def _adopted(self) -> dict[str, Target[Any]]:
        """The flows whose runs it takes by itself. With a cluster, Temporal gives them out."""
        return {} if self.cluster else self.flows

    async def adopt(self, row: RunRow, entry: Entry | None = None) -> Driver | None:
        """Drive a run that needs an owner, if we have its flow."""
        if (entry is None or entry.target) and await self.is_queued(row.id):
            return None  # with no target it is only canceled, which any process may do
        if row.status not in ACTIVE or not (entry or self._may_adopt(row)):
            return None
        if not await self.is_free(row):
            return None
        if row.id not in self.drivers and (entry or self._may_adopt(row)):
            own = entry or self.entry_again(row.id, self.flows[row.flow])
            self.drive(row.id, own, row).is_unasked = entry is None
        return self.drivers.get(row.id)

    def _may_adopt(self, row: RunRow) -> bool:
        return row.flow in self._adopted and not self.refusal(row)

    async def attend(self, row: RunRow) -> None:
        """Act on the latest state of an active run, whether it is ours or needs an owner."""
        if driver := self.drivers.get(row.id):
            if driver.run and row.version > driver.run.row.version:
                driver.run.look_for_news()
        elif len(self.drivers) < MAX_ADOPTED:
            await self.adopt(row)

    async def _keep(self) -> None:
        while True:
            for line in self.lines.values():
                if line.is_behind:
                    line.changed()
            if self._adopted or self.needs_lease():
                with contextlib.suppress(LedgerError):  # each run finds out from its own writes
                    await self._look_around()
            if len(self._entries) > self._sweep_entries_at:
                with contextlib.suppress(LedgerError):
                    await self._sweep_entries()
            await asyncio.sleep(self._poll_s)

    async def _look_around(self) -> None:
        if self.needs_lease():
            await self.owner.hold()
        rows = await self.ledger.store.runs(ACTIVE)
        active = {row.id for row in rows}
        for id in self.beyond_us.keys() - active:
            if isinstance(self.beyond_us[id], OtherDeps):
                del self.beyond_us[id]
        for id, driver in list(self.drivers.items()):
            if driver.run:
                for step in driver.run.root.open_steps():
                    step.announce()
                    if step.account:
                        step.account.save_worked()
                if id not in active:  # another owner may have taken it and ended it
                    driver.run.look_for_news()
        await self._attend_all(rows)

    async def _attend_all(self, newest_first: Sequence[RunRow]) -> None:
        rows = newest_first[::-1]
        ours = [row for row in rows if row.id in self.drivers]
        others = [row for row in rows if row.id not in self.drivers and self._may_adopt(row)]
        for row in ours:
            await self.attend(row)
        for row in await self.orphans(others):
            await self.attend(row)

    async def _keep_time(self, clock: LedgerClock) -> None:
        while True:
            await asyncio.sleep(self._poll_s)
            with contextlib.suppress(LedgerError):
                await clock.set()

    async def _listen(self) -> None:
        """Act on news as it comes. Whatever this misses, the next poll finds."""
        await asyncio.sleep(_LISTEN_AFTER_S)
        store, seen = self.ledger.store, None
        while True:
            with contextlib.suppress(LedgerError):
                if seen == (seen := await store.changed(seen, 60)):
                    continue
                self.news.set()
                self.news = asyncio.Event()
                # On a queue, many runs may be ready at all times, and the next poll is soon enough.
                if (self.drivers or self.flows) and not self.cluster:
                    await self._attend_all(await store.runs(["ready"]))
            await asyncio.sleep(_REST_AFTER_NEWS_S)

    async def _let_writes_land(self) -> None:
        # A write that is cut off is unknown, so it gets a moment. A thread takes two cancels.
        for wait_s in (_WRITES_GRACE_S, _STRAGGLERS_S / 2, _STRAGGLERS_S / 2):
            if sendings := [each for group in self.sending.values() for each in group]:
                await asyncio.wait([each.task for each in sendings], timeout=wait_s)
                for sending in sendings:
                    sending.interrupt()

    async def close(self) -> None:
        tasks = [*self._keepers, *(driver.task for driver in self.drivers.values())]
        self.flows = {}
        for task in tasks:
            task.cancel()
        try:
            await asyncio.wait(tasks)
            await self._let_writes_land()
            if self._errands:
                await asyncio.wait(self._errands, timeout=_WRITES_GRACE_S)
            if self._stragglers:
                await asyncio.wait(self._stragglers, timeout=_STRAGGLERS_S)
            for task in self._stragglers:
                task.cancel()
            if returning := [line.task for line in self.lines.values() if line.task]:
                await asyncio.wait(returning, timeout=_STRAGGLERS_S)
            with contextlib.suppress(HandoffsError):
                await self.owner.resign()
            self.own_deps.fingerprint()  # to learn what its runs have changed in them
        finally:
            self.owner.stop_heartbeat()
            self._stop_watching()
            await self.ledger.close()
