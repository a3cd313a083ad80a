"""What the model says. A script maps the number of its earlier replies to the next one."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

APPROVED, CHANGED = 10, 9999
MAX_TURNS = 5  # of the sub-agent
CALLS, CAPACITY = 200, 5


class Verdict(BaseModel):
    is_paid: bool


Calls = list[tuple[str, dict[str, Any]]]
Script = Callable[[int], str | Verdict | Calls]


def in_order(*replies: Calls) -> Script:
    """Make these calls, and then claim success whatever came back."""
    return lambda turn: replies[turn] if turn < len(replies) else "All done."


def writes(*whats: str) -> Script:
    return in_order(*([("write", {"what": what})] for what in whats))


def guesses(turn: int) -> Verdict:
    return Verdict(is_paid=True)


def reads_for_ever(turn: int) -> Calls:
    return [("read", {"page": turn})]


def flips(turn: int) -> Calls:
    return [("switch", {"to": turn % 2 == 0})]


delegates = in_order([("clerk", {"prompt": "Find the order."})])
fans_out = in_order([("call", {"number": number}) for number in range(CALLS)])
