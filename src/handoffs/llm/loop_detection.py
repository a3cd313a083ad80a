"""Noticing that a model's tool calls have stopped bringing it anything."""

from __future__ import annotations

from collections.abc import Iterable

from handoffs.core.outcomes import Stop
from handoffs.core.payloads import digest, encode

DEFAULT_MAX_REPEATS = 4


class LoopDetector:
    """A call brings nothing new if it gets the answer that the same call got the last time."""

    def __init__(self, agent: str, limit: int | None) -> None:
        self._agent, self._limit = agent, limit
        self._answers: dict[str, str] = {}
        self._in_a_row, self._was_told = 0, False

    def start_over(self) -> None:
        """Something has changed, so looking at everything again is proper work."""
        self._answers.clear()
        self._in_a_row, self._was_told = 0, False

    def after(self, calls: Iterable[tuple[str, str, bool]]) -> str:
        """Take in one reply's calls, each with its answer and whether it wrote.

        Returns what the model must be told, if anything. Raises `Stop` if it has been told.
        """
        if self._limit is None:
            return ""
        made = [(_mark(call), _mark(answer), wrote) for call, answer, wrote in calls]
        new = [wrote for call, answer, wrote in made if self._answers.get(call) != answer]
        if any(new):
            self.start_over()
        self._answers |= {call: answer for call, answer, _ in made}
        if new:  # the calls of one reply have no order, so one new answer clears them all
            self._in_a_row, self._was_told = 0, False
            return ""
        self._in_a_row += len(made)
        if self._in_a_row < self._limit:
            return ""
        if self._was_told:
            message = (
                f"{self._agent} went round in circles: it was told that its tool calls brought "
                f"nothing new, and made {self._in_a_row} more like them. Give it another task or "
                "other tools. If it is meant to poll, raise its `max_repeats=`."
            )
            raise Stop("failed", "circling", message)
        count, self._in_a_row, self._was_told = self._in_a_row, 0, True
        return (
            f"Your last {count} tool calls brought nothing new. Do something else, or answer "
            f"and say what is missing. After {self._limit} more like them you will be stopped."
        )


def _mark(text: str) -> str:
    return digest(encode(text), 16)
