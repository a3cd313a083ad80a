"""From a host's entry to an entry of the bridge's that starts the same server.

The bridge has neither the host's working directory nor its environment, so whatever an entry
takes from them is written out here. Where that cannot be done, the entry is left alone.
"""

from __future__ import annotations

import dataclasses
import io
import itertools
import os
import re
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dotenv
import msgspec

from handoffs.bridge import config
from handoffs.bridge.wiring.edits import literal
from handoffs.bridge.wiring.hosts import Host
from handoffs.core.errors import UsageError
from handoffs.mcp.connection import DEFAULT_STARTUP_S
from handoffs.mcp.entries import RemoteEntry, is_disabled
from handoffs.mcp.jsonc import Document

LAUNCH = ("command", "args", "env", "cwd", "url", "headers", "token")
# The host keeps its own clock. The bridge's default would cut off calls that work today.
CALL_TIMEOUT_S = 600

_NEEDS_FOLDER = "it depends on the folder that the host is working in"
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9_]+")
_STAY = ("name", "timeout", "enabled", "disabled", "autoApprove", "alwaysAllow", *config.REMARKS)
_TRANSPORTS = (None, "stdio", "local", "http", "streamable-http")
_RUNTIMES = ("node", "python3", "docker", "git")  # what servers commonly start in their turn
_NETWORK = re.compile(
    r"(?i:(https?|all|no)_proxy)|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE|SSL_CERT_(FILE|DIR)"
)
_RELATIVE = re.compile(
    r"""(?:^|[\s=,"']) \.\.? (?:$|[/\\:\s,"'])
      | ^(?:[\w-]+=)? \.?\w[\w./\\-]{0,300} \.(?:[cm]?[jt]s|py|sh|jar|json|ya?ml|toml|db|sqlite3?)$
      | ^(?:[\w-]+=)? \.env\b | \$[({]?(?:PWD|pwd|CLAUDE_PROJECT_DIR)\b | from-cwd""",
    re.VERBOSE,
)
_PROJECT_RUNNERS = ("npm", "pnpm", "yarn", "bun", "uv", "poetry", "cargo", "go")
_FOLDER_OPTIONS = ("--directory", "--prefix", "--cwd", "-C")


class LeftAlone(Exception):
    """Its message says why, and holds no value from the entry."""


@dataclasses.dataclass(frozen=True)
class Carried:
    entry: dict[str, Any]
    copied: list[str]  # the variables and files whose present values it holds
    is_moved: bool  # it starts in the home folder, and no longer where the host is working


class _Given(msgspec.Struct):
    type: str | None = None
    command: str = ""
    args: list[str | int | float] = []
    env: dict[str, str | int | float | bool | None] = {}
    env_file: str = msgspec.field(default="", name="envFile")
    env_vars: list[str] = []
    cwd: str = ""
    url: str = ""
    http_url: str = msgspec.field(default="", name="httpUrl")
    headers: dict[str, str] = {}
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str = ""
    timeout: float = 0  # milliseconds
    tool_timeout_sec: float = 0
    startup_timeout_sec: float = 0
    startup_timeout_ms: float = 0


def carried(host: Host, entry: Any, project: Path | None) -> Carried:
    if not isinstance(entry, dict):
        raise LeftAlone("it is not an entry")
    if is_disabled(entry):
        raise LeftAlone("it is disabled")
    for key, value in entry.items():
        if key not in (*host.launch, *host.stay, *_STAY) and value not in (None, False, ""):
            raise LeftAlone(f"the bridge cannot carry over its `{key:.40}`")
    try:
        given = msgspec.convert({key: it for key, it in entry.items() if it is not None}, _Given)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise LeftAlone(f"it is malformed ({error})") from None
    if given.type not in _TRANSPORTS:
        raise LeftAlone("its `type` is neither stdio nor http")
    if bool(given.command) == bool(given.url or given.http_url):
        raise LeftAlone("it needs either a `command` or a `url`")

    carrier = _Carrier(host, given, project)
    ours = carrier.local() if given.command else carrier.remote()
    timeout = max(CALL_TIMEOUT_S, given.timeout / 1000, given.tool_timeout_sec)
    ours["tools"] = {"*": {"timeout": timeout}}
    startup = given.startup_timeout_sec or given.startup_timeout_ms / 1000
    if startup > DEFAULT_STARTUP_S:
        ours["startup"] = startup
    try:
        document = Document(literal({"mcpServers": {"it": ours}}))
        loaded = config.settings_in(document, Path()).servers["it"].entry
    except UsageError as error:
        raise LeftAlone(f"the bridge would refuse it. {str(error).split(': ', 1)[1]}") from None
    if isinstance(loaded, RemoteEntry):
        if urlsplit(loaded.url).path.rstrip("/").endswith("/sse"):
            raise LeftAlone("its address is for SSE, and the bridge speaks Streamable HTTP")
        if not config.has_credential(loaded):
            raise LeftAlone("it has no credential, so the host may sign in to it with OAuth")
    is_moved = bool(given.command) and not (project or given.cwd)
    return Carried(ours, list(dict.fromkeys(carrier.copied)), is_moved)


class _Carrier:
    def __init__(self, host: Host, given: _Given, project: Path | None) -> None:
        self.host, self.given, self.project = host, given, project
        self.copied: list[str] = []

    def remote(self) -> dict[str, Any]:
        given = self.given
        headers = {key: self.text(it) for key, it in (given.headers | given.http_headers).items()}
        headers |= {key: self.variable(name) for key, name in given.env_http_headers.items()}
        ours = {"url": self.text(given.http_url or given.url), "headers": headers}
        if given.bearer_token_env_var:
            ours["token"] = self.variable(given.bearer_token_env_var)
        return {key: _escaped(it) for key, it in ours.items() if it}

    def local(self) -> dict[str, Any]:
        command, args = self.word(self.given.command), list(map(self.word, self.given.args))
        cwd = self.path(self.given.cwd) if self.given.cwd else self.project
        if cwd and not os.path.isdir(cwd):
            raise LeftAlone("its folder does not exist")
        env = self.environment(args)
        if not cwd and _is_relative(command, args, env):
            raise LeftAlone(_NEEDS_FOLDER)
        cwd = cwd or Path.home()
        search = env.get("PATH", os.environ.get("PATH", ""))
        if not shutil.which(cwd / command if os.path.dirname(command) else command, path=search):
            raise LeftAlone("its command is not found")
        if os.path.dirname(command) and not os.path.isabs(command):
            command = os.path.normpath(cwd / command)
        ours: dict[str, Any] = _escaped(
            {"command": command, "args": args, "env": env, "cwd": str(cwd)}
        )
        ours["env"].setdefault("PATH", _search_path(command))
        return ours

    def environment(self, args: list[str]) -> dict[str, str]:
        given = self.given
        env = {name: self.variable(name) for name in given.env_vars}
        if given.env_file:
            env |= self.env_file()
        env |= {key: self.text(it) for key, it in given.env.items() if it is not None}
        if self.project and self.host.project_variable:
            env.setdefault(self.host.project_variable, str(self.project))
        if self.host.passes_environment:
            # As in `docker run -e NAME` and `sh -c "... $NAME"`.
            named = [it for option, it in itertools.pairwise(args) if option in ("-e", "--env")]
            named += re.findall(r"\$\{?(\w+)", " ".join(args))
            for name in named + sorted(filter(_NETWORK.fullmatch, os.environ)):
                is_wanted = _NETWORK.fullmatch(name) or _VARIABLE_NAME.fullmatch(name)
                if is_wanted and name not in (*env, *given.env, "HOME", "PATH", "PWD"):
                    env[name] = self.variable(name)
        return {key: it for key, it in env.items() if given.env.get(key, "") is not None}

    def env_file(self) -> dict[str, str]:
        path = self.path(self.given.env_file)
        try:
            text = path.read_text("utf-8-sig")
        except (OSError, ValueError):
            raise LeftAlone("its `envFile` cannot be read") from None
        self.copied.append(str(path))
        found = dotenv.dotenv_values(stream=io.StringIO(text), interpolate=False)
        return {key: it for key, it in found.items() if it is not None}

    def path(self, written: str) -> Path:
        path = os.path.expanduser(self.text(written))
        if not (self.project or os.path.isabs(path)):
            raise LeftAlone(_NEEDS_FOLDER)
        return Path(os.path.normpath(os.path.join(self.project or "", path)))

    def word(self, written: object) -> str:
        text = self.text(written)
        is_under_home = self.host.expands_home and re.match(r"~($|[/\\])", text)
        return os.path.expanduser(text) if is_under_home else text

    def text(self, written: object) -> str:
        text = written if isinstance(written, str) else literal(written)
        if "\0" in text:
            raise LeftAlone("it holds something that is not text")
        return re.sub(self.host.variables, self.filled, text) if self.host.variables else text

    def filled(self, found: re.Match[str]) -> str:
        parts = found.groupdict()
        own, name = parts.get("own"), parts.get("name") or parts.get("bare")
        if own in self.given.env:
            return found[0]  # for the server to fill in, as mcp-remote does
        if not name or name == "PWD":
            return self.place(own or "workspaceFolder")
        if parts.get("default") is not None and not os.environ.get(name):
            return str(parts["default"])
        is_for_server = name not in os.environ and "env:" not in found[0]
        if is_for_server and found.string in self.given.args and name in self.given.env:
            return found[0]
        return self.variable(name)

    def place(self, name: str) -> str:
        if name in ("workspaceFolder", "workspaceRoot", "workspaceFolderBasename"):
            if not self.project:
                raise LeftAlone(_NEEDS_FOLDER)
            return self.project.name if name.endswith("Basename") else str(self.project)
        if name in ("userHome", "pathSeparator", "/"):
            return str(Path.home()) if name == "userHome" else os.sep
        raise LeftAlone(f"only the host can fill in ${{{name:.60}}}")

    def variable(self, name: str) -> str:
        if name not in os.environ:
            # What follows a $ in a password is not a name to show.
            shown = name if _VARIABLE_NAME.fullmatch(name) else "a variable that it uses"
            raise LeftAlone(f"{shown} is not set here")
        self.copied.append(name)
        return os.environ[name]


def _is_relative(command: str, args: list[str], env: dict[str, str]) -> bool:
    if os.path.dirname(command) and not os.path.isabs(command):
        return True
    words = [word for arg in args for word in arg.split("=", 1)]
    folders = [it for option, it in itertools.pairwise(words) if option in _FOLDER_OPTIONS]
    if folders:  # as in `uv --directory /srv run server.py`
        return not all(map(os.path.isabs, folders))
    runs_project = Path(command).stem in _PROJECT_RUNNERS and args[:1] in (["run"], ["start"])
    if runs_project and not any(map(os.path.isabs, words)):
        return True
    return any(map(_RELATIVE.search, [*args, *env.values()]))


def _search_path(command: str) -> str:
    """A bridge that a desktop starts lacks the folders that a shell's profile adds."""
    found = {os.path.dirname(shutil.which(each) or "") for each in (command, *_RUNTIMES)}
    folders = (it for it in os.get_exec_path() if os.path.isabs(it) and it.rstrip("/\\") in found)
    # Version managers put links on the PATH that last only as long as one shell.
    return os.pathsep.join(
        [*dict.fromkeys(map(_escaped, map(os.path.realpath, folders))), "${PATH}"]
    )


def _escaped(value: Any) -> Any:
    """So that the bridge takes each `${` as it is."""
    if isinstance(value, dict):
        return {key: _escaped(it) for key, it in value.items()}
    return list(map(_escaped, value)) if isinstance(value, list) else value.replace("${", "$${")
