"""Counting the independent origins behind a claim, instead of the voices that repeat it."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from handoffs.core.errors import UsageError
from handoffs.core.matching import Reading
from handoffs.core.outcomes import Completed, Outcome
from handoffs.core.shapes import ABSENT, field_of

T = TypeVar("T")


def corroborate(
    outcomes: Iterable[Outcome[T]], claim: Callable[[T], Any] | str | None = None
) -> dict[Any, int]:
    """For each distinct claim among the completed outcomes, how many origins stand behind it.

    `claim` is a function of the value or the name of a field. By default it is the whole value.
    A claim that cannot be a key appears as a tuple if it is a list, and otherwise as JSON text.
    """
    origins: dict[Hashable, set[str]] = {}
    for outcome in outcomes:
        if isinstance(outcome, Completed):
            cited = {fact_id for check in outcome.checks for fact_id in check.cites}
            origins.setdefault(_key(_claim_of(outcome.value, claim)), set()).update(
                fact.origin
                for fact in outcome.evidence
                if (fact.id in cited if cited else not outcome.inference and Reading(fact).counts)
            )
    return {key: len(found) for key, found in origins.items()}


def _claim_of(value: T, claim: Callable[[T], Any] | str | None) -> Any:
    if not isinstance(claim, str):
        return value if claim is None else claim(value)
    part = field_of(value, claim)
    if part is ABSENT:
        raise UsageError(
            f"A result of type {type(value).__name__} has no field {claim!r}. "
            "Give `claim=` the name of a field, or a function of the value."
        )
    return part


def _key(claim: Any) -> Hashable:
    if isinstance(claim, list | set) or type(claim) is tuple:
        return frozenset(claim) if isinstance(claim, set) else tuple(map(_key, claim))
    try:
        hash(claim)
    except TypeError:
        return json.dumps(to_jsonable_python(claim), sort_keys=True, ensure_ascii=False)
    key: Hashable = claim
    return key
