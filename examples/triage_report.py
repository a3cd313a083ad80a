"""Prints the outcome of a triage run."""

from __future__ import annotations

import math
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

import handoffs as hf

if TYPE_CHECKING:
    from triage import Counts, Finding, Report, Verdict

STYLES = {"rose": "bold red", "fell": "bold green"}


def show(outcome: hf.Outcome[list[Report]]) -> int:
    """Print it, and return the exit code: 0 if every honest analyst's verdict completed."""
    if not isinstance(outcome, hf.Completed):
        print(f"{outcome.status}: {printable(outcome.reason.message)}", file=sys.stderr)
        return 1
    console = Console(markup=False, highlight=False, emoji=False)
    for report in outcome.value:
        show_report(console, report)
    findings = [finding for report in outcome.value for finding in report.findings]
    if findings:
        command = Path(sys.executable).with_name("handoffs")
        if command.is_relative_to(Path.cwd()):
            command = command.relative_to(Path.cwd())
        console.print("\nEach verdict cites the reads behind it. See for yourself:")
        console.print(f"  {command} show {outcome.run}", soft_wrap=True)
        console.print(f"  {command} why {findings[0].id}", soft_wrap=True)
    return int(any(not f.verdict and not f.question.faulty for f in findings))


def show_report(console: Console, report: Report) -> None:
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
    table.add_row(windows.starts[0], *figures(counts.get(windows.starts[0])))
    for finding in honest:
        start = finding.question.after
        table.add_row(start, *figures(counts.get(start)), conclusion(finding))
    console.print(table)

    for finding in report.findings:
        question = finding.question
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
    return f"{counts.errors:,}", f"{counts.lines:,}", f"{counts.errors / counts.lines:.1%}"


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
