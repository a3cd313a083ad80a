"""Keeping two branches of a run that read one thing and both change it from losing an update.

Two writes contend when each follows a reading of its own, of the same source with the same scope
and result. They go one at a time, and the later one reads again first. If that shows that the
effect leaves the reading alone, such writes go side by side, and each reads again afterwards.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from handoffs.core.effects import UNWRITTEN
from handoffs.core.facts import Fact
from handoffs.core.items import Identifiers, Written
from handoffs.core.payloads import canonical, digest

if TYPE_CHECKING:
    from handoffs.ledger.history import History, StepLog
    from handoffs.runtime.branches import Branch
    from handoffs.runtime.steps import Step
    from handoffs.runtime.targets import Call, Target

READS_KEPT = 16  # a branch's latest
_ANY_EFFECT = ""


@dataclasses.dataclass(eq=False)
class Read:
    """A call of a source, as the branch that made it remembers it."""

    source: Target[Any]
    call: Call
    fact: Fact
    tick: int  # when it began
    is_replayed: bool

    @functools.cached_property
    def key(self) -> tuple[str, str]:
        return self.call.digest, digest(canonical(self.fact.value))

    @functools.cached_property
    def scope(self) -> Identifiers:
        return Identifiers.of(self.fact.scope)


@dataclasses.dataclass
class _Contest:
    """The writes of one effect that follow readings with one result."""

    at_work: dict[asyncio.Event, Read] = dataclasses.field(default_factory=dict)
    ended: dict[Read, int] = dataclasses.field(default_factory=dict)  # the last two, by tick
    leaves_it_alone: bool = False

    def has_ended_since(self, read: Read) -> bool:
        return any(other is not read and tick > read.tick for other, tick in self.ended.items())

    def note_end(self, read: Read, tick: int) -> None:
        self.ended.pop(read, None)
        self.ended = dict([*self.ended.items(), (read, tick)][-2:])


class RunContests:
    def __init__(self, history: History) -> None:
        self._history = history
        self.by_reading: defaultdict[tuple[str, str, str], _Contest] = defaultdict(_Contest)
        self.written: defaultdict[str, Written] = defaultdict(Written)  # by the read's digest

    @functools.cached_property
    def recorded(self) -> dict[tuple[str, bytes], list[StepLog]]:
        """By subject: the readings of earlier executions whose callers wrote something."""
        found = defaultdict(list)
        for log in self._history.steps.values():
            if log.fact and not log.start.aside and self._history.steps[log.start.parent].effects:
                found[log.fact.subject].append(log)
        return found


def note_reads(child: Step) -> None:
    """A child has ended, so what it read is now known to the branch that called it."""
    assert child.caller and child.outcome is not None
    reads = child.caller.reads
    if child.target.kind != "source":
        reads |= child.branch.reads
    elif child.outcome.evidence and not (fact := child.outcome.evidence[0]).final:
        reads.pop(child.call.digest, None)
        is_replayed = bool(child.log and child.log.end)
        reads[child.call.digest] = Read(child.target, child.call, fact, child.tick, is_replayed)
    for old in list(itertools.islice(reads, max(len(reads) - READS_KEPT, 0))):
        del reads[old]


def _reads_before(step: Step) -> list[Read]:
    found: dict[str, Read] = {}
    branch: Branch | None = step.caller
    while branch and len(found) < READS_KEPT:
        found = branch.reads | found
        branch = branch.forked_from or branch.step.caller
    return list(found.values())


class Contention:
    """One write's place among those that follow the same readings."""

    _is_written = False

    def __init__(self, step: Step) -> None:
        self._step, self._contests = step, list[tuple[Read, _Contest]]()
        reads = _reads_before(step)
        self._side_by_side: list[tuple[Read, _Contest]] = []
        if not reads:
            return
        self._write = Identifiers.of(step.call.plain)
        own = [read for read in reads if self._is_about(read)]
        sources, contests = {read.fact.source for read in own}, step.run.effects.contests
        for read in reads:
            # It contends with any effect for what it is about, and else only with its own kind.
            if read in own or read.fact.source not in sources:
                effect = _ANY_EFFECT if read in own else step.target.name
                self._contests.append((read, contests.by_reading[(*read.key, effect)]))

    def _is_about(self, read: Read) -> bool:
        value = read.fact.value
        if isinstance(value, dict) and value:  # as when it writes the whole record back
            given = self._step.call.plain.values()
            if any(isinstance(each, dict) and each.keys() >= value.keys() for each in given):
                return True
        return self._write.is_about(read.scope)

    def keep_only(self, facts: list[Fact]) -> None:
        """These are all that the write rests on."""
        subjects = {fact.subject for fact in facts}
        self._contests = [each for each in self._contests if each[0].fact.subject in subjects]

    @property
    def has_rivals(self) -> bool:
        return any(
            self._is_overtaken(read, contest) or _rival_at_work(read, contest)
            for read, contest in self._contests
        )

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        while rival := next(filter(None, map(self._to_wait_for, self._contests)), None):
            await rival.wait()
        ended = asyncio.Event()
        self._side_by_side = [each for each in self._contests if each[1].leaves_it_alone]
        for read, contest in self._contests:
            contest.at_work[ended] = read
        try:
            yield
        finally:
            effect = self._step.effect
            if effect and self._step.run.effects.now[effect.id].state not in UNWRITTEN:
                self.note_written()
            for _, contest in self._contests:
                del contest.at_work[ended]
            ended.set()

    def note_written(self) -> None:
        self._is_written = True
        for read, contest in self._contests:
            contest.note_end(read, self._step.run.next_tick())
            self._step.run.effects.contests.written[read.call.digest].add(self._write)

    @staticmethod
    def _to_wait_for(pair: tuple[Read, _Contest]) -> asyncio.Event | None:
        return None if pair[1].leaves_it_alone else _rival_at_work(*pair)

    def overtaken(self) -> list[Read]:
        """What must be read again before the write, since a rival has written since."""
        waited = (each for each in self._contests if each not in self._side_by_side)
        return [read for read, contest in waited if self._is_overtaken(read, contest)]

    def to_verify(self) -> list[Read]:
        """What must be read again after the write, since it did not wait for its rivals."""
        return [
            read
            for read, contest in self._side_by_side
            if contest.has_ended_since(read) or _rival_at_work(read, contest)
        ]

    def learn(self, read: Read, is_unchanged: bool) -> None:
        for each, contest in self._contests:
            if each is read:
                contest.leaves_it_alone = is_unchanged

    def written_by_rivals(self, fact: Fact) -> dict[str, set[str]]:
        """The values in the arguments of the other writes that have followed such a reading."""
        read = next((read for read, _ in self._contests if read.fact is fact), None)
        written = self._step.run.effects.contests.written
        own = self._write if self._is_written else None
        return written[read.call.digest].besides(own) if read else {}

    def _is_overtaken(self, read: Read, contest: _Contest) -> bool:
        return contest.has_ended_since(read) or (read.is_replayed and self._was_overtaken(read))

    def _was_overtaken(self, read: Read) -> bool:
        """In an earlier execution, by a step that has ended and so is not replayed in detail."""
        run, ours = self._step.run, {step.id for step in self._step.lineage()}
        return any(
            effect.state not in UNWRITTEN and effect.at >= read.fact.read_at
            for log in run.effects.contests.recorded.get(read.fact.subject, ())
            if log.start.parent not in ours and log.fact and log.fact.id != read.fact.id
            if log.fact.value == read.fact.value
            for effect in run.history.steps[log.start.parent].effects
        )


def _rival_at_work(read: Read, contest: _Contest) -> asyncio.Event | None:
    """Writes that follow the very same reading are the calling code's own to order."""
    at_work = contest.at_work.items()
    return next((ended for ended, other in at_work if other is not read), None)
