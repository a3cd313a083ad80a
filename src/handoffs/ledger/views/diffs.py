"""What changed between two values, line by line."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from typing import Any

from handoffs.core.payloads import encode
from handoffs.ledger.views.parts import View

_CONTEXT = 2
# Matching lines takes time in the square of their number. A longer stretch counts as replaced.
_LINES_MATCHED = 1000


def lines_of(value: Any) -> Iterator[str]:
    """JSON data as an outline, in which a text of several lines keeps them."""
    if isinstance(value, str) and "\n" in value:
        yield from value.split("\n")
    elif value and isinstance(value, dict | list):
        labels = [f"{key}:" for key in value] if isinstance(value, dict) else ["-"] * len(value)
        items = value.values() if isinstance(value, dict) else value
        for label, item in zip(labels, items, strict=True):
            lines = list(lines_of(item))
            if len(lines) == 1 and not (item and isinstance(item, dict | list)):
                yield f"{label} {lines[0]}"
            else:
                yield label
                yield from (f"  {line}" for line in lines)
    else:
        yield encode(value).decode()


def diff_view(old: list[str], new: list[str], most: int | None) -> View:
    """`lines` are pairs of a sign and a text: `-`, `+`, a space, or `…` for unchanged lines."""
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    before, after = old[head : len(old) - tail], new[head : len(new) - tail]
    blocks = [(" ", old[:head]), *_blocks(before, after), (" ", old[len(old) - tail :])]
    lines = []
    for place, (sign, block) in enumerate(blocks if before or after else ()):
        marked = [[sign, line] for line in block]
        first, last = _CONTEXT * (place > 0), len(block) - _CONTEXT * (place < len(blocks) - 1)
        if sign == " " and last - first > 1:
            marked[first:last] = [["…", f"{last - first:,} unchanged lines"]]
        lines += marked
    return {"lines": lines[:most], "left_out": len(lines) - len(lines[:most])}


def _shared(old: list[str], new: list[str]) -> int:
    differing = (place for place, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _blocks(old: list[str], new: list[str]) -> Iterator[tuple[str, list[str]]]:
    if max(len(old), len(new)) > _LINES_MATCHED:
        yield from (("-", old), ("+", new))
        return
    for change, a, b, c, d in difflib.SequenceMatcher(None, old, new).get_opcodes():
        yield from [(" ", old[a:b])] if change == "equal" else [("-", old[a:b]), ("+", new[c:d])]
