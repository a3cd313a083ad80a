"""Whether one live value can take the place of another: the same types, and the same content.

`==` is not enough. It takes 1 for 1.0, `Decimal("1.0")` for `Decimal("1.00")`, and noon in New York
for five o'clock in UTC.
"""

from __future__ import annotations

import enum
from datetime import datetime, time
from decimal import Decimal
from typing import Any

from handoffs.core.layouts import attributes, layout_of
from handoffs.core.subclasses import base_of, content_of, option_of

_SCALARS = frozenset({str, int, bool, bytes, type(None)})


def same(one: Any, other: Any) -> bool:
    if one is other:
        return True
    kind: Any = type(one)
    return kind is type(other) and _same_content(kind, one, other)


def _same_content(kind: Any, one: Any, other: Any) -> bool:
    if kind in _SCALARS:
        return bool(one == other)
    if kind is list or kind is tuple:
        return len(one) == len(other) and all(map(same, one, other))
    if kind is dict:
        return same([*one], [*other]) and same([*one.values()], [*other.values()])
    if kind is set or kind is frozenset:
        twins = {item: item for item in other}
        return bool(one == other) and all(same(item, twins[item]) for item in one)
    if kind is float or kind is Decimal:
        return str(one) == str(other)
    if isinstance(one, enum.Enum):
        return bool(one == other)
    if layout := layout_of(kind):
        pairs = zip(layout.contents(one), layout.contents(other), strict=True)
        return all(_same_attributes(a, b) if isinstance(a, dict) else a == b for a, b in pairs)
    if base_of(kind):
        return (
            same(content_of(one), content_of(other))
            and option_of(one) == option_of(other)
            and _same_attributes(attributes(one), attributes(other))
        )
    if isinstance(one, datetime | time):
        return _clock_face(one) == _clock_face(other)
    if kind.__eq__ is object.__eq__:
        held = attributes(one)
        return bool(held) and _same_attributes(held, attributes(other))
    try:
        equal = one == other
        return bool(equal.all() if hasattr(equal, "all") else equal)  # arrays compare by item
    except (TypeError, ValueError):
        return False


def _same_attributes(one: dict[str, Any], other: Any) -> bool:
    return one.keys() == other.keys() and all(same(one[name], other[name]) for name in one)


def _clock_face(moment: datetime | time) -> tuple[Any, ...]:
    return moment.isoformat(), moment.fold, moment.tzname(), getattr(moment.tzinfo, "key", None)
