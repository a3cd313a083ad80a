"""The limits on a whole tree of steps."""

from __future__ import annotations

import dataclasses
import math
from datetime import datetime, timedelta

from handoffs.core.errors import UsageError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Budget:
    """What a step and everything below it may use. `math.inf` lifts a limit.

    `seconds` is working time, without sleeps and waits for a person. `deadline` includes them: it
    is a moment, or a time from the start. `depth` is how many levels of workers and flows may be
    below it. A limit that is left out is the enclosing one, and in the end the default.
    """

    tokens: float | None = None
    usd: float | None = None
    seconds: float | timedelta | None = None
    deadline: float | timedelta | datetime | None = None
    handoffs: float | None = None
    depth: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if isinstance(limit, datetime) and name == "deadline":
                if limit.utcoffset() is None:
                    raise UsageError("The deadline has no time zone. Give it one, such as UTC.")
                continue
            if isinstance(limit, timedelta) and name in ("seconds", "deadline"):
                limit = limit.total_seconds()
            if limit is not None and not (isinstance(limit, int | float) and limit >= 0):
                raise UsageError(f"The budget's {name} is {limit!r}. Give a number from 0 up.")

    def limits(self, started: float) -> dict[str, float]:
        """The limits that are set, as numbers; the deadline as Unix time."""
        found = {}
        for name, limit in vars(self).items():
            if isinstance(limit, datetime):
                found[name] = limit.timestamp()
            elif limit is not None:
                amount = limit.total_seconds() if isinstance(limit, timedelta) else limit
                found[name] = amount + started if name == "deadline" else amount
        return found


_DAY_S = 24 * 3600

DEFAULT_LIMITS = {
    "tokens": 50_000_000,
    "usd": 100.0,
    "seconds": 7 * _DAY_S,
    "deadline": 1000 * _DAY_S,
    "handoffs": 1_000_000,
    "depth": 32,
}
NO_LIMITS = dict.fromkeys(DEFAULT_LIMITS, math.inf)
