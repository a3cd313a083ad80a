"""A connection to a server that is reached over Streamable HTTP.

No status proves that a tool did not run. A gateway can answer 401 or 404 after it has forwarded a
call, as when it tries a second backend, or passes on what a tool's own API said. So no status makes
us send a call again. A harmless request goes ahead of each write instead: an expired token, a
forgotten session or a redirect meets that one, while the write has provably not left.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
import urllib.request
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from msgspec import Raw
from yarl import URL

from handoffs.mcp import wire
from handoffs.mcp.connection import Connection, Handler
from handoffs.mcp.entries import RemoteEntry
from handoffs.mcp.errors import NotSent, ServerLost
from handoffs.mcp.sse import Events
from handoffs.mcp.streamable import CONNECT_S, RECONNECT_S, Refusal, Streamable, own_id
from handoffs.mcp.tokens import Credentials
from handoffs.mcp.wire import Message
from handoffs.runtime.children import GRACE_S
from handoffs.runtime.faults import retry_after

LONGEST_PAUSE_S = 300.0  # whatever Retry-After says
_LONGEST_RECONNECT_S = 30.0
_MAX_REDIRECTS = 5
_QUOTED_CHARS = 300
_OF_ANOTHER_ERA = (400, 404, 405, 422, 500, 501)  # how a handshake's first try is refused
_ADVICE = {401: "Check its `token`", 403: "Check what its token allows", 404: "Check its `url`"}

_T = TypeVar("_T")


class Remote:
    """What all the connections to one server share."""

    def __init__(self, name: str, entry: RemoteEntry) -> None:
        self.name, self.entry = name, entry
        try:
            self.url = URL(entry.url).with_user(None)
        except ValueError:
            raise NotSent(f"The `url` of the MCP server {name} is malformed. Correct it.") from None
        self.credentials = Credentials(entry)
        self.paused_until = 0.0

    @property
    def pause_s(self) -> float:
        return self.paused_until - time.monotonic()

    @property
    def proxy(self) -> str | None:
        """Not aiohttp's `trust_env`, which would also send what ~/.netrc holds."""
        proxy = urllib.request.getproxies().get(self.url.scheme)
        if not proxy or self.entry.is_loopback or urllib.request.proxy_bypass(self.url.authority):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"


class RemoteConnection(Connection):
    _probe_s = None  # over HTTP every request is answered

    def __init__(self, remote: Remote, handler: Handler) -> None:
        super().__init__(remote.name, handler, remote.credentials.secrets)
        self._remote, self._url = remote, remote.url
        self._problem = ""  # why it ended
        self._requests: dict[Any, asyncio.Task[None]] = {}
        self._left: set[Any] = set()  # the requests that may have reached the server
        self._tasks: set[asyncio.Task[None]] = set()
        self._ahead: asyncio.Task[None] | None = None  # what later messages must not overtake
        self._listener: asyncio.Task[None] | None = None
        self._ending: asyncio.Task[None] | None = None
        self._gone = asyncio.Event()

    async def start(self) -> None:
        self._http = Streamable(self._locate, self._hear, self._remote.proxy)

    @property
    def is_open(self) -> bool:
        return self._ending is None

    @property
    def cause(self) -> str:
        return self._worded(self._problem)

    async def close(self, grace_s: float = GRACE_S) -> None:
        self.was_closed |= self.is_open
        self._begin_to_end("the connection was closed", grace_s)
        await self.wait()

    async def wait(self) -> None:
        await self._gone.wait()

    def cancel(self, id: int) -> None:
        if not (task := self._requests.get(id)):
            return
        if id not in self._left:
            task.cancel()
            error = NotSent(self._worded("the request was canceled"))
            task.add_done_callback(lambda _: self._end(id, error))
        elif self.is_modern:
            task.cancel()
        else:
            super().cancel(id)

    def forget(self, id: int) -> None:
        super().forget(id)
        self._left.discard(id)
        if task := self._requests.get(id):
            task.cancel()

    def _worded(self, problem: str) -> str:
        return f"The MCP server {self.name} at {self._remote.url.authority} failed: {problem}"

    def _not_started(self, problem: str) -> NotSent:
        is_worded = problem.startswith(self._worded(""))
        return NotSent(problem if is_worded else self._worded(self._quoted(problem)))

    def _quoted(self, text: str) -> str:
        return " ".join(self._remote.credentials.quoted(text).split())

    async def _locate(self) -> tuple[URL, dict[str, str]]:
        return self._url, await self._remote.credentials.headers()

    async def _hear(self, message: Message) -> None:
        self._receive(message)

    # Sending

    def _transmit(self, message: Message) -> None:
        wire.line_of(message)  # for its limits
        if message.id is not None and message.method is not None:
            self._requests[message.id] = task = self._spawn(self._carry(message, self._ahead))
            task.add_done_callback(lambda _: self._requests.pop(message.id))
        elif message.method in (None, "notifications/cancelled"):
            self._spawn(self._tell(message, None))
        else:
            self._ahead = self._spawn(self._tell(message, self._ahead))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _carry(self, request: Message, ahead: asyncio.Task[None] | None) -> None:
        is_call = request.method == "tools/call"
        try:
            if ahead:
                await asyncio.wait([ahead])
            if (pause_s := self._remote.pause_s) > 0:
                raise NotSent(f"it asked for a pause. Try again in {pause_s:.3g} s", pause_s)
            if is_call and str(wire.member(request.params, "name")) not in self._http.reads:
                await self._insisting(lambda: self._http.ask(self._harmless()))
            await self._locate()  # so that a slow token command is not taken for a slow call
            if not self.is_open:
                raise NotSent(self._problem)
            self._left.add(request.id)
            reply = await self._insisting(lambda: self._http.ask(request), once=is_call)
        except (NotSent, ServerLost, Refusal) as error:
            self._end(request.id, self._end_after(error, request))
        else:
            if reply.error:
                reply.error = Raw(self.secrets.withhold_in_json(bytes(reply.error)))
            self._end(request.id, reply)
        self._left.discard(request.id)

    def _harmless(self) -> Message:
        if self.is_modern:
            return wire.request("server/discover", {"_meta": self._envelope}, own_id())
        return wire.request("ping", None, own_id())

    async def _tell(self, message: Message, ahead: asyncio.Task[None] | None) -> None:
        if ahead:
            await asyncio.wait([ahead])
        is_greeting = message.method == "notifications/initialized"
        try:
            async with asyncio.timeout(CONNECT_S):
                await self._insisting(lambda: self._http.tell(message))
        except (NotSent, ServerLost, Refusal, TimeoutError) as error:
            cause = self._problem_in(error) or "no answer"
            problem = f"it did not take {message.method or 'a reply'}: {cause}"
            if is_greeting:
                self._begin_to_end(problem)
            else:
                self.handler.printed(self._worded(problem))
        if is_greeting and self.is_open:
            self._listener = self._spawn(self._listen())

    async def _listen(self) -> None:
        events, pause_s = Events(), RECONNECT_S
        while True:
            began = time.monotonic()
            try:
                await self._insisting(lambda: self._http.listen(events), may_end=events.has_begun)
            except Refusal as refusal:
                if refusal.status < 500 and refusal.status not in (401, 408, 409, 429):
                    if not (events.last_id and self.is_open):
                        return  # it offers no such stream
                    events.last_id = ""  # or only cannot resume it
            except (NotSent, ServerLost):
                pass
            has_lasted = time.monotonic() - began > pause_s
            pause_s = RECONNECT_S if has_lasted else min(2 * pause_s, _LONGEST_RECONNECT_S)
            await asyncio.sleep(max(events.retry_s or 0, pause_s, self._remote.pause_s))

    # Refusals

    async def _insisting(
        self, send: Callable[[], Awaitable[_T]], once: bool = False, may_end: bool = True
    ) -> _T:
        """Learn from each refusal, and send again if that helps."""
        redirects, has_renewed = 0, False
        while True:
            try:
                return await send()
            except Refusal as refusal:
                may_repeat = False
                if refusal.status == 401:
                    can_renew = self._remote.credentials.refused(refusal.sent.get("Authorization"))
                    may_repeat, has_renewed = can_renew and not has_renewed, True
                elif target := self._redirected(refusal):
                    self._url, redirects = target, redirects + 1
                    may_repeat = redirects <= _MAX_REDIRECTS
                elif refusal.lost_session and may_end:
                    self._begin_to_end(self._problem_in(refusal))
                elif pause_s := _pause_in(refusal):
                    self._remote.paused_until = time.monotonic() + pause_s
                if once or not may_repeat:
                    raise

    def _redirected(self, refusal: Refusal) -> URL | None:
        """Only within the origin, and only by a status that keeps the method."""
        with contextlib.suppress(KeyError, ValueError):
            old, new = self._url, self._url.join(URL(refusal.headers["Location"]))
            is_same = (new.scheme, new.host, new.port) == (old.scheme, old.host, old.port)
            if is_same and refusal.status in (307, 308):
                return new.with_user(None)
        return None

    def _problem_in(self, error: Exception) -> str:
        if not isinstance(error, Refusal):
            return self.secrets.scrub(str(error))
        status = f"HTTP {error.status}"
        if error.lost_session:
            return f"it has forgotten the session ({status}). The next call begins a new one"
        if error.status < 400:
            return f"{status} is a redirect that was not followed. Give the final `url`"
        said = wire.member(error.reply.error, "message") if error.reply else error
        quoted = self._quoted(str(said))[:_QUOTED_CHARS].rstrip(".")
        pause_s = _pause_in(error)
        advice = f"Try again in {pause_s:.3g} s" if pause_s else _ADVICE.get(error.status)
        return ". ".join(filter(None, [f"{status} ({quoted})" if quoted else status, advice]))

    def _end_after(self, error: Exception, request: Message) -> Message | Exception:
        problem = self._problem_in(error)
        did_not_run = isinstance(error, NotSent) or request.id not in self._left
        pause_s = getattr(error, "retry_after", None)
        if isinstance(error, Refusal):
            if error.status in _OF_ANOTHER_ERA and not hasattr(self, "welcome"):
                return wire.refusal(request.id, wire.INVALID_REQUEST, problem)
            did_not_run, pause_s = did_not_run or _is_turned_away(error), _pause_in(error)
        cause = self._worded(problem)
        return NotSent(cause, pause_s) if did_not_run else ServerLost(cause)

    # Ending

    def _begin_to_end(self, problem: str, grace_s: float = GRACE_S) -> None:
        if self._ending is None:
            self._problem, self._ending = problem, asyncio.create_task(self._finish(grace_s))

    async def _finish(self, grace_s: float) -> None:
        try:
            if self._listener:
                self._listener.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=grace_s)
            for task in self._tasks:
                task.cancel()
            for id in self._pending.keys() - self._left:
                self._end(id, NotSent(self.cause))
            self._end_all(lambda: ServerLost(self.cause))
            await self._http.close()
        finally:
            self._gone.set()


def _pause_in(refusal: Refusal) -> float | None:
    is_asked = refusal.status in (429, 503) and "Retry-After" in refusal.headers
    pause_s = retry_after(refusal, time.time()) if is_asked else None
    return pause_s and min(pause_s, LONGEST_PAUSE_S)


def _is_turned_away(refusal: Refusal) -> bool:
    """Whether it says that a request was not admitted: too many, too large, or out of scope."""
    needs_scope = "insufficient_scope" in refusal.headers.get("WWW-Authenticate", "")
    return refusal.status in (413, 429, 431) or (refusal.status == 403 and needs_scope)
