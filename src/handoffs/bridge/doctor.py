"""Finding what keeps a bridge from working, by trying each part. No tool is called."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shutil
import socket
from pathlib import Path

import msgspec
import psutil

from handoffs.bridge import config, control
from handoffs.bridge.catalog import DEFAULT_TIMEOUT_S, policy_of, tools_of
from handoffs.bridge.home import Home
from handoffs.bridge.launcher import COLD_STARTS, connector
from handoffs.bridge.settings import ServerSettings, Settings
from handoffs.core.errors import HandoffsError, UsageError
from handoffs.core.secrets import Secrets
from handoffs.mcp.client import list_tools
from handoffs.mcp.connection import Handler
from handoffs.mcp.entries import Entry
from handoffs.mcp.eras import Greeting
from handoffs.mcp.errors import EndedAtStart
from handoffs.runtime.gates.gate import Gate

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".jar", ".sh")
_COMES_WITH = {"npx": "Node.js", "node": "Node.js", "uvx": "uv", "bunx": "Bun"}


class Finding(msgspec.Struct, frozen=True):
    """It is a fault if it has a `fix`."""

    subject: str
    state: str
    fix: str = ""


async def examine(home: Home, file: Path) -> list[Finding]:
    try:
        settings = config.load(file)
    except UsageError as error:
        fix = "Correct the file." if file.exists() else "Make it with `handoffs bridge wire`."
        return [Finding("configuration", str(error), fix)]
    turns = asyncio.Semaphore(COLD_STARTS)

    async def in_turn(name: str) -> Finding:
        async with turns:
            return await _server(name, settings.servers[name], settings)

    servers = await asyncio.gather(*map(in_turn, settings.servers))
    return [Finding("configuration", str(file)), await _port(home, settings.port), *servers]


async def _port(home: Home, port: int) -> Finding:
    try:
        if status := await control.status(home):
            fix = status.problem and "Run `handoffs bridge reload`, or stop and start the bridge."
            return Finding("bridge", f"Running at {status.url}. {status.problem}".strip(), fix)
    except UsageError as error:
        return Finding("bridge", str(error), "End that process, then run `handoffs bridge start`.")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        state = f"The port {port} cannot be used: {_holder_of(port) or error.strerror}."
        return Finding("bridge", state, "Stop that program, or set another `port` in the file.")
    return Finding("bridge", "Not running. A wired host starts it when it is needed.")


def _holder_of(port: int) -> str:
    with contextlib.suppress(psutil.Error):
        for each in psutil.net_connections("tcp"):
            if each.status == psutil.CONN_LISTEN and each.laddr[1:] == (port,) and each.pid:
                return f"{psutil.Process(each.pid).name()} (process {each.pid}) has it"
    return ""


def _missing(name: str, entry: Entry) -> Finding | None:
    if not os.path.isdir(entry.cwd):
        return Finding(name, f"Its folder {entry.cwd} does not exist.", "Correct its `cwd`.")
    is_path = bool(os.path.dirname(entry.command))
    command = os.path.join(entry.cwd, entry.command) if is_path else entry.command
    if shutil.which(command, path=entry.environment.get("PATH")):
        return None
    if os.path.isfile(command) and is_path:
        return Finding(name, f"{command} may not be executed.", "Allow that with `chmod +x`.")
    where = "does not exist" if is_path else "is not on the PATH"
    install = f"Install {_COMES_WITH.get(command, 'it')}, or give its full path as `command`."
    if " " in entry.command:
        install = "Give only the program as `command`, and the rest as `args`."
    return Finding(name, f"Its command {command} {where}.", install)


def _fix_for_crash(entry: Entry) -> str:
    for word in entry.args:
        is_path = word.endswith(_SCRIPTS) or os.path.isabs(word) or word.startswith(("./", "../"))
        if is_path and not os.path.exists(os.path.join(entry.cwd, word)):
            return Secrets(known=entry.credentials).scrub(
                f"Its argument {word} does not exist. Correct its `args`."
            )
    return "Mend what it complains of. Of your variables, it gets only PATH, HOME and its `env`."


async def _server(name: str, server: ServerSettings, settings: Settings) -> Finding:
    entry = server.entry
    if isinstance(entry, Entry) and (finding := _missing(name, entry)):
        return finding
    connection = connector(name, entry)(Handler())
    try:
        await connection.start()
        # Some servers offer a tool only to a client that can answer its questions.
        able: dict[str, object] = {"elicitation": {}, "sampling": {}, "roots": {}}
        await connection.greet(Greeting(capabilities=able), server.options.startup)
    except HandoffsError as error:
        if isinstance(entry, Entry):
            crashed = isinstance(error, EndedAtStart)
            fix = _fix_for_crash(entry) if crashed else "Check that it is a stdio MCP server."
        else:
            fix = "Check its `url` and its `token`. Run a token's command by hand to see it fail."
        return Finding(name, str(error), fix)
    try:
        has_tools = "tools" in connection.welcome.as_legacy(name).get("capabilities", ())
        listed = await list_tools(connection, DEFAULT_TIMEOUT_S) if has_tools else []
        gates = {each: Gate() for each in settings.gates}
        policies = {tool: policy_of(it, gates) for tool, it in server.options.tools.items()}
        tools = [each for each in tools_of(name, policies, listed).values() if not each.is_hidden]
    except UsageError as error:
        return Finding(name, str(error), "Correct its `tools`. Until then every call is refused.")
    except (HandoffsError, TimeoutError) as error:
        return Finding(name, str(error), "See what it printed, with `handoffs bridge logs`.")
    finally:
        await connection.close()
    writes = sum(not each.is_read for each in tools)
    version = connection.welcome.version
    return Finding(name, f"Speaks {version}. Reads: {len(tools) - writes}. Writes: {writes}.")
