"""Steps as lines: for `show`, and for the progress of a run."""

from __future__ import annotations

from collections.abc import Iterator

from handoffs.cli.drawing.screen import Line, Span
from handoffs.cli.drawing.wording import age, brief, call, duration, mark, plural, when, word
from handoffs.ledger.views import View

_DEEPEST_INDENT = 60


def step_spans(step: View, if_open: str = "running") -> list[Span]:
    """One step in one line. `if_open` says what it means that a step has no outcome."""
    status, words = step["status"], step["status"]
    if step.get("waits_for"):
        status, words = "input_required", "waits for a person"
    elif status == "open":
        words = if_open
    spans = [mark(status)]
    if status != "completed" and words:
        spans.append(word(status, f"{words} "))
    if effect := step["effect"]:
        spans.append(word(effect["state"], f"[{effect['state']}{', reused' * effect['reused']}] "))
    arguments = step["input"]
    if step["kind"] == "question":
        arguments = {"question": arguments.get("question")}
    spans += call(step["name"], arguments, 60)
    if "queue" in step:
        spans.append((f" on {step['queue']}", "dim"))
    if step["attempt"] > 1:
        spans.append((f" attempt {step['attempt']}", "yellow"))
    if step.get("inference") and "value" in step:
        spans.append((" inference", "yellow"))
    if step.get("value") is not None:
        spans.append((f" → {brief(step['value'])}", "dim"))
    return spans


def tree_lines(root: View, *, if_open: str = "", ids: bool = False) -> Iterator[Line]:
    """With `ids`, a line begins with the step's short id. Open steps tick unless `if_open`."""
    width = max((len(child["step"]) for child in root["children"]), default=4) + 2 if ids else 0
    stack: list[tuple[View | Line, str, str]] = [(root, "", "")]
    while stack:
        step, branch, trunk = stack.pop()
        if isinstance(step, Line):
            step.lead = " " * width + branch
            yield step
            continue
        seconds = step["seconds"]
        if seconds is None and not if_open:
            seconds = age(step["started_at"])
        yield Line(
            *step_spans(step, if_open),
            lead=(step["step"] if ids else "").ljust(width) + branch,
            tail="" if seconds is None else f"  {duration(seconds)}",
        )
        below: list[View | Line] = [*step["children"], *_folded(step)]
        lead = " " * width + trunk + ("│ " if below else "  ")
        for spans in _remarks(step, is_root=step is root):
            yield Line(*spans, lead=lead, hang=lead)
        trunk = trunk[-_DEEPEST_INDENT:]
        for place, child in enumerate(reversed(below)):
            stack.append((child, *((f"{trunk}├ ", f"{trunk}│ ") if place else _last(trunk))))


def _last(trunk: str) -> tuple[str, str]:
    return f"{trunk}└ ", f"{trunk}  "


def _folded(step: View) -> Iterator[Line]:
    for name, count in step["folded"].items():
        yield Line(mark("completed"), (name, "bold"), f": {plural(count, 'more call')} completed")


def _remarks(step: View, is_root: bool) -> Iterator[list[Span]]:
    if step["status"] not in ("completed", "open") and not is_root:
        reason = step["reason"]["message"]
        if all(child.get("reason", {}).get("message") != reason for child in step["children"]):
            yield [word(step["status"], reason)]
    for note in () if is_root else step.get("notes", ()):
        yield [("note: ", "yellow"), note]
    for late in step["late"]:
        said = late["error"] or brief(late["value"])
        yield [("late reply", "magenta"), f" at {when(late['at'])}, not used: {said}"]
