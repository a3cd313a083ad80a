"""The recheck before a send: is the evidence that an effect rests on still good?"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from handoffs.core.errors import UsageError
from handoffs.core.facts import Evidence, Fact
from handoffs.core.items import Identifiers, carries, differs_only_in_other_items
from handoffs.core.outcomes import Cause, Outcome, Stop, cause
from handoffs.core.payloads import Payload, canonical, encode, preview
from handoffs.ledger.records import Start
from handoffs.runtime.branches import Branch
from handoffs.runtime.calls import settle
from handoffs.runtime.effects.contention import Contention
from handoffs.runtime.recall import recall
from handoffs.runtime.step_ids import next_id
from handoffs.runtime.steps import Step

if TYPE_CHECKING:
    from handoffs.runtime.effects.declaring import EffectTarget
    from handoffs.runtime.runs import Run
    from handoffs.runtime.targets import Call, Target

_READS_AT_ONCE = 8


class Change(msgspec.Struct):
    """A fact that had to be read again, and what it reads now; None if it cannot be read here."""

    old: Fact
    new: Fact | None

    def __str__(self) -> str:
        reading = f"{self.old.source}({preview(self.old.scope)})"
        if self.new is None:
            return f"{reading} is past its limit, and this process cannot read it again."
        return f"{reading} was {preview(self.old.value)} and is now {preview(self.new.value)}."


class Recheck:
    def __init__(self, step: Step, target: EffectTarget[Any]) -> None:
        self._step, self._target = step, target
        self._evidence = Evidence(
            [step.parent.evidence() if step.parent else Evidence(), step.handed]
        )
        self.contention = Contention(step)

    async def facts(self) -> list[Fact]:
        """Those that the write rests on."""
        step = self._step
        own = step.parent.readings.rested_on_by(step.write_number) if step.parent else []
        facts = Evidence([*own, step.handed]).latest() if step.handed else own
        return await self._target.narrow(facts, step.call)

    async def facts_to_show(self) -> list[Fact]:
        """As they are since the caller's own last write."""
        if parent := self._step.parent:
            read_after_write(parent)
        return [await self._after_own_write(fact) or fact for fact in await self.facts()]

    def require_current_state(self) -> None:
        """A write decided on a version of shared state that has since been replaced is stale."""
        step = self._step
        if step.parent and step.run.history.states and not self._target.contained:
            for why in step.run.states.overtaken(step.parent):
                raise Stop(
                    "stale", why.reason.code, f"{step.target.name} was not sent. {why.reason}"
                )

    async def narrow_contention(self) -> None:
        if self.contention.has_rivals:
            self.contention.keep_only(await self.facts())

    async def changes(self) -> list[Change]:
        """Read again what is too old or overtaken. Returns what differs, unless still valid."""
        again: dict[tuple[str, bytes], Change | None] = {}
        for read in self.contention.overtaken():
            outcome = await self._read(read.source, read.call)
            self.contention.learn(read, _is_same(read.fact.value, outcome.evidence[0].value))
            again[read.fact.subject] = await self._compare(read.fact, outcome)
        at_once = 1 if self._target.gate else _READS_AT_ONCE  # they may share the effect's slot
        # Reading takes time, in which more facts can pass their limits.
        while due := [fact for fact in await self._outdated() if fact.subject not in again]:
            for first in range(0, len(due), at_once):
                batch = due[first : first + at_once]
                found = await asyncio.gather(*map(self._read_again, batch))
                again |= {fact.subject: it for fact, it in zip(batch, found, strict=True)}
        changed = list(filter(None, again.values()))
        if changed and all(change.new for change in changed):
            old = await self.facts()
            new = [((change := again.get(fact.subject)) and change.new) or fact for fact in old]
            if await self._target.accepts(self._step.call, Evidence(old), Evidence(new)):
                return []
        return changed

    async def after_the_write(self) -> list[Cause]:
        """What is wrong with a write that went side by side with its rivals."""
        causes = []
        for read in self.contention.to_verify():
            try:
                new = (await self._read(read.source, read.call)).evidence[0]
            except Stop:
                continue  # the write is made, and nothing speaks against it
            if not _is_same(read.fact.value, new.value):
                self.contention.learn(read, is_unchanged=False)
                if not self._is_same_but_for_rows(read.fact, new):
                    message = (
                        f"{self._step.target.name} was made beside other writes, and one may have "
                        f"undone another. {Change(read.fact, new)} Check what it holds."
                    )
                    causes.append(cause("partial", "concurrent_change", message))
        return causes

    async def _outdated(self) -> list[Fact]:
        at = self._step.run.clock.datetime()
        if at.timestamp() < self._evidence.fresh_until:
            return []
        return [fact for fact in await self.facts() if fact.freshness(at) != "holds"]

    async def _read_again(self, old: Fact) -> Change | None:
        try:
            source, call = _call_behind(self._step.run, old, self._step.call.live)
        except UsageError:
            return Change(old, None)
        return await self._compare(old, await self._read(source, call))

    async def _read(self, source: Target[Any], call: Call) -> Outcome[Any]:
        step, run = self._step, self._step.run
        # A path that no other execution has, so that this is never a replay.
        live = Branch(step, f"recheck {run.fence} {run.next_tick()}", aside=True)
        outcome = await settle(Step.under(live, source, call))
        if outcome.status != "completed" and outcome.reason.code != "definite_error":
            message = f"{step.target.name} was not sent, since its evidence is old and did not "
            raise Stop("stale", "stale_fact", f"{message}come back fresh. {outcome.reason}")
        return outcome

    async def _compare(self, old: Fact, outcome: Outcome[Any]) -> Change | None:
        new = outcome.evidence[0]
        expected = await self._after_own_write(old) or old
        if _is_same(expected.value, new.value) or self._is_same_but_for_rows(old, new):
            self._step.tally.rest_on(outcome)
            return None
        return Change(old, new)  # the new reading stays here: the caller has not seen it

    def _is_same_but_for_rows(self, old: Fact, new: Fact) -> bool:
        """Whether a list differs only in the items that other writes were about."""
        if carries(self._step.call.plain, old.value):  # it would put those items back as they were
            return False
        step, others = self._step, self.contention.written_by_rivals(old)
        own = step.parent.readings.written_by_others(step.write_number) if step.parent else {}
        others |= {name: values | others.get(name, set()) for name, values in own.items()}
        write = Identifiers.of(step.call.plain)
        return differs_only_in_other_items(old.value, new.value, write, others)

    async def _after_own_write(self, fact: Fact) -> Fact | None:
        for caller in self._step.lineage():
            if read := caller.tally.read_after_write.get(fact.id):
                if read.outcome is None:
                    await asyncio.wait([read.result])
                is_read = read.outcome is not None and read.outcome.status == "completed"
                return read.outcome.evidence[0] if is_read and read.outcome is not None else None
        return None


def read_after_write(caller: Step) -> None:
    """A caller that has written is about to wait. Learn now what its write has changed, so that
    a later recheck does not take that for someone else's doing."""
    run, tally, number = caller.run, caller.tally, caller.tally.last_written
    tally.last_written = None
    if number is None or math.isinf(caller.evidence().fresh_until):
        return
    if run.stand_in and not run.away:  # an evaluation reads nothing that was not recorded
        return
    branch, now = Branch(caller, f"after write {number}", aside=True), run.clock.datetime()
    aging = [it for it in caller.readings.rested_on_by(number) if math.isfinite(it.fresh_until)]
    for fact in aging[-_READS_AT_ONCE:]:
        try:
            source, call = _call_behind(run, fact, {})
        except UsageError:
            continue
        is_recorded = next_id(branch, source, call) in caller.unreached
        if is_recorded or fact.freshness(now) == "holds":
            tally.read_after_write[fact.id] = Step.under(branch, source, call)


def _call_behind(run: Run, fact: Fact, live: Mapping[str, Any]) -> tuple[Target[Any], Call]:
    """Raises `UsageError` if this process cannot make it."""
    if known := run.reads.get(fact.id):
        return known
    its_run, _, id = fact.id.rpartition("/")
    if its_run == run.id and id in run.history.steps:
        source, call = recall(run, run.history.steps[id].start, live)
        found = source.address_of(call, run)
        if run.id_version > 1 and run.former_addresses.get(found, found) != fact.address:
            raise UsageError(f"{fact.source} was read through another client than the one at hand.")
        return source, call
    scope = Payload(msgspec.Raw(encode(fact.scope)))
    return recall(run, Start("", "source", fact.source, 0, 0, scope), live)


def _is_same(old: Any, new: Any) -> bool:
    return canonical(old) == canonical(new)
