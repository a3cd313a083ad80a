"""Starting the bridge in the background, so that it outlives whoever asked for it."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from handoffs.bridge import control
from handoffs.bridge.control import Address
from handoffs.bridge.home import Home
from handoffs.core.errors import UsageError

START_S = 60.0
_POLL_S = 0.02
_CAUSE_CHARS = 1000
_TREE_MARK = "HANDOFFS_TREE_"

# This go-between exits at once, which takes the bridge out of its caller's tree of processes.
_DETACH = """
import subprocess as s, sys
flags = getattr(s, "CREATE_NO_WINDOW", 0) | getattr(s, "CREATE_NEW_PROCESS_GROUP", 0)
print(s.Popen(sys.argv[1:], stdout=sys.stderr, start_new_session=True, creationflags=flags).pid)
"""


def running(home: Home) -> Address | None:
    """The bridge that serves a configuration. One that serves a single command does not count."""
    found = control.address(home)
    return found if found and found.config else None


def start(home: Home) -> Address:
    """The running bridge, which is started if there is none. It blocks, and raises `UsageError`."""
    if found := running(home):
        return found
    try:
        output = home.made(home.logs) / "start.log"
        with _alone(home):
            return running(home) or _ready(home, _spawn(home, output), output)
    except (OSError, sqlite3.Error, subprocess.CalledProcessError) as error:
        raise UsageError(f"The bridge did not start ({error}). Check {home.folder}.") from None


@contextlib.contextmanager
def _alone(home: Home) -> Iterator[None]:
    """SQLite's lock works on every system, and ends with the process that holds it."""
    with contextlib.closing(
        sqlite3.connect(home.folder / ".start.lock", timeout=2 * START_S)
    ) as lock:
        lock.execute("BEGIN IMMEDIATE")
        yield


def _spawn(home: Home, output: Path) -> int:
    env = {name: it for name, it in os.environ.items() if not name.startswith(_TREE_MARK)}
    serve = [sys.executable, "-P", "-m", "handoffs", "bridge", "serve", "--quiet"]
    with output.open("wb") as file:
        pid = subprocess.check_output(
            [sys.executable, "-I", "-S", "-c", _DETACH, *serve],
            stdin=subprocess.DEVNULL,
            stderr=file,
            cwd=home.folder,
            env=env | {"HANDOFFS_HOME": str(home.folder)},
        )
    return int(pid)


def _ready(home: Home, pid: int, output: Path) -> Address:
    deadline = time.monotonic() + START_S
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.status() != psutil.STATUS_ZOMBIE and not running(home):
            if time.monotonic() > deadline:
                process.kill()
                break
            time.sleep(_POLL_S)
    if found := running(home):  # which may be one that was started in another way meanwhile
        return found
    said = output.read_text(errors="replace").strip().removeprefix("Error: ")[-_CAUSE_CHARS:]
    cause = said or f"It did not listen within {START_S:g} s. See `handoffs bridge logs`."
    raise UsageError(f"The bridge did not start. {cause}")
