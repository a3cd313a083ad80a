"""Who is inside a gate, and whether one more may enter. For one process or many."""

from __future__ import annotations

import math

import msgspec


class Holder(msgspec.Struct, frozen=True, gc=False):
    """One call inside a gate. `step` is what `handoffs why` takes."""

    name: str
    step: str
    weight: int
    since: float
    owner: str = ""


class GateState(msgspec.Struct, omit_defaults=True):
    """For a named gate this is a stored format. Times are Unix time."""

    capacity: int = 0
    in_use: int = 0
    holders: dict[str, Holder] = {}
    paused_until: float = 0.0
    next_start: float = 0.0
    # Processes that wait, in turn: the weight that each needs next, and until when that stands.
    turns: dict[str, tuple[int, float]] = {}
    admitted: int = 0
    refused: int = 0
    proceeded: int = 0

    def delay(self, weight: int, capacity: int, now: float, owner: str = "") -> float:
        """Seconds until a call may enter: 0 for now, and infinity while there is no room."""
        promised = 0
        for other, (needs, _) in self.turns.items():
            if other == owner:
                break
            promised += needs
        if self.in_use + promised + weight > capacity:
            return math.inf
        return max(0.0, self.paused_until - now, self.next_start - now)

    def enter(self, ticket: str, holder: Holder, spacing_s: float) -> None:
        """Starts are spaced evenly, so no window of time ever sees more than the rate."""
        self.holders[ticket] = holder
        self.in_use += holder.weight
        self.admitted += 1
        if spacing_s:
            self.next_start = max(self.next_start, holder.since) + spacing_s * holder.weight

    def leave(self, ticket: str) -> None:
        if holder := self.holders.pop(ticket, None):
            self.in_use -= holder.weight


class GateStatistics(msgspec.Struct, frozen=True):
    """A gate at one moment. `waiting` counts only this process's calls."""

    name: str | None
    capacity: int
    in_use: int
    holders: tuple[Holder, ...]
    waiting: int
    admitted: int
    refused: int
    proceeded: int
    paused_until: float

    @classmethod
    def of(cls, name: str | None, state: GateState, waiting: int = 0) -> GateStatistics:
        counts = state.admitted, state.refused, state.proceeded
        holders = tuple(state.holders.values())
        return cls(
            name, state.capacity, state.in_use, holders, waiting, *counts, state.paused_until
        )
