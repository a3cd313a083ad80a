"""The pieces that several views share."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any, TypeAlias

import msgspec

from handoffs.core.effects import Effect
from handoffs.core.facts import Check, Fact
from handoffs.core.gates import GateStatistics
from handoffs.core.inbox import InboxItem
from handoffs.core.outcomes import Reason
from handoffs.ledger.history import History, StepLog
from handoffs.ledger.messages import messages_of
from handoffs.ledger.records import ROOT, Ended
from handoffs.ledger.store import RunRow

View: TypeAlias = dict[str, Any]

_BRIEF_CHARS = 200
_RESULT_KEYS = {"completed": "value", "partial": "so_far"}
_EFFECT_FIELDS = ("id", "name", "action", "state", "key", "run", "at", "by", "contained")


def moment(at: float) -> str:
    return str(msgspec.to_builtins(datetime.fromtimestamp(at, UTC)))


def step_named(history: History, id: str) -> StepLog | None:
    """The step of this outcome or fact, if it is of this run."""
    run, _, step = id.rpartition("/")
    return history.steps.get(step) if run == history.run else None


def fields_of(struct: msgspec.Struct) -> View:
    """All of its fields, with those that the stored form leaves out."""
    view: View = msgspec.json.decode(msgspec.json.encode(msgspec.structs.asdict(struct)))
    return view


def reason_view(reason: Reason) -> View:
    view: View = msgspec.to_builtins(reason)
    return view


def check_view(check: Check) -> View:
    return fields_of(check)


def fact_view(fact: Fact) -> View:
    return fields_of(fact)


def gate_view(gate: GateStatistics) -> View:
    view = fields_of(gate)
    del view["waiting"]  # only a waiting process knows
    return view | {
        "holders": [fields_of(each) | {"since": moment(each.since)} for each in gate.holders],
        "paused_until": moment(gate.paused_until) if gate.paused_until else None,
    }


def item_view(item: InboxItem) -> View:
    facts = {"evidence": item.evidence, "before": item.before}
    return fields_of(item) | {name: list(map(fact_view, each)) for name, each in facts.items()}


def item_brief(item: InboxItem) -> View:
    """Enough to pick an item from a list, and never enough to decide it."""
    names = ("id", "kind", "run", "step", "action")
    brief = {"text": item.text[:_BRIEF_CHARS], "asked_at": moment(item.asked_at.timestamp())}
    return {name: getattr(item, name) for name in names} | brief


def messages_view(history: History) -> list[View]:
    return [
        fields_of(each)
        | {"checks": [*map(check_view, each.checks)], "usage": fields_of(each.usage)}
        for each in messages_of(history)
    ]


def effect_view(effect: Effect, history: History | None = None) -> View:
    """With `history`, in its latest recorded state, which may be later than its step's end."""
    now = fields_of(history.effects.get(effect.id, effect) if history else effect)
    return {name: now[name] for name in _EFFECT_FIELDS} | {"reused": effect.reused}


def effects_below(history: History, top: StepLog) -> list[View]:
    """Each effect once. It is `reused` only if no step here made it itself."""
    found: dict[str, Effect] = {}
    for effect in filter(None, map(effect_of, top.walk())):
        if effect.id not in found or not effect.reused:
            found[effect.id] = effect
    return [effect_view(effect, history) for effect in found.values()]


def effect_of(step: StepLog) -> Effect | None:
    if step.effect is None:
        return None
    return next((each for each in step.effects if each.id == step.effect.id), step.effect)


def row_view(row: RunRow, orphaned: bool) -> View:
    """A run is `orphaned` when it has work to do and no live process is doing it."""
    return {
        "id": row.id,
        "flow": row.flow,
        "status": row.status,
        "orphaned": orphaned,
        "note": row.note,
        "started_at": moment(row.created),
        "updated_at": moment(row.updated),
    }


def result_view(end: Ended) -> View:
    """The result under the name that its status gives it, if that status lets it through."""
    key = _RESULT_KEYS.get(end.status)
    return {key: end.value.plain() if end.value else None} if key else {}


def ending_view(step: StepLog, end: Ended) -> View:
    return {
        "status": end.status,
        "reason": reason_view(end.reason),
        **result_view(end),
        "missing": list(end.missing),
        "done": list(end.done),
        "not_done": list(end.not_done),
        "checks": [check_view(check) for check in end.checks],
        "usage": fields_of(end.usage),
        "inference": end.inference,
        "notes": list(end.notes),
    }


def outcome_view(history: History) -> View:
    """The outcome of a run that has ended or parked."""
    root = history.root
    view: View = {"id": f"{history.run}/{ROOT}", "run": history.run}
    if root.end:
        view |= ending_view(root, root.end)
    else:
        view |= {"status": "input_required", "reason": reason_view(history.waiting().reason)}
    return view | {
        "evidence": [fact.id for fact in root.evidence],
        "effects": effects_below(history, root),
        "inbox": [item_view(item) for item in history.open_items()],
    }
