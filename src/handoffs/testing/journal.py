"""A list that outlives the process that appends to it."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Journal(Generic[T]):
    """Each `append` is one write to a file, so a kill keeps the whole item or none of it.

    Only a test's own processes write that file, which is why pickle will do.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.clear()

    def append(self, item: T) -> None:
        with self._path.open("ab", buffering=0) as file:
            file.write(pickle.dumps(item))

    def clear(self) -> None:
        self._path.write_bytes(b"")

    def __iter__(self) -> Iterator[T]:
        items = []
        with self._path.open("rb") as file:
            while file.peek(1):
                items.append(pickle.load(file))
        return iter(items)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __eq__(self, other: Any) -> bool:
        return bool(list(self) == other)

    def __repr__(self) -> str:
        return repr(list(self))
