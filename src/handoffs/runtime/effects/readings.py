"""Which of its caller's facts a write rests on.

The first write rests on them all. A later one has finished with the items of earlier writes: of
each source, it rests on the readings about its own arguments and on those made since the last
write. If there are none, it rests on what that write did.
"""

from __future__ import annotations

import bisect
import dataclasses
from collections import defaultdict
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from handoffs.core.effects import APPLIED
from handoffs.core.facts import Evidence, Fact
from handoffs.core.items import Identifiers, Written

if TYPE_CHECKING:
    from datetime import datetime

    from handoffs.runtime.steps import Step

Subject: TypeAlias = tuple[str, bytes]


@dataclasses.dataclass
class _Source:
    """The readings of one source."""

    scopes: dict[Subject, Identifiers] = dataclasses.field(default_factory=dict)
    by_value: defaultdict[str, list[Subject]] = dataclasses.field(
        default_factory=lambda: defaultdict(list)
    )
    since_write: list[Subject] = dataclasses.field(default_factory=list)
    current: list[Subject] = dataclasses.field(default_factory=list)  # for the last write
    written: set[Subject] = dataclasses.field(default_factory=set)  # those that a write was about

    def about(self, write: Identifiers) -> list[Subject]:
        """A value that most readings share, such as their shop, picks out none of them."""
        groups = [self.by_value[each] for each in write.values if each in self.by_value]
        for group in sorted(groups, key=len):
            if found := [it for it in group if write.is_about(self.scopes[it])]:
                fewest = [each for each in groups if len(each) == len(group) and each is not group]
                found += [it for each in fewest for it in each if write.is_about(self.scopes[it])]
                return [it for it in found if it not in self.written] or found
        return []


@dataclasses.dataclass
class _Write:
    position: int  # how much evidence its caller had
    arguments: Identifiers
    subjects: list[tuple[_Source, list[Subject], list[Subject]]]  # its own, and the others


class Readings:
    """One step's facts and writes. They are taken in only when some write needs to know."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._seen: set[str | int] = set()
        self._position = -1
        self._sources: defaultdict[str, _Source] = defaultdict(_Source)
        self._facts: defaultdict[Subject, list[tuple[int, Fact]]] = defaultdict(list)
        self._writes: list[_Write] = []
        self._written = Written()

    def rested_on_by(self, number: int) -> list[Fact]:
        """`number` is the write's place in `tally.write_marks`."""
        self._catch_up()
        write, found = self._writes[number], []
        for source, own, others in write.subjects:
            has_items = len(source.scopes) > 1
            found += own + [it for it in others if not (has_items and it in source.written)]
        facts = (self._latest(each, write.position) for each in dict.fromkeys(found))
        return sorted(facts, key=lambda fact: fact.read_at)

    def written_by_others(self, number: int) -> dict[str, set[str]]:
        """The values in the arguments of the caller's other writes."""
        self._catch_up()
        return self._written.besides(self._writes[number].arguments)

    def _latest(self, subject: Subject, position: int) -> Fact:
        facts = self._facts[subject]
        return facts[bisect.bisect_right(facts, position, key=lambda each: each[0]) - 1][1]

    def _catch_up(self) -> None:
        for position, arguments in self._step.tally.write_marks[len(self._writes) :]:
            self._take_in(position)
            self._add_write(position, Identifiers.of(arguments))

    def _take_in(self, position: int) -> None:
        gathered = self._step.tally.gathered
        while self._position < position:
            evidence = gathered[self._position] if self._position >= 0 else self._step.handed
            self._position += 1
            for fact in sorted(evidence.walk(self._seen), key=lambda it: it.recency, reverse=True):
                self._add_fact(fact)

    def _add_fact(self, fact: Fact) -> None:
        source, subject = self._sources[fact.source], fact.subject
        if subject not in source.scopes:
            source.scopes[subject] = scope = Identifiers.of(fact.scope)
            for value in scope.values:
                source.by_value[value].append(subject)
            source.since_write.append(subject)
        facts = self._facts[subject]
        if not facts or fact.recency <= facts[-1][1].recency:
            facts.append((self._position, fact))

    def _add_write(self, position: int, write: Identifiers) -> None:
        subjects = []
        for source in self._sources.values():
            own = source.about(write)
            others = source.since_write if own or source.since_write else source.current
            subjects.append((source, own, others))
            if own or source.since_write:
                source.current, source.since_write = [*own, *others], []
            source.written.update(own)
        self._written.add(write)
        self._writes.append(_Write(position, write, subjects))


def note_write(caller: Step, arguments: dict[str, Any]) -> int:
    """Its caller is making a write, or has had one made. Returns its number."""
    marks = caller.tally.write_marks
    marks.append((len(caller.tally.gathered), arguments))
    return len(marks) - 1


def as_acted_on(step: Step, evidence: Evidence, at: datetime) -> Evidence:
    """Evidence of this step, in which a fact no longer ages once a write has been made on it."""
    if not (step.is_parent and step.tally.write_marks and evidence.outdated(at)):
        return evidence
    effects = map(step.run.effects.present, step.tally.effects.values())
    times = sorted(each.at for each in effects if each.state in APPLIED)
    current = {it.subject for it in step.readings.rested_on_by(len(step.tally.write_marks) - 1)}

    def was_acted_on(fact: Fact) -> bool:
        place = bisect.bisect_left(times, fact.read_at)
        if place == len(times):
            return False
        return fact.freshness(times[place]) == "holds" or fact.subject not in current

    return Evidence(
        msgspec.structs.replace(fact, final=True) if was_acted_on(fact) else fact
        for fact in evidence
    )
