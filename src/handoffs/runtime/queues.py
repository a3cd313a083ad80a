"""Which queue a run belongs on, and what the runtime asks of `cluster`, which lies above it."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import msgspec

from handoffs.core.errors import UsageError
from handoffs.core.payloads import encode
from handoffs.ledger.store import Cell, Put, RunRow, Store
from handoffs.runtime.branches import BRANCH
from handoffs.runtime.signatures import Elsewhere

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step
    from handoffs.runtime.targets import Call, Target

SPACE = "queue"
_VISITS = "visit"
DEFAULT_QUEUE = "handoffs"
DEFAULT_SLOTS = 100

_NAME = re.compile(r"[\w.-]{1,100}", re.ASCII)


def checked(queue: object) -> str:
    if queue is None or (isinstance(queue, str) and _NAME.fullmatch(queue)):
        return queue or ""
    raise UsageError(f"{queue!r:.60} cannot name a queue. Use up to 100 letters, digits and _.-")


def deps_for(queue: str, deps: Any) -> Any:
    """What a call to a target of this queue is bound with. Only its runners need its entries."""
    away = (branch := BRANCH.get()) and branch.step.run.away
    return Elsewhere(deps) if away and away.sends_to(queue) else deps


def check_input(target: Target[Any], call: Call, deps: Any) -> None:
    """Refuse a call that another process could not make from its record."""
    call.require_readable(target.name)
    if call.payload and call.payload.withheld:
        raise UsageError(
            f"The input of {target.name} holds a secret, which cannot go to a queue. "
            "Put it in the `deps` of that queue's runners."
        )
    for name in target.passed_live(call, deps):
        raise UsageError(
            f"The live argument `{name}` of {target.name} cannot go to a queue. "
            "Leave it out, and put it in the `deps` of that queue's runners."
        )


class Place(msgspec.Struct, frozen=True, omit_defaults=True):
    """A run's queue. While its row has this `version`, it sleeps `until` then. A stored format."""

    queue: str
    version: int = 0
    until: float | None = None
    told: int = 0  # the last version of its row of which Temporal has been told

    def put(self, run: str) -> Put:
        return Put(Cell(SPACE, run, encode(self), run))

    def alarm(self, row: RunRow) -> float | None:
        return self.until if self.version == row.version else None


async def place_of(store: Store, run: str) -> Place | None:
    cell = await store.cell(SPACE, run)
    return msgspec.json.decode(cell.body, type=Place) if cell else None


def visit_cell(run: str, step: str, body: bytes = b"") -> Cell:
    """Where `cluster` keeps a step's latest visit. With no body, putting it erases that."""
    return Cell(_VISITS, f"{run}/{step}", body, run)


class Away(Protocol):
    """The steps of one execution that other runners perform."""

    def sends_to(self, queue: str) -> bool:
        """Whether a step of this queue goes to another runner."""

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


# A run's flow and its deps. Raises `UsageError` if this runner does not have them.
Finder: TypeAlias = "Callable[[RunRow], Awaitable[tuple[Target[Any], Any]]]"


class Cluster(Protocol):
    async def wake(self, row: RunRow) -> bool:
        """Have a runner take a run up, if it is on a queue. False if Temporal was not reached."""

    async def serve(self, queues: Sequence[str], slots: int, find: Finder) -> None:
        """Be a runner until canceled, which hands back whatever it holds."""
