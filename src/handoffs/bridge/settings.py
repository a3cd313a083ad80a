"""What a bridge is told: its servers, and the policy for each tool. Durations are seconds."""

from __future__ import annotations

from typing import Annotated, Any, TypeAlias

import msgspec

from handoffs.mcp.connection import DEFAULT_STARTUP_S
from handoffs.mcp.entries import Entry, RemoteEntry

DEFAULT_PORT = 7717

Seconds: TypeAlias = Annotated[float, msgspec.Meta(gt=0, le=366 * 86400)]
Count: TypeAlias = Annotated[int, msgspec.Meta(ge=1)]


class _Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A misspelled setting is refused, since it could drop a guard."""


class ReadBackSettings(_Strict, frozen=True):
    """The fields of `handoffs.mcp.ReadBack`."""

    tool: str
    shows: str
    arguments: dict[str, Any] = {}
    absent: str | None = None
    complete: bool = False


class ToolSettings(_Strict, frozen=True, omit_defaults=True):
    """None leaves a setting to the "*" entry, and then to the default."""

    hidden: bool | None = None
    read: bool | None = None
    approval: bool | None = None
    key: str | tuple[str, ...] | None = None
    read_back: ReadBackSettings | None = None
    settle: Seconds | None = None
    not_applied: bool | tuple[str, ...] | None = None
    gate: str | None = None
    timeout: Seconds | None = None


class GateSettings(_Strict, frozen=True):
    capacity: Count
    max_wait: Seconds | None = None
    rate: Annotated[float, msgspec.Meta(gt=0)] | None = None


class ServerOptions(_Strict, frozen=True):
    tools: dict[str, ToolSettings] = {}
    share: bool = False  # one process for all clients, for a server that keeps no state
    warm: Annotated[int, msgspec.Meta(ge=0)] = 0
    max_sessions: Count = 64
    idle: Seconds = 900
    startup: Seconds = DEFAULT_STARTUP_S
    drain: Seconds = 30
    recycle: Seconds | None = None  # the age at which a process is replaced


class ServerSettings(msgspec.Struct, frozen=True):
    """Two are equal when a reload has nothing to change."""

    entry: Entry | RemoteEntry
    options: ServerOptions = ServerOptions()


class Settings(msgspec.Struct, frozen=True):
    servers: dict[str, ServerSettings] = {}
    gates: dict[str, GateSettings] = {}
    port: int = DEFAULT_PORT
