"""Starting a server's processes: under its cap, from its warm pool, past the cold-start gate."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import re
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from handoffs.bridge import gating
from handoffs.core.outcomes import Stop
from handoffs.mcp.connection import Connection, Handler
from handoffs.mcp.entries import Entry, RemoteEntry
from handoffs.mcp.eras import Greeting
from handoffs.mcp.errors import NotSent
from handoffs.mcp.remote import Remote, RemoteConnection
from handoffs.mcp.stdio import StdioConnection
from handoffs.runtime.gates.gate import Gate

if TYPE_CHECKING:
    from handoffs.bridge.servers import Server

CAP_WAIT_S = 10.0
COLD_STARTS = 2
COLD_WAIT_S = 15.0
_WARMING_S = 2.0  # a warm process is not spoken to, so nothing says when it is ready
_WARM_PAUSE_S = 30.0

# Several of these at once fight over one cache and the network. A shell may be wrapped around one.
_PACKAGE_MANAGER = re.compile(
    r"(?:^|[\s/\\;&'\"])(?:npx|pnpx|bunx|uvx|pipx|dnx|(?:npm|pnpm|yarn|bun|uv)"
    r"(?=(?:\.\w+)? +(?:exec|dlx|x|run|tool)\b))(?:\.(?:cmd|exe|bat))?(?:\s|$)",
    re.IGNORECASE,
)


def cold_start_gate() -> Gate:
    return Gate(capacity=COLD_STARTS, max_wait=COLD_WAIT_S, on_timeout="proceed")


class _Unclaimed(Handler):
    def __init__(self, server: Server) -> None:
        self._server = server

    def printed(self, line: str) -> None:
        self._server.log.info("%s", line)


class Launcher:
    is_closed = False  # a connection that is kept alive may still bring requests

    def __init__(self, server: Server) -> None:
        self._server = server
        self.cap = Gate(capacity=server.options.max_sessions, max_wait=CAP_WAIT_S)
        self.alive: set[Connection] = set()
        self.warm: list[Connection] = []
        self.connect = connector(server.name, server.settings.entry)
        self._warming: asyncio.Task[None] | None = None

    @property
    def is_full(self) -> bool:
        return self.cap.statistics().in_use >= self.cap.capacity

    async def open(self, greeting: Greeting, handler: Handler) -> Connection:
        """Raises `NotSent`."""
        server = self._server
        if self.is_closed:
            raise NotSent(f"The bridge is stopping {server.name}")
        try:
            self.warm = [each for each in self.warm if each.is_open]
            if self.warm:
                connection = self.warm.pop(0)
                connection.handler = handler
                await connection.greet(greeting, server.options.startup)
                return connection
            if self.is_full:
                server.make_room()
            async with self._started(handler) as connection:
                await connection.greet(greeting, server.options.startup)
                return connection
        except NotSent as error:
            server.failed(str(error))
            raise

    @contextlib.asynccontextmanager
    async def _started(self, handler: Handler) -> AsyncIterator[Connection]:
        """Capacity is taken first, so that queued starts cannot oversell it."""
        server, bridge = self._server, self._server.bridge
        place = gating.ticket(bridge.host, self.cap, server.name)
        try:
            await place.take()
        except Stop:
            raise NotSent(
                f"The MCP server {server.name} has all of its {self.cap.capacity} processes in "
                "use. Close a client that uses it, or raise its `max_sessions`."
            ) from None
        entry = server.settings.entry
        is_cold = isinstance(entry, Entry) and _PACKAGE_MANAGER.search(
            " ".join([entry.command, *entry.args])
        )
        turn = gating.ticket(bridge.host, bridge.cold_starts, server.name) if is_cold else None
        async with contextlib.AsyncExitStack() as held:
            try:
                if turn:
                    await held.enter_async_context(turn)
                connection = self.connect(handler)
                await connection.start()
            except BaseException:
                place.end()
                raise
            self.alive.add(connection)
            bridge.spawn(self._see_out(connection)).add_done_callback(lambda _: place.end())
            yield connection

    async def _see_out(self, connection: Connection) -> None:
        await connection.wait()
        self.alive.discard(connection)
        if not connection.was_closed:
            self._server.failed(connection.cause)

    def tick(self) -> None:
        self.warm = [each for each in self.warm if each.is_open]
        is_short = len(self.warm) < self._server.options.warm and not self.is_full
        if is_short and not self.is_closed and (self._warming is None or self._warming.done()):
            self._warming = self._server.bridge.spawn(self._warm_one())

    async def _warm_one(self) -> None:
        unclaimed = _Unclaimed(self._server)
        try:
            async with self._started(unclaimed) as connection:
                self.warm.append(connection)
                await asyncio.sleep(_WARMING_S)
            if connection.is_open or connection.handler is not unclaimed:
                return
        except NotSent as error:
            self._server.failed(str(error))
        await asyncio.sleep(_WARM_PAUSE_S)

    async def cool(self) -> None:
        """End the warm processes."""
        if self._warming:
            self._warming.cancel()
        warm, self.warm = self.warm, []
        await asyncio.gather(*(each.close(grace_s=0) for each in warm))


def connector(name: str, entry: Entry | RemoteEntry) -> Callable[[Handler], Connection]:
    """What makes a server's connections. Those of a remote one share its token."""
    if isinstance(entry, Entry):
        return functools.partial(StdioConnection, name, entry)
    return functools.partial(RemoteConnection, Remote(name, entry))
