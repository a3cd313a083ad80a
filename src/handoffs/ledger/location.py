"""Which ledger a program means."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import TypeAlias

from handoffs.core.credentials import without_passwords
from handoffs.core.errors import UsageError
from handoffs.ledger.sqlite import SqliteStore
from handoffs.ledger.store import Store

Location: TypeAlias = str | os.PathLike[str] | None

_FOLDER = ".handoffs"
_FILE = "ledger.db"
_ROOT_MARKS = (_FOLDER, "pyproject.toml", ".git")

_URL = re.compile(r"postgres(ql)?://")
# Also what `Path` makes of a URL, and libpq's other form: neither is meant as a file's name.
_NOT_A_FILE = re.compile(r"://|^:memory:$|^postgres(ql)?:/|(^|\s)(host|dbname|password)=")


def shown(location: str | Path) -> str:
    """A location as people may see it, without its passwords."""
    return without_passwords(text) if "://" in (text := str(location)) else text


def locate(location: Location) -> Path | str:
    """The file or URL in `location`; failing that HANDOFFS_LEDGER; failing that the project's."""
    named = os.fspath(location or "") or os.environ.get("HANDOFFS_LEDGER")
    if not named:
        here = Path.cwd()
        folders = (here, *here.parents)
        roots = (each for each in folders if any((each / mark).exists() for mark in _ROOT_MARKS))
        return next(roots, here) / _FOLDER / _FILE
    if _URL.match(named):
        _check_url(named)
        return named
    if _NOT_A_FILE.search(named):
        raise UsageError(
            f"A ledger at {re.split('[/=]', named)[0]}... is not supported. "
            "Give the path of a SQLite file, or a postgresql:// URL as a string."
        )
    path = Path(named).expanduser().resolve()
    return path / _FILE if named.endswith(("/", os.sep)) or os.path.isdir(path) else path


def _check_url(url: str) -> None:
    """Refuse one in which a part of the password could be taken for something that is shown."""
    user, host = r"[^@/?#\[\]]*", r"([\w.%-]*|\[[\w:.%]+\])(:\d+)?"
    options = r"\w+=[^@#&]*(&\w+=[^@#&]*)*"
    whole = rf"\w+://({user}@)?{host}(,{host})*(/[^@?#]*)?(\?{options})?"
    if not (url.isascii() and re.fullmatch(whole, url)):
        raise UsageError(
            "The ledger's URL is malformed. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "and percent-encode odd characters within a part: @ as %40, / as %2F, # as %23."
        )


def working_directory() -> str:
    """Empty if it has been deleted, or if its name is no text that a record could hold."""
    try:
        return os.getcwd().encode().decode()
    except (OSError, UnicodeError):
        return ""


async def open_store(location: Location) -> Store:
    path = locate(location)
    if isinstance(path, str):
        from handoffs.ledger.postgres.store import PostgresStore

        return await PostgresStore.open(path)
    store = await SqliteStore.open(path)
    if path.parent.name == _FOLDER:
        # A ledger holds whatever its runs read, which must not reach a repository by accident.
        with contextlib.suppress(OSError), (path.parent / ".gitignore").open("x") as ignore:
            ignore.write("*\n")
    return store
