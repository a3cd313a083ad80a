"""Which project a program's flows are in, so that `hf.run` and `hf.Runtime` find one ledger."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Outcome
from handoffs.ledger import projects
from handoffs.ledger.location import naming_ledger, working_directory
from handoffs.runtime.branches import BRANCH

if TYPE_CHECKING:
    from handoffs.runtime.targets import Target

_ON_THE_WAY = ("handoffs", "typing")  # from a user's call to a constructor of ours

_latest = ""  # the file of the flow or agent that this program last defined or ran


def file_of(target: Target[Any]) -> str:
    """Where it is defined. Empty in a notebook."""
    if function := getattr(target.original, "function", None):
        return getattr(inspect.unwrap(function), "__globals__", {}).get("__file__") or ""
    return getattr(target, "file", "")


def callers_file() -> str:
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _ON_THE_WAY:
        frame = frame.f_back
    return frame.f_globals.get("__file__") or ""


def note_defined(target: Target[Any]) -> None:
    global _latest
    if BRANCH.get() is None and not projects.is_installed(file := file_of(target)):
        _latest = file


def default_ledger(targets: Sequence[Target[Any]]) -> Path:
    """With no targets, it is for a runtime that is to serve the rest of the program."""
    global _latest
    files = list(map(file_of, targets)) or [_latest]
    project = projects.shared_project(files)
    _latest = files[0] if len(files) == 1 else next(filter(projects.project_of, files), "")
    names = [target.name for target in targets]
    return projects.choose_ledger(project or projects.program_project(), names, here())


def require_ledger(target: Target[Any], ledger: Path) -> None:
    """A runtime that found its ledger by itself may not give a flow a second one."""
    project = projects.project_of(file_of(target)) or ledger.parents[1]
    if (own := projects.ledger_of(project, ledger.parents[1])) != ledger:
        raise UsageError(
            f"The ledger of {target.name} is {own}, and this Runtime has opened {ledger}. "
            f"Open it with `flows=[{target.name}]`, or name one ledger with HANDOFFS_LEDGER."
        )
    projects.choose_ledger(project, [target.name], here())


def here() -> Path:
    return Path(working_directory() or os.sep)


def for_here(outcome: Outcome[Any], ledger: Path | None) -> Outcome[Any]:
    """The commands in its reason go by the current folder, so they may need the ledger's name."""
    reason = outcome.reason
    if ledger and "`handoffs " in reason.message and ledger != projects.ledger_of(None, here()):
        message = naming_ledger(reason.message, str(ledger))
        return replace(outcome, reason=replace(reason, message=message))
    return outcome
