"""Changing members of JSON objects, and no other byte. A comment outlives what it was in."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from handoffs.bridge.wiring.edits import Edits, Splice, literal, newline_of, spliced
from handoffs.mcp.jsonc import COMMENT, STRING, Document, Place

_STRING_OR_COMMENT = re.compile(f"{STRING}|({COMMENT})")
_REST_OF_LINE = re.compile(r"[ \t]*+(?=([\r\n])?)")
_INDENT = re.compile(r'[\r\n]([ \t]+)"')


def edited(document: Document, edits: Edits) -> str:
    editor = _Editor(document.text)
    splices = (editor.splices(document.place(keys), edit) for keys, edit in edits.items())
    return spliced(document.text, (splice for each in splices for splice in each))


class _Editor:
    def __init__(self, text: str) -> None:
        self.text, self.newline = text, newline_of(text)
        self.step = found[1] if (found := _INDENT.search(text)) else "  "

    def splices(self, holder: Place, edit: Mapping[str, Any]) -> Iterator[Splice]:
        members, places = holder.members, list(holder.members.values())
        outer = self.line_break_before(holder.lead)
        # What goes before a member: a line break and its indentation, or nothing on one line.
        lead = self.line_break_before(places[-1].lead) if places else outer and outer + self.step
        for key, value in edit.items():
            if place := members.get(key):
                yield from self.removal(place) if value is None else self.change(place, value)

        kept = [place for key, place in members.items() if edit.get(key, ...) is not None]
        added = [
            f"{lead or ' '}{literal(key)}: {self.written(value, lead)}"
            for key, value in edit.items()
            if key not in members and value is not None
        ]
        trailing = "," if places and places[-1].comma is not None else ""
        if kept and kept[-1].comma is None and added:
            yield kept[-1].end, kept[-1].end, ","
        if kept and (comma := kept[-1].comma) is not None and not (added or trailing):
            yield comma, comma + 1, ""
        if added:
            inside = self.text[holder.start : holder.end - 1]
            end = holder.start + len(inside.rstrip())
            space = self.text[end : holder.end - 1]
            if ends_line := "\n" in space or "\r" in space:  # perhaps the line of a comment
                added[0] = added[0] if lead else self.newline + added[0]
            yield end, end, ",".join(added) + trailing + ("" if places or ends_line else outer)

    def change(self, place: Place, value: Any) -> Iterator[Splice]:
        lead = self.line_break_before(place.lead)
        yield place.lead, place.lead, self.comments(place.start, place.end, lead)
        yield place.start, place.end, self.written(value, lead)

    def removal(self, place: Place) -> Iterator[Splice]:
        lead = self.line_break_before(place.lead)
        start, end = place.lead, place.end if place.comma is None else place.comma + 1
        comments = self.comments(start, end, lead)
        rest = _REST_OF_LINE.match(self.text, end)
        assert rest
        if not rest[1]:
            yield start, rest.end(), comments
        elif comments:
            yield start, end, comments.removesuffix(lead or self.newline)
        else:  # with its line, if it had one to itself
            yield start - len(lead), end, ""

    def comments(self, start: int, end: int, lead: str) -> str:
        found = filter(None, _STRING_OR_COMMENT.findall(self.text, start, end))
        return "".join(comment + (lead or self.newline) for comment in found)

    def line_break_before(self, at: int) -> str:
        """With its indentation, if nothing else is before `at` on its line."""
        start = at
        while start and self.text[start - 1] in " \t":
            start -= 1
        ending = re.search(r"(\r\n?|\n)\Z", self.text[max(0, start - 2) : start])
        return ending[0] + self.text[start:at] if ending else ""

    def written(self, value: Any, lead: str) -> str:
        if not (lead and value and isinstance(value, dict)):
            return literal(value)
        inner = lead + self.step
        members = (f"{inner}{literal(key)}: {self.written(it, inner)}" for key, it in value.items())
        return "{" + ",".join(members) + lead + "}"
