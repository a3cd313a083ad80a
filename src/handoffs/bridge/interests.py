"""What clients want to be told, kept here so that each new process can be told of it."""

from __future__ import annotations

import asyncio
import contextlib
from typing import Any, Protocol

from handoffs.mcp import wire
from handoffs.mcp.connection import Connection
from handoffs.mcp.wire import Message

LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
LISTS = ("tools", "prompts", "resources")
_ANSWER_S = 10.0


class Member(Protocol):
    """A legacy session, or a modern client's subscription to a legacy server."""

    uris: set[str]
    level: str | None

    @property
    def is_listening(self) -> bool: ...

    def hear(self, notification: Message) -> None: ...

    def dismiss(self) -> None:
        """End its stream: nothing more will come."""


def is_loud_enough(log: Message, least: Any) -> bool:
    level = wire.member(log.params, "level")
    return level not in LEVELS or least not in LEVELS or LEVELS.index(level) >= LEVELS.index(least)


def offered(connection: Connection, group: str) -> dict[str, Any]:
    """One group of the server's capabilities."""
    capabilities = connection.welcome.result.get("capabilities")
    found = capabilities.get(group) if isinstance(capabilities, dict) else None
    return found if isinstance(found, dict) else {}


class Interests:
    def __init__(self) -> None:
        self.members: set[Member] = set()
        self.least_level: str | None = None  # for modern requests, which each name their own
        self._lock = asyncio.Lock()
        self._told: Connection | None = None
        self._uris: set[str] = set()
        self._level: str | None = None
        self._listen = 0
        self._acknowledged = asyncio.Event()
        self._refusal: Message | None = None

    @property
    def is_watched(self) -> bool:
        return any(each.is_listening for each in self.members)

    @property
    def is_subscribed(self) -> bool:
        return any(each.uris and each.is_listening for each in self.members)

    def spread(self, notification: Message) -> None:
        """Only what is about the server as a whole, or about a member's own resources."""
        method, uri = notification.method or "", wire.member(notification.params, "uri")
        is_update = method == "notifications/resources/updated" and isinstance(uri, str)
        for member in self.members:
            if uri.startswith(tuple(member.uris)) if is_update else method.endswith("list_changed"):
                member.hear(notification)

    async def sync(self, connection: Connection) -> Message | None:
        """Tell the server what has changed. Returns its refusal of any of that."""
        async with self._lock:
            if connection is not self._told:
                self._told, self._uris, self._level, self._listen = connection, set(), None, 0
            uris = {uri for member in self.members for uri in member.uris}
            self._refusal = None
            with contextlib.suppress(ConnectionError, TimeoutError):  # the next one is told anew
                await (self._listen_for if connection.is_modern else self._ask)(connection, uris)
            return self._refusal

    async def _ask(self, connection: Connection, uris: set[str]) -> None:
        async def agrees(method: str, **params: str) -> bool:
            reply = await connection.request(wire.request(method, params), timeout_s=_ANSWER_S)
            self._refusal = reply if reply.error else self._refusal
            return not reply.error

        wanted = {self.least_level, *(each.level for each in self.members)}
        level = next((each for each in LEVELS if each in wanted), None)
        if level and level != self._level:
            self._level = level
            await agrees("logging/setLevel", level=level)
        for uri in self._uris - uris:
            self._uris.remove(uri)
            await agrees("resources/unsubscribe", uri=uri)
        for uri in uris - self._uris:
            if await agrees("resources/subscribe", uri=uri):
                self._uris.add(uri)

    async def _listen_for(self, connection: Connection, uris: set[str]) -> None:
        lists = [each for each in LISTS if offered(connection, each).get("listChanged")]
        if not (self.members and (lists or uris or self._listen)):
            return
        if self._listen and uris == self._uris:
            return
        wanted = {f"{each}ListChanged": True for each in lists}
        params = {"notifications": wanted | {"resourceSubscriptions": sorted(uris)}}
        self._acknowledged.clear()
        old, self._uris = self._listen, uris
        self._listen = connection.send(wire.request("subscriptions/listen", params, 0), self)
        if old:
            connection.cancel(old)
            connection.forget(old)
        async with asyncio.timeout(_ANSWER_S):
            await self._acknowledged.wait()

    def heard(self, notification: Message) -> None:
        if notification.method == "notifications/subscriptions/acknowledged":
            self._acknowledged.set()
        elif self._told:
            self._told.handler.notified(notification)

    def ended(self, end: Message | Exception) -> None:
        self._listen, self._uris = 0, set()
        self._refusal = end if isinstance(end, Message) and end.error else None
        self._acknowledged.set()
