"""The ledger's cells for a step on a queue. These are stored formats.

A *visit* is one execution of such a step, by a runner that does not own its run: the *guest*. The
owner posts it, one guest takes it, and it is over when the step ends or parks, or the guest is
lost. Guests write to the run itself, under its fence, for as long as they are not *recalled*.
"""

from __future__ import annotations

from typing import Literal

import msgspec

from handoffs.cluster.references import Reference
from handoffs.core.effects import Effect
from handoffs.core.facts import Fact
from handoffs.core.payloads import encode
from handoffs.ledger.records import Ended
from handoffs.ledger.store import Cell, Put, Store
from handoffs.runtime.effects.repeats import Unused
from handoffs.runtime.queues import visit_cell

RECALLS = "recall"


class Order(msgspec.Struct, omit_defaults=True):
    """What a guest must know of the steps above its own, which only the owner has in memory."""

    target: Reference | None = None
    settles: str = ""  # with no target: the effect that it is to read back
    lineage: tuple[str, ...] = ()
    depth: int = 0
    levels_left: float = 0
    limited: tuple[str, ...] = ()  # the limits that a user has set on some budget
    below_a_model: bool = False
    may_park_asleep: bool = False
    facts: list[Fact] = []  # that an effect rests on
    artifacts: list[str] = []  # that it was handed
    # The earlier writes that it may repeat:
    unused: list[Unused] = []
    chosen_before: list[str] = []
    effects: list[Effect] = []


class Request(msgspec.Struct, omit_defaults=True):
    """For what the whole run shares: `more` of its budgets, or an artifact's next version."""

    used: dict[str, float] = {}
    more: dict[str, float] = {}
    artifact: str = ""


class Grant(msgspec.Struct, omit_defaults=True):
    limits: dict[str, float] = {}
    refusals: dict[str, str] = {}  # for each limit that is less than was asked for: why
    version: int = 0


class Visit(msgspec.Struct, frozen=True, omit_defaults=True):
    run: str
    step: str
    ids: tuple[str, ...]  # those of the visits that it is a part of, then its own
    fence: int
    queue: str
    order: Order
    state: Literal["posted", "taken", "asking", "parked", "ended", "lost"]
    request: Request | None = None
    grant: Grant | None = None
    waits: tuple[str, ...] = ()  # parked: for these inbox items
    until: float | None = None  # parked: or for this time
    end: Ended | None = None
    runner: str = ""  # the owner id of the one that has taken it

    @property
    def id(self) -> str:
        return self.ids[-1]

    def put(self, expect: int | None = None) -> Put:
        return Put(visit_cell(self.run, self.step, encode(self)), expect)

    def erase(self) -> Put:
        return Put(visit_cell(self.run, self.step))

    def recall(self) -> Put:
        return Put(Cell(RECALLS, self.id, b"true", self.run))

    def unless_recalled(self) -> list[Put]:
        """Conditions for a write. They change nothing, since they erase what is not there."""
        return [Put(Cell(RECALLS, id, b""), 0) for id in self.ids]

    async def is_recalled(self, store: Store) -> bool:
        return any([await store.cell(RECALLS, id) for id in self.ids])


_decode = msgspec.json.Decoder(Visit).decode


async def load(store: Store, run: str, step: str) -> tuple[Visit | None, int]:
    """A step's latest visit, and the version of its cell."""
    named = visit_cell(run, step)
    cell = await store.cell(named.space, named.key)
    return (_decode(cell.body), cell.version) if cell else (None, 0)
