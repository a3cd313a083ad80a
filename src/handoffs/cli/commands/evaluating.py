"""`handoffs eval` and the commands below it. Their docstrings are the help pages."""

from __future__ import annotations

import asyncio
import dataclasses
import math
import time
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Group, Parameter

from handoffs.cli.commands.options import COMMON, Common, age_s
from handoffs.cli.drawing.screen import Line, paragraph
from handoffs.cli.drawing.wording import plural
from handoffs.cli.session import COMPLETED, NOT_COMPLETED, Session
from handoffs.core.errors import UsageError
from handoffs.runtime.clock import count

if TYPE_CHECKING:
    from handoffs.evaluation.tasks import Selection

Name = Annotated[str | None, Parameter(metavar="NAME")]
When = Annotated[str | None, Parameter(metavar="WHEN")]

commands = App(
    name="eval",
    help="Score workers, and try another model or prompt on their tasks.",
    group=Group("Evaluate", sort_key=1.5),  # after "Look"
    group_commands=Group("Commands"),
)


@Parameter(name="*")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Filters:
    flow: Name = None
    "Only tasks in runs of this flow."

    model: Name = None
    "Only tasks that called this model."

    variant: Name = None
    "Only this side of a split: baseline or candidate."

    since: When = None
    "Only tasks begun since then: an age such as 7d, or a date or time such as 2026-05-01."

    until: When = None
    "Only tasks begun before then."

    def selection(self, worker: str | None) -> Selection:
        from handoffs.evaluation.tasks import Selection

        return Selection(
            worker=worker,
            flow=self.flow,
            model=self.model,
            variant=self.variant,
            since=-math.inf if self.since is None else _moment("--since", self.since),
            until=math.inf if self.until is None else _moment("--until", self.until),
        )


NO_FILTERS = Filters()


@commands.default
async def scores(
    *,
    worker: Name = None,
    filters: Filters = NO_FILTERS,
    common: Common = COMMON,
) -> None:
    """Show each worker's outcomes, failed checks, cost and working time.

    Parameters
    ----------
    worker
        Only this worker's tasks.
    """
    from handoffs.cli.drawing.scores import score_lines
    from handoffs.evaluation.scores import scores

    session = common.session()
    selection = filters.selection(worker)
    async with session.open() as runtime:
        view = await scores(runtime.host.ledger, selection)
    session.report(view, lambda: score_lines(view))


@commands.command
async def export(
    worker: str,
    file: str,
    /,
    *,
    status: list[Literal["completed", "partial", "stale", "rejected", "failed", "unknown"]]
    | None = None,
    limit: int | None = None,
    filters: Filters = NO_FILTERS,
    force: bool = False,
    common: Common = COMMON,
) -> None:
    """Write a worker's recorded tasks to a private file, as cases.

    Parameters
    ----------
    worker
        The worker's name, as `handoffs eval` shows it.
    file
        Where to write them, as JSON Lines.
    status
        Only tasks with this outcome. It can be given several times.
    limit
        At most this many, from the newest runs.
    force
        Replace the file if it exists.
    """
    from handoffs.evaluation.exporting import export

    session = common.session()
    selection = filters.selection(worker)
    limit = None if limit is None else count(limit, "--limit", least=1)
    async with session.open() as runtime:
        done = await export(
            runtime.host.ledger, selection, file, statuses=status or (), limit=limit, replace=force
        )
    lines = [Line(f"Wrote {plural(done.cases, 'case')} of {worker} to {file}.")]
    if done.masked:
        lines.append(Line(f"Secrets are masked in {plural(done.masked, 'case')}."))
    lines += [Line(f"Left out {plural(n, 'task')} that {why}.") for why, n in done.left_out.items()]
    lines.append(Session().hint("Try a worker on them", "eval", "compare", file, "FILE.py:WORKER"))
    view = {"file": file, "cases": done.cases, "masked": done.masked, "left_out": done.left_out}
    session.report(view, lambda: lines)


@commands.command
def compare(
    cases: str,
    candidate: str,
    /,
    *,
    model: Annotated[str | None, Parameter(metavar="PROVIDER:NAME")] = None,
    instructions: Annotated[str | None, Parameter(metavar="FILE")] = None,
    baseline: Annotated[str | None, Parameter(metavar="FILE.py[:WORKER]")] = None,
    recorded_check: Annotated[list[str] | None, Parameter(metavar="NAME")] = None,
    usd: float | None = None,
    tokens: int | None = None,
    at_once: int = 4,
    all: bool = False,
    json: bool = False,
) -> int:
    """Run a worker on a case set, and compare it with the recording.

    Its reads get the recorded readings, and no write is ever sent. No ledger is touched.

    Parameters
    ----------
    cases
        A file from `handoffs eval export`.
    candidate
        FILE.py:WORKER, or FILE.py if the worker has the name that the cases give.
    model
        Give the candidate, an hf.Agent, this model.
    instructions
        Give the candidate, an hf.Agent, the instructions in this file.
    baseline
        Run this worker too, and compare with it instead.
    recorded_check
        Do not run this check, which looks at the outside world: use its recorded result.
    usd
        The most to spend on models in all. Without this: 10.
    tokens
        The most tokens to use in all. Without this: 50 million.
    at_once
        How many cases to run at a time. Without this: 4.
    all
        List every case that changed, and not just the first 20.
    json
        Print one JSON document on stdout.
    """
    from handoffs.cli import contenders
    from handoffs.cli.drawing.scores import comparison_lines
    from handoffs.evaluation.cases import read_cases
    from handoffs.evaluation.comparing import compare
    from handoffs.evaluation.trials import Purse, try_cases

    session = Session(json=json)
    session.keep_stdout_for_json()
    purse, at_once = Purse(usd, tokens), count(at_once, "--at-once", least=1)
    found = read_cases(cases)
    names = {case.worker for case in found.values()}
    sides = [contenders.load(baseline, names)] if baseline else []
    sides.append(contenders.load(candidate, names, model, instructions))
    contenders.use_recorded_checks(sides, recorded_check or ())
    done = 0

    def on_case() -> None:
        nonlocal done
        done += 1
        if session.err.is_terminal:
            session.err.file.write(f"{done:,} of {plural(len(found), 'case')}\r")

    trials = asyncio.run(try_cases(found, sides, purse, at_once, on_case))
    view = compare(list(found.values()), trials) | {"spent": purse.spent}
    session.report(view, lambda: comparison_lines(view, is_recorded=not baseline, all=all))
    if view["not_run"]:
        left = f"{len(view['not_run']):,} of {plural(len(found), 'case')}"
        session.err.show([paragraph(f"The limit left out {left}. Raise --{purse.ran_out}.")])
    return NOT_COMPLETED if view["not_run"] else COMPLETED


def _moment(option: str, text: str) -> float:
    """A time with no zone is in this machine's."""
    if (age := age_s(text)) is not None:
        return time.time() - age
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(
            f"{option} takes an age such as 7d, or a date such as 2026-05-01, not {text!r}."
        ) from None
