"""The ledger of a program that names none: that of the project which its flows are in."""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
import sqlite3
import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from handoffs.core.errors import UsageError
from handoffs.ledger.location import (
    has_folder_made_by_hand,
    is_root,
    ledger_in,
    root_above,
    working_directory,
)

_LIBRARIES = (Path(__file__).resolve().parents[1], Path(os.__file__).parent)  # ours and Python's
_INSTALLED = {"site-packages", "dist-packages"}
_FLOWS = """
    SELECT DISTINCT flow, status IN ('running', 'ready', 'input_required', 'unknown'),
        json_extract(first, '$.start.where'), json_extract(first, '$.start.file')
    FROM (SELECT flow, status, (SELECT CAST(body AS TEXT) FROM records WHERE run = runs.id
        ORDER BY position LIMIT 1) AS first FROM runs)
    WHERE (SELECT value FROM settings WHERE name = 'seal') = ''"""


def is_installed(file: str) -> bool:
    path = Path(file)
    is_command = path.parent.name in ("bin", "Scripts") and path.suffix != ".py"
    is_library = _INSTALLED.intersection(path.parts) or any(map(path.is_relative_to, _LIBRARIES))
    return bool(is_command or is_library)


def project_of(file: str) -> Path | None:
    """None for code that is installed or has no file, which belongs to the program that uses it."""
    if (
        not os.path.isfile(file)
        or is_installed(file)
        or is_installed(real := os.path.realpath(file))
    ):
        return None
    folder = Path(real).parent
    if root := root_above(folder):
        return root
    if has_folder_made_by_hand(here := Path(working_directory() or os.sep)):
        return here
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
    return folder


def program_project() -> Path | None:
    """The main script's; for an installed command, the project that holds its environment."""
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    around, is_venv = Path(sys.prefix).parent, sys.prefix != sys.base_prefix
    if is_venv and Path(script).is_relative_to(sys.prefix) and is_installed(script):
        return around.resolve() if is_root(around) and not _running_test() else None
    return project_of(script)


def shared_project(files: Iterable[str]) -> Path | None:
    roots = sorted({root for file in set(files) if (root := project_of(file))})
    if len(roots) > 1:
        raise UsageError(
            f"These flows are in two projects, {roots[0]} and {roots[1]}, and each has its own "
            "ledger. Run them apart, or name one ledger for all with HANDOFFS_LEDGER."
        )
    return roots[0] if roots else None


def ledger_of(project: Path | None, here: Path) -> Path:
    """Code with no project goes by the current folder, `here`."""
    # A test that moves to a temporary folder must not use up the keys of its project's ledger.
    if project is None or os.path.isfile(project / _running_test()):
        return ledger_in(root_above(here) or here)
    return ledger_in(project)


def _running_test() -> str:
    """Its file, from its project's folder. A test's child processes inherit the variable."""
    test = os.environ.get("PYTEST_CURRENT_TEST", "") if "_pytest" in sys.modules else ""
    return test.partition("::")[0]


def choose_ledger(project: Path | None, flows: Collection[str], here: Path) -> Path:
    """Refuses to pass over the current folder's ledger if that has runs of this project, since
    their keys and ids would be free again."""
    chosen, nearest = ledger_of(project, here), ledger_of(None, here)
    if chosen == nearest or not nearest.is_file():
        return chosen
    is_new = not chosen.exists()
    if not is_new and chosen.samefile(nearest):
        return chosen
    for flow, is_unsettled, file in _flows_in(nearest):
        home = project_of(file)
        # A program with no flows cannot tell whose runs it has come to decide.
        may_be_ours = (flow in flows and not home) if flows else (is_unsettled and is_new)
        if home == project or may_be_ours:
            _flows_in.cache_clear()  # a notebook tries again once the ledger has been moved
            old, new = shlex.quote(str(nearest)), shlex.quote(str(chosen))
            raise UsageError(
                f"The ledger of {project} is {chosen}, but the current folder's has runs of "
                f"{flow}, whose writes would be forgotten. To keep using that one, set "
                f"HANDOFFS_LEDGER={old}. "
                + (f"To move it, run `handoffs copy {new} --ledger {old}`. " if is_new else "")
                + "If its runs do not matter, start from the project's folder."
            )
    return chosen


@functools.cache  # or each run would read all of another project's
def _flows_in(ledger: Path) -> list[tuple[str, bool, str]]:
    """Those of its runs: the name, whether one is unsettled, and the file. None if it is sealed."""
    with (
        contextlib.suppress(sqlite3.Error),  # what cannot be read is not in use
        contextlib.closing(sqlite3.connect(f"{ledger.as_uri()}?mode=rw", uri=True)) as db,
    ):
        return [
            (flow, is_unsettled, where.rpartition(":")[0] if where else file or "")
            for flow, is_unsettled, where, file in db.execute(_FLOWS)
        ]
    return []
