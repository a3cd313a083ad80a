"""The line in front of a gate: first come, first served, with the slot assigned before the waiter
wakes. A `Line` keeps the gate's state in memory; a `SharedLine` keeps it in the ledger."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import math
import threading
from collections import OrderedDict
from typing import TYPE_CHECKING

import msgspec

from handoffs.core.errors import LedgerError
from handoffs.core.gates import GateState
from handoffs.core.payloads import encode
from handoffs.ledger.store import Cell, Put, Write

if TYPE_CHECKING:
    from handoffs.runtime.gates.tickets import Ticket
    from handoffs.runtime.host import Host

SPACE = "gate"
_FIRST_POLL_S = 0.002
_LONGEST_POLL_S = 0.05
# A process keeps its turn this long without saying so again, so a paused one soon loses it.
_TURN_S = 1.0
_ROLL_CALL_S = 0.25

decode_state = msgspec.json.Decoder(GateState).decode


class Line:
    """One process's line. It may be used from several event loops at once."""

    def __init__(self) -> None:
        self.state = GateState()
        self.waiting: OrderedDict[Ticket, None] = OrderedDict()
        self.inside: set[Ticket] = set()
        self.paused_until = 0.0
        self._lock = threading.RLock()

    def join(self, ticket: Ticket) -> None:
        with self._lock:
            self.waiting[ticket] = None
            if ticket.nested:  # those ahead may be waiting for its parent to finish
                self.waiting.move_to_end(ticket, last=False)
            self.changed()

    def leave(self, ticket: Ticket, refused: bool = False) -> None:
        with self._lock:
            self.waiting.pop(ticket, None)
            self.inside.discard(ticket)
            self._left(ticket, refused)
            self.changed()

    def proceed(self, ticket: Ticket) -> None:
        """Let a call in although the gate is full. It counts against the capacity from now on."""
        with self._lock:
            self.waiting.pop(ticket, None)
            self.inside.add(ticket)
            self._proceeded(ticket)
            self.changed()

    def pause(self, until: float) -> None:
        with self._lock:
            self._learn_of_pause(until)
            self.changed()

    def _learn_of_pause(self, until: float) -> None:
        if until > self.paused_until:
            self.paused_until = until
            for ticket in self.waiting:  # some may not want to wait that long
                ticket.wake()

    async def looked_at(self, ticket: Ticket) -> None:
        """Return once the gate's state has been consulted for this ticket."""

    def _left(self, ticket: Ticket, refused: bool) -> None:
        self.state.leave(ticket.id)
        self.state.refused += refused

    def _proceeded(self, ticket: Ticket) -> None:
        _force_in(self.state, ticket, "")

    def changed(self) -> None:
        with self._lock:
            self.state.paused_until = self.paused_until
            if self.waiting:
                admitted, delay_s = self._admit(self.state, "")
                self._grant(admitted)
                if delay_s < math.inf and self.waiting:
                    next(iter(self.waiting)).look_again_in(delay_s)

    def _admit(self, state: GateState, owner: str) -> tuple[list[Ticket], float]:
        """Enter as many as may, in order. Returns them, and the next one's delay."""
        admitted: list[Ticket] = []
        for ticket in self.waiting:
            gate, now = ticket.gate, ticket.run.clock.now()
            state.capacity = gate.capacity
            if delay_s := state.delay(ticket.weight, gate.capacity, now, owner):
                return admitted, delay_s
            state.enter(ticket.id, ticket.holder(now, owner), gate.spacing_s)
            state.turns.pop(owner, None)  # served, so it goes behind the other processes
            admitted.append(ticket)
        return admitted, math.inf

    def _grant(self, admitted: list[Ticket]) -> None:
        for ticket in admitted:
            if self.waiting.pop(ticket, True) is None:
                self.inside.add(ticket)
                ticket.wake()


def _force_in(state: GateState, ticket: Ticket, owner: str) -> None:
    state.enter(ticket.id, ticket.holder(ticket.run.clock.now(), owner), 0)
    state.proceeded += 1


class SharedLine(Line):
    """Each round reads the gate's cell, applies all that has happened here, and swaps it back."""

    def __init__(self, host: Host, name: str) -> None:
        super().__init__()
        self._host, self._name = host, name
        self._refused = 0
        self._forced: list[Ticket] = []
        self._absent_since: dict[str, float] = {}  # by ticket
        self._called_roll = -math.inf
        self._news, self._next_look = asyncio.Event(), asyncio.Event()
        self._looks: list[asyncio.Event] = []
        self.task: asyncio.Task[None] | None = None
        self.is_behind = False  # its last round failed, so the ledger may list calls that have left

    async def looked_at(self, ticket: Ticket) -> None:
        await self._next_look.wait()

    def _left(self, ticket: Ticket, refused: bool) -> None:
        self._refused += refused

    def _proceeded(self, ticket: Ticket) -> None:
        self._forced.append(ticket)

    def changed(self) -> None:
        self._news.set()
        if self.task is None and self._host.loop.is_running():
            self.task = self._host.in_background(self._keep_up())

    async def _keep_up(self) -> None:
        poll_s, self.is_behind = _FIRST_POLL_S, False
        try:
            while self._news.is_set() or self.waiting:
                if self._news.is_set():
                    poll_s = _FIRST_POLL_S
                self._news.clear()
                delay_s = await self._round()
                if self.waiting:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(min(poll_s, delay_s)):
                            await self._news.wait()
                    poll_s = min(poll_s * 2, _LONGEST_POLL_S)
        except LedgerError as error:
            self.is_behind = True
            for ticket in list(self.waiting):
                ticket.run.stop(error)
        finally:
            self.task = None

    async def _round(self) -> float:
        host, me = self._host, self._host.owner.id
        await host.owner.hold()
        cell = await host.ledger.store.cell(SPACE, self._name)
        state = decode_state(cell.body) if cell else GateState()
        await self._drop_the_dead(state)
        refused, forced = self._refused, list(self._forced)
        self._bring_up_to_date(state, me, refused, forced)
        self._looks.append(self._next_look)
        self._next_look = asyncio.Event()
        admitted, delay_s = self._admit(state, me)
        self._take_a_turn(state, me, len(admitted))
        body = encode(state)
        if cell is None or body != cell.body:
            put = Put(Cell(SPACE, self._name, body, open=True), cell.version if cell else 0)
            if await host.ledger.commit(Write(puts=[put])) != "ok":
                self._news.set()
                return 0.0
        self.state = state
        self._learn_of_pause(state.paused_until)
        self._refused -= refused
        del self._forced[: len(forced)]
        self._grant(admitted)
        while self._looks:
            self._looks.pop().set()
        return delay_s

    def _bring_up_to_date(
        self, state: GateState, me: str, refused: int, forced: list[Ticket]
    ) -> None:
        inside = {ticket.id: ticket for ticket in self.inside}
        for id in [id for id, it in state.holders.items() if it.owner == me and id not in inside]:
            state.leave(id)
        for ticket in forced:
            state.leave(ticket.id)
            _force_in(state, ticket, me)
            if ticket.id not in inside:
                state.leave(ticket.id)
        for id, ticket in inside.items():
            if id not in state.holders:  # we were silent past the lease, but the call goes on
                state.enter(id, ticket.holder(self._host.clock.now(), me), 0)
        state.refused += refused
        state.paused_until = max(state.paused_until, self.paused_until)
        now = self._host.clock.now()
        state.turns = {
            owner: turn for owner, turn in state.turns.items() if 0 < turn[1] - now <= 2 * _TURN_S
        }

    def _take_a_turn(self, state: GateState, me: str, admitted: int) -> None:
        next_up = next(itertools.islice(self.waiting, admitted, None), None)
        now = self._host.clock.now()
        if next_up is None:
            state.turns.pop(me, None)
        elif me not in state.turns or state.turns[me][1] - now < _TURN_S / 2:
            state.turns[me] = next_up.weight, now + _TURN_S

    async def _drop_the_dead(self, state: GateState) -> None:
        """A dead holder's slots return after a grace: its calls may still be at work."""
        host = self._host
        now = host.loop.time()
        if not self.waiting:
            return
        grace_s = next(iter(self.waiting)).gate.grace
        # One that was only silent may be back, so no slot is taken without a fresh roll call.
        is_due = any(now - since >= grace_s for since in self._absent_since.values())
        if not is_due and now - self._called_roll < _ROLL_CALL_S:
            return
        self._called_roll = now
        others = {holder.owner for holder in state.holders.values()} - {host.owner.id}
        absent = [owner for owner in sorted(others) if not await host.owner.is_present(owner)]
        self._absent_since = {
            id: self._absent_since.get(id, now)
            for id, holder in state.holders.items()
            if holder.owner in absent
        }
        for id, since in self._absent_since.items():
            if now - since >= grace_s:
                state.leave(id)
