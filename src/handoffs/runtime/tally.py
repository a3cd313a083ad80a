"""What a step's children have brought it. The runtime judges the step by this, not by its word."""

from __future__ import annotations

from typing import Any

from handoffs.core.facts import Evidence
from handoffs.core.outcomes import NO_USAGE, Outcome, Reason, Usage
from handoffs.core.payloads import preview
from handoffs.ledger.history import StepLog
from handoffs.runtime.targets import Call, Target

WORK = ("flow", "worker", "source", "effect")
_NOT_CARRIED_OUT = ("unknown", "canceled", "failed", "partial")
_LISTED = 20


class Tally:
    __slots__ = (
        "_done",
        "_handoffs",
        "_not_done",
        "_usage",
        "evidence",
        "outstanding",
        "rests_on",
        "worked",
    )

    def __init__(self) -> None:
        self.evidence: list[Evidence] = []
        self.rests_on: list[str] = []
        self.worked = False  # some tool gave it an answer
        self.outstanding: dict[str, tuple[str, Reason]] = {}  # what it tried and still lacks
        self._done: dict[str, int] = {}
        self._not_done: dict[str, str] = {}
        self._usage = NO_USAGE
        self._handoffs = 0

    def spend(self, usage: Usage, kind: str) -> None:
        self._handoffs += kind in WORK
        if usage is not NO_USAGE:
            self._usage += usage

    def add(self, id: str, target: Target[Any], call: Call, outcome: Outcome[Any]) -> None:
        status = outcome.status
        # A source's fact stands even when it is old or says "no such file".
        answered = status in ("completed", "partial") or (
            target.kind == "source" and bool(outcome.evidence) and status != "rejected"
        )
        self.worked |= answered
        if answered and outcome.evidence:
            self.evidence.append(outcome.evidence)
            self.rests_on.append(id)
        job = call.digest if target.task is None else f"{target.name} {target.task}"
        if status == "completed":
            self._done[target.name] = self._done.get(target.name, 0) + 1
            if self._not_done:
                self._not_done.pop(job, None)
                self.outstanding.pop(job, None)
            return
        label = f"{target.name}({preview(call.plain)})"
        self._not_done[job] = f"{label}: {status}"
        if (
            status in _NOT_CARRIED_OUT
            and not target.optional
            and (status == "partial" or not answered)
        ):
            self.outstanding[job] = label, outcome.reason
        elif answered:
            self.outstanding.pop(job, None)

    def add_unreached(self, log: StepLog) -> None:
        """Count a recorded step that this execution never got to: its cost was still paid."""
        if log.end is None:
            for child in log.children:
                self.add_unreached(child)
        self.spend(log.end.usage if log.end else NO_USAGE, log.start.kind)

    @property
    def usage(self) -> Usage:
        return self._usage + Usage(self._handoffs) if self._handoffs else self._usage

    @property
    def done(self) -> tuple[str, ...]:
        return tuple(name if n == 1 else f"{name} ({n} times)" for name, n in self._done.items())

    @property
    def not_done(self) -> tuple[str, ...]:
        return shortened(list(self._not_done.values()))


def shortened(lines: list[str]) -> tuple[str, ...]:
    rest = [f"and {len(lines) - _LISTED} more"] if len(lines) > _LISTED else []
    return (*lines[:_LISTED], *rest)
