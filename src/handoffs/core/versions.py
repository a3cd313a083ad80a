"""The versions of a shared state, and which of its entries rest on which.

Keys never rest on each other in a circle. Once `report` has rested on `code`, new code that was
written with the report in hand answers it, and does not rest on it: that is *feedback*.
"""

from __future__ import annotations

import bisect
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec

from handoffs.core.deltas import Delta, patched


class Basis(msgspec.Struct, omit_defaults=True):
    """What one write of one key stands on.

    `rests_on` gives the state's version at which each key was read. A `tentative` one held its
    initial value, which may be a mere placeholder for a verdict on this very entry.
    """

    rests_on: dict[str, int] = {}
    tentative: tuple[str, ...] = ()
    inference: bool = False
    same: bool = False  # it repeats the value that was there, and so replaces nothing


class Revision(msgspec.Struct):
    """One key as one write left it. `changed` is the version at which it was last replaced."""

    version: int
    changed: int
    basis: Basis
    delta: Delta


class Versions:
    """Every version of one state. Version 0 is its initial value, and each write adds one."""

    def __init__(self) -> None:
        self.latest = -1
        self._revisions: dict[str, list[Revision]] = {}
        self._values: dict[str, tuple[int, Any]] = {}  # of the revision that was last asked for
        self._stale: tuple[int, frozenset[str]] = (-1, frozenset())
        self._has_rested_on: dict[str, set[str]] = {}
        self._tentative: set[tuple[str, str]] = set()

    def keys(self) -> Collection[str]:
        return self._revisions.keys()

    def add(self, deltas: Mapping[str, Delta], bases: Mapping[str, Basis]) -> None:
        self.latest += 1
        for key, change in deltas.items():
            basis = bases.get(key) or Basis()
            self._turn_around(key, basis.rests_on)
            known = self._has_rested_on.setdefault(key, set())
            for other in basis.rests_on:
                if other not in basis.tentative:
                    self._tentative.discard((key, other))
                elif other not in known:
                    self._tentative.add((key, other))
            known.update(basis.rests_on)
            revisions = self._revisions.setdefault(key, [])
            changed = revisions[-1].changed if basis.same else self.latest
            revisions.append(Revision(self.latest, changed, basis, change))

    def _turn_around(self, key: str, rests_on: Iterable[str]) -> None:
        """The first write of a key frees those of its own grounds that saw only a placeholder."""
        if doubtful := {pair for pair in self._tentative if pair[1] == key}:
            self._tentative -= doubtful
            for other in self.grounds(rests_on) & {other for other, _ in doubtful}:
                self._has_rested_on[other].discard(key)
                for revision in self._revisions[other]:
                    revision.basis.rests_on.pop(key, None)

    def _place(self, key: str, version: int) -> int:
        return bisect.bisect(self._revisions[key], version, key=lambda each: each.version) - 1

    def revision(self, key: str, version: int | None = None) -> Revision:
        """A key's revision as of a version. A key that a later program added has an empty one."""
        place = -1 if key not in self._revisions else self._place(key, self._or_latest(version))
        return self._revisions[key][place] if place >= 0 else Revision(0, 0, Basis(), [])

    def _or_latest(self, version: int | None) -> int:
        return self.latest if version is None else version

    def plain(self, version: int | None = None) -> dict[str, Any]:
        """Each key's value as JSON data, which the caller must not change."""
        values = {}
        for key, revisions in self._revisions.items():
            wanted = self._place(key, self._or_latest(version))
            place, value = self._values.get(key, (-1, None))
            if place > wanted:
                place, value = -1, None
            for revision in revisions[place + 1 : wanted + 1]:
                value = patched(value, revision.delta)
            if wanted >= 0:
                self._values[key], values[key] = (wanted, value), value
        return values

    def stale(self, version: int | None = None) -> frozenset[str]:
        """The keys whose entries rest on a replaced version, directly or through others."""
        version = self._or_latest(version)
        if self._stale[0] != version:
            now = {key: self.revision(key, version) for key in self._revisions}
            dependants: dict[str, list[str]] = {}
            due = []
            for key, revision in now.items():
                for other, seen in revision.basis.rests_on.items():
                    dependants.setdefault(other, []).append(key)
                    if other in now and now[other].changed > seen:
                        due.append(key)
            self._stale = version, frozenset(_reach(due, dependants))
        return self._stale[1]

    def replaced(self, reads: Mapping[str, int]) -> list[str]:
        """Those of these keys that have been replaced since the version at which each was read."""
        return [key for key, seen in reads.items() if self.revision(key).changed > seen]

    def grounds(self, keys: Iterable[str]) -> set[str]:
        """These keys, and all that they have ever rested on."""
        return _reach(keys, self._has_rested_on)

    def feedback(self, written: Collection[str]) -> set[str]:
        """These keys, and all that are about them. A write of these rests on none of those."""
        dependants: dict[str, list[str]] = {}
        for key, others in self._has_rested_on.items():
            for other in others:
                if other not in written or (key, other) not in self._tentative:
                    dependants.setdefault(other, []).append(key)
        return _reach(written, dependants)


def _reach(start: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    found, due = set(), list(start)
    while due:
        if (key := due.pop()) not in found:
            found.add(key)
            due.extend(edges.get(key, ()))
    return found


def is_blank(plain: Any) -> bool:
    """Whether a value says nothing: null, false, or empty. Zero is a value."""
    return not plain and type(plain) not in (int, float)
