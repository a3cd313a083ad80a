"""What is new in a value, so that a growing one is not recorded whole at every write.

["set", value]                   the whole value
["splice", head, tail, middle]   a list or text that keeps its first and its last items
["keys", deltas, removed]        a dict that keeps its other keys
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any, TypeAlias

from handoffs.core.payloads import encode

Delta: TypeAlias = list[Any]

_WORTH_KEEPING_CHARS = 32


def delta(old: Any, new: Any) -> Delta:
    """How to get `new` from `old`. Both are plain JSON data."""
    if isinstance(old, dict) and isinstance(new, dict):
        kept = [key for key in old if key in new]
        if kept and list(new)[: len(kept)] == kept:
            changed = {
                key: delta(old.get(key), item)
                for key, item in new.items()
                if key not in old or encode(old[key]) != encode(item)
            }
            return ["keys", changed, [key for key in old if key not in new]]
    elif isinstance(old, list) and isinstance(new, list):
        head, tail = _shared_ends(list(map(encode, old)), list(map(encode, new)))
        if head or tail:
            return ["splice", head, tail, new[head : len(new) - tail]]
    elif isinstance(old, str) and isinstance(new, str):
        head, tail = _shared_ends(old, new)
        if head + tail >= _WORTH_KEEPING_CHARS:
            return ["splice", head, tail, new[head : len(new) - tail]]
    return ["set", new]


def patched(old: Any, change: Delta) -> Any:
    """The value that `change` gives. `old` is left as it is."""
    match change:
        case ["splice", head, tail, middle]:
            return old[:head] + middle + old[len(old) - tail :]
        case ["keys", changed, removed]:
            new = old | {key: patched(old.get(key), each) for key, each in changed.items()}
            for key in removed:
                del new[key]
            return new
    return change[1]


def _shared_ends(old: Sequence[Any], new: Sequence[Any]) -> tuple[int, int]:
    head = _shared_start(old, new)
    return head, _shared_start(old[head:][::-1], new[head:][::-1])


def _shared_start(old: Sequence[Any], new: Sequence[Any]) -> int:
    lengths = range(1, min(len(old), len(new)) + 1)
    return bisect.bisect_left(lengths, True, key=lambda length: old[:length] != new[:length])
