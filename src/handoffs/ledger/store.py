"""What a store must offer. It knows no rules: only rows, versions and all-or-nothing writes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Literal, Protocol

import msgspec

Verdict = Literal["ok", "fenced", "conflict"]


class RunRow(msgspec.Struct, frozen=True, gc=False):
    """Where a run stands.

    `status` is `running` while it has an owner, `ready` when it has news that no owner has seen,
    and otherwise the status of its outcome. `version` grows with every change to the row, and
    `fence` with every change of owner.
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
    """

    run: str = ""
    fence: int | None = None
    version: int | None = None
    row: RunRow | None = None
    records: list[tuple[str, str, bytes]] = []  # run, kind, JSON
    puts: list[Put] = []
    blobs: dict[str, bytes] = {}


class Store(Protocol):
    """Every method raises `LedgerError` when the store cannot do it."""

    location: str
    key: bytes  # random for each ledger, for keyed hashes

    async def commit(self, writes: Sequence[Write]) -> list[Verdict]:
        """Apply, in order and in one durable commit, each write whose conditions hold."""

    async def run(self, id: str) -> RunRow | None: ...

    async def runs(self, statuses: Collection[str] = (), limit: int | None = None) -> list[RunRow]:
        """Runs with one of these statuses, or with any if none is given, newest first."""

    async def records(
        self, run: str, after: int = 0, kinds: Collection[str] = ()
    ) -> list[tuple[int, bytes]]:
        """A run's records past the position `after`, in order, each with its position."""

    async def blobs(self, hashes: Collection[str]) -> dict[str, bytes]: ...

    async def cell(self, space: str, key: str) -> Cell | None: ...

    async def open_cells(self, space: str) -> list[Cell]: ...

    async def close(self) -> None: ...
