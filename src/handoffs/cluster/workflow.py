"""The one workflow. It holds ids and nothing else, and is too short ever to need a new version."""

from __future__ import annotations

import dataclasses
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ACTIVITY = "handoffs.take"

_RETRIES = RetryPolicy(
    initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=5)
)
_LONGEST = timedelta(days=1000)  # heartbeats say whether it is alive, and budgets when to stop


@dataclasses.dataclass(frozen=True)
class Errand:
    """A run that needs a runner; or one `visit` to one `step` of it."""

    run: str
    heartbeat_s: float
    delay_s: float = 0.0
    step: str = ""
    visit: str = ""


@workflow.defn(name="handoffs.place", sandboxed=False)
class Place:
    @workflow.run
    async def run(self, errand: Errand) -> None:
        if errand.delay_s:
            await workflow.sleep(errand.delay_s)
        await workflow.execute_activity(
            ACTIVITY,
            errand,
            start_to_close_timeout=_LONGEST,
            heartbeat_timeout=timedelta(seconds=errand.heartbeat_s),
            retry_policy=_RETRIES,
        )
