"""The modern era's front: no sessions, so a process belongs to a client's credential."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgspec import Raw
from msgspec.structs import replace

from handoffs.bridge.interests import LISTS, offered
from handoffs.bridge.requests import Refused, Request
from handoffs.bridge.uplinks import Uplink
from handoffs.core.payloads import canonical, decode
from handoffs.mcp import eras, headers, wire
from handoffs.mcp.connection import Connection
from handoffs.mcp.eras import Greeting
from handoffs.mcp.wire import Message

if TYPE_CHECKING:
    from handoffs.bridge.servers import Server

_REMOVED = frozenset(
    ("initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")
)


def check(request: Request) -> None:
    """Raises `Refused` unless its envelope is whole, and its headers say the same."""
    meta, given, method = request.meta, request.headers, request.method
    if not isinstance(meta.version, str) or bytes(meta.capabilities)[:1] != b"{":
        needed = f"{eras.VERSION_KEY} and {eras.CAPABILITIES_KEY}"
        raise Refused(wire.INVALID_PARAMS, f"params._meta must have {needed}.")
    if given.get(headers.VERSION) != meta.version:
        raise mismatch(headers.VERSION)
    if given.get(headers.METHOD) != method:
        raise mismatch(headers.METHOD)
    if named_by := headers.NAMED_BY.get(method):
        name, header = getattr(request.params, named_by), given.get(headers.NAME)
        if name is not None and not headers.agrees(header, name):
            raise mismatch(headers.NAME)
    if meta.version != eras.MODERN_VERSION:
        data = {"supported": [eras.MODERN_VERSION], "requested": meta.version}
        raise Refused(eras.UNSUPPORTED_VERSION, "Unsupported protocol version", data=data)
    if method in _REMOVED:
        raise Refused(wire.METHOD_NOT_FOUND, f"{eras.MODERN_VERSION} has no {method}.", 404)


def mismatch(header: str) -> Refused:
    message = f"The {header} header is missing, or differs from the request's body."
    return Refused(eras.HEADER_MISMATCH, message)


class Stateless:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._uplinks: dict[tuple[str, str], dict[bytes, Uplink]] = {}

    async def serve(self, request: Request) -> None:
        server = self._server
        uplink = server.shared("modern") if server.options.share else self._uplink(request)
        if self._resumed(request, uplink):
            return
        if not uplink.ready and server.bridge.writes.rejoin(request, uplink):
            return
        connection = uplink.ready or await uplink.connection()
        if connection.is_modern:
            await server.relay(request, uplink)
        elif request.method == "server/discover":
            request.tell(wire.reply(None, connection.welcome.as_modern()))
        elif request.method == "subscriptions/listen":
            await Subscription(request, uplink, connection).begin(connection)
        else:
            if request.meta.level and not uplink.interests.least_level:
                uplink.interests.least_level = "debug"
                await uplink.interests.sync(connection)
            await server.relay(request, uplink)

    def _uplink(self, request: Request) -> Uplink:
        """A legacy server is told a client's capabilities once, so other ones need another."""
        meta, client = request.meta, request.client
        own = self._uplinks.setdefault((client, request.headers.get(headers.INSTANCE, "")), {})
        if uplink := own.get(bytes(meta.capabilities)):
            return uplink
        capabilities = decode(meta.capabilities)
        for told, uplink in own.items():
            is_modern = uplink.ready and uplink.ready.is_modern
            if is_modern or canonical(decode(told)) == canonical(capabilities):
                return uplink
        greeting = Greeting("modern", capabilities=capabilities)
        if wire.fields(meta.client):
            greeting = replace(greeting, client=decode(meta.client))
        own[bytes(meta.capabilities)] = uplink = Uplink(self._server, client, greeting)
        self._server.uplinks.add(uplink)
        return uplink

    def _resumed(self, request: Request, uplink: Uplink) -> bool:
        """Whether it brought a read the answers that its legacy server waits for."""
        state = request.params.request_state
        call = state and next((each for each in uplink.calls if each.state == state), None)
        if not call or call.follows_rounds:
            return False
        request.holder = call
        call.waiting.append(request)
        call.joined(request)
        return True

    def end(self, client: str, instance: str) -> None:
        for uplink in self._uplinks.pop((client, instance), {}).values():
            self._server.retire(uplink)

    def let_go(self, uplink: Uplink) -> None:
        for key, own in list(self._uplinks.items()):
            self._uplinks[key] = {told: each for told, each in own.items() if each is not uplink}
            if not self._uplinks[key]:
                del self._uplinks[key]


class Subscription:
    """A modern client's `subscriptions/listen`, for a legacy server."""

    level: str | None = None
    is_listening = True

    def __init__(self, request: Request, uplink: Uplink, connection: Connection) -> None:
        self._request, self._uplink = request, uplink
        wanted = wire.member(request.message.params, "notifications")
        if not isinstance(wanted, dict):
            raise Refused(wire.INVALID_PARAMS, "Say which `notifications` to listen for.")
        lists = [each for each in LISTS if wanted.get(f"{each}ListChanged") is True]
        self._lists = [each for each in lists if offered(connection, each).get("listChanged")]
        is_offered = offered(connection, "resources").get("subscribe")
        uris = is_offered and wanted.get("resourceSubscriptions")
        self.uris = set(map(str, uris if isinstance(uris, list) else ()))
        self._early: list[Message] | None = []

    async def begin(self, connection: Connection) -> None:
        self._request.holder = self
        self._uplink.interests.members.add(self)
        if refusal := await self._uplink.interests.sync(connection):
            self._request.tell(refusal)
            return
        agreed: dict[str, Any] = {f"{each}ListChanged": True for each in self._lists}
        if self.uris:
            agreed["resourceSubscriptions"] = sorted(self.uris)
        early, self._early = self._early or [], None
        self._push("notifications/subscriptions/acknowledged", wire.raw({"notifications": agreed}))
        for notification in early:
            self.hear(notification)

    def hear(self, notification: Message) -> None:
        _, group, what = f"{notification.method}//".split("/")[:3]
        if self._early is not None:
            self._early.append(notification)
        elif what == "updated" or group in self._lists:
            self._push(notification.method or "", notification.params)

    def _push(self, method: str, params: Raw) -> None:
        tag = {eras.SUBSCRIPTION_KEY: self._request.message.id}
        self._request.push(wire.request(method, wire.with_meta(params, tag)))

    def dismiss(self) -> None:
        self._request.tell(eras.subscription_end(self._request.message.id))

    def left(self, request: Request) -> None:
        self._uplink.interests.members.discard(self)
        if self.uris and (connection := self._uplink.ready):
            self._uplink.spawn(self._unsubscribe(connection))

    async def _unsubscribe(self, connection: Connection) -> None:
        await self._uplink.interests.sync(connection)
