"""Reading server-sent events, by the HTML standard."""

from __future__ import annotations

import codecs
from collections.abc import Iterator

from handoffs.mcp.wire import MAX_BYTES

_LONGEST_RETRY_DIGITS = 9


class Events:
    """One stream. `last_id` and `retry_s` outlive each of its connections."""

    def __init__(self) -> None:
        self.last_id = ""
        self.retry_s: float | None = None
        self.has_begun = False
        self._clear()

    def begin(self) -> None:
        """A new connection: half an event from the last one is dropped."""
        self.has_begun = True
        self._clear()

    def _clear(self) -> None:
        self._line, self._data = bytearray(), bytearray()
        self._id, self._kind = self.last_id, b""
        self._is_first, self._after_cr = True, False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The data of each `message` event that has some. Raises `ValueError` past the limit."""
        is_split = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        for part in chunk[is_split:].splitlines(keepends=True):
            self._line += part
            if len(self._line) + len(self._data) > MAX_BYTES + len(b"data: \r\n"):
                raise ValueError(f"is over {MAX_BYTES // 2**20} MB")
            if part.endswith((b"\r", b"\n")):
                line, self._line = bytes(self._line).rstrip(b"\r\n"), bytearray()
                if self._is_first:
                    line, self._is_first = line.removeprefix(codecs.BOM_UTF8), False
                if line:
                    self._take(line)
                elif data := self._dispatch():
                    yield data

    def _take(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data += value + b"\n"
        elif field == b"event":
            self._kind = value
        elif field == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif field == b"retry" and value.isdigit() and len(value) <= _LONGEST_RETRY_DIGITS:
            self.retry_s = int(value) / 1000

    def _dispatch(self) -> bytes:
        data = bytes(self._data[:-1]) if self._kind in (b"", b"message") else b""
        self.last_id, self._data, self._kind = self._id, bytearray(), b""
        return data if data.strip() else b""
