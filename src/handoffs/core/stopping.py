"""When a team must stop: it is out of rounds, gets nowhere, or goes round in a circle."""

from __future__ import annotations

import itertools
from typing import Literal, NamedTuple

HaltCause = Literal[
    "round_limit", "budget", "plateau", "oscillation", "deadlock", "runaway", "conflict"
]

PLATEAU_ROUNDS = 2


class Halt(NamedTuple):
    cause: HaltCause
    text: str


class Mark(NamedTuple):
    """Where a team stands: a digest of each key, and of its measure of progress if it has one."""

    keys: dict[str, str]
    progress: str | None = None


class _Round(NamedTuple):
    number: int
    workers: str
    mark: Mark


class Watch:
    """The rounds of one team, since it began or since a person last let it go on."""

    def __init__(self, max_rounds: int) -> None:
        self.rounds = 0
        self.limit = self._allowance = max_rounds
        self._recent: list[_Round] = []
        self._last_seen: dict[str, int] = {}
        self._returned_to: int | None = None

    def restart(self, mark: Mark) -> None:
        self._recent, self._last_seen = [], {}
        self._add("", mark)

    def note(self, workers: str, mark: Mark) -> None:
        self.rounds += 1
        self._add(workers, mark)

    def _add(self, workers: str, mark: Mark) -> None:
        place, name = len(self._recent), repr(mark)
        seen = self._last_seen.get(name)
        self._returned_to = seen if seen is not None and seen < place - 1 else None
        self._last_seen[name] = place
        self._recent.append(_Round(self.rounds, workers, mark))

    def allow(self, rounds: int | None) -> None:
        """More rounds. With no number: as many again, if they have run out."""
        self.limit += rounds or (self._allowance if self.rounds >= self.limit else 0)

    def halt(self) -> Halt | None:
        if self._returned_to is not None:
            return Halt("oscillation", self._cycle(self._returned_to))
        last = self._recent[-PLATEAU_ROUNDS - 1 :]
        measures = [each.mark.progress or each.mark.keys for each in last]
        if measures.count(measures[0]) > PLATEAU_ROUNDS:
            what = "`progress`" if last[0].mark.progress else "the state"
            tried = ", then ".join(each.workers for each in last[1:])
            text = f"it is on a plateau. {PLATEAU_ROUNDS} rounds ({tried}) did not change {what}."
            return Halt("plateau", text)
        if self.rounds >= self.limit:
            return Halt("round_limit", f"it is not done at its round limit of {self.limit}.")
        return None

    def _cycle(self, start: int) -> str:
        rounds, moves = self._recent[start:], []
        for before, after in itertools.pairwise(rounds):
            keys = [key for key, it in after.mark.keys.items() if before.mark.keys.get(key) != it]
            moves.append(f"{after.workers} (changed {', '.join(keys) or 'nothing'})")
        when = f"after round {rounds[0].number}" if rounds[0].number else "at the start"
        cycle = " -> ".join([*moves, rounds[1].workers])
        return f"it is in oscillation, and the state is again as it was {when}. The cycle: {cycle}."
