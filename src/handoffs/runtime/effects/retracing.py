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
from handoffs.runtime.effects.contention import reads_before

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step

_ABSENT = (*UNWRITTEN, "compensated")


class Lists:
    """The lists that an attempt read, as it first found them."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence

    @functools.cached_property
    def _lengths(self) -> dict[tuple[str, bytes], int]:
        oldest_last = sorted(self._evidence, key=lambda fact: fact.recency)
        return {fact.subject: _rows_in(fact.value) for fact in oldest_last}

    def is_longer_than(self, fact: Fact) -> bool:
        return self._lengths.get(fact.subject, 0) > _rows_in(fact.value)


def _rows_in(plain: Any) -> int:
    parts = plain.values() if isinstance(plain, dict) else [plain]
    return sum(len(each) for each in parts if isinstance(each, list))


def has_list_shrunk(step: Step, id: str) -> bool:
    """Whether an earlier attempt's write may have been for an item that is no longer listed."""
    for attempt, parent in itertools.pairwise(step.lineage()):
        if id in parent.tally.unused and (before := parent.tally.read_with.get(id)):
            reads = reads_before(step) if attempt is not step else ()
            return any(before.is_longer_than(each.fact) for each in reads)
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
        for id, reused in attempt.due.items():
            if all(effects.now[it].state not in _ABSENT for it in (id, reused)):
                found[id] = (
                    f"{effects.now[reused].action} was made by an earlier attempt, and not again. "
                    f"That attempt then made {effects.now[id].action}, which this one has not. "
                    "Deny this if the first was needed again."
                )
    return found


def note_waiver(step: Step, effect: Effect) -> None:
    """A person has let this write go ahead of some others."""
    for id in effect.waives:
        step.run.effects.other_secret.pop(id, None)
        for attempt in step.lineage():
            attempt.due.pop(id, None)
