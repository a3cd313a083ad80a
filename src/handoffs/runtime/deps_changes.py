"""Noticing that a model's tool changed the run's deps in place, which a replay does not do again.

Frameworks invite this, as for a tool that selects a customer or fills a cart. Only the top level of
the deps is followed: texts, ids, and the sizes of collections that an undecorated tool has changed.
Other numbers are mostly counters, and an effect's collection is its destination.
"""

from __future__ import annotations

import enum
import uuid
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handoffs.runtime.runs import Run

_TEXTS = (str, uuid.UUID, enum.Enum, type(None))
_COLLECTIONS = (list, dict, set)
_MOST_ENTRIES = 64


class DepsChanges:
    """Made before any tool of this execution has run. Entries and values are known by hashes."""

    def __init__(self, run: Run) -> None:
        self._run, self._last = run, _entries_of(run.deps)
        ends = [(log.end, log.start.name) for log in run.history.steps.values() if log.end]
        recorded = {
            entry: (value, tool)
            for end, tool in sorted(ends, key=lambda each: each[0].tick)
            for entry, value in (end.changed_deps or {}).items()
        }
        now = self._hashed(self._last) if recorded else {}
        self._followed = set(recorded)
        # By entry: the tool whose change an earlier execution had, and this one lacks.
        self.lost = {it: tool for it, (value, tool) in recorded.items() if now.get(it) != value}

    def since_last_look(self, is_undecorated: bool) -> dict[str, str] | None:
        """The entries that have changed, for the record of the tool call that ends now."""
        now, last, changed = _entries_of(self._run.deps), self._last, {}
        self._last = now
        for name in (it for it in now if now[it] != last.get(it)):
            [(entry, value)] = self._hashed({name: now[name]}).items()
            is_size = isinstance(now[name], range)
            if not is_size:
                self.lost.pop(entry, None)
            if is_undecorated or not is_size or entry in self._followed:
                changed[entry] = value
        self._followed.update(changed)
        return changed or None

    def _hashed(self, entries: dict[str, Any]) -> dict[str, str]:
        def hash_of(value: Any) -> str:
            return self._run.secrets.keyed(ascii(value).encode())[:12]

        return {hash_of(name): hash_of(value) for name, value in entries.items()}


def _entries_of(deps: Any) -> dict[str, Any]:
    """A collection stands as the `range` of its size."""
    entries = deps if isinstance(deps, dict) else getattr(deps, "__dict__", {})
    found: dict[str, Any] = {}
    for name, value in list(entries.items()) if len(entries) <= _MOST_ENTRIES else ():
        if isinstance(value, _COLLECTIONS):
            found[name] = range(len(value))
        elif isinstance(value, _TEXTS) or (type(value) is int and str(name).endswith("id")):
            found[name] = value
    return found
