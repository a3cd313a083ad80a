"""The parts of a modern request that Streamable HTTP repeats in headers."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from handoffs.mcp import wire

VERSION = "MCP-Protocol-Version"
SESSION = "Mcp-Session-Id"
METHOD = "Mcp-Method"
NAME = "Mcp-Name"
# Ours. Two windows of one host share a token. With this header each has a process of its own.
INSTANCE = "Handoffs-Instance"
NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}

Mirrors: TypeAlias = dict[str, tuple[str, ...]]

_PLAIN = re.compile(r"(?:[!-~](?:[ -~]*[!-~])?)?")
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def encoded(value: str | float) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if _PLAIN.fullmatch(text) and not _WRAPPED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def agrees(header: str | None, value: Any) -> bool:
    """Whether a header, or its absence, says what the body says."""
    if header is None or value is None:
        return header is value
    if header == value and header.isascii() and not header.startswith("=?"):
        return True
    try:
        if wrapped := _WRAPPED.fullmatch(header):
            header = base64.b64decode(wrapped[1], validate=True).decode()
        elif not header.isascii():
            return False
        if isinstance(value, bool):
            return header == encoded(value)
        return float(header) == value if isinstance(value, int | float) else header == value
    except ValueError:
        return False


def mirrors_in(schema: Any, path: tuple[str, ...] = ()) -> Mirrors:
    """The headers that a tool's input schema asks for, each with the path to its argument."""
    properties = schema.get("properties") if isinstance(schema, Mapping) else None
    found: Mirrors = {}
    for name, inner in properties.items() if isinstance(properties, Mapping) else ():
        header = inner.get("x-mcp-header") if isinstance(inner, Mapping) else None
        if isinstance(header, str) and _TOKEN.fullmatch(header):
            found[f"Mcp-Param-{header}"] = (*path, name)
        found |= mirrors_in(inner, (*path, name))
    return found


def mirrored(mirrors: Mirrors, arguments: Any) -> Iterator[tuple[str, Any]]:
    """Each header with its argument's value, which is None if it must be left out."""
    for header, path in mirrors.items():
        value = arguments
        for name in path:
            value = value.get(name) if isinstance(value, Mapping) else None
        yield header, None if isinstance(value, dict | list) else value


def of_modern(request: wire.Message, version: str, tools: Mapping[str, Mirrors]) -> dict[str, str]:
    """All that a request must repeat, given the mirrors of each tool."""
    method = request.method or ""
    values: dict[str, Any] = {VERSION: version, METHOD: method}
    if method in NAMED_BY and isinstance(
        name := wire.member(request.params, NAMED_BY[method]), str
    ):
        values[NAME] = name
        if method == "tools/call" and tools.get(name):
            values.update(mirrored(tools[name], wire.member(request.params, "arguments")))
    return {header: encoded(value) for header, value in values.items() if value is not None}
