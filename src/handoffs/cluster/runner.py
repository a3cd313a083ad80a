"""A runner: the activity that Temporal delivers, at least once, and the sweep behind it."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import traceback
import weakref
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from msgspec.structs import replace
from temporalio import activity
from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from handoffs.cluster import visits
from handoffs.cluster.away import Away
from handoffs.cluster.guests import Guest
from handoffs.cluster.mirrors import Mirror
from handoffs.cluster.references import Lacking
from handoffs.cluster.slots import Slots
from handoffs.cluster.visits import Visit
from handoffs.cluster.workflow import ACTIVITY, Errand, Place
from handoffs.core.errors import HandoffsError, LedgerError, UsageError
from handoffs.core.logs import logger
from handoffs.ledger.store import RunRow, Write
from handoffs.runtime import alarms, queues
from handoffs.runtime.branches import detached
from handoffs.runtime.drivers import ACTIVE, Entry

if TYPE_CHECKING:
    from handoffs.cluster.temporal import Temporal

_SWEEP_S = 0.5
_REMIND_AFTER_S = 30.0
_WAKE_AGAIN_S = 300.0  # in case Temporal has lost what it was told
_KEEP_MIRROR_S = 10.0
_SHUTDOWN_S = 3.0

log = logger()


class Runner:
    def __init__(self, temporal: Temporal, find: queues.Finder) -> None:
        self.host, self._temporal, self._find = temporal.host, temporal, find
        self._at_work: set[asyncio.Task[None]] = set()
        self._is_leaving = False
        self._mirrors: weakref.WeakValueDictionary[str, Mirror] = weakref.WeakValueDictionary()
        self._due: dict[RunRow, tuple[float, bool]] = {}  # when to wake each, and if that is again
        self._said: set[str] = set()
        self._dropped: set[tuple[str, str]] = set()  # the runs and steps of visits that broke off
        self.slots: dict[str, Slots] = {}  # for each queue's steps

    async def serve(self, names: Sequence[str], slots: int) -> None:
        temporal = self._temporal
        try:
            client = await temporal.client()
            await client.workflow_service.get_system_info(GetSystemInfoRequest())
        except Exception as error:
            raise UsageError(f"{temporal.problem(error)} Check its address and keys.") from None
        self.slots = {name: Slots(slots) for name in names}
        workers = [
            Worker(
                client,
                task_queue=temporal.task_queue(name, for_steps),
                workflows=[Place],
                activities=[self._activity],
                workflow_runner=UnsandboxedWorkflowRunner(),
                max_concurrent_activities=None if for_steps else slots,
                tuner=self.slots[name].tuner() if for_steps else None,
                max_heartbeat_throttle_interval=timedelta(seconds=self.host.lease_s / 4),
            )
            for name in self.slots
            for for_steps in (False, True)
        ]
        polling = [detached(each.run()) for each in workers]
        sweeping = [detached(self._sweep()), detached(self._sweep_alarms())]
        try:
            done, _ = await asyncio.wait([*polling, *sweeping], return_when="FIRST_COMPLETED")
            done.pop().result()
        except RuntimeError as error:
            raise UsageError(temporal.problem(error)) from None
        finally:
            self._is_leaving = True
            for task in (*sweeping, *self._at_work):
                task.cancel()
            leaving = [detached(each.shutdown()) for each in workers]
            ended = asyncio.gather(*leaving, *polling, *self._at_work, return_exceptions=True)
            await asyncio.wait([ended], timeout=_SHUTDOWN_S)
            with contextlib.suppress(LedgerError, TimeoutError):  # then they wait for its lease
                await asyncio.wait_for(self._give_up_dropped(), _SHUTDOWN_S)

    @activity.defn(name=ACTIVITY)
    async def _activity(self, errand: Errand) -> None:
        # In a task of its own: the ledger says who holds a run, whatever Temporal has concluded.
        work = self._visit(errand) if errand.step else self._drive(errand.run)
        self._at_work.add(task := self.host.in_background(work))
        task.add_done_callback(self._left)
        if self._is_leaving:
            task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            while not (await asyncio.wait([task], timeout=errand.heartbeat_s / 8))[0]:
                activity.heartbeat()
        if not task.done() or task.cancelled() or task.exception():
            # Temporal keeps this text, so the cause stays in this runner's log.
            benign = ApplicationErrorCategory.BENIGN
            raise ApplicationError("This runner has handed it back.", category=benign)

    def _left(self, task: asyncio.Task[None]) -> None:
        self._at_work.discard(task)
        if not task.cancelled() and (error := task.exception()):
            said = self.host.secrets().scrub(str(error))
            if said not in self._said:  # Temporal offers the same work again and again
                self._said = {*self._said, said} if len(self._said) < 1000 else {said}
                is_ours = isinstance(error, HandoffsError | Lacking)
                trace = "" if is_ours else "".join(["\n", *traceback.format_exception(error)])
                log.warning("Left to another runner: %r%s", said, self.host.secrets().scrub(trace))

    async def _drive(self, id: str) -> None:
        """Take a run, and drive it for as long as it has work."""
        host = self.host
        while row := await host.ledger.store.run(id):
            if row.status not in (*ACTIVE, "input_required"):
                return
            if driver := host.drivers.get(id):  # it may be leaving, with news still to act on
                await asyncio.wait([driver.task])
                continue
            place = await queues.place_of(host.ledger.store, id)
            until = place and place.alarm(row)
            left_s = until - host.clock.now() if until else 0.0
            if left_s > alarms.LONG_SLEEP_S / 2:
                if not await self._temporal.wake(row, again=True):
                    raise HandoffsError("Temporal has not been given a run's timer.")
                return
            if left_s > 0:  # taken any sooner, it would only park again
                await host.clock.sleep(min(left_s, _SWEEP_S))
                continue
            # If a live owner has it and then dies, the sweep sees to that.
            if not (place and (until or row.status in ACTIVE) and await host.is_free(row)):
                return
            if error := host.refusal(row):
                raise Lacking(str(error))
            target, deps = await self._find(row)
            if id in host.drivers:
                continue
            away = functools.partial(Away, self)
            entry = Entry(target, host.secrets(deps), None, place.queue, away, host.live(deps))
            driver = host.drive(id, entry, row)
            try:
                outcome = await driver.outcome()
            except asyncio.CancelledError:
                driver.task.cancel()
                await asyncio.wait([driver.task])
                raise
            if outcome is not None and outcome.status != "input_required":
                return

    async def _visit(self, errand: Errand) -> None:
        host = self.host
        while True:
            visit, version = await visits.load(host.ledger.store, errand.run, errand.step)
            if not visit or visit.id != errand.visit or visit.state in ("parked", "ended", "lost"):
                return
            if await visit.is_recalled(host.ledger.store):
                return
            if visit.state == "posted":
                break
            if await self._is_attended(visit):  # a blocked event loop sends Temporal no heartbeat
                await asyncio.sleep(_SWEEP_S)
            else:  # that runner has fallen silent, or handed it back
                await self._give_up(visit, version)
        row = await host.desk.row(visit.run)
        if row.fence != visit.fence:
            return
        deps = host.deps
        with contextlib.suppress(UsageError):  # it needs only the step's own code
            _, deps = await self._find(row)
        mirror = self.mirror_of(row.id)
        host.loop.call_later(_KEEP_MIRROR_S, id, mirror)  # for the run's next visit
        await mirror.catch_up(host.ledger)
        guest = Guest(self, row, visit, mirror, deps)
        host.visits[guest] = visit.id
        try:
            await guest.visit(version)
        except BaseException:
            self._dropped.add((visit.run, visit.step))
            raise
        finally:
            del host.visits[guest]

    async def _is_attended(self, visit: Visit) -> bool:
        owner = self.host.owner
        if visit.runner == owner.id:
            return visit.id in self.host.visits.values()
        return bool(visit.runner) and await owner.is_present(visit.runner)

    async def _give_up(self, visit: Visit, version: int) -> None:
        lost = replace(visit, state="lost").put(version)
        await self.host.ledger.commit(Write(visit.run, puts=[lost, *visit.unless_recalled()]))

    async def _give_up_dropped(self) -> None:
        """Other runners take us to be at work on those for as long as our lease runs."""
        store = self.host.ledger.store
        for run, step in list(self._dropped):
            visit, version = await visits.load(store, run, step)
            if (
                visit
                and visit.state in ("taken", "asking")
                and not (await self._is_attended(visit) or await visit.is_recalled(store))
            ):
                await self._give_up(visit, version)
            else:
                self._dropped.discard((run, step))

    def mirror_of(self, run: str) -> Mirror:
        return self._mirrors.get(run) or self._mirrors.setdefault(run, Mirror(run))

    async def announce(self, visit: Visit) -> float:
        """Tell Temporal of a visit. Returns how long to wait before telling it again."""
        errand = Errand(visit.run, self.host.lease_s, step=visit.step, visit=visit.id)
        is_told = await self._temporal.start(errand, visit.queue, visit.id)
        return _REMIND_AFTER_S if is_told else _SWEEP_S

    async def _sweep(self) -> None:
        """Wake the runs that nobody has woken: whoever wrote the news may have had no address of
        Temporal, or have died before using it."""
        while True:
            await asyncio.sleep(_SWEEP_S)
            with contextlib.suppress(LedgerError):
                await self._give_up_dropped()
                await self._sweep_once()

    async def _sweep_alarms(self) -> None:
        """The same for runs that wait for a time and for a person. Many may be parked for a person
        alone, so it looks seldom."""
        while True:
            pause_s = _REMIND_AFTER_S
            with contextlib.suppress(LedgerError):
                for row in await self.host.ledger.store.runs(["input_required"]):
                    if not await self._temporal.wake(row, again=True):
                        break
                else:
                    pause_s = _WAKE_AGAIN_S
            await asyncio.sleep(pause_s)

    async def _sweep_once(self) -> None:
        host, now = self.host, self.host.loop.time()
        active = await host.ledger.store.runs(ACTIVE)
        for id in host.beyond_us.keys() - {row.id for row in active}:
            del host.beyond_us[id]  # its error holds the run's whole history
        rows = [row for row in reversed(await host.orphans(active)) if row.id not in host.drivers]
        self._due = {row: self._due.get(row, (now, False)) for row in rows}
        for row, (due, again) in list(self._due.items()):
            if due >= now:  # one that is seen for the first time is most likely on its way
                continue
            if row.owner == host.owner.id and row.id not in host.drivers:
                # We lost touch with the ledger while we drove it, and others take us for its owner.
                ready = replace(row, status="ready", owner=None, version=row.version + 1)
                await host.ledger.commit(Write(row.id, row.fence, row.version, ready))
            elif await self._temporal.wake(row, again):
                self._due[row] = now + _WAKE_AGAIN_S, True
            else:
                return
