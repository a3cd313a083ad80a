"""The time zone of a datetime or a time, of which its JSON has only the offset.

null                       none; or pydantic's, if the JSON has an offset
"UTC"
["offset", seconds, name]  a zone that has one offset all year
["iana", key]
["class", "module:Class"]  one that takes no arguments, such as dateutil's `tzlocal`
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from typing import Any

from handoffs.core.errors import Unrecordable


def zone_of(moment: datetime | time, path_of: Callable[[type], str]) -> Any:
    zone = moment.tzinfo
    if zone is UTC:
        return "UTC"
    kind: Any = type(zone)
    if zone is None or kind.__module__.startswith("pydantic_core"):
        return None
    if kind is not timezone:
        if kind.__name__ == "ZoneInfo" and (key := getattr(zone, "key", None)):
            return ["iana", key]
        with contextlib.suppress(TypeError):
            if (blank := kind()) == zone or vars(blank) == vars(zone):
                return ["class", path_of(kind)]
    year = min(max(moment.year, 2), 9998) if isinstance(moment, datetime) else 2000
    months = (datetime(year, month, 1, tzinfo=zone) for month in range(1, 13))
    offset = moment.utcoffset()
    if offset is None or (kind is not timezone and any(it.utcoffset() != offset for it in months)):
        raise Unrecordable(
            f"its time zone, a {kind.__name__}, cannot be named. Use `zoneinfo.ZoneInfo` or UTC."
        )
    name = moment.tzname()
    return ["offset", offset.total_seconds(), name if name != str(timezone(offset)) else None]


def moment_from(cls: Any, text: str, zone: Any, fold: int, find: Callable[[str], type]) -> Any:
    moment = cls.fromisoformat(text)
    if zone == "UTC" and moment.tzinfo is UTC and not fold:
        return moment
    if zone is None and moment.tzinfo is None:
        return moment.replace(fold=fold) if fold else moment
    zoned = moment.replace(tzinfo=_zone(zone, moment.utcoffset(), find), fold=fold)
    if zoned.utcoffset() == moment.utcoffset():
        return zoned
    if not isinstance(moment, datetime) or moment.tzinfo is None:
        raise ValueError("its offset is not that of its time zone")
    return moment.astimezone(zoned.tzinfo)  # the zone's rules have changed; the instant has not


def _zone(zone: Any, offset: timedelta, find: Callable[[str], type]) -> tzinfo:
    match zone:
        case None:
            from pydantic_core import TzInfo

            return TzInfo(offset.total_seconds())
        case ["offset", seconds, name]:
            return timezone(timedelta(seconds=seconds), *filter(None, [name]))
        case ["iana", key]:
            import zoneinfo

            try:
                return zoneinfo.ZoneInfo(key)
            except zoneinfo.ZoneInfoNotFoundError:
                raise Unrecordable(f"its time zone {key} is unknown. Install tzdata.") from None
        case ["class", path]:
            if not issubclass(cls := find(path), tzinfo):
                raise TypeError(f"{path} is no time zone")
            return cls()
    return UTC
