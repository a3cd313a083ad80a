"""Holding a new write when code that is run again has not come the way that it came before.

A retry gets the results of the earlier attempt's writes. That is sound only while it makes them
all: the earlier attempt may have gone on to undo one, or to finish the item that it was for.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from handoffs.core.effects import UNWRITTEN, Effect
from handoffs.core.facts import Evidence, Fact
from handoffs.core.payloads import Payload, canonical
from handoffs.core.quantities import has_moved_by
from handoffs.runtime.effects.contention import reads_before

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step

_ABSENT = (*UNWRITTEN, "compensated")


class FirstReadings:
    """The counts in an attempt's readings, as it first found them, and how many writes it made."""

    def __init__(self, evidence: Evidence, writes: int) -> None:
        self._evidence, self._writes = evidence, writes

    @functools.cached_property
    def _facts(self) -> dict[tuple[str, bytes], Fact]:
        return {it.subject: it for it in sorted(self._evidence, key=lambda fact: fact.recency)}

    def differ_by_writes(self, fact: Fact, arguments: dict[str, Any]) -> bool:
        before = self._facts.get(fact.subject)
        return bool(before and has_moved_by(before.value, fact.value, arguments, self._writes))


def readings_show(step: Step, id: str) -> bool:
    """Whether a retry has read the result of an earlier write, and so may mean another."""
    for attempt, parent in itertools.pairwise(step.lineage()):
        if id in parent.tally.unused and (first := parent.tally.read_with.get(id)):
            reads = reads_before(step) if attempt is not step else ()
            return any(first.differ_by_writes(each.fact, step.call.plain) for each in reads)
    return False


def successors(effects: Iterable[Effect]) -> dict[str, str]:
    """For each of an attempt's writes, the id of the next."""
    ids = (each.id for each in sorted(effects, key=lambda each: each.at))
    return dict(itertools.pairwise(ids))


def note_retraced(attempt: Step, id: str) -> None:
    """An attempt stands for a write that its caller has from an earlier one."""
    assert attempt.parent
    unused, now = attempt.parent.tally.unused[id], attempt.run.effects.now
    reused = attempt.due.pop(id, None) or (id if now[id].key is None else None)
    if reused and unused.successor and unused.successor not in attempt.writers:
        attempt.due[unused.successor] = reused
    if attempt.run.history.items:  # a hold may have become needless
        attempt.run.inbox.interrupt()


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
    now = attempt.run.effects.now
    return {
        id: f"{now[reused].action} was made by an earlier attempt, and not again. That attempt "
        f"then made {now[id].action}, which this one has not. If {now[reused].name} is needed "
        "again, deny this and start a new run."
        for id, reused in attempt.due.items()
        if all(now[it].state not in _ABSENT for it in (id, reused))
    }


def note_waiver(step: Step, effect: Effect) -> None:
    """A person has let this write go ahead of some others."""
    for id in effect.waives:
        step.run.effects.other_secret.pop(id, None)
        for attempt in step.lineage():
            attempt.due.pop(id, None)
