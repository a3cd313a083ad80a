"""Ctrl-C and SIGTERM: the first stops the work in good order, and a second stops it at once."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SHOW_CURSOR = b"\x1b[?25h\n"


def until_interrupted(
    work: Coroutine[Any, Any, int], farewell: Callable[[], None], fast: bool = False
) -> int:
    """Its exit code; or, if a signal came first, the shell's code for that signal.

    `fast` asks for uvloop, which users' own flows might not expect.
    """
    received: list[int] = []

    async def guarded() -> int:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task

        # Not the loop's own signal handling, which never fires while a flow blocks the loop.
        def stop(number: int, _: object) -> None:
            if received:
                try:
                    os.write(2, _SHOW_CURSOR if os.isatty(2) else b"")
                    farewell()
                finally:
                    os._exit(128 + number)  # as safe as any crash
            received.append(number)
            if not loop.is_closed():
                loop.call_soon_threadsafe(task.cancel)

        for each in _SIGNALS:
            signal.signal(each, stop)
        try:
            return await work
        except asyncio.CancelledError:
            if not received:
                raise
            farewell()
            return 128 + received[0]

    if fast and sys.platform != "win32":
        import uvloop

        return uvloop.run(guarded())
    return asyncio.run(guarded())
