"""Virtual time. Each process has an event loop of its own, so that it can freeze or die alone."""

import asyncio
import contextlib
import heapq
import itertools
from collections import deque
from unittest.mock import patch

from tests.simulation import threads

_UNWIND_ROUNDS = 20


class Scheduler:
    def __init__(self):
        self.now = 0.0
        self.stopped = False
        self.loops = []
        self.running = None  # the loop whose turn it is
        self._timers = []
        self._order = itertools.count()

    def at(self, when, loop, callback):
        heapq.heappush(self._timers, (when, next(self._order), loop, callback))

    def after(self, delay_s, callback):
        """Something that happens in the world, whatever becomes of any process."""
        self.at(self.now + delay_s, None, callback)

    def run(self):
        timers = self._timers
        while not self.stopped:
            for loop in self.loops:
                if loop.ready:
                    loop.run_ready()
            self.now = max(self.now, timers[0][0])
            while timers and timers[0][0] <= self.now and not self.stopped:
                _, _, loop, due = heapq.heappop(timers)
                if loop is None:
                    due()
                elif not loop.dead and not due.cancelled():
                    loop.ready.append(due)

    def unwind(self):
        """End every task after the verdict. Left to the collector, it would run in a later seed."""
        self.stopped = False
        for loop in self.loops:
            loop.dead, loop.paused, loop.is_unwinding = False, False, True
            for _ in range(_UNWIND_ROUNDS):
                while loop.threads:
                    loop.threads.pop().unwind()
                if not (tasks := asyncio.all_tasks(loop)):
                    break
                for task in tasks:
                    task.cancel()
                loop.run_ready()


class Loop(asyncio.AbstractEventLoop):
    """A dead loop is never run again, so its process runs no `finally` and no `except`."""

    dead = False
    paused = False
    is_unwinding = False
    _task_factory = None

    def __init__(self, scheduler, on_error):
        self.ready, self.threads = deque(), []
        self._scheduler, self._on_error = scheduler, on_error
        scheduler.loops.append(self)

    def run_ready(self):
        ready, scheduler = self.ready, self._scheduler
        asyncio._set_running_loop(self)
        scheduler.running = self
        try:
            while ready and not (self.dead or self.paused or scheduler.stopped):
                handle = ready.popleft()
                if not handle.cancelled():
                    handle._run()
        finally:
            asyncio._set_running_loop(None)

    def time(self):
        return self._scheduler.now

    def call_soon(self, callback, *args, context=None):
        self.ready.append(handle := asyncio.Handle(callback, args, self, context))
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self._scheduler.now + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        self._scheduler.at(when, self, handle := asyncio.Handle(callback, args, self, context))
        return handle

    def run_in_executor(self, executor, work, *arguments):
        return asyncio.wrap_future(threads.submit(work, *arguments), loop=self)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        if self._task_factory:
            return self._task_factory(self, coro, **options)
        return asyncio.Task(coro, loop=self, **options)

    def get_task_factory(self):
        return self._task_factory

    def set_task_factory(self, factory):
        self._task_factory = factory

    def call_exception_handler(self, context):
        if "handle" in context:  # the others come from the collector, at no repeatable moment
            self._on_error(context["exception"])

    def get_debug(self):
        return False

    def is_running(self):
        return not self.dead

    def is_closed(self):
        return False


@contextlib.contextmanager
def seeded_sets(random):
    """asyncio starts and cancels some tasks in the order of a set. Here the seed decides that."""

    class Set(dict):
        add, remove = dict.setdefault, dict.pop

        def __init__(self, items=()):
            super().__init__(dict.fromkeys(items))

        def discard(self, item):
            self.pop(item, None)

        def __iter__(self):
            return iter(random.sample(list(self.keys()), len(self)))

    with (
        patch.object(asyncio.tasks, "set", Set, create=True),
        patch.object(asyncio.taskgroups, "set", Set, create=True),
    ):
        yield
