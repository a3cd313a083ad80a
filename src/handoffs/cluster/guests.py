"""Performing one step of a run that another runner owns.

A guest is an execution of the run that begins at that step, below a stand-in for its callers. It
writes the run's own records, so evidence, approvals and reports know of no hop. It differs from
an owner in that it can be recalled, asks for what the whole run shares, and leaves the run's row
and the step's outcome for the owner to write.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from msgspec.structs import replace

from handoffs.cluster import visits
from handoffs.cluster.allowances import Allowance
from handoffs.cluster.away import Away
from handoffs.cluster.mirrors import Mirror
from handoffs.cluster.references import Lacking, Reference
from handoffs.cluster.visits import Grant, Request, Visit
from handoffs.core.effects import Effect
from handoffs.core.errors import LedgerError, UsageError
from handoffs.core.facts import Evidence
from handoffs.core.unpacking import Reader
from handoffs.ledger.history import History
from handoffs.ledger.records import Ended, Record, StepKind, Stored
from handoffs.ledger.store import Put, RunRow, Write
from handoffs.runtime.branches import detached
from handoffs.runtime.durable import Note
from handoffs.runtime.runs import Fenced, Run
from handoffs.runtime.state.shared import RunStates
from handoffs.runtime.steps import Closed, Step
from handoffs.runtime.targets import Call, Target

if TYPE_CHECKING:
    from handoffs.cluster.runner import Runner

_POLL_S = 0.5
_GRANT_POLL_S = 0.02


class _Callers(Note):
    kind: ClassVar[StepKind] = "flow"


class _NoStates(RunStates):
    def get(self, id: str) -> NoReturn:
        raise UsageError(
            "A shared state stays with its run, and cannot be used on a queue. "
            "Pass the worker the values that it needs, and apply its result in the flow"
        )


class Guest(Run):
    _end: Ended | None = None

    def __init__(
        self, runner: Runner, row: RunRow, visit: Visit, mirror: Mirror, deps: Any
    ) -> None:
        """Raises `Lacking`, having changed nothing, if this runner cannot perform the step."""
        host, order, callers = runner.host, visit.order, _Callers("its caller", self._perform)
        secrets = host.secrets(deps)
        super().__init__(host, History(row.id), callers, Call("", {}, secrets), secrets)
        self.deps = deps
        self.row, self.queue, self._mirror = row, visit.queue, mirror
        self._visit = replace(visit, runner=host.owner.id)
        self.states = _NoStates(self)
        self.hooks = []  # the owner calls them
        self._conditions, self._revisions = visit.unless_recalled(), mirror.revisions
        self._asking = asyncio.Lock()
        self.away = Away(runner, self, visit)
        self.stand_in, self.parks_asleep = self.away.stand_in, order.may_park_asleep
        root = self.root
        root.id, root.announced, root.depth = visit.id, True, order.depth
        root.account = self._allowance = Allowance(root, order)
        root.handed, callers.is_model = Evidence(order.facts), order.below_a_model
        self._learn_history()
        self._handoff = order.target and self._find(order.target)

    def _learn_history(self) -> None:
        history, mirror, order = self.history, self._mirror, self._visit.order
        history.position, self._tick = mirror.position, mirror.last_tick
        history.cancel = mirror.cancel
        mirror.lend(history)
        for handle in order.artifacts:
            history.artifacts[handle] = replace(mirror.artifacts[handle], makers=(self.root.id,))
        for effect in order.effects:
            history.learn(effect)
            history.effect_steps[effect.id] = mirror.effect_steps.get(effect.id, effect.step)
        mirror.graft(self._visit.step, history)
        self.effects.chosen_before = order.chosen_before
        for unused in order.unused:
            self.root.tally.add_unused(history.effects[unused.effect], unused)

    def _find(self, reference: Reference) -> tuple[Target[Any], Call]:
        target, given = reference.find(), self.history.steps[self._visit.step].start.input
        try:
            inputs = Reader().read(given, self.history.evidence_of) if given else {}
            return target.changed(queue=self.queue), target.rebind(inputs, self.secrets, self.deps)
        except UsageError as error:
            raise Lacking(f"The input of {target.name} does not fit here: {error}") from None

    async def _perform(self, root: Step) -> None:
        visit, start = self._visit, self.history.steps[self._visit.step].start
        if self._handoff:
            step = Step(self, root.branch, visit.step, *self._handoff, start.tick)
            step.attempt = start.attempt
            await step.begin().result
        else:
            await self.effects.settling(visit.order.settles).settle()
        self._finish()

    def _finish(self) -> None:
        self.root.closed = True
        self.wake()

    async def visit(self, version: int) -> None:
        """Take the visit, whose cell has this version, and work until its step ends or parks."""
        self._version = version
        watching = detached(self._watch())
        try:
            await self.host.owner.hold()
            if self.history.cancel or not await self._say(state="taken"):
                return
            await self.effects.refresh()
            self.root.begin()
            await self._until_ended_or_idle()
            if self.root.closed:
                await self._insist(state="ended", end=self._end)
                return
            waits, until = self.inbox.awaited(), min(self.alarms.values(), default=None)
            await self._unwind()
            await self._insist(state="parked", waits=tuple(waits), until=until)
        except (Fenced, Closed):
            if isinstance(self._stopped, LedgerError):
                raise self._stopped from None
        finally:
            watching.cancel()
            self.stop(Closed())

    async def _say(self, **changes: Any) -> bool:
        put = replace(self._visit, **changes).put(self._version)
        self._version += 1
        return await self._commit(Write(self.id, self.fence, puts=[*self._conditions, put]))

    async def _insist(self, **changes: Any) -> None:
        """Say it, even if the owner has meanwhile answered a request that nobody waits for."""
        while not await self._say(**changes):
            await self._reload()

    async def _reload(self) -> Visit:
        visit, self._version = await visits.load(self.ledger.store, self.id, self._visit.step)
        if visit is None or visit.id != self._visit.id or visit.state == "lost":
            raise Fenced
        return visit

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            for step in self.root.open_steps():
                step.announce()
            try:
                with contextlib.suppress(LedgerError):  # it finds out from its own writes
                    if (await self._own_row()).version > self.row.version:
                        self.look_for_news()
            except Fenced as fenced:
                return self.stop(fenced)

    # What it asks of the owner

    async def afford(self, **amounts: float) -> None:
        async with self._asking:
            if request := self._allowance.request(amounts):
                # Whoever asks may be canceled, and the owner takes back what is spare all the same.
                self._allowance.limits |= request.used
                self._allowance.take(await self._ask(request))

    async def next_version(self, artifact: str) -> int:
        async with self._asking:
            return (await self._ask(Request(artifact=artifact))).version

    async def _ask(self, request: Request) -> Grant:
        try:
            await self._insist(state="asking", request=request)
            while (visit := await self._reload()).state == "asking":
                await asyncio.sleep(_GRANT_POLL_S)
        except (LedgerError, Fenced) as error:
            self._give_up(error)
        return visit.grant or Grant()

    # Where it differs from an owner

    def queue_for(self, target: Target[Any]) -> str:
        return target.queue or self.queue

    def all_effects(self) -> Iterable[Effect]:
        return (self._mirror.effects | self.history.effects).values()

    def append(self, record: Record, step: Step | None = None, put: Put | None = None) -> None:
        if isinstance(record, Ended) and record.step in (self._visit.step, self.root.id):
            self._end = self._end or record
            self._finish()
            return
        if isinstance(record, Stored):
            record.makers += self._visit.order.lineage
        super().append(record, step, put)

    async def _commit(self, write: Write) -> bool:
        landed = await super()._commit(write)
        if not landed and await self._visit.is_recalled(self.ledger.store):
            raise Fenced
        return landed

    async def _own_row(self) -> RunRow:
        if await self._visit.is_recalled(self.ledger.store):
            raise Fenced
        return await super()._own_row()

    async def _act_on_news(self, row: RunRow) -> None:
        if self.history.cancel:
            raise Fenced
        self.row = row

    async def _tidy(self) -> None:
        """The owner sees to what is left in doubt."""
