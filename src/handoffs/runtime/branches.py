"""Telling apart the concurrent branches of one step, the same way on every resume.

Two branches may make identical calls in either order. Each task that a step's code creates is
therefore named when it is created: by its function, and its place among its creator's tasks of
that function. asyncio's only hook for this is the loop's task factory.
"""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class Branch:
    """One line of execution in a step. The calls of an `aside` one, a check, are not its work."""

    __slots__ = ("_counts", "aside", "forked_from", "path", "progress", "step", "tick")

    def __init__(self, step: Step, path: str = "", aside: bool = False) -> None:
        self.step, self.path, self.aside = step, path, aside
        self._counts: dict[str, int] = {}
        self.forked_from: Branch | None = None
        self.tick = 0
        self.progress = 0  # the calls and forks that it has made

    def place_of(self, name: str) -> int:
        """How many times this branch has used `name` before."""
        place = self._counts.get(name, 0)
        self._counts[name] = place + 1
        self.progress += 1
        return place

    def uses_of(self, name: str) -> int:
        return self._counts.get(name, 0)

    def fork(self, name: str) -> Branch:
        branch = Branch(self.step, f"{self.path}{name}#{self.place_of(name)}/", self.aside)
        branch.forked_from, branch.tick = self, self.step.run.next_tick()
        return branch


BRANCH: contextvars.ContextVar[Branch | None] = contextvars.ContextVar("branch", default=None)

_single_calls: set[CodeType] = set()


def single_call(function: F) -> F:
    """Mark a function that makes one step, at once. A task of it stays in its creator's branch,
    so that `gather` over handoffs resumes even if their order changes."""
    _single_calls.add(function.__code__)
    return function


def detached(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task of the runtime's own, which belongs to no step."""
    context = contextvars.copy_context()
    context.run(BRANCH.set, None)
    return asyncio.Task(work, loop=asyncio.get_running_loop(), context=context)


class _TaskFactory:
    def __init__(self, previous: Any) -> None:
        self.previous = previous
        self.users = 0

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        context = options.get("context")
        branch = BRANCH.get() if context is None else context.get(BRANCH)
        if branch and not branch.step.closed and getattr(coro, "cr_code", 0) not in _single_calls:
            branch = branch.fork(getattr(coro, "__qualname__", ""))
            options["context"] = contextvars.copy_context() if context is None else context.copy()
            options["context"].run(BRANCH.set, branch)
        else:
            branch = None
        if self.previous:
            task = self.previous(loop, coro, **options)
        else:
            task = asyncio.Task(coro, loop=loop, **options)
        if branch:
            branch.step.adopt(task)
        return task


def watch_tasks() -> Callable[[], None]:
    """Name the tasks that steps create on this loop, until the returned function is called."""
    loop = asyncio.get_running_loop()
    installed: Any = loop.get_task_factory()
    factory = installed if isinstance(installed, _TaskFactory) else _TaskFactory(installed)
    loop.set_task_factory(factory)
    factory.users += 1

    def stop() -> None:
        factory.users -= 1
        if not factory.users and loop.get_task_factory() is factory:
            loop.set_task_factory(factory.previous)

    return stop


_WAITS_FOR_OTHERS = ("asyncio.locks", "asyncio.queues", "asyncio.task", "handoffs.")


def is_passive(task: asyncio.Task[Any]) -> bool:
    """Whether a task only waits for other tasks and steps, with no timer or I/O of its own."""
    waiter = getattr(task, "_fut_waiter", None)
    if waiter is None or waiter.done():
        return task.done()
    if isinstance(waiter, asyncio.Task) or type(waiter).__name__ == "_GatheringFuture":
        return True
    innermost: Any = task.get_coro()
    while hasattr(getattr(innermost, "cr_await", None), "cr_frame"):
        innermost = innermost.cr_await
    frame = getattr(innermost, "cr_frame", None)
    if frame is None or frame.f_code is asyncio.sleep.__code__:
        return False
    return str(frame.f_globals.get("__name__")).startswith(_WAITS_FOR_OTHERS)
