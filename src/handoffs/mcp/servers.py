"""`Server`: the tools of one `mcpServers` entry."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Self, TypeAlias

from handoffs.core.errors import UsageError
from handoffs.mcp.client import Client
from handoffs.mcp.connection import DEFAULT_STARTUP_S
from handoffs.mcp.entries import Entry, listed
from handoffs.mcp.policy import Policy, resolved
from handoffs.mcp.supervisor import Supervisor, child_opener
from handoffs.mcp.tools import declared
from handoffs.runtime.clock import Duration, seconds

DEFAULT_IDLE_S = 600.0

ToolFunction: TypeAlias = Callable[..., Awaitable[Any]]


class Server:
    """Starts a server and waits for its list of tools, so declare it at the top of a module.

    Its process ends after `idle` with no call, on `close`, and with this program. The next call
    starts another. `name` begins each tool's name, by which the ledger knows its writes and keys.
    """

    def __init__(
        self,
        name: str,
        entry: Mapping[str, Any] | Entry,
        *,
        policy: Mapping[str, Policy] = {},
        startup: Duration = DEFAULT_STARTUP_S,
        idle: Duration | None = DEFAULT_IDLE_S,
    ) -> None:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise UsageError(f"{name!r:.60} cannot name a server. Give a name, then its entry.")
        entry = entry if isinstance(entry, Entry) else Entry.of(name, entry)
        self.name, startup_s = name, seconds(startup, "startup")
        opener = child_opener(name, entry, startup_s=startup_s)
        supervisor = Supervisor(name, opener, idle_s=seconds(idle, "idle"))
        self._client = Client(supervisor, entry.credentials)
        try:
            tools = self._client.list(startup_s)
            policies = resolved(name, policy, tools)
            self._all = declared(self._client, tools, policies)
        except BaseException:
            self.close()
            raise
        self._shown = {key: it for key, it in self._all.items() if not policies[key].get("hidden")}

    def __repr__(self) -> str:
        return f"<MCP server {self.name}>"

    @property
    def tools(self) -> list[ToolFunction]:
        """All that are not hidden, for a worker's `tools=`."""
        return [each.wrapper for each in self._shown.values()]

    @property
    def reads(self) -> list[ToolFunction]:
        return [each.wrapper for each in self._shown.values() if each.kind == "source"]

    def __getitem__(self, tool: str) -> ToolFunction:
        """One tool, by the server's own name for it."""
        if tool not in self._shown:
            raise UsageError(
                f"The MCP server {self.name} offers no tool {tool!r}. "
                f"Use one of: {', '.join(self._shown)}."
            )
        return self._shown[tool].wrapper

    def close(self) -> None:
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def servers(
    config: Mapping[str, Any] | str | os.PathLike[str],
    *,
    only: Iterable[str] | None = None,
    policy: Mapping[str, Mapping[str, Policy]] = {},
    startup: Duration = DEFAULT_STARTUP_S,
    idle: Duration | None = DEFAULT_IDLE_S,
) -> dict[str, Server]:
    """The servers of a whole configuration, or of its JSON file. `policy` is by server."""
    source = config if isinstance(config, Mapping) else Path(config).expanduser()
    found, file = listed(source), source if isinstance(source, Path) else None
    names = list(found if only is None else [only] if isinstance(only, str) else only)
    if unknown := [name for name in (*names, *policy) if name not in found]:
        raise UsageError(f"There is no MCP server {unknown[0]!r}. Use one of: {', '.join(found)}.")
    entries = {name: Entry.of(name, found[name], file) for name in names}
    started: dict[str, Server] = {}
    try:
        for name, entry in entries.items():
            own = policy.get(name, {})
            started[name] = Server(name, entry, policy=own, startup=startup, idle=idle)
    except BaseException:
        for each in started.values():
            each.close()
        raise
    return started
