"""Entering a piece of code again within one execution, without repeating its finished steps.

A framework may resume a function by running it from its start, as LangGraph does after an
`interrupt`. The ledger replays only what earlier executions recorded, so this covers the rest.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step


class Reentry:
    """The children that one step begins in a block of code, over all passes through that block."""

    def __init__(self, parent: Step, only_writes: bool = False) -> None:
        """With `only_writes`, a later pass reads anew and asks its model anew."""
        self.parent, self._outer, self._only_writes = parent, REENTRY.get(), only_writes
        self._begun: list[Step] = []
        self._reusable: defaultdict[tuple[str, str], deque[Step]] = defaultdict(deque)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """One pass. The nth identical call gets the nth step that an earlier pass completed."""
        self._reusable.clear()
        for step in self._begun:
            while step.next_attempt:
                step = step.next_attempt
            if step.outcome is None or (self._only_writes and not step.outcome.effects):
                continue
            if step.outcome.status == "completed":
                self._reusable[step.target.kind, step.call.digest].append(step)
        token = REENTRY.set(self)
        try:
            yield
        finally:
            REENTRY.reset(token)

    def earlier(self, kind: str, digest: str) -> Step | None:
        if steps := self._reusable.get((kind, digest)):
            return steps.popleft()
        outer = self._outer
        step = outer.earlier(kind, digest) if outer and outer.parent is self.parent else None
        if step:
            self._begun.append(step)
        return step

    def add(self, step: Step) -> None:
        self._begun.append(step)
        if self._outer and self._outer.parent is self.parent:
            self._outer.add(step)


REENTRY: contextvars.ContextVar[Reentry | None] = contextvars.ContextVar("reentry", default=None)
