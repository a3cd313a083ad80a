"""Each part of a trial runs in a forked process, which stays until it is killed."""

import asyncio
import contextlib
import multiprocessing
import os
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

PATIENCE_S = 90
STORE = Path("store.db")  # where a contestant keeps its runs
OUTPUT = Path("output.log")
FORK = multiprocessing.get_context("fork")


class Process:
    def __init__(self, program: Callable[[], Awaitable[str]]) -> None:
        self._said, theirs = FORK.Pipe(duplex=False)
        self._process = FORK.Process(target=lambda: asyncio.run(_serve(program, theirs.send)))
        self._process.start()
        theirs.close()
        self.pid = self._process.pid

    def ending(self, patience_s: float = PATIENCE_S) -> str:
        """What the program's caller got."""
        if not self._said.poll(patience_s):
            return f"still running after {patience_s:g} s"
        return self._said.recv()

    def kill(self) -> None:
        self._process.kill()
        self._process.join()


async def _serve(program: Callable[[], Awaitable[str]], say: Callable[[str], None]) -> None:
    output = os.open(OUTPUT, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    try:
        say(await program())
    except Exception as error:
        traceback.print_exc()
        say(f"raised `{type(error).__name__}`")
    await asyncio.Event().wait()  # work that it left in the background may still write


@contextlib.contextmanager
def running(program: Callable[..., Awaitable[str]], *arguments: object) -> Iterator[Process]:
    process = Process(lambda: program(*arguments))
    try:
        yield process
    finally:
        process.kill()


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("A contestant never reached the point of its fault.")
        time.sleep(0.01)
