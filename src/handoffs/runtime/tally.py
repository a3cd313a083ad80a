"""What a step's children have brought it. The runtime judges the step by this, not by its word."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import msgspec

from handoffs.core.effects import UNWRITTEN, Effect
from handoffs.core.facts import NO_EVIDENCE, Evidence
from handoffs.core.outcomes import NO_USAGE, Outcome, Reason, Status, Usage
from handoffs.core.payloads import Payload, preview
from handoffs.ledger.history import StepLog, is_handoff
from handoffs.runtime.effects.routes import work_of
from handoffs.runtime.effects.write_index import Query, WriteIndex
from handoffs.runtime.targets import Call, Target

if TYPE_CHECKING:
    from handoffs.runtime.effects.repeats import FirstTry, Unused
    from handoffs.runtime.effects.retracing import EarlierAttempt
    from handoffs.runtime.side_tasks import Dropped
    from handoffs.runtime.steps import Step

WORK = ("flow", "worker", "source", "effect")
_NOT_CARRIED_OUT = ("unknown", "canceled", "failed", "partial")
_LISTED = 20


class Lack(msgspec.Struct):
    """Something that a step tried and still lacks. With a `status`, that is the step's too."""

    label: str
    reason: Reason
    status: Status | None = None


class Tally:
    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._evidence: list[Evidence] = []
        self.gathered: list[Evidence] = []  # in the order in which it came
        self.rests_on: list[str] = []
        self.worked = False  # some tool gave it an answer
        self.grounded = False  # some child brought a reading or a write, and no mere inference
        self._drafts: set[int] = set()  # hashes of the results that were inferences
        self.outstanding: dict[str, Lack] = {}
        self.effects: dict[str, Effect] = {}
        self.unused: dict[str, Unused] = {}  # by the effect's id
        self.dropped: dict[Dropped, None] = {}
        self.waived: dict[str, int] = {}  # by unused effect: how alike a write may be, and still go
        self.listed: dict[str, set[int]] = {}  # by id or time: the inputs and readings that have it
        self.listed_up_to = -1  # how much of `gathered` is in that
        self.unfinished: dict[str, FirstTry] = {}  # by the call's digest
        self.writes: list[Step] = []  # a model's calls of effects, in order
        # For each write: how much evidence it had gathered by then, and the call's arguments.
        self.write_marks: list[tuple[int, dict[str, Any]]] = []
        self.last_written: int | None = None  # the number of one after which nothing was read
        self.read_after_write: dict[str, Step] = {}  # by the id of the fact that was read again
        self._turned_down: dict[str, list[Lack]] = {}  # by the effect's name
        self._done: dict[str, int] = {}
        self._not_done: dict[str, str] = {}
        self._usage = NO_USAGE
        self._handoffs = 0

    @functools.cached_property
    def unused_index(self) -> WriteIndex[str]:
        return WriteIndex()

    @functools.cached_property
    def unused_by_work(self) -> dict[Hashable, list[str]]:
        return {}

    @functools.cached_property
    def read_with(self) -> dict[str, EarlierAttempt]:
        """By unused effect: what the attempt that made it had read."""
        return {}

    def add_unused(self, effect: Effect, unused: Unused) -> None:
        self.unused[effect.id] = unused
        if not unused.route[0].is_write:
            self.unused_by_work.setdefault(work_of(unused.route[0]), []).append(effect.id)
        self.unused_index.discard(effect.id)
        self.unused_index.add(
            effect.id, Query(effect, unused.route[0] if unused.above is None else None)
        )

    def spend(self, usage: Usage, kind: str) -> None:
        self._handoffs += is_handoff(kind, self._kind)
        if usage is not NO_USAGE:
            self._usage += usage

    def evidence(self) -> Evidence:
        if len(self._evidence) > 1:  # so that asking again costs only what is new
            self._evidence = [Evidence(self._evidence)]
        return self._evidence[0] if self._evidence else NO_EVIDENCE

    def rest_on(self, outcome: Outcome[Any]) -> None:
        self._evidence.append(outcome.evidence)
        self.gathered.append(outcome.evidence)
        self.rests_on.append(outcome.id.rpartition("/")[2])

    def passes_on_a_draft(self, result: Payload) -> bool:
        """Whether a result is one of its children's inferences, or has only those behind it."""
        return bool(self._drafts) and (
            not self.grounded or (bytes(result.json) != b"null" and _hash(result) in self._drafts)
        )

    def add(
        self, target: Target[Any], call: Call, outcome: Outcome[Any], result: Payload | None
    ) -> None:
        status = outcome.status
        # A source's fact stands even when it is old or says "no such file".
        answered = status in ("completed", "partial") or (
            target.kind == "source" and bool(outcome.evidence) and status != "rejected"
        )
        self.worked |= answered
        if answered and outcome.evidence:
            self.rest_on(outcome)
        if answered and outcome.inference and result:
            self._drafts.add(_hash(result))
        elif outcome.effects or (answered and outcome.evidence.sourced):
            self.grounded = True
        job = call.identity if target.task is None else f"{target.name} {target.task}"
        if status == "completed":
            reused = target.kind == "effect" and any(each.reused for each in outcome.effects)
            name = f"{target.name} (reused)" if reused else target.name
            self._done[name] = self._done.get(name, 0) + 1
            if self._not_done:
                self._not_done.pop(job, None)
                self.outstanding.pop(job, None)
                self._succeeded(target)
            return
        label = f"{target.name}({preview(call.plain)})"
        self._not_done[job] = f"{label}: {status}"
        garbled = target.kind == "source" and outcome.reason.code == "invalid_output"
        if target.kind == "effect":
            self._write_failed(job, target, Lack(label, outcome.reason), outcome)
        elif outcome.reason.code == "declined":  # to be put right by a better call
            self.outstanding[target.name] = Lack(label, outcome.reason)
        elif (
            (status in _NOT_CARRIED_OUT or garbled)
            and not target.optional
            and (status == "partial" or not answered)
        ):
            self.outstanding[job] = Lack(label, outcome.reason)
        elif answered:
            self.outstanding.pop(job, None)

    def _write_failed(
        self, job: str, target: Target[Any], lack: Lack, outcome: Outcome[Any]
    ) -> None:
        if outcome.reason.code == "effect_unknown":  # its present state decides, when the step ends
            self.worked = True
        elif outcome.reason.code == "not_applied":  # an answer, to be put right by a better call
            self.outstanding[target.name] = lack
        else:
            if outcome.status in ("rejected", "stale"):
                lack.status = outcome.status
                self._turned_down.setdefault(target.name, []).append(lack)
            self.outstanding[job] = lack

    def _succeeded(self, target: Target[Any]) -> None:
        self.outstanding.pop(target.name, None)
        for lack in self._turned_down.pop(target.name, ()):
            lack.status = None  # some of the writing is done, so the work is partial

    def add_unreached(self, log: StepLog) -> None:
        """Count a recorded step that this execution never got to: its cost was still paid."""
        if log.end is None:
            for child in log.children:
                self.add_unreached(child)
        for effect in log.effects if log.end else filter(None, [log.effect]):
            if effect.state not in UNWRITTEN:
                self.effects.setdefault(effect.id, effect)
        self.spend(log.end.usage if log.end else log.charged, log.start.kind)

    @property
    def usage(self) -> Usage:
        return self._usage + Usage(self._handoffs) if self._handoffs else self._usage

    @property
    def done(self) -> tuple[str, ...]:
        return tuple(name if n == 1 else f"{name} ({n} times)" for name, n in self._done.items())

    @property
    def not_done(self) -> tuple[str, ...]:
        return shortened(list(self._not_done.values()))


def _hash(result: Payload) -> int:
    return hash(bytes(result.json))


def shortened(lines: list[str]) -> tuple[str, ...]:
    rest = [f"and {len(lines) - _LISTED} more"] if len(lines) > _LISTED else []
    return (*lines[:_LISTED], *rest)
