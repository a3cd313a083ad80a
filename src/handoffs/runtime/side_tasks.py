"""Noticing that the result of a task or a thread was dropped, so that its writes count as unused.

That happens when a wait for it times out or is canceled, and when `gather` or a `TaskGroup` raises
because of another task. Python reports neither, so they are read from the calls that its waiters
make on it.
"""

from __future__ import annotations

import asyncio
import functools
import types
import weakref
from typing import TYPE_CHECKING, Any

from handoffs.runtime.effects.write_index import Query, WriteIndex

if TYPE_CHECKING:
    from handoffs.runtime.branches import Branch
    from handoffs.runtime.steps import Step

_WATCH = "handoffs_side_task"
_HOOKED = ("add_done_callback", "remove_done_callback", "result")


class Dropped:
    """Tasks that one branch dropped at one time. They may still be at work."""

    def __init__(self, creator: Branch) -> None:
        self.creator, self.tick = creator, creator.step.run.next_tick()
        self.progress, self.size = creator.progress, 0
        # The children that wrote in these tasks, and those begun instead, with their effects' ids.
        self.writers, self.later = (
            WriteIndex[tuple["Step", str]](),
            WriteIndex[tuple["Step", str]](),
        )

    def has(self, child: Step) -> bool:
        return any(task.dropped is self for task in child.side_tasks)

    def precedes(self, child: Step) -> bool:
        return self.tick < parted(child, self.creator.path) and not self.has(child)


def parted(child: Step, path: str) -> int:
    """The last tick at which a call was still in one line of execution with the branch `path`."""
    since, branch = child.since, child.caller
    if child.side_tasks and child.side_tasks[0].creator is branch:  # the call is a task itself
        since = child.side_tasks[0].created
    while branch and branch.forked_from and not path.startswith(branch.path):
        since, branch = branch.tick, branch.forked_from
    return since


def note_writer(child: Step, id: str) -> None:
    """A child of a step that has side tasks stands for this effect."""
    assert child.parent
    for task in child.side_tasks:
        task.writers[child, id] = None
        if task.dropped:
            _add(task.dropped.writers, child, id)
    for dropped in child.parent.tally.dropped:
        if dropped.precedes(child):
            _add(dropped.later, child, id)


def _add(index: WriteIndex[tuple[Step, str]], child: Step, id: str) -> None:
    index.add((child, id), Query(child.run.effects.now[id], child.handoff))


def side_tasks_of(branch: Branch) -> tuple[SideTask, ...]:
    """Those in which the calling code runs, innermost first."""
    task: SideTask | None = getattr(asyncio.current_task(), _WATCH, None)
    return task.lineage if task and task.creator is branch else branch.side_tasks


class SideTask:
    """A task or a thread that a step's own code has started, with its `branch` if it has one."""

    dropped: Dropped | None = None
    _ended = 0
    _waiter = ""
    _has_inner = False  # it has started tasks or threads, which may write after its end

    def __init__(self, creator: Branch, branch: Branch | None) -> None:
        self.creator, self._branch, self._run = creator, branch, creator.step.run
        self.created = self._run.next_tick()
        self.writers: dict[tuple[Step, str], None] = {}  # its children, with their effects' ids
        self._outer = creator.side_tasks
        creator.step.has_side_tasks = True
        if self._outer:
            self._outer[0]._has_inner = True
        if branch:
            branch.side_tasks = self.lineage

    @property
    def lineage(self) -> tuple[SideTask, ...]:
        return (self, *self._outer)

    def _await(self) -> None:
        self._take()
        self.creator.awaited[self] = None

    def _take(self) -> None:
        self.creator.awaited.pop(self, None)
        if dropped := self.dropped:
            self.dropped = None
            dropped.size -= 1
            if not dropped.size:
                del self.creator.step.tally.dropped[dropped]
            if dropped.later and self._run.history.items:  # a hold may have become needless
                self._run.inbox.interrupt()

    def _drop(self) -> None:
        creator = self.creator
        creator.awaited.pop(self, None)
        if self.dropped or (self._ended and not (self.writers or self._has_inner)):
            return
        everyone = creator.step.tally.dropped
        dropped = next(reversed(everyone), None)
        is_same_time = dropped and (dropped.creator, dropped.progress) == (
            creator,
            creator.progress,
        )
        if not (dropped and is_same_time and self.created < dropped.tick):
            everyone[dropped := Dropped(creator)] = None
        self.dropped = dropped
        dropped.size += 1
        for child, id in self.writers:
            _add(dropped.writers, child, id)

    def _end(self, has_failed: bool) -> None:
        self._ended = self._run.next_tick()
        if has_failed and self in self.creator.awaited:
            drop_awaited(self.creator, self.created)
        if self._branch and not (has_failed or self.writers or self.dropped):
            self.creator.reads |= self._branch.reads  # it only read, and for its creator
        self._branch = None
        may_write = self.writers or (self.dropped and self._has_inner)
        if not may_write and self._waiter != "as_completed":
            self._take()


def drop_awaited(creator: Branch, since: int) -> None:
    """Those that ended before `since` were of an earlier wait, which never asked for results."""
    awaited, creator.awaited = creator.awaited, {}
    for task in awaited:
        if not 0 < task._ended < since:
            task._drop()


class WatchedTask(SideTask):
    _group: Any = None

    def __init__(self, creator: Branch, branch: Branch | None, task: asyncio.Task[Any]) -> None:
        super().__init__(creator, branch)
        task.add_done_callback(self._on_done)
        setattr(task, _WATCH, self)
        hooks: list[Any] = [self._on_wait, self._on_wait_over, self._on_result]
        for name, hook in zip(_HOOKED, hooks, strict=True):
            setattr(task, name, functools.partial(hook, task))

    def _on_wait(self, task: asyncio.Task[Any], callback: Any, **options: Any) -> None:
        if not task.done():
            self._await()
            self._waiter = str(getattr(callback, "__qualname__", "")).partition(".")[0]
            self._group = callback.__self__ if self._waiter == "TaskGroup" else None
            waiting = asyncio.current_task()
            if waiting and not isinstance(waiting.cancel, types.FunctionType):
                _watch_for_cancel(waiting, self.creator)
        type(task).add_done_callback(task, callback, **options)

    def _on_wait_over(self, task: asyncio.Task[Any], callback: Any) -> int:
        if task.done():
            self.creator.awaited.pop(self, None)
        else:
            self._drop()
        return type(task).remove_done_callback(task, callback)

    def _on_result(self, task: asyncio.Task[Any]) -> Any:
        result = type(task).result(task)
        if self._waiter == "as_completed" and self in self.creator.awaited:
            drop_awaited(self.creator, self.created)  # the loop may never come back for the rest
        self._take()
        return result

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        # Not `exception()`, after which asyncio would no longer log one that nobody looked at.
        has_failed = task.cancelled() or getattr(task, "_exception", None) is not None
        self._end(has_failed)
        if self._group and not has_failed and len(getattr(self._group, "_tasks", ())) == 1:
            self._leave_group()
        self._group = None if has_failed or not self.writers else self._group
        if has_failed or not (self.writers or self._waiter == "as_completed"):
            for name in _HOOKED:  # they refer to the task, which would wait for the collector
                delattr(task, name)

    def _leave_group(self) -> None:
        """All of its `TaskGroup` have succeeded, which is all that a group tells its caller."""
        awaited, group = self.creator.awaited, self._group
        for task in [each for each in awaited if getattr(each, "_group", None) is group]:
            del awaited[task]


def _watch_for_cancel(task: asyncio.Task[Any], branch: Branch) -> None:
    """That is how a time-out ends a wait, even one whose results have just come."""
    get_task, get_branch = weakref.ref(task), weakref.ref(branch)

    def cancel(*args: Any, **kwargs: Any) -> bool:
        task, branch = get_task(), get_branch()
        assert task
        if branch and branch.awaited and not task.done():
            drop_awaited(branch, next(reversed(branch.awaited)).created)
        return type(task).cancel(task, *args, **kwargs)

    task.cancel = cancel  # type: ignore[method-assign]
