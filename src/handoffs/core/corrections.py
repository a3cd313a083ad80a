"""What a claim that does not hold should have been, where code can tell. Only its model is told."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from pydantic_core import to_json

from handoffs.core.matching import Reading, parts_at
from handoffs.core.payloads import preview

_VALUE_CHARS = 600
_READINGS_SHOWN = 3


def computed(path: str, value: Any) -> list[str]:
    text = to_json(value, fallback=str).decode()
    return [f"The right value of `{path}` is {text}."] if len(text) <= _VALUE_CHARS else []


def read(path: str, source: str, scope: dict[str, Any]) -> str:
    return f"For `{path}`, first call {source} with exactly {preview(scope, _VALUE_CHARS)}."


def observed(path: str, field: str | None, readings: Iterable[Reading]) -> list[str]:
    """What the newest readings hold under the marker's field, or else under the claim's name."""
    name, found = path.rpartition(".")[2], []
    for reading in sorted(readings, key=lambda each: each.fact.recency):
        fact, place = reading.fact, field
        if not field and isinstance(reading.data, dict) and name in reading.data:
            place = name
        parts = parts_at(reading.data, place)
        text = to_json(parts[0] if len(parts) == 1 else parts).decode()
        if parts and len(text) <= _VALUE_CHARS:
            under = f" under `{place}`" if place else ""
            found.append(f"{fact.source}({preview(fact.scope)}) holds {text}{under}")
        if len(found) == _READINGS_SHOWN:
            break
    return [f"For `{path}`: {'; '.join(found)}."] if found else []
