"""A connection to a server that is our child process."""

from __future__ import annotations

import asyncio
import contextlib
import os

from handoffs.core.secrets import Secrets
from handoffs.mcp import wire
from handoffs.mcp.connection import Connection, Handler
from handoffs.mcp.entries import Entry
from handoffs.mcp.errors import EndedAtStart, NotSent, ServerLost
from handoffs.mcp.wire import Message
from handoffs.runtime.children import GRACE_S, Child

_LONGEST_LINE_BYTES = 2**16


class StdioConnection(Connection):
    child: Child

    def __init__(self, name: str, entry: Entry, handler: Handler) -> None:
        super().__init__(name, handler, Secrets(known=entry.credentials))
        self._entry = entry
        self._outbox: list[bytes] = []
        self._framer = wire.Framer(self._print)
        self._stderr = b""  # the start of a line: a credential is masked only when it is whole

    async def start(self) -> None:
        entry = self._entry
        try:
            self.child = await Child.start(
                [entry.command, *entry.args],
                on_stdout=self._read,
                on_stderr=self._read_stderr,
                env=entry.environment,
                cwd=entry.cwd or None,
            )
        except (OSError, ValueError) as error:
            field = "command" if os.path.isdir(entry.cwd or ".") else "cwd"
            message = f"The MCP server {self.name} did not start ({error}). Correct its `{field}`."
            raise NotSent(self.secrets.scrub(message)) from None
        self.pid = self.child.pid
        self._watcher = asyncio.create_task(self._watch())

    @property
    def is_open(self) -> bool:
        child = self.child
        return not (self.was_closed or child.stdout_closed.is_set()) and child.exit_code is None

    @property
    def cause(self) -> str:
        return self._cause("was stopped" if self.was_closed else "ended")

    def _cause(self, what: str) -> str:
        return self.secrets.scrub(f"{self.child.cause} (the MCP server {self.name} {what})")

    def _not_started(self, problem: str) -> NotSent:
        if not self.is_open:
            return EndedAtStart(self._cause("ended as it started"))
        problem += f"; stderr ends: {said}" if (said := self.child.stderr) else ""
        return NotSent(self.secrets.scrub(f"The MCP server {self.name} did not start: {problem}"))

    async def close(self, grace_s: float = GRACE_S) -> None:
        if self.is_open:
            self.was_closed = True
            self._flush()
            self.child.close_stdin()
            asyncio.get_running_loop().call_later(grace_s, self.child.stop)
        await self.wait()

    async def wait(self) -> None:
        await asyncio.shield(self._watcher)

    def _transmit(self, message: Message) -> None:
        if self.child.unwritten_bytes > wire.MAX_BYTES:
            raise NotSent(f"The MCP server {self.name} has stopped reading. Restart it.")
        self._outbox.append(wire.line_of(message))
        if not self.in_flight:
            self._flush()
        elif len(self._outbox) == 1:  # it has work, so one system call can serve this whole turn
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        lines, self._outbox = self._outbox, []
        self.child.write(b"".join(lines))

    def _read(self, data: bytes) -> None:
        for message in self._framer.feed(data):
            self._receive(message)

    def _read_stderr(self, data: bytes) -> None:
        *lines, rest = (self._stderr + data).split(b"\n")
        self._stderr = rest[:_LONGEST_LINE_BYTES]
        for line in filter(bytes.strip, lines):
            self._print(line)

    def _print(self, line: bytes) -> None:
        self.handler.printed(self.secrets.scrub(line.decode(errors="replace").rstrip()))

    async def _watch(self) -> None:
        await self.child.stdout_closed.wait()
        self._read(b"\n")  # its last reply may lack the line break
        with contextlib.suppress(TimeoutError):  # its own exit code says more than our signal
            async with asyncio.timeout(GRACE_S):
                await self.child.wait()
        await self.child.end()
        self._read_stderr(b"\n")
        self._end_all(lambda: ServerLost(self.cause))
