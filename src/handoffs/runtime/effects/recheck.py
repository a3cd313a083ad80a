"""The recheck at the door: is the evidence that an effect rests on still good?"""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

import msgspec

from handoffs.core.errors import UsageError
from handoffs.core.facts import Evidence, Fact
from handoffs.core.outcomes import Stop
from handoffs.core.payloads import Payload, canonical, encode, preview
from handoffs.ledger.records import Start
from handoffs.runtime.branches import Branch
from handoffs.runtime.calls import settle
from handoffs.runtime.recall import recall
from handoffs.runtime.steps import Step

if TYPE_CHECKING:
    from handoffs.runtime.effects.declaring import EffectTarget

_READS_AT_ONCE = 8


class Change(msgspec.Struct):
    """A fact that is past its limit, and what it reads now; None if it cannot be read from here."""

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
        self._rests_on = Evidence(
            [step.parent.evidence() if step.parent else Evidence(), step.handed]
        )

    async def facts(self) -> list[Fact]:
        return await self._target.narrow(self._rests_on.latest(), self._step.call)

    def require_current_state(self) -> None:
        """A write decided on a version of shared state that has since been replaced is stale."""
        step = self._step
        if step.parent and step.run.history.states and not self._target.contained:
            for why in step.run.states.overtaken(step.parent):
                raise Stop(
                    "stale", why.reason.code, f"{step.target.name} was not sent. {why.reason}"
                )

    async def changes(self) -> list[Change]:
        """Read again what is past its limit. Returns what differs, if that is not still valid."""
        step, run = self._step, self._step.run
        again: dict[str, Change] = {}
        at_once = 1 if self._target.gate else _READS_AT_ONCE  # they may share the effect's slot
        # Reading takes time, in which more facts can pass their limits.
        while due := [
            fact
            for fact in await self._target.narrow(
                self._rests_on.outdated(run.clock.datetime()), step.call
            )
            if fact.id not in again
        ]:
            for first in range(0, len(due), at_once):
                batch = map(self._read_again, due[first : first + at_once])
                again |= {change.old.id: change for change in await asyncio.gather(*batch)}
        changed = [change for change in again.values() if not _is_same(change)]
        if changed and all(change.new for change in changed):
            old = await self.facts()
            new = [(fact.id in again and again[fact.id].new) or fact for fact in old]
            if await self._target.accepts(step.call, Evidence(old), Evidence(new)):
                return []
        return changed

    async def _read_again(self, old: Fact) -> Change:
        step, run = self._step, self._step.run
        try:
            source, call = run.reads.get(old.id) or recall(run, self._start_of(old), step.call.live)
        except UsageError:
            return Change(old, None)
        # A path that no other execution has, so that this is never a replay.
        live = Branch(step, f"recheck {run.fence} {run.next_tick()}", aside=True)
        outcome = await settle(Step.under(live, source, call))
        if outcome.status != "completed" and outcome.reason.code != "definite_error":
            message = f"{step.target.name} was not sent, since its evidence is old and did not "
            raise Stop("stale", "stale_fact", f"{message}come back fresh. {outcome.reason}")
        change = Change(old, outcome.evidence[0])
        if _is_same(change):  # a changed reading stays here: the caller has not seen it
            step.tally.rest_on(outcome)
        return change

    def _start_of(self, fact: Fact) -> Start:
        run, _, id = fact.id.rpartition("/")
        if run == self._step.run.id and id in self._step.run.history.steps:
            return self._step.run.history.steps[id].start
        return Start("", "source", fact.source, 0, 0, Payload(msgspec.Raw(encode(fact.scope))))


def _is_same(change: Change) -> bool:
    old, new = change.old, change.new
    return new is not None and canonical(old.value) == canonical(new.value)
