"""The ledger's cells for effects: one for each effect, and one for each key.

Every change is a compare-and-swap, so two processes that race can never both win.
"""

from __future__ import annotations

from typing import Any

import msgspec

from handoffs.core.effects import APPLIED, IN_DOUBT, TRANSITIONS, Effect, Event
from handoffs.core.payloads import Payload, digest, encode
from handoffs.ledger.ledger import Ledger, add_record
from handoffs.ledger.records import Moved
from handoffs.ledger.store import Cell, Put, Write
from handoffs.runtime.effects.identity import key_cell
from handoffs.runtime.owners import Process

EFFECTS = "effect"
KEYS = "key"


class Sender(msgspec.Struct, frozen=True):
    owner: str
    process: Process
    fence: int


class Delivery(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that is known of one effect. This is a stored format."""

    effect: Effect
    sender: Sender | None = None
    # An earlier send may have landed, or a reply said that this one did: absence proves nothing.
    unprovable: bool = False
    result: Payload | None = None
    result_from: str = "reply"  # or "read_back", or "person"
    problem: str = ""
    items: tuple[str, ...] = ()  # the inbox items that wait for it to be settled

    @property
    def sends(self) -> int:
        return self.effect.sends

    def item_id(self, run: str) -> str:
        """The inbox item by which a run waits to learn what became of the latest send."""
        effect = self.effect
        return effect.send_id if run == effect.run else digest(encode([effect.send_id, run]), 6)

    def after(self, event: Event, **changes: Any) -> Delivery:
        own = {name: changes.pop(name) for name in Effect.__struct_fields__ if name in changes}
        effect = self.effect.after(event)
        effect = msgspec.structs.replace(effect, version=effect.version + 1, **own)
        return msgspec.structs.replace(self, effect=effect, **changes)

    def takes(self, event: Event) -> bool:
        return event in TRANSITIONS[self.effect.state]

    def put(self) -> Put:
        """The change that stores this, if nobody has changed the effect since it was read."""
        effect = self.effect
        return Put(Cell(EFFECTS, effect.id, encode(self), effect.run), effect.version - 1)


_decode = msgspec.json.Decoder(Delivery).decode


async def load(ledger: Ledger, id: str) -> Delivery | None:
    cell = await ledger.store.cell(EFFECTS, id)
    return _decode(cell.body) if cell else None


async def holder_of(ledger: Ledger, key: str) -> tuple[Delivery | None, int]:
    """The effect that last claimed a key, and the version of that claim."""
    cell = await ledger.store.cell(KEYS, key)
    if cell is None:
        return None, 0
    return await load(ledger, msgspec.json.decode(cell.body, type=str)), cell.version


async def holder_among(ledger: Ledger, name: str, keys: list[str]) -> tuple[Delivery | None, int]:
    """As `holder_of`, for the texts of one key. The version is that of the first text's claim."""
    holder, version = await holder_of(ledger, key_cell(name, keys[0]))
    for key in keys[1:]:
        other, _ = await holder_of(ledger, key_cell(name, key))
        if other and (holder is None or other.effect.state in (*IN_DOUBT, *APPLIED)):
            holder = other
    return holder, version


def claim(key: str, effect: Effect, version: int) -> Put:
    return Put(Cell(KEYS, key, encode(effect.id), effect.run), version)


async def save_unfenced(ledger: Ledger, delivery: Delivery) -> bool:
    """For what is true whoever owns the run: a sender's own news, or a person's decision."""
    write = Write(delivery.effect.run, puts=[delivery.put()])
    add_record(write, Moved(delivery.effect.step, delivery.effect))
    return await ledger.commit(write) == "ok"


async def report(
    ledger: Ledger, sent: Delivery, event: Event, changes: dict[str, Any]
) -> Delivery | None:
    """Record how a send ended, whatever has happened since. None if that no longer matters."""
    delivery: Delivery | None = sent
    while delivery:
        if event == "refuse" and delivery.unprovable:
            event = "lose"  # that this send wrote nothing says nothing of an earlier one
        if not delivery.takes(event) or not (delivery.sends == sent.sends or event == "reply"):
            break
        moved = delivery.after(event, **{"stopped": True, **changes})
        if await save_unfenced(ledger, moved):
            return moved
        delivery = await load(ledger, delivery.effect.id)
    return None
