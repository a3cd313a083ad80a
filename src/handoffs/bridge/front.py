"""The bridge's HTTP door: who may come in, and where each path leads."""

from __future__ import annotations

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable

from aiohttp import web

from handoffs.bridge import control, endpoint
from handoffs.bridge.bridge import Bridge
from handoffs.bridge.home import ADMIN, Home
from handoffs.bridge.requests import Refused
from handoffs.bridge.servers import Server
from handoffs.core.errors import LedgerError
from handoffs.mcp import wire
from handoffs.runtime import loopback

ANYONE = "anyone"  # the one client that there is without tokens
_TOKENS_S = 1.0

Control = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Front:
    """With `alone`, that server is at /mcp."""

    def __init__(
        self, bridge: Bridge, home: Home, obey: Control, *, auth: bool, local: bool, alone: str
    ) -> None:
        self._bridge, self._home, self._obey = bridge, home, obey
        self._auth, self._any_host, self._alone = auth, not local, alone
        self._clients: dict[str, str] = {}
        self._read_at = -_TOKENS_S

    def protocol(self) -> web.Server:
        loop = asyncio.get_running_loop()
        request = functools.partial(web.BaseRequest, loop=loop, client_max_size=wire.MAX_BYTES)
        return web.Server(
            self._handle,
            request_factory=request,
            handler_cancellation=True,
            access_log=None,
            auto_decompress=False,
        )

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        given, path = http.headers, http.path
        try:
            if why := loopback.refusal(given.get("Host"), given.get("Origin"), self._any_host):
                raise Refused(wire.INVALID_REQUEST, why, 403)
            is_control = path == control.PATH
            client = (
                self._client(given.get("Authorization")) if self._auth or is_control else ANYONE
            )
            if is_control != (client == ADMIN):
                message = "That token is not for this. Hosts call tools, and people run commands."
                raise Refused(wire.INVALID_REQUEST, message, 403)
            if is_control:
                return await self._obey(http)
            return await endpoint.respond(http, self._server_at(path), client)
        except LedgerError as error:
            return endpoint.refusal(Refused(wire.INTERNAL_ERROR, str(error), 503))
        except Refused as refused:
            response = endpoint.refusal(refused)
            if refused.status == 401:
                response.headers["WWW-Authenticate"] = "Bearer"
            return response

    def _client(self, authorization: str | None) -> str:
        scheme, _, token = (authorization or "").partition(" ")
        if token not in self._clients or time.monotonic() - self._read_at > _TOKENS_S:
            self._clients, self._read_at = self._home.clients(), time.monotonic()
        if token not in self._clients or scheme.lower() != "bearer":
            message = "Send `Authorization: Bearer TOKEN`. Get one: `handoffs bridge token HOST`."
            raise Refused(wire.INVALID_REQUEST, message, 401)
        return self._clients[token]

    def _server_at(self, path: str) -> Server:
        servers, bare = self._bridge.servers, path.removesuffix("/")
        name = self._alone if bare == "/mcp" else bare[1:-4] if bare.endswith("/mcp") else ""
        if name not in servers:
            paths = "/mcp" if self._alone else ", ".join(f"/{each}/mcp" for each in servers)
            raise Refused(wire.INVALID_REQUEST, f"No server is here. Use: {paths or 'none'}", 404)
        return servers[name]
