"""Changing members of TOML tables, and no other byte. A comment outlives what it was in.

tomlkit would drop the comments above the table that follows one that it removes.
"""

from __future__ import annotations

import dataclasses
import re
import tomllib
from collections.abc import Iterator
from typing import Any

from handoffs.bridge.wiring.edits import Edits, Splice, literal, merged, newline_of, spliced
from handoffs.core.errors import UsageError
from handoffs.mcp.jsonc import MAX_DEPTH, STRING, Keys

_TOKEN = re.compile(
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"{3,5}|\'\'\'.*?\'{3,5}'
    rf"|{STRING}|'[^']*+'|#[^\r\n]*+|[][{{}}=\n]|\Z",
    re.DOTALL,
)
# tomllib takes time and memory by the square of a key's length.
_LONG_KEY = re.compile(
    rf"""(?:^|[{{,])[\[ \t]*+(?:(?:[\w-]++|{STRING}|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MAX_DEPTH}}}""",
    re.M,
)


@dataclasses.dataclass
class _Statement:
    """A table's header, which has no `key`, or a key and its value. It spans whole lines."""

    table: Keys
    key: Keys
    start: int
    end: int
    comments: list[str]


def parsed(text: str, name: object) -> dict[str, Any]:
    try:
        if not _LONG_KEY.search(text) and _fits(value := tomllib.loads(text), MAX_DEPTH):
            return value
    except ValueError as error:
        raise UsageError(f"{name} is not TOML: {error}. Correct it.") from None
    except RecursionError:
        pass
    raise UsageError(f"{name} is nested too deeply. Flatten it.")


def _fits(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    parts = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(_fits(part, levels - 1) for part in parts)


def edited(text: str, edits: Edits) -> str:
    """A table's new members go where the first one that is set or removed was."""
    return spliced(text, _splices(text, edits))


def _splices(text: str, edits: Edits) -> Iterator[Splice]:
    newline, waiting = newline_of(text), dict(edits)
    for each in _statements(text):
        path, source = each.table + each.key, text[each.start : each.end]
        keys = next((path[:n] for n in range(len(path) + 1) if path[:n] in edits), None)
        if keys is None:
            continue
        members: dict[Keys, Any] = {}
        if path == keys and each.key:  # an inline table
            old: Any = tomllib.loads(source)
            for key in each.key:
                old = old[key]
            members = {each.key: merged(old, edits[keys])}
        elif path == keys or path[len(keys)] not in edits[keys]:
            continue
        elif each.key and len(each.table) <= len(keys):
            new = merged({}, waiting.pop(keys, {}))
            members = {(*keys[len(each.table) :], key): it for key, it in new.items()}
        indent = source[: len(source) - len(source.lstrip(" \t"))]
        lines = each.comments + [_assignment(key, it) for key, it in members.items()]
        yield each.start, each.end, "".join(indent + line + newline for line in lines)


def _statements(text: str) -> Iterator[_Statement]:
    """Of text that is known to be TOML."""
    table: Keys = ()
    key: Keys = ()
    start, depth, comments = 0, 0, []
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0].startswith("#"):
            comments.append(token[0])
        elif token[0] == "=" and not depth:
            key = _path(text[start : token.end()] + "0")
        elif token[0] in ("\n", "") and not depth:
            source = text[start : token.end()]
            if is_header := source.lstrip().startswith("["):
                table = _path(source)
            if is_header or key:
                yield _Statement(table, key, start, token.end(), comments)
            key, start, comments = (), token.end(), []


def _path(statement: str) -> Keys:
    path, value = [], tomllib.loads(statement)
    while value and isinstance(value, dict):
        [(key, value)] = value.items()
        path.append(key)
    return tuple(path)


def _assignment(path: Keys, value: Any) -> str:
    keys = (key if re.fullmatch(r"[\w-]+", key, re.ASCII) else literal(key) for key in path)
    return f"{'.'.join(keys)} = {_written(value)}"


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(_assignment((key,), it) for key, it in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_written, value)) + "]"
    return literal(value) if isinstance(value, str | int) else str(value)
