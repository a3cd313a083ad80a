"""A run's side of the inbox: asking a person, and waiting for the decision."""

from __future__ import annotations

import asyncio
import itertools
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from handoffs.core.facts import Fact
from handoffs.core.inbox import InboxItem, ItemKind, ItemState
from handoffs.core.payloads import digest, encode, preview
from handoffs.ledger.records import Asked, Decided, Notified
from handoffs.ledger.store import Cell, Put
from handoffs.runtime import threads
from handoffs.runtime.branches import detached
from handoffs.runtime.faults import describe

if TYPE_CHECKING:
    from handoffs.runtime.runs import Run
    from handoffs.runtime.steps import Step

WaitHook: TypeAlias = Callable[[InboxItem], object]

SPACE = "inbox"
HOOK_TIMEOUT_S = 30.0
_FACTS_SHOWN = 50
_FACT_CHARS = 2000

log = logging.getLogger("handoffs")


def cell_for(item: InboxItem) -> Cell:
    return Cell(SPACE, item.id, encode(item), item.run, item.state == "open")


def shown(facts: Sequence[Fact]) -> tuple[Fact, ...]:
    """As much evidence as a person can read. `handoffs why` has all of it."""
    return tuple(
        fact
        if len(encode(fact.value)) <= _FACT_CHARS
        else msgspec.structs.replace(fact, value=preview(fact.value, _FACT_CHARS))
        for fact in facts[-_FACTS_SHOWN:]
    )


class RunInbox:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._items = run.history.items
        self._waiters: dict[str, asyncio.Event] = {}
        self._notifying: set[asyncio.Task[None]] = set()

    def item_for(
        self, step: Step, kind: ItemKind, text: str, tag: str = "", **details: Any
    ) -> InboxItem:
        """The request that this step makes under this tag: the one that stands, or a new one."""
        run = self._run
        for place in itertools.count():
            id = digest(
                run.ledger.store.key + f"{run.id} {step.id} {kind} {tag} {place}".encode(), 6
            )
            item = self._items.get(id)
            if item is None or item.state not in ("void", "used"):
                break
        if item is None:
            details["evidence"] = shown(details.get("evidence", ()))
            at = run.clock.datetime()
            item = InboxItem(
                id=id, kind=kind, run=run.id, step=step.id, text=text, asked_at=at, **details
            )
        return item

    async def post(self, step: Step, item: InboxItem) -> None:
        """Put an item in the inbox, unless it is there, and tell the hooks, unless they know."""
        run = self._run
        if item.id not in self._items:
            step.announce()
            run.history.apply(asked := Asked(item))
            await run.commit([asked], [Put(cell_for(item))])
        if (
            run.hooks
            and self._items[item.id].state == "open"
            and item.id not in run.history.notified
        ):
            run.history.notified.add(item.id)
            self._notifying.add(task := detached(self._notify(item)))
            task.add_done_callback(self._notifying.discard)

    async def request(
        self, step: Step, kind: ItemKind, text: str, tag: str = "", **details: Any
    ) -> InboxItem:
        """Ask, and return the item once a person has decided it."""
        item = self.item_for(step, kind, text, tag, **details)
        step.item = item.id
        await self.post(step, item)
        if self._items[item.id].state == "open":
            await self.wait(step, self._waiters.setdefault(item.id, asyncio.Event()))
        return self._items[item.id]

    async def wait(self, step: Step, until: asyncio.Event) -> None:
        """Wait as for a person: on no clock, in no slot, and ready to park."""
        step.set_asking(True)
        try:
            await until.wait()
        finally:
            step.set_asking(False)
        await step.retake_slots()

    def take_in(self, decision: Decided) -> None:
        item = self._items.get(decision.item)
        if item and decision.by is not None and item.state not in ("void", "used"):
            self._run.history.apply(decision)
            if waiter := self._waiters.pop(item.id, None):
                waiter.set()

    def change(self, id: str, state: ItemState) -> tuple[Decided, Put]:
        """The record and the cell by which the run itself changes an item's state."""
        changed = msgspec.structs.replace(self._items[id], state=state)
        return Decided(id, state, self._run.clock.datetime()), Put(cell_for(changed))

    def withdraw(self, id: str) -> None:
        """Nobody waits for this item any more, so no decision on it may count."""
        self._waiters.pop(id, None)
        if id in self._items and self._items[id].state in ("open", "approved"):
            record, put = self.change(id, "void")
            self._run.history.apply(record)
            self._run.append(record, put=put)

    def withdraw_unwanted(self) -> None:
        """Withdraw what an earlier execution asked and this one, with other code, does not."""
        for item in self._run.history.open_items():
            if item.id not in self._waiters:
                self.withdraw(item.id)

    async def hooks_done(self) -> None:
        if self._notifying:
            await asyncio.wait(self._notifying, timeout=HOOK_TIMEOUT_S)
            for task in self._notifying:
                self._run.host.watch(task)

    async def _notify(self, item: InboxItem) -> None:
        try:
            for hook in self._run.hooks:
                await threads.call(hook, item)
        except Exception as error:  # with no record of it, the next resume tries again
            log.warning("on_wait failed for %s: %r", item.id, describe(error, self._run.secrets))
        else:
            self._run.append(Notified(item.id))
