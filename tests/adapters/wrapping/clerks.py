"""A source, a typed answer and an approver."""

from typing import Annotated

from pydantic import BaseModel

import handoffs as hf
from tests.runtime.effects.world import inbox


@hf.source
async def owed(order: str) -> int:
    """What is owed on an order."""
    return 12


class Debt(BaseModel):
    amount: Annotated[int, hf.Observed(owed)]


async def approve_all():
    items = await inbox("approval")
    async with hf.Runtime() as runtime:
        for item in items:
            await runtime.approve(item.id)
    return len(items)


async def after_approval(worker, *args, **kwargs):
    """The outcome of a run that parks, is approved, and resumes."""
    parked = await hf.run(worker, *args, id="r", **kwargs)
    assert parked.status == "input_required", parked
    await approve_all()
    return await hf.run(worker, *args, id="r", **kwargs)
