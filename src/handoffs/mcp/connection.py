"""One connection to a server, and the requests that it has not answered yet.

Nothing here outlives its connection or is shared with the next one, so a late exit or a late reply
cannot touch a replacement. A subclass carries the messages.
"""

from __future__ import annotations

import abc
import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Raw
from msgspec.structs import replace

from handoffs.core.payloads import decode
from handoffs.core.secrets import Secrets
from handoffs.mcp import eras, wire
from handoffs.mcp.errors import NotSent
from handoffs.mcp.wire import Message
from handoffs.runtime.children import GRACE_S

DEFAULT_STARTUP_S = 180.0
_MAX_ASKED_AT_ONCE = 256


class Handler:
    """Hears what a server says unasked. Override what you need; none may raise or block."""

    async def asked(self, request: Message) -> Message:
        """Reply to a legacy server's request. It is canceled if the server withdraws it."""
        return wire.refusal(request.id, wire.METHOD_NOT_FOUND, "Method not found")

    def notified(self, notification: Message) -> None:
        """One that belongs to no request."""

    def printed(self, line: str) -> None:
        """A line of its stderr, or one on its stdout that is no message."""


class Listener(Protocol):
    """Hears of one request. Neither method may raise or block."""

    def heard(self, notification: Message) -> None:
        """Its progress, or its subscription's notifications."""

    def ended(self, end: Message | Exception) -> None:
        """Its reply, which may be an error; or else `ServerLost` or `NotSent`."""


class _Awaited:
    def __init__(self, on_notification: Callable[[Message], object] | None) -> None:
        self._on_notification = on_notification
        self.reply: asyncio.Future[Message] = asyncio.get_running_loop().create_future()

    def heard(self, notification: Message) -> None:
        if self._on_notification:
            self._on_notification(notification)

    def ended(self, end: Message | Exception) -> None:
        if self.reply.done():
            return
        if isinstance(end, Exception):
            self.reply.set_exception(end)
        else:
            self.reply.set_result(end)


class Connection(abc.ABC):
    """Callers may use any ids and progress tokens, even the same ones: each gets its own back."""

    welcome: eras.Welcome
    pid: int | None = None
    _probe_s: float | None = 1.0  # after which a server may have ignored `server/discover`

    def __init__(self, name: str, handler: Handler, secrets: Secrets) -> None:
        self.name, self.handler = name, handler
        self.secrets = secrets  # the credentials that this server was given
        self.served = 0  # requests answered since the handshake
        self.questions = 0  # requests from the server, which do not say what call they are for
        self.opened_at = self.used_at = time.monotonic()
        self.ended_at: float | None = None
        self.was_closed = False  # by us
        self.is_modern = False
        self._ids = itertools.count(1)
        # By our id: who listens, the caller's own id, and the caller's own progress token.
        self._pending: dict[int, tuple[Listener, int | str | None, Raw | None]] = {}
        self._asked: dict[int | str, asyncio.Task[None]] = {}
        self._envelope: dict[str, Any] = {}

    @abc.abstractmethod
    async def start(self) -> None:
        """Get ready for the handshake. Raises `NotSent`."""

    @property
    @abc.abstractmethod
    def is_open(self) -> bool: ...

    @property
    @abc.abstractmethod
    def cause(self) -> str:
        """How it ended, with any exit code first."""

    @abc.abstractmethod
    async def close(self, grace_s: float = GRACE_S) -> None:
        """Ask it to end, make it end after `grace_s`, and wait for that."""

    @abc.abstractmethod
    async def wait(self) -> None:
        """Until nothing of it is left."""

    @abc.abstractmethod
    def _transmit(self, message: Message) -> None:
        """Send without waiting. Raises `NotSent`, or `UsageError` past the limits."""

    @abc.abstractmethod
    def _not_started(self, problem: str) -> NotSent:
        """The error for a handshake that has failed. It is not closed yet."""

    async def greet(self, greeting: eras.Greeting, startup_s: float = DEFAULT_STARTUP_S) -> None:
        """Shake hands. Raises `NotSent`, and then leaves no process."""
        try:
            async with asyncio.timeout(startup_s):
                self.welcome = await eras.handshake(self._ask_first, greeting, self._probe_s)
        except (TimeoutError, ConnectionError) as error:
            raise self._not_started(
                str(error) or f"it was not ready in {startup_s:g} s; raise `startup`"
            ) from None
        finally:
            if not hasattr(self, "welcome"):
                await self.close(grace_s=0)
        self.is_modern, self.served = self.welcome.era == "modern", 0
        if self.is_modern:
            self._envelope = greeting.envelope
        else:
            self.notify(wire.request("notifications/initialized"))

    @property
    def in_flight(self) -> int:
        return len(self._pending)

    def send(self, message: Message, listener: Listener, as_is: bool = False) -> int:
        """Returns our id for the request. Raises `NotSent`, or `UsageError` past the limits.

        `as_is` says that it is in the server's era already, and has no progress token.
        """
        if not self.is_open:
            raise NotSent(self.cause)
        id = next(self._ids)
        params, token = (message.params, None) if as_is else self._in_our_era(message.params, id)
        self._transmit(Message("2.0", id, message.method, params))
        self._pending[id] = listener, message.id, token
        return id

    def cancel(self, id: int) -> None:
        """Tell the server to stop. A reply that it gives all the same is still heard."""
        self.notify(wire.request("notifications/cancelled", {"requestId": id}))

    def forget(self, id: int) -> None:
        self._pending.pop(id, None)

    async def request(
        self,
        message: Message,
        *,
        listener: Callable[[Message], object] | None = None,
        timeout_s: float | None = None,
    ) -> Message:
        """The reply, which may be an error. Raises `NotSent`, `ServerLost` or `TimeoutError`.

        A time-out or a cancel tells the server to stop.
        """
        if not self.is_open:
            await self.wait()  # for its exit code
        id = self.send(message, awaited := _Awaited(listener))
        try:
            await asyncio.wait([awaited.reply], timeout=timeout_s)
            if awaited.reply.done() or not self.is_open:
                return await awaited.reply
            raise TimeoutError(f"The MCP server {self.name} gave no answer within {timeout_s:g} s")
        finally:
            if awaited.reply.cancel():
                self.cancel(id)
            elif not awaited.reply.cancelled():
                awaited.reply.exception()  # or asyncio would log it as never retrieved
            self.forget(id)

    def notify(self, message: Message) -> None:
        if self.is_open:
            with contextlib.suppress(NotSent):
                self._transmit(message)

    async def _ask_first(self, method: str, params: Any) -> Message:
        """A request of the handshake, which is never canceled."""
        if not self.is_open:
            await self.wait()
        id = self.send(wire.request(method, params), awaited := _Awaited(None), as_is=True)
        try:
            return await awaited.reply
        finally:
            self.forget(id)

    def _in_our_era(self, params: Raw, id: int) -> tuple[Raw, Raw | None]:
        members = wire.fields(params)
        if not self.is_modern and "_meta" not in members:
            return params, None
        meta: dict[str, Any] = wire.fields(members.get("_meta"))
        if (token := meta.get("progressToken")) is not None:
            token, meta["progressToken"] = token.copy(), id
        if self.is_modern:
            meta = self._envelope | meta | {eras.VERSION_KEY: self.welcome.version}
        else:
            meta = {key: it for key, it in meta.items() if key not in eras.ENVELOPE_KEYS}
        return wire.raw({**members, "_meta": meta}), token

    def _receive(self, message: Message) -> None:
        if message.method is None:
            if message.result or message.error:
                self._end(message.id, message)
        elif message.id is None:
            self._notified(message)
        elif message.method == "ping":
            self.notify(wire.reply(message.id, {}))
        else:
            self._was_asked(message.id, message)

    def _was_asked(self, id: int | str, message: Message) -> None:
        self.questions += 1
        if len(self._asked) >= _MAX_ASKED_AT_ONCE:
            self.notify(wire.refusal(id, wire.INTERNAL_ERROR, "Too many requests"))
        elif id not in self._asked:
            self._asked[id] = asyncio.create_task(self._answer(id, message))

    def _end(self, id: Any, end: Message | Exception) -> None:
        if pending := self._pending.pop(id, None):
            self.used_at = time.monotonic()
            if isinstance(end, Message):
                self.served += 1
                end.id = pending[1]
            pending[0].ended(end)

    def _end_all(self, error: Callable[[], Exception]) -> None:
        """Nothing more will come."""
        self.ended_at = time.monotonic()
        for task in self._asked.values():
            task.cancel()
        for id in list(self._pending):
            self._end(id, error())

    def _notified(self, message: Message) -> None:
        params: dict[str, Any] = wire.fields(message.params)
        meta: dict[str, Any] = wire.fields(params.get("_meta"))
        if message.method == "notifications/cancelled":
            self._withdrawn(_id_in(params, "requestId"))
            return
        if message.method == "notifications/progress":
            pending = self._pending.get(_id_in(params, "progressToken"))
            if pending is None or pending[2] is None:
                return
            params["progressToken"] = pending[2]
        elif eras.SUBSCRIPTION_KEY in meta:
            if (pending := self._pending.get(_id_in(meta, eras.SUBSCRIPTION_KEY))) is None:
                return
            params["_meta"] = meta | {eras.SUBSCRIPTION_KEY: pending[1]}
        else:
            self.handler.notified(message)
            return
        pending[0].heard(replace(message, params=wire.raw(params)))

    def _withdrawn(self, id: Any) -> None:
        """A legacy server withdraws a request of its own; a modern one ends our subscription."""
        if task := self._asked.pop(id, None):
            task.cancel()
        elif self.is_modern:
            self._end(id, wire.refusal(id, wire.INTERNAL_ERROR, "The server canceled it"))

    async def _answer(self, id: int | str, request: Message) -> None:
        try:
            self.notify(replace(await self.handler.asked(request), id=id))
        except Exception as error:
            self.notify(wire.refusal(id, wire.INTERNAL_ERROR, type(error).__name__))
        finally:
            self._asked.pop(id, None)


def _id_in(members: dict[str, Any], key: str) -> Any:
    with contextlib.suppress(KeyError, ValueError):
        if isinstance(found := decode(members[key]), int | str):
            return found
    return None
