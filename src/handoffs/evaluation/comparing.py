"""A baseline and a candidate on the same cases, pair by pair."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from handoffs.evaluation.cases import Case, Result
from handoffs.evaluation.statistics import interval, sign_test
from handoffs.evaluation.trials import Trial
from handoffs.evaluation.values import same_form
from handoffs.ledger.views.parts import View, fields_of


class Pair(NamedTuple):
    id: str
    baseline: Trial
    candidate: Trial

    @property
    def change(self) -> str:
        before, after = self.baseline, self.candidate
        if before.passed != after.passed:
            return "better" if after.passed else "worse"
        if before.passed:
            is_same = same_form(before.result.value) == same_form(after.result.value)
            return "same" if is_same else "other_answer"
        return "same" if _failure(before) == _failure(after) else "other_failure"


def _failure(trial: Trial) -> object:
    return trial.departures or (trial.result.status, trial.result.code)


def compare(cases: Sequence[Case], trials: Mapping[str, Sequence[Trial]]) -> View:
    """With one trial for a case, its baseline is the recording."""
    pairs = [
        Pair(case.id, *[Trial(case.outcome), *trials[case.id]][-2:])
        for case in cases
        if case.id in trials
    ]
    changes = Counter(pair.change for pair in pairs)
    return {
        "compared": len(pairs),
        "not_run": [case.id for case in cases if case.id not in trials],
        "baseline": _side([pair.baseline for pair in pairs]),
        "candidate": _side([pair.candidate for pair in pairs]),
        "better": changes["better"],
        "worse": changes["worse"],
        "p": sign_test(changes["better"], changes["worse"]),
        "tokens": _measured(pairs, lambda result: result.usage.tokens),
        "usd": _measured(pairs, lambda result: None if result.unpriced else result.usage.usd),
        "seconds": _measured(pairs, lambda result: result.seconds, statistics.median),
        "cases": [
            {
                "id": pair.id,
                "change": pair.change,
                "baseline": _trial_view(pair.baseline),
                "candidate": _trial_view(pair.candidate),
            }
            for pair in pairs
        ],
    }


def _side(trials: list[Trial]) -> View:
    passed = sum(trial.passed for trial in trials)
    stayed = [trial.result for trial in trials if not trial.departures]
    failed = [{it.name for it in result.checks if it.result != "holds"} for result in stayed]
    return {
        "passed": passed,
        "interval": interval(passed, len(trials)),
        "outcomes": dict(Counter(result.status for result in stayed).most_common()),
        "departures": dict(Counter(it.departures[0].kind for it in trials if it.departures)),
        "failed_checks": dict(Counter(name for names in failed for name in sorted(names))),
    }


def _measured(
    pairs: list[Pair],
    measure: Callable[[Result], float | None],
    typical: Callable[[list[float]], float] = statistics.fmean,
) -> View | None:
    """Over the cases in which both went to their end. One that was stopped early looks cheap."""
    whole = (it for it in pairs if not (it.baseline.departures or it.candidate.departures))
    amounts = ((measure(it.baseline.result), measure(it.candidate.result)) for it in whole)
    known = [(ours, theirs) for ours, theirs in amounts if ours is not None and theirs is not None]
    if not known:
        return None
    more, less = sum(b > a for a, b in known), sum(b < a for a, b in known)
    return {
        "cases": len(known),
        "baseline": typical([ours for ours, _ in known]),
        "candidate": typical([theirs for _, theirs in known]),
        "more": more,
        "less": less,
        "p": sign_test(more, less),
    }


def _trial_view(trial: Trial) -> View:
    return {
        "passed": trial.passed,
        **fields_of(trial.result),
        "departures": msgspec.to_builtins(trial.departures),
    }
