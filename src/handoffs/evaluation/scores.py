"""How each worker has done, for each of its variants and models."""

from __future__ import annotations

import re
from collections import Counter, defaultdict

import msgspec

from handoffs.core.outcomes import NO_USAGE
from handoffs.evaluation.splitting import BASELINE, CANDIDATE
from handoffs.evaluation.statistics import Durations, fisher_test, interval
from handoffs.evaluation.tasks import Selection, Task, recorded_tasks
from handoffs.ledger.ledger import Ledger
from handoffs.ledger.views.parts import View, fields_of

_PLACE = re.compile(r"\[[^\]]*\]")  # rows[3].total and rows[4].total are one check


class Score:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()
        self._checks: Counter[tuple[str, str]] = Counter()
        self._open = self._retried = self._repaired = self._unpriced = 0
        self._usage, self._seconds = NO_USAGE, Durations()

    def add(self, task: Task) -> None:
        if not (end := task.end):
            self._open += 1
            return
        self.outcomes[end.status] += 1
        if end.status != "completed":
            self._reasons[end.reason.code] += 1
        checks = (check for each in task.attempts if each.end for check in each.end.checks)
        self._checks.update(
            {(_PLACE.sub("[]", it.name), it.result) for it in checks if it.result != "holds"}
        )
        own = (child.start for each in task.attempts for child in each.children)
        self._repaired += any((start.kind, start.name) == ("note", "repair") for start in own)
        self._retried += len(task.attempts) > 1
        self._unpriced += task.is_unpriced
        self._usage += task.usage
        self._seconds.add(task.seconds())

    def view(self) -> View:
        count, completed = self.outcomes.total(), self.outcomes["completed"]
        checks = sorted(self._checks.items(), key=lambda each: (-each[1], each[0]))
        return {
            "tasks": count,
            "open": self._open,
            "outcomes": dict(self.outcomes.most_common()),
            "completed_rate": completed / count if count else None,
            "completed_interval": interval(completed, count),
            "reasons": dict(self._reasons.most_common()),
            "failed_checks": [
                {"name": name, "result": result, "tasks": tasks} for (name, result), tasks in checks
            ],
            "retried": self._retried,
            "repaired": self._repaired,
            "usage": fields_of(self._usage),
            "unpriced": self._unpriced,
            "median_seconds": self._seconds.quantile(0.5),
            "p95_seconds": self._seconds.quantile(0.95),
        }


class Subject(msgspec.Struct, frozen=True, order=True):
    """What one score is of."""

    worker: str
    variant: str
    model: str


async def scores(ledger: Ledger, selection: Selection) -> View:
    found: defaultdict[Subject, Score] = defaultdict(Score)
    async for task in recorded_tasks(ledger, selection):
        start = task.attempts[0].start
        found[Subject(start.name, start.variant, ", ".join(task.models))].add(task)
    workers = [fields_of(subject) | found[subject].view() for subject in sorted(found)]
    return {"workers": workers, "splits": _splits(found)}


def _splits(found: dict[Subject, Score]) -> list[View]:
    """Each candidate against its baseline, whatever models either called."""
    sides: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for subject, score in found.items():
        sides[subject.worker, subject.variant] += score.outcomes
    splits = []
    for (worker, variant), theirs in sorted(sides.items()):
        if variant.startswith(CANDIDATE) and theirs and (ours := sides.get((worker, BASELINE))):
            counts = ours["completed"], ours.total(), theirs["completed"], theirs.total()
            splits.append(
                {
                    "worker": worker,
                    "variant": variant,
                    "baseline": {"completed": counts[0], "tasks": counts[1]},
                    "candidate": {"completed": counts[2], "tasks": counts[3]},
                    "p": fisher_test(*counts),
                }
            )
    return splits
