"""What a result rests on: claims, their checks, the facts that they cite, and each fact's uses."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from handoffs.core.facts import Evidence, Fact
from handoffs.ledger.history import History, StepLog
from handoffs.ledger.views.parts import (
    View,
    effects_below,
    fact_view,
    item_view,
    moment,
    result_view,
)
from handoffs.ledger.views.trees import step_view

_USES_LISTED = 20


def grounds_view(history: History, step: StepLog) -> View:
    """The step, with the `claims` made at or below it or handed to it, and the `facts` behind them.

    This is the one view that holds a result which did not pass, as `rejected_value`.
    """
    handed = _given_to(history, step)
    around = {each.id: each for top in (step, *handed) for each in top.walk()}
    claims = [each for each in around.values() if each is not step and _claims_something(each)]
    asked = [item for item in history.items.values() if item.step in around]
    facts = Evidence(each.evidence for each in (*handed, *around.values()))
    behind = {fact.id for fact in step.evidence}
    rejected = {
        s.fact.id for s in around.values() if s.fact and s.end and s.end.status == "rejected"
    }
    uses = _Uses(history, step, behind)
    return {
        **_claim_view(history, step),
        "run": history.run,
        "claims": [_claim_view(history, each) for each in claims],
        "effects": effects_below(history, step),
        "asked": [item_view(item) for item in asked],
        "facts": [
            fact_view(fact) | {"rejected": fact.id in rejected, "uses": uses.of(fact)}
            for fact in facts
        ],
    }


def _claims_something(step: StepLog) -> bool:
    end = step.end
    return bool(end and (step.start.kind == "worker" or end.checks or end.status == "rejected"))


def _given_to(history: History, step: StepLog) -> list[StepLog]:
    """The steps whose results it was handed. An effect also rests on what its caller had."""
    given = [history.steps[id] for id in step.start.handed]
    if step.start.kind == "effect" and (caller := history.steps.get(step.start.parent)):
        given += [history.steps[id] for id in caller.start.handed]
        earlier = (each for each in caller.children if each.end and each.end.tick < step.start.tick)
        given += [each for each in earlier if each.evidence]
    return given


def _claim_view(history: History, step: StepLog) -> View:
    view, end = step_view(history, step), step.end
    if end and end.value:
        if end.status in ("completed", "partial"):
            view |= result_view(end)
            view["inference"] |= step.start.kind == "model"
        elif end.status == "rejected" or not step.fact:  # a fact stands even when it is old
            view["rejected_value"] = end.value.plain()
    return view | {"unchecked": _unchecked(step, view.get("value", view.get("so_far")))}


def _unchecked(step: StepLog, value: object) -> list[str]:
    """The fields of a worker's result that no check names. They are only the worker's word."""
    if step.start.kind != "worker" or step.end is None or not isinstance(value, dict):
        return []
    named = {re.split(r"[.\[]", check.name)[0] for check in step.end.checks}
    return [field for field in value if field not in named]


class _Uses:
    def __init__(self, history: History, top: StepLog, behind: set[str]) -> None:
        self._history, self._top, self._behind = history, top, behind
        self._citing: defaultdict[str, list[StepLog]] = defaultdict(list)
        self._handed_to: defaultdict[str, list[StepLog]] = defaultdict(list)
        self._resting: dict[str, StepLog] = {}
        for step in history.steps.values():
            for id in step.start.handed:
                self._handed_to[id].append(step)
            if step.end:
                self._resting |= dict.fromkeys(step.end.rests_on, step)
                for id in {id for check in step.end.checks for id in check.cites}:
                    self._citing[id].append(step)

    def of(self, fact: Fact) -> list[View]:
        found: dict[str, View] = {}
        for step, how, at in itertools.islice(self._find(fact), _USES_LISTED):
            use = {
                "by": f"{self._history.run}/{step.id}",
                "name": step.start.name,
                "how": how,
                "at": moment(at),
                "age": round(at - fact.as_of.timestamp(), 3),
                "freshness": fact.freshness(max(datetime.fromtimestamp(at, UTC), fact.read_at)),
            }
            found.setdefault(step.id, use)
        return sorted(found.values(), key=lambda use: use["age"])

    def _find(self, fact: Fact) -> Iterator[tuple[StepLog, str, float]]:
        for step in self._citing[fact.id]:
            assert step.end
            yield step, "cited", step.end.at
        top = self._top
        if top.end and top.start.kind == "worker" and fact.id in self._behind:
            yield top, "rested_on", top.end.at
        run, _, id = fact.id.rpartition("/")
        reading = holder = self._history.steps.get(id) if run == self._history.run else None
        while holder and holder.end:
            for step in self._handed_to[holder.id]:
                yield step, "handed", step.start.at
            above = self._resting.get(holder.id)
            if above and above.end and above.start.kind != "flow":
                yield above, "rested_on", above.end.at
            elif above and holder is reading:  # a flow's later uses of a value leave no record
                yield above, "received", holder.end.at
            holder = above
