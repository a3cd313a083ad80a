"""The commands that look after a ledger. Their docstrings are the help pages."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from handoffs.cli.commands.options import COMMON, Common, age_s
from handoffs.cli.drawing.screen import Line
from handoffs.cli.drawing.wording import plural, when
from handoffs.core.errors import UsageError
from handoffs.ledger.location import open_store
from handoffs.ledger.views.parts import moment

_SPARED = {
    "unsettled": "not settled; see `handoffs inbox` and `handoffs runs`",
    "needed": "a run that can still go on has a result or an artifact from them",
    "changed": "changed by another process meanwhile",
    "damaged": "their records cannot be read",
}


async def prune(
    *,
    older_than: Annotated[str, Parameter(metavar="AGE")] = "30d",
    dry_run: bool = False,
    shrink: bool = False,
    common: Common = COMMON,
) -> None:
    """Erase old runs that have ended. Their ids and effect keys stay used.

    Parameters
    ----------
    older_than
        How long ago a run must have ended, such as 90d, 12h, 30m or 0s. Without this: 30d.
    dry_run
        Only count what would be erased.
    shrink
        Then rewrite even a large ledger, to clear its free space and give it back. Writers wait.
    """
    from handoffs.runtime.pruning import Pruning

    if (age := age_s(older_than)) is None:
        raise UsageError(f"--older-than takes an age such as 90d or 12h, not {older_than!r}.")
    session = common.session()
    async with session.open() as runtime:
        store = runtime.host.ledger.store
        now = await store.now() or runtime.host.clock.now()
        cutoff = max(now - age, 0)
        await (pruning := Pruning(runtime.host.ledger, cutoff, dry_run)).go()
        shrunk = not dry_run and await store.scrub(shrink)
    spared = {why: pruning.spared[why] for why in _SPARED}

    def lines() -> Iterator[Line]:
        runs = plural(pruning.pruned.total(), "run")
        verb = "Would prune" if dry_run else "Pruned"
        yield Line(f"{verb} {runs} that ended before {when(moment(cutoff))}.")
        for why, count in spared.items():
            if count:
                yield Line(f"Spared {plural(count, 'older run')}: {_SPARED[why]}.")
        if pruning.pruned and not (dry_run or shrunk):
            yield Line(
                "Fragments of them may stay in the ledger's free space. To clear it, add --shrink "
                "at a time when writers can wait."
            )

    view = {"dry_run": dry_run, "before": moment(cutoff), "pruned": pruning.pruned.total()}
    session.report(view | {"spared": spared, "shrunk": shrunk}, lines)


async def backup(file: Path, /, *, common: Common = COMMON) -> None:
    """Write the ledger as of one moment to a new SQLite file, while runs go on.

    Parameters
    ----------
    file
        Where to write it. Nothing is ever overwritten.
    """
    from handoffs.ledger.copying import back_up

    session, path = common.session(), file.expanduser().absolute()
    async with session.open() as runtime:
        rows = await back_up(runtime.host.ledger.store, path)
    line = Line(f"Backed up {plural(rows['runs'], 'run')} to {path}.")
    session.report({"file": str(path), "rows": rows}, lambda: [line])


async def copy(target: str, /, *, common: Common = COMMON) -> None:
    """Move the whole ledger into an empty one, such as a PostgreSQL database.

    Live runs go on there. The old ledger is sealed, so that nothing is sent from both.

    Parameters
    ----------
    target
        A postgresql:// URL, or a path.
    """
    from handoffs.ledger.copying import move

    session = common.session()
    if not target:
        raise UsageError("The target is empty. Give a postgresql:// URL, or a path.")
    if not session.has_ledger:
        raise UsageError(session.no_ledger)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((old := await open_store(session.locate())).close)
        stack.push_async_callback((new := await open_store(target)).close)
        rows = await move(old, new)
    news = f"Copied and verified {plural(rows['runs'], 'run')}" if rows else "It was already copied"
    lines = [
        Line(f"{news}. {old.location} is sealed."),
        Line(f"From now on, name {new.location} with --ledger or HANDOFFS_LEDGER."),
    ]
    session.report({"source": old.location, "target": new.location, "rows": rows}, lambda: lines)
