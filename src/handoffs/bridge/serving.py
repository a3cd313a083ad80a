"""The bridge as a process: its port, its address file, its orders, and reloading on save."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from aiohttp import web

from handoffs.bridge import config, control
from handoffs.bridge.bridge import Bridge, log
from handoffs.bridge.control import Address, Order, ServerStatus, Status
from handoffs.bridge.front import Front
from handoffs.bridge.home import Home
from handoffs.bridge.requests import Refused
from handoffs.bridge.servers import Server
from handoffs.bridge.settings import ServerSettings, Settings
from handoffs.core.errors import UsageError
from handoffs.core.payloads import digest, encode
from handoffs.ledger.files import replacing
from handoffs.mcp import wire
from handoffs.mcp.entries import Entry
from handoffs.runtime.loopback import is_loopback
from handoffs.runtime.runtime import Runtime

WATCH_S = 0.25
_LAST_REPLIES_S = 1.0
_YOUNG_OBJECTS = 10_000  # more than a crowd of calls holds, so that few outlive a collection


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    """What `handoffs bridge serve` was asked for. With no `file`, it serves `command` alone."""

    file: Path | None
    command: Sequence[str] = ()
    host: str = "127.0.0.1"
    port: int | None = None
    auth: bool = True
    ledger: str | None = None

    def settings(self) -> Settings:
        if self.file:
            return config.load(self.file)
        # It was typed in a shell, whose variables it may need.
        given = {"command": self.command[0], "args": self.command[1:], "env": dict(os.environ)}
        stem = re.sub(r"[^\w-]", "", Path(self.command[0]).stem, flags=re.ASCII)
        name = f"{stem}-{digest(encode([self.command, os.getcwd()]), 4)}"
        return Settings({name: ServerSettings(Entry.of(name, given))})


class Serving:
    url = ""
    problem = ""

    def __init__(self, plan: Plan, home: Home) -> None:
        if not (plan.auth or is_loopback(plan.host)):
            raise UsageError(
                f"--no-auth would let anyone who reaches {plan.host} run your tools. "
                "Leave out --host, or leave out --no-auth."
            )
        self._plan, self._home = plan, home
        self._saved = self._stamp()
        self._settings = plan.settings()
        self._stopped = asyncio.Event()

    async def run(self, on_ready: Callable[[list[str]], None]) -> None:
        """Serve until it is ordered to stop, or canceled. `on_ready` gets the servers' URLs."""
        plan, home = self._plan, self._home
        self._refuse_twin()
        named = plan.ledger or os.environ.get("HANDOFFS_LEDGER")
        async with Runtime(named or home.made(home.folder) / home.ledger.name) as runtime:
            location = runtime.host.ledger.store.location
            option = f" --ledger {shlex.quote(location)}" if named and "://" not in named else ""
            self._bridge = bridge = Bridge(runtime, option)
            alone = "" if plan.file else next(iter(self._settings.servers))
            local = is_loopback(plan.host)
            front = Front(bridge, home, self._obey, auth=plan.auth, local=local, alone=alone)
            protocol, listener = front.protocol(), None
            try:
                listener = await self._listen(protocol)
                bridge.apply(self._settings)
                self._publish()
                gc.freeze()  # all that is loaded by now stays, so no collection need look at it
                gc.set_threshold(_YOUNG_OBJECTS, 1, 1)
                paths = ["/mcp"] if alone else [f"/{name}/mcp" for name in bridge.servers]
                on_ready([self.url + path for path in paths])
                await self._watch()
            finally:
                if listener:
                    listener.close()
                await bridge.close()
                await protocol.shutdown(_LAST_REPLIES_S)
                if (found := control.address(home)) and found.pid == os.getpid():
                    home.address.unlink()

    async def _listen(self, protocol: web.Server) -> asyncio.Server:
        host, loop = self._plan.host, asyncio.get_running_loop()
        port = self._settings.port if self._plan.port is None else self._plan.port
        try:
            listener = await loop.create_server(
                protocol, host.replace("localhost", "127.0.0.1"), port
            )
        except (OSError, OverflowError) as error:
            raise UsageError(
                f"The bridge cannot listen on {host}:{port} ({error}). Stop what has that port, "
                "or choose another with --port or the configuration's `port`."
            ) from None
        bound, port = listener.sockets[0].getsockname()[:2]
        reached = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, bound)
        self.url = f"http://[{reached}]:{port}" if ":" in reached else f"http://{reached}:{port}"
        return listener

    def _refuse_twin(self) -> None:
        found = control.address(self._home)
        if found and found.config == str(self._plan.file):
            raise UsageError(
                f"A bridge (process {found.pid}) already serves {found.config} at {found.url}. "
                "Use that one, or end it with `handoffs bridge stop`."
            )

    def _publish(self) -> None:
        """Commands find one bridge: the first, or the first that has a configuration."""
        home, file = self._home, self._plan.file
        found = control.address(home)
        if found is None or (file and not found.config):
            process = self._bridge.host.owner.processes.this()
            home.made(home.folder)
            with replacing(home.address) as draft:
                draft.write(encode(Address(self.url, process.pid, process, str(file or ""))))

    def _stamp(self) -> object:
        with contextlib.suppress(OSError):
            if found := self._plan.file and self._plan.file.stat():
                return found.st_ino, found.st_size, found.st_mtime_ns
        return None

    async def _watch(self) -> None:
        """A file is read once it has been still for a moment: some editors save in two steps."""
        seen = self._saved
        while not self._stopped.is_set():
            await asyncio.sleep(WATCH_S)
            if seen == (seen := self._stamp()) != self._saved:
                with contextlib.suppress(UsageError):
                    self._reload()

    def _reload(self) -> list[str]:
        self._saved = self._stamp()
        try:
            settings = self._plan.settings()
        except UsageError as error:
            self.problem = str(error)
            log.error("The last good configuration stays in use. %s", error)
            raise
        self.problem = ""
        if self._plan.port is None and settings.port != self._settings.port:
            self.problem = f"The port {settings.port} is taken up when the bridge next starts."
        changed = self._bridge.apply(settings)
        log.info("Reloaded. Changed: %s", ", ".join(changed) or "no server")
        return changed

    async def _obey(self, http: web.BaseRequest) -> web.Response:
        servers, changed = self._bridge.servers, []
        try:
            order = msgspec.json.decode(await http.read(), type=Order)
            if order.server is not None and order.server not in servers:
                raise UsageError(f"There is no server {order.server!r}. Use: {', '.join(servers)}.")
            if order.action == "reload":
                changed = self._reload()
            elif order.action == "recycle":
                changed = [order.server] if order.server else list(servers)
                await asyncio.shield(asyncio.gather(*(servers[it].recycle() for it in changed)))
            elif order.action == "stop":
                self._stopped.set()
        except (UsageError, msgspec.DecodeError) as error:
            raise Refused(wire.INVALID_PARAMS, str(error)) from None
        status = Status(
            self.url,
            os.getpid(),
            str(self._plan.file or ""),
            self._bridge.host.ledger.store.location,
            self.problem,
            [_status_of(each) for each in servers.values()],
            changed,
        )
        return web.Response(body=encode(status), content_type="application/json")


def _status_of(server: Server) -> ServerStatus:
    owners = (each.client for each in server.uplinks if each.has_process)
    clients = {*filter(None, owners), *(each.client for each in server.sessions.values())}
    return ServerStatus(
        server.name,
        server.health,
        server.last_failure,
        sorted(each.pid for each in server.launcher.alive if each.pid),
        len(server.launcher.warm),
        sorted(clients),
        len(server.sessions),
        sum(call.is_work for each in server.uplinks for call in each.calls),
        server.answers,
        server.failures,
    )
