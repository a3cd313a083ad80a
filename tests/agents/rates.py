"""The task that these tests share: did an error rate fall?"""

from typing import Annotated, Literal

from pydantic import BaseModel

import handoffs as hf
from handoffs.testing import tool_call


class Counts(BaseModel):
    errors: int
    requests: int


BEFORE, AFTER = Counts(errors=10, requests=1000), Counts(errors=6, requests=600)


@hf.source
async def counts(service: str, window: Literal["before", "after"]) -> Counts:
    """Count a service's errors and requests."""
    return BEFORE if window == "before" else AFTER


def rate(of):
    return of.errors / of.requests


class Verdict(BaseModel):
    before: Annotated[Counts, hf.Observed(counts, service=hf.Input("service"), window="before")]
    after: Annotated[Counts, hf.Observed(counts, service=hf.Input("service"), window="after")]
    fell: Annotated[bool, hf.Recomputed(lambda v: rate(v.after) < rate(v.before))]


READ_BOTH = [tool_call(counts, service="pay", window=window) for window in ("before", "after")]
RIGHT = Verdict(before=BEFORE, after=AFTER, fell=False)
WRONG = Verdict(before=BEFORE, after=AFTER, fell=True)


def analyst(model, **settings):
    return hf.Agent("analyst", model=model, **{"tools": [counts], "output": Verdict, **settings})
