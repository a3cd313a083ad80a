"""The two eras of the protocol, and opening a connection in one that its server speaks.

A legacy server (2024-11-05 to 2025-11-25) takes `initialize` once. A modern one (2026-07-28)
takes the same facts in each request's `_meta`. One that speaks both may keep to the era of the
first request that it sees, so we open in the era that is wanted and change only when refused.
Silence alone is never read as an era: the server may still be starting.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeAlias

import msgspec

from handoffs.core.payloads import decode
from handoffs.mcp import wire
from handoffs.mcp.errors import NotSent
from handoffs.mcp.wire import Message

Era: TypeAlias = Literal["legacy", "modern"]
Ask: TypeAlias = Callable[[str, Any], Awaitable[Message]]

LEGACY_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN_VERSION = "2026-07-28"

META = "io.modelcontextprotocol/"
VERSION_KEY = f"{META}protocolVersion"
SUBSCRIPTION_KEY = f"{META}subscriptionId"
ENVELOPE_KEYS = (VERSION_KEY, f"{META}clientCapabilities", f"{META}clientInfo", f"{META}logLevel")

_PROBE_S = 1.0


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


async def handshake(ask: Ask, greeting: Greeting) -> Welcome:
    """Raises `NotSent` if it speaks no version of ours. The caller sets the time limit."""
    # The last `_discover` is for a slow server that took the first one after all.
    ways = [_discover, _initialize, _discover][greeting.era == "legacy" :]
    refusals = []
    for way in ways:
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


async def _discover(ask: Ask, greeting: Greeting) -> Welcome | str:
    probe = asyncio.ensure_future(ask("server/discover", {"_meta": greeting.envelope}))
    waits = [probe]
    try:
        await asyncio.wait(waits, timeout=_PROBE_S)
        if not probe.done():
            # Some legacy servers ignore what they do not know. A reply to a later request, even
            # a refusal, tells such a server from one that has not begun to read.
            waits.append(asyncio.ensure_future(ask("ping", None)))
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([probe], timeout=_PROBE_S)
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
