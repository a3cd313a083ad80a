"""What a step knows of the tasks and threads that its code has started."""

from __future__ import annotations

import asyncio
import functools
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from handoffs.runtime.side_tasks import SideTask, WatchedTask

if TYPE_CHECKING:
    from handoffs.ledger.history import StepLog
    from handoffs.runtime.branches import Branch
    from handoffs.runtime.targets import Target


class Forking:
    target: Target[Any]
    log: StepLog | None

    has_side_tasks = False
    side_tasks: tuple[SideTask, ...] = ()  # of its parent, in which it was begun

    @functools.cached_property
    def recorded_places(self) -> dict[tuple[str, str], list[int]]:
        """The places that its tasks had, by their path without the place and their arguments."""
        found: dict[tuple[str, str], set[int]] = {}
        for child in self.log.children if self.log else ():
            for stem, tasks in (child.start.forks or {}).items():
                for place, arguments in tasks:
                    found.setdefault((stem, arguments), set()).add(place)
        return {task: sorted(places, reverse=True) for task, places in found.items()}

    @functools.cached_property
    def new_forks(self) -> list[tuple[str, int, str]]:
        """The same of its tasks that the ledger does not have yet."""
        return []

    def forks_to_record(self) -> dict[str, list[tuple[int, str]]] | None:
        if not vars(self).get("new_forks"):
            return None
        forks, self.new_forks, by_stem = self.new_forks, [], defaultdict(list)
        for stem, place, arguments in forks:
            by_stem[stem].append((place, arguments))
        return by_stem

    @functools.cached_property
    def tasks(self) -> set[asyncio.Task[Any]]:
        """The live tasks that its code has created."""
        return set()

    @functools.cached_property
    def threads(self) -> set[int]:
        """The threads that its code has started and that are running."""
        return set()

    @functools.cached_property
    def unawaited(self) -> list[Any]:
        """Calls of `def` tools that its async code has made and not yet awaited."""
        return []

    def adopt(self, task: asyncio.Task[Any], creator: Branch, branch: Branch | None) -> None:
        if branch:
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)
        if self.runs_users_code:
            WatchedTask(creator, branch, task)

    @property
    def runs_users_code(self) -> bool:
        """A model's tasks and threads are its framework's, or our own."""
        return self.target.kind in ("flow", "worker") and not self.target.is_model
