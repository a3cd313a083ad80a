"""One configured server: its processes, its health, and the way of a request to it."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from handoffs.bridge import gating, stateless
from handoffs.bridge.calls import Call
from handoffs.bridge.catalog import DEFAULT_TIMEOUT_S, Tool, policy_of
from handoffs.bridge.control import Health
from handoffs.bridge.launcher import Launcher, connector
from handoffs.bridge.requests import Refused, Request, items_of
from handoffs.bridge.sessions import Session
from handoffs.bridge.settings import ServerSettings
from handoffs.bridge.stateless import Stateless
from handoffs.bridge.uplinks import Uplink
from handoffs.core.logs import logger
from handoffs.core.payloads import decode
from handoffs.mcp import headers, wire
from handoffs.mcp.eras import Era, Greeting
from handoffs.mcp.errors import NotSent
from handoffs.mcp.policy import EVERY_TOOL
from handoffs.mcp.wire import Message

if TYPE_CHECKING:
    from handoffs.bridge.bridge import Bridge

MAX_IN_FLIGHT = 4096  # for one process
MAX_NAME_CHARS = 256
ABANDONED_S = 60.0  # at the cap, a process that has been quiet this long gives way
_WAITING = ("subscriptions/listen", "tasks/result")  # requests that may take any time


class Server:
    health: Health = "unknown"
    last_failure = ""
    answers = 0
    failures = 0

    def __init__(self, bridge: Bridge, name: str, settings: ServerSettings) -> None:
        self.bridge, self.name = bridge, name
        self.log = logger(f"handoffs.bridge.{name}")
        self._adopt(settings)
        self.launcher = Launcher(self)
        self.uplinks: set[Uplink] = set()
        self.sessions: dict[str, Session] = {}
        self.stateless = Stateless(self)
        self._shared: dict[Era, Uplink] = {}
        self._retiring: set[Uplink] = set()

    def _adopt(self, settings: ServerSettings) -> None:
        self.settings, self.options = settings, settings.options
        tools = settings.options.tools
        self.policies = {name: policy_of(each, self.bridge.gates) for name, each in tools.items()}
        self.timeout_s = (EVERY_TOOL in tools and tools[EVERY_TOOL].timeout) or DEFAULT_TIMEOUT_S

    def update(self, settings: ServerSettings) -> None:
        """Only another entry, or a change in sharing, restarts anything."""
        old, policies = self.settings, self.policies
        self._adopt(settings)
        self.launcher.cap.capacity = self.options.max_sessions
        if self.options.share != old.options.share:
            self._let_go_of_all()
        if settings.entry != old.entry:
            self.health, self.last_failure = "unknown", ""
            self.launcher.connect = connector(self.name, settings.entry)
            self.bridge.spawn(self.recycle())
        if self.policies != policies:
            for uplink in self.uplinks:
                uplink.tools_changed()

    def answered(self) -> None:
        self.health, self.answers = "ok", self.answers + 1

    def failed(self, cause: str) -> None:
        if self.health != "failing" or cause != self.last_failure:
            self.log.warning("%s", cause)
        self.health, self.last_failure, self.failures = "failing", cause, self.failures + 1

    # Requests

    async def relay(self, request: Request, uplink: Uplink) -> None:
        """Send it on. Raises `Refused`, `Stop` or an error of ours, if nothing was sent."""
        method, kind, gate = request.method, Call, None
        timeout_s = None if method in _WAITING else self.timeout_s
        uplink.used_at = time.monotonic()
        if len(uplink.calls) >= MAX_IN_FLIGHT:
            raise NotSent(f"{self.name} has {MAX_IN_FLIGHT} unanswered requests. Wait for some.")
        if method == "tools/call":
            name = request.params.name
            if not isinstance(name, str) or len(name) > MAX_NAME_CHARS or not name.isprintable():
                raise Refused(wire.INVALID_PARAMS, "Give the `name` of a tool.", 200)
            tool = uplink.catalog.known(name)
            if not (tool and uplink.ready) and self.bridge.writes.rejoin(request, uplink):
                return
            tool = tool or await uplink.tool(name)
            _check(request, tool)
            if not tool.is_read:
                connection = uplink.ready or await uplink.connection()
                if not request.was_canceled:
                    self.bridge.writes.serve(request, uplink, connection, tool)
                return
            timeout_s, gate = tool.timeout_s, tool.gate
        elif method == "tools/list":
            kind = _Listing
        request.refuse_our_state()
        ticket = gating.ticket(self.bridge.host, gate, self.name) if gate else None
        try:
            if ticket:
                await ticket.take()
            connection = uplink.ready or await uplink.connection()
            if not request.was_canceled:
                call = kind(uplink, [request], timeout_s)
                call.send(connection, request, request.message)
                request.holder, call.ticket, ticket = call, ticket, None
        finally:
            if ticket:
                ticket.end()

    # Processes

    def shared(self, era: Era) -> Uplink:
        if era not in self._shared:
            self._shared[era] = uplink = Uplink(self, None, Greeting(era))
            self.uplinks.add(uplink)
        return self._shared[era]

    def retire(self, uplink: Uplink) -> None:
        if uplink in self.uplinks:
            self.uplinks.remove(uplink)
            self._retiring.add(uplink)
            uplink.retire().add_done_callback(lambda _: self._retiring.discard(uplink))

    def make_room(self) -> None:
        now = time.monotonic()
        quiet = [each for each in self.uplinks if each.ready and each.quiet_s(now) > ABANDONED_S]
        if quiet:
            min(quiet, key=lambda each: each.used_at).recycle()

    def tick(self, now: float) -> None:
        self.launcher.tick()
        for uplink in [*self.uplinks, *self._retiring]:
            uplink.tick(now)
        for session in list(self.sessions.values()):
            session.tick(now)
        for uplink in [each for each in self.uplinks if each.client and not each.session]:
            if not uplink.has_process and uplink.quiet_s(now) > ABANDONED_S:
                self.stateless.let_go(uplink)
                self.retire(uplink)

    async def recycle(self) -> None:
        await asyncio.gather(self.launcher.cool(), *(each.recycle() for each in self.uplinks))

    def _let_go_of_all(self) -> None:
        for session in list(self.sessions.values()):
            session.let_go()
        for uplink in list(self.uplinks):
            self.retire(uplink)
        self.stateless, self._shared = Stateless(self), {}

    async def close(self) -> None:
        self.launcher.is_closed = True
        self._let_go_of_all()
        await asyncio.gather(self.launcher.cool(), *(each.retire() for each in self._retiring))


def _check(request: Request, tool: Tool) -> None:
    if tool.is_hidden:
        raise Refused(wire.INVALID_PARAMS, f"Unknown tool: {tool.name}", 200)
    if tool.mirrors and not request.session:
        arguments = decode(request.params.arguments or b"null")
        for header, value in headers.mirrored(tool.mirrors, arguments):
            if not headers.agrees(request.headers.get(header), value):
                raise stateless.mismatch(header)


class _Listing(Call):
    """`tools/list`, without the hidden ones."""

    def conclude(self, end: Message | Exception) -> None:
        policies = self.uplink.server.policies
        self.uplink.catalog.forget()  # so that we go by what the client is about to see
        if isinstance(end, Message) and any(each.get("hidden") for each in policies.values()):
            result, default = wire.fields(end.result), policies.get(EVERY_TOOL, {}).get("hidden")
            if listed := items_of(result.get("tools")):
                shown = [
                    each
                    for each in listed
                    if not policies.get(str(wire.member(each, "name")), {}).get("hidden", default)
                ]
                end = replace(end, result=wire.raw({**result, "tools": shown}))
        super().conclude(end)
