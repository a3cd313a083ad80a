"""Telling what a source found from what it was told. An echo establishes nothing."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

from handoffs.core.facts import Fact
from handoffs.core.numbers import Number, is_number, number_cell, numbers_in
from handoffs.core.passages import Passages
from handoffs.core.values import keys_of, leaves

_RECEIPT = r"(?i:saved|stored|recorded|noted|received|got|echo|said|input|ok)\b"  # names no figure
_LABEL = re.compile(rf"""\b(?!{_RECEIPT})(\w+)["']? ?[:=] ?["']?$""")
_LABEL_REACH = 64
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

# A selector says what to read and carries no figure, so a count can equal its digits by chance.
# `limit`, `offset`, `start` and `end` are left out, since tools do hand those back.
_SELECTOR_NAME = re.compile(
    r"(?:\w+ )*(?:year|quarter|month|week|day|hour|minute|page|shard|partition|id|ids)"
    r"(?: number| no| index)?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_SELECTOR_TEXT = re.compile(
    rf"""(?:now|last\ |past\ )?-?\d+\ ?(?:[smhdw]|(?:sec|second|min|minute|hour|day|week|month)s?)
        (?:\ ago)?                                             # a span of time
      | (?:[a-z]{{3}},?\ )?[\d\ /-]*{_MONTH}[\d\ ,:/+-]+(?:[ap]m|utc|gmt)?  # a date in words
      | \d\d?\ ?[ap]m | \d{{4}}-(?:[qw]\d\d?|0[1-9]|1[0-2])    # an hour, a part of a year
      | (?:[.~]{{0,2}}/|[a-z]:\\|\w+://).* | \S+\.[a-z]\w{{0,4}}  # a path, a URL, a file
      | [a-z][\w.-]*(?:/[\w.-]+)+ | [a-z]*\#\d+                # a relative path, an id
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LONGEST_SELECTOR = 500
_COUNTING = frozenset({"count", "counts", "tally", "total", "totals"})


class Echoes:
    """What in one fact only repeats the arguments of its call."""

    def __init__(self, fact: Fact) -> None:
        self._source = fact.source
        self._names: defaultdict[Hashable, set[str]] = defaultdict(set)
        self._texts: list[str] = []
        self._arguments = [
            (leaf, names)
            for leaf, names, _ in leaves(fact.scope)
            if isinstance(leaf, str | int | float)
        ]
        for leaf, names in self._arguments:
            for key in keys_of(leaf):
                self._names[key].update(names)
            if isinstance(leaf, str):
                self._texts += [leaf]
                self._texts += names[1:]
        self._collections = [
            part for part in fact.scope.values() if isinstance(part, dict | list) and len(part) > 1
        ]
        self._printed = {number for text in self._texts for number, _ in numbers_in(text)}

    @cached_property
    def _passages(self) -> Passages:
        return Passages([map(str.casefold, self._texts)])

    @cached_property
    def _selectors(self) -> _Selectors:
        return _Selectors(self._arguments)

    def is_all(self, reading: Any) -> bool:
        """Whether the reading is nothing but the arguments."""
        if isinstance(reading, bool):  # a yes to `exists(path, follow=True)` is no echo of the flag
            return list(self._names) == list(keys_of(reading))
        if not all(self._is_argument(leaf) for leaf, _, _ in leaves(reading)):
            return False
        renamed = [
            (leaf, names) for leaf, names, _ in leaves(reading) if not self.is_leaf(leaf, names)
        ]
        if not all(self._is_coincidence(leaf, names) for leaf, names in renamed):
            return True
        return not self._are_figures([names[-1] if names else "" for _, names in renamed])

    def is_collection(self, part: Any) -> bool:
        """Whether a list or record in the reading is one that was passed in."""
        return part in self._collections

    def is_text(self, text: str) -> bool:
        return bool(self._texts) and any(True for _ in self._passages.groups_with(text.casefold()))

    def is_leaf(self, leaf: Any, names: Sequence[str]) -> bool:
        """Whether a leaf repeats an argument's text, or its value under its own name."""
        keys = keys_of(leaf)
        if isinstance(leaf, str) and (self.is_text(leaf) or not self._printed.isdisjoint(keys)):
            return not self._is_coincidence(leaf, names)
        own = {name for key in keys for name in self._names.get(key, ())}
        return bool(own) and not own.isdisjoint(names)

    def numbers_found(self, text: str) -> list[Number]:
        """The numbers in a text that do not come from the arguments."""
        found, labelled, coinciding = [], [], []
        for number, start in numbers_in(text):
            if number not in self._names and number not in self._printed:
                found.append(number)
            elif not (label := _LABEL.search(text[max(0, start - _LABEL_REACH) : start])):
                continue
            elif self._selectors.coincide([number], [label[1]]):
                if not self._selectors.stand_at(number, text, start):
                    coinciding.append((label[1], number))
            elif number not in self._printed and (
                label[1].lower() not in map(str.lower, self._names[number])
            ):
                # Beside other figures, `errors=10` is a finding even though `limit` was 10.
                labelled.append(number)
        by_chance = [number for _, number in coinciding]
        if found:
            return found + labelled + by_chance
        return by_chance if self._are_figures([name for name, _ in coinciding]) else []

    def _is_argument(self, leaf: Any) -> bool:
        if any(key in self._names or key in self._printed for key in keys_of(leaf)):
            return True
        return isinstance(leaf, str) and self.is_text(leaf)

    def _is_coincidence(self, leaf: Any, names: Sequence[str]) -> bool:
        if isinstance(leaf, str):
            return leaf not in self._names and self._selectors.coincide(number_cell(leaf), names)
        return self._selectors.coincide(keys_of(leaf), names)

    def _are_figures(self, names: list[str]) -> bool:
        """One number alone may be a selector handed back, unless the source says that it counts."""
        if len(set(names)) == 1:
            return not _COUNTING.isdisjoint(_words([self._source]))
        return bool(names)


class _Selectors:
    """The numbers that stand only in arguments such as `hour=5`, `width="1h"` or a path."""

    def __init__(self, arguments: Iterable[tuple[Any, tuple[str, ...]]]) -> None:
        self._words: defaultdict[Hashable, set[str]] = defaultdict(set)
        self._places: defaultdict[Hashable, set[tuple[str, int]]] = defaultdict(set)
        self._figures: set[Hashable] = set()
        for leaf, names in arguments:
            text = leaf if isinstance(leaf, str) else ""
            printed = list(numbers_in(text))
            numbers = [*keys_of(leaf), *(number for number, _ in printed)]
            self._figures.update(n for name in names[1:] for n, _ in numbers_in(name))
            if not _is_selector(leaf, names):
                self._figures.update(numbers)
                continue
            for number in numbers:
                self._words[number].update(_words(names))
            for number, start in printed:
                self._places[number].add((text.lower(), start))

    def coincide(self, numbers: Sequence[Hashable], names: Iterable[str]) -> bool:
        """Whether a value came in only through selectors, and is now named like none of them."""
        own = [self._words[number] for number in numbers if number in self._words]
        if not own or not self._figures.isdisjoint(numbers):
            return False
        return set().union(*own).isdisjoint(_words(names))

    def stand_at(self, number: Number, text: str, start: int) -> bool:
        """Whether the number at this place in a text is part of a selector printed whole."""
        return any(
            text[start - offset : start - offset + len(selector)].lower() == selector
            for selector, offset in self._places.get(number, ())
        )


def _is_selector(leaf: Any, names: tuple[str, ...]) -> bool:
    is_text = isinstance(leaf, str) and len(leaf) <= _LONGEST_SELECTOR
    if is_text and _SELECTOR_TEXT.fullmatch(leaf):
        return True
    name = " ".join(_words(names[-1:]))
    return (is_text or is_number(leaf)) and bool(_SELECTOR_NAME.fullmatch(name))


def _words(names: Iterable[str]) -> list[str]:
    return [word.lower() for name in names for word in _WORD.findall(name)]
