"""What a store must offer. It knows no rules: only rows, versions and all-or-nothing writes."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Collection, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import msgspec

from handoffs.core.errors import LedgerError

Verdict = Literal["ok", "fenced", "conflict"]

# A whole ledger as it travels between stores. Runs and cells come oldest first, and `open` is a
# bool. A record's position is unique in its ledger. `uses` says which runs have stored which blob.
TABLES = {
    "runs": ("id", "flow", "status", "version", "fence", "owner", "created", "updated", "note"),
    "records": ("position", "run", "kind", "body"),
    "cells": ("space", "key", "body", "run", "open", "version"),
    "blobs": ("hash", "body"),
    "uses": ("run", "hash"),
}
Part: TypeAlias = tuple[str, list[tuple[Any, ...]]]  # a table, and a few megabytes of its rows


class RunRow(msgspec.Struct, frozen=True, gc=False):
    """Where a run stands.

    `status` is `running` while it has an owner, `ready` when it has news that no owner has seen,
    `pruned` when only its tombstone is left, and otherwise the status of its outcome. `version`
    grows with every change to the row, and `fence` with every change of owner.
    """

    id: str
    flow: str
    status: str
    version: int
    fence: int
    owner: str | None
    created: float
    updated: float
    note: str = ""


class Cell(msgspec.Struct, frozen=True, gc=False):
    """The present state of something that outlives a step, or that several runs share."""

    space: str
    key: str
    body: bytes
    run: str = ""
    open: bool = False
    version: int = 0


class Put(msgspec.Struct, frozen=True, gc=False):
    """Replace a cell, or delete it if the body is empty. `expect=0` means that it must be new."""

    cell: Cell
    expect: int | None = None


class Write(msgspec.Struct):
    """Changes that land together or not at all.

    They land only if the run still has this `fence` and this `version` (0 for a new run), and
    every cell has the version that its `Put` expects. None sets no condition.

    With `erase`, its records (one at least) replace the run's, at later positions, and the blobs
    that only this run has stored go. A blob that another run is storing at that moment stays.
    """

    run: str = ""
    fence: int | None = None
    version: int | None = None
    row: RunRow | None = None
    records: list[tuple[str, str, bytes]] = []  # run, kind, JSON
    puts: list[Put] = []
    blobs: dict[str, bytes] = {}
    erase: bool = False


def refusal(location: str, seal: str) -> LedgerError:
    """Why a store takes no write: it has this seal or, with none, another key than it had."""
    why = seal or "was filled with a copy after this process had opened it. Start it again."
    return LedgerError(f"The ledger {location} {why}")


class Store(Protocol):
    """Every method raises `LedgerError` when the store cannot do it."""

    location: str  # shown to people, so without a password
    key: bytes  # random for each ledger, for keyed hashes

    async def commit(self, writes: Sequence[Write]) -> list[Verdict]:
        """Apply, in order and in one durable commit, each write whose conditions hold.

        Raises `refusal` if the ledger is sealed, or if its key is no longer `self.key`.
        """

    async def run(self, id: str) -> RunRow | None: ...

    async def runs(
        self,
        statuses: Collection[str] = (),
        limit: int | None = None,
        *,
        flow: str = "",
        text: str = "",
        before: str = "",
    ) -> list[RunRow]:
        """The runs that pass each filter that is not empty, newest first.

        `text` is any part of the id, flow or note, in which ASCII letters match in either case.
        `before` is the id of the last run of the page before.
        """

    async def records(
        self, run: str, after: int = 0, kinds: Collection[str] = ()
    ) -> list[tuple[int, bytes]]:
        """A run's records past the position `after`, in order, each with its position."""

    async def blobs(self, hashes: Collection[str]) -> dict[str, bytes]: ...

    async def cell(self, space: str, key: str) -> Cell | None: ...

    async def open_cells(self, space: str) -> list[Cell]: ...

    async def now(self) -> float | None:
        """The Unix time by which leases are judged. None: each process has that clock itself."""

    async def changed(self, seen: int | None, timeout_s: float) -> int:
        """Wait for a change since the call that returned `seen`, and return the next such mark.

        With None it returns at once. A change to a run's row ends the wait, whoever made it. Any
        other may not, so read again after a time-out too.
        """

    async def scrub(self, shrink: bool = False) -> bool:
        """Make erased rows' space fit for reuse. True if it also rewrote the ledger.

        That leaves no trace of them and gives the space back, but writers wait. So it takes
        `shrink`, unless the store knows that it will be quick.
        """

    async def sealed(self) -> str:
        """The seal, or empty. It is the rest of a sentence that begins "The ledger X"."""

    async def seal(self, seal: str, expect: str) -> bool:
        """Replace the seal if it is `expect`. No commit lands after a seal has been set."""

    def dump(self) -> AsyncGenerator[Part, None]:
        """Every row as of one moment, in the order of `TABLES`, without holding up writers."""

    async def load(self, seal: str, key: bytes, parts: AsyncIterable[Part]) -> None:
        """Replace the key and every row. It may stop halfway, and must if the seal is another."""

    async def close(self) -> None: ...
