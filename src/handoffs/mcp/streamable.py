"""A client's side of Streamable HTTP, in both eras. Its user says where and with what token."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from typing import Any, TypeAlias

import aiohttp
from yarl import URL

from handoffs.core.payloads import encode
from handoffs.mcp import eras, headers, wire
from handoffs.mcp.errors import NotSent, ServerLost
from handoffs.mcp.sse import Events
from handoffs.mcp.wire import Message

CONNECT_S = 10.0
RECONNECT_S = 0.5
# Under the 5 s after which Node and uvicorn close an idle connection: a request that meets that
# closing cannot be told from one that ran.
_KEEP_ALIVE_S = 2.0
_FAREWELL_S = 2.0
_RESUMPTIONS = 3  # failures in a row
_MAX_PAGES = 1000
_REFUSAL_BYTES = 2**16
_JSON, _STREAM = "application/json", "text/event-stream"
_UNREACHED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
)

Locate: TypeAlias = Callable[[], Awaitable[tuple[URL, Mapping[str, str]]]]
Hear: TypeAlias = Callable[[Message], Awaitable[None]]


class Unreached(NotSent):
    """No connection was made."""


class Refusal(Exception):
    """An HTTP status in place of a reply. Its text is the server's, and so is not yet masked."""

    def __init__(self, response: aiohttp.ClientResponse, body: bytes) -> None:
        super().__init__(body.decode(errors="replace"))
        self.status, self.headers = response.status, response.headers
        self.sent = response.request_info.headers
        self.session = self.sent.get(headers.SESSION)
        self.reply: Message | None = None
        with contextlib.suppress(ValueError):
            self.reply = next((each for each in wire.parse(body) if each.error), None)

    @property
    def lost_session(self) -> bool:
        """Many servers say so with 400, in place of the specification's 404."""
        if self.status == 404 and self.reply and eras.code_of(self.reply) == wire.METHOD_NOT_FOUND:
            return False
        is_meant = self.status == 404 or (self.status == 400 and "session" in str(self).lower())
        return is_meant and self.session is not None


class Streamable:
    """It raises `NotSent`, `ServerLost` or `Refusal`. `hear` gets all but the replies."""

    def __init__(self, locate: Locate, hear: Hear, proxy: str | None = None) -> None:
        self._locate, self._hear = locate, hear
        self.session: str | None = None
        self._version: str | None = None  # that `initialize` agreed on
        self._mirrors: dict[str, headers.Mirrors] = {}
        self.reads: set[str] = set()  # the tools that were listed as read-only
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_S),
            proxy=proxy,
        )

    async def ask(self, request: Message) -> Message:
        """Its reply, which may be an error.

        A call whose headers were found wanting has not run, and goes again with the right ones.
        """
        reply = await self._ask(request)
        is_call = request.method == "tools/call" and eras.version_in(request)
        if is_call and reply.error and eras.code_of(reply) == eras.HEADER_MISMATCH:
            sent = self._headers_of(request)
            await self._list_tools(request)
            if self._headers_of(request) != sent:
                return await self._ask(request)
        return reply

    async def tell(self, message: Message) -> None:
        """A notification, or the reply to a server's request."""
        (await self._open("POST", self._headers_of(message), message)).release()

    async def listen(self, events: Events) -> None:
        """The legacy era's GET stream, until its connection ends."""
        await self._read(await self._get(events), events, None)

    async def close(self, always_delete: bool = False) -> None:
        try:
            if self.session or always_delete:
                with contextlib.suppress(OSError, Refusal):
                    async with asyncio.timeout(_FAREWELL_S):
                        (await self._open("DELETE", self._of_session())).release()
        finally:
            await self._http.close()

    async def _ask(self, request: Message) -> Message:
        try:
            response = await self._open("POST", self._headers_of(request), request)
        except Refusal as refusal:
            is_reply = refusal.status in (400, 404) and not refusal.lost_session
            if is_reply and refusal.reply and refusal.reply.id == request.id:
                return refusal.reply
            raise
        if request.method == "initialize":
            self.session = response.headers.get(headers.SESSION, self.session)
        reply = await self._reply_in(response, request)
        if request.method == "initialize":
            version = wire.member(reply.result, "protocolVersion")
            self._version = version if version in eras.LEGACY_VERSIONS else None
        elif request.method == "tools/list":
            self._learn(wire.member(reply.result, "tools"))
        return reply

    async def _reply_in(self, response: aiohttp.ClientResponse, request: Message) -> Message:
        """A legacy stream that names its events is picked up where it broke."""
        events, failures = Events(), 0
        opened: aiohttp.ClientResponse | None = response
        while True:
            try:
                if reply := await self._read(opened or await self._get(events), events, request):
                    return reply
                problem, failures = "its response ended with no reply", 0
            except _Unreadable:
                raise
            except (NotSent, ServerLost) as error:
                problem, failures = str(error), failures + 1
            except Refusal as refusal:
                raise ServerLost(f"its stream broke, and then got HTTP {refusal.status}") from None
            if not events.last_id or eras.version_in(request) or failures > _RESUMPTIONS:
                raise ServerLost(problem)
            opened = None
            await asyncio.sleep(events.retry_s or RECONNECT_S)

    async def _read(
        self, response: aiohttp.ClientResponse, events: Events, request: Message | None
    ) -> Message | None:
        """Leaving early closes the connection, which is what cuts a request."""
        is_answered = False
        try:
            async with contextlib.aclosing(_messages(response, events)) as messages:
                async for message in messages:
                    if message.method is not None:
                        await self._hear(message)
                    elif request and message.id == request.id and (message.result or message.error):
                        is_answered = True
                        return message
            return None
        finally:
            if is_answered and response.connection:  # if it ends soon, it can be used again
                asyncio.get_running_loop().call_later(_KEEP_ALIVE_S, response.close)
            else:
                response.close()

    async def _get(self, events: Events) -> aiohttp.ClientResponse:
        is_usable = events.last_id and events.last_id.isprintable()
        resumed = {"Last-Event-ID": events.last_id} if is_usable else {}
        return await self._open("GET", {"Accept": _STREAM, **self._of_session(), **resumed})

    async def _open(
        self, verb: str, ours: Mapping[str, str], message: Message | None = None
    ) -> aiohttp.ClientResponse:
        """aiohttp repeats a GET or a DELETE whose connection drops, and never a POST."""
        url, theirs = await self._locate()
        taken = set(map(str.lower, ours))
        sent = {name: it for name, it in theirs.items() if name.lower() not in taken} | dict(ours)
        with _as_our_errors(ValueError):
            response = await self._http.request(
                verb, url, data=message and encode(message), headers=sent, allow_redirects=False
            )
        if response.status < 300:
            return response
        body = b""
        async with response:
            with contextlib.suppress(aiohttp.ClientError, OSError):
                async with asyncio.timeout(_FAREWELL_S):
                    while part := await response.content.read(_REFUSAL_BYTES - len(body)):
                        body += part
        raise Refusal(response, body)

    def _of_session(self) -> dict[str, str]:
        known = {headers.SESSION: self.session, headers.VERSION: self._version}
        return {name: value for name, value in known.items() if value}

    def _headers_of(self, message: Message) -> dict[str, str]:
        always = {"Content-Type": _JSON, "Accept": f"{_JSON}, {_STREAM}"}
        if version := eras.version_in(message):
            return always | headers.of_modern(message, version, self._mirrors)
        return always if message.method == "initialize" else always | self._of_session()

    async def _list_tools(self, call: Message) -> None:
        meta = wire.fields(wire.fields(call.params).get("_meta"))
        params: dict[str, Any] = {"_meta": {k: meta[k] for k in eras.ENVELOPE_KEYS if k in meta}}
        with contextlib.suppress(NotSent, ServerLost, Refusal):  # the call has its answer already
            for _ in range(_MAX_PAGES):
                reply = await self._ask(wire.request("tools/list", params, own_id()))
                cursor = wire.member(reply.result, "nextCursor")
                if cursor in (None, params.get("cursor")):  # an empty one is a cursor
                    return
                params["cursor"] = cursor

    def _learn(self, tools: Any) -> None:
        for tool in tools if isinstance(tools, list) else ():
            if isinstance(tool, dict) and isinstance(name := tool.get("name"), str):
                self._mirrors[name] = headers.mirrors_in(tool.get("inputSchema"))
                hints = tool.get("annotations")
                is_read = isinstance(hints, dict) and hints.get("readOnlyHint") is True
                (self.reads.add if is_read else self.reads.discard)(name)


def own_id() -> str:
    """For a request that the transport makes by itself."""
    return f"handoffs-{secrets.token_hex(8)}"


class _Unreadable(ServerLost):
    """Reading it again would not help."""


async def _messages(response: aiohttp.ClientResponse, events: Events) -> AsyncGenerator[Message]:
    try:
        with _as_our_errors():
            if response.content_type == _STREAM:
                events.begin()
                async for chunk in response.content.iter_any():
                    for data in events.feed(chunk):
                        for message in wire.parse_repaired(data):
                            yield message
                return
            body = bytearray()
            while len(body) <= wire.MAX_BYTES and (chunk := await response.content.readany()):
                body += chunk
        for message in wire.parse_repaired(bytes(body)):
            yield message
    except ValueError as error:
        raise _Unreadable(f"its reply {error}") from None


@contextlib.contextmanager
def _as_our_errors(*more: type[Exception]) -> Iterator[None]:
    kinds: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError, *more)
    try:
        yield
    except kinds as error:
        # Most of aiohttp's own words quote the URL, which may hold a credential.
        if isinstance(error, aiohttp.ClientConnectorError):
            raise Unreached(str(error)) from None
        if isinstance(error, _UNREACHED):
            raise Unreached(f"no connection was made: {type(error).__name__}") from None
        raise ServerLost(f"the connection broke: {type(error).__name__}") from None
