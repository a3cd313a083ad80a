"""Noticing that the result of a task was never taken, so that its writes count as unused.

That happens when `asyncio.wait` or `shield` gives up on the task, and when `gather` or a
`TaskGroup` raises because of another task. asyncio reports neither, so they are read from the
calls that its waiters make on the task.
"""

from __future__ import annotations

import asyncio
import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handoffs.runtime.branches import Branch
    from handoffs.runtime.steps import Step

_WATCH = "handoffs_side_task"
_HOOKED = ("add_done_callback", "remove_done_callback", "result")


class SideTask:
    """A task that a step's own code has created."""

    untaken_since = 0  # the tick from which its result counts as untaken
    is_given_up = False  # while it was still at work
    effects_before = 0  # how many effects the run had then
    _ended = 0

    def __init__(self, task: asyncio.Task[Any], creator: Branch) -> None:
        self.creator, self._run = creator, creator.step.run
        self.children: list[Step] = []  # those that it began and that have written
        self._created = self._run.next_tick()
        self.lineage: tuple[SideTask, ...] = (self, *side_tasks_of(creator.step))
        task.add_done_callback(self._on_done)
        setattr(task, _WATCH, self)
        hooks: list[Any] = [self._on_wait, self._on_wait_over, self._on_result]
        for name, hook in zip(_HOOKED, hooks, strict=True):
            setattr(task, name, functools.partial(hook, task))

    def _on_wait(self, task: asyncio.Task[Any], *args: Any, **kwargs: Any) -> None:
        if not task.done():
            self._taken()
            self.creator.awaited[self] = None
        type(task).add_done_callback(task, *args, **kwargs)

    def _on_wait_over(self, task: asyncio.Task[Any], callback: Any) -> int:
        if not task.done():
            self._untaken()
            self.is_given_up, self.effects_before = True, len(self._run.history.effects)
        return type(task).remove_done_callback(task, callback)

    def _on_result(self, task: asyncio.Task[Any]) -> Any:
        result = type(task).result(task)
        self._taken()
        return result

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._ended = self._run.next_tick()
        # Not `exception()`, after which asyncio would no longer log one that nobody looked at.
        has_failed = task.cancelled() or getattr(task, "_exception", None) is not None
        if has_failed and self in (awaited := self.creator.awaited):
            self.creator.awaited = {}
            for other in awaited:
                if not 0 < other._ended < self._created:
                    other._untaken()
        if not self.children:
            self._taken()
        if not self.children or has_failed:
            self._release(task)

    @staticmethod
    def _release(task: asyncio.Task[Any]) -> None:
        """They refer to the task, which would otherwise wait for the garbage collector."""
        for name in _HOOKED:
            delattr(task, name)

    def _untaken(self) -> None:
        if not self.untaken_since:
            self.untaken_since = self._run.next_tick()
            self.creator.step.tally.untaken[self] = None

    def _taken(self) -> None:
        self.creator.awaited.pop(self, None)
        if self.untaken_since:
            self.untaken_since, self.is_given_up = 0, False
            del self.creator.step.tally.untaken[self]


def side_tasks_of(step: Step) -> tuple[SideTask, ...]:
    """The side tasks of this step in which the calling code runs, innermost first."""
    task: SideTask | None = getattr(asyncio.current_task(), _WATCH, None)
    return task.lineage if task and task.creator.step is step else ()
