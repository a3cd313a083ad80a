"""One server process, and the requests that it has not answered yet.

Nothing here outlives its process or is shared with the next one, so a late exit or a late reply
cannot touch a replacement.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import os
import time
from collections.abc import Callable
from typing import Any, Self

from msgspec import Raw
from msgspec.structs import replace

from handoffs.core.payloads import decode
from handoffs.mcp import eras, wire
from handoffs.mcp.entries import Entry
from handoffs.mcp.errors import NotSent, ServerLost
from handoffs.mcp.wire import Message
from handoffs.runtime.children import GRACE_S, Child

DEFAULT_STARTUP_S = 180.0
LONGEST_EXTENDED_S = 3600.0
_MAX_ASKED_AT_ONCE = 256


class Handler:
    """Hears what a server says unasked. Override what you need; none may raise or block."""

    async def asked(self, request: Message) -> Message:
        """Reply to a legacy server's request. It is canceled if the server withdraws it."""
        return wire.refusal(request.id, wire.METHOD_NOT_FOUND, "Method not found")

    def notified(self, notification: Message) -> None:
        """One that belongs to no request."""

    def printed(self, data: bytes) -> None:
        """Its stderr, and the lines on its stdout that are no messages."""


class _Pending:
    __slots__ = ("caller_id", "heard_at", "listener", "reply", "token")

    def __init__(self, message: Message, listener: Callable[[Message], object] | None) -> None:
        self.caller_id, self.listener = message.id, listener
        self.reply: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self.token: Raw | None = None  # the caller's own progress token
        self.heard_at = 0.0


class Connection:
    """Callers may use any ids and progress tokens, even the same ones: each gets its own back."""

    welcome: eras.Welcome
    child: Child

    def __init__(self, name: str, entry: Entry, handler: Handler) -> None:
        self.name, self._entry, self._handler = name, entry, handler
        self.served = 0  # requests answered since the handshake
        self.used_at = time.monotonic()
        self.ended_at: float | None = None
        self.was_closed = False  # by us
        self._framer = wire.Framer(handler.printed)
        self._ids = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        self._asked: dict[int | str, asyncio.Task[None]] = {}
        self._envelope: dict[str, Any] = {}

    @classmethod
    async def open(
        cls,
        name: str,
        entry: Entry,
        greeting: eras.Greeting | None = None,
        handler: Handler | None = None,
        startup_s: float = DEFAULT_STARTUP_S,
    ) -> Self:
        """Start the server and shake hands. Raises `NotSent`, and then leaves no process."""
        self, greeting = cls(name, entry, handler or Handler()), greeting or eras.Greeting()
        await self._start()
        try:
            async with asyncio.timeout(startup_s):
                self.welcome = await eras.handshake(self._ask_first, greeting)
        except BaseException as error:
            exited, said = not self.is_open, self.child.stderr
            await self.close(grace_s=0)
            if not isinstance(error, TimeoutError | ConnectionError):
                raise
            if exited:
                raise NotSent(self._cause("ended as it started")) from ServerLost()
            problem = str(error) or f"it was not ready in {startup_s:g} s; raise `startup`"
            problem += f"; stderr ends: {said}" if said else ""
            raise NotSent(entry.masked(f"The MCP server {name} did not start: {problem}")) from None
        if self.welcome.era == "modern":
            self._envelope = greeting.envelope
        else:
            self.notify(wire.request("notifications/initialized"))
        self.served = 0
        return self

    async def _start(self) -> None:
        entry = self._entry
        try:
            self.child = await Child.start(
                [entry.command, *entry.args],
                on_stdout=self._read,
                on_stderr=self._handler.printed,
                env=entry.environment,
                cwd=entry.cwd or None,
            )
        except (OSError, ValueError) as error:
            field = "command" if os.path.isdir(entry.cwd or ".") else "cwd"
            message = f"The MCP server {self.name} did not start ({error}). Correct its `{field}`."
            raise NotSent(message) from None
        self._watcher = asyncio.create_task(self._watch())

    @property
    def is_open(self) -> bool:
        child = self.child
        return not (self.was_closed or child.stdout_closed.is_set()) and child.exit_code is None

    @property
    def in_flight(self) -> int:
        return len(self._pending)

    @property
    def cause(self) -> str:
        """How it ended, with the exit code first."""
        return self._cause("was stopped" if self.was_closed else "ended")

    def _cause(self, what: str) -> str:
        return self._entry.masked(f"{self.child.cause} (the MCP server {self.name} {what})")

    async def request(
        self,
        message: Message,
        *,
        listener: Callable[[Message], object] | None = None,
        timeout_s: float | None = None,
    ) -> Message:
        """The reply, which may be an error. Raises `NotSent`, `ServerLost` or `TimeoutError`.

        `listener` gets this request's progress, or its subscription's notifications. Progress
        renews `timeout_s`, for an hour at most. A time-out or a cancel tells the server to stop.
        """
        id, pending = next(self._ids), _Pending(message, listener)
        params = self._in_our_era(message.params, id, pending)
        try:
            return await self._exchange(replace(message, id=id, params=params), pending, timeout_s)
        except (asyncio.CancelledError, TimeoutError):
            self.notify(wire.request("notifications/cancelled", {"requestId": id}))
            raise

    def notify(self, message: Message) -> None:
        if self.is_open:
            self.child.write(wire.line_of(message))

    async def close(self, grace_s: float = GRACE_S) -> None:
        """Close its stdin, and end its tree if it is still there after `grace_s`."""
        if self.is_open:
            self.was_closed = True
            self.child.close_stdin()
            asyncio.get_running_loop().call_later(grace_s, self.child.stop)
        await self.wait()

    async def wait(self) -> None:
        """Until its whole tree is gone."""
        await asyncio.shield(self._watcher)

    async def _ask_first(self, method: str, params: Any) -> Message:
        """A request of the handshake, which is sent as it is and never canceled."""
        message = wire.request(method, params, next(self._ids))
        return await self._exchange(message, _Pending(message, None), None)

    async def _exchange(
        self, message: Message, pending: _Pending, timeout_s: float | None
    ) -> Message:
        assert isinstance(message.id, int)
        line = wire.line_of(message)
        if not self.is_open:
            await self.wait()
            raise NotSent(self.cause)
        if self.child.unwritten_bytes > wire.MAX_BYTES:
            raise NotSent(f"The MCP server {self.name} has stopped reading. Restart it.")
        self._pending[message.id] = pending
        self.child.write(line)
        try:
            if timeout_s is None:
                return await pending.reply
            return await self._reply_within(pending, timeout_s)
        finally:
            del self._pending[message.id]
            self.used_at = time.monotonic()

    async def _reply_within(self, pending: _Pending, timeout_s: float) -> Message:
        loop, began = asyncio.get_running_loop(), time.monotonic()
        timer: asyncio.TimerHandle

        def expire() -> None:
            nonlocal timer
            until = min(pending.heard_at + timeout_s, began + LONGEST_EXTENDED_S)
            if (left_s := until - time.monotonic()) > 0:
                timer = loop.call_later(left_s, expire)
            elif self.is_open and not pending.reply.done():  # or its exit code is about to come
                message = f"The MCP server {self.name} gave no answer within {timeout_s:g} s"
                pending.reply.set_exception(TimeoutError(message))

        timer = loop.call_later(timeout_s, expire)
        try:
            return await pending.reply
        finally:
            timer.cancel()

    def _in_our_era(self, params: Raw, id: int, pending: _Pending) -> Raw:
        members = wire.fields(params)
        if not self._envelope and "_meta" not in members:
            return params
        meta: dict[str, Any] = wire.fields(members.get("_meta"))
        if (token := meta.get("progressToken")) is not None:
            pending.token, meta["progressToken"] = token.copy(), id
        if self._envelope:
            meta = self._envelope | meta | {eras.VERSION_KEY: self.welcome.version}
        else:
            meta = {key: it for key, it in meta.items() if key not in eras.ENVELOPE_KEYS}
        return wire.raw({**members, "_meta": meta})

    def _read(self, data: bytes) -> None:
        for message in self._framer.feed(data):
            if message.method is None:
                self._replied(message)
            elif message.id is None:
                self._notified(message)
            elif message.method == "ping":
                self.notify(wire.reply(message.id, {}))
            elif len(self._asked) >= _MAX_ASKED_AT_ONCE:
                self.notify(wire.refusal(message.id, wire.INTERNAL_ERROR, "Too many requests"))
            elif message.id not in self._asked:
                self._asked[message.id] = asyncio.create_task(self._answer(message.id, message))

    def _waiting(self, id: object) -> _Pending | None:
        pending = self._pending.get(id) if isinstance(id, int) else None
        return pending if pending and not pending.reply.done() else None

    def _replied(self, message: Message) -> None:
        if (message.result or message.error) and (pending := self._waiting(message.id)):
            self.served += 1
            message.id = pending.caller_id
            pending.reply.set_result(message)

    def _notified(self, message: Message) -> None:
        params: dict[str, Any] = wire.fields(message.params)
        meta: dict[str, Any] = wire.fields(params.get("_meta"))
        if message.method == "notifications/cancelled":
            self._withdrawn(_id_in(params, "requestId"))
            return
        if message.method == "notifications/progress":
            pending = self._waiting(_id_in(params, "progressToken"))
            if pending is None or pending.token is None:
                return
            pending.heard_at, params["progressToken"] = time.monotonic(), pending.token
        elif eras.SUBSCRIPTION_KEY in meta:
            if (pending := self._waiting(_id_in(meta, eras.SUBSCRIPTION_KEY))) is None:
                return
            params["_meta"] = meta | {eras.SUBSCRIPTION_KEY: pending.caller_id}
        else:
            self._handler.notified(message)
            return
        if pending.listener:
            pending.listener(replace(message, params=wire.raw(params)))

    def _withdrawn(self, id: Any) -> None:
        """A legacy server withdraws a request of its own; a modern one ends our subscription."""
        if task := self._asked.pop(id, None):
            task.cancel()
        elif self._envelope and (pending := self._waiting(id)):
            ended = wire.refusal(pending.caller_id, wire.INTERNAL_ERROR, "The server canceled it")
            pending.reply.set_result(ended)

    async def _answer(self, id: int | str, request: Message) -> None:
        try:
            self.notify(replace(await self._handler.asked(request), id=id))
        except Exception as error:
            self.notify(wire.refusal(id, wire.INTERNAL_ERROR, type(error).__name__))
        finally:
            self._asked.pop(id, None)

    async def _watch(self) -> None:
        await self.child.stdout_closed.wait()
        self._read(b"\n")  # its last reply may lack the line break
        with contextlib.suppress(TimeoutError):  # its own exit code says more than our signal
            async with asyncio.timeout(GRACE_S):
                await self.child.wait()
        await self.child.end()
        self.ended_at = time.monotonic()
        for task in self._asked.values():
            task.cancel()
        for pending in self._pending.values():
            if not pending.reply.done():
                pending.reply.set_exception(ServerLost(self.cause))


def _id_in(members: dict[str, Any], key: str) -> int | str | None:
    with contextlib.suppress(KeyError, ValueError):
        if isinstance(found := decode(members[key]), int | str):
            return found
    return None
