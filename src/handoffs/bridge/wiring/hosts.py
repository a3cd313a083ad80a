"""Where each host lists its servers, and how it reads an entry."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from handoffs.core.errors import UsageError
from handoffs.mcp.jsonc import Keys

# A match has the `name` of an environment variable, or else is an editor's `own` variable.
_EDITOR = r"\$\{(?:env:(?P<name>\w+)|(?P<own>[^{}]+))\}"
_BRACED = r"\$\{(?P<name>\w+)(?::-(?P<default>[^{}]*))?\}"
_SHELL = rf"{_BRACED}|\$(?P<bare>\w+)"

_LAUNCH = ("type", "command", "args", "env", "url", "headers")


@dataclasses.dataclass(frozen=True)
class Host:
    name: str
    files: tuple[str, ...]  # globs under `folder`
    project_files: tuple[str, ...] = ()
    folder: str = "~"  # "" is where this system keeps applications' settings
    moved_by: str = ""  # the variable that names another folder
    servers: str = "mcpServers"
    projects: str = ""  # the key under which the same file has a list for each project
    launch: tuple[str, ...] = _LAUNCH  # the keys of an entry that move to the bridge
    stay: tuple[str, ...] = ()  # those that the host acts on itself
    variables: str = ""
    expands_home: bool = False  # in arguments
    passes_environment: bool = True
    project_variable: str = ""  # tells a server its project's folder

    def own_files(self) -> list[Path]:
        folder = Path(os.environ.get(self.moved_by) or self.folder or _applications()).expanduser()
        return [path for pattern in self.files for path in sorted(folder.glob(pattern))]

    def files_in(self, project: Path) -> list[Path]:
        return [project / name for name in self.project_files if (project / name).is_file()]

    def entries(self, value: Any, project: Path | None) -> Iterator[tuple[Keys, Any, Path | None]]:
        """The entries in a file, each with its keys and the project that it belongs to."""
        for name, entry in _members(value, self.servers).items():
            yield (self.servers, name), entry, project
        for folder, settings in _members(value, self.projects).items() if self.projects else ():
            for name, entry in _members(settings, self.servers).items():
                yield (self.projects, folder, self.servers, name), entry, Path(folder)


_ROWS = (
    Host(
        "vscode",
        tuple(
            f"{edition}/User/{profile}mcp.json"
            for edition in ("Code", "Code - Insiders")
            for profile in ("", "profiles/*/")
        ),
        (".vscode/mcp.json",),
        folder="",
        servers="servers",
        launch=(*_LAUNCH, "cwd", "envFile"),
        stay=("gallery", "version"),
        variables=_EDITOR,
        expands_home=True,
    ),
    Host(
        "cursor",
        (".cursor/mcp.json",),
        (".cursor/mcp.json",),
        launch=(*_LAUNCH, "envFile"),
        variables=_EDITOR,
    ),
    Host(
        "claude-desktop",
        (
            "Claude/claude_desktop_config.json",
            "../Local/Packages/Claude_*/LocalCache/Roaming/Claude/claude_desktop_config.json",
        ),
        folder="",
        launch=("type", "command", "args", "env"),
        passes_environment=False,
    ),
    Host(
        "claude-code",
        (".claude.json",),
        (".mcp.json",),
        moved_by="CLAUDE_CONFIG_DIR",
        projects="projects",
        stay=("alwaysLoad",),
        variables=_BRACED,
        project_variable="CLAUDE_PROJECT_DIR",
    ),
    Host(
        "copilot-cli",
        ("mcp-config.json",),
        (".mcp.json", ".github/mcp.json"),
        folder="~/.copilot",
        moved_by="COPILOT_HOME",
        launch=(*_LAUNCH, "cwd"),
        stay=("tools", "filterMapping"),
        variables=_SHELL,
        passes_environment=False,
    ),
    Host(
        "codex",
        ("config.toml",),
        (".codex/config.toml",),
        folder="~/.codex",
        moved_by="CODEX_HOME",
        servers="mcp_servers",
        launch=(
            *("command", "args", "env", "env_vars", "cwd"),
            *("url", "http_headers", "env_http_headers", "bearer_token_env_var"),
        ),
        stay=(
            *("required", "startup_timeout_sec", "startup_timeout_ms", "tool_timeout_sec"),
            *("tools", "enabled_tools", "disabled_tools", "default_tools_approval_mode"),
            "supports_parallel_tool_calls",
        ),
        passes_environment=False,
    ),
    Host(
        "gemini",
        (".gemini/settings.json",),
        (".gemini/settings.json",),
        moved_by="GEMINI_CLI_HOME",
        launch=(*_LAUNCH, "cwd", "httpUrl"),
        stay=("trust", "includeTools", "excludeTools"),
        variables=_SHELL,
    ),
)
HOSTS = {host.name: host for host in _ROWS}


def named(names: Iterable[str]) -> list[Host]:
    """Those hosts, or all if none is named."""
    for name in names:
        if name not in HOSTS:
            raise UsageError(f"There is no host {name!r}. Use one of: {', '.join(HOSTS)}.")
    return [HOSTS[name] for name in dict.fromkeys(names or HOSTS)]


def _applications() -> str:
    """As Electron has it, which unlike platformdirs ignores XDG_CONFIG_HOME on macOS."""
    if sys.platform == "darwin":
        return "~/Library/Application Support"
    if sys.platform == "win32":
        return os.environ.get("APPDATA") or "~/AppData/Roaming"
    return os.environ.get("XDG_CONFIG_HOME") or "~/.config"


def _members(holder: Any, key: str) -> dict[str, Any]:
    found = holder.get(key) if isinstance(holder, dict) else None
    return found if isinstance(found, dict) else {}
