"""The versions of a run's shared states and artifacts, each with its diff from the one before."""

from __future__ import annotations

import functools
from collections import defaultdict

from handoffs.core.artifacts import handle_of
from handoffs.core.versions import Versions
from handoffs.ledger.history import History
from handoffs.ledger.records import Stored, Wrote
from handoffs.ledger.views.diffs import diff_view, lines_of
from handoffs.ledger.views.parts import View, moment, step_named

DIFF_LINES = 300
LATEST_VERSIONS = 20


class StateLog:
    """One shared state, replayed. Version 0 is its initial value, which no step wrote."""

    def __init__(self, history: History, id: str) -> None:
        self.name = id.rpartition("-")[0]
        self.writes = [each for each in history.states[id] if isinstance(each, Wrote)]
        self.versions = Versions()
        for write in self.writes:
            self.versions.add(write.value.plain(), write.bases)

    def writer(self, key: str, version: int) -> str | None:
        """The step that wrote what this key held at that version."""
        written = self.versions.revision(key, version).version
        return self.writes[written].step if written else None

    @functools.cached_property
    def outdated(self) -> dict[int, dict[str, int]]:
        """For each version: the keys that it made stale, each with the version that wrote it."""
        found: dict[int, dict[str, int]] = {}
        before: frozenset[str] = frozenset()
        for version in range(len(self.writes)):
            now = self.versions.stale(version)
            found[version] = {
                key: self.versions.revision(key, version).version for key in sorted(now - before)
            }
            before = now
        return found

    def change(self, history: History, version: int, lines: int | None) -> View:
        write = self.writes[version]
        old = self.versions.plain(version - 1) if version else {}
        new = self.versions.plain(version)
        keys = []
        for key in write.value.plain():
            basis = self.versions.revision(key, version).basis
            diff = diff_view(
                [*lines_of(old[key])] if key in old else [], [*lines_of(new[key])], lines
            )
            keys.append(
                {"key": key, "rests_on": basis.rests_on, "inference": basis.inference, **diff}
            )
        return {
            **_made(history, write.step if version else None),
            "name": self.name,
            "version": version,
            "by": write.by,
            "keys": keys,
            "made_stale": list(self.outdated[version]),
        }


def states_of(history: History) -> dict[str, StateLog]:
    return {id: StateLog(history, id) for id in history.states}


def changes_view(history: History, last: int | None = None) -> View:
    """With `last`, only so many of each one's latest versions, and long diffs are cut."""
    lines, first = last and DIFF_LINES, -(last or 0)
    states = [
        {
            "name": state.name,
            "count": len(versions := range(len(state.writes))),
            "versions": [state.change(history, each, lines) for each in versions[first:]],
        }
        for state in states_of(history).values()
    ]
    artifacts = [
        {
            "name": name,
            "count": len(stored),
            "versions": [
                _artifact_change(history, stored, place, lines)
                for place in range(len(stored))[first:]
            ],
        }
        for name, stored in list(_artifacts_by_name(history).items())[first:]
    ]
    more = len(history.artifact_versions) - len(artifacts)
    return {"states": states, "artifacts": artifacts, "more_artifacts": more}


def change_by(history: History, step: str, lines: int | None) -> View | None:
    """The version of an artifact or of a state that this step made, if it made one."""
    if made := history.artifacts.get(handle_of(step)):
        stored = _artifacts_by_name(history)[made.name]
        return _artifact_change(history, stored, stored.index(made), lines)
    for state in states_of(history).values():
        for version, write in enumerate(state.writes):
            if version and write.step == step:
                return state.change(history, version, lines)
    return None


def _artifacts_by_name(history: History) -> dict[str, list[Stored]]:
    found = defaultdict(list)
    for stored in history.artifacts.values():
        found[stored.name].append(stored)
    return found


def _artifact_change(history: History, all: list[Stored], place: int, lines: int | None) -> View:
    stored = all[place]
    old = list(lines_of(all[place - 1].value.plain())) if place else []
    maker = step_named(history, stored.origin) or history.steps.get(stored.makers[0])
    return {
        **_made(history, stored.step),
        "name": stored.name,
        "version": stored.version,
        "by": maker.start.name if maker else "",
        "handle": handle_of(stored.step),
        **diff_view(old, list(lines_of(stored.value.plain())), lines),
    }


def _made(history: History, id: str | None) -> View:
    step = history.steps.get(id or "")
    return {"id": step and f"{history.run}/{step.id}", "at": step and moment(step.start.at)}
