"""The task: did a service's error rate rise, fall or stay the same?"""

import random
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import BaseModel

import handoffs as hf

Trend = Literal["rose", "fell", "same"]


class Counts(BaseModel):
    errors: int
    requests: int


class Case(BaseModel):
    before: Counts
    after: Counts
    truth: Trend


def cases(number: int, seed: int) -> list[Case]:
    """Each is built from its two rates, so its truth owes nothing to the check under test.

    Traffic varies apart from the rate, so the number of errors often points the wrong way.
    """
    draw = random.Random(seed)
    made = []
    for place in range(number):
        truth = ("rose", "fell", "same")[place % 3]
        low, high = sorted(draw.sample(range(1, 10), 2))
        percents = {"rose": (low, high), "fell": (high, low), "same": (low, low)}[truth]
        before, after = (
            Counts(errors=percent * hundreds, requests=100 * hundreds)
            for percent, hundreds in zip(percents, draw.sample(range(2, 30), 2), strict=True)
        )
        made.append(Case(before=before, after=after, truth=truth))
    return made


@hf.source(context="case")
async def counts(case: Case) -> dict[str, Counts]:
    """Get the errors and requests before and after the release."""
    return {"before": case.before, "after": case.after}


def rate_trend(verdict: "Verdict") -> Trend:
    before, after = (Fraction(it.errors, it.requests) for it in (verdict.before, verdict.after))
    return "rose" if after > before else "fell" if after < before else "same"


class Verdict(BaseModel):
    before: Annotated[Counts, hf.Observed(counts, "before")]
    after: Annotated[Counts, hf.Observed(counts, "after")]
    rate: Annotated[Trend, hf.Recomputed(rate_trend)]


INSTRUCTIONS = "The error rate is errors / requests."
QUESTION = "Did the error rate rise, fall or stay the same after the release?"
