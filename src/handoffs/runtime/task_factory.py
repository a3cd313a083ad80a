"""Seeing each task that a step or an effect creates. asyncio's only hook is the task factory."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable
from typing import Any

from handoffs.runtime import spawning
from handoffs.runtime.branches import BRANCH, arguments_of, is_single_call


class _TaskFactory:
    """It stays in front of any factory that the program sets, which gets every task after it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self.users = loop, 0
        self._next: Any = loop.get_task_factory()
        loop.set_task_factory(self)
        vars(loop).update(
            handoffs_task_factory=self,
            get_task_factory=lambda: self._next,
            set_task_factory=lambda factory: setattr(self, "_next", factory),
        )

    def remove(self) -> None:
        for name in ("handoffs_task_factory", "get_task_factory", "set_task_factory"):
            delattr(self._loop, name)
        self._loop.set_task_factory(self._next)

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        given = options.get("context")
        creator = BRANCH.get() if given is None else given.get(BRANCH)
        if creator is None or creator.step.closed or loop is not creator.step.run.loop:
            task = self._create(coro, options)
            if started := spawning.STARTED.get():
                started.futures.append(task)
            return task
        has_own_branch = not is_single_call(coro)
        if has_own_branch:
            branch = creator.fork(getattr(coro, "__qualname__", ""), arguments_of(coro))
            context = contextvars.copy_context() if given is None else given.copy()
            context.run(BRANCH.set, branch)
            if given is None and self._next:  # which may take no `context`
                task = context.run(self._create, coro, options)
            else:
                task = self._create(coro, options | {"context": context})
        else:
            task = self._create(coro, options)
        creator.step.adopt(task, creator, has_own_branch)
        return task

    def _create(self, coro: Any, options: dict[str, Any]) -> Any:
        if self._next:
            return self._next(self._loop, coro, **options)
        return asyncio.Task(coro, loop=self._loop, **options)


def watch_tasks() -> Callable[[], None]:
    """Follow the tasks of this loop, until the returned function is called."""
    spawning.watch_threads_and_processes()
    loop = asyncio.get_running_loop()
    factory = getattr(loop, "handoffs_task_factory", None) or _TaskFactory(loop)
    factory.users += 1

    def stop() -> None:
        factory.users -= 1
        if not factory.users:
            factory.remove()

    return stop
