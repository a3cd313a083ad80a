"""The outside system: a log in the trial's folder, which outlives every contestant's process."""

import asyncio
import fcntl
import itertools
import time
from pathlib import Path

KEYED = "idempotency key"  # the option under which a contestant gives each write a key
QUIET_S = 1.0

_LOG, _HOLD = Path("destination.log"), Path("destination.hold")
_REPLY_S = 0.2


def note(event: str, detail: object = "") -> None:
    with _LOG.open("a") as log:
        log.write(f"{event} {detail}\n")


def noted(event: str) -> list[str]:
    return [detail for name, detail in _events() if name == event]


def hold(moment: str) -> None:
    """Keep the next write waiting, "before" or "after" it lands, so that a signal finds it."""
    _HOLD.write_text(moment)


def release() -> None:
    _HOLD.unlink()


def is_quiet() -> bool:
    return not _LOG.exists() or time.time() - _LOG.stat().st_mtime > QUIET_S


async def write(what: str, keyed: bool = False) -> str:
    """If it is `keyed`, `what` is its idempotency key, and a repeat is dropped."""
    await _wait_if_held("before")
    with _LOG.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (keyed and what in noted("write")):
            note("write", what)
    await _wait_if_held("after")
    await asyncio.sleep(_REPLY_S)
    return "written"


async def read(page: int) -> str:
    """Read one page of the order book."""
    note("read", page)
    return f"page {page}, and there is more"


async def switch(to: bool) -> bool:
    """Turn the feature on or off."""
    note("flip", to)
    return to


async def call(number: int) -> int:
    """Make one slow call."""
    note("enter")
    # The first calls stay until no more arrive, so that the peak is the same on a slow machine.
    while not (is_quiet() or noted("leave")):
        await asyncio.sleep(0.25)
    await asyncio.sleep(0.01)
    note("leave")
    return number


def peak() -> int:
    changes = ({"enter": 1, "leave": -1}.get(name, 0) for name, _ in _events())
    return max(itertools.accumulate(changes, initial=0))


def _events() -> list[tuple[str, str]]:
    lines = _LOG.read_text().splitlines() if _LOG.exists() else []
    return [line.partition(" ")[::2] for line in lines]


async def _wait_if_held(moment: str) -> None:
    if _HOLD.exists() and _HOLD.read_text() == moment and not noted("held"):
        note("held")
        while _HOLD.exists():
            await asyncio.sleep(0.01)
