"""The threads that a step's own code starts, watched as its tasks are in `side_tasks`."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable
from typing import Any

from handoffs.runtime.side_tasks import SideTask, drop_awaited


class WatchedThread(SideTask):
    """Its waiters may be in any thread, so the event loop is told what they do."""

    def _tell(self, change: Callable[..., None], *arguments: Any) -> None:
        if asyncio._get_running_loop() is self._run.loop:
            change(*arguments)
        elif not self.creator.step.closed:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._run.loop.call_soon_threadsafe(change, *arguments)

    def watch_thread(self, thread: threading.Thread) -> None:
        def join(timeout: float | None = None) -> None:
            type(thread).join(thread, timeout)
            self._tell(self._drop if thread.is_alive() else self._take)

        vars(thread)["join"] = join

    def watch_future(self, future: concurrent.futures.Future[Any]) -> None:
        def give_up() -> None:
            drop_awaited(self.creator, self.created)
            self._drop()

        def result(timeout: float | None = None) -> Any:
            try:
                value = type(future).result(future, timeout)
            except BaseException:
                self._tell(give_up)
                raise
            self._tell(self._take)
            return value

        def cancel() -> bool:
            self._tell(self._drop)
            return type(future).cancel(future)

        def on_done(_: object) -> None:
            self._tell(self._end, future.cancelled() or future.exception() is not None)

        self._tell(self._await)
        waiters = _Waiters(lambda: None if future.done() else self._tell(self._drop))
        vars(future).update(result=result, cancel=cancel, _waiters=waiters)
        future.add_done_callback(on_done)


class _Waiters(list[Any]):
    """`concurrent.futures.wait` and `as_completed` leave a future's list when they stop waiting."""

    def __init__(self, on_leaving: Callable[[], None]) -> None:
        super().__init__()
        self._on_leaving = on_leaving

    def remove(self, waiter: Any) -> None:
        super().remove(waiter)
        self._on_leaving()
