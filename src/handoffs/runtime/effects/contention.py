"""Keeping two branches of a run that read one thing and both change it from losing an update.

Two writes contend when each follows a reading of its own, of the same source with the same scope
and result. They go one at a time, and the later one reads again first. If that shows that the
effect leaves the reading alone, such writes go side by side, and each reads again afterwards.
A write that replaces what it read never does so, and it also waits for a rival that is in doubt.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import itertools
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from handoffs.core.effects import UNWRITTEN
from handoffs.core.facts import Fact
from handoffs.core.items import Identifiers, Written, carries
from handoffs.core.payloads import canonical, digest

if TYPE_CHECKING:
    from handoffs.ledger.history import History, StepLog
    from handoffs.runtime.branches import Branch
    from handoffs.runtime.steps import Step
    from handoffs.runtime.targets import Call, Target

READS_KEPT = 16  # a branch's latest
_ANY_EFFECT = ""
_NOT_YET = sys.maxsize
_POLL_S = 0.05


@dataclasses.dataclass(eq=False)
class Read:
    """A call of a source, as the branch that made it remembers it."""

    source: Target[Any]
    call: Call
    fact: Fact
    tick: int  # when it began, or when it was last known to hold

    @functools.cached_property
    def key(self) -> tuple[str, str]:
        return self.call.identity, digest(canonical(self.fact.value))

    @functools.cached_property
    def scope(self) -> Identifiers:
        return Identifiers.of(self.fact.scope)


@dataclasses.dataclass
class _Contest:
    """The writes of one effect that follow readings with one result."""

    at_work: dict[asyncio.Event, Read] = dataclasses.field(default_factory=dict)
    ended: dict[Read, int] = dataclasses.field(default_factory=dict)  # the last two, by tick
    in_doubt: dict[str, Read] = dataclasses.field(default_factory=dict)  # by the effect's id
    leaves_it_alone: bool = False

    def has_ended_since(self, read: Read) -> bool:
        return any(other is not read and tick > read.tick for other, tick in self.ended.items())

    def note_end(self, read: Read, tick: int) -> None:
        self.ended[read] = max(tick, self.ended.get(read, 0))
        self.ended = dict(sorted(self.ended.items(), key=lambda each: each[1])[-2:])


class _Recorded(NamedTuple):
    """A write of an earlier execution, whose step may not be replayed in detail."""

    ended: int
    effect: str
    caller: str  # the step that had the reading
    child: str  # its child that made the write


class RunContests:
    def __init__(self, history: History) -> None:
        self._history = history
        self.by_reading: defaultdict[tuple[str, str, str], _Contest] = defaultdict(_Contest)
        self.written: defaultdict[str, Written] = defaultdict(Written)  # by the read's identity
        self.senders: dict[str, Step] = {}  # of the writes that were left in doubt
        self._recorded: dict[tuple[str, str], list[_Recorded]] = {}

    @functools.cached_property
    def settling(self) -> asyncio.Lock:
        return asyncio.Lock()

    @functools.cached_property
    def _readings(self) -> dict[tuple[str, bytes], list[StepLog]]:
        found = defaultdict(list)
        for log in self._history.steps.values():
            if log.fact and not log.start.aside:
                found[log.fact.subject].append(log)
        return found

    def recorded(self, read: Read) -> list[_Recorded]:
        """The writes of earlier executions that followed an equal reading, last first."""
        if read.key not in self._recorded:
            since: dict[str, int] = {}
            for log in self._readings.get(read.fact.subject, ()):
                if log.fact and log.fact.value == read.fact.value:
                    since.setdefault(log.start.parent, log.start.tick)
            writes = (
                _Recorded(self.end_of(log), log.effect.id, caller, child.id)
                for caller, tick in since.items()
                for child in self._history.steps[caller].children
                for log in child.walk()
                if log.effect and log.start.tick > tick
            )
            self._recorded[read.key] = sorted(writes, reverse=True)
        return self._recorded[read.key]

    def end_of(self, log: StepLog) -> int:
        """The tick by which a recorded write had landed, or `_NOT_YET` if its step never knew."""
        is_known = log.end and not any(each.lowers for each in log.effects)
        return log.end.tick if log.end and is_known else _NOT_YET


def note_reads(child: Step) -> None:
    """A child has ended, so what it read is now known to the branch that called it."""
    assert child.caller and child.outcome is not None
    reads = child.caller.reads
    if child.target.kind != "source":
        reads |= child.branch.reads
    elif child.outcome.evidence and not (fact := child.outcome.evidence[0]).final:
        reads.pop(child.call.identity, None)
        tick = child.log.start.tick if child.log and child.log.end else child.tick
        reads[child.call.identity] = Read(child.target, child.call, fact, tick)
    for old in list(itertools.islice(reads, max(len(reads) - READS_KEPT, 0))):
        del reads[old]


def reads_before(step: Step) -> list[Read]:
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
        reads = reads_before(step)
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
        is_whole = bool(read.fact.value) and carries(self._step.call.plain, read.fact.value)
        return is_whole or self._write.is_about(read.scope)

    def _replaces(self, read: Read) -> bool:
        """Whether it writes back what it read, or gives that item a value of the same type."""
        value, given = read.fact.value, self._step.call.plain
        others = (it for it in given.values() if it not in read.fact.scope.values())
        return carries(given, value) or (
            self._write.is_about(read.scope) and any(type(it) is type(value) for it in others)
        )

    def _may_replace(self, read: Read) -> bool:
        """A number may be a count that it raises, or only a setting that it obeys."""
        values = read.fact.value, *self._step.call.plain.values()
        is_number = [type(each) in (int, float) for each in values]
        return self._replaces(read) or (is_number[0] and any(is_number[1:]))

    def keep_only(self, facts: list[Fact]) -> None:
        """These are all that the write rests on."""
        subjects = {fact.subject for fact in facts}
        self._contests = [each for each in self._contests if each[0].fact.subject in subjects]

    @property
    def has_rivals(self) -> bool:
        return any(
            self._is_overtaken(read, contest) or _rival_at_work(read, contest) or contest.in_doubt
            for read, contest in self._contests
        )

    def in_doubt(self) -> list[str]:
        """The rivals that may yet land, and so undo this write or be undone by it."""
        step, found = self._step, []
        for read, contest in self._contests:
            now = step.run.effects.now
            for id in [id for id in contest.in_doubt if not now[id].lowers]:
                settled = contest.in_doubt.pop(id)
                if now[id].state not in UNWRITTEN:
                    contest.note_end(settled, step.run.next_tick())
            rivals = [id for id, other in contest.in_doubt.items() if other is not read]
            unsettled = itertools.takewhile(lambda it: it.ended == _NOT_YET, self._recorded(read))
            rivals += [each.effect for each in unsettled if now[each.effect].lowers]
            if rivals and self._may_replace(read):
                found += rivals
        return sorted(set(found) - {step.effect and step.effect.id})

    async def settle_rivals(self) -> None:
        """Learn what can be learned of those without a person."""
        run = self._step.run
        effects = run.effects
        for id in self.in_doubt():
            async with effects.contests.settling:
                while effects.now[id].lowers and not _has_ended(effects.contests.senders.get(id)):
                    await run.clock.sleep(_POLL_S)
                if effects.now[id].lowers and id not in effects.handed_over:
                    await effects.settling(id).settle()

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        while rival := next(filter(None, map(self._to_wait_for, self._contests)), None):
            await rival.wait()
        ended = asyncio.Event()
        self._side_by_side = list(filter(self._goes_side_by_side, self._contests))
        for read, contest in self._contests:
            contest.at_work[ended] = read
        try:
            yield
        finally:
            effect = self._step.effect
            if effect and self._step.run.effects.now[effect.id].state not in UNWRITTEN:
                self.note_written(effect.id)
            for _, contest in self._contests:
                del contest.at_work[ended]
            ended.set()

    def note_written(self, id: str, recorded: StepLog | None = None) -> None:
        run, self._is_written = self._step.run, True
        for read, contest in self._contests:
            contests = run.effects.contests
            tick = min(contests.end_of(recorded) if recorded else _NOT_YET, run.next_tick())
            contest.note_end(read, tick)
            if run.effects.now[id].lowers:
                contest.in_doubt[id], contests.senders[id] = read, self._step
            elif (read, contest) not in self._side_by_side:
                read.tick = tick  # what differs from now on may be this write's own doing
            contests.written[read.call.identity].add(self._write)

    def _goes_side_by_side(self, pair: tuple[Read, _Contest]) -> bool:
        return pair[1].leaves_it_alone and not self._replaces(pair[0])

    def _to_wait_for(self, pair: tuple[Read, _Contest]) -> asyncio.Event | None:
        return None if self._goes_side_by_side(pair) else _rival_at_work(*pair)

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
                contest.leaves_it_alone = is_unchanged and (
                    contest.leaves_it_alone or not contest.in_doubt
                )

    def written_by_rivals(self, fact: Fact) -> dict[str, set[str]]:
        """The values in the arguments of the other writes that have followed such a reading."""
        read = next((read for read, _ in self._contests if read.fact is fact), None)
        written = self._step.run.effects.contests.written
        own = self._write if self._is_written else None
        return written[read.call.identity].besides(own) if read else {}

    def _is_overtaken(self, read: Read, contest: _Contest) -> bool:
        now = self._step.run.effects.now
        later = itertools.takewhile(lambda it: it.ended > read.tick, self._recorded(read))
        return contest.has_ended_since(read) or any(
            now[each.effect].state not in UNWRITTEN for each in later
        )

    def _recorded(self, read: Read) -> Iterator[_Recorded]:
        """Those that the steps above this one have replayed are in the contests instead."""
        recorded = self._step.run.effects.contests.recorded(read)
        ours = {step.id: step for step in self._step.lineage()} if recorded else {}
        return (
            it for it in recorded if it.caller not in ours or it.child in ours[it.caller].unreached
        )


def _has_ended(step: Step | None) -> bool:
    return step is None or step.closed


def _rival_at_work(read: Read, contest: _Contest) -> asyncio.Event | None:
    """Writes that follow the very same reading are the calling code's own to order."""
    at_work = contest.at_work.items()
    return next((ended for ended, other in at_work if other is not read), None)
