"""A run's history as all of its writers have made it, from which each takes the part it lacks."""

from __future__ import annotations

import asyncio
import copy
from collections import ChainMap, Counter, defaultdict
from typing import Any, cast

from handoffs.core.artifacts import handle_of
from handoffs.core.inbox import InboxItem
from handoffs.ledger.history import History, StepLog
from handoffs.ledger.ledger import Ledger
from handoffs.ledger.records import Asked, Ended, Record


class Mirror(History):
    """One for each run in a process, so that a record is read once however many steps visit."""

    def __init__(self, run: str) -> None:
        super().__init__(run)
        self.revisions: Counter[tuple[str, bytes]] = Counter()
        self._asked: defaultdict[str, list[str]] = defaultdict(list)  # by step
        self._reading = asyncio.Lock()

    async def catch_up(self, ledger: Ledger) -> History:
        async with self._reading:
            return await super().catch_up(ledger)

    def apply(self, record: Record) -> None:
        super().apply(record)
        if isinstance(record, Asked):
            self._asked[record.item.step].append(record.item.id)
        elif isinstance(record, Ended) and (fact := self.steps[record.step].fact):
            self.revisions[fact.subject] += 1

    def lend(self, to: History) -> None:
        """Let another history look up any step, and so any evidence, without copying them."""
        to.steps, to._imported = cast(Any, ChainMap({}, self.steps)), self._imported

    def graft(self, step: str, onto: History) -> list[InboxItem]:
        """Copy a step and all below it to another history. Returns their inbox items."""
        items = []
        for log in _copy(self.steps[step]).walk():
            onto.steps[log.id] = log
            items += [self.items[id] for id in self._asked.get(log.id, ())]
            if (handle := handle_of(log.id)) in self.artifacts:
                onto.artifacts[handle] = self.artifacts[handle]
            for effect in filter(None, (log.effect, *log.effects)):
                onto.learn(self.effects[effect.id])
                onto.effect_steps[effect.id] = self.effect_steps[effect.id]
                if effect.key in onto.effects:  # it is the compensation of that one
                    onto.learn(self.effects[effect.key])
        for item in items:
            onto.items[item.id] = item
            if item.step in self.denials:
                onto.denials[item.step] = self.denials[item.step]
            if item.id in self.notified:
                onto.notified.add(item.id)
        return items


def _copy(log: StepLog) -> StepLog:
    """A step at work must not find the records that it adds among those that it resumed with."""
    other = copy.copy(log)
    other.children, other.grants = list(map(_copy, log.children)), dict(log.grants)
    return other
