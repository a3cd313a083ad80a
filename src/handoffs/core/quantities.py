"""Telling whether a reading has moved by what some writes would add or take away."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TypeAlias

Place: TypeAlias = tuple[str | int, ...]

_PARTS_COMPARED = 256
_LENGTH = "length"
_DECIMAL = re.compile(r"-?\d{1,20}(?:\.\d{1,20})?")


def has_moved_by(old: Any, new: Any, arguments: Any, writes: int) -> bool:
    """Whether a list is shorter, or a number or a length differs by up to `writes` steps.

    A step is one, or an amount among the writes' arguments.
    """
    before, steps = _quantities(old), {Decimal(1), *map(abs, _quantities(arguments).values())}
    for place, now in _quantities(new).items():
        change = now - before.get(place, now)
        if change < 0 and place[-1:] == (_LENGTH,):
            return True
        counts = (abs(change) / step for step in steps if step and change)
        if any(count <= writes and count == int(count) for count in counts):
            return True
    return False


def _quantities(plain: Any) -> dict[Place, Decimal]:
    return dict(itertools.islice(_walk(plain, ()), _PARTS_COMPARED))


def _walk(plain: Any, place: Place) -> Iterator[tuple[Place, Decimal]]:
    if isinstance(plain, list):
        yield (*place, _LENGTH), Decimal(len(plain))
    if isinstance(plain, list | dict):
        for key, part in plain.items() if isinstance(plain, dict) else enumerate(plain):
            yield from _walk(part, (*place, key))
    elif type(plain) in (int, float) or (isinstance(plain, str) and _DECIMAL.fullmatch(plain)):
        yield place, Decimal(str(plain))
