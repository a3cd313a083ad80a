"""The two eras of the protocol, and opening a connection in one that its server speaks.

A legacy server (2024-11-05 to 2025-11-25) takes `initialize` once. A modern one (2026-07-28)
takes the same facts in each request's `_meta`. One that speaks both may keep to the era of the
first request that it sees, so we open in the era that is wanted and change only when refused.
Silence alone is never read as an era: the server may still be starting.
"""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeAlias

import msgspec

from handoffs.core.payloads import decode
from handoffs.mcp import wire
from handoffs.mcp.errors import NotSent
from handoffs.mcp.wire import Message

Era: TypeAlias = Literal["legacy", "modern"]
Ask: TypeAlias = Callable[[str, Any], Awaitable[Message]]
_Way: TypeAlias = Callable[[Ask, "Greeting"], Awaitable["Welcome | str"]]

LEGACY_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN_VERSION = "2026-07-28"

META = "io.modelcontextprotocol/"
VERSION_KEY = f"{META}protocolVersion"
SUBSCRIPTION_KEY = f"{META}subscriptionId"
CAPABILITIES_KEY = f"{META}clientCapabilities"
CLIENT_KEY = f"{META}clientInfo"
SERVER_KEY = f"{META}serverInfo"
LEVEL_KEY = f"{META}logLevel"
ENVELOPE_KEYS = (VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY, LEVEL_KEY)

INPUT_REQUIRED = "input_required"
HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION = -32020, -32021, -32022

_CACHEABLE = ("/list", "resources/read", "server/discover")
_LEGACY_CODES = {-32002: wire.INVALID_PARAMS, -32042: wire.INTERNAL_ERROR}


class Greeting(msgspec.Struct, frozen=True):
    """What a server is told of its client. It is told again after each restart."""

    era: Era = "legacy"  # the one to try first; a server of either era answers `initialize`
    legacy_version: str = LEGACY_VERSIONS[-1]
    capabilities: dict[str, Any] = {}
    client: dict[str, Any] = msgspec.field(
        default_factory=lambda: {"name": "handoffs", "version": "1"}
    )

    @property
    def envelope(self) -> dict[str, Any]:
        given = (MODERN_VERSION, self.capabilities, self.client)
        return dict(zip(ENVELOPE_KEYS, given, strict=False))


class Welcome(msgspec.Struct, frozen=True):
    """What a server said of itself: `result` is that of `initialize` or `server/discover`."""

    era: Era
    version: str
    result: dict[str, Any]

    def as_legacy(self, name: str) -> dict[str, Any]:
        """The result of `initialize`."""
        if self.era == "legacy":
            return self.result
        meta = self.result.get("_meta")
        server = (isinstance(meta, dict) and meta.get(SERVER_KEY)) or {"name": name, "version": "0"}
        return self._in_common | {"protocolVersion": LEGACY_VERSIONS[-1], "serverInfo": server}

    def as_modern(self) -> dict[str, Any]:
        """The result of `server/discover`, for a legacy server."""
        meta = {SERVER_KEY: self.result["serverInfo"]} if "serverInfo" in self.result else {}
        return self._in_common | {"supportedVersions": [MODERN_VERSION], "_meta": meta}

    @property
    def _in_common(self) -> dict[str, Any]:
        offered = self.result.get("capabilities")
        offered = offered if isinstance(offered, dict) else {}
        # Tasks and extensions work differently in each era.
        kept = {key: it for key, it in offered.items() if key not in ("tasks", "extensions")}
        said = self.result.get("instructions")
        return {"capabilities": kept} | ({"instructions": said} if said else {})


def as_modern(reply: Message, method: str) -> Message:
    """A reply of either era, with what the modern one requires."""
    if reply.error:
        error: dict[str, Any] = wire.fields(reply.error)
        if (code := _LEGACY_CODES.get(code_of(reply))) is None:
            return reply
        return Message("2.0", reply.id, error=wire.raw(error | {"code": code}))
    needed: dict[str, Any] = {"resultType": "complete"}
    if method.endswith(_CACHEABLE):
        needed |= {"ttlMs": 0, "cacheScope": "private"}
    return wire.reply(reply.id, needed | wire.fields(reply.result))


def version_in(message: Message) -> str | None:
    """The version that a modern request names. None for a legacy one."""
    version = wire.member(wire.fields(message.params).get("_meta"), VERSION_KEY)
    return version if isinstance(version, str) else None


def code_of(reply: Message) -> int:
    code = decode(wire.fields(reply.error).get("code") or b"0")
    return code if isinstance(code, int) else 0


def subscription_end(id: int | str | None) -> Message:
    return wire.reply(id, {"resultType": "complete", "_meta": {SUBSCRIPTION_KEY: id}})


async def handshake(ask: Ask, greeting: Greeting, probe_s: float | None) -> Welcome:
    """Raises `NotSent` if it speaks no version of ours. The caller sets the time limit."""
    discover = functools.partial(_discover, probe_s=probe_s)
    # The last `discover` is for a slow server that took the first one after all.
    ways: list[_Way] = [discover, _initialize, discover]
    refusals = []
    for way in ways[greeting.era == "legacy" :]:
        answer = await way(ask, greeting)
        if isinstance(answer, Welcome):
            return answer
        refusals.append(answer)
    raise NotSent(f"it agreed to no version of the protocol ({'; '.join(refusals[-2:])})")


async def _initialize(ask: Ask, greeting: Greeting) -> Welcome | str:
    params = {
        "protocolVersion": greeting.legacy_version,
        "capabilities": greeting.capabilities,
        "clientInfo": greeting.client,
    }
    reply = await ask("initialize", params)
    result = _result(reply)
    if result.get("protocolVersion") in LEGACY_VERSIONS:
        return Welcome("legacy", result["protocolVersion"], result)
    return f"initialize got {_shown(reply)}"


async def _discover(ask: Ask, greeting: Greeting, probe_s: float | None) -> Welcome | str:
    probe = asyncio.ensure_future(ask("server/discover", {"_meta": greeting.envelope}))
    waits = [probe]
    try:
        await asyncio.wait(waits, timeout=probe_s)
        if not probe.done():
            # Some legacy servers ignore what they do not know. A reply to a later request, even
            # a refusal, tells such a server from one that has not begun to read.
            waits.append(asyncio.ensure_future(ask("ping", None)))
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([probe], timeout=probe_s)
        if not probe.done():
            return "server/discover got no answer"
    finally:
        for each in waits:
            if not each.cancel() and not each.cancelled():
                each.exception()  # or asyncio would log it as never retrieved
    result = _result(probe.result())
    versions = result.get("supportedVersions")
    if isinstance(versions, list) and MODERN_VERSION in versions:
        return Welcome("modern", MODERN_VERSION, result)
    return f"server/discover got {_shown(probe.result())}"


def _result(reply: Message) -> dict[str, Any]:
    return {key: decode(value) for key, value in wire.fields(reply.result).items()}


def _shown(reply: Message) -> str:
    return bytes(reply.error or reply.result)[:300].decode(errors="replace")
