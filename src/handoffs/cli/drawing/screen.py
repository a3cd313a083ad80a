"""The one way to the terminal. Whatever passes through here stays text."""

from __future__ import annotations

import functools
import itertools
import json
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TextIO, TypeAlias

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Span: TypeAlias = str | tuple[str, str]  # text, or text and its style

# Controls, format characters (which include those that reorder text), and line separators.
_UNSAFE = ("Cc", "Cf", "Cs", "Zl", "Zp")
_JOINERS = "\u200c\u200d"  # part of ordinary words in Persian and Indic scripts, and of emoji
_NARROWEST = 20


def safe(text: str, keep: str = "") -> str:
    """`text` with a visible escape for each character that a terminal would act on or hide."""
    if text.isprintable():
        return text
    return "".join(
        char
        if char in keep
        or unicodedata.category(char) not in _UNSAFE
        or (char in _JOINERS and not before.isascii())
        else ascii(char)[1:-1]
        for before, char in itertools.pairwise(f" {text}")
    )


class Line:
    """One line of a report, after its `lead`.

    On a terminal, a line with a `hang` wraps under that text, and one with a `tail` is cut short
    so that the tail still fits. Any other is left whole, so that a command can be copied.
    """

    def __init__(
        self, *spans: Span, lead: str = "", hang: str | None = None, tail: str | None = None
    ) -> None:
        styled = ((span, "") if isinstance(span, str) else span for span in spans)
        self.spans = [(safe(text), style) for text, style in styled]
        self.lead, self.hang, self.tail = safe(lead), hang, tail and safe(tail)

    def __str__(self) -> str:
        return (self.lead + "".join(text for text, _ in self.spans) + (self.tail or "")).rstrip()

    def rows(self, console: Console) -> Iterator[Text]:
        from rich.text import Text

        body, lead = Text.assemble(*self.spans), Text(self.lead, "dim")
        room = max(console.width - lead.cell_len - len(self.tail or ""), _NARROWEST)
        if self.tail is not None:
            body.truncate(room, overflow="ellipsis")
            body.append(self.tail, "dim")
        for row in [body] if self.hang is None else body.wrap(console, room, overflow="fold"):
            row.rstrip()
            yield Text.assemble(lead, row)
            lead = Text(self.hang or "", "dim")


def paragraph(*spans: Span, indent: int = 0) -> Line:
    return Line(*spans, lead=" " * indent, hang=" " * indent)


class Screen:
    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.is_terminal = file.isatty()

    @functools.cached_property
    def console(self) -> Console:
        from rich.console import Console

        return Console(file=self.file, markup=False, emoji=False, highlight=False)

    def show(self, lines: Iterable[Line]) -> None:
        if not self.is_terminal:
            self.file.writelines(f"{line}\n" for line in lines)
            self.file.flush()
            return
        from rich.text import Text

        if rows := [row for line in lines for row in line.rows(self.console)]:
            self.console.print(Text("\n").join(rows), soft_wrap=True)

    def say(self, *spans: Span) -> None:
        self.show([Line(*spans)])

    def write(self, text: str, end: str = "\n") -> None:
        """Text that keeps its own lines and tabs."""
        print(safe(text, keep="\n\t"), end=end, file=self.file, flush=True)

    def json(self, data: Any) -> None:
        self.write(json.dumps(data, indent=2))


def standard_screens() -> tuple[Screen, Screen]:
    return Screen(sys.stdout), Screen(sys.stderr)
