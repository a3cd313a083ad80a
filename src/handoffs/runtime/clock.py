"""Time as the runtime sees it. Tests pass in a clock that jumps."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Protocol, TypeAlias, overload

from handoffs.core.errors import UsageError

Duration: TypeAlias = float | timedelta


@overload
def seconds(duration: Duration, name: str) -> float: ...
@overload
def seconds(duration: Duration | None, name: str) -> float | None: ...
def seconds(duration: Duration | None, name: str) -> float | None:
    if duration is None:
        return None
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise UsageError(f"{name} is {duration!r}. Give seconds from 0 up, or a timedelta.")
    return float(value)


def count(value: int, name: str, least: int = 0) -> int:
    if not isinstance(value, int) or value < least:
        raise UsageError(f"{name} is {value!r}. Give a whole number from {least} up.")
    return value


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """The real clock. Override `now` and `call_later` to replace it."""

    def now(self) -> float:
        return time.time()

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(delay_s, callback)

    def datetime(self) -> datetime:
        return datetime.fromtimestamp(self.now(), UTC)

    async def sleep(self, delay_s: float) -> None:
        await self.wait(asyncio.Event(), delay_s)

    async def wait(self, event: asyncio.Event, limit_s: float) -> None:
        """Return once the event is set, setting it after `limit_s` at the latest."""
        if limit_s <= 0:
            return
        timer = self.call_later(limit_s, event.set)
        try:
            await event.wait()
        finally:
            timer.cancel()


class Countdown:
    """A timer that can be paused."""

    __slots__ = ("_clock", "_expire", "_left_s", "_since", "_timer")

    def __init__(self, clock: Clock, limit_s: float, expire: Callable[[], object]) -> None:
        self._clock, self._left_s, self._expire = clock, limit_s, expire
        self._timer: Timer | None = None
        self.resume()

    def resume(self) -> None:
        if self._timer is None:
            self._since = self._clock.now()
            self._timer = self._clock.call_later(self._left_s, self._expire)

    def pause(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._left_s, self._timer = self.left_s, None

    @property
    def left_s(self) -> float:
        passed_s = max(0.0, self._clock.now() - self._since) if self._timer else 0.0
        return max(0.0, self._left_s - passed_s)
