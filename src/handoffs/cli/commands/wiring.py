"""`handoffs bridge wire` and `unwire`: show the change, ask, and make it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from handoffs.cli.drawing.screen import Line, paragraph
from handoffs.cli.session import COMPLETED, NOT_COMPLETED, Session
from handoffs.core.errors import UsageError

if TYPE_CHECKING:
    from handoffs.bridge.wiring.plans import Plan

_STYLES = {"change": "bold", "note": "", "fault": "red", "- ": "red", "+ ": "green"}


def wire(
    *hosts: Annotated[str, Parameter(name="HOST")],
    yes: bool = False,
    dry_run: bool = False,
    project: bool = False,
    skip: Annotated[tuple[str, ...], Parameter(metavar="NAME")] = (),
) -> int:
    """Move hosts' servers to the bridge, and point the hosts at it.

    Parameters
    ----------
    hosts
        vscode, cursor, claude-desktop, claude-code, copilot-cli, codex or gemini. Without any: all.
    yes
        Do not ask.
    dry_run
        Only show the change.
    project
        Also change this folder's own files, such as .mcp.json.
    skip
        Leave this server alone. Repeat it for more.
    """
    from handoffs.bridge.home import Home
    from handoffs.bridge.wiring.hosts import named
    from handoffs.bridge.wiring.wiring import Wiring

    plan = Wiring(Home(), named(hosts), Path.cwd() if project else None, skip)
    notes = [
        f"The servers go in {plan.home.config}. Each gets its `env` and basic variables such as "
        "PATH, and nothing else from the host's environment."
    ]
    if any((folder / "CACHEDIR.TAG").exists() for folder in Path(sys.prefix).parents):
        notes.append("Hosts would run this handoffs, which is in a cache. Install it first.")
    return _carry_out(plan, notes, yes, dry_run, "No host's file was found.")


def unwire(
    *hosts: Annotated[str, Parameter(name="HOST")], yes: bool = False, dry_run: bool = False
) -> int:
    """Give hosts their own servers back.

    Parameters
    ----------
    hosts
        Without any: all that are wired.
    yes
        Do not ask.
    dry_run
        Only show the change.
    """
    from handoffs.bridge.home import Home
    from handoffs.bridge.wiring.hosts import named
    from handoffs.bridge.wiring.unwiring import Unwiring

    return _carry_out(Unwiring(Home(), named(hosts)), [], yes, dry_run, "Nothing is wired.")


def _carry_out(plan: Plan, notes: list[str], yes: bool, dry_run: bool, if_empty: str) -> int:
    out = Session().out
    out.show(_lines(plan))
    if not plan.writes:
        out.say("Nothing to change." if plan.items else if_empty)
    else:
        out.show(map(paragraph, notes))
        if dry_run:
            out.say("Nothing was changed.")
        elif yes or _is_confirmed():
            plan.apply()
            out.say(f"Done. Restart each host. Backups are in {plan.backups}.")
        else:
            out.say("Nothing was changed.")
            return NOT_COMPLETED
    faults = [item for items in plan.items.values() for item in items if item.kind == "fault"]
    return NOT_COMPLETED if faults else COMPLETED


def _lines(plan: Plan) -> Iterator[Line]:
    for title, items in plan.items.items():
        yield Line((title, "bold cyan"))
        for item in items:
            yield paragraph((item.text, _STYLES[item.kind]), indent=2)
            for detail in item.details:
                yield paragraph((detail, _STYLES.get(detail[:2], "dim")), indent=4)
        yield Line()


def _is_confirmed() -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("There is no terminal to ask on, so nothing was changed. Add --yes.")
    Session().out.write("Make these changes? [y/N] ", end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")
