"""Runs and outcomes, for people."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from handoffs.bridge.home import HOST_CONTINUES, RUN
from handoffs.cli.drawing.items import waiting_lines
from handoffs.cli.drawing.screen import Line, paragraph
from handoffs.cli.drawing.trees import tree_lines
from handoffs.cli.drawing.wording import (
    ago,
    brief,
    heading,
    labelled,
    mark,
    plural,
    table,
    when,
    word,
)
from handoffs.cli.session import Session
from handoffs.core.effects import APPLIED
from handoffs.ledger.views import View
from handoffs.runtime import deps

_APPLIED_LISTED = 20
_DECISIONS = {"used": "approved", "void": "void, though approved"}


def _standing(run: View) -> str:
    return "orphaned" if run["orphaned"] and run["status"] == "running" else str(run["status"])


def runs_lines(runs: Sequence[View]) -> Iterator[Line]:
    rows = [
        (run["id"], run["flow"], word(_standing(run)), ago(run["updated_at"]), (_note(run), "dim"))
        for run in runs
    ]
    return table(("RUN", "FLOW", "STATUS", "UPDATED", "NOTE"), rows)


def _note(run: View) -> str:
    if run["orphaned"] and not run["note"].startswith(deps.NOTE):
        return (
            HOST_CONTINUES if RUN.fullmatch(run["id"]) else "No process is running it. Resume it."
        )
    return str(run["note"]).partition(" Run `handoffs ")[0]


def outcome_lines(outcome: View) -> Iterator[Line]:
    status, run = outcome["status"], outcome["run"]
    if status == "input_required":
        yield Line(mark(status), word(status, f"Run {run} waits for a person"), " (input_required)")
        return
    spent = _spending(outcome["usage"])
    yield Line(mark(status), word(status, f"Run {run}: {status}"), (spent and f" ({spent})", "dim"))
    yield from ending_lines(outcome)
    for note in outcome["notes"]:
        yield labelled("note", note)


def ending_lines(ending: View) -> Iterator[Line]:
    """Why a step did not complete."""
    if ending["status"] in ("completed", "open"):
        return
    reason = ending["reason"]
    yield paragraph(reason["message"], (f" [{reason['code']}]", "dim"), indent=2)
    for place in reason.get("trace", "").splitlines():
        yield Line((f"  at {place}", "dim"))
    if "so_far" in ending:
        yield labelled("so far", brief(ending["so_far"], 400))
    for place, missing in enumerate(ending["missing"]):
        yield labelled("" if place else "missing", missing)


def _spending(usage: View) -> str:
    tokens = usage["input_tokens"] + usage["output_tokens"]
    counts = {"handoff": usage["handoffs"], "model call": usage["model_calls"], "token": tokens}
    parts = [plural(count, noun) for noun, count in counts.items() if count]
    return ", ".join([*parts, f"${usage['usd']:.4f}"] if usage["usd"] else parts)


def effect_lines(effects: Sequence[View], all: bool) -> Iterator[Line]:
    """Unless `all`, only the first few of those that were applied."""
    if effects:
        yield from heading("Effects")
    applied = [effect["id"] for effect in effects if effect["state"] in APPLIED]
    left_out = set() if all else set(applied[_APPLIED_LISTED:])
    for effect in effects:
        if effect["id"] not in left_out:
            state = effect["state"]
            notes = [effect["id"]]
            if state in ("proposed", "approved"):
                notes.append("not sent")
            if effect["reused"]:
                notes.append(f"reused from run {effect['run']}, {when(effect['at'])}")
            spans = mark(state), word(state), f" {effect['action']}"
            yield Line(*spans, (f"  {', '.join(notes)}", "dim"), lead="  ", hang="    ")
    if left_out:
        yield Line(mark("confirmed"), f"and {len(left_out):,} more that were applied", lead="  ")


def decision_lines(asked: Sequence[View]) -> Iterator[Line]:
    if decided := [item for item in asked if item["by"]]:
        yield from heading("Decisions")
    for item in decided:
        state = _DECISIONS.get(item["state"], item["state"])
        said = "" if item["answer"] is None else f" {brief(item['answer'], 200)}"
        yield paragraph(item["text"], indent=2)
        who = f" by {item['by']}, {when(item['decided_at'])}"
        yield paragraph((f"{state}{said}", "bold"), (who, "dim"), indent=4)


def run_lines(session: Session, run: View, all: bool) -> Iterator[Line]:
    status, root, has_ended = _standing(run), run["root"], "usage" in run
    if run["reason"]:
        yield from outcome_lines(run)
    else:
        yield Line(mark(status), word(status, f"Run {run['id']}: {status}"))
    yield labelled("flow", run["where"] or run["flow"])
    yield labelled("started", f"{when(run['started_at'])} ({ago(run['started_at'])})")
    yield Line()
    at_work = status == "running"
    if_open = "left open" if has_ended else "running" if at_work else "open"
    yield from tree_lines(root, if_open=if_open, ids=True)
    yield from effect_lines(run["effects"], all)
    yield from decision_lines(run["asked"])
    yield from waiting_lines(session, [item for item in run["asked"] if item["state"] == "open"])
    yield Line()
    if run["note"].startswith(deps.NOTE):
        yield paragraph(run["note"])
    if run["orphaned"]:
        yield session.hint("No process is running it. To continue it", "resume", run["id"])
    example = next(_setbacks(root), root["children"][-1] if root["children"] else root)
    yield session.hint("What a step rests on", "why", f"{run['id']}/{example['step']}")


def _setbacks(step: View) -> Iterator[View]:
    for child in step["children"]:
        if child["status"] not in ("completed", "open"):
            yield child
        yield from _setbacks(child)
