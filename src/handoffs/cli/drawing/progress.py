"""A run's progress on stderr, read from the ledger, whichever process drives it."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

from handoffs.cli.drawing.replies import Replies
from handoffs.cli.drawing.screen import Line
from handoffs.cli.drawing.trees import step_spans, tree_lines
from handoffs.cli.drawing.wording import duration, mark, plural
from handoffs.cli.session import Session
from handoffs.core.errors import LedgerError
from handoffs.ledger.history import History
from handoffs.ledger.records import ROOT, Ended, Opened, Record
from handoffs.ledger.views import Folding, View, step_view, tree_view
from handoffs.runtime.drivers import ACTIVE
from handoffs.runtime.runtime import Runtime

if TYPE_CHECKING:
    from rich.live import Live

_TICK_S = 0.1
_IDLE_TO_BUSY = 20  # drawing a large run takes no more than this fraction of the run's time
_COMPLETED_LISTED = 20
_SLOW_S = 0.5  # a plain line tells of a step's start only once it has taken this long
_EASY_LINES = 15
_LAST_LINES = 40
# The first of these that makes the tree easy to take in is drawn.
_FOLDINGS = (Folding(), Folding(closed=True), Folding(above=2, keep=0, closed=True))


class _Watched(History):
    def __init__(self, run: str) -> None:
        super().__init__(run)
        self.changed: dict[str, None] = {}

    def apply(self, record: Record) -> None:
        super().apply(record)
        if isinstance(record, Opened | Ended) and record.step != ROOT:
            self.changed[record.step] = None


def _news_of(step: View, reason: str = "") -> Line:
    took = "" if step["seconds"] is None else duration(step["seconds"])
    return Line(*step_spans(step, "started"), f"  {took}  {reason}")


class Progress:
    """A live tree on a terminal, and otherwise a line for each step."""

    def __init__(self, session: Session, runtime: Runtime, run: str) -> None:
        self.history = _Watched(run)
        self._session, self._screen, self._host = session, session.err, runtime.host
        self._replies = Replies()
        runtime.host.on_tokens = self._replies.take_in
        self._live: Live | None = None
        self._said_waiting = False
        self._completed: Counter[str] = Counter()

    @contextlib.asynccontextmanager
    async def shown(self) -> AsyncIterator[None]:
        await self.history.catch_up(self._host.ledger)
        self.history.changed.clear()
        with self._drawing():
            ticking = asyncio.create_task(self._tick())
            try:
                yield
            finally:
                ticking.cancel()
                await asyncio.wait([ticking])
        await self.history.catch_up(self._host.ledger)

    def conclude(self) -> None:
        """Leave the last word on the screen."""
        if not self._live:
            self._screen.show(self._last_lines())
            return
        lines = self._tree("open")
        if len(lines) > _LAST_LINES:
            more = f"… and {plural(len(lines) - _LAST_LINES, 'more line')}"
            lines[_LAST_LINES:] = [self._session.hint(more, "show", self.history.run)]
        self._screen.show(lines)

    @contextlib.contextmanager
    def _drawing(self) -> Iterator[None]:
        if not self._screen.is_terminal or self._screen.console.is_dumb_terminal:
            yield
            return
        from rich.live import Live

        self._live = Live(
            console=self._screen.console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        with self._live:
            yield

    async def _tick(self) -> None:
        pause_s = _TICK_S
        while True:
            await asyncio.sleep(pause_s)
            began = time.process_time()
            with contextlib.suppress(LedgerError):  # the run finds out from its own writes
                await self.history.catch_up(self._host.ledger)
                await self._mention_owner()
            if self._live:
                self._draw(self._live)
            else:
                self._screen.show([*self._news(), *self._replies.news()])
            pause_s = max(_TICK_S, (time.process_time() - began) * _IDLE_TO_BUSY)

    async def _mention_owner(self) -> None:
        if self._said_waiting or self.history.run in self._host.drivers:
            return
        row = await self._host.ledger.store.run(self.history.run)
        if row and row.status in ACTIVE and not await self._host.is_free(row):
            self._said_waiting = True
            if await self._host.is_queued(row.id):
                return
            self._screen.say(
                (f"Another live process owns run {row.id}. ", "yellow"),
                "Waiting for it; if it stops, this one takes over.",
            )

    def _draw(self, live: Live) -> None:
        from rich.text import Text

        console, lines = live.console, [*self._tree(""), *self._replies.lines()]
        half = max(console.height - 4, 2) // 2
        if len(lines) > 4 * half:
            del lines[2 * half : -2 * half]
        rows = [row for line in lines for row in line.rows(console)]
        if len(rows) > 2 * half:  # the newest steps are last
            rows[half:-half] = [Text("…", "dim")]
        live.update(Text("\n", no_wrap=True).join(rows), refresh=True)

    def _tree(self, if_open: str) -> list[Line]:
        lines: list[Line] = []
        for folding in _FOLDINGS if ROOT in self.history.steps else ():
            lines = list(tree_lines(tree_view(self.history, folding), if_open=if_open))
            if len(lines) <= _EASY_LINES:
                break
        return lines

    def _news(self) -> Iterator[Line]:
        history = self.history
        changed, history.changed = history.changed, {}
        steps = (history.steps[id] for id in changed)
        for step in sorted(steps, key=lambda step: (step.end or step.start).tick):
            end, name = step.end, step.start.name
            if end and end.status != "completed":
                yield _news_of(step_view(history, step), end.reason.message)
                continue
            self._completed[name] += bool(end)
            if self._completed[name] > _COMPLETED_LISTED:
                continue
            if end or time.time() - step.start.at > _SLOW_S:
                yield _news_of(step_view(history, step))
            else:
                history.changed[step.id] = None

    def _last_lines(self) -> Iterator[Line]:
        yield from self._news()
        for name, count in self._completed.items():
            if count > _COMPLETED_LISTED:
                more = plural(count - _COMPLETED_LISTED, "more call")
                yield Line(mark("completed"), f"{name}: {more} completed")
        self._completed.clear()
