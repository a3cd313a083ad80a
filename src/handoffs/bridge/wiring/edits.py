"""What the editors of JSON and of TOML share."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from handoffs.mcp.jsonc import Keys

# For each object, the members to set. None removes one.
Edits: TypeAlias = Mapping[Keys, Mapping[str, Any]]
Splice: TypeAlias = tuple[int, int, str]  # from, to, and the text that goes there


def spliced(text: str, splices: Iterable[Splice]) -> str:
    parts, done = [], 0
    for start, end, new in sorted(splices, key=lambda splice: splice[:2]):
        parts += [text[done:start], new]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def merged(members: Mapping[str, Any], edit: Mapping[str, Any]) -> dict[str, Any]:
    return {key: it for key, it in {**members, **edit}.items() if edit.get(key, ...) is not None}


def newline_of(text: str) -> str:
    return found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"


def literal(value: Any) -> str:
    """On one line. For text, numbers and booleans this is TOML as well as JSON."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub("[\x7f\ud800-\udfff]", lambda found: f"\\u{ord(found[0]):04x}", text)
