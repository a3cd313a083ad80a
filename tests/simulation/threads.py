"""Real threads that take turns with the event loops, so that a seed runs the same way each time.

A thread runs only when its process's loop hands over to it, and until it sleeps, waits or ends.
So it freezes and dies with its process.
"""

import _thread
import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading
from unittest.mock import patch

from handoffs.runtime.spawning import watch_threads_and_processes

_HUNG_S = 60
_bootstrap, _join = threading.Thread._bootstrap, threading.Thread.join
_result = concurrent.futures.Future.result
_local = threading.local()


class SeedOver(BaseException):
    """Ends the threads that are left after the verdict."""


class Turns:
    """One thread's place in the schedule."""

    has_ended = False

    def __init__(self, thread, loop):
        self._thread, self._loop = thread, loop
        self._go, self._back = _thread.allocate_lock(), _thread.allocate_lock()
        self._go.acquire(), self._back.acquire()
        self._waits = 0
        self.ended = concurrent.futures.Future()
        loop.threads.append(self)
        loop.call_soon(self._hand_over, 0, context=contextvars.Context())
        if thread.daemon:  # that of a `def` function, which counts as entered once it has one
            loop.ready.rotate()

    def run(self, work):
        _local.turns = self
        try:
            self._await_turn()
            work()
        except BaseException as error:
            self._loop.call_exception_handler({"handle": None, "exception": error})
        finally:
            self.has_ended = True
            self.ended.set_result(None)
            self._back.release()

    def wait(self, future=None, timeout_s=None):
        """Let others run, until the future is done or the time is up."""
        self._waits += 1
        wake = self._hand_over, self._waits
        if future:
            future.add_done_callback(lambda _: self._loop.call_soon(*wake))
        if timeout_s is not None:
            self._loop.call_later(timeout_s, *wake)
        self._back.release()
        self._await_turn()

    def _await_turn(self):
        self._go.acquire()
        if self._loop.is_unwinding:
            raise SeedOver

    def _hand_over(self, wait):
        if wait == self._waits and not self.has_ended:
            self._go.release()
            if not self._back.acquire(timeout=_HUNG_S):
                raise RuntimeError(f"{self._thread} blocks where the scheduler cannot see it")

    def unwind(self):
        while not self.has_ended:
            self._hand_over(self._waits)
        _join(self._thread)


def current():
    """None on an event loop."""
    return getattr(_local, "turns", None)


async def sleep(delay_s):
    """As `asyncio.sleep`, or in a thread as `time.sleep`."""
    if turns := current():
        turns.wait(timeout_s=delay_s)
    else:
        await asyncio.sleep(delay_s)


def blocking(coroutine):
    """Run it in this thread, where it never suspends. So one text serves both kinds of code."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise RuntimeError("code in a thread awaited something that needs an event loop")


def submit(work, *arguments):
    """Give it to a real pool, whose thread ends with it, since an idle one would block."""
    pool = concurrent.futures.ThreadPoolExecutor(1)
    future = pool.submit(work, *arguments)
    pool.shutdown(wait=False)
    return future


@contextlib.contextmanager
def scheduled(scheduler):
    """Meanwhile, new threads belong to the process that starts them."""

    def bootstrap(thread):  # its starter waits for it, so this is still that one's turn
        thread.turns, work = Turns(thread, scheduler.running), thread.run
        thread.run = lambda: thread.turns.run(work)
        _bootstrap(thread)

    def join(thread, timeout=None):
        current().wait(thread.turns.ended, timeout)

    def result(future, timeout=None):
        if current() and not future.done():
            current().wait(future, timeout)
            timeout = 0
        return _result(future, timeout)

    watch_threads_and_processes()
    with (
        patch.multiple(
            threading.Thread,
            _bootstrap=bootstrap,
            join=join,
            is_alive=lambda thread: not thread.turns.has_ended,
        ),
        patch.object(concurrent.futures.Future, "result", result),
    ):
        yield
