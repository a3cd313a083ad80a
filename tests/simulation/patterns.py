"""The ways in which people run work side by side, and stop waiting for it.

Each takes the caller and its branches. The caller takes a branch's result where such code would.
"""

import asyncio
import sys
import threading

from tests.simulation import threads

PATTERNS = {}


def pattern(name):
    return lambda function: PATTERNS.setdefault(name, function)


class Branch:
    """`begin` gives a coroutine. `start` gives a task, which may be that of a bare call."""

    def __init__(self, caller, begin, start=None):
        self._caller, self.begin = caller, begin
        self.start = start or (lambda: asyncio.create_task(begin()))

    @property
    def seen(self):
        return self._caller.seen


def _start(branches):
    return {branch.start(): branch for branch in branches}


def _take(caller, tasks, done):
    for task in [each for each in tasks if each in done]:
        task.result()
        caller.take(tasks.pop(task).seen)


@pattern("gather")
async def gather(caller, branches, patience):
    tasks = _start(branches)
    await asyncio.gather(*tasks)
    for branch in branches:
        caller.take(branch.seen)


@pattern("gather(return_exceptions=True)")
async def gather_all(caller, branches, patience):
    results = await asyncio.gather(*_start(branches), return_exceptions=True)
    errors = [each for each in results if isinstance(each, BaseException)]
    for branch, result in zip(branches, results, strict=True):
        if not isinstance(result, BaseException):
            caller.take(branch.seen)
    if errors:
        raise errors[0]


@pattern("TaskGroup")
async def task_group(caller, branches, patience):
    task = asyncio.current_task()
    cancels = task.cancelling()
    try:
        async with asyncio.TaskGroup() as group:
            for branch in branches:
                group.create_task(branch.begin())
    except ExceptionGroup as errors:
        # Before Python 3.13, a group can leave its own cancel counted, which breaks a time-out.
        if sys.version_info < (3, 13) and task.cancelling() > cancels:
            task.uncancel()
        raise errors.exceptions[0] from None
    for branch in branches:
        caller.take(branch.seen)


@pattern("as_completed")
async def as_completed(caller, branches, patience):
    for first in asyncio.as_completed([each.begin() for each in branches], timeout=patience):
        caller.take(await first)


@pattern("wait(timeout=)")
async def wait(caller, branches, patience):
    tasks = _start(branches)
    done, pending = await asyncio.wait(tasks, timeout=patience)
    _take(caller, tasks, done)
    if pending:
        raise TimeoutError


@pattern("wait(FIRST_COMPLETED), leaving the rest")
async def race(caller, branches, patience):
    tasks = _start(branches)
    _take(caller, tasks, (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0])


@pattern("wait(FIRST_COMPLETED), canceling the rest")
async def race_and_cancel(caller, branches, patience):
    tasks = _start(branches)
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    _take(caller, tasks, done)


@pattern("wait(FIRST_COMPLETED) in a loop")
async def window(caller, branches, patience):
    tasks = _start(branches)
    while tasks:
        _take(caller, tasks, (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0])


@pattern("shield")
async def shield(caller, branches, patience):
    [branch] = branches
    await asyncio.wait_for(asyncio.shield(branch.start()), patience)
    caller.take(branch.seen)


@pattern("wait_for")
async def wait_for(caller, branches, patience):
    [branch] = branches
    try:
        await asyncio.wait_for(branch.begin(), patience)
    finally:  # since Python 3.12 it makes no task, so this is the caller's own code
        caller.take(branch.seen)


@pattern("asyncio.timeout")
async def timeout(caller, branches, patience):
    [branch] = branches
    try:
        async with asyncio.timeout(patience):
            await branch.begin()
    finally:
        caller.take(branch.seen)


@pattern("to_thread")
async def to_thread(caller, branches, patience):
    [branch] = branches
    async with asyncio.timeout(patience):
        caller.take(await asyncio.to_thread(lambda: threads.blocking(branch.begin())))


# In `def` code


@pattern("ThreadPoolExecutor")
async def pool(caller, branches, patience):
    futures = [threads.submit(lambda it: threads.blocking(it.begin()), each) for each in branches]
    for future in futures:
        caller.take(future.result(patience))


@pattern("Thread")
async def thread(caller, branches, patience):
    [branch] = branches
    errors = []

    def work():
        try:
            threads.blocking(branch.begin())
        except BaseException as error:
            errors.append(error)

    (started := threading.Thread(target=work)).start()
    started.join(patience)
    if started.is_alive():
        raise TimeoutError
    caller.take(branch.seen)
    if errors:
        raise errors[0]
