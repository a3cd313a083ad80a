"""Messages on this process's stdin and stdout.

Threads do the waiting, since an event loop cannot watch a file, a terminal or a Windows pipe.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import os
import queue
import re
import threading
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from handoffs.core.payloads import decode, encode
from handoffs.mcp import wire
from handoffs.mcp.wire import Message

_EDGE_BYTES = 300
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[\w .:/-]*")\s*'
_OUTER_ID = re.compile(rb"\A\s*\{[^{\[]*?%b,|,\s*%b(?:,[^{}\[\]]*)?\}\s*\Z" % (_ID, _ID))

_T = TypeVar("_T")


def in_background(work: Callable[[], _T]) -> asyncio.Future[_T]:
    """Unlike `asyncio.to_thread`, it does not hold up the program's exit."""
    future: concurrent.futures.Future[_T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)


class Pipes:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()  # an empty one is the end
        self._unwritten: queue.SimpleQueue[tuple[bytes, asyncio.Event]] = queue.SimpleQueue()
        self._stdout = os.dup(1)
        os.dup2(2, 1)  # whatever else prints cannot come between the messages
        in_background(self._keep_reading)
        in_background(self._keep_writing)

    async def messages(self) -> AsyncIterator[Message]:
        """Until either pipe closes. A line that cannot be read is answered here."""
        while line := await self._lines.get():
            try:
                messages = wire.parse(line) if line.strip() else []
            except ValueError as error:
                messages, problem = [], f"The message {error}."
                self._queue(wire.refusal(_id_in(line), wire.PARSE_ERROR, problem))
            for message in messages:
                yield message

    async def write(self, message: Message) -> None:
        """It waits for a host that is slow to read."""
        await self._queue(message).wait()

    def _queue(self, message: Message) -> asyncio.Event:
        self._unwritten.put((wire.on_a_line(encode(message)), written := asyncio.Event()))
        return written

    def _keep_reading(self) -> None:
        with contextlib.suppress(OSError), open(0, "rb", closefd=False) as stdin:
            while line := stdin.readline(wire.MAX_BYTES + 1):
                end = line
                while len(line) > wire.MAX_BYTES and end and not end.endswith(b"\n"):
                    end = stdin.readline(2**20)  # of a line past the limit, where its id may be
                    line = line[: wire.MAX_BYTES] + (line[-_EDGE_BYTES:] + end)[-_EDGE_BYTES:]
                self._tell_loop(self._lines.put_nowait, line)
        self._tell_loop(self._lines.put_nowait, b"")

    def _keep_writing(self) -> None:
        while True:
            line, written = self._unwritten.get()
            rest = memoryview(line)
            try:
                while rest:
                    rest = rest[os.write(self._stdout, rest) :]
            except OSError:
                self._tell_loop(self._lines.put_nowait, b"")
            self._tell_loop(written.set)

    def _tell_loop(self, callback: Callable[..., object], *args: object) -> None:
        with contextlib.suppress(RuntimeError):  # it has closed
            self._loop.call_soon_threadsafe(callback, *args)


def _id_in(line: bytes) -> int | str | None:
    found = _OUTER_ID.search(line[:_EDGE_BYTES] + line[_EDGE_BYTES:][-_EDGE_BYTES:])
    with contextlib.suppress(ValueError):
        return decode(found[1] or found[2]) if found else None
    return None
