"""The words around a triage run: its options, its report and its ticket's text."""

from __future__ import annotations

import argparse
import asyncio
import math
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

import handoffs as hf

if TYPE_CHECKING:
    from triage import Counts, Finding, Report, Triage, Verdict

STYLES = {"rose": "bold red", "fell": "bold green"}
SAMPLE = Path(__file__).with_name("checkout.log")

console = Console(markup=False, highlight=False, emoji=False)


def main(triage) -> int:
    """Returns the exit code: 0 if every honest analyst's verdict completed."""
    parser = argparse.ArgumentParser(description=triage.__doc__)
    parser.add_argument("logs", nargs="*", metavar="LOG", help="default: a sample")
    parser.add_argument("--window", help="such as 30s, 15m or 1h (default: chosen to suit the log)")
    parser.add_argument("--model", help="PROVIDER:NAME of a model to use as the analyst")
    parser.add_argument("--faulty", action="store_true", help="add a deliberately faulty analyst")
    parser.add_argument("--tickets", default="tickets.db", help="default: tickets.db")
    try:
        outcome = asyncio.run(run_with_progress(triage, vars(parser.parse_args())))
    except hf.HandoffsError as error:
        sys.exit(str(error))
    if not isinstance(outcome, hf.Completed):
        sys.exit(printable(trouble(outcome)))

    for report in outcome.value.reports:
        show_report(report)
    console.print(f"\n{ticket_line(outcome)}", soft_wrap=True)
    show_commands(outcome)
    findings = [finding for report in outcome.value.reports for finding in report.findings]
    return int(any(not f.verdict and not f.question.faulty for f in findings))


async def run_with_progress(triage, options: dict) -> hf.Outcome[Triage]:
    """A model may be slow, so every few seconds this says how much of its reply has arrived."""
    shown_at = time.monotonic()

    def show(reply: hf.TokenProgress) -> None:
        nonlocal shown_at
        if reply.tokens and time.monotonic() - shown_at > 2:
            shown_at = time.monotonic()
            print(f"{reply.agent}: about {reply.tokens} tokens so far", file=sys.stderr)

    async with hf.Runtime(on_tokens=show) as runtime:
        return await runtime.outcome(await runtime.start(triage, **options))


def trouble(outcome: hf.Outcome[Triage]) -> str:
    """The log reader's own advice, if it gave any. Such an answer is recorded as a fact."""
    for fact in outcome.evidence if outcome.reason.code == "definite_error" else ():
        if isinstance(fact.value, dict) and "error" in fact.value:
            return fact.value["error"].removeprefix("UnusableLog: ") + "."
    return f"{outcome.status}: {outcome.reason.message}"


def ticket_text(reports: list[Report]) -> str:
    """A line for each checked rise that is more than chance."""
    return "\n".join(
        f"{printable(report.log)}: the error rate rose from {rate(verdict.before)} to "
        f"{rate(verdict.after)} at {finding.question.after}"
        for report in reports
        for finding in report.findings
        if (verdict := real_rise(finding))
    )


def real_rise(finding: Finding) -> Verdict | None:
    verdict = None if finding.question.faulty else finding.verdict
    return verdict if verdict and verdict.rate == "rose" and not within_chance(verdict) else None


def ticket_line(outcome: hf.Completed[Triage]) -> str:
    if not outcome.effects:
        return "No checked verdict shows a rise beyond chance, so no ticket was filed."
    [effect], ticket = outcome.effects, outcome.value.ticket
    if effect.reused:
        return f"Ticket {ticket} already reports this. Run {printable(effect.run)} filed it."
    return f"Ticket {ticket} is filed, and {effect.state} by read-back."


def show_commands(outcome: hf.Completed[Triage], options: str = "") -> None:
    findings = [finding for report in outcome.value.reports for finding in report.findings]
    if findings:
        command = shortened(Path(sys.executable).with_name("handoffs"))
        console.print("\nSee the whole run, and what a verdict rests on:")
        console.print(f"  {command} show {outcome.run}{options}", soft_wrap=True)
        shown = next(filter(real_rise, findings), findings[0])
        console.print(f"  {command} why {shown.id}{options}", soft_wrap=True)


def shortened(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def show_report(report: Report) -> None:
    windows = report.windows
    console.print(f"\n{printable(report.log)}, in windows of {windows.width}", style="bold")
    if windows.skipped:
        console.print(f"Lines not counted (stack traces, or no readable time): {windows.skipped:,}")
    if not report.findings:
        console.print("It all falls in one window, so there is nothing to compare. Try --window.")
        return

    table = Table("Window", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("Errors", "Lines", "Rate"):
        table.add_column(heading, justify="right")
    table.add_column("Against the row above")
    honest = [finding for finding in report.findings if not finding.question.faulty]
    counts = {}
    for finding in honest:
        if finding.verdict:
            counts[finding.question.before] = finding.verdict.before
            counts[finding.question.after] = finding.verdict.after
    first = windows.starts[0]
    table.add_row(first, *figures(counts.get(first)))
    for finding in honest:
        start = finding.question.after
        table.add_row(start, *figures(counts.get(start)), conclusion(finding))
    console.print(table)

    for finding in report.findings:
        question = finding.question
        if verdict := real_rise(finding):
            console.print(f"The rise at {question.after} passed its checks, and cites these reads:")
            for read, fact in zip((verdict.before, verdict.after), finding.cites, strict=False):
                console.print(
                    f"  {printable(fact)}  {read.errors:,} errors in {read.lines:,} lines"
                )
        if question.faulty or not finding.verdict:
            who = "A deliberately faulty analyst" if question.faulty else "The analyst"
            heading = f"{who}, on the row for {question.after}: "
            console.print(Text.assemble(heading, (finding.status, "bold yellow")))
            if question.faulty:
                console.print("  It takes the number of errors for the error rate.")
            reason = finding.reason or "Here the two happen to agree, so its verdict holds."
            console.print(Padding.indent(printable(reason), 2))


def figures(counts: Counts | None) -> tuple[str, ...]:
    if counts is None:
        return "?", "?", "?"
    return f"{counts.errors:,}", f"{counts.lines:,}", rate(counts)


def rate(counts: Counts) -> str:
    return f"{counts.errors / counts.lines:.1%}"


def conclusion(finding: Finding) -> Text:
    if not (verdict := finding.verdict):
        return Text(f"no verdict: {finding.status}", "bold yellow")
    if verdict.rate == "same":
        return Text("same")
    if within_chance(verdict):
        return Text(f"{verdict.rate}, but within chance")
    return Text(verdict.rate, STYLES[verdict.rate])


def within_chance(verdict: Verdict) -> bool:
    """A test of two proportions at the 5% level, with Yates's correction for small counts."""
    before, after = verdict.before, verdict.after
    pooled = (before.errors + after.errors) / (before.lines + after.lines)
    weight = 1 / before.lines + 1 / after.lines
    change = abs(after.errors / after.lines - before.errors / before.lines)
    return change - weight / 2 < 1.96 * math.sqrt(pooled * (1 - pooled) * weight)


def printable(text: str) -> str:
    """A file's name or a model's words must not steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text)
