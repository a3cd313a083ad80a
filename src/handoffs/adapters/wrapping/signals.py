"""Exceptions by which a framework's tool steers its agent, and which are no failures of the tool.

A signal is kept as a note on the tool's outcome, so that a resume raises it again.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

from pydantic_core import to_json

from handoffs.core.effects import NotApplied
from handoffs.core.outcomes import Outcome, Stop
from handoffs.core.payloads import decode
from handoffs.mcp.errors import NoAnswer, RateLimited
from handoffs.mcp.replies import error_for
from handoffs.runtime.faults import is_outage, is_rate_limit
from handoffs.runtime.results import Output
from handoffs.runtime.steps import Step

Kind = Literal[
    "retry",  # the model is to correct its call; `data` says how
    "refusal",  # it will not work; of a write, that proves nothing
    "error",  # it raised an exception that the framework has its own handlers for
    "approval",  # it needs a person's yes
    "interrupt",  # it needs a person's answer
    "deferred",  # it has been started, and its result comes from elsewhere
]
# As in "timeout must be under 60", which corrects an argument.
_A_SETTING = re.compile(r"\w*timeout\w*\W+(?:must|should|needs?|cannot|is (?:too|required))", re.I)
_NOTE = "Its framework was signaled "


class Signal(NamedTuple):
    kind: Kind
    data: Any = None


def handler(read: Callable[[Exception], Signal | None]) -> Callable[[Step, Exception], Any]:
    """A target's `on_error`. `read` gives the signal that an exception is, if it is one."""

    def on_error(step: Step, error: Exception) -> Any:
        signal, kind = read(error), step.target.kind
        if signal is None or (signal.kind == "refusal" and kind == "effect"):
            raise error
        if signal.kind == "error" and kind != "source":  # only a read is safe to try again
            raise error
        if signal.kind in ("retry", "refusal"):
            _raise_if_outage(error, str(signal.data))
        data = to_json(signal.data, fallback=str).decode()
        if signal.kind in ("retry", "refusal", "error"):
            data = to_json(step.run.secrets.for_error(error).scrub_data(decode(data))).decode()
        step.notes += (step.run.secrets.withhold(f"{_NOTE}{signal.kind}: {data}"),)
        if signal.kind == "error":
            raise error
        if signal.kind == "deferred":
            step.target = step.target.changed(output=Output(Any))
            return "Deferred: a person gives its result."
        if kind == "effect":
            raise NotApplied(f"{type(error).__name__}: {error}") from None
        if kind == "source" and signal.kind in ("retry", "refusal"):
            raise Answered(signal.data) from None
        message = f"{step.target.name} did not go ahead ({type(error).__name__}). Call it again."
        raise Stop("failed", "declined", message) from None

    return on_error


class Answered(Exception):
    """A read's definite answer, such as "no such customer"."""


def signal_in(outcome: Outcome[Any]) -> Signal | None:
    for note in reversed(outcome.notes):
        for kind in get_args(Kind):
            if note.startswith(lead := f"{_NOTE}{kind}: "):
                return Signal(kind, decode(note.removeprefix(lead)))
    return None


def _raise_if_outage(error: Exception, text: str) -> None:
    """A tool that got no answer itself has given none, and may have written."""
    if caught := error.__cause__ or error.__context__:
        if is_outage(caught):
            raise caught from None
        text = f"{text} ({type(caught).__name__}: {caught})"
    text = _A_SETTING.sub("", text)
    if text.strip() and isinstance(fault := error_for(text, None, None), TimeoutError | NoAnswer):
        raise fault from None
    if is_rate_limit(error):
        raise RateLimited(text) from None
