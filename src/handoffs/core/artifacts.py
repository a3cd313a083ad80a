"""The text of a handle, and the parts in which an artifact's content can be read."""

from __future__ import annotations

import itertools
import re
from typing import Any

from handoffs.core.payloads import encode

PREVIEW_CHARS = 300

_HANDLE = re.compile(r"artifact:[0-9a-f]{16}")
_MATCHES_SHOWN = 20
_AROUND_MATCH = 100
_FIELDS_NAMED = 30


def handle_of(step: str) -> str:
    """The handle of what this step stored. Its id covers the content, so nobody can guess it."""
    return f"artifact:{step[:16]}"


def handles_in(text: str) -> list[str]:
    return list(dict.fromkeys(_HANDLE.findall(text)))


def as_text(plain: Any) -> str:
    return plain if isinstance(plain, str) else encode(plain).decode()


def field_in(plain: Any, path: str) -> Any:
    """The part at a path such as `rows.3.name`. Raises `LookupError`, saying what there is."""
    names = path.split(".")
    while names:
        if isinstance(plain, dict):
            # A key may have dots of its own, as a file's name does.
            taken = next((n for n in range(len(names), 0, -1) if ".".join(names[:n]) in plain), 0)
            if not taken:
                known = ", ".join(itertools.islice(plain, _FIELDS_NAMED))
                raise LookupError(f"it has no field {names[0]}. There it has: {known or 'none'}")
            plain, names = plain[".".join(names[:taken])], names[taken:]
        elif not isinstance(plain, list):
            raise LookupError(f"it has no field {names[0]}, since it is one value there")
        elif re.fullmatch(r"[0-9]{1,9}", names[0]) and int(names[0]) < len(plain):
            plain = plain[int(names.pop(0))]
        else:
            raise LookupError(f"it has no item {names[0]}. There it is a list of {len(plain)}")
    return plain


def span(text: str, start: int, length: int) -> str:
    end = min(start + length, len(text))
    if start and start >= len(text):
        return f"It has only {len(text)} characters."
    rest = f"For more, use start={end}." if end < len(text) else "This is its end."
    return f"Characters {start} to {end} of {len(text)}. {rest}\n{text[start:end]}"


def matches(text: str, words: str, start: int) -> str:
    """The places from `start` on that have these words, in any case, each with its setting."""
    search = re.compile(re.escape(words), re.IGNORECASE).finditer(text, start)
    found = list(itertools.islice(search, _MATCHES_SHOWN + 1))
    lines = [
        f"At {it.start()}: "
        + as_text([text[max(it.start() - _AROUND_MATCH, 0) : it.end() + _AROUND_MATCH]])[1:-1]
        for it in found[:_MATCHES_SHOWN]
    ]
    if len(found) > _MATCHES_SHOWN:
        lines.append(f"For more matches, use start={found[-1].start()}.")
    return "\n".join(lines) or f"No match from character {start} on."
