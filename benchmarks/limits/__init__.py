"""The table of stated limits. The modules beside this one fill it."""

import dataclasses
from collections.abc import Callable

import handoffs as hf

MB = 2**20


class Refused(Exception):
    """With the words that the user gets."""


@dataclasses.dataclass(frozen=True)
class Limit:
    """`attempt(size)` checks the result of a job of that size, or raises `Refused`."""

    name: str
    attempt: Callable[[int], object]
    under: int
    over: int
    says: str
    quick: bool


LIMITS: list[Limit] = []


def limit(name, under, over, says, quick=True):
    def add(attempt):
        LIMITS.append(Limit(name, attempt, under, over, says, quick))
        return attempt

    return add


def value_of(outcome):
    if not isinstance(outcome, hf.Completed):
        raise Refused(outcome.reason.message)
    return outcome.value


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value
