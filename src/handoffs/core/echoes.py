"""Telling what a source found from what it was told. An echo establishes nothing."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

from handoffs.core.facts import Fact
from handoffs.core.numbers import Number, numbers_in
from handoffs.core.passages import Passages
from handoffs.core.values import keys_of, leaves

_LABEL = re.compile(r"""(\w+)["']? ?[:=] ?["']?$""")
_LABEL_REACH = 64


class Echoes:
    """What in one fact only repeats the arguments of its call."""

    def __init__(self, fact: Fact) -> None:
        self._names: defaultdict[Hashable, set[str]] = defaultdict(set)
        self._texts: list[str] = []
        for leaf, names, _ in leaves(fact.scope):
            if isinstance(leaf, str | int | float):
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

    def is_all(self, reading: Any) -> bool:
        """Whether the reading is nothing but the arguments."""
        if isinstance(reading, bool):  # a yes to `exists(path, follow=True)` is no echo of the flag
            return list(self._names) == list(keys_of(reading))
        return all(self._is_argument(leaf) for leaf, _, _ in leaves(reading))

    def is_collection(self, part: Any) -> bool:
        """Whether a list or record in the reading is one that was passed in."""
        return part in self._collections

    def is_text(self, text: str) -> bool:
        return bool(self._texts) and any(True for _ in self._passages.groups_with(text.casefold()))

    def is_leaf(self, leaf: Any, names: Iterable[str]) -> bool:
        """Whether a leaf repeats an argument's text, or its value under its own name."""
        keys = keys_of(leaf)
        if isinstance(leaf, str) and (self.is_text(leaf) or not self._printed.isdisjoint(keys)):
            return True
        own = {name for key in keys for name in self._names.get(key, ())}
        return bool(own) and not own.isdisjoint(names)

    def numbers_found(self, text: str) -> list[Number]:
        """The numbers in a text that do not come from the arguments."""
        found, labelled = [], []
        for number, start in numbers_in(text):
            if number in self._printed:
                continue
            if number not in self._names:
                found.append(number)
                continue
            # Beside other figures, `errors=10` is a finding even though `limit` was 10.
            label = _LABEL.search(text[max(0, start - _LABEL_REACH) : start])
            if label and label[1].lower() not in map(str.lower, self._names[number]):
                labelled.append(number)
        return found + labelled if found else []

    def _is_argument(self, leaf: Any) -> bool:
        if any(key in self._names or key in self._printed for key in keys_of(leaf)):
            return True
        return isinstance(leaf, str) and self.is_text(leaf)
