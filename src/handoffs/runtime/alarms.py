"""Sleeping on a queue, where a run that only has to wait for a time gives up its runner."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step

# A shorter sleep keeps its runner, which costs less than replaying the run.
LONG_SLEEP_S = 30.0


def may_park(step: Step) -> bool:
    """Parking would stop the time-outs above a step, and give up the slots that it keeps."""
    return step.run.parks_asleep and not any(it.countdown or it.slots for it in step.lineage())


async def sleep(step: Step, until: float) -> None:
    clock = step.run.clock
    if until - clock.now() > LONG_SLEEP_S and may_park(step):
        await wait(step, asyncio.Event(), until)
    else:
        await clock.sleep(until - clock.now())


async def wait(step: Step, event: asyncio.Event, until: float) -> None:
    """Wait for an event or a time, and let the run park meanwhile."""
    run = step.run
    run.alarms[step.id] = min(until, *(each.limits["deadline"] for each in step.accounts))
    timer = run.clock.call_later(until - run.clock.now(), event.set)
    try:
        await run.inbox.wait(step, event)
    finally:
        timer.cancel()
        del run.alarms[step.id]
