"""The legacy era's front: sessions, which the ledger keeps across a restart of the bridge."""

from __future__ import annotations

import asyncio
import collections
import secrets
import time
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from handoffs.bridge.interests import LEVELS, is_loud_enough
from handoffs.bridge.requests import Refused, Request
from handoffs.bridge.uplinks import Uplink
from handoffs.core.payloads import digest, encode
from handoffs.ledger.store import Cell, Put, Write
from handoffs.mcp import eras, wire
from handoffs.mcp.eras import Greeting
from handoffs.mcp.wire import Message
from handoffs.runtime.host import Host

if TYPE_CHECKING:
    from handoffs.bridge.servers import Server

SPACE = "session"
DAY_S = 86400.0
KEPT_S = 7 * DAY_S
MAX_SUBSCRIPTIONS = 1000  # each change stores them all, and tells the server them all
MAX_GREETING_BYTES = 2**16
_BACKLOG = 256
_IN_MEMORY_S = 60.0
_KEPT_HERE = ("logging/setLevel", "resources/subscribe", "resources/unsubscribe")


class Stored(msgspec.Struct, omit_defaults=True):
    """This is a stored format."""

    server: str
    client: str
    greeting: Greeting
    used: float
    level: str | None = None
    uris: set[str] = set()


class _Hello(msgspec.Struct, rename="camel"):
    protocol_version: str
    capabilities: dict[str, Any] = {}
    client_info: dict[str, Any] = msgspec.field(default_factory=lambda: Greeting().client)


class _Asked(msgspec.Struct):
    request: Message
    reply: asyncio.Future[Message]
    carrier: Request | None = None


_decode = msgspec.json.Decoder(Stored).decode


def _key(id: str) -> str:
    return digest(id.encode(errors="replace"), 16)


async def forget_old(host: Host) -> None:
    cells, oldest = await host.ledger.store.open_cells(SPACE), host.clock.now() - KEPT_S
    if old := [each for each in cells if _decode(each.body).used < oldest]:
        await host.ledger.commit(Write(puts=[Put(replace(each, body=b"")) for each in old]))


class Session:
    _has_ended = False

    def __init__(self, server: Server, id: str, stored: Stored) -> None:
        self.server, self.id, self.client, self._stored = server, id, stored.client, stored
        self.level, self.uris = stored.level, set(stored.uris)
        self.requests: dict[Request, None] = {}
        self.stream: Request | None = None  # the one that the client opened with GET
        self._backlog: collections.deque[Message] = collections.deque(maxlen=_BACKLOG)
        self._asked: dict[Any, _Asked] = {}
        self._needed_at = time.monotonic()
        if server.options.share:
            self.uplink = server.shared("legacy")
        else:
            self.uplink = Uplink(server, self.client, stored.greeting)
            self.uplink.session = self
            server.uplinks.add(self.uplink)
        self.uplink.interests.members.add(self)
        server.sessions[id] = self

    @classmethod
    async def begin(cls, server: Server, request: Request) -> Session:
        """Answer `initialize`. Raises `Refused`, `NotSent` or `LedgerError`."""
        try:
            if len(request.message.params) > MAX_GREETING_BYTES:
                raise ValueError(f"they are over {MAX_GREETING_BYTES} bytes")
            hello = msgspec.json.decode(request.message.params, type=_Hello)
        except (ValueError, msgspec.DecodeError) as error:
            raise Refused(wire.INVALID_PARAMS, f"Wrong parameters of initialize: {error}") from None
        known = hello.protocol_version in eras.LEGACY_VERSIONS
        version = hello.protocol_version if known else eras.LEGACY_VERSIONS[-1]
        greeting = Greeting("legacy", version, hello.capabilities, hello.client_info)
        stored = Stored(server.name, request.client, greeting, 0.0)
        request.session = self = cls(server, secrets.token_urlsafe(24), stored)
        try:
            connection = await self.uplink.connection()
            await self.uplink.interests.sync(connection)
            await self._save()
        except BaseException:
            request.session = None
            self.let_go()
            raise
        result = connection.welcome.as_legacy(server.name)
        if connection.is_modern or self.uplink.client is None:
            result = result | {"protocolVersion": min(version, result["protocolVersion"])}
        request.answer(wire.reply(None, result))
        return self

    @classmethod
    async def find(cls, server: Server, id: str, client: str) -> Session:
        if id not in server.sessions:
            cell = await server.bridge.host.ledger.store.cell(SPACE, _key(id))
            stored = cell and _decode(cell.body)
            is_theirs = stored and (stored.server, stored.client) == (server.name, client)
            if stored and is_theirs and id not in server.sessions:
                cls(server, id, stored)
        session = server.sessions.get(id)
        if session is None or session.client != client:
            raise Refused(wire.INVALID_REQUEST, "No such session. Send `initialize` again.", 404)
        return session

    async def _save(self) -> None:
        host, stored = self.server.bridge.host, self._stored
        stored.used, stored.level, stored.uris = host.clock.now(), self.level, self.uris
        cell = Cell(SPACE, _key(self.id), b"" if self._has_ended else encode(stored), open=True)
        await host.ledger.commit(Write(puts=[Put(cell)]))

    async def end(self) -> None:
        self._has_ended = True  # or a request in flight could store it again
        await self._save()
        self.let_go()

    def let_go(self) -> None:
        """Take it out of memory. Unless it has ended, its next request brings it back."""
        self.server.sessions.pop(self.id, None)
        self.uplink.interests.members.discard(self)
        self.dismiss()
        if self.uplink.session:
            self.server.retire(self.uplink)

    def dismiss(self) -> None:
        if self.stream:
            self.stream.cancel()

    def tick(self, now: float) -> None:
        own = self.uplink.session and (self.uplink.has_process or self.uplink.calls)
        if self.requests or self.stream or own:
            self._needed_at = now
        if now - self._needed_at > _IN_MEMORY_S:
            self.let_go()
        elif 0 < self._stored.used < self.server.bridge.host.clock.now() - DAY_S:
            self.uplink.spawn(self._save())

    @property
    def is_listening(self) -> bool:
        return self.stream is not None

    # From the client

    def enter(self, request: Request) -> None:
        request.session, self.requests[request] = self, None
        if self._backlog:
            self._flush()

    def listen(self, request: Request) -> None:
        self.dismiss()  # a client that reconnects may not have closed the old one
        request.session, self.stream = self, request
        self._flush()

    def leave(self, request: Request) -> None:
        self.requests.pop(request, None)
        if request is self.stream:
            self.stream = None
        if self._asked and not request.was_delivered:
            for asked in [each for each in self._asked.values() if each.carrier is request]:
                asked.carrier = self._send(asked.request, about_a_call=True)

    async def serve(self, request: Request) -> None:
        if request.method == "ping":
            request.answer(wire.reply(None, {}))
        elif request.method in _KEPT_HERE:
            await self._change_interest(request)
        else:
            await self.server.relay(request, self.uplink)

    async def _change_interest(self, request: Request) -> None:
        uri, level = request.params.uri, wire.member(request.message.params, "level")
        connection, before = await self.uplink.connection(), (self.level, set(self.uris))
        if request.method == "logging/setLevel":
            if level not in LEVELS:
                raise Refused(wire.INVALID_PARAMS, f"Give one of {', '.join(LEVELS)}.", 200)
            self.level = level
        elif not isinstance(uri, str) or len(self.uris | {uri}) > MAX_SUBSCRIPTIONS:
            raise Refused(wire.INVALID_PARAMS, f"Give a uri, {MAX_SUBSCRIPTIONS} at most.", 200)
        elif request.method == "resources/subscribe":
            self.uris.add(uri)
        else:
            self.uris.discard(uri)
        if refusal := await self.uplink.interests.sync(connection):
            self.level, self.uris = before
        await self._save()
        request.answer(refusal or wire.reply(None, {}))

    def take(self, message: Message) -> None:
        """A notification, or the reply to one of the server's requests."""
        if message.method is None:
            if (asked := self._asked.get(message.id)) and not asked.reply.done():
                asked.reply.set_result(message)
        elif message.method == "notifications/cancelled":
            id = wire.member(message.params, "requestId")
            meant = [each for each in self.requests if each.message.id == id]
            if len(meant) == 1:  # a client that uses one id for several calls has not said which
                meant[0].cancel()
        elif message.method != "notifications/initialized" and self.uplink.session:
            connection = self.uplink.ready
            if connection and not connection.is_modern:
                connection.notify(message)

    def for_modern_server(self, message: Message) -> Message:
        level = {eras.LEVEL_KEY: self.level or "info"}
        return replace(message, params=wire.with_meta(message.params, level))

    # To the client

    def hear(self, notification: Message) -> None:
        is_log = notification.method == "notifications/message"
        if not is_log or is_loud_enough(notification, self.level):
            self._send(notification, about_a_call=is_log)

    async def ask(self, request: Message) -> Message:
        request = replace(request, id=secrets.token_hex(8))  # unlike any before a restart
        asked = self._asked[request.id] = _Asked(request, asyncio.Future())
        try:
            asked.carrier = self._send(request, about_a_call=True)
            return await asked.reply
        except asyncio.CancelledError:
            self._send(wire.request("notifications/cancelled", {"requestId": request.id}), True)
            raise
        finally:
            del self._asked[request.id]

    def _send(self, message: Message, about_a_call: bool) -> Request | None:
        """Stdio does not say which call a message is about, but all of them are this client's."""
        call = next((each for each in reversed(self.requests) if each.takes_stream), None)
        carrier = (call or self.stream) if about_a_call else (self.stream or call)
        if carrier:
            carrier.push(message)
        else:
            self._backlog.append(message)
        return carrier

    def _flush(self) -> None:
        for _ in range(len(self._backlog)):
            message = self._backlog.popleft()
            if message.id is None:
                self._send(message, about_a_call=False)
            elif asked := self._asked.get(message.id):
                asked.carrier = self._send(message, about_a_call=False)
