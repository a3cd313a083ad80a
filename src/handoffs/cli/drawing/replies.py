"""The replies that are arriving from models, so that a slow one does not look like a hang."""

from __future__ import annotations

import time
from collections.abc import Iterator

from handoffs.cli.drawing.screen import Line
from handoffs.cli.drawing.wording import plural
from handoffs.runtime.progress import TokenProgress

_SHOWN = 8
_PLAIN_EVERY_S = 2.0


class Replies:
    def __init__(self) -> None:
        self._arriving: dict[str, TokenProgress] = {}
        self._changed: set[str] = set()
        self._told_at = time.monotonic()

    def take_in(self, progress: TokenProgress) -> None:
        if progress.is_last:
            self._arriving.pop(progress.step, None)
        elif progress.tokens:
            self._arriving[progress.step] = progress
            self._changed.add(progress.step)

    def lines(self) -> list[Line]:
        """All of them, for a display that is drawn again and again."""
        return list(map(_line, self._arriving.values()))[:_SHOWN]

    def news(self) -> Iterator[Line]:
        """Those that have grown, every few seconds, for a log."""
        if time.monotonic() - self._told_at >= _PLAIN_EVERY_S:
            changed, self._changed, self._told_at = self._changed, set(), time.monotonic()
            grown = [each for step, each in self._arriving.items() if step in changed]
            yield from map(_line, grown[:_SHOWN])


def _line(progress: TokenProgress) -> Line:
    arrived = f": about {plural(progress.tokens, 'token')} from {progress.model} so far"
    return Line(("… ", "dim"), (progress.agent, "bold"), (arrived, "dim"))
