"""A server's tools, each with the policy that follows from its hints and our settings."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING, Any, cast

import msgspec

from handoffs.bridge.settings import ToolSettings
from handoffs.core.errors import UsageError
from handoffs.mcp.client import list_tools
from handoffs.mcp.connection import Connection
from handoffs.mcp.headers import Mirrors, mirrors_in
from handoffs.mcp.policy import Policy, ReadBack, for_tool, key_names, resolved
from handoffs.runtime.gates.gate import Gate

if TYPE_CHECKING:
    from handoffs.bridge.servers import Server

DEFAULT_TIMEOUT_S = 30.0
_TRUSTED_S = 60.0  # a server may change its tools and not say so
_MISS_S = 1.0
_GUARDS = ("approval", "key", "read_back", "gate")


class Tool:
    """One that its server does not list is a write."""

    def __init__(self, listed: dict[str, Any], policy: Policy) -> None:
        self.name: str = listed["name"]
        self.policy = policy
        self.is_read, self.is_hidden = policy["read"], policy.get("hidden", False)
        self.is_plain = not any(policy.get(each) for each in _GUARDS)
        self.gate = policy.get("gate")
        self.timeout_s = cast(float, policy.get("timeout") or DEFAULT_TIMEOUT_S)
        schema = listed.get("inputSchema")
        properties = schema.get("properties") if isinstance(schema, dict) else None
        self.arguments = list(properties) if isinstance(properties, dict) else []
        self.mirrors: Mirrors = mirrors_in(schema)
        self.has_output_schema = "outputSchema" in listed


def policy_of(settings: ToolSettings, gates: dict[str, Gate]) -> Policy:
    given = {key: it for key, it in msgspec.structs.asdict(settings).items() if it is not None}
    if settings.gate:
        given["gate"] = gates[settings.gate]
    if settings.read_back:
        given["read_back"] = ReadBack(**msgspec.structs.asdict(settings.read_back))
    return cast(Policy, given)


def tools_of(
    server: str, policies: dict[str, Policy], listed: list[dict[str, Any]]
) -> dict[str, Tool]:
    """Raises `UsageError` for a policy that does not fit them, since it would guard nothing."""
    found = resolved(server, policies, listed)
    tools = {each["name"]: Tool(each, found[each["name"]]) for each in listed}
    for tool in tools.values():
        needed = key_names(tool.policy.get("key") or ())
        if isinstance(plan := tool.policy.get("read_back"), ReadBack):
            needed += plan.needs
            if plan.tool not in tools or not tools[plan.tool].is_read:
                raise UsageError(
                    f"The read_back of {tool.name} on {server} names {plan.tool!r}, which is not "
                    "a read of that server. Name one, or set `read` on it."
                )
        if tool.arguments and (unknown := [each for each in needed if each not in tool.arguments]):
            raise UsageError(
                f"The policy of {tool.name} on {server} names the argument {unknown[0]!r}. "
                f"Use one of: {', '.join(tool.arguments)}."
            )
    return tools


class Catalog:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._tools: dict[str, Tool] = {}
        self._listed_at = -_TRUSTED_S
        self._changes = 0
        self._lock = asyncio.Lock()

    def forget(self) -> None:
        self._tools, self._listed_at = {}, -_TRUSTED_S
        self._changes += 1

    def known(self, name: str) -> Tool | None:
        return self._tools.get(name) if time.monotonic() - self._listed_at < _TRUSTED_S else None

    async def find(self, connection: Connection, name: str) -> Tool:
        """Raises what `list_tools` and `tools_of` do."""
        server = self._server
        async with self._lock:
            tools = self._tools
            if not self.known(name) and time.monotonic() - self._listed_at > _MISS_S:
                changes = self._changes
                try:
                    listed = await list_tools(connection, server.timeout_s)
                except (TimeoutError, ConnectionError):
                    # One that is busy with a long call may not answer, and has not changed.
                    if not (tools and connection.is_open and changes == self._changes):
                        raise
                else:
                    tools = tools_of(server.name, server.policies, listed)
                if changes == self._changes:
                    self._tools, self._listed_at = tools, time.monotonic()
        unlisted = {"name": name}
        return tools.get(name) or Tool(unlisted, for_tool(server.name, server.policies, unlisted))
