"""JSON with comments and trailing commas, read so that each value's place in the text is known."""

from __future__ import annotations

import dataclasses
import json
import re
from pathlib import Path
from typing import Any, NoReturn, Self, TypeAlias

from handoffs.core.errors import UsageError

MAX_BYTES = 32 * 2**20  # Claude Code keeps its history in the file that lists its servers
MAX_DEPTH = 100

Keys: TypeAlias = tuple[str, ...]

COMMENT = r"//[^\r\n]*+|/\*(?s:.*?)\*/"
STRING = r'"(?:[^"\\\r\n]++|\\.)*+"'
_GAP = re.compile(rf"(?:[\s\ufeff]++|{COMMENT})*+")
_SCALAR = re.compile(
    rf"{STRING}|true|false|null|-?(?:0|[1-9][0-9]{{0,400}})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
)
_DECODER = json.JSONDecoder(strict=False)  # a tab that was pasted into a string is a tab


@dataclasses.dataclass(slots=True)
class Place:
    """Where a value is. `lead` is where its key starts, and `comma` is the one that follows it."""

    lead: int
    start: int
    end: int = 0
    comma: int | None = None
    members: dict[str, Place] = dataclasses.field(default_factory=dict)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is over {MAX_BYTES >> 20} MB. Give a file of settings.")
    return data


def decoded(data: bytes, encoding: str, path: Path) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: This is not UTF-8. Save it as UTF-8.") from None


class Document:
    """An error names the line and never quotes a value, which could be a secret."""

    def __init__(self, text: str, name: object = "The text") -> None:
        self.text, self.name = text, name
        start = self._past_gap(0)
        self.root = Place(start, start)
        self.value = self._value(self.root, 0)
        if (rest := self._past_gap(self.root.end)) < len(text):
            self._fail(rest, "There is more after the end. Check that the brackets match.")

    @classmethod
    def read(cls, path: Path) -> Self:
        data = read_bytes(path)
        return cls(decoded(data, json.detect_encoding(data), path), path)

    def place(self, keys: Keys) -> Place:
        """Of the value at `keys`, or else of the nearest one that would hold it."""
        place = self.root
        for key in keys:
            if key not in place.members:
                break
            place = place.members[key]
        return place

    def refuse(self, keys: Keys, problem: str) -> NoReturn:
        self._fail(self.place(keys).lead, problem)

    def _fail(self, at: int, problem: str) -> NoReturn:
        line = len(re.findall(r"\r\n?|\n", self.text[:at])) + 1
        raise UsageError(f"{self.name}, line {line}: {problem}") from None

    def _expected(self, at: int, what: str) -> NoReturn:
        if at == len(self.text):
            self._fail(len(self.text.rstrip()), f"The file ends before {what}. Complete it.")
        if self.text.startswith("/*", at):
            self._fail(at, "A comment is never closed. End it with */.")
        if self.text[at] in "'“”„‘’":  # noqa: RUF001
            self._fail(at, 'JSON has no such quotation mark. Use a plain ".')
        if self.text[at] == "#":
            self._fail(at, "# does not start a comment here. Use //.")
        self._fail(at, f"This is not JSON. Write {what} here.")

    def _past_gap(self, at: int) -> int:
        gap = _GAP.match(self.text, at)
        return gap.end() if gap else at

    def _scalar(self, at: int) -> tuple[Any, int]:
        if not (found := _SCALAR.match(self.text, at)):
            if self.text.startswith('"', at):
                self._fail(at, 'A string is not closed on its line. End it with ".')
            self._expected(at, "a value (text goes in double quotes)")
        try:
            return _DECODER.raw_decode(found[0])[0], found.end()
        except ValueError:
            self._fail(at, r"A backslash starts no escape. In a path, write \\ or /.")

    def _value(self, place: Place, depth: int) -> Any:
        text = self.text
        close = {"{": "}", "[": "]"}.get(text[place.start : place.start + 1])
        if close is None:
            value, place.end = self._scalar(place.start)
            return value
        if depth == MAX_DEPTH:
            self._fail(place.start, f"This is nested over {MAX_DEPTH} deep. Flatten it.")
        values, at = [], self._past_gap(place.start + 1)
        while not text.startswith(close, at):
            inner = self._member(place, at) if close == "}" else Place(at, at)
            values.append(self._value(inner, depth + 1))
            at = self._past_gap(inner.end)
            if text.startswith(",", at):
                inner.comma, at = at, self._past_gap(at + 1)
            elif not text.startswith(close, at):
                self._expected(inner.end if text.startswith('"', at) else at, f"a comma or {close}")
        place.end = at + 1
        return dict(zip(place.members, values, strict=True)) if close == "}" else values

    def _member(self, holder: Place, at: int) -> Place:
        if not self.text.startswith('"', at):
            self._expected(at, "a key in double quotes or }")
        key, end = self._scalar(at)
        if key in holder.members:
            self._fail(at, f"The key {key!r:.60} is given twice. Merge the two, or remove one.")
        if not self.text.startswith(":", colon := self._past_gap(end)):
            self._expected(colon, "a colon")
        holder.members[key] = Place(at, self._past_gap(colon + 1))
        return holder.members[key]
