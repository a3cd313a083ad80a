"""Which ledger a program means."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from pathlib import Path
from typing import TypeAlias

from handoffs.core.credentials import without_passwords
from handoffs.core.errors import LedgerError, UsageError
from handoffs.ledger.sqlite import SqliteStore
from handoffs.ledger.store import Store

Location: TypeAlias = str | os.PathLike[str] | None

_FOLDER = ".handoffs"
_FILE = "ledger.db"
_BY_HAND = "made-by-hand"
_ROOT_MARKS = (_FOLDER, "pyproject.toml", ".git")
_COMMAND = re.compile(r"`(handoffs \w(?![^`]*--ledger )[^`]*)`")

_URL = re.compile(r"postgres(ql)?://")
# Also what `Path` makes of a URL, and libpq's other form: neither is meant as a file's name.
_NOT_A_FILE = re.compile(r"://|^:memory:$|^postgres(ql)?:/|(^|\s)(host|dbname|password)=")


def shown(location: str | Path) -> str:
    """A location as people may see it, without its passwords."""
    return without_passwords(text) if "://" in (text := str(location)) else text


def is_root(folder: Path) -> bool:
    return any(os.path.exists(os.path.join(folder, mark)) for mark in _ROOT_MARKS)


def has_folder_made_by_hand(folder: Path) -> bool:
    """Whether someone has made an empty `.handoffs` there, to say where the ledger goes."""
    with contextlib.suppress(OSError):
        names = os.listdir(folder / _FOLDER)
        return not names or _BY_HAND in names
    return False


def root_above(folder: Path) -> Path | None:
    return next(filter(is_root, (folder, *folder.parents)), None)


def ledger_in(project: Path) -> Path:
    return project / _FOLDER / _FILE


def name_of(location: Location) -> str:
    """What `location` says, or else HANDOFFS_LEDGER. Empty if no ledger is named."""
    return os.fspath(location or "") or os.environ.get("HANDOFFS_LEDGER", "")


def naming_ledger(message: str, ledger: str) -> str:
    """The message, with the ledger added to each command that it suggests."""
    option = shlex.join(["--ledger", ledger])
    return _COMMAND.sub(lambda found: f"`{found[1]} {option}`", message)


def locate(location: Location) -> Path | str:
    """The file or URL that is named; failing that, the ledger of the current folder's project."""
    if not (named := name_of(location)):
        here = Path.cwd()
        return ledger_in(root_above(here) or here)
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


async def reopen_store(found: Path | str) -> Store:
    """One more connection to a ledger that is open. It never creates one."""
    if isinstance(found, Path) and not found.exists():
        raise LedgerError(f"The ledger {found} is gone.")
    return await open_store(found)


async def open_store(location: Location) -> Store:
    path = locate(location)
    if isinstance(path, str):
        from handoffs.ledger.postgres.store import PostgresStore

        return await PostgresStore.open(path)
    is_by_hand = path.parent.name == _FOLDER and has_folder_made_by_hand(path.parent.parent)
    store = await SqliteStore.open(path)
    if is_by_hand:
        with contextlib.suppress(OSError):
            (path.parent / _BY_HAND).touch(0o600)
    if path.parent.name == _FOLDER:
        # A ledger holds whatever its runs read, which must not reach a repository by accident.
        with contextlib.suppress(OSError), (path.parent / ".gitignore").open("x") as ignore:
            ignore.write("*\n")
    return store
