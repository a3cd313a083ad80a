"""Telling which item a call or a row is about, by the values that they share."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

from handoffs.core.payloads import canonical

_VALUES_COMPARED = 64
_LONGEST_VALUE = 300
_MAX_DEPTH = 4


class Identifiers(NamedTuple):
    """The short texts and whole numbers in a call's arguments, and the arguments' names."""

    values: frozenset[str]
    by_name: Mapping[str, frozenset[str]]

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Identifiers:
        by_name = {name: _values_in(value) for name, value in arguments.items()}
        return cls(frozenset().union(*by_name.values()), by_name)

    def is_about(self, reading: Identifiers) -> bool:
        """Arguments of one name must agree. With none in common, any shared value will do."""
        if names := [name for name, it in reading.by_name.items() if it and self.by_name.get(name)]:
            return all(self.by_name[name] & reading.by_name[name] for name in names)
        return bool(self.values & reading.values)


def _values_in(plain: Any) -> frozenset[str]:
    return frozenset(itertools.islice(_scalars(plain, 0), _VALUES_COMPARED))


def _scalars(plain: Any, depth: int) -> Iterator[str]:
    if type(plain) is int or (type(plain) is str and 0 < len(plain) <= _LONGEST_VALUE):
        yield str(plain)
    elif isinstance(plain, dict | list) and depth < _MAX_DEPTH:
        for part in plain.values() if isinstance(plain, dict) else plain:
            yield from _scalars(part, depth + 1)


class Written:
    """The values that some writes had, by the argument's name."""

    def __init__(self) -> None:
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(self, write: Identifiers) -> None:
        for name, values in write.by_name.items():
            self._counts[name].update(values)

    def besides(self, write: Identifiers | None) -> dict[str, set[str]]:
        """`write` is one of them."""
        own = write.by_name if write else {}
        return {
            name: {value for value, count in counts.items() if count > (value in own.get(name, ()))}
            for name, counts in self._counts.items()
        }


def differs_only_in_other_items(
    old: Any, new: Any, write: Identifiers, others: Mapping[str, Set[str]]
) -> bool:
    """Whether two readings are equal but for rows that `others` name and `write` does not.

    An argument that all the writes share names no item. The first that is new names this one's.
    """
    theirs = set().union(*(it for name, it in others.items() if it != write.by_name.get(name)))
    new_values = (values - others.get(name, set()) for name, values in write.by_name.items())
    ours = next(filter(None, new_values), write.values)
    return bool(canonical(_without(old, theirs, ours)) == canonical(_without(new, theirs, ours)))


def _without(plain: Any, theirs: Set[str], ours: Set[str]) -> Any:
    if isinstance(plain, dict):
        kept = (key for key in plain if key in ours or key not in theirs)
        return {key: _without(plain[key], theirs, ours) for key in kept}
    if not isinstance(plain, list):
        return plain
    rows = ((row, _values_in(row)) for row in plain)
    return [row for row, values in rows if values & ours or not values & theirs]
