"""Whether a value, or a part of it, is among some arguments. All are plain JSON data."""

from __future__ import annotations

import itertools
import re
from typing import Any

from handoffs.core.values import leaves
from handoffs.core.versions import is_blank

_WORD = re.compile(r"\w+")
# A search of text takes time in proportion to the text, so only this many are made for one value.
_SEARCHES = 100
_SHORTEST_EXCERPT = 8


class Mentions:
    def __init__(self, arguments: list[Any]) -> None:
        self._leaves = _telling(arguments)
        self._text = "\0".join(leaf for leaf in self._leaves if isinstance(leaf, str))
        self._words = set(_WORD.findall(self._text))

    def __contains__(self, value: Any) -> bool:
        parts = _telling(value)
        if any(part in self._leaves or str(part) in self._words for part in parts):
            return True
        texts = [part for part in parts if isinstance(part, str)]
        phrases = (text for text in texts if not _WORD.fullmatch(text))
        if any(phrase in self._text for phrase in itertools.islice(phrases, _SEARCHES)):
            return True
        whole = "\0".join(texts)
        given = (it for it in self._leaves if isinstance(it, str) and len(it) >= _SHORTEST_EXCERPT)
        return any(excerpt in whole for excerpt in itertools.islice(given, _SEARCHES))


def _telling(value: Any) -> dict[Any, None]:
    """Its texts and numbers, in order. A true, a null or an empty list could be from anywhere."""
    found = (leaf for leaf, _, _ in leaves(value))
    return dict.fromkeys(leaf for leaf in found if leaf is not True and not is_blank(leaf))
