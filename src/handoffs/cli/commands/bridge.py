"""`handoffs bridge serve` and `token`. Their docstrings are the help pages."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import App, Group, Parameter

from handoffs.cli.commands import connecting, wiring, workstation
from handoffs.cli.drawing.screen import Line, safe, standard_screens
from handoffs.core.errors import UsageError

LOG_BYTES = 5 * 2**20


def serve(
    *command: str,
    config: Annotated[Path | None, Parameter(metavar="FILE")] = None,
    port: Annotated[int | None, Parameter(metavar="N")] = None,
    host: Annotated[str, Parameter(metavar="ADDRESS")] = "127.0.0.1",
    no_auth: bool = False,
    ledger: Annotated[str | None, Parameter(metavar="PATH")] = None,
    quiet: bool = False,
) -> int:
    """Serve MCP servers over HTTP, until Ctrl-C.

    Parameters
    ----------
    command
        After `--`: one stdio server, which is served at /mcp.
    config
        Servers, which are served at /NAME/mcp. Without this: the bridge's own bridge.json.
    port
        Without this: the configuration's port, or 7717. With 0, any free one.
    host
        The address to listen on. Without this: 127.0.0.1.
    no_auth
        Ask for no token, so that any program on this machine can call the tools.
    ledger
        Where writes are recorded. Without this: HANDOFFS_LEDGER, or else the bridge's own.
    quiet
        Write the log only to its file.
    """
    from handoffs.bridge.home import Home
    from handoffs.bridge.serving import Plan, Serving
    from handoffs.cli.interrupts import until_interrupted

    if command and config:
        raise UsageError("Give either --config FILE or -- COMMAND, not both.")
    home, (_, screen) = Home(), standard_screens()
    file = None if command else (config or home.config).absolute()
    plan = Plan(file=file, command=command, host=host, port=port, auth=not no_auth, ledger=ledger)
    serving = Serving(plan, home)
    home.made(home.logs)
    _log_to(home.log, quiet)

    def on_ready(urls: list[str]) -> None:
        logging.getLogger("handoffs.bridge").info("Listening at %s", serving.url)
        screen.show(Line("  ", (url, "cyan")) for url in urls)
        if not no_auth:
            screen.say("Each host needs a token: ", ("handoffs bridge token HOST", "cyan"))

    async def work() -> int:
        await serving.run(on_ready)
        return 0

    until_interrupted(work(), lambda: None, fast=True)
    return 0


def token(host: str, /) -> None:
    """Print a host's token, which is made if it has none. It can call tools, and nothing else.

    Parameters
    ----------
    host
        Any name. Hosts with different names never see each other's results.
    """
    from handoffs.bridge.home import ADMIN, Home

    if host.lower() == ADMIN:
        raise UsageError(f"The name {ADMIN} is the bridge's own. Choose another.")
    print(Home().token(host))


class _AsText(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        record.source = record.name.removeprefix("handoffs.").removeprefix("bridge.")
        return safe(super().formatMessage(record))


def _log_to(file: Path, quiet: bool) -> None:
    from logging.handlers import RotatingFileHandler

    logger = logging.getLogger("handoffs")
    logger.setLevel(logging.INFO)
    kept = RotatingFileHandler(file, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8")
    handlers: list[logging.Handler] = [kept] if quiet else [kept, logging.StreamHandler(sys.stderr)]
    for handler in handlers:
        handler.setFormatter(_AsText("%(asctime)s %(source)s: %(message)s", "%Y-%m-%d %H:%M:%S"))
        logger.addHandler(handler)


commands = App(
    name="bridge",
    help="Keep MCP servers running, with at-most-once tool calls.",
    group=Group("Serve", sort_key=0.5),  # after "Run"
    group_commands=Group("Commands"),
)
_IN_ORDER: list[Callable[..., object]] = [
    wiring.wire,
    wiring.unwire,
    workstation.start,
    workstation.stop,
    workstation.status,
    workstation.logs,
    workstation.reload,
    workstation.recycle,
    workstation.doctor,
    workstation.autostart,
    serve,
    connecting.connect,
    token,
]
for order, function in enumerate(_IN_ORDER):
    commands.command(function, sort_key=order)
