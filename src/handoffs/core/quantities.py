"""Telling whether a reading has moved by what some writes would add or take away."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TypeAlias

from handoffs.core.payloads import canonical

Place: TypeAlias = tuple[str | int, ...]

_PARTS_COMPARED = 256
_LENGTH = "length"
_DECIMAL = re.compile(r"-?\d{1,20}(?:\.\d{1,20})?")


def has_moved_by(old: Any, new: Any, arguments: Any, writes: int) -> bool:
    """Whether a list has lost a row, or a number or a length differs by up to `writes` steps.

    A step is one, or an amount among the writes' arguments.
    """
    if _rows(old) - _rows(new):
        return True
    before, steps = _quantities(old), {Decimal(1), *map(abs, _quantities(arguments).values())}
    for place, now in _quantities(new).items():
        change = now - before.get(place, now)
        counts = (abs(change) / step for step in steps if step and change)
        if any(count <= writes and count == int(count) for count in counts):
            return True
    return False


def _rows(plain: Any) -> Counter[bytes]:
    """Those of a list, or of the lists in an object. A series of measurements has none."""
    lists = plain.values() if isinstance(plain, dict) else [plain]
    rows = (row for each in lists if isinstance(each, list) for row in each)
    return Counter(canonical(row) for row in rows if not isinstance(row, float))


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
