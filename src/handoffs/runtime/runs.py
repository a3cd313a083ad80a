"""One execution of a run by its owner: until it ends, parks, or is taken away."""

from __future__ import annotations

import asyncio
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec

from handoffs.core.errors import HandoffsError, LedgerError
from handoffs.core.outcomes import Cause, Outcome, cause
from handoffs.core.payloads import canonical
from handoffs.core.secrets import Secrets
from handoffs.ledger.history import History, StepLog
from handoffs.ledger.ledger import add_record
from handoffs.ledger.records import ID_VERSION, NEWS, ROOT, Decided, Ended, Late, Record
from handoffs.ledger.store import Put, RunRow, Verdict, Write
from handoffs.runtime import queues
from handoffs.runtime.branches import is_passive
from handoffs.runtime.effects.tracker import RunEffects
from handoffs.runtime.inbox import RunInbox
from handoffs.runtime.replay import let_tasks_settle
from handoffs.runtime.retrying import root_for
from handoffs.runtime.state.shared import RunStates
from handoffs.runtime.steps import Closed, Step
from handoffs.runtime.tally import Tally
from handoffs.runtime.targets import Call, Target

if TYPE_CHECKING:
    from handoffs.core.effects import Effect
    from handoffs.core.facts import Evidence
    from handoffs.runtime.caching import RunCache
    from handoffs.runtime.deps_changes import DepsChanges
    from handoffs.runtime.host import Host

# When all steps wait for a person but some task is busy with a timer or I/O of its own, the run
# gives it this long to start a step. Parking sooner is safe: the task runs again on resume.
LINGER_S = 10.0
_LINGER_POLL_S = 0.02
_UNWIND_S = 2.0
_NOTE_CHARS = 200


class Fenced(BaseException):
    """Another owner has taken the run."""


class Run:
    row: RunRow
    has_waited = False
    cache: RunCache | None = None
    stand_in: Callable[[Step], Target[Any]] | None = None  # who does each step, if not its target
    queue = ""  # the one for which a runner drives it
    away: queues.Away | None = None  # only on a queue
    parks_asleep = False
    deps_changes: DepsChanges | None = None  # from when an agent begins, if the run has deps
    _conditions: Sequence[Put] = ()  # of each write, besides the fence
    _stopped: BaseException | None = None
    _has_news = False
    _write: Write | None = None
    _batch: list[Write] | None = None

    def __init__(
        self, host: Host, history: History, target: Target[Any], call: Call, secrets: Secrets
    ) -> None:
        self.host, self.history, self.secrets = host, history, secrets
        self.id, self.loop = history.run, host.loop
        self.ledger, self.clock, self.deps = host.ledger, host.clock, host.deps
        self.hooks = [hook for hook in (host.on_wait, target.on_wait) if hook]
        self.root = Step(self, None, ROOT, root_for(target, history), call, 0)
        self.alarms: dict[str, float] = {}  # by step: the ends of sleeps through which it may park
        self._tick = 0
        self._changed = asyncio.Event()

    @property
    def fence(self) -> int:
        return self.row.fence

    @functools.cached_property
    def id_version(self) -> int:
        root = self.history.steps.get(ROOT)
        return root.start.id_version if root else ID_VERSION

    @functools.cached_property
    def former_addresses(self) -> dict[str, str]:
        """For the address of a call in this execution, the one that its records have."""
        return {}

    @functools.cached_property
    def inbox(self) -> RunInbox:
        return RunInbox(self)

    @functools.cached_property
    def effects(self) -> RunEffects:
        return RunEffects(self)

    @functools.cached_property
    def states(self) -> RunStates:
        return RunStates(self)

    @functools.cached_property
    def reads(self) -> dict[str, tuple[Target[Any], Call]]:
        """The calls behind facts that can grow old, by the fact's id."""
        return {}

    @functools.cached_property
    def artifact_evidence(self) -> dict[str, Evidence]:
        """The facts behind the artifacts of this execution, by the step that stored each."""
        return {}

    @functools.cached_property
    def reading_news(self) -> asyncio.Lock:
        return asyncio.Lock()

    def next_tick(self) -> int:
        self._tick += 1
        return self._tick

    @functools.cached_property
    def _revisions(self) -> Counter[tuple[str, bytes]]:
        return Counter(log.fact.subject for log in self.history.steps.values() if log.fact)

    def next_revision(self, source: str, scope: dict[str, Any], address: str) -> int:
        self._revisions[subject := (source, canonical(scope) + address.encode())] += 1
        return self._revisions[subject]

    # Queues. A runner that performs one step for the run's owner answers these otherwise.

    def queue_for(self, target: Target[Any]) -> str:
        """The queue on which a step of this target works; empty if it works with the run."""
        return target.queue if self.away else ""

    def all_effects(self) -> Iterable[Effect]:
        return self.history.effects.values()

    async def afford(self, **amounts: float) -> None:
        """Before the budgets are consulted for these amounts."""

    async def next_version(self, artifact: str) -> int:
        versions = self.history.artifact_versions
        versions[artifact] = versions.get(artifact, 0) + 1
        return versions[artifact]

    # Writing

    def append(self, record: Record, step: Step | None = None, put: Put | None = None) -> None:
        """Add a record to the next commit, and deliver `step` once that is on disk."""
        if self._stopped:
            return
        if self._write is None or self._batch is not self.ledger.batch:
            self._write = Write(self.id, self.row.fence, puts=[*self._conditions])
            self._batch = self.ledger.batch
            self._to_deliver: list[Step] = []
            self.ledger.submit(self._write, functools.partial(self._written, self._to_deliver))
        add_record(self._write, record)
        if put:
            self._write.puts.append(put)
        if step:
            self._to_deliver.append(step)

    def _written(self, steps: list[Step], verdict: Verdict | LedgerError) -> None:
        if verdict == "ok":
            for step in steps:
                step.deliver()
        elif verdict != "conflict" or self._conditions:
            self.stop(verdict if isinstance(verdict, LedgerError) else Fenced())

    async def commit(
        self, records: Sequence[Record], puts: Sequence[Put] = (), version: int | None = None
    ) -> bool:
        """Write under the fence, and wait for the disk. False if a version was not as expected."""
        if self._stopped:
            raise Closed(f"Run {self.id} has stopped.")
        write = Write(self.id, self.row.fence, version, puts=[*self._conditions, *puts])
        for record in records:
            add_record(write, record)
        try:
            return await self._commit(write)
        except (LedgerError, Fenced) as error:
            self._give_up(error)

    def _give_up(self, error: BaseException) -> NoReturn:
        self.stop(error)
        raise Closed(f"Run {self.id} has stopped.") from None

    async def _commit(self, write: Write) -> bool:
        self._write = None  # later records must come after this write
        verdict = await self.ledger.commit(write)
        if verdict == "fenced":
            raise Fenced
        return verdict == "ok"

    def record_late(self, late: Late) -> None:
        """The one thing that needs no fence, since it changes no decision."""
        write = Write(self.id)
        add_record(write, late)
        self.ledger.submit(write, lambda verdict: None)

    # Driving

    def wake(self) -> None:
        self._changed.set()

    def look_for_news(self) -> None:
        self._has_news = True
        self.wake()

    def stop(self, error: BaseException) -> None:
        """Give up this execution at once, and record nothing more."""
        if not self._stopped:
            self._stopped = error
            self.root.unwind()
            self.wake()

    async def drive(self) -> Outcome[Any] | None:
        """The run's outcome; None if it must be taken up again, by us or by its new owner."""
        self._tick = self.history.last_tick
        try:
            if self.history.effects:
                await self.effects.refresh()
            self.root.begin()
            self._obey_cancel()
            await self._until_ended_or_idle()
            return await self._leave()
        except (Fenced, HandoffsError, asyncio.CancelledError) as raised:
            self.stop(raised)
            error = self._stopped if isinstance(raised, Closed) and self._stopped else raised
            if isinstance(error, Fenced):
                return None
            if not isinstance(error, LedgerError):
                await self._set_status("ready", "It was interrupted.", release=True)
            raise error from error.__cause__

    async def _until_ended_or_idle(self) -> None:
        root = self.root
        while True:
            self._changed.clear()
            if self._stopped:
                raise self._stopped
            if root.closed:
                return await self._tidy()
            if self._has_news:
                await self.take_in_news()
            elif root.waiting:
                if await self._is_idle():
                    await self._tidy()
                    if root.waiting and not self._changed.is_set():
                        return None
            else:
                await self._changed.wait()

    async def _tidy(self) -> None:
        """Before leaving, see that whatever needs a person is in the inbox, and made known."""
        if self.history.effects:
            await self.effects.settle_loose_ends(patiently=False)
        if self.history.items:
            await self.inbox.hooks_done()

    async def _is_idle(self) -> bool:
        deadline = self.loop.time() + LINGER_S
        await let_tasks_settle()
        while self.root.waiting and not self._changed.is_set():
            if self.loop.time() > deadline or all(map(_only_waits, self.root.open_steps())):
                return await self.inbox.post_deferred()
            await asyncio.sleep(_LINGER_POLL_S)
        return False

    async def take_in_news(self) -> None:
        """Learn what people have decided since the last look."""
        self._has_news = False
        try:
            async with self.reading_news:
                await self._read_news()
        except (LedgerError, Fenced) as error:
            self._give_up(error)

    async def _read_news(self) -> None:
        row = await self._own_row()
        records, position = await self.ledger.read(self.id, self.history.position, NEWS)
        if position > self.history.position:
            await self.effects.refresh()
            self.history.position = position
            for record in records:
                if isinstance(record, Decided):
                    self.inbox.take_in(record)
                else:
                    self.history.apply(record)
        await self._act_on_news(row)

    async def _act_on_news(self, row: RunRow) -> None:
        self._obey_cancel()
        if row.version > self.row.version and not (self.history.cancel and not self.root.closed):
            self.row = row
            await self._try_status("running", "", release=False)

    def _obey_cancel(self) -> None:
        if self.history.cancel and not self.root.closed:
            if self.away and self.away.puts_off(self.root, self.look_for_news):
                return
            message = f"{self.history.cancel.by} canceled the run. Start a new one if needed."
            why = cause("canceled", "canceled", message)
            # Steps that a park or a crash left open have no task that would end them.
            left = [log for step in self.root.open_steps() for log in step.unreached.values()]
            self.end_left_open(left, why)
            if self.root.log:  # a run of one effect is canceled without that effect's code
                self.root.effect = self.root.effect or self.root.log.effect
            self.root.close([why])

    def end_left_open(self, left: list[StepLog], why: Cause) -> None:
        """End what is open at and below these recorded steps, none of whose code is running."""
        for log in (log for top in left for log in top.walk()):
            if log.end is None and log.start.kind != "effect":
                (tally := Tally(log.start.kind)).add_unreached(log)
                effects = map(self.effects.present, tally.effects.values())
                end = Ended(log.id, self.clock.now(), self.next_tick(), None, why.status)
                end.reason = why.reason
                end.effects = tuple((each.id, each.state, each.reused) for each in effects)
                self.append(end)
                self.effects.call_off(log.children)
        self.effects.call_off(left)

    async def _own_row(self) -> RunRow:
        row = await self.ledger.store.run(self.id)
        if row is None or row.fence != self.row.fence:
            raise Fenced
        return row

    async def _leave(self) -> Outcome[Any] | None:
        if self.history.items:
            self.inbox.withdraw_unwanted()
        outcome, until = self.root.outcome, min(self.alarms.values(), default=None)
        if outcome is None:
            await self._unwind()
            outcome = self.history.waiting()
        note = "" if outcome.status == "completed" else outcome.reason.message[:_NOTE_CHARS]
        if isinstance(self._stopped, LedgerError):
            raise self._stopped
        now = self.history.effects
        outdated = any(each.lowers and not now[each.id].lowers for each in outcome.effects)
        if until and outcome.status == "input_required" and not self.history.open_items():
            note = f"It sleeps until {datetime.fromtimestamp(until, UTC):%Y-%m-%d %H:%M:%S} UTC."
            if await self._try_status("running", note, release=True, until=until):
                return None
        elif not outdated and await self._try_status(outcome.status, note, True, until):
            return outcome
        # News came as it was leaving. That matters to a run that is waiting for some.
        settled = outcome.status not in ("input_required", "unknown")
        await self._set_status(outcome.status if settled else "ready", note, release=True)
        return outcome if settled else None

    async def _unwind(self) -> None:
        tasks = [step.task for step in self.root.open_steps() if step.task]
        for step in self.root.open_steps():
            if step.account:
                step.account.save_worked(finally_=True)
        self.stop(Closed())
        await asyncio.wait(tasks, timeout=_UNWIND_S)

    async def _set_status(self, status: str, note: str, release: bool) -> None:
        try:
            while not await self._try_status(status, note, release):
                self.row = await self._own_row()
        except Fenced:
            pass

    async def _try_status(
        self, status: str, note: str, release: bool, until: float | None = None
    ) -> bool:
        row = self.row
        changed = msgspec.structs.replace(
            row,
            status=status,
            note=note,
            updated=self.clock.now(),
            version=row.version + 1,
            fence=row.fence + release,
            owner=None if release else row.owner,
        )
        alarm = [queues.Place(self.queue, changed.version, until).put(self.id)] if until else []
        if not await self._commit(Write(self.id, row.fence, row.version, changed, puts=alarm)):
            return False
        if not release and changed.version > self.row.version:
            self.row = changed
        return True


def _only_waits(step: Step) -> bool:
    if step.run.inbox.has_deferred and len(step.threads) > len(step.children):
        return False  # a thread that is in no call may yet get to the write that replay lacks
    tasks = [*step.tasks, *filter(None, [step.task])]
    return step.asking or step.parks_at_once or all(map(is_passive, tasks))
