"""Telling apart the concurrent branches of one step, the same way on every resume.

Two branches may make identical calls in either order. Each task that a step's code creates is
therefore named when it is created: by its function, and its place among its creator's tasks of
that function. Tasks may be created in another order on resume, as `asyncio.as_completed` does, so
one with the arguments of a recorded task gets that task's place.
"""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import itertools
from collections.abc import Callable, Coroutine, Iterable, Mapping
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeVar

from handoffs.core.fingerprints import SCALARS, attributes

if TYPE_CHECKING:
    from handoffs.runtime.effects.contention import Read
    from handoffs.runtime.effects.retracing import LaterWrite
    from handoffs.runtime.side_tasks import SideTask
    from handoffs.runtime.steps import Step

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

# These create their tasks in the same order each time. Adapters add their frameworks.
ORDERLY_PACKAGES = {"handoffs", "anyio"}
_PARTS_COMPARED = 16
_CHARS_COMPARED = 2000


class Branch:
    """One line of execution in a step. The calls of an `aside` one, a check, are not its work."""

    forked_from: Branch | None = None
    tick = 0
    may_outlive = False  # it is a thread, which belongs to no run once its step has ended
    is_shared = False  # by the tasks of another event loop
    progress = 0  # the calls and tasks that it has made
    later_writes: tuple[LaterWrite, ...] = ()
    side_tasks: tuple[SideTask, ...] = ()  # of its step, in which it runs; innermost first

    def __init__(self, step: Step, path: str = "", aside: bool = False) -> None:
        self.step, self.path, self.aside = step, path, aside
        self._counts: dict[str, int] = {}
        self.reads: dict[str, Read] = {}  # the latest, by the call's identity

    @functools.cached_property
    def awaited(self) -> dict[SideTask, None]:
        """Its tasks that are waited for together, and whose results are still to be taken."""
        return {}

    @functools.cached_property
    def _places_taken(self) -> set[tuple[str, int]]:
        return set()

    def place_of(self, name: str) -> int:
        """How many times this branch has used `name` before."""
        place = self._counts.get(name, 0)
        self._counts[name] = place + 1
        self.progress += 1
        return place

    def uses_of(self, name: str) -> int:
        return self._counts.get(name, 0)

    def fork(self, name: str, arguments: Iterable[Any] = ()) -> Branch:
        self.progress += 1
        return self.fork_thread(name, arguments)

    def fork_thread(self, name: str, arguments: Iterable[Any]) -> Branch:
        """This is no `progress`: the first release did not count threads, and ledgers hold that."""
        run, summary = self.step.run, [_summary(each) for each in arguments]
        digest = run.secrets.keyed(ascii(summary).encode())[:8] if summary else ""
        stem = f"{self.path}{name}"
        recorded = self.step.recorded_places.get((stem, digest), [])
        while recorded and (name, recorded[-1]) in self._places_taken:
            recorded.pop()
        place = recorded[-1] if recorded else self._free_place(name)
        if self.step.log:
            self._places_taken.add((name, place))
        if digest and not recorded:
            self.step.new_forks.append((stem, place, digest))
        branch = Branch(self.step, f"{stem}#{place}/", self.aside)
        branch.forked_from, branch.tick = self, run.next_tick()
        branch.side_tasks = self.side_tasks
        return branch

    def _free_place(self, name: str) -> int:
        place = self._counts.get(name, 0)
        while (name, place) in self._places_taken:
            place += 1
        self._counts[name] = place + 1
        return place


def _summary(value: Any, depth: int = 0) -> Any:
    """Enough of an argument to tell most of them apart, and nothing that a resume changes."""
    if isinstance(value, SCALARS):
        return value[:_CHARS_COMPARED] if isinstance(value, str | bytes) else value
    parts: Iterable[Any] = ()
    if inspect.iscoroutine(value):
        parts = arguments_of(value)
    elif depth < 2 and isinstance(value, Mapping):
        parts = value.values()
    elif depth < 2:
        parts = value if isinstance(value, list | tuple) else attributes(value).values()
    return [_summary(each, depth + 1) for each in itertools.islice(parts, _PARTS_COMPARED)]


def arguments_of(coroutine: Any) -> list[Any]:
    """Those of a call that has not begun, and the scalars that its function closed over."""
    if (frame := getattr(coroutine, "cr_frame", None)) is None:
        return []
    if str(frame.f_globals.get("__name__")).partition(".")[0] in ORDERLY_PACKAGES:
        return []
    closed_over = frame.f_code.co_freevars
    return [
        value
        for name, value in frame.f_locals.items()
        if name not in closed_over or isinstance(value, SCALARS)
    ]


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


def is_single_call(coroutine: Any) -> bool:
    return getattr(coroutine, "cr_code", None) in _single_calls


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
