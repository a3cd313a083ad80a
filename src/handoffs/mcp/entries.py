"""The entries of an `mcpServers` configuration: how to start each server."""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import msgspec

from handoffs.core.credentials import in_arguments, in_settings
from handoffs.core.errors import UsageError
from handoffs.mcp.jsonc import Document

# A server gets these and its entry's `env`, and so never our other credentials.
_INHERITED = re.compile(
    r"HOME|LOGNAME|PATH|SHELL|TERM|USER|LANG|LC_\w+|TZ|TMPDIR"
    r"|(WAYLAND_)?DISPLAY|XAUTHORITY|XDG_[A-Z]+_(HOME|DIR)"
    r"|(LOCAL)?APPDATA|COMSPEC|HOME(DRIVE|PATH)|PATHEXT|PROCESSOR_ARCHITECTURE|PROGRAMDATA"
    r"|PROGRAMFILES(\(X86\))?|SYSTEM(DRIVE|ROOT)|TEMP|USER(NAME|PROFILE)|WINDIR"
)
_VARIABLE = re.compile(
    r"\$\$\{|\$\{(?:env:)?([^{}:]+(?::[^{}-][^{}]*)?)(?::-([^{}]*(?:\{[^{}]*\}[^{}]*)?))?\}"
)
_NOT_TEXT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # no process can be given these


class Entry(msgspec.Struct, frozen=True):
    """Two are equal when they start the same server."""

    command: str
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = ""

    def __repr__(self) -> str:  # arguments and variables may hold credentials
        return f"<entry {self.command}>"

    @classmethod
    def of(cls, name: str, given: Any, file: Path | None = None) -> Self:
        """In a `file`, variables are filled in and `cwd` starts from its folder."""
        what = f"The entry of the MCP server {name}"
        if not isinstance(given, Mapping) or not given.get("command"):
            remote = isinstance(given, Mapping) and "url" in given
            raise UsageError(
                f"{what} has no `command`. "
                + ("Only stdio servers can be tools: leave it out." if remote else "Add one.")
            )
        args, env = given.get("args") or (), given.get("env") or {}
        if not isinstance(args, list | tuple) or not isinstance(env, Mapping):
            raise UsageError(f"{what} is malformed. Give `args` as a list and `env` as a mapping.")

        def text(value: Any) -> str:
            if isinstance(value, bool):
                return str(value).lower()
            if hasattr(value, "get_secret_value"):
                value = value.get_secret_value()
            if not isinstance(value, str | int | float | os.PathLike) or _NOT_TEXT.search(
                str(value)
            ):
                raise UsageError(f"{what} holds a {type(value).__name__} that is not plain text.")
            return filled(str(value), what) if file else str(value)

        if any(not key or "=" in str(key) or _NOT_TEXT.search(str(key)) for key in env):
            raise UsageError(f'{what} has a bad name in `env`. Give each as "NAME": "value".')
        folder = os.path.expanduser(text(given.get("cwd") or "."))
        return cls(
            os.path.expanduser(text(given["command"])),
            tuple(map(text, args)),
            {str(key): text(value) for key, value in env.items()},
            os.path.abspath(file.parent / folder if file and given.get("cwd") else folder),
        )

    @property
    def environment(self) -> dict[str, str]:
        return {key: it for key, it in os.environ.items() if _INHERITED.fullmatch(key)} | self.env

    @property
    def credentials(self) -> list[str]:
        return [*in_settings(self.env.items()), *in_arguments(self.args)]


class TokenCommand(msgspec.Struct, frozen=True):
    """A command that prints a token, which is good for `lifetime` seconds unless it says."""

    entry: Entry
    lifetime: float = 3600.0


class RemoteEntry(msgspec.Struct, frozen=True):
    """A server that is reached over Streamable HTTP."""

    url: str
    headers: dict[str, str] = {}
    token: str | TokenCommand | None = None

    def __repr__(self) -> str:  # any part may hold a credential
        return "<remote entry>"

    @property
    def is_loopback(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"


def filled(text: str, what: str) -> str:
    """`text` with its variables taken from the environment. `$${` stands for a plain `${`."""

    def value(found: re.Match[str]) -> str:
        name, default = found.groups()
        if name is None:
            return "${"
        if _NOT_TEXT.search(name) or (name not in os.environ and default is None):
            raise UsageError(f"{what} uses {found[0]}, which is not set. Set it, or write it out.")
        return os.environ.get(name) or filled(default or "", what)

    return _VARIABLE.sub(value, text)


def listed(config: Mapping[str, Any] | Path) -> dict[str, Any]:
    """The entries that are not disabled, by name and not yet checked."""
    found: Any = Document.read(config).value if isinstance(config, Path) else config
    if isinstance(found, Mapping):
        found = found.get("mcpServers", found.get("servers", found))
    if not isinstance(found, Mapping) or not found or isinstance(found.get("command"), str):
        raise UsageError('No servers are listed. Give {"mcpServers": {NAME: {"command": ...}}}.')
    return {name: entry for name, entry in found.items() if not is_disabled(entry)}


def is_disabled(entry: Any) -> bool:
    return isinstance(entry, Mapping) and (
        bool(entry.get("disabled")) or entry.get("enabled") is False
    )
