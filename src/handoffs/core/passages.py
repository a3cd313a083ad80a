"""Finding a passage in text, whole, whatever its spacing and typography."""

from __future__ import annotations

import re
import unicodedata
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from handoffs.core.numbers import LETTER, UNSPACED

# Not NFKC: that would also turn 10² into 102.
_TYPOGRAPHY = str.maketrans(
    {
        **dict.fromkeys("\u2018\u2019\u201a\u201b", "'"),
        **dict.fromkeys("\u201c\u201d\u201e\u201f\u00ab\u00bb", '"'),
        **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-"),
        **dict.fromkeys("\u00ad\u200b\u2060\ufeff", ""),
        **{glyph: unicodedata.normalize("NFKC", glyph) for glyph in "…ﬀﬁﬂﬃﬄ"},
    }
)

_WORD = re.compile(rf"{LETTER}+|[{UNSPACED}]")
_IN_WORD = rf"(?<={LETTER})(?={LETTER})|(?<=\d)(?=[.,]\d)|(?<=\d[.,])(?=\d)"
_CUTS_PASSAGE = re.compile(rf"{_IN_WORD}|(?<=(?<!\w)-)(?=\d)|(?<=\w)(?='t\b)")
_CUTS_NAME = re.compile(rf"{_CUTS_PASSAGE.pattern}|(?<=\w[-.@])(?=\w)|(?<=\w)(?=[-.@]\w)")
_REST_OF_WORD = re.compile(rf"(?<={LETTER}){LETTER}+")

_SCANS_BEFORE_INDEXING = 32  # about the number of scans that building the index costs
_CHARACTERS_PER_TRY = 200  # a scan covers about this many while Python tries one place


def fold(text: str) -> str:
    """The text with plain quotes and dashes and single spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)
    return " ".join(text.split())


def has_words(text: str) -> bool:
    return _WORD.search(text) is not None


def _past_word(text: str, at: int) -> int:
    rest = _REST_OF_WORD.match(text, at)
    return rest.end() if rest else at


class Passages:
    """Groups of texts, searched together. No passage spans two texts."""

    def __init__(self, groups: Iterable[Iterable[str]]) -> None:
        # A folded passage holds no line break, so it cannot match across one.
        joined = ["\n".join(map(fold, texts)) + "\n" for texts in groups]
        self._text = "".join(joined)
        self._ends = list(accumulate(map(len, joined)))
        self._scans = 0
        self._places: defaultdict[str, array[int]] = defaultdict(lambda: array("L"))

    def groups_with(self, passage: str, *, as_name: bool = False) -> Iterator[int]:
        """The groups that hold the passage. A name is not found inside `a-longer.name` either."""
        passage = fold(passage)
        cuts = (_CUTS_NAME if as_name else _CUTS_PASSAGE).match
        rarest = self._rarest_word(passage)
        start = 0
        while passage and (start := self._find(passage, start, rarest)) >= 0:
            if cuts(self._text, start) or cuts(self._text, start + len(passage)):
                start = _past_word(self._text, start + 1)
            else:
                group = bisect_right(self._ends, start)
                yield group
                start = self._ends[group]

    def _rarest_word(self, passage: str) -> tuple[array[int], int] | None:
        """Where the passage's rarest word stands in the text, and in the passage."""
        self._scans += 1
        if self._scans < _SCANS_BEFORE_INDEXING or not has_words(passage):
            return None
        if not self._places:
            for word in _WORD.finditer(self._text):
                self._places[word[0]].append(word.start())
        word = min(_WORD.finditer(passage), key=lambda word: len(self._places[word[0]]))
        places = self._places[word[0]]
        if len(places) * _CHARACTERS_PER_TRY > len(self._text):
            return None
        return places, word.start()

    def _find(self, passage: str, start: int, rarest: tuple[array[int], int] | None) -> int:
        if rarest is None:
            return self._text.find(passage, start)
        places, offset = rarest
        for index in range(bisect_left(places, start + offset), len(places)):
            if self._text.startswith(passage, places[index] - offset):
                return places[index] - offset
        return -1
