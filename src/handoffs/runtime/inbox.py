"""A run's side of the inbox: asking a person, and waiting for the decision."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from handoffs.core.facts import Fact
from handoffs.core.inbox import InboxItem, ItemKind, ItemState
from handoffs.core.logs import logger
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

log = logger()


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
        self._interruptible: set[str] = set()
        self._deferred: dict[asyncio.Event, Callable[[], InboxItem]] = {}
        self._has_diverged = any(item.kind == "diverged" for item in self._items.values())
        self._notifying: set[asyncio.Task[None]] = set()

    def _find(self, step: Step, kind: ItemKind, tag: str) -> tuple[str, InboxItem | None]:
        run, place = self._run, 0
        while True:
            id = digest(
                run.ledger.store.key + f"{run.id} {step.id} {kind} {tag} {place}".encode(), 6
            )
            item, place = self._items.get(id), place + 1
            if item is None or item.state not in ("void", "used"):
                return id, item

    def standing(self, step: Step, kind: ItemKind, tag: str) -> InboxItem | None:
        """The request that this step has made under this tag, unless it is void or used up."""
        return self._find(step, kind, tag)[1]

    def item_for(
        self, step: Step, kind: ItemKind, text: str, tag: str = "", **details: Any
    ) -> InboxItem:
        """The request that stands, or a new one that has yet to be posted."""
        id, item = self._find(step, kind, tag)
        if item:
            return item
        for name in ("evidence", "before"):
            details[name] = shown(details.get(name, ()))
        run, at = self._run.id, self._run.clock.datetime()
        return InboxItem(id=id, kind=kind, run=run, step=step.id, text=text, asked_at=at, **details)

    async def post(self, item: InboxItem, only_with: Put | None = None) -> bool:
        """Put an item in the inbox and tell the hooks. False if `only_with` could not be made."""
        run, asked = self._run, Asked(item)
        if not only_with:  # known at once, so that a step that closes meanwhile withdraws it
            run.history.apply(asked)
        if not await run.commit([asked], [Put(cell_for(item)), *filter(None, [only_with])]):
            return False
        if only_with:
            run.history.apply(asked)
        self.notify(item.id)
        return True

    def notify(self, id: str) -> None:
        run, item = self._run, self._items.get(id)
        if run.hooks and item and item.state == "open" and id not in run.history.notified:
            run.history.notified.add(id)
            self._notifying.add(task := detached(self._notify(item)))
            task.add_done_callback(self._notifying.discard)

    async def _stand(self, item: InboxItem, waiter: asyncio.Event) -> None:
        self._waiters[item.id] = waiter
        if item.id in self._items:
            self.notify(item.id)
        else:
            await self.post(item)

    async def request(
        self,
        step: Step,
        kind: ItemKind,
        text: str,
        tag: str = "",
        interruptible: bool = False,
        **details: Any,
    ) -> InboxItem:
        """Ask, and return the item once a person has decided it.

        An `interruptible` request also returns, still open, when an unknown effect is settled.
        """
        item = self.item_for(step, kind, text, tag, **details)
        for id in step.items:
            if id != item.id and self._items[id].state == "open":
                self.withdraw(id)
        step.items += (item.id,)
        if item.state == "open":
            if interruptible:
                self._interruptible.add(item.id)
            step.announce()
            await self._stand(item, waiter := asyncio.Event())
            await self.wait(step, waiter)
        return self._items[item.id]

    async def request_when_idle(
        self, step: Step, make: Callable[[], InboxItem]
    ) -> InboxItem | None:
        """Wait for `release_deferred`, and ask a person only if nothing else can move.

        Returns the item if it has been decided, and None if it is time to look again.
        """
        if self._has_diverged and (item := make()).state != "open":
            return item
        self._deferred[waiter := asyncio.Event()] = make
        try:
            await self.wait(step, waiter)
        finally:
            del self._deferred[waiter]
        return None

    @property
    def has_deferred(self) -> bool:
        return bool(self._deferred)

    def release_deferred(self) -> None:
        for waiter in self._deferred:
            waiter.set()

    async def post_deferred(self) -> bool:
        """The run is idle, so ask what was put off. False if the answer is already there."""
        for waiter, make in list(self._deferred.items()):
            self._has_diverged = True
            if (item := make()).state != "open":
                self.release_deferred()
                return False
            await self._stand(item, waiter)
        return True

    async def wait(self, step: Step, until: asyncio.Event) -> None:
        """Wait as for a person: on no clock, in no slot, and ready to park."""
        step.set_asking(True)
        try:
            await until.wait()
        finally:
            step.set_asking(False)
        await step.retake_slots()

    def watch(self, ids: Sequence[str]) -> asyncio.Event:
        """Set when one of these requests is decided, or when an unknown effect is settled."""
        self._interruptible.update(ids)
        self._waiters |= dict.fromkeys(ids, waiter := asyncio.Event())
        return waiter

    def awaited(self) -> list[str]:
        return [id for id in self._waiters if self._items[id].state == "open"]

    def take_in(self, decision: Decided) -> None:
        item = self._items.get(decision.item)
        if item and decision.by is not None and item.state not in ("void", "used"):
            self._run.history.apply(decision)
            if waiter := self._waiters.pop(item.id, None):
                waiter.set()
            if item.kind == "diverged":
                self.release_deferred()
            if item.kind == "unknown":
                self.interrupt()

    def interrupt(self) -> None:
        """An effect has been settled, so the requests that a guard made may be needless."""
        while self._interruptible:
            if waiter := self._waiters.get(self._interruptible.pop()):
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
            if item.id not in self._waiters and item.kind != "unknown":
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
