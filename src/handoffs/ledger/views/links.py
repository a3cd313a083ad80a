"""Which step's result went into which, as far as the records show it."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from handoffs.core.artifacts import handles_in
from handoffs.ledger.history import History, StepLog
from handoffs.ledger.records import Seen
from handoffs.ledger.views.changes import states_of
from handoffs.ledger.views.parts import step_named

How = Literal[
    "cited",  # a check of the user names this reading
    "shown",  # the user's approver was shown this reading
    "stored",  # the user is an artifact that holds this result
    "handed",  # it came with the user's input
    "read",  # the user read this entry of a shared state
    "rested_on",  # its evidence is part of the user's
    "had",  # the user is an effect, and its caller had this in hand
]


class Link(NamedTuple):
    source: StepLog
    user: StepLog
    how: How


class Links:
    """A plain value that a flow passes on leaves no record, and so no link."""

    def __init__(self, history: History) -> None:
        self._history = history
        self.states = states_of(history)
        self._shown = {item.step for item in history.items.values() if item.kind == "approval"}
        self._into: defaultdict[str, dict[str, Link]] = defaultdict(dict)
        for source, user, how in self._recorded():
            if source and user and source is not user:
                self._into[user.id].setdefault(source.id, Link(source, user, how))

    def __iter__(self) -> Iterator[Link]:
        """All but those of the kind `had`, whose number can be the square of the steps'."""
        for links in self._into.values():
            yield from links.values()

    def into(self, step: StepLog) -> list[Link]:
        had = had_by_caller(self._history, step) if self._rests_on_all(step) else []
        links = {each.id: Link(each, step, "had") for each in had} | self._into.get(step.id, {})
        return list(links.values())

    def out_of(self, step: StepLog) -> list[Link]:
        links = {link.user.id: link for link in self if link.source is step}
        handed = (link.user for link in links.values() if step.id in link.user.start.handed)
        users = [child for caller in handed for child in caller.children]
        caller = self._history.steps.get(step.start.parent)
        if caller and step.end and _gave_evidence(step):
            users += [each for each in caller.children if each.start.tick > step.end.tick]
        for user in filter(self._rests_on_all, users):
            links.setdefault(user.id, Link(step, user, "had"))
        return list(links.values())

    def to_first_writes(self) -> Iterator[Link]:
        """Of the kind `had`: from each result to the first effect that was made with it in hand."""
        for caller in self._history.steps.values():
            if effects := sorted(filter(self._rests_on_all, caller.children), key=_began):
                for source in had_by_caller(self._history, effects[-1]):
                    first = bisect.bisect(effects, source.end.tick if source.end else 0, key=_began)
                    yield from (
                        Link(source, effect, "had") for effect in effects[first : first + 1]
                    )

    def _rests_on_all(self, step: StepLog) -> bool:
        """Only a request for approval records which of its caller's facts an effect rests on."""
        return step.start.kind == "effect" and step.id not in self._shown

    def _recorded(self) -> Iterator[tuple[StepLog | None, StepLog | None, How]]:
        """Where two steps are linked in several ways, the first counts."""
        history, find = self._history, self._history.steps.get
        for item in history.items.values():
            for fact in (*item.before, *item.evidence):
                yield step_named(history, fact.id), find(item.step), "shown"
        for stored in history.artifacts.values():
            yield step_named(history, stored.origin), find(stored.step), "stored"
        for id, state in self.states.items():
            for seen in (each for each in history.states[id] if isinstance(each, Seen)):
                for key in seen.keys:
                    yield find(state.writer(key, seen.version) or ""), find(seen.step), "read"
            for write in state.writes:
                for basis in write.bases.values():
                    for key, version in basis.rests_on.items():
                        yield find(state.writer(key, version) or ""), find(write.step), "rested_on"
        for step in history.steps.values():
            for check in step.end.checks if step.end else ():
                for id in check.cites:
                    yield step_named(history, id), step, "cited"
            for id in self._handed(step):
                yield find(id), step, "handed"
            for id in step.end.rests_on if step.end else ():
                yield find(id), step, "rested_on"

    def _handed(self, step: StepLog) -> Iterator[str]:
        history, given = self._history, step.start.input
        yield from (*step.start.handed, *step.start.drafts)
        for handle in handles_in(bytes(given.json).decode()) if given and history.artifacts else ():
            if handle in history.artifacts:
                yield history.artifacts[handle].step


def _began(step: StepLog) -> int:
    return step.start.tick


def _gave_evidence(step: StepLog) -> bool:
    """To its caller. A source's fact stands even when it is old, but a worker's result does not."""
    if not (step.end and step.evidence) or step.start.aside or step.end.status == "rejected":
        return False
    return step.end.status in ("completed", "partial") or step.start.kind == "source"


def had_by_caller(history: History, effect: StepLog) -> list[StepLog]:
    """The steps whose evidence an effect's caller had been handed, or had gathered, by then."""
    caller = history.steps.get(effect.start.parent)
    if caller is None:
        return []
    earlier = (each for each in caller.children if each.end and each.end.tick < effect.start.tick)
    return [*(history.steps[id] for id in caller.start.handed), *filter(_gave_evidence, earlier)]
