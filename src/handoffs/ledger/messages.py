"""The messages of a run. They are read from its steps' records, and have no log of their own."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import msgspec

from handoffs.core.artifacts import handles_in
from handoffs.core.facts import Check
from handoffs.core.outcomes import NO_USAGE, Status, Usage
from handoffs.core.payloads import Payload
from handoffs.ledger.history import History, StepLog, is_handoff
from handoffs.ledger.records import Seen


class Message(msgspec.Struct, frozen=True, kw_only=True):
    """A task that was handed off, or the reply to one. A reply's `id` is its outcome's."""

    id: str
    task: Any
    sender: str
    receiver: str
    replies_to: str | None = None
    artifacts: tuple[str, ...] = ()
    based_on: dict[str, int] = {}  # the versions of artifacts, and of keys of shared states
    status: Status | None = None
    checks: tuple[Check, ...] = ()
    confidence: float | None = None
    usage: Usage = NO_USAGE


def messages_of(history: History) -> list[Message]:
    """In the order that they were sent."""
    made_of: defaultdict[str, list[str]] = defaultdict(list)
    for handle, stored in history.artifacts.items():
        made_of[stored.origin].append(handle)
    reads, sent = _reads(history), []
    for step in history.steps.values():
        start, end = step.start, step.end
        parent = history.steps.get(start.parent)
        if parent is None or not is_handoff(start.kind, parent.start.kind):
            continue
        id, handed = f"{history.run}/{step.id}", _handles(history, start.input)
        versions = {handle: history.artifacts[handle].version for handle in handed}
        task = Message(
            id=f"{id}:task",
            task=start.input.plain() if start.input else {},
            sender=parent.start.name,
            receiver=start.name,
            artifacts=handed,
            based_on=versions,
        )
        sent.append(((start.tick, start.at), task))
        if end and not end.abandoned:
            result = end.value if end.status in ("completed", "partial") else None
            reply = Message(
                id=id,
                task=task.task,
                sender=task.receiver,
                receiver=task.sender,
                replies_to=task.id,
                artifacts=(*made_of[id], *_handles(history, result)),
                based_on=versions | reads[step.id],
                status=end.status,
                checks=end.checks,
                confidence=end.confidence,
                usage=end.usage,
            )
            sent.append(((end.tick, end.at), reply))
    return [message for _, message in sorted(sent, key=lambda each: each[0])]


def _handles(history: History, payload: Payload | None) -> tuple[str, ...]:
    found = handles_in(bytes(payload.json).decode()) if payload and history.artifacts else []
    return tuple(handle for handle in found if handle in history.artifacts)


def _reads(history: History) -> defaultdict[str, dict[str, int]]:
    """For each step, the version of a state at which it, or one below it, last read each key."""
    reads: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for state, records in history.states.items():
        name = state.rpartition("-")[0]
        for seen in (each for each in records if isinstance(each, Seen)):
            step: StepLog | None = history.steps.get(seen.step)
            while step:
                reads[step.id] |= {f"{name}.{key}": seen.version for key in seen.keys}
                step = history.steps.get(step.start.parent)
    return reads
