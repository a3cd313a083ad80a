"""Which of a run's steps a graph or a timeline shows, so that a run of any size stays readable."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from handoffs.ledger.history import History, StepLog
from handoffs.ledger.records import ROOT
from handoffs.ledger.views.trees import notable_steps

_ROOM = 60  # steps, within which a whole level opens by itself
_ROOM_FOR_TROUBLE = 150
_CROWD = 40  # children, past which those that are alike are folded
_MOST_GROUPS = 12
_KEPT_OF_GROUP = 3
_KEPT_AT_END = 2
_MORE = 50


class Fold(NamedTuple):
    """Siblings that stand as one. They have one status, and one name unless `name` is empty."""

    id: str
    name: str
    steps: list[StepLog]


class Outline:
    """`moves` are what a person did, in order: `open:STEP`, `close:STEP`, `show:STEP`, `more:FOLD`.

    With `whole`, nothing is closed or folded.
    """

    def __init__(self, history: History, moves: Iterable[str] = (), whole: bool = False) -> None:
        self._history, self._whole = history, whole
        self.notable = notable_steps(history)
        self._pinned: set[str] = set()
        self._more: Counter[str] = Counter()
        self.opened = set(history.steps) if whole else self._opened_at_first()
        for move in moves:
            self._make(*move.partition(":")[::2])

    def _make(self, move: str, id: str) -> None:
        if move == "open":
            self.opened.add(id)
        elif move == "close":
            self.opened.discard(id)
        elif move == "more":
            self._more[id] += _MORE
        while move == "show" and id in self._history.steps:
            self._pinned.add(id)
            self.opened.add(id := self._history.steps[id].start.parent)

    def _opened_at_first(self) -> set[str]:
        opened, level, shown = set(), [self._history.root], 1
        while level:
            below = {step.id: self._children(step) for step in level}
            fits = shown + sum(map(len, below.values())) <= _ROOM
            level = []
            for id, children in below.items():
                has_room = shown + len(children) <= _ROOM_FOR_TROUBLE
                if fits or id == ROOT or (id in self.notable and has_room):
                    opened.add(id)
                    shown += len(children)
                    level += [each for each in children if isinstance(each, StepLog)]
        return opened

    def _children(self, parent: StepLog) -> list[StepLog | Fold]:
        steps = sorted(parent.children, key=lambda child: (child.start.tick, child.start.at))
        if self._whole or len(steps) <= _CROWD:
            return list(steps)
        by_name = len({step.start.name for step in steps}) <= _MOST_GROUPS
        groups: defaultdict[tuple[str, str, bool], list[StepLog]] = defaultdict(list)
        for step in steps[:-_KEPT_AT_END]:
            status = step.end.status if step.end else "open"
            groups[step.start.name * by_name, status, step.id in self.notable].append(step)
        stands_for: dict[str, Fold | None] = {}
        for (name, _, _), group in groups.items():
            id = f"{group[0].id}+"
            rest = group[_KEPT_OF_GROUP + self._more[id] :]
            if len(rest) > 1 and (rest := [each for each in rest if each.id not in self._pinned]):
                stands_for |= {each.id: None for each in rest} | {rest[0].id: Fold(id, name, rest)}
        return [shown for step in steps if (shown := stands_for.get(step.id, step))]

    def rows(self) -> Iterator[tuple[StepLog | Fold, StepLog | None, int]]:
        """What is shown, with its parent and depth. Parents come first, and siblings in order."""
        stack: list[tuple[StepLog | Fold, StepLog | None, int]] = [(self._history.root, None, 0)]
        while stack:
            yield (row := stack.pop())
            step, _, depth = row
            if isinstance(step, StepLog) and step.id in self.opened:
                stack += [(child, step, depth + 1) for child in reversed(self._children(step))]
