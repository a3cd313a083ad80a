"""A clock that tests can move."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from datetime import datetime

from handoffs.runtime.clock import Clock, Duration, Timer, seconds


class JumpClock(Clock):
    """Time that passes as usual, and also jumps when told to: `hf.run(flow, clock=clock)`.

    Given a `start`, it reads exactly that until it jumps, so that ages can be tested to the
    second. Time-outs and sleeps still end by themselves, and move it on when they do.
    """

    def __init__(self, start: datetime | None = None) -> None:
        self._frozen = start is not None
        self._offset_s = start.timestamp() if start else 0.0
        self._timers: set[_JumpTimer] = set()

    def now(self) -> float:
        return self._offset_s + (0 if self._frozen else time.time())

    def call_later(self, delay_s: float, callback: Callable[[], object]) -> Timer:
        return _JumpTimer(self, delay_s, callback)

    def jump(self, duration: Duration) -> None:
        """Move forward. Every time-out and sleep that this passes ends, in order."""
        self._offset_s += seconds(duration, "The jump")
        for timer in sorted(self._timers, key=lambda timer: timer.due):
            timer.loop.call_soon_threadsafe(timer.arm)


class _JumpTimer:
    def __init__(self, clock: JumpClock, delay_s: float, callback: Callable[[], object]) -> None:
        self.loop, self.due = asyncio.get_running_loop(), clock.now() + delay_s
        self._clock, self._callback = clock, callback
        self._handle: asyncio.Handle = self.loop.call_later(delay_s, self._fire)
        clock._timers.add(self)

    def arm(self) -> None:
        if self in self._clock._timers:
            self._handle.cancel()
            left_s = self.due - self._clock.now()
            if left_s > 0:
                self._handle = self.loop.call_later(left_s, self._fire)
            else:
                self._fire()

    def _fire(self) -> None:
        self.cancel()
        self._clock._offset_s += max(0.0, self.due - self._clock.now())
        self._callback()

    def cancel(self) -> None:
        self._handle.cancel()
        self._clock._timers.discard(self)
