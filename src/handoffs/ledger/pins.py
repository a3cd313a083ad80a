"""Telling other processes that a SQLite ledger is open, whatever else this process does.

SQLite says so with POSIX locks, and a process loses those when it closes any handle on the file.
A tool that searches or copies the project's folder does just that. The next process to close the
ledger would think itself the last, and delete the log that we go on writing to. So on Linux we
take the same locks once more, in the form that belongs to one handle and survives a fork.
"""

from __future__ import annotations

import contextlib
import os
import sqlite3
import struct
import sys
import threading
from collections import Counter
from pathlib import Path

# By the end of a file's name: the start and length of what each open connection has locked.
_IN_USE = {"": (2**30 + 2, 510), "-shm": (128, 1)}

_turn = threading.Lock()
_users: Counter[tuple[int, int]] = Counter()
_handles: dict[tuple[int, int], list[int]] = {}


class Pin:
    """Made before its connection is used, and released once that is closed.

    The connections to one file share their handles, since closing those drops SQLite's locks too.
    """

    def __init__(self, path: Path) -> None:
        found = path.stat()
        self._path, self._file = path.absolute(), (found.st_dev, found.st_ino)
        with _turn:
            _users[self._file] += 1

    def hold(self) -> None:
        """The connection has read the ledger, so both files exist."""
        if sys.platform == "linux":
            import fcntl

            with _turn, contextlib.suppress(OSError):  # an emulated Linux may lack such locks
                if self._file not in _handles:
                    handles = _handles[self._file] = []
                    for ending, span in _IN_USE.items():
                        handles.append(os.open(f"{self._path}{ending}", os.O_RDONLY))
                        lock = struct.pack("hhqqi0q", fcntl.F_RDLCK, os.SEEK_SET, *span, 0)
                        fcntl.fcntl(handles[-1], fcntl.F_OFD_SETLK, lock)

    def release(self) -> None:
        with _turn:
            _users[self._file] -= 1
            if _users[self._file]:
                return
            del _users[self._file]
            for handle in (handles := _handles.pop(self._file, [])):
                os.close(handle)
        if handles:
            # The last connection to close folds the log into the file. Ours was kept from that.
            address = f"{self._path.as_uri()}?mode=rw"
            with (
                contextlib.suppress(sqlite3.Error),
                contextlib.closing(sqlite3.connect(address, timeout=0, uri=True)) as db,
            ):
                db.execute("PRAGMA user_version")
