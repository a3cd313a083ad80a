"""A person's side of the inbox. Any process can decide; the run's owner learns of it."""

from __future__ import annotations

import getpass
from collections.abc import Sequence
from typing import Any

import msgspec

from handoffs.core.errors import UsageError
from handoffs.core.inbox import InboxItem, ItemKind, ItemState
from handoffs.core.packing import Packed
from handoffs.core.payloads import preview
from handoffs.core.secrets import Secrets
from handoffs.ledger.history import decided
from handoffs.ledger.ledger import Ledger, add_record
from handoffs.ledger.records import Cancel, Decided, Record
from handoffs.ledger.store import Put, RunRow, Write
from handoffs.runtime.clock import Clock
from handoffs.runtime.inbox import SPACE, cell_for

# A run in one of these has something left to do when news arrives.
UNSETTLED = ("running", "ready", "input_required", "unknown")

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
        import jsonschema

        plain = Packed(value, Secrets(self._store.key)).plain
        item, _ = await self.item(id)
        if item.schema:
            errors = jsonschema.Draft202012Validator(item.schema).iter_errors(plain)
            if error := jsonschema.exceptions.best_match(errors):
                place = "".join(f"{part}: " for part in error.absolute_path)
                raise UsageError(
                    f"That does not answer {id}: {place}{error.message[:300]}. Answer it again."
                )
        return await self._decide(id, ("question",), "answered", by, plain)

    async def _decide(
        self, id: str, kinds: Sequence[ItemKind], state: ItemState, by: str | None, answer: Any
    ) -> InboxItem:
        while True:
            item, version = await self.item(id)
            if item.kind not in kinds:
                raise UsageError(f"{id} is of the kind {item.kind}. Run {item.next_command}.")
            if item.state == state and item.answer == answer:
                return item  # the same decision, delivered twice
            if item.state != "open":
                raise UsageError(_too_late(item))
            decision = Decided(id, state, self._clock.datetime(), who(by), answer)
            item = decided(item, decision)
            if await self.tell(item.run, [decision], [Put(cell_for(item), version)]):
                return item

    async def cancel(self, run: str, by: str | None) -> None:
        while (await self.row(run)).status in UNSETTLED:
            if await self.tell(run, [Cancel(self._clock.now(), who(by))]):
                return


def _too_late(item: InboxItem) -> str:
    if item.state == "void":
        return f"Nothing waits for {item.id} any more. See what does with `handoffs inbox`."
    said = f" with {preview(item.answer)}" if item.state == "answered" else ""
    return f"{item.id} was already {item.state}{said} by {item.by}, and that stands."
