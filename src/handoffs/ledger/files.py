"""Writing a file so that a crash or a power cut leaves it whole or as it was."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(target: Path, finish: Callable[[str], None] | None = None) -> Iterator[BinaryIO]:
    """A private draft that takes the target's place, unless the block or `finish` raises.

    `finish` is given the draft's path at the last moment.
    """
    handle, draft = tempfile.mkstemp(dir=target.parent, prefix=".handoffs-")
    try:
        with open(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(handle)
        if finish:
            finish(draft)
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_folder(target.parent)


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
