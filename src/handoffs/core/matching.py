"""An index of readings, which says in which of them a value, number or passage stands."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import msgspec

from handoffs.core.echoes import Echoes
from handoffs.core.facts import Fact
from handoffs.core.numbers import Number, exact, is_number, number_cell
from handoffs.core.passages import Passages, has_words
from handoffs.core.values import keys_of, leaves, shows


class Reading:
    """One fact, made ready for matching."""

    def __init__(self, fact: Fact) -> None:
        self.fact = fact
        self.echoes = Echoes(fact)
        self.data = fact.value
        if isinstance(self.data, str) and self.data.lstrip().startswith(("{", "[")):
            # Many tools answer with JSON as text.
            with suppress(ValueError, RecursionError):
                self.data = msgspec.json.decode(self.data)
        self.counts = not fact.hearsay and not self.echoes.is_all(self.data)


class _Place(msgspec.Struct, gc=False):
    """A part of a reading. `name` is the key that it sits under, if its parent is a record."""

    value: Any
    parent: _Place | None = None
    name: str | None = None

    def upward(self) -> Iterator[_Place]:
        place: _Place | None = self
        while place is not None:
            yield place
            place = place.parent

    def children(self) -> list[_Place]:
        if isinstance(self.value, dict):
            return [_Place(part, self, name) for name, part in self.value.items()]
        return [_Place(part, self) for part in self.value] if isinstance(self.value, list) else []


class Index:
    """Readings, or one field of each. Each table is built once, when it is first needed."""

    def __init__(self, readings: Sequence[Reading], field: str | None) -> None:
        self._readings = [reading for reading in readings if reading.counts]
        self._field = field
        self._counted: dict[Number, Counter[Reading]] = {}

    def with_value(self, claimed: Any) -> set[Reading]:
        """The readings that hold the whole of this value."""
        if is_number(claimed):
            return set(self.with_number(exact(claimed)))
        found = self._with_part(claimed)
        if isinstance(claimed, str) and has_words(claimed):
            found |= self.with_passage(claimed, as_name=True)
        return found

    def with_number(self, number: Number) -> Counter[Reading]:
        """How many times each reading holds this number."""
        if number not in self._counted:
            times = self._counted[number] = Counter(self._printed.get(number, ()))
            times.update(
                reading
                for reading, places in self._leaves.get(number, {}).items()
                for place in places
                if not _is_echo(reading, place, number)
            )
        return self._counted[number]

    def with_passage(self, passage: str, *, as_name: bool = False) -> set[Reading]:
        groups = self._passages.groups_with(passage, as_name=as_name)
        found = (self._readings[group] for group in groups)
        return {reading for reading in found if not reading.echoes.is_text(passage)}

    def _with_part(self, claimed: Any) -> set[Reading]:
        """Start from the value's rarest leaf, and compare only what stands above that."""
        tables, depth = min(
            (
                ([self._leaves.get(key, {}) for key in keys_of(leaf)], depth)
                for leaf, _, depth in leaves(claimed)
            ),
            key=lambda anchor: sum(len(places) for table in anchor[0] for places in table.values()),
        )
        return {
            reading
            for table in tables
            for reading, places in table.items()
            if any(
                shows(whole.value, claimed) and not _is_echo(reading, whole, claimed)
                for whole in self._above(places, depth)
            )
        }

    def _above(self, places: list[_Place], depth: int) -> Iterator[_Place]:
        """The distinct places this far above those, without leaving the field."""
        seen = set()
        for place in places:
            for _ in range(depth):
                if place.parent is None or id(place) in self._root_ids:
                    break
                place = place.parent
            else:
                if id(place) not in seen:
                    seen.add(id(place))
                    yield place

    @cached_property
    def _roots(self) -> dict[Reading, list[_Place]]:
        return {r: _select(_Place(r.data), self._field) for r in self._readings}

    @cached_property
    def _root_ids(self) -> set[int]:
        return {id(root) for roots in self._roots.values() for root in roots}

    def _walk(self, reading: Reading) -> Iterator[_Place]:
        stack = list(self._roots[reading])
        while stack:
            place = stack.pop()
            if place.value and isinstance(place.value, dict | list):
                stack += place.children()
            else:
                yield place

    @cached_property
    def _leaves(self) -> dict[Hashable, dict[Reading, list[_Place]]]:
        table: defaultdict[Hashable, dict[Reading, list[_Place]]] = defaultdict(dict)
        for reading in self._readings:
            for place in self._walk(reading):
                for key in keys_of(place.value):
                    table[key].setdefault(reading, []).append(place)
        return table

    @cached_property
    def _texts(self) -> dict[Reading, list[str]]:
        """Every text in each reading, the keys of its records among them."""
        return {
            reading: list(dict.fromkeys(_texts_in([root.value for root in roots])))
            for reading, roots in self._roots.items()
        }

    @cached_property
    def _printed(self) -> dict[Number, list[Reading]]:
        """The numbers within longer texts. A text that is one number is among the leaves."""
        table: defaultdict[Number, list[Reading]] = defaultdict(list)
        for reading, texts in self._texts.items():
            for text in texts:
                if not number_cell(text):
                    for number in reading.echoes.numbers_found(text):
                        table[number].append(reading)
        return table

    @cached_property
    def _passages(self) -> Passages:
        return Passages(
            # A passage may also be copied from JSON text as it was sent.
            [*texts, r.fact.value] if r.data is not r.fact.value and not self._field else texts
            for r, texts in self._texts.items()
        )


def _texts_in(stack: list[Any]) -> Iterator[str]:
    while stack:
        part = stack.pop()
        if isinstance(part, str):
            yield part
        elif isinstance(part, dict):
            yield from part
            stack.extend(part.values())
        elif isinstance(part, list):
            stack.extend(part)


def parts_at(data: Any, path: str | None) -> list[Any]:
    return [place.value for place in _select(_Place(data), path)]


def _select(place: _Place, path: str | None) -> list[_Place]:
    """The parts at a dotted path. In a list, a step is a position or applies to every item."""
    if not path:
        return [place]
    step, _, rest = path.partition(".")
    if isinstance(place.value, dict):
        if path in place.value:
            step, rest = path, ""
        return _select(_Place(place.value[step], place, step), rest) if step in place.value else []
    if isinstance(place.value, list) and step.isdecimal():
        items = place.value[int(step) : int(step) + 1]
        return _select(_Place(items[0], place), rest) if items else []
    return [part for item in place.children() for part in _select(item, path)]


def _is_echo(reading: Reading, place: _Place, claimed: Any) -> bool:
    """Whether all that was claimed of this place came from the arguments of the call."""
    if not reading.fact.scope:
        return False
    above = list(place.upward())
    if any(reading.echoes.is_collection(part.value) for part in above):
        return True
    names = [part.name for part in above if part.name is not None]
    matched = claimed if isinstance(claimed, dict | list) else place.value
    return all(reading.echoes.is_leaf(leaf, [*names, *own]) for leaf, own, _ in leaves(matched))
