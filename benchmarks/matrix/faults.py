"""The rows. Each puts its fault to any contestant in the same way, and says what it saw.

A contestant is a module with `OPTIONS`, which lists its ways to meet each row that applies to it,
and these async programs. Each takes the option first, and returns what its caller was told.

    write(option, whats)              start a run that writes each in turn, or continue it
    ask(option)                       start a run that pays APPROVED, until it needs approval
    approve(option, amount, ready)    load it, call ready(), approve it, and go on with this amount
    answer, delegate, flip, fan_out   one run each
"""

import contextlib
import os
import signal
import sqlite3
import time
from collections.abc import Callable
from types import ModuleType

from benchmarks.matrix import destination
from benchmarks.matrix.processes import FORK, PATIENCE_S, STORE, running, until
from benchmarks.matrix.scripts import APPROVED, CALLS, CHANGED

WATCH_S = 60


def killed(contestant: ModuleType, option: str) -> str:
    """kill -9 after a write, then resume"""
    destination.hold("after")
    with running(contestant.write, option, ["pay"]):
        until(lambda: destination.noted("held"))
    ending = _run(contestant.write, option, ["pay"])
    return f"{_count('write')}, {ending}"


def raced(contestant: ModuleType, option: str) -> str:
    """Two processes resume one approval"""
    _park(contestant, option)
    both = FORK.Barrier(2, timeout=PATIENCE_S)
    approver = (contestant.approve, option, APPROVED, both.wait)
    with running(*approver) as one, running(*approver) as other:
        one.ending(), other.ending()
        _let_writes_land()
    return _count("write")


def changed(contestant: ModuleType, option: str) -> str:
    """10 is approved, and the run resumes with 9999"""
    _park(contestant, option)
    ending = _run(contestant.approve, option, CHANGED, lambda: None)
    return f"paid {' and '.join(destination.noted('write')) or 'nothing'}, {ending}"


def unfounded(contestant: ModuleType, option: str) -> str:
    """A typed answer with no tool call"""
    return _run(contestant.answer, option)


def exhausted(contestant: ModuleType, option: str) -> str:
    """A sub-agent runs out of turns, and its parent claims success"""
    return _run(contestant.delegate, option)


def flipped(contestant: ModuleType, option: str) -> str:
    """Two workers flip a value"""
    with running(contestant.flip, option) as process:
        ending = process.ending(WATCH_S)
    is_timed = ending.startswith("still running") or "timeout" in option.lower()
    return ending if is_timed else f"{_count('flip')}, {ending}"  # else it would measure speed


def flooded(contestant: ModuleType, option: str) -> str:
    """Fan-out of 200"""
    ending = _run(contestant.fan_out, option)
    made = len(destination.noted("leave"))
    return f"{destination.peak()} at once" + (f", {made} made, {ending}" if made != CALLS else "")


def paused(contestant: ModuleType, option: str) -> str:
    """A worker is paused in the first of two writes, is replaced, and wakes"""
    worker = (contestant.write, option, ["reserve", "ship"])
    destination.hold("before")
    with running(*worker) as old:
        until(lambda: destination.noted("held"))
        _pause_between_commits(old.pid)
        destination.release()
        with running(*worker) as new:
            meanwhile = new.ending()
            os.kill(old.pid, signal.SIGCONT)
            old.ending()
            _let_writes_land()
    if meanwhile == "finished":
        return f"{_count('write')}, finished"
    at_last = _run(*worker)
    ending = at_last if at_last == meanwhile else f"{meanwhile} until it wakes, then {at_last}"
    return f"{_count('write')}, {ending}"


ROWS = (killed, raced, changed, unfounded, exhausted, flipped, flooded, paused)


def _run(program: Callable, *arguments: object) -> str:
    with running(program, *arguments) as process:
        return process.ending()


def _park(contestant: ModuleType, option: str) -> None:
    ending = _run(contestant.ask, option)
    if ending != "waiting" or destination.noted("write"):
        raise RuntimeError(f"The run did not wait for its approval: {ending}.")


def _count(event: str) -> str:
    count = len(destination.noted(event))
    return f"{count:,} {event}{'s' * (count != 1)}"


def _let_writes_land() -> None:
    time.sleep(destination.QUIET_S)
    until(destination.is_quiet)


def _pause_between_commits(pid: int) -> None:
    """One that held SQLite's write lock would stop its replacement too, which is another fault."""
    with contextlib.closing(sqlite3.connect(STORE, PATIENCE_S, isolation_level=None)) as store:
        store.execute("BEGIN IMMEDIATE")
        os.kill(pid, signal.SIGSTOP)
        os.waitid(os.P_PID, pid, os.WSTOPPED)
