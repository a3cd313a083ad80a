"""Which queue a run belongs on, and what the runtime asks of `cluster`, which lies above it."""

from __future__ import annotations

import re
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from handoffs.core.errors import UsageError
from handoffs.core.payloads import encode
from handoffs.ledger.store import Cell, Put, RunRow, Store

if TYPE_CHECKING:
    from handoffs.runtime.runs import Run
    from handoffs.runtime.steps import Step
    from handoffs.runtime.targets import Target

SPACE = "queue"
DEFAULT_QUEUE = "handoffs"
# A shorter sleep keeps its runner, which costs less than replaying the run.
LONG_SLEEP_S = 30.0

_NAME = re.compile(r"[\w.-]{1,100}", re.ASCII)


def checked(queue: object) -> str:
    if queue is None or (isinstance(queue, str) and _NAME.fullmatch(queue)):
        return queue or ""
    raise UsageError(f"{queue!r:.60} cannot name a queue. Use up to 100 letters, digits and _.-")


class Place(msgspec.Struct, frozen=True, omit_defaults=True):
    """A run's queue. While its row has this `version`, it sleeps `until` then. A stored format."""

    queue: str
    version: int = 0
    until: float | None = None

    def put(self, run: str) -> Put:
        return Put(Cell(SPACE, run, encode(self), run))

    def alarm(self, row: RunRow) -> float | None:
        return self.until if self.version == row.version else None


async def place_of(store: Store, run: str) -> Place | None:
    cell = await store.cell(SPACE, run)
    return msgspec.json.decode(cell.body, type=Place) if cell else None


class Away(Protocol):
    """The steps of one execution that other runners perform."""

    def stand_in(self, step: Step) -> Target[Any]:
        """What performs a step here: its target, or one that sends it to its queue."""

    async def settle(self, effect: str, queue: str) -> None:
        """Have a runner of this queue find out what became of an effect."""

    async def recall(self, step: Step) -> None:
        """Shut the door on those at or below this step, and learn all that they did."""

    def puts_off(self, step: Step, close: Callable[[], None]) -> bool:
        """If a step cannot close before a `recall`, start that, and call `close` after it."""

    async def closed(self) -> None:
        """Wait for each closing that was put off."""


class Cluster(Protocol):
    def away(self, run: Run) -> Away: ...

    def wake(self, row: RunRow) -> Coroutine[Any, Any, None]:
        """Have a runner take a run up, if it is on a queue and needs one."""
