"""Continuing a run in the folder where it began, so that its relative paths keep their meaning."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Sequence

from handoffs.cli.loading import split
from handoffs.cli.session import Session
from handoffs.core.errors import UsageError
from handoffs.ledger.location import working_directory
from handoffs.ledger.records import Start
from handoffs.ledger.store import RunRow
from handoffs.ledger.views import View
from handoffs.runtime.drivers import GOES_ON


def is_here(folder: str) -> bool:
    """A run that recorded no folder can go on in any."""
    return not folder or os.path.realpath(folder) == working_directory()


def require(run: str, folder: str) -> None:
    if not os.path.isdir(folder) or not os.access(folder, os.X_OK):
        raise UsageError(
            f"Run {run!r} began in {folder}, which is gone or closed to you. Restore it, or go to "
            "the folder that its relative paths now mean and use `handoffs resume RUN --here`."
        )


def enter(session: Session, row: RunRow, start: Start) -> bool:
    """Go to a run's folder if it has work left. Returns whether that is a move."""
    if row.status not in GOES_ON or is_here(start.cwd):
        return False
    require(row.id, start.cwd)
    session.locate()
    os.chdir(start.cwd)
    os.environ["PWD"] = start.cwd
    session.err.say((f"Working in {start.cwd}, where run {row.id} began", "dim"))
    return True


def absolute(spec: str) -> str:
    """FILE[:FLOW], so that it means the same from any folder."""
    path, name = split(spec)
    return os.path.abspath(os.path.expanduser(path)) + (f":{name}" if name else "")


async def run_in(folder: str, ledger: str, specs: Sequence[str]) -> list[View]:
    """Have another runner continue the runs of one folder: a process has only one at a time."""
    words = ["runner", "--once", "--here", "--json", "--", *specs]
    child = await asyncio.create_subprocess_exec(
        # -P keeps that folder's files from standing in for the modules of the command itself.
        *(sys.executable, "-P", "-m", "handoffs", *words),
        cwd=folder,
        # Every user can read a command line, and a URL may hold a password.
        env={**os.environ, "PWD": folder, "HANDOFFS_LEDGER": ledger},
        stdout=asyncio.subprocess.PIPE,
        start_new_session=True,  # or Ctrl-C would reach it twice, which ends it at once
    )
    try:
        out, _ = await child.communicate()
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            child.terminate()
        await child.communicate()
        raise
    outcomes: list[View] = json.loads(out or b"[]")
    return outcomes
