"""A run as a tree of its steps."""

from __future__ import annotations

from collections import Counter

import msgspec

from handoffs.core.effects import APPLIED
from handoffs.ledger.history import History, StepLog
from handoffs.ledger.records import ROOT, Late
from handoffs.ledger.store import RunRow
from handoffs.ledger.views.parts import (
    View,
    effect_of,
    effect_view,
    effects_below,
    ending_view,
    item_view,
    moment,
    outcome_view,
    row_view,
)

_SHORT_ID_CHARS = 6
_MAY_QUOTE_REJECTED = ("model", "note")  # a reply, or the reason that went back to the model


class Folding(msgspec.Struct, frozen=True):
    """Which steps a tree may sum up. It only ever folds a step that completed, with all below it.

    Of more than `above` such siblings with one name, the first `keep` stay. With `closed`, such a
    step is shown without its children.
    """

    above: int = 8
    keep: int = 3
    closed: bool = False


def step_view(history: History, step: StepLog) -> View:
    """One step without its children. A step that has no outcome yet has the status `open`."""
    start, end = step.start, step.end
    view: View = {
        "id": f"{history.run}/{step.id}",
        "kind": start.kind,
        "name": start.name,
        "input": start.input.plain() if start.input else {},
        "attempt": start.attempt,
        "round": start.round,
        "started_at": moment(start.at),
        "ended_at": end and moment(end.at),
        "seconds": end and round(end.at - start.at, 6),
        **(ending_view(step, end) if end else {"status": "open"}),
        "effect": effect_view(effect, history) if (effect := effect_of(step)) else None,
        "late": [_late_view(late) for late in step.late],
    }
    if start.queue:
        view["queue"] = start.queue
    if start.kind in _MAY_QUOTE_REJECTED:
        view["input"] = {}
        view.pop("value", None)
        view["late"] = [late | {"value": None} for late in view["late"]]
    return view


def _late_view(late: Late) -> View:
    return {"at": moment(late.at), "value": late.value and late.value.plain(), "error": late.error}


def tree_view(history: History, folding: Folding | None = None) -> View:
    """The root, with `children` in the order they began and what was `folded` out of them."""
    notable = notable_steps(history)
    chars = _distinct_chars(history)
    waiting = {item.step: item.id for item in history.open_items()}

    def node(step: StepLog) -> View:
        view = step_view(history, step)
        return view | {"step": step.id[:chars], "waits_for": waiting.get(step.id)}

    stack = [(history.root, root := node(history.root))]
    while stack:
        step, view = stack.pop()
        shown = sorted(step.children, key=lambda child: (child.start.tick, child.start.at))
        folded: Counter[str] = Counter()
        if folding and folding.closed and step.id not in notable and step.id != ROOT:
            shown = []
        elif folding:
            shown, folded = _fold(shown, notable, folding)
        view["children"], view["folded"] = [node(child) for child in shown], dict(folded)
        stack += zip(shown, view["children"], strict=True)
    return root


def _fold(
    steps: list[StepLog], notable: set[str], folding: Folding
) -> tuple[list[StepLog], Counter[str]]:
    plain = Counter(step.start.name for step in steps if step.id not in notable)
    seen: Counter[str] = Counter()
    folded: Counter[str] = Counter()
    shown = []
    for step in steps:
        name = step.start.name
        if step.id not in notable and plain[name] > folding.above:
            seen[name] += 1
            if seen[name] > folding.keep:
                folded[name] += 1
                continue
        shown.append(step)
    return shown, folded


def notable_steps(history: History) -> set[str]:
    """The steps that did not simply complete, and all above them."""
    found: set[str] = set()
    for step in history.steps.values():
        unsettled = step.effect and history.effects[step.effect.id].state not in APPLIED
        if step.end is None or step.end.status != "completed" or step.late or unsettled:
            id = step.id
            while id and id not in found:
                found.add(id)
                id = history.steps[id].start.parent
    return found


def _distinct_chars(history: History) -> int:
    chars = _SHORT_ID_CHARS
    while len({id[:chars] for id in history.steps}) < len(history.steps):
        chars += 1
    return chars


def run_view(row: RunRow, orphaned: bool, history: History, folding: Folding | None = None) -> View:
    """A run's row, its outcome if it has one, its steps, and all that it has asked of people."""
    has_outcome = row.status not in ("running", "ready")
    return {
        **(outcome_view(history) if has_outcome else {"run": row.id, "reason": None}),
        **row_view(row, orphaned),
        "where": history.root.start.where,
        "root": tree_view(history, folding),
        "effects": effects_below(history, history.root),
        "asked": [item_view(item) for item in history.items.values()],
    }
