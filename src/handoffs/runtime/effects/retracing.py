"""Holding a new write when code that is run again has not come the way that it came before.

A retry gets the results of the earlier attempt's writes. That is sound only while it makes them
all: the earlier attempt may have gone on to undo one, or to finish the item that it was for.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from handoffs.core.effects import UNWRITTEN, Effect
from handoffs.core.facts import Evidence, Fact
from handoffs.core.items import Identifiers
from handoffs.core.payloads import Payload, canonical
from handoffs.core.quantities import has_moved_by
from handoffs.runtime.effects.contention import reads_before

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step

_ABSENT = (*UNWRITTEN, "compensated")
_LATER_WRITES_KEPT = 16
_LONG_SLEEP_S = 3600.0


class EarlierAttempt:
    """An attempt's readings, as it first found them, and the effects that it called."""

    def __init__(self, evidence: Evidence, effects: Sequence[Effect]) -> None:
        self._evidence, self._writes = evidence, len(effects)
        self.effect_names = {each.name for each in effects}

    @functools.cached_property
    def _facts(self) -> dict[tuple[str, bytes], Fact]:
        return {it.subject: it for it in sorted(self._evidence, key=lambda fact: fact.recency)}

    def lacks(self, fact: Fact) -> bool:
        return fact.subject not in self._facts

    def differ_by_writes(self, fact: Fact, arguments: dict[str, Any]) -> bool:
        before = self._facts.get(fact.subject)
        return bool(before and has_moved_by(before.value, fact.value, arguments, self._writes))


class LaterWrite(NamedTuple):
    """A child that wrote and completed. With no `name`, it is a long sleep."""

    tick: int
    name: str
    arguments: Identifiers
    action: str


def note_later_write(child: Step, action: str) -> None:
    assert child.caller
    arguments = Identifiers.of(child.call.plain)
    write = LaterWrite(child.since, child.target.name if action else "", arguments, action)
    child.caller.later_writes = (*child.caller.later_writes, write)[-_LATER_WRITES_KEPT:]


def note_sleep(child: Step, ended: float) -> None:
    """After a long one, the same handoff is more likely the next of a series than a retry."""
    if ended - child.started >= _LONG_SLEEP_S:
        note_later_write(child, "")


def doubt_about(step: Step, id: str) -> str:
    """Why a retry may mean an equal write as one more. Empty if nothing suggests that."""
    for attempt, parent in itertools.pairwise(step.lineage()):
        unused, first = parent.tally.unused.get(id), parent.tally.read_with.get(id)
        if not (unused and first and attempt.caller) or attempt is step:
            continue
        if any(first.differ_by_writes(it.fact, step.call.plain) for it in reads_before(step)):
            return "and may since have read its result"
        for write in step.caller.later_writes if step.caller and not attempt.has_reused else ():
            if write.name not in (*first.effect_names, ""):
                return f"and {write.action} may since have undone it"
        own = Identifiers.of(step.call.plain)
        for write in attempt.caller.later_writes:
            is_between = write.tick > unused.tick and write.name != attempt.target.name
            if is_between and not write.name:
                return "but that was before a long sleep"
            may_be_anything = not (own.values and write.arguments.values)
            if is_between and (may_be_anything or write.arguments.is_about(own)):
                return f"and {write.action} may since have undone it"
    return ""


def successors(effects: Iterable[Effect]) -> dict[str, str]:
    """For each of an attempt's writes, the id of the next."""
    ids = (each.id for each in sorted(effects, key=lambda each: each.at))
    return dict(itertools.pairwise(ids))


def note_retraced(attempt: Step, step: Step, id: str) -> None:
    """By `step`, an attempt stands for a write that its caller has from an earlier one."""
    assert attempt.parent
    unused, now = attempt.parent.tally.unused[id], attempt.run.effects.now
    reused, attempt.has_reused = attempt.due.pop(id, None), True
    if reused and _has_read_anew(attempt, step, reused):
        attempt.due[id] = reused
    reused = reused or (id if now[id].key is None else None)
    if reused and unused.successor and unused.successor not in attempt.writers:
        attempt.due[unused.successor] = reused
    if attempt.run.history.items:  # a hold may have become needless
        attempt.run.inbox.interrupt()


def _has_read_anew(attempt: Step, step: Step, reused: str) -> bool:
    """Whether its code has read, since a reused write, what the earlier attempt did not.

    The earlier attempt's next write may have undone that one, as `thaw` does `freeze`.
    """
    assert attempt.parent
    first, writer = attempt.parent.tally.read_with.get(reused), attempt.writers.get(reused)
    if not (first and writer) or attempt.target.is_model or step.target.kind != "effect":
        return False
    since = writer.log.start.tick if writer.log else writer.tick
    return any(it.tick > since and first.lacks(it.fact) for it in reads_before(step))


def note_undone(step: Step, id: str) -> None:
    """That write has been compensated, so it is not reused after all."""
    for attempt in step.lineage():
        attempt.due = {due: reused for due, reused in attempt.due.items() if reused != id}


def note_secret(step: Step, result: Payload | None) -> None:
    """A step whose recorded result held a secret has run again."""
    assert step.log and step.log.end and step.log.end.value and step.outcome is not None
    history = step.run.history
    is_renewed = math.isfinite(step.outcome.evidence.fresh_until)  # it was to expire anyway
    if result is None or is_renewed or step.target.kind == "effect":
        return
    if canonical(result.plain()) != canonical(step.log.end.value.plain()):
        made = (
            log.effect.id
            for log in history.steps.values()
            if log.effect and log.start.tick > step.log.start.tick and not log.effect.contained
        )
        if id := next((it for it in made if history.effects[it].state not in UNWRITTEN), None):
            step.run.effects.other_secret.setdefault(id, step.target.name)


def holds(step: Step) -> dict[str, str]:
    """The earlier writes that speak against this one, each with words for a person."""
    effects = step.run.effects
    found = {
        id: f"{name} now gives another secret than when {effects.now[id].action} was made. "
        "If it is only a renewed credential, allow this, and give its source a `max_age`."
        for id, name in effects.other_secret.items()
    }
    for attempt in step.lineage():
        found |= left_out(attempt)
    return found


def left_out(attempt: Step) -> dict[str, str]:
    """The earlier attempt's writes that may have undone one which this attempt has reused."""
    now, found = attempt.run.effects.now, {}
    for id, reused in attempt.due.items():
        if all(now[it].state not in _ABSENT for it in (id, reused)):
            how = (
                "and this one has read since" if id in attempt.writers else "which this one has not"
            )
            found[id] = (
                f"{now[reused].action} was made by an earlier attempt, and not again. That attempt "
                f"then made {now[id].action}, {how}. If {now[reused].name} is needed again, deny "
                "this and start a new run."
            )
    return found


def note_waiver(step: Step, effect: Effect) -> None:
    """A person has let this write go ahead of some others."""
    for id in effect.waives:
        step.run.effects.other_secret.pop(id, None)
        for attempt in step.lineage():
            attempt.due.pop(id, None)
