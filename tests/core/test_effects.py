import re
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

import pytest

import handoffs as hf
from handoffs.core.effects import (
    APPLIED,
    IN_DOUBT,
    TRANSITIONS,
    UNWRITTEN,
    Effect,
    EffectState,
    Event,
)

PAGE = Path(__file__).parents[2] / "docs" / "effects.md"
EDGES = [(old, event, new) for old, row in TRANSITIONS.items() for event, new in row.items()]


def effect(state, **fields):
    common = dict.fromkeys(["id", "name", "action", "run", "step", "call"], "x")
    return Effect(state=state, at=datetime.now(UTC), **common, **fields)


def test_the_diagram_in_the_docs_is_the_table():
    [drawn] = re.findall(r"```mermaid\n(.*?)\n```", PAGE.read_text("utf-8"), re.DOTALL)
    arrows = [f"    {old} --> {new}: {event}" for old, event, new in EDGES]
    assert drawn == "\n".join(["stateDiagram-v2", "    [*] --> proposed", *arrows])


def test_every_state_and_event_is_in_the_table_and_every_state_has_one_meaning():
    states = sorted(get_args(EffectState))
    assert sorted(TRANSITIONS) == sorted([*UNWRITTEN, *IN_DOUBT, *APPLIED, "compensated"]) == states
    assert {event for _, event, _ in EDGES} == set(get_args(Event))


def test_only_a_write_known_to_be_absent_is_sent_unless_its_destination_drops_repeats():
    ways_in = {(old, event) for old, event, new in EDGES if new == "sent"}
    assert ways_in == {*((old, "send") for old in UNWRITTEN), ("unknown", "resend")}


def test_only_finding_confirms_and_only_an_applied_write_is_undone():
    assert {event for _, event, new in EDGES if new == "confirmed"} == {"find"}
    assert {old for old, _, new in EDGES if new == "compensated"} == set(APPLIED)
    assert not [old for old, _, new in EDGES if old in APPLIED and new in UNWRITTEN]


def test_an_event_that_a_state_cannot_take_names_both():
    with pytest.raises(hf.HandoffsError, match="is confirmed, and cannot take `send`"):
        effect("confirmed").after("send")


def test_a_contained_write_lowers_a_status_only_while_it_may_be_running():
    assert effect("unknown", stopped=True).lowers and effect("unknown", contained=True).lowers
    assert not effect("unknown", contained=True, stopped=True).lowers
