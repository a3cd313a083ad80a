"""Noticing that a model's tool changed the run's deps in place, which a replay does not do again.

Frameworks invite this, as for a tool that selects a customer. Only texts at the top level of the
deps are followed, since numbers and collections are mostly counters and logs.
"""

from __future__ import annotations

import enum
import uuid
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handoffs.runtime.runs import Run

_TEXTS = (str, uuid.UUID, enum.Enum, type(None))
_MOST_ENTRIES = 64


class DepsChanges:
    def __init__(self, run: Run) -> None:
        self._run, self._last = run, _texts_in(run.deps)
        ends = [(log.end, log.start.name) for log in run.history.steps.values() if log.end]
        # By the hash of an entry's name: the hash of its value, and the tool that set it.
        self._recorded = {
            entry: (value, tool)
            for end, tool in sorted(ends, key=lambda each: each[0].tick)
            for entry, value in (end.changed_deps or {}).items()
        }

    def since_last_look(self) -> dict[str, str] | None:
        """The hashes of the entries that have changed, for the record of the step that ends now."""
        now, last = _texts_in(self._run.deps), self._last
        self._last = now
        changed = {self._hash(it): self._hash(now[it]) for it in now if now[it] != last.get(it)}
        for entry in changed:
            self._recorded.pop(entry, None)
        return changed or None

    def lost(self) -> list[str]:
        """The tools whose changes an earlier execution had, and this one lacks."""
        if not self._recorded:
            return []
        now = {self._hash(name): self._hash(it) for name, it in _texts_in(self._run.deps).items()}
        return sorted(
            {tool for it, (value, tool) in self._recorded.items() if now.get(it) != value}
        )

    def _hash(self, value: Any) -> str:
        return self._run.secrets.keyed(ascii(value).encode())[:12]


def _texts_in(deps: Any) -> dict[str, Any]:
    entries = deps if isinstance(deps, dict) else getattr(deps, "__dict__", {})
    if len(entries) > _MOST_ENTRIES:
        return {}
    return {
        name: value
        for name, value in list(entries.items())
        if isinstance(value, _TEXTS) or (type(value) is int and str(name).endswith("id"))
    }
