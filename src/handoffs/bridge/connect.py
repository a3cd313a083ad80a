"""A stdio front: it passes a host's messages to one of the bridge's servers, and back."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import secrets
import time

from yarl import URL

from handoffs.bridge import daemon, words
from handoffs.bridge.control import Address
from handoffs.bridge.home import Home
from handoffs.bridge.pipes import Pipes, in_background
from handoffs.core.errors import HandoffsError
from handoffs.mcp import eras, headers, wire
from handoffs.mcp.errors import NotSent, ServerLost
from handoffs.mcp.sse import Events
from handoffs.mcp.streamable import RECONNECT_S, Refusal, Streamable, Unreached, own_id
from handoffs.mcp.wire import Message

RESTART_S = 60.0  # for a bridge that has closed its port to drain and exit
_RETRY_S = 0.1
_CANCEL_S = 1.0
_LAST_WORDS_S = 1.0
_ASK_AGAIN = "Make exactly the same call again to hear what became of it."

# Only a host's request starts a bridge, so one that a person has stopped stays stopped until then.
_may_start = contextvars.ContextVar("may_start", default=False)


class StdioFront:
    def __init__(self, home: Home, server: str, client: str) -> None:
        self._home, self._server = home, server
        self._identity = {
            "Authorization": f"Bearer {home.token(client)}",
            headers.INSTANCE: secrets.token_hex(16),
        }
        self._pipes = Pipes()
        self._bridge = Streamable(self._locate, self._pipes.write)
        self._tasks: set[asyncio.Task[None]] = set()
        self._unanswered: dict[asyncio.Task[None], Message] = {}
        self._ahead: asyncio.Task[None] | None = None  # what later messages must not overtake
        self._listener: asyncio.Task[None] | None = None
        self._starting: asyncio.Future[Address] | None = None
        self._setup: dict[object, Message] = {}  # what a new session has to be told
        self._renewing = asyncio.Lock()

    async def run(self) -> None:
        """Until the host closes either pipe, or this is canceled."""
        try:
            async for message in self._pipes.messages():
                self._take(message)
        finally:
            # Cut first: a reply that reached us now would count as delivered to the host.
            unanswered = list(self._unanswered.values())
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self._bridge.close(always_delete=True)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LAST_WORDS_S):
                    for request in unanswered:
                        await self._pipes.write(_failure(request, ServerLost("it was closed")))

    def _take(self, message: Message) -> None:
        is_request = message.id is not None and message.method is not None
        is_cancel = message.method == "notifications/cancelled" and not is_request
        if is_cancel:
            work = self._cancel(message)
        else:
            work = (self._answer if is_request else self._pass_on)(message, self._ahead)
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        if is_request:
            self._unanswered[task] = message
        if message.method == "initialize" or not (is_request or is_cancel):
            self._ahead = task

    async def _answer(self, request: Message, ahead: asyncio.Task[None] | None) -> None:
        _may_start.set(True)
        try:
            if ahead:
                await asyncio.wait([ahead])
            reply = await self._ask(request)
        except (HandoffsError, Refusal) as error:
            reply = _failure(request, error)
        finally:
            self._unanswered.pop(asyncio.current_task(), None)  # type: ignore[arg-type]
        if reply.result:
            self._remember(request)
        await self._pipes.write(reply)

    async def _ask(self, request: Message) -> Message:
        deadline, may_renew = time.monotonic() + RESTART_S, True
        while True:
            try:
                return await self._bridge.ask(request)
            except Unreached:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_RETRY_S)
            except Refusal as refusal:  # the bridge looks for the session before all else
                if not (refusal.status == 404 and refusal.session and may_renew):
                    raise
                may_renew = False
                await self._renew(refusal.session)

    async def _pass_on(self, message: Message, ahead: asyncio.Task[None] | None) -> None:
        if ahead:
            await asyncio.wait([ahead])
        if self._bridge.session:  # the modern era has nothing of this kind
            with contextlib.suppress(HandoffsError, Refusal):
                await self._bridge.tell(message)
            if not self._listener:
                self._listener = asyncio.create_task(self._listen())
                self._tasks.add(self._listener)

    async def _cancel(self, notification: Message) -> None:
        """In a session a cut alone is no cancel, and one that came first would hide the request."""
        id = wire.member(notification.params, "requestId")
        meant = [task for task, request in self._unanswered.items() if request.id == id]
        if len(meant) == 1:  # a host that uses one id for several calls has not said which
            if not eras.version_in(self._unanswered.pop(meant[0])) and self._bridge.session:
                with contextlib.suppress(HandoffsError, Refusal, TimeoutError):
                    async with asyncio.timeout(_CANCEL_S):
                        await self._bridge.tell(notification)
            meant[0].cancel()

    async def _listen(self) -> None:
        while True:
            with contextlib.suppress(HandoffsError, Refusal):
                try:
                    await self._bridge.listen(Events())
                except Refusal as refusal:
                    if refusal.status == 404 and refusal.session:
                        await self._renew(refusal.session)
            await asyncio.sleep(RECONNECT_S)

    def _remember(self, request: Message) -> None:
        uri = str(wire.member(request.params, "uri"))
        if request.method == "initialize":
            self._setup = {request.method: request}
        elif request.method == "logging/setLevel":
            self._setup[request.method] = request
        elif request.method == "resources/subscribe":
            self._setup["uri", uri] = request
        elif request.method == "resources/unsubscribe":
            self._setup.pop(("uri", uri), None)

    async def _renew(self, lost: str) -> None:
        async with self._renewing:
            if self._bridge.session != lost:
                return
            for request in list(self._setup.values()):
                again = Message("2.0", own_id(), request.method, request.params)
                reply = await self._bridge.ask(again)
                if self._bridge.session == lost:
                    raise NotSent(str(wire.member(reply.error, "message")))

    async def _locate(self) -> tuple[URL, dict[str, str]]:
        """Anew for each request: the token must not go to whatever has a dead bridge's port."""
        found = daemon.running(self._home)
        if found is None:
            if not _may_start.get():
                raise NotSent("The bridge is not running")
            if self._starting is None or self._starting.done():
                self._starting = in_background(lambda: daemon.start(self._home))
            found = await asyncio.shield(self._starting)
        return URL(found.url) / self._server / "mcp", self._identity


def _failure(request: Message, error: Exception) -> Message:
    if isinstance(error, Refusal) and error.reply:
        return Message("2.0", request.id, error=error.reply.error)
    if isinstance(error, Refusal):
        error = ServerLost(f"HTTP {error.status}")
    cause = str(error)
    if isinstance(error, ServerLost | Unreached):
        cause = f"The connection to the bridge failed ({error})"
    if request.method != "tools/call":
        return wire.refusal(request.id, wire.INTERNAL_ERROR, cause)
    if isinstance(error, ServerLost):
        said = words.potentially_executed(cause, _ASK_AGAIN)
    else:
        said = words.not_executed(cause)
    said.id = request.id
    return eras.as_modern(said, request.method) if eras.version_in(request) else said
