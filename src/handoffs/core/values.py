"""Walking and comparing plain JSON data, where True is not 1."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from handoffs.core.numbers import exact, is_number, number_cell


class Unordered(list[Any]):
    """The items of a set, which a reading may list in any order."""


def leaves(value: Any) -> Iterator[tuple[Any, tuple[str, ...], int]]:
    """Each scalar or empty container in a value, with the names above it and its depth."""
    stack: list[tuple[Any, tuple[str, ...], int]] = [(value, (), 0)]
    while stack:
        part, names, depth = stack.pop()
        if isinstance(part, dict) and part:
            stack.extend((child, (*names, name), depth + 1) for name, child in part.items())
        elif isinstance(part, list) and part:
            stack.extend((child, names, depth + 1) for child in part)
        else:
            yield part, names, depth


def keys_of(leaf: Any) -> Sequence[Hashable]:
    """What a leaf is filed under. Two leaves that can match share a key."""
    if isinstance(leaf, str):
        return (leaf, *number_cell(leaf))
    return (exact(leaf),) if is_number(leaf) else ((repr(leaf),),)


def equal(one: Any, other: Any, tolerance: float = 0.0) -> bool:
    """Whether two values are the same, with floats compared to a relative tolerance."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(equal(one[k], other[k], tolerance) for k in one)
    if isinstance(one, list) and isinstance(other, list):
        if Unordered in (type(one), type(other)):
            one, other = sorted(one, key=repr), sorted(other, key=repr)
        return len(one) == len(other) and all(
            equal(a, b, tolerance) for a, b in zip(one, other, strict=True)
        )
    if is_number(one) and is_number(other):
        inexact = tolerance and float in (type(one), type(other))
        return math.isclose(one, other, rel_tol=tolerance) if inexact else one == other
    return type(one) is type(other) and bool(one == other)


def shows(read: Any, claimed: Any) -> bool:
    """Whether this part of a reading is the claimed value. A record may have further fields."""
    if isinstance(claimed, dict) and claimed:
        return isinstance(read, dict) and all(
            name in read and shows(read[name], part) for name, part in claimed.items()
        )
    if isinstance(claimed, Unordered) and isinstance(read, list):
        return shows(sorted(read, key=repr), sorted(claimed, key=repr))
    if isinstance(claimed, list):
        return (
            isinstance(read, list) and len(read) == len(claimed) and all(map(shows, read, claimed))
        )
    if isinstance(claimed, str) and isinstance(read, str):
        return claimed == read  # version "1.10" is not "1.1"
    return any(key in keys_of(read) for key in keys_of(claimed)) if _is_leaf(read) else False


def _is_leaf(value: Any) -> bool:
    return not (value and isinstance(value, dict | list))
