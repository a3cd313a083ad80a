"""How many steps of one queue a runner performs at a time."""

from __future__ import annotations

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator

from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    SlotPermit,
    WorkerTuner,
)

_WORKFLOW_SLOTS = 100


class Slots(CustomSlotSupplier):
    """A guest gives up its slot while it waits for a step on another queue. Otherwise guests that
    wait could fill every slot that the steps below them need."""

    def __init__(self, count: int) -> None:
        self._loop, self._free = asyncio.get_running_loop(), count
        self._waits: Counter[str] = Counter()  # by visit
        self._changed = asyncio.Event()

    def tuner(self) -> WorkerTuner:
        fixed = FixedSizeSlotSupplier(_WORKFLOW_SLOTS)
        return WorkerTuner.create_composite(
            activity_supplier=self,
            workflow_supplier=fixed,
            local_activity_supplier=fixed,
            nexus_supplier=fixed,
        )

    @contextlib.contextmanager
    def given_up(self, visit: str) -> Iterator[None]:
        self._waits[visit] += 1
        self._changed.set()
        try:
            yield
        finally:
            self._waits -= Counter([visit])  # which also drops a count of 0

    async def reserve_slot(self, ctx: object) -> SlotPermit:
        while self._free + len(self._waits) <= 0:
            self._changed.clear()
            await self._changed.wait()
        self._free -= 1
        return SlotPermit()

    def _release(self) -> None:
        self._free += 1
        self._changed.set()

    # Temporal calls these on threads of its own.

    def release_slot(self, ctx: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._release)

    def try_reserve_slot(self, ctx: object) -> None:
        """No step skips the queue to start on the runner that scheduled it."""

    def mark_slot_used(self, ctx: object) -> None:
        pass
