"""Following the threads and processes that users' code starts.

A thread that a step starts belongs to that step, so its calls are recorded and pass their gates.
Whatever an effect starts may write after its function has ended. Python has no hook for either, so
the functions that start them are wrapped. The wrappers do nothing outside a run.

A process is known by a variable in its environment, which outlives the process that started it.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import contextvars
import functools
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from handoffs.runtime.branches import BRANCH, Branch
from handoffs.runtime.side_threads import WatchedThread

_UNKNOWN = "unknown"  # in a mark: the process was started in a way that does not say by whom
_START_TOLERANCE_S = 1.0

# The variables that go with work into another thread. Adapters add theirs.
CARRIED: list[contextvars.ContextVar[Any]] = []
_IS_IN_POOL = contextvars.ContextVar("in_pool", default=False)

start_thread = threading.Thread.start  # for our own threads


class Started:
    """What one send of an effect has started."""

    def __init__(self, mark: str, effect: str) -> None:
        self.mark, self.effect = mark, effect
        self.futures: list[Any] = []  # tasks, and work that was given to a pool
        self.threads: list[threading.Thread] = []
        self.processes: list[Any] = []
        _mark_this_process(mark)
        _watch_loaded_pools()

    def is_running(self) -> bool:
        return (
            not all(each.done() for each in self.futures)
            or any(each.is_alive() for each in self.threads)
            or any(map(_is_alive, self.processes))
        )


STARTED: contextvars.ContextVar[Started | None] = contextvars.ContextVar("started", default=None)


class _ThisThread(threading.local):
    branch: Branch | None = None


_THIS_THREAD = _ThisThread()


def calling_branch() -> Branch | None:
    """The branch on whose behalf the calling code runs."""
    branch, own = BRANCH.get(), _THIS_THREAD.branch
    # `asyncio.to_thread` and `Context.run` give a thread its creator's variables.
    is_creators = own and branch and own.step is branch.step and own.path.startswith(branch.path)
    if own and is_creators and own is not branch and own.step.run.id_version > 1:
        return own
    return None if branch and branch.may_outlive and branch.step.closed else branch


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        if STARTED.get() or calling_branch():
            return wrapper(original, *args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, wrapped)


@functools.cache
def watch_threads_and_processes() -> None:
    _wrap(threading.Thread, "start", _start_thread)
    _wrap(concurrent.futures.ThreadPoolExecutor, "submit", _submit_to_threads)
    _wrap(subprocess.Popen, "__init__", _start_process)
    if hasattr(os, "memfd_create"):
        os.register_at_fork(after_in_child=_mark_fork)


def _watch_loaded_pools() -> None:
    """These take long to import, so they are wrapped only in a program that uses them."""
    if module := sys.modules.get("concurrent.futures.process"):
        _watch_once(module.ProcessPoolExecutor, "submit", _submit)
    if module := sys.modules.get("anyio.to_thread"):
        _watch_once(module, "run_sync", _run_in_anyio_thread)


_watch_once = functools.cache(_wrap)


def _fork(work: Any, arguments: Any) -> tuple[Branch | None, WatchedThread | None]:
    creator = calling_branch()
    if creator is None or creator.step.closed:
        return creator, None
    while isinstance(work, functools.partial):
        work, arguments = work.func, [*work.args, *work.keywords.values(), *arguments]
    if arguments and isinstance(getattr(work, "__self__", None), contextvars.Context):
        return _fork(arguments[0], arguments[1:])
    branch = creator.fork_thread(f"thread {getattr(work, '__qualname__', '')}", arguments)
    return branch, WatchedThread(creator, branch) if creator.step.runs_users_code else None


def _carrying(work: Callable[..., Any], branch: Branch | None) -> Callable[..., Any]:
    values: list[tuple[Any, Any]] = [
        (each, value) for each in (STARTED, *CARRIED) if (value := each.get(None))
    ]
    values.append((BRANCH, branch))
    own = branch if branch and not branch.step.closed and branch.step.runs_users_code else None
    running = own.step.threads if own else set()

    def run(*args: Any, **kwargs: Any) -> Any:
        tokens = [(each, each.set(value)) for each, value in values]
        _THIS_THREAD.branch = own
        running.add(threading.get_ident())
        try:
            return work(*args, **kwargs)
        finally:
            running.discard(threading.get_ident())
            _THIS_THREAD.branch = None
            for each, token in tokens:
                each.reset(token)

    return run


def _start_thread(start: Callable[..., None], thread: threading.Thread) -> None:
    if not _IS_IN_POOL.get():  # a pool's thread goes on to serve others
        branch, watched = _fork(
            getattr(thread, "_target", None) or thread.run, getattr(thread, "_args", ())
        )
        if branch and not branch.step.closed:
            branch.may_outlive = True
        if watched:
            watched.watch_thread(thread)
        vars(thread)["run"] = _carrying(thread.run, branch)
        if started := STARTED.get():
            started.threads.append(thread)
    start(thread)


def _submit_to_threads(
    submit: Callable[..., Any], pool: Any, work: Any, /, *args: Any, **kwargs: Any
) -> Any:
    branch, watched = _fork(work, [*args, *kwargs.values()])
    future = _submit(submit, pool, _carrying(work, branch), *args, **kwargs)
    if watched:
        watched.watch_future(future)
    return future


def _submit(submit: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = _IS_IN_POOL.set(True)
    try:
        future = submit(*args, **kwargs)
    finally:
        _IS_IN_POOL.reset(token)
    if started := STARTED.get():
        started.futures.append(future)
    return future


async def _run_in_anyio_thread(
    run_sync: Callable[..., Any], work: Any, /, *args: Any, **options: Any
) -> Any:
    started = STARTED.get()

    def run(*args: Any) -> Any:
        done = concurrent.futures.Future[None]()
        if started:
            started.futures.append(done)
        try:
            return work(*args)
        finally:
            done.set_result(None)

    token = _IS_IN_POOL.set(True)
    try:
        return await run_sync(run, *args, **options)
    finally:
        _IS_IN_POOL.reset(token)


def _start_process(init: Callable[..., None], process: Any, /, *args: Any, **options: Any) -> None:
    started = STARTED.get()
    if started is None:
        return init(process, *args, **options)
    given = options.get("env")
    options["env"] = {**(os.environ if given is None else given), started.mark: started.effect}
    init(process, *args, **options)
    import psutil

    with contextlib.suppress(psutil.Error):  # some, such as `sudo`, hide their environment
        started.processes.append(psutil.Process(process.pid))
    return None


def mark_of(pid: int, started: float) -> str:
    """The name of the variable that this process passes on to those that it starts."""
    return f"HANDOFFS_SENDER_{pid}_{int(started)}"


@functools.cache
def _mark_this_process(mark: str) -> None:
    os.putenv(mark, _UNKNOWN)  # for `os.system` and the like; `os.environ` stays as it is


def _mark_fork() -> None:
    """A fork shows its parent's first environment, so it is marked by the name of a file."""
    if (started := STARTED.get()) and not _IS_IN_POOL.get():
        os.memfd_create(f"{started.mark}={started.effect}")


def _is_alive(process: Any) -> bool:
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def is_any_running(mark: str, effect: str, since: float) -> bool:
    """Whether a process runs that has this mark, and may have been started for this effect."""
    import psutil

    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            value = process.environ().get(mark)
            is_new = process.create_time() > since - _START_TOLERANCE_S
            if value == effect or (value == _UNKNOWN and is_new):
                return True
            files = Path(f"/proc/{process.pid}/fd").glob("*") if is_new else ()
            if any(f"{mark}={effect}" in os.readlink(each) for each in files):
                return True
    return False
