"""The readings that a person decides on, each with its scope and its age."""

from __future__ import annotations

import itertools
import json
import textwrap
from collections.abc import Iterator, Sequence

from handoffs.cli.drawing.screen import Line, safe
from handoffs.cli.drawing.wording import age, ago, brief, call, duration, labelled
from handoffs.ledger.views import View

_CHARS = 4000  # more than an inbox item keeps of one reading
_COLUMN = 31  # two of these fit in a terminal 80 wide


def evidence_lines(now: Sequence[View], before: Sequence[View]) -> Iterator[Line]:
    """A reading that replaces one in `before` is shown beside it."""
    old, new = ({_subject(fact): fact for fact in facts} for facts in (before, now))
    for place, (subject, fact) in enumerate((old | new).items()):
        yield labelled("" if place else "evidence", *call(fact["source"], fact["scope"], _CHARS))
        if subject in old:
            yield from _side_by_side(old[subject], new.get(subject))
        else:
            yield labelled("", f"= {brief(fact['value'], _CHARS)}", width=12)
            yield labelled("", (", ".join(_standing(fact)), "dim"), width=12)


def _subject(fact: View) -> str:
    return json.dumps([fact["source"], fact["scope"]], sort_keys=True)


def _standing(fact: View) -> Iterator[str]:
    yield f"as of {ago(fact['as_of'])}"
    if fact["final"]:
        yield "final"
    elif (limit := fact["max_age"]) is not None:
        is_past = age(fact["as_of"]) > limit
        yield f"past its limit of {duration(limit)}" if is_past else f"good for {duration(limit)}"
    if fact["version"]:
        yield f"version {fact['version']}"
    if fact["hearsay"]:
        yield "hearsay, so only an inference"


def _fields(fact: View | None) -> dict[str | None, str]:
    if fact is None:
        return {None: "(it could not be read again)"}
    if isinstance(value := fact["value"], dict) and value:
        return {name: f"{name}={brief(each, _CHARS)}" for name, each in value.items()}
    return {None: brief(value, _CHARS)}


def _side_by_side(old: View, new: View | None) -> Iterator[Line]:
    left, right = _fields(old), _fields(new)
    rows = [("BEFORE", "NOW", "dim")]
    for name in left | right:
        was, now = left.get(name, ""), right.get(name, "")
        rows.append((was, now, "" if was == now else "bold yellow"))
    rows.append((", ".join(_standing(old)), ", ".join(_standing(new)) if new else "", "dim"))
    for was, now, style in rows:
        columns = (textwrap.wrap(safe(text), _COLUMN) for text in (was, now))
        gutter = " → " if "yellow" in style else " │ "
        for first, second in itertools.zip_longest(*columns, fillvalue=""):
            yield Line((first.ljust(_COLUMN) + gutter + second, style), lead=" " * 14)
