"""Did the error rate really change? Parallel analysts compare a log's successive time windows.

    python examples/triage.py [LOG ...] [--window 15m] [--model PROVIDER:NAME] [--tickets FILE]
    handoffs run examples/triage.py [-- LOG ...]

Fewer errors are not a lower rate when traffic fell too, and an analyst may get that wrong or
make its figures up. A verdict completes only if its counts were read and its conclusion follows.
If the rate rose, the run ends by filing one ticket, however often it is killed and resumed.
With no LOG it reads checkout.log, a made-up sample.
"""

import os
import sys
from hashlib import sha256
from itertools import pairwise
from typing import Annotated, Literal

import log_reader
import ticket_store
import triage_report
from pydantic import BaseModel

import handoffs as hf


class Windows(BaseModel):
    width: str
    starts: list[str]
    skipped: int


class Counts(BaseModel):
    errors: int
    lines: int


# Sources do all the reading. Each call is recorded as a fact that a claim can cite.


@hf.source(answers=[log_reader.UnusableLog])
def windows(log: str, width: str | None) -> Windows:
    """Read a log and divide it into windows of time."""
    tally = log_reader.read(log)
    width = width or tally.round_width()
    return Windows(width=width, starts=list(tally.windows(width)), skipped=tally.skipped)


@hf.source(answers=[log_reader.UnusableLog])
def counts(log: str, start: str, width: str) -> Counts:
    """Count the errors and all the lines in the window that begins at `start`.

    `log` is the path of a local file.
    """
    tally = log_reader.last_read(log)
    hf.provenance(as_of=tally.read_at)
    errors, lines = tally.windows(width).get(start, (0, 0))
    return Counts(errors=errors, lines=lines)


# A verdict says how each of its fields is to be checked, whoever fills it in.

Trend = Literal["rose", "fell", "same"]


def trend(before: float, after: float) -> Trend:
    return "rose" if after > before else "fell" if after < before else "same"


def rate_trend(before: Counts, after: Counts) -> Trend:
    return trend(before.errors / before.lines, after.errors / after.lines)


SAME_LOG = {"log": hf.Input("log"), "width": hf.Input("width")}


class Verdict(BaseModel):
    before: Annotated[Counts, hf.Observed(counts, start=hf.Input("before"), **SAME_LOG)]
    after: Annotated[Counts, hf.Observed(counts, start=hf.Input("after"), **SAME_LOG)]
    rate: Annotated[Trend, hf.Recomputed(lambda v: rate_trend(v.before, v.after))]


# Workers are not trusted. These are plain Python, so the example needs no key.


@hf.worker(tools=[counts])
async def analyst(log: str, width: str, before: str, after: str) -> Verdict:
    earlier, later = await counts(log, before, width), await counts(log, after, width)
    return Verdict(before=earlier, after=later, rate=rate_trend(earlier, later))


@hf.worker(tools=[counts])
async def faulty_analyst(log: str, width: str, before: str, after: str) -> Verdict:
    """Deliberately faulty: it takes the number of errors for the error rate."""
    earlier, later = await counts(log, before, width), await counts(log, after, width)
    return Verdict(before=earlier, after=later, rate=trend(earlier.errors, later.errors))


def model_analyst(model: str):
    instructions = (
        "Call `counts` for the window that starts at `before` and for the one that starts at "
        "`after`. Report both results, and whether the error rate (errors / lines) rose, fell or "
        "stayed exactly the same."
    )
    return hf.Agent(
        "model_analyst",
        model=model,
        instructions=instructions,
        tools=[counts],
        output=Verdict,
        max_turns=8,  # it needs two reads; a small model may go on through every window
        settings={"max_tokens": 1000},  # or talk on without end
    )


# Effects do all the writing. After a crash, the read-back finds out whether the write landed.


@hf.effect(
    key=lambda store, text: [store, sha256(text.encode()).hexdigest()],
    not_applied=ticket_store.UnusableStore,
    settle=1,  # a write to a local file cannot land late
)
def file_ticket(store: str, text: str) -> int:
    return ticket_store.add(store, text, label=hf.current().effect_id)


@file_ticket.read_back
def find_ticket(store: str) -> int | None:
    return ticket_store.find(store, label=hf.current().effect_id)


# Flows are trusted, and go on where they stopped after a crash.


class Question(BaseModel):
    log: str
    width: str
    before: str
    after: str
    model: str | None = None
    faulty: bool = False


class Finding(BaseModel):
    question: Question
    id: str
    status: str
    verdict: Verdict | None = None
    cites: list[str] = []  # the ids of the facts behind the verdict
    reason: str = ""


class Report(BaseModel):
    log: str
    windows: Windows
    findings: list[Finding]


class Triage(BaseModel):
    reports: list[Report]
    ticket: int | None


@hf.flow
async def compare(q: Question) -> Finding:
    worker = faulty_analyst if q.faulty else model_analyst(q.model) if q.model else analyst
    outcome = await hf.handoff(worker, log=q.log, width=q.width, before=q.before, after=q.after)
    finding = Finding(question=q, id=outcome.id, status=outcome.status)
    match outcome:
        case hf.Completed(value=verdict):
            finding.verdict = verdict
            finding.cites = [check.cites[0] for check in outcome.checks if check.cites]
        case _:  # no other outcome has a value, so a bad verdict cannot be used by mistake
            finding.reason = outcome.reason.message
    return finding


@hf.flow
async def triage(
    logs: list[str] | None = None,
    window: str | None = None,
    model: str | None = None,
    faulty: bool = False,
    tickets: str = "tickets.db",
) -> Triage:
    """Compare each window of time with the next, and file a ticket if the error rate rose."""
    if model:
        model_analyst(model)  # an unknown model stops the run here, with one message
    logs, reports = logs or [triage_report.shortened(triage_report.SAMPLE)], []
    for log, found in [(log, await windows(log, window)) for log in logs]:
        questions = [
            Question(log=log, width=found.width, before=before, after=after, model=model)
            for before, after in pairwise(found.starts)
        ]
        if faulty:
            questions += [q.model_copy(update={"faulty": True}) for q in questions[:1]]
        findings = [outcome.value for outcome in await hf.fan_out(compare, questions)]
        reports.append(Report(log=log, windows=found, findings=findings))
    text = triage_report.ticket_text(reports)
    ticket = await file_ticket(os.path.abspath(tickets), text) if text else None
    return Triage(reports=reports, ticket=ticket)


if __name__ == "__main__":
    sys.exit(triage_report.main(triage))
