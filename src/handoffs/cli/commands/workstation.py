"""The commands that look after a bridge in the background. Their docstrings are the help pages."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
from cyclopts import Parameter

from handoffs.bridge import control
from handoffs.bridge.home import Home
from handoffs.cli.drawing.screen import Line, Span, paragraph
from handoffs.cli.drawing.wording import labelled, table
from handoffs.cli.session import COMPLETED, NOT_COMPLETED, Session
from handoffs.core.errors import UsageError
from handoffs.runtime.owners import Processes

if TYPE_CHECKING:
    from handoffs.bridge.doctor import Finding

Json = Annotated[bool, Parameter(help="Print one JSON document on stdout.")]

_POLL_S = 0.05
_HEALTH_STYLES = {"ok": "green", "failing": "red", "unknown": "dim"}


def start(*, json: Json = False) -> None:
    """Start the bridge in the background, unless it is running."""
    from handoffs.bridge import daemon

    daemon.start(home := Home())
    _report(asyncio.run(control.order(home, "status")), json)


async def stop() -> None:
    """Let the calls in flight finish, then stop the bridge and its servers."""
    session, home = Session(), Home()
    if found := control.address(home):
        await control.order(home, "stop")
        while not Processes().is_dead(found.process):
            await asyncio.sleep(_POLL_S)
    session.out.say("The bridge has stopped." if found else "The bridge was not running.")


async def status(*, json: Json = False) -> int:
    """Show the bridge, and each server's health and clients. Exits with 1 if it is not running."""
    if found := await control.status(Home()):
        _report(found, json)
        return COMPLETED
    session = Session(json=json)
    session.report(None, lambda: [session.hint("Not running. To start it", "bridge", "start")])
    return NOT_COMPLETED


async def reload(*, json: Json = False) -> None:
    """Read the configuration again now. Saving the file does the same."""
    _report(await control.order(Home(), "reload"), json, "Changed")


async def recycle(server: str | None = None, /, *, json: Json = False) -> None:
    """Let a server's calls finish, then end its processes. The next call starts a new one.

    Parameters
    ----------
    server
        Without this: all of them.
    """
    _report(await control.recycle(Home(), server), json, "Recycled")


def _report(found: control.Status, json: bool, deed: str = "") -> None:
    def lines() -> Iterator[Line]:
        if deed:
            yield Line(f"{deed}: {', '.join(found.changed) or 'no server'}")
        yield Line("Running at ", (found.url, "cyan"), f" as process {found.pid}")
        yield labelled("config", found.config or "none: it serves one command")
        yield labelled("ledger", found.ledger)
        if found.problem:
            yield labelled("problem", (found.problem, "red"))
        yield Line()
        header = ("SERVER", "HEALTH", "PROCESSES", "IN FLIGHT", "ANSWERS", "FAILURES", "CLIENTS")
        rows: list[tuple[Span, ...]] = [
            (
                each.name,
                (each.health, _HEALTH_STYLES[each.health]),
                *map(str, (len(each.processes), each.in_flight, each.answers, each.failures)),
                ", ".join(each.clients),
            )
            for each in found.servers
        ]
        yield from table(header, rows)
        for each in found.servers:
            if each.health == "failing":
                yield paragraph((f"{each.name}: ", "red"), each.last_failure)

    Session(json=json).report(msgspec.to_builtins(found), lines)


def logs(
    server: str | None = None,
    /,
    *,
    lines: Annotated[int, Parameter(name=["--lines", "-n"], metavar="N")] = 100,
    follow: Annotated[bool, Parameter(name=["--follow", "-f"])] = False,
) -> None:
    """Show the bridge's log, with what its servers have printed.

    Parameters
    ----------
    server
        Only this server's lines.
    lines
        How many of the latest. Without this: 100.
    follow
        Go on showing new ones, until Ctrl-C.
    """
    file, session = Home().log, Session()
    if not file.exists():
        raise UsageError("There is no log yet. Start the bridge with `handoffs bridge start`.")

    def show(data: bytes, latest: int | None = None) -> bool:
        rows = data.decode(errors="replace").splitlines()
        rows = [row for row in rows if not server or row.split(" ")[2:3] == [f"{server}:"]]
        session.out.show(map(Line, rows if latest is None else rows[max(0, len(rows) - latest) :]))
        return bool(rows)

    older, seen = file.with_name(f"{file.name}.1"), file.read_bytes()
    if not show((older.read_bytes() if older.exists() else b"") + seen, lines) and server:
        session.err.say(f"Nothing from {server!r} yet. `handoffs bridge status` lists the servers.")
    position = len(seen)
    while follow:
        time.sleep(4 * _POLL_S)
        with file.open("ab+") as log:  # which is there even in the middle of a rotation
            log.seek(position if position <= log.tell() else 0)
            show(log.read())
            position = log.tell()


async def doctor(
    *, config: Annotated[Path | None, Parameter(metavar="FILE")] = None, json: Json = False
) -> int:
    """Try the configuration, the port and each server, and say how to fix what fails.

    Parameters
    ----------
    config
        Without this: the bridge's own bridge.json.
    """
    from handoffs.bridge.doctor import examine

    home = Home()
    findings = await examine(home, (config or home.config).absolute())
    Session(json=json).report(msgspec.to_builtins(findings), lambda: _finding_lines(findings))
    return NOT_COMPLETED if any(each.fix for each in findings) else COMPLETED


def _finding_lines(findings: list[Finding]) -> Iterator[Line]:
    for each in findings:
        mark = ("✗ ", "red") if each.fix else ("✓ ", "green")
        yield Line(mark, (f"{each.subject}: ", "bold"), each.state, hang="  ")
        if each.fix:
            yield paragraph(("Fix: ", "yellow"), each.fix, indent=2)


def autostart(*, remove: bool = False, dry_run: bool = False) -> None:
    """Have the system start the bridge at each login.

    Parameters
    ----------
    remove
        Undo that.
    dry_run
        Show the file that it would write, and change nothing.
    """
    from handoffs.bridge.autostart import service

    found, screen = service(Home()), Session().out
    if dry_run:
        screen.say(f"It would {'remove' if remove else 'write'} {found.file}:")
        screen.write(found.content.decode("utf-16" if b"\0" in found.content else "utf-8"))
    elif remove:
        found.unregister()
        screen.say("The bridge no longer starts at login.")
    else:
        found.register()
        screen.say(f"The bridge starts at each login, by {found.file}.")
