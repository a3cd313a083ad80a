"""The service that effects write to. It keeps the truth, whatever its callers are told.

It keeps the one promise that read-back needs: a request lands within `settle` of its sender
stopping, or never.
"""

import asyncio
import contextlib
import threading
from collections import Counter
from dataclasses import dataclass

import handoffs as hf
from tests.simulation import threads
from tests.simulation.faults import SETTLE_S, TIMEOUT_S


@dataclass(eq=False)
class Request:
    process: object
    effect_id: str
    idempotent: bool
    purpose: str
    change: int  # 1 for a write, -1 for its undoing
    document: tuple | None = None  # or else it replaces this one: its name and entries


class Destination:
    def __init__(self, world):
        self._world = world
        self._in_flight = []
        self._left_behind = {}  # the requests that a thread, task or subprocess has yet to send
        self.landed = {}  # by effect: its purpose
        self.standing = Counter()  # by purpose: writes less undoings
        self.unanswered = set()  # effect ids whose next reply is lost
        self._reading = 0
        self._lags_until_s = 0.0

    @property
    def is_busy(self):
        return bool(self._in_flight or self._left_behind)

    def may_get(self, effect_id):
        return any(each.effect_id == effect_id for each in (*self._in_flight, *self._left_behind))

    def has_subprocess(self, pid, effect_id):
        return any(
            (request.process.pid, request.effect_id, how) == (pid, effect_id, "subprocess")
            for request, how in self._left_behind.items()
        )

    async def write(self, request):
        with self._world.crowd.call(request.process):
            await self._write(request)

    async def _write(self, request):
        world, random, strikes = self._world, self._world.random, self._world.faults.strikes
        process, purpose = request.process, request.purpose
        await process.at_risk(weight=4)
        world.crowd.may_push_back(process)
        if strikes("request refused", purpose):
            raise hf.NotApplied("refused")
        if strikes("request lost", purpose):
            await self._give_no_answer()
        if strikes("work left behind", purpose):
            await self._leave_behind(request)
        self._in_flight.append(request)
        try:
            if strikes("request late", purpose):
                await self._give_no_answer()
            world.scheduler.after(delay_s := random.uniform(0, 0.03), lambda: self._land(request))
            await process.at_risk(weight=2)
            await threads.sleep(delay_s + random.uniform(0.001, 0.03))
        finally:
            self._sender_stopped(request)
        await process.at_risk(weight=4)
        if request.effect_id in self.unanswered or strikes("reply lost", purpose):
            self.unanswered.discard(request.effect_id)
            await self._give_no_answer()
        if strikes("reply late", purpose):
            with contextlib.suppress(asyncio.CancelledError):  # as a thread would
                await threads.sleep(2 * TIMEOUT_S)
            await threads.sleep(random.uniform(0, 1))

    async def _give_no_answer(self):
        await threads.sleep(0.01 if self._world.random.random() < 0.6 else 2 * TIMEOUT_S)
        raise ConnectionResetError("no answer")

    async def _leave_behind(self, request):
        """The effect has something else send its request, and does not wait for that to end."""
        world, random = self._world, self._world.random
        ways = ("thread", "pool", "subprocess", *(() if threads.current() else ("task",)))
        self._left_behind[request] = how = random.choice(ways)
        delay_s, is_lost = random.uniform(0, 5 * SETTLE_S), random.random() < 0.3
        world.reached(f"a {how} that outlives its effect")

        def send():
            if self._left_behind.pop(request, None) and not is_lost:
                self._in_flight.append(request)
                self._sender_stopped(request)

        async def work():
            await threads.sleep(delay_s)
            send()

        if how == "thread":
            threading.Thread(target=lambda: threads.blocking(work())).start()
        elif how == "pool":
            threads.submit(lambda: threads.blocking(work()))
        elif how == "task":
            request.task = asyncio.create_task(work())
        else:
            world.scheduler.after(delay_s, send)
        await request.process.at_risk(weight=8)
        await self._give_no_answer()

    def process_died(self, process):
        for request, how in list(self._left_behind.items()):
            if request.process is process and how != "subprocess":
                del self._left_behind[request]
        for request in self._in_flight:
            if request.process is process:
                self._sender_stopped(request)

    def _sender_stopped(self, request):
        if request in self._in_flight:
            delay_s = self._world.random.uniform(0, 0.999 * SETTLE_S)
            self._world.scheduler.after(delay_s, lambda: self._land(request))

    def _land(self, request):
        world = self._world
        if request not in self._in_flight:
            return
        self._in_flight.remove(request)
        if request.idempotent and request.effect_id in self.landed:
            world.count("destination", "repeat dropped", request.purpose)
            return
        what = "write landed" if request.change > 0 else "undoing landed"
        world.count("destination", what, request.purpose, request.effect_id)
        world.invariants.landing(request)
        self.landed[request.effect_id] = request.purpose
        self.standing[request.purpose] += request.change
        if request.document:
            world.documents.replace(request)

    async def find(self, process, effect_id):
        world = self._world
        found = "found" if effect_id in self.landed else None
        # Only where a reply is on record: otherwise the lag would break the promise above.
        is_submitted = world.audit.effects[effect_id].state == "submitted"
        if is_submitted and world.faults.strikes("read-back lags", effect_id):
            self._lags_until_s = world.scheduler.now + world.random.uniform(0, 2 * SETTLE_S)
        if is_submitted and world.scheduler.now < self._lags_until_s:
            found = None
        await self.answer_a_read(process)
        return found

    async def read(self, process):
        self._reading += self._world.random.random() < 0.3
        reading = self._reading
        await self.answer_a_read(process)
        return reading

    async def answer_a_read(self, process):
        world = self._world
        with world.crowd.call(process):
            await process.at_risk()
            hangs = world.faults.strikes("read hangs", process)
            await threads.sleep(2 * TIMEOUT_S if hangs else world.random.uniform(0, 0.02))
            world.crowd.may_push_back(process)
        if world.faults.strikes("read fails", process):
            raise ConnectionResetError("no answer")
