"""Running plain `def` functions off the event loop."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any

from handoffs.runtime.spawning import start_thread


class StillRunning(asyncio.CancelledError):
    """Nobody waits for the thread any more, but it has not stopped."""


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, whether it is `async def` or `def`."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await _in_thread(lambda: function(*args, **kwargs))
    return await result if inspect.iscoroutine(result) else result


async def _in_thread(work: Callable[[], Any]) -> Any:
    """A thread for each call: nested calls cannot exhaust a pool, and a hung one cannot keep the
    process from exiting. Gates and `fan_out` bound their number."""
    loop = asyncio.get_running_loop()
    finished = asyncio.Event()
    result: Any = None
    raised: BaseException | None = None

    def run() -> None:
        nonlocal result, raised
        try:
            result = work()
        except BaseException as error:
            raised = error
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(finished.set)

    start_thread(threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True))
    try:
        await finished.wait()
    except asyncio.CancelledError:
        # A thread cannot be stopped. Its slot stays taken and its reply is still wanted, as a
        # late one. Only a second cancel, when the runtime closes, gives up on it.
        try:
            await finished.wait()
        except asyncio.CancelledError:
            raise StillRunning from None
    if raised:
        raise raised
    return result
