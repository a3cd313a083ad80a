"""Renewing a lease from a thread, for as long as blocking code keeps the event loop from it."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable

from handoffs.core.errors import HandoffsError

_LEAST_PATIENCE_S = 2.0
_LONGEST_PAUSE_S = 1.0


class Heartbeat:
    """Its thread lives only while the lease is wanted and its renewals succeed.

    The lease names that thread. So a process on the same machine can tell that the owner is still
    at work even when a C call holds the GIL, and no thread can renew anything.
    """

    def __init__(
        self, lease_s: float, is_wanted: Callable[[], bool], renew: Callable[[], Awaitable[None]]
    ) -> None:
        """Both functions are called on the thread."""
        self._lease_s, self._is_wanted, self._renew = lease_s, is_wanted, renew
        self._thread: threading.Thread | None = None
        self._due = 0.0
        self._starting, self._stopped = threading.Lock(), threading.Event()

    def start(self) -> int:
        """Make sure that the thread runs, and return the system's id of it."""
        with self._starting:
            if self._thread is None:
                self._thread = self._begin(self._lease_s / 2)
            return self._thread.native_id or 0

    def renewed(self, at: float) -> None:
        """`at` is the monotonic time from which the new lease counts."""
        self._due = at + self._lease_s / 2

    def stop(self) -> None:
        self._stopped.set()

    def _begin(self, delay_s: float) -> threading.Thread:
        self._due = time.monotonic() + delay_s
        thread = threading.Thread(target=self._beat, name="handoffs-lease", daemon=True)
        thread.start()
        return thread

    def _beat(self) -> None:
        while not self._stopped.wait(min(self._due - time.monotonic(), threading.TIMEOUT_MAX)):
            if (now := time.monotonic()) < self._due:
                continue
            with self._starting:
                if not self._is_wanted():
                    self._thread = None
                    return
            try:
                patience_s = max(self._lease_s / 2, _LEAST_PATIENCE_S)
                asyncio.run(asyncio.wait_for(self._renew(), patience_s))
            except (HandoffsError, OSError):  # a time-out too
                # An owner that is cut off from the ledger must lose its runs. So the next try is
                # by another thread, which the lease does not name.
                with self._starting:
                    self._thread = self._begin(min(self._lease_s / 10, _LONGEST_PAUSE_S))
                return
            self.renewed(now)
