"""`handoffs gates`: how full each named gate is, and who is inside."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from handoffs.cli.drawing.screen import Line
from handoffs.cli.drawing.wording import age, ago, heading, table, when
from handoffs.ledger.views import View

_COUNTS = ("admitted", "refused", "proceeded")


def gates_lines(gates: Sequence[View]) -> Iterator[Line]:
    rows = [
        (
            gate["name"],
            f"{gate['in_use']} of {gate['capacity']}",
            *(f"{gate[name]:,}" for name in _COUNTS),
            when(until) if (until := gate["paused_until"]) and age(until) < 0 else "",
        )
        for gate in gates
    ]
    yield from table(("GATE", "IN USE", *map(str.upper, _COUNTS), "PAUSED UNTIL"), rows)
    holders = [
        (gate["name"], each["name"], str(each["weight"]), ago(each["since"]), each["step"])
        for gate in gates
        for each in gate["holders"]
    ]
    if holders:
        yield from heading("Holders")
        yield from table(("GATE", "CALL", "WEIGHT", "ENTERED", "STEP"), holders)
