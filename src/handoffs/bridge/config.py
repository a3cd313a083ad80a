"""From the bridge's file to its `Settings`. A file with any fault is refused whole."""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

import msgspec

from handoffs.bridge.home import NAME
from handoffs.bridge.settings import (
    DEFAULT_PORT,
    GateSettings,
    ReadBackSettings,
    Seconds,
    ServerOptions,
    ServerSettings,
    Settings,
    ToolSettings,
)
from handoffs.core.credentials import is_credential_name
from handoffs.core.errors import UsageError
from handoffs.mcp.entries import Entry, RemoteEntry, TokenCommand, filled, is_disabled
from handoffs.mcp.jsonc import Document, Keys

VERSION = 1

# What people write in place of a comment, where a host allows none.
REMARKS = ("//", "$comment", "_comment", "comment", "note", "notes", "remarks", "description")
# Hosts' own keys, which say nothing about what a server may do or how it starts.
_HARMLESS = (
    *("type", "transport", "transportType", "disabled", "enabled", "name", "icon", "version"),
    *("gallery", "source", "dev", "timeout", "trust", "autoApprove", "alwaysAllow", "alwaysLoad"),
)
_LISTS = ("mcpServers", "servers")
_TOP = ("version", "port", "gates", *_LISTS)
_LOCAL = ("command", "args", "env", "cwd")
_URLS = ("url", "httpUrl", "serverUrl")
_REMOTE = (*_URLS, "headers", "token")
_OPTIONS = ServerOptions.__struct_fields__
_HIDE = 'Hide tools with "tools": {NAME: {"hidden": true}}, where "*" stands for all others.'
_ADVICE = {
    **{
        setting: f'It is a setting of a tool: "tools": {{NAME or "*": {{"{setting}": ...}}}}.'
        for setting in ToolSettings.__struct_fields__
    },
    **dict.fromkeys(("includeTools", "excludeTools", "disabledTools"), _HIDE),
    "envFile": "Put its variables in `env`.",
}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_TYPE_WORDS = {"str": "text", "int": "whole number", "float": "number", "bool": "true or false"}

_Struct = TypeVar("_Struct", bound=msgspec.Struct)


def load(path: Path) -> Settings:
    """A server's `cwd` starts from the file's folder, wherever the bridge was started."""
    return settings_in(Document.read(path), path)


def settings_in(document: Document, path: Path) -> Settings:
    return _Reader(document, path.absolute()).settings()


class _Reader:
    """Each method takes the keys that lead to its part, so that a fault can name its line."""

    def __init__(self, document: Document, path: Path) -> None:
        self.document, self.path = document, path

    def settings(self) -> Settings:
        top = self.get((), dict)
        if self.get(("version",), Annotated[int, msgspec.Meta(ge=1)], VERSION) > VERSION:
            self.document.refuse(("version",), "This is from a newer handoffs. Upgrade handoffs.")
        # A host's file holds its other settings too, so there only what resembles ours is a slip.
        foreign = [key for key in top if "version" not in top and not _resembles_ours(key)]
        self.only((), _TOP, {"$schema", "inputs", *foreign})
        lists = [key for key in _LISTS if key in top]
        if not lists:
            self.document.refuse((), 'There is no list of servers. Add "mcpServers": {}.')
        if len(lists) > 1:
            self.document.refuse(
                tuple(lists[1:]), 'List the servers once, as {"mcpServers": {NAME: {...}}}.'
            )
        gates = {
            name: self.struct(("gates", name), GateSettings)
            for name in self.get(("gates",), dict, {})
        }
        servers = {
            name: self.server((lists[0], name), gates)
            for name in self.get((lists[0],), dict)
            if self.is_on((lists[0], name))
        }
        port = self.get(("port",), Annotated[int, msgspec.Meta(ge=0, le=65535)], DEFAULT_PORT)
        return Settings(servers, gates, port)

    def is_on(self, at: Keys) -> bool:
        entry = self.get(at, dict)
        for switch in ("disabled", "enabled"):
            self.get((*at, switch), bool, None)
        return not is_disabled(entry)

    def server(self, at: Keys, gates: Collection[str]) -> ServerSettings:
        if not NAME.fullmatch(at[-1]):
            self.document.refuse(
                at,
                f"{at[-1]!r:.60} cannot be part of a URL. Name the server with up to 100 letters, "
                "digits, - . and _, starting with a letter or digit.",
            )
        given = self.get(at, dict)
        self.only(at, (*_LOCAL, *_REMOTE, *_OPTIONS), _HARMLESS)
        local, remote = ([key for key in keys if given.get(key)] for keys in (_LOCAL, _REMOTE))
        if local and remote:
            self.document.refuse(
                (*at, remote[0]),
                f"`{local[0]}` is for a local server and `{remote[0]}` for a remote one. "
                "Remove one.",
            )
        if not remote and "command" not in local:
            self.document.refuse(at, f"{at[-1]} has no `command` and no `url`. Add one.")
        entry = self.remote(at) if remote else self.local(at)
        options = self.struct(at, ServerOptions, given, tools=self.tools((*at, "tools"), gates))
        return ServerSettings(entry, options)

    def tools(self, at: Keys, gates: Collection[str]) -> dict[str, ToolSettings]:
        given = self.get(at, dict | list, {})
        if given == ["*"]:  # how Copilot CLI says that all are on
            return {}
        if isinstance(given, list):
            self.document.refuse(at, f"`tools` is a list. {_HIDE}")
        tools = {}
        for name in given:
            back = (*at, name, "read_back")
            has_back = self.get(back[:-1], dict).get("read_back") is not None
            read_back = self.struct(back, ReadBackSettings) if has_back else None
            tool = tools[name] = self.struct((*at, name), ToolSettings, read_back=read_back)
            if tool.gate is not None and tool.gate not in gates:
                self.document.refuse(
                    (*at, name, "gate"),
                    f"There is no gate {tool.gate!r:.60}. "
                    + (_suggestion(tool.gate, gates) or "Declare it under `gates`."),
                )
        return tools

    def local(self, at: Keys) -> Entry:
        given = self.get(at, dict)
        for key, kind in zip(_LOCAL, (str, list, dict, str), strict=True):
            self.get((*at, key), kind, None)
        # A part at a time at first, to find the line of a fault.
        parts = [((key,), {key: given.get(key)}) for key in ("command", "args", "cwd")]
        variables = (given.get("env") or {}).items()
        for keys, part in parts + [(("env", key), {"env": {key: it}}) for key, it in variables]:
            with self.blaming((*at, *keys)):
                Entry.of(at[1], {"command": "-"} | part, self.path)
        return Entry.of(at[1], given | {"cwd": given.get("cwd") or "."}, self.path)

    def remote(self, at: Keys) -> RemoteEntry:
        given = self.get(at, dict)
        for key in ("type", "transport", "transportType"):
            if given.get(key) in ("sse", "ws"):
                self.document.refuse(
                    (*at, key), "The bridge speaks only Streamable HTTP. Give that address instead."
                )
        where = (*at, next((key for key in _URLS if key in given), "url"))
        headers = {}
        for name in self.get((*at, "headers"), dict, {}):
            if not _HEADER_NAME.fullmatch(name):
                self.document.refuse(
                    (*at, "headers", name), 'This cannot name a header. Give "Name": "value".'
                )
            headers[name] = self.line((*at, "headers", name))
        entry = RemoteEntry(self.line(where), headers, self.token((*at, "token")))
        if entry.token and "authorization" in map(str.lower, headers):
            self.document.refuse(
                (*at, "token"), "`token` would replace the Authorization header. Remove one."
            )
        with self.blaming(where):
            _check_address(entry)
        return entry

    def token(self, at: Keys) -> str | TokenCommand | None:
        given = self.get(at, str | dict, None)
        if given is None:
            return None
        if isinstance(given, str):
            token = self.line(at)
        elif "command" in given:
            self.only(at, (*_LOCAL, "lifetime"))
            lifetime = self.get((*at, "lifetime"), Seconds, None)
            entry = self.local(at)
            return TokenCommand(entry, lifetime) if lifetime else TokenCommand(entry)
        else:
            self.only(at, ("env", "command"))
            name = self.get((*at, "env"), str)
            if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", name):  # it may be the token itself
                self.document.refuse(at, "`env` is not the name of a variable. Give its name.")
            token = self.line(at, f"${{{name}}}")
        if not token:
            self.document.refuse(at, "The token is empty. Give one, or remove `token`.")
        return token

    def line(self, at: Keys, given: str | None = None) -> str:
        """Text that goes into an HTTP request, with its variables filled in."""
        written = given or str(self.get(at, str | int))
        with self.blaming(at):
            text = filled(written, f"`{at[-1]}`").strip()
        if not text.isprintable():
            self.document.refuse(at, f"`{at[-1]}` holds a control character. Remove it.")
        return text

    def struct(
        self, at: Keys, kind: type[_Struct], others: Collection[str] = (), **made: Any
    ) -> _Struct:
        self.only(at, kind.__struct_fields__, others)
        given = self.get(at, dict)
        for field in msgspec.structs.fields(kind):
            if field.name not in made and (field.required or field.name in given):
                made[field.name] = self.get((*at, field.name), field.type)
        return kind(**made)

    def get(self, at: Keys, kind: Any, default: Any = ...) -> Any:
        holder, name = {"": self.document.value}, at[-1] if at else ""
        for key in ("", *at)[:-1]:
            holder = holder[key]
        if holder.get(name) is None and default is not ...:
            return default
        if name not in holder:
            self.document.refuse(at, f"`{name}` is missing. Add it.")
        value = holder[name]
        is_whole = isinstance(value, float) and value.is_integer()  # in JSON, 1.0 is 1
        try:
            return msgspec.convert(int(value) if is_whole else value, kind)
        except (msgspec.ValidationError, UnicodeError) as error:
            cause = re.sub(r"\b(str|int|float|bool)\b", lambda it: _TYPE_WORDS[it[0]], str(error))
            what = f"`{name:.60}`" if at else "The file"
            self.document.refuse(at, f"{what} is wrong. {cause.replace('`', '')}. Correct it.")

    def only(self, at: Keys, known: Collection[str], ignored: Collection[str] = ()) -> None:
        for key in self.get(at, dict):
            if key not in known and key not in ignored and key not in REMARKS:
                advice = _ADVICE.get(key) or _suggestion(key, known) or f"Use: {', '.join(known)}."
                self.document.refuse((*at, key), f"There is no setting {key!r:.40} here. {advice}")

    @contextlib.contextmanager
    def blaming(self, at: Keys) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            self.document.refuse(at, str(error))


def _suggestion(word: str, known: Collection[str]) -> str:
    by_case = {each.lower(): each for each in known}
    close = difflib.get_close_matches(word[:100].lower(), by_case, 1, 0.7)
    return f"Did you mean {by_case[close[0]]!r}?" if close else ""


def _resembles_ours(key: str) -> bool:
    return key in _OPTIONS or key in _ADVICE or bool(_suggestion(key, _TOP))


def has_credential(entry: RemoteEntry) -> bool:
    url = urlsplit(entry.url)
    names = [*entry.headers, *(name for name, _ in parse_qsl(url.query))]
    return bool(entry.token or url.username or url.password) or any(map(is_credential_name, names))


def _check_address(entry: RemoteEntry) -> None:
    try:
        url = urlsplit(entry.url)
        is_whole = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_whole = False
    if not is_whole:
        raise UsageError("`url` is not an address. Give one such as https://example.com/mcp.")
    if url.scheme == "http" and has_credential(entry) and not entry.is_loopback:
        raise UsageError("A credential would cross the network unencrypted. Use https.")
