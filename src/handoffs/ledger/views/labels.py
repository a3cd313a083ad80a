"""A step in a few words, as a graph, a timeline or a list of links names it."""

from __future__ import annotations

import itertools
from collections import defaultdict

from handoffs.core.payloads import preview
from handoffs.ledger.history import History, StepLog
from handoffs.ledger.views.changes import StateLog
from handoffs.ledger.views.parts import View, effect_of, moment

_ARGUMENTS = 4
_CALLS_COMPARED = 50


class Labels:
    """A label never holds a result, so it cannot pass on one that was rejected."""

    def __init__(self, history: History, states: dict[str, StateLog]) -> None:
        self._history = history
        self._waiting = {item.step for item in history.open_items()}
        self._varies: dict[str, set[str]] = {}
        self._namesakes: defaultdict[str, list[StepLog]] = defaultdict(list)
        for step in history.steps.values():
            self._namesakes[step.start.name].append(step)
        self._versions: dict[str, View] = {
            each.step: {"kind": "artifact", "name": f"{each.name} v{each.version}", "detail": ""}
            for each in history.artifacts.values()
        }
        for state in states.values():
            for version, write in enumerate(state.writes[1:], start=1):
                name = f"{', '.join(write.value.plain())} v{version}"
                self._versions[write.step] = {
                    "kind": "state",
                    "name": name,
                    "detail": f"by {write.by}",
                }
            for version, keys in state.outdated.items():
                for key, written in keys.items():
                    if written:
                        stale = {"status": "stale", "detail": f"{key} outdated by v{version}"}
                        self._versions[state.writes[written].step] |= stale

    def of(self, step: StepLog) -> View:
        """`status` is its outcome's, but `stale` for a state's entry that was later outdated."""
        history, start, end, effect = self._history, step.start, step.end, effect_of(step)
        if_open = "input_required" if step.id in self._waiting else "open"
        return {
            "id": f"{history.run}/{step.id}",
            **self._naming(step),
            "status": end.status if end else if_open,
            "effect": effect and history.effects[effect.id].state,
            "attempt": start.attempt,
            "round": start.round,
            "inference": bool(end and end.inference),
            "late": bool(step.late),
            "started_at": moment(start.at),
            "seconds": end and round(end.at - start.at, 6),
        } | self._versions.get(step.id, {})

    def _naming(self, step: StepLog) -> View:
        kind, name, given = step.start.kind, step.start.name, _input_of(step)
        if (kind, name) == ("note", "apply"):
            return {"kind": "state", "name": ", ".join(given["expected"]), "detail": "not written"}
        if kind in ("model", "note"):  # the rest of their input is digests
            given = {"turn": given["turn"]} if "turn" in given else {}
        elif varying := self._varying(name) & given.keys():
            given = {key: value for key, value in given.items() if key in varying}
        words = (preview(it if isinstance(it, str) else {key: it}) for key, it in given.items())
        return {
            "kind": kind,
            "name": name,
            "detail": ", ".join(itertools.islice(words, _ARGUMENTS)),
        }

    def _varying(self, name: str) -> set[str]:
        """The arguments that tell calls of this name apart, since a label has no room for all."""
        if name not in self._varies:
            first, *others = map(_input_of, self._namesakes[name][:_CALLS_COMPARED])
            self._varies[name] = {key for it in others for key in it if it[key] != first.get(key)}
        return self._varies[name]


def _input_of(step: StepLog) -> View:
    given: View = step.start.input.plain() if step.start.input else {}
    return given
