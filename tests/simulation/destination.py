"""The service that effects write to. It keeps the truth, whatever its callers are told.

It keeps the one promise that read-back needs: a request lands within `settle` of its sender
stopping, or never.
"""

import asyncio
import contextlib
from collections import Counter
from dataclasses import dataclass

import handoffs as hf
from tests.simulation.faults import SETTLE_S, TIMEOUT_S


@dataclass(eq=False)
class Request:
    process: object
    effect_id: str
    idempotent: bool
    intent: str
    change: int  # 1 for a write, -1 for its undoing


class Destination:
    def __init__(self, world):
        self._world = world
        self.in_flight = []
        self.landed = set()  # effect ids
        self.standing = Counter()  # by intent: writes less undoings
        self.unanswered = set()  # effect ids whose next reply is lost
        self._reading = 0
        self._lags_until_s = 0.0

    async def write(self, process, *request):
        with self._world.crowd.call(process):
            return await self._write(process, *request)

    async def _write(self, process, effect_id, kind, intent, change):
        world, random, strikes = self._world, self._world.random, self._world.faults.strikes
        await process.at_risk(weight=4)
        world.crowd.may_push_back(process)
        if strikes("request refused", intent):
            raise hf.NotApplied("refused")
        if strikes("request lost", intent):
            await self._give_no_answer()
        request = Request(process, effect_id, kind.idempotent, intent, change)
        self.in_flight.append(request)
        try:
            if strikes("request late", intent):
                await self._give_no_answer()
            world.scheduler.after(delay_s := random.uniform(0, 0.03), lambda: self._land(request))
            await process.at_risk(weight=2)
            await asyncio.sleep(delay_s + random.uniform(0.001, 0.03))
        finally:
            self._sender_stopped(request)
        await process.at_risk(weight=4)
        if effect_id in self.unanswered or strikes("reply lost", intent):
            self.unanswered.discard(effect_id)
            await self._give_no_answer()
        if strikes("reply late", intent):
            with contextlib.suppress(asyncio.CancelledError):  # as a thread would
                await asyncio.sleep(2 * TIMEOUT_S)
            await asyncio.sleep(random.uniform(0, 1))
        return intent

    async def _give_no_answer(self):
        await asyncio.sleep(0.01 if self._world.random.random() < 0.6 else 2 * TIMEOUT_S)
        raise ConnectionResetError("no answer")

    def process_died(self, process):
        for request in self.in_flight:
            if request.process is process:
                self._sender_stopped(request)

    def _sender_stopped(self, request):
        if request in self.in_flight:
            delay_s = self._world.random.uniform(0, 0.999 * SETTLE_S)
            self._world.scheduler.after(delay_s, lambda: self._land(request))

    def _land(self, request):
        if request not in self.in_flight:
            return
        self.in_flight.remove(request)
        if request.idempotent and request.effect_id in self.landed:
            self._world.count("destination", "repeat dropped", request.intent)
            return
        what = "write landed" if request.change > 0 else "undoing landed"
        self._world.count("destination", what, request.intent, request.effect_id)
        self._world.invariants.landing(request)
        self.landed.add(request.effect_id)
        self.standing[request.intent] += request.change

    async def find(self, process, effect_id):
        world = self._world
        found = "found" if effect_id in self.landed else None
        # Only where a reply is on record: otherwise the lag would break the promise above.
        is_submitted = world.audit.effects[effect_id].state == "submitted"
        if is_submitted and world.faults.strikes("read-back lags", effect_id):
            self._lags_until_s = world.scheduler.now + world.random.uniform(0, 2 * SETTLE_S)
        if is_submitted and world.scheduler.now < self._lags_until_s:
            found = None
        await self._answer_a_read(process)
        return found

    async def read(self, process):
        self._reading += self._world.random.random() < 0.3
        reading = self._reading
        await self._answer_a_read(process)
        return reading

    async def _answer_a_read(self, process):
        world = self._world
        with world.crowd.call(process):
            await process.at_risk()
            hangs = world.faults.strikes("read hangs", process)
            await asyncio.sleep(2 * TIMEOUT_S if hangs else world.random.uniform(0, 0.02))
            world.crowd.may_push_back(process)
        if world.faults.strikes("read fails", process):
            raise ConnectionResetError("no answer")
