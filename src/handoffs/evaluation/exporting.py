"""From a worker's recorded tasks to cases."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from handoffs.core.artifacts import handles_in
from handoffs.core.credentials import MASK
from handoffs.core.errors import UsageError
from handoffs.core.payloads import Payload, encode
from handoffs.evaluation.cases import (
    FORMAT,
    Case,
    Reading,
    RecordedArtifact,
    RecordedCall,
    Result,
    writing_cases,
)
from handoffs.evaluation.tasks import Selection, Task, recorded_tasks
from handoffs.evaluation.values import masked, types_of
from handoffs.ledger.history import History, StepLog
from handoffs.ledger.ledger import Ledger
from handoffs.ledger.records import Ended


class Exported(msgspec.Struct):
    """`masked` counts the cases that held a secret, and `left_out` the tasks by the reason."""

    cases: int = 0
    masked: int = 0
    left_out: Counter[str] = msgspec.field(default_factory=Counter)


async def export(
    ledger: Ledger,
    selection: Selection,
    path: str,
    *,
    statuses: Collection[str] = (),
    limit: int | None = None,
    replace: bool = False,
) -> Exported:
    done = Exported()
    with writing_cases(path, replace) as write:
        async for task in recorded_tasks(ledger, selection):
            if statuses and not (task.end and task.end.status in statuses):
                continue
            if why := _unusable(task):
                done.left_out[why] += 1
                continue
            write(case := case_of(task))
            done.cases += 1
            done.masked += MASK.encode() in encode(case)
            if done.cases == limit:
                break
        if not done.cases:
            left_out = "".join(f" {count} {why}." for why, count in done.left_out.items())
            raise UsageError(
                f"No task of {selection.worker} fits, so {path} was not written.{left_out} "
                "`handoffs eval` lists the workers."
            )
    return done


def _unusable(task: Task) -> str | None:
    if task.end is None:
        return "had not ended"
    if task.end.status == "canceled":
        return "had been canceled"
    if task.attempts[0].start.outside:
        return "worked where nothing is recorded"
    if task.history.states:
        inside = {step.id for step in task.steps()}
        for made, *uses in task.history.states.values():
            if made.step not in inside and any(use.step in inside for use in uses):
                return "used their caller's shared state"
    return None


def case_of(task: Task) -> Case:
    history, start, end = task.history, task.attempts[0].start, task.end
    assert end
    steps = sorted(_calls_below(history, task.attempts), key=lambda step: step.start.tick)
    inputs, types = _with_types(start.input)
    handed = [*(start.imported or ()), *(f"{history.run}/{id}" for id in start.handed)]
    case = Case(
        format=FORMAT,
        id=task.id,
        worker=start.name,
        variant=start.variant,
        model=", ".join(task.models),
        started_at=datetime.fromtimestamp(start.at, UTC),
        inputs=inputs or {},
        types=types or {},
        evidence={id: list(history.evidence_of(id)) for id in handed},
        artifacts=dict(_artifacts(history, inputs)),
        calls=[
            _recorded(history, step, step.end)
            for step in steps
            if step.end and step.end.status != "canceled"
        ],
        outcome=Result(
            **_ending(end),
            value=end.value.plain() if end.value else None,
            checks=list(end.checks),
            usage=task.usage,
            unpriced=task.is_unpriced,
            seconds=round(task.seconds(without=steps), 6),
        ),
    )
    safe = msgspec.convert(masked(msgspec.to_builtins(case)), Case)
    return msgspec.structs.replace(safe, id=case.id)


def _calls_below(history: History, steps: list[StepLog]) -> Iterator[StepLog]:
    """Where the work met the world. What happened inside such a step is no part of the case."""
    for step in steps:
        start = step.start
        is_clock = (start.kind, start.name) == ("note", "now")
        if start.kind in ("source", "effect", "question") or start.outside or is_clock:
            yield step
        else:
            # A result from the cache has no steps of its own, and rests on the one that had.
            first = [history.steps[id] for id in step.end.rests_on] if step.end else []
            yield from _calls_below(history, step.children or first)


def _recorded(history: History, step: StepLog, end: Ended) -> RecordedCall:
    start, told = step.start, end.provenance
    kinds: dict[str, Any] = {"effect": "write", "question": "question", "note": "now"}
    # A rejected value is never handed on, and so has no place here.
    value, types = _with_types(end.value if end.status != "rejected" else None)
    call = RecordedCall(
        kind=kinds.get(start.kind, "write" if step.effects else "read"),
        name=start.name,
        arguments=start.input.plain() if start.input else {},
        at=told.read_at if told else datetime.fromtimestamp(end.at, UTC),
        **_ending(end),
        value=value,
        types=types,
        reused=any(each.reused for each in step.effects),
        inference=end.inference,
    )
    if told:
        call.reading = Reading(**{name: getattr(told, name) for name in Reading.__struct_fields__})
    else:
        call.rechecked = [fact for id in end.rests_on for fact in history.steps[id].evidence]
    return call


def _ending(end: Ended) -> dict[str, Any]:
    if end.status == "completed":
        return {"status": end.status}
    return {"status": end.status, "code": end.reason.code, "message": end.reason.message}


def _with_types(payload: Payload | None) -> tuple[Any, Any]:
    plain = payload.plain() if payload else None
    return plain, payload and types_of(plain, payload.shape)


def _artifacts(history: History, inputs: Any) -> Iterator[tuple[str, RecordedArtifact]]:
    for handle in handles_in(encode(inputs).decode()):
        if stored := history.artifacts.get(handle):
            yield (
                handle,
                RecordedArtifact(
                    name=stored.name,
                    version=stored.version,
                    value=stored.value.plain(),
                    types=stored.value.shape,
                    schema=stored.schema,
                    evidence=list(history.evidence_of(f"{history.run}/{stored.step}")),
                ),
            )
