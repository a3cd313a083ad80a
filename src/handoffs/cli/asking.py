"""Asking in place, when the person that a run waits for is at the terminal."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
from collections.abc import Sequence

from handoffs.cli.drawing.items import KINDS, item_lines
from handoffs.cli.drawing.screen import Line
from handoffs.cli.session import Session
from handoffs.core.errors import UsageError
from handoffs.ledger.views import View
from handoffs.runtime.host import POLL_S
from handoffs.runtime.runtime import Runtime

_LINE_BYTES = 65536


def is_possible(session: Session) -> bool:
    if session.json or os.name != "posix" or not (os.isatty(0) and session.err.is_terminal):
        return False
    with contextlib.suppress(OSError):  # a job in the background would be stopped by its read
        return os.tcgetpgrp(0) == os.getpgrp()
    return True


async def ask(session: Session, runtime: Runtime, items: Sequence[View]) -> bool:
    """Put each item to the person. False if they leave the first for later."""
    try:
        for place, item in enumerate(items):
            if not await _ask_one(session, runtime, item):
                return place > 0
        return bool(items)
    finally:
        session.err.say()


async def _ask_one(session: Session, runtime: Runtime, item: View) -> bool:
    import termios

    kind = KINDS[item["kind"]]
    if item["kind"] != "question":  # keys pressed before it was shown must not decide it
        termios.tcflush(0, termios.TCIFLUSH)
    session.err.show(item_lines(item))
    while True:
        session.err.write(f"{kind.prompt(item)} (Ctrl-D for later): ", end="")
        typed = await _read_while_open(runtime, item["id"])
        if typed is None:
            session.err.show([Line(), Line("It was decided elsewhere.")])
            return True
        if not typed.endswith("\n"):
            return False
        if typed.strip():
            try:
                await kind.decide(runtime, item["id"], typed.strip())
            except UsageError as error:
                session.complain(str(error))
            else:
                return True


async def _read_while_open(runtime: Runtime, id: str) -> str | None:
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, typed.set)
    try:
        while (await runtime.host.desk.item(id))[0].state == "open":
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(typed.wait(), POLL_S)
                return os.read(0, _LINE_BYTES).decode(sys.stdin.encoding, "replace")
        return None
    finally:
        loop.remove_reader(0)
