"""Which ledger a program means."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import TypeAlias

from handoffs.core.errors import UsageError
from handoffs.ledger.sqlite import SqliteStore
from handoffs.ledger.store import Store

Location: TypeAlias = str | os.PathLike[str] | None

_FOLDER = ".handoffs"
_FILE = "ledger.db"
_ROOT_MARKS = (_FOLDER, "pyproject.toml", ".git")


def locate(location: Location) -> Path:
    """The file that `location` names; failing that HANDOFFS_LEDGER; failing that the project's."""
    named = os.fspath(location or "") or os.environ.get("HANDOFFS_LEDGER")
    if not named:
        here = Path.cwd()
        folders = (here, *here.parents)
        roots = (each for each in folders if any((each / mark).exists() for mark in _ROOT_MARKS))
        return next(roots, here) / _FOLDER / _FILE
    if "://" in named or named == ":memory:":
        raise UsageError(
            f"A ledger at {named.partition('//')[0]}... is not supported. "
            "Give the path of a SQLite file."
        )
    path = Path(named).expanduser().resolve()
    return path / _FILE if named.endswith(("/", os.sep)) or os.path.isdir(path) else path


def working_directory() -> str:
    """Empty if it has been deleted, or if its name is no text that a record could hold."""
    try:
        return os.getcwd().encode().decode()
    except (OSError, UnicodeError):
        return ""


async def open_store(location: Location) -> Store:
    path = locate(location)
    store = await SqliteStore.open(path)
    if path.parent.name == _FOLDER:
        # A ledger holds whatever its runs read, which must not reach a repository by accident.
        with contextlib.suppress(OSError), (path.parent / ".gitignore").open("x") as ignore:
            ignore.write("*\n")
    return store
