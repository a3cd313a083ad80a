"""One run as its records tell it. Resume and every report read this."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import astuple

from handoffs.core.artifacts import handle_of
from handoffs.core.effects import Effect
from handoffs.core.facts import NO_EVIDENCE, Evidence, Fact
from handoffs.core.inbox import InboxItem
from handoffs.core.outcomes import NO_USAGE, InputRequired, Outcome, Reason, Usage, build
from handoffs.core.payloads import digest
from handoffs.ledger.ledger import Ledger
from handoffs.ledger.records import (
    ROOT,
    Asked,
    Cancel,
    Decided,
    Ended,
    Extended,
    Late,
    Moved,
    Notified,
    Opened,
    Record,
    Reopened,
    Reported,
    Reserved,
    Seen,
    Start,
    Stored,
    Traced,
    Worked,
    Wrote,
)

_ITEMS_IN_MESSAGE = 5


class StepLog(msgspec.Struct):
    """One step. It has no `end` while it is open."""

    id: str
    start: Start
    end: Ended | None = None
    children: list[StepLog] = []
    late: list[Late] = []
    fact: Fact | None = None
    evidence: Evidence = NO_EVIDENCE
    effect: Effect | None = None  # the one it stands for; `History.effects` has its latest state
    effects: tuple[Effect, ...] = ()  # all below it, as they were when it ended
    charged: Usage = NO_USAGE  # for a model call: all of its tries, answered or not
    charged_before: Usage = NO_USAGE  # all of those but the last
    reserved: Reserved | None = None  # for the last
    legs: tuple[Traced, ...] = ()  # of the trace; only the root and steps on queues have any
    reported: Reported | None = None  # in the last of them
    worked_s: float = 0.0
    grants: dict[str, dict[str, float]] = {}
    refused: bool = False  # a budget kept it from starting

    @property
    def last_try(self) -> Usage:
        return without(self.charged, self.charged_before)

    @property
    def is_measured(self) -> bool:
        """Whether the provider counted a model call's last try, or else the reservation stands."""
        used, held = self.last_try, self.reserved.usage if self.reserved else NO_USAGE
        return (used.input_tokens, used.output_tokens) != (held.input_tokens, held.output_tokens)

    def walk(self) -> Iterator[StepLog]:
        """This step and all below it, parents first."""
        stack = [self]
        while stack:
            yield (step := stack.pop())
            stack.extend(reversed(step.children))


def without(whole: Usage, part: Usage) -> Usage:
    return Usage(*map(operator.sub, astuple(whole), astuple(part)))


def next_attempt(id: str) -> str:
    return digest(f"{id} again".encode())


def is_handoff(kind: str, parent_kind: str) -> bool:
    """What budgets and usage count as a handoff. A worker's tool calls are its own work."""
    return kind in ("flow", "worker") or (parent_kind == "flow" and kind in ("source", "effect"))


def outcome_from(
    run: str, end: Ended, value: Any, evidence: Evidence, effects: tuple[Effect, ...] = ()
) -> Outcome[Any]:
    return build(
        end.status,
        value,
        end.missing,
        id=f"{run}/{end.step}",
        reason=end.reason,
        done=end.done,
        not_done=end.not_done,
        evidence=evidence,
        effects=effects,
        checks=end.checks,
        usage=end.usage,
        inference=end.inference,
        notes=end.notes,
    )


class History:
    def __init__(self, run: str) -> None:
        self.run = run
        self.position = 0
        self.last_tick = 0
        self.steps: dict[str, StepLog] = {}
        self.items: dict[str, InboxItem] = {}
        self.denials: dict[str, InboxItem] = {}  # by step
        self.effects: dict[str, Effect] = {}
        self.effect_steps: dict[str, str] = {}
        self.states: dict[str, list[Wrote | Seen]] = {}
        self.artifacts: dict[str, Stored] = {}  # by handle
        self.artifact_versions: dict[str, int] = {}  # the latest, by name
        self.notified: set[str] = set()
        self.cancel: Cancel | None = None
        self._imported: dict[str, Evidence] = {}

    @property
    def root(self) -> StepLog:
        return self.steps[ROOT]

    async def catch_up(self, ledger: Ledger) -> History:
        """Take in the records that have been added since the last call."""
        records, self.position = await ledger.read(self.run, self.position)
        try:
            for record in records:
                self.apply(record)
        except KeyError as error:
            raise ledger.damaged(self.run, f"nothing begins {error}") from error
        return self

    def apply(self, record: Record) -> None:
        match record:
            case Ended():
                self._end(record)
            case Opened():
                self._open(record.step, record.start)
            case Late() if record.step in self.steps:
                self.steps[record.step].late.append(record)
            case Moved():
                self.learn(record.effect)
                self.effect_steps[record.effect.id] = record.step
                if record.step in self.steps:
                    self.steps[record.step].effect = record.effect
            case Reserved():
                call = self.steps[record.step]
                call.reserved, call.charged_before = record, call.charged
                call.charged += record.usage
            case Worked():
                self.steps[record.step].worked_s += record.seconds
            case Extended():
                self.steps[record.step].grants[record.grant] = record.amounts
            case Wrote() | Seen():
                self.states.setdefault(record.state, []).append(record)
            case Stored():
                self.artifacts[handle_of(record.step)] = record
                self.artifact_versions[record.name] = record.version
            case Reopened():
                for step in record.steps:
                    self.steps[step].end = None
            case Asked():
                self.items[record.item.id] = record.item
                self.notified.discard(record.item.id)
            case Decided():
                self.items[record.item] = item = decided(self.items[record.item], record)
                if item.state == "denied" and item.kind == "approval":
                    self.denials[item.step] = item
            case Notified():
                self.notified.add(record.item)
            case Traced():
                self.steps[record.step].legs += (record,)
                self.steps[record.step].reported = Reported(record.step, record.tick)
            case Reported():
                self.steps[record.step].reported = record
            case Cancel():
                self.cancel = record

    def learn(self, effect: Effect) -> None:
        """Take in an effect's state, unless a later one is known."""
        known = self.effects.get(effect.id)
        if known is None or known.version <= effect.version:
            self.effects[effect.id] = effect

    def _open(self, id: str, start: Start) -> None:
        self.last_tick = max(self.last_tick, start.tick)
        for outcome, facts in (start.imported or {}).items():
            self._imported[outcome] = Evidence(facts)
        if id in self.steps:
            self.steps[id].start = start
            return
        self.steps[id] = step = StepLog(id, start)
        if id != ROOT:
            self.steps[start.parent].children.append(step)

    def _end(self, end: Ended) -> None:
        if end.start:
            self._open(end.step, end.start)
        step = self.steps[end.step]
        step.end, start = end, step.start
        self.last_tick = max(self.last_tick, end.tick)
        step.refused = end.reason.code == "over_budget" and not step.children
        # Canceling a run ends the calls that a crash left open with no word of their cost.
        if start.kind == "model" and (end.usage.model_calls or end.status != "canceled"):
            step.charged = end.usage
        if end.effects:
            step.effects = tuple(
                msgspec.structs.replace(self.effects[id], state=state, reused=reused)
                for id, state, reused in end.effects
            )
        if end.provenance and end.value and start.input:
            id = f"{self.run}/{step.id}"
            step.fact = end.provenance.fact(id, start.name, start.input.plain(), end.value.plain())
            step.evidence = Evidence([step.fact])
        elif end.rests_on or start.handed or start.imported:
            parts = [self._imported[outcome] for outcome in start.imported or ()]
            parts += [self.steps[each].evidence for each in (*start.handed, *end.rests_on)]
            step.evidence = Evidence(parts)

    def evidence_of(self, outcome_id: str) -> Evidence:
        run, _, step = outcome_id.rpartition("/")
        if run == self.run and step in self.steps:
            return self.steps[step].evidence
        return self._imported.get(outcome_id, NO_EVIDENCE)

    def open_items(self) -> list[InboxItem]:
        return [item for item in self.items.values() if item.state == "open"]

    def waiting(self) -> InputRequired:
        """The outcome of this run while it is parked."""
        items = self.open_items()
        shown = [f"{item.text} Run {item.next_command}." for item in items[:_ITEMS_IN_MESSAGE]]
        if len(items) > _ITEMS_IN_MESSAGE:
            shown.append(f"See all {len(items)} with `handoffs inbox`.")
        reason = Reason((items[0].cause or items[0].kind) if items else "waiting", " ".join(shown))
        texts = tuple(item.text for item in items)
        return InputRequired(id=f"{self.run}/{ROOT}", reason=reason, not_done=texts)


def decided(item: InboxItem, decision: Decided) -> InboxItem:
    if decision.by is None:
        return msgspec.structs.replace(item, state=decision.state)
    answer = {"answer": decision.answer, "answer_shape": decision.answer_shape}
    return msgspec.structs.replace(
        item, state=decision.state, by=decision.by, decided_at=decision.at, **answer
    )
