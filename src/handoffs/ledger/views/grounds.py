"""What a result rests on: claims, their checks, the facts that they cite, and each fact's uses."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sized
from datetime import UTC, datetime

from handoffs.core.facts import Evidence, Fact
from handoffs.core.inbox import InboxItem
from handoffs.ledger.history import History, StepLog
from handoffs.ledger.views.changes import DIFF_LINES, change_by
from handoffs.ledger.views.labels import Labels
from handoffs.ledger.views.links import Links, had_by_caller
from handoffs.ledger.views.parts import (
    View,
    effects_below,
    fact_view,
    item_view,
    moment,
    result_view,
    step_named,
)
from handoffs.ledger.views.trees import step_view

_USES_LISTED = 20


def grounds_view(history: History, step: StepLog, most: int | None = None) -> View:
    """The step, with the `claims` made at or below it or handed to it, and the `facts` behind them.

    `sources` are the steps that went straight into it, and `used_by` those that it went into. Each
    list is cut to `most`, keeping what went wrong or is cited, and `counts` has its full length.
    This is the one view that holds a result which did not pass, as `rejected_value`.
    """
    links = Links(history)
    labels, handed = Labels(history, links.states), _given_to(history, step)
    around = {each.id: each for top in (step, *handed) for each in top.walk()}
    claims = [each for each in around.values() if each is not step and _claims_something(each)]
    facts = list(Evidence(each.evidence for each in (*handed, *around.values())))
    sources, users = links.into(step), links.out_of(step)
    if most:
        claims.sort(key=lambda claim: bool(claim.end and claim.end.status == "completed"))
        direct = {f"{history.run}/{link.source.id}" for link in sources}
        facts.sort(key=lambda fact: fact.id not in direct)
    rejected = {
        s.fact.id for s in around.values() if s.fact and s.end and s.end.status == "rejected"
    }
    uses = _Uses(history, step, {fact.id for fact in step.evidence})
    effects = effects_below(history, step)
    asked = [item for item in history.items.values() if item.step in around]
    lists: dict[str, Sized] = {"claims": claims, "facts": facts, "effects": effects}
    lists |= {"asked": asked, "sources": sources, "used_by": users}
    return {
        **_claim_view(history, step),
        "run": history.run,
        "label": labels.of(step),
        "change": change_by(history, step.id, most and DIFF_LINES),
        "claims": [_claim_view(history, each) for each in claims[:most]],
        "effects": effects[:most],
        "asked": [item_view(item) for item in asked[:most]],
        "facts": [
            fact_view(fact) | {"rejected": fact.id in rejected, "uses": uses.of(fact)}
            for fact in facts[:most]
        ],
        "sources": [labels.of(link.source) | {"how": link.how} for link in sources[:most]],
        "used_by": [labels.of(link.user) | {"how": link.how} for link in users[:most]],
        "counts": {name: len(each) for name, each in lists.items()},
    }


def _claims_something(step: StepLog) -> bool:
    end = step.end
    return bool(end and (step.start.kind == "worker" or end.checks or end.status == "rejected"))


def _given_to(history: History, step: StepLog) -> list[StepLog]:
    """The steps whose results it was handed. An effect also rests on what its caller had."""
    given = [history.steps[id] for id in step.start.handed]
    return given + had_by_caller(history, step) if step.start.kind == "effect" else given


def _claim_view(history: History, step: StepLog) -> View:
    view, end = step_view(history, step), step.end
    if end and end.value:
        if end.status in ("completed", "partial"):
            view |= result_view(end)
            view["inference"] |= step.start.kind == "model"
        elif end.status == "rejected" or not step.fact:  # a fact stands even when it is old
            view["rejected_value"] = end.value.plain()
    view["unchecked"] = _unchecked(step, view.get("value", view.get("so_far")))
    return view | {"doubt": _doubt(view)}


def _doubt(claim: View) -> str:
    if "value" not in claim and "so_far" not in claim:
        return ""
    if claim["inference"]:
        return "This is only an inference: it was drafted, and not read."
    if claim["kind"] == "worker" and not claim["checks"]:
        return "No check ties this result to what was read. It is the worker's word."
    if claim["unchecked"]:
        return f"No check names {', '.join(claim['unchecked'])}. That is the worker's word."
    return ""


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
        self._shown: defaultdict[str, list[InboxItem]] = defaultdict(list)
        for item in history.items.values():
            for fact in item.evidence if item.step in history.steps else ():
                self._shown[fact.id].append(item)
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
        for item in self._shown[fact.id]:
            yield self._history.steps[item.step], "shown", item.asked_at.timestamp()
        top = self._top
        if top.end and top.start.kind == "worker" and fact.id in self._behind:
            yield top, "rested_on", top.end.at
        reading = holder = step_named(self._history, fact.id)
        while holder and holder.end:
            for step in self._handed_to[holder.id]:
                yield step, "handed", step.start.at
            above = self._resting.get(holder.id)
            if above and above.end and above.start.kind != "flow":
                yield above, "rested_on", above.end.at
            elif above and holder is reading:  # a flow's later uses of a value leave no record
                yield above, "received", holder.end.at
            holder = above
