"""Values, times and statuses in the words that every report uses."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from handoffs.cli.drawing.screen import Line, Span, paragraph, safe
from handoffs.core.payloads import preview
from handoffs.ledger.views import View

_LOOKS = {
    "completed": ("✓", "green"),
    "partial": ("◐", "yellow"),
    "stale": ("!", "yellow"),
    "rejected": ("✗", "red"),
    "failed": ("✗", "red"),
    "canceled": ("-", "yellow"),
    "unknown": ("?", "magenta"),
    "holds": ("✓", "green"),
    "does_not_hold": ("✗", "red"),
    "not_established": ("?", "magenta"),
    "input_required": ("…", "cyan"),
    "submitted": ("✓", "green"),
    "confirmed": ("✓", "green"),
    "sent": ("?", "magenta"),
    "not_applied": ("-", "yellow"),
    "compensated": ("-", "yellow"),
    "orphaned": ("○", "yellow"),
    "pruned": ("-", "dim"),
}
_AT_WORK = ("○", "blue")
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"))
_ONE_LINE_CHARS = 72


def mark(status: str) -> Span:
    sign, style = _LOOKS.get(status, _AT_WORK)
    return f"{sign} ", style


def word(status: str, text: str | None = None) -> Span:
    """A status, or other text, in that status's color."""
    return status if text is None else text, _LOOKS.get(status, _AT_WORK)[1]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    for size, unit in _UNITS:
        if abs(seconds) >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    if abs(seconds) < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if abs(seconds) < 10 else f"{seconds:.0f} s"


def age(moment: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()


def ago(moment: str) -> str:
    seconds = age(moment)
    if abs(seconds) < 1:
        return "just now"
    return f"{duration(seconds)} ago" if seconds > 0 else f"in {duration(-seconds)}"


def when(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def brief(value: Any, limit: int = 80) -> str:
    if isinstance(value, dict):
        return f"{{{preview(value, limit)}}}"
    return preview(value, limit)


def call(name: str, arguments: View, limit: int = 100) -> list[Span]:
    return [(name, "bold"), f"({preview(arguments, limit)})"]


def in_full(value: Any) -> str:
    """JSON, on one line if that is easy to read."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _ONE_LINE_CHARS else json.dumps(value, ensure_ascii=False, indent=2)


def block(text: str, indent: int, style: str = "") -> Iterator[Line]:
    """Text of several lines, indented so that none of them can pass for one of ours."""
    for row in text.split("\n"):
        yield paragraph((row, style), indent=indent)


def labelled(label: str, *spans: Span, indent: int = 2, width: int = 10) -> Line:
    return Line(*spans, lead=" " * indent + label.ljust(width), hang=" " * (indent + width))


def labelled_block(label: str, text: str, indent: int = 2, width: int = 10) -> Iterator[Line]:
    for place, row in enumerate(text.split("\n")):
        yield labelled("" if place else label, row, indent=indent, width=width)


def heading(text: str) -> list[Line]:
    return [Line(), Line((text, "bold"))]


def table(header: Sequence[str], rows: Sequence[Sequence[Span]]) -> Iterator[Line]:
    """Columns, of which only the last is ever cut short."""
    styled = [[(name, "dim") for name in header]]
    styled += [[(each, "") if isinstance(each, str) else each for each in row] for row in rows]
    cells = [[(safe(text), style) for text, style in row] for row in styled]
    widths = [max(len(text) for text, _ in column) + 2 for column in zip(*cells, strict=True)]
    for *first, last in cells:
        padded = [(text.ljust(n), style) for (text, style), n in zip(first, widths, strict=False)]
        yield Line(*padded, last, tail="")
