"""A person's side of the inbox. Any process can decide; the run's owner learns of it."""

from __future__ import annotations

import getpass
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from handoffs.core.effects import IN_DOUBT
from handoffs.core.errors import UsageError
from handoffs.core.fingerprints import Fingerprint
from handoffs.core.inbox import InboxItem, ItemKind, ItemState
from handoffs.core.packing import Packed
from handoffs.core.payloads import preview
from handoffs.core.secrets import Secrets
from handoffs.ledger.history import History, decided
from handoffs.ledger.ledger import Ledger, add_record
from handoffs.ledger.records import ROOT, Cancel, Decided, Moved, Opened, Record
from handoffs.ledger.store import Put, RunRow, Write
from handoffs.runtime.clock import Clock
from handoffs.runtime.effects import book
from handoffs.runtime.effects.book import Delivery
from handoffs.runtime.inbox import SPACE, cell_for

# A run in one of these has something left to do when news arrives.
UNSETTLED = ("running", "ready", "input_required", "unknown")

_YES_OR_NO: tuple[ItemKind, ...] = ("approval", "diverged")
_ANSWERED: tuple[ItemKind, ...] = ("question", "halt")
_decode_item = msgspec.json.Decoder(InboxItem).decode


def who(by: str | None) -> str:
    try:
        return by or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unnamed user"


class Desk:
    def __init__(self, ledger: Ledger, clock: Clock) -> None:
        self._ledger, self._store, self._clock = ledger, ledger.store, clock

    async def items(self) -> list[InboxItem]:
        return [_decode_item(cell.body) for cell in await self._store.open_cells(SPACE)]

    async def item(self, id: str) -> tuple[InboxItem, int]:
        cell = await self._store.cell(SPACE, id)
        if cell is None:
            raise UsageError(f"The inbox has no item {id!r}. List them with `handoffs inbox`.")
        return _decode_item(cell.body), cell.version

    async def row(self, run: str) -> RunRow:
        row = await self._store.run(run)
        if row is None:
            raise UsageError(
                f"The ledger {self._store.location} has no run {run!r}. "
                "List them with `handoffs runs`."
            )
        return row

    async def tell(self, run: str, records: Sequence[Record], puts: Sequence[Put] = ()) -> bool:
        """Add news to a run and mark it ready, in one write, so that no wake-up can be lost.

        False if something changed meanwhile: read again, and decide again.
        """
        row = await self.row(run)
        status = "ready" if row.status in UNSETTLED else row.status
        marked = msgspec.structs.replace(
            row, status=status, version=row.version + 1, updated=self._clock.now()
        )
        write = Write(run, version=row.version, row=marked, puts=list(puts))
        for record in records:
            add_record(write, record)
        return await self._ledger.commit(write) == "ok"

    async def answer(self, id: str, value: Any, by: str | None) -> InboxItem:
        item, _ = await self.item(id)
        packed = self._checked(value, item) if item.kind in _ANSWERED else self._checked(None, None)
        return await self._decide(id, _ANSWERED, "answered", by, packed.plain, packed.payload.shape)

    async def extend(self, id: str, amounts: Mapping[str, Any], by: str | None) -> InboxItem:
        given = {name: amount for name, amount in amounts.items() if amount is not None}
        for name, amount in given.items():
            kinds = (int, float) if name == "usd" else (int,)
            if type(amount) not in kinds or not 0 < amount < 2**53:
                whole = "" if name == "usd" else "whole "
                raise UsageError(f"{name} is {amount!r}. Give a {whole}number above 0.")
        return await self._decide(id, ("halt",), "extended", by, given)

    async def approve(self, id: str, by: str | None) -> InboxItem:
        return await self._decide(id, _YES_OR_NO, "approved", by, None)

    async def deny(self, id: str, reason: str | None, by: str | None) -> InboxItem:
        return await self._decide(id, _YES_OR_NO, "denied", by, reason)

    def _checked(self, value: Any, item: InboxItem | None) -> Packed:
        packed = Packed(value, Secrets(self._store.key))
        if item and item.schema:
            import jsonschema

            errors = jsonschema.Draft202012Validator(item.schema).iter_errors(packed.plain)
            if error := jsonschema.exceptions.best_match(errors):
                place = "".join(f"{part}: " for part in error.absolute_path)
                raise UsageError(
                    f"That does not answer {item.id}: {place}{error.message[:300]}. Try again."
                )
            no_secrets = jsonschema.FormatChecker(())
            no_secrets.checks("password")(lambda value: not isinstance(value, str))
            validator = jsonschema.Draft202012Validator(item.schema, format_checker=no_secrets)
            if item.kind == "unknown" and not validator.is_valid(packed.plain):
                raise UsageError(
                    f"The result of {item.action} is a secret, which the ledger never stores. "
                    "Leave out the value, or give the effect a read-back and resume the run."
                )
        return packed

    async def resolve(self, id: str, applied: bool, value: Any, by: str | None) -> Delivery:
        """Settle one send of an unknown effect, named by its inbox item or by its `send_id`.

        For a held write, `applied` says that it is the earlier one.
        """
        item = (await self.item(id))[0] if await self._store.cell(SPACE, id) else None
        if item and item.repeats and applied and value is None:
            await self._decide(id, ("approval",), "resolved", by, None)
            earlier = await book.load(self._ledger, item.repeats)
            assert earlier
            return earlier
        if item and item.kind != "unknown":
            raise UsageError(f"{id} is of the kind {item.kind}. Run {item.next_command}.")
        if value is not None and not applied:
            raise UsageError("A write that was not applied has no result. Leave out the value.")
        result = self._checked(value, None if value is None else item).payload
        effect_id = (item and item.effect) or id.partition("-")[0]
        while True:
            delivery = await book.load(self._ledger, effect_id)
            if delivery is None:
                raise UsageError(f"No effect has the id {id!r}. List them with `handoffs inbox`.")
            if delivery.effect.state != "unknown":
                break
            latest = delivery.effect.send_id
            if id not in (latest, item and delivery.item_id(item.run)):
                raise UsageError(
                    f"{id} is not the latest send of {delivery.effect.action}, so nothing was "
                    f"changed. Look at the destination again, then resolve {latest}."
                )
            if not applied:
                settled = delivery.after("rule_out", by=who(by), result=None)
            elif value is None and delivery.result:
                settled = delivery.after("find", by=who(by))
            else:
                settled = delivery.after("find", by=who(by), result=result, result_from="person")
            await book.save_unfenced(self._ledger, settled)
        await self.close_items(delivery)
        effect = delivery.effect
        if effect.state == "sent":
            raise UsageError(
                f"{effect.action} is still being sent, as far as the ledger knows. Wait for it, or "
                f"if its process has died, run `handoffs resume {effect.run}`."
            )
        if applied == (effect.state == "not_applied"):
            raise UsageError(f"{effect.action} is already known to be {effect.state}; that stands.")
        return delivery

    async def close_items(self, delivery: Delivery) -> None:
        """Once an effect is settled, close its items and wake the runs that wait for it."""
        for id in () if delivery.effect.state in IN_DOUBT else delivery.items:
            while cell := await self._store.cell(SPACE, id):  # it goes when its run is pruned
                item = _decode_item(cell.body)
                # Read after the item: a read-back may by now have missed what a reply promised.
                latest = await book.load(self._ledger, delivery.effect.id)
                if item.state != "open" or latest is None or latest.effect.state == "unknown":
                    break
                effect = delivery.effect
                by = effect.by if effect.state != "submitted" and effect.by else "the runtime"
                decision = Decided(id, "resolved", self._clock.datetime(), by, effect.state)
                put = Put(cell_for(decided(item, decision)), cell.version)
                if await self.tell(item.run, [decision, Moved(item.step, effect)], [put]):
                    break

    async def _decide(
        self,
        id: str,
        kinds: Sequence[ItemKind],
        state: ItemState,
        by: str | None,
        answer: Any,
        shape: Any = None,
    ) -> InboxItem:
        while True:
            item, version = await self.item(id)
            if item.kind not in kinds:
                raise UsageError(f"{id} is of the kind {item.kind}. Run {item.next_command}.")
            was = "approved" if item.state == "used" else item.state
            if was == state and (state not in ("answered", "extended") or item.answer == answer):
                return item  # the same decision, delivered twice
            if item.state != "open" and (item.state, state) != ("approved", "denied"):
                raise UsageError(_too_late(item))
            decision = Decided(id, state, self._clock.datetime(), who(by), answer, shape)
            item = decided(item, decision)
            if await self.tell(item.run, [decision], [Put(cell_for(item), version)]):
                return item

    async def replace_deps(self, run: str, deps: Fingerprint | None) -> None:
        await self.row(run)
        while (start := (await History(run).catch_up(self._ledger)).root.start).deps != deps:
            await self.tell(run, [Opened(ROOT, msgspec.structs.replace(start, deps=deps))])

    async def cancel(self, run: str, by: str | None) -> None:
        while (await self.row(run)).status in UNSETTLED:
            if await self.tell(run, [Cancel(self._clock.now(), who(by))]):
                return


def _too_late(item: InboxItem) -> str:
    if item.state == "void":
        return f"Nothing waits for {item.id} any more. See what does with `handoffs inbox`."
    if item.state == "used":
        return f"{item.id} was approved by {item.by}, and its effect has already been sent."
    said = f" with {preview(item.answer)}" if item.state == "answered" else ""
    return f"{item.id} was already {item.state}{said} by {item.by}, and that stands."
