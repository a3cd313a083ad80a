"""Where a run's tokens and money went. Each token of each model call is in exactly one part."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from handoffs.core.outcomes import NO_USAGE, Usage
from handoffs.ledger.history import History, StepLog, next_attempt, without
from handoffs.ledger.records import ROOT

Part: TypeAlias = Literal["work", "coordination", "overhead", "waste"]
PARTS: tuple[Part, ...] = ("work", "coordination", "overhead", "waste")

_USABLE = ("completed", "partial")


class Cost(msgspec.Struct):
    """`usd` leaves out `unpriced_tokens`, and is None if it would then be 0. `reserved_tokens`
    are those that no provider counted: the most that a call could have used."""

    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = 0.0
    unpriced_tokens: int = 0
    reserved_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def add(self, usage: Usage, has_price: bool, is_measured: bool) -> None:
        self.calls += usage.model_calls
        self.input_tokens += usage.input_tokens
        self.cached_tokens += usage.cached_tokens
        self.output_tokens += usage.output_tokens
        self.unpriced_tokens += 0 if has_price else usage.tokens
        self.reserved_tokens += 0 if is_measured else usage.tokens
        known_usd = (self.usd or 0.0) + usage.usd
        self.usd = known_usd if known_usd or (has_price and self.usd is not None) else None


class Split(msgspec.Struct):
    """The cost of a run, a worker, a model or a round, and the four parts that make it up."""

    name: str
    total: Cost = msgspec.field(default_factory=Cost)
    work: Cost = msgspec.field(default_factory=Cost)
    coordination: Cost = msgspec.field(default_factory=Cost)
    overhead: Cost = msgspec.field(default_factory=Cost)
    waste: Cost = msgspec.field(default_factory=Cost)


class Costs(msgspec.Struct):
    """Each list adds up to `run`. Rounds are in the order they began, and the rest by tokens."""

    run: Split
    by_worker: list[Split]
    by_model: list[Split]
    by_round: list[Split]  # the one with no name has the calls outside any team
    waste_by_cause: dict[str, Cost]


class _Place(NamedTuple):
    """What a step passes down to the model calls below it."""

    round: str = ""
    plans: bool = False
    lost: str = ""  # why its work is thrown away
    has_ended: bool = False


class _Share(NamedTuple):
    part: Part
    usage: Usage
    is_measured: bool
    cause: str = ""


def costs_of(history: History) -> Costs:
    """`msgspec.to_builtins` makes it plain JSON data."""
    run = Split(history.run)
    groups: list[dict[str, Split]] = [{}, {}, {}]
    causes: dict[str, Cost] = defaultdict(Cost)
    for worker, place in _places(history):
        for call, share in _shares(worker, place):
            assert call.reserved
            has_price = call.reserved.output_rate is not None or share.usage.usd > 0
            names = zip(groups, (worker.start.name, call.reserved.model, place.round), strict=True)
            splits = [run, *(group.setdefault(name, Split(name)) for group, name in names)]
            costs = [getattr(split, part) for split in splits for part in ("total", share.part)]
            for cost in [*costs, causes[share.cause]] if share.cause else costs:
                cost.add(share.usage, has_price, share.is_measured)
    workers, models, rounds = (list(group.values()) for group in groups)
    for each in (workers, models):
        each.sort(key=lambda split: -split.total.tokens)
    return Costs(run, workers, models, rounds, dict(causes))


def _places(history: History) -> Iterator[tuple[StepLog, _Place]]:
    """Each step that has children, parents first."""
    refused = _refused_by_state(history)
    stack = [(history.root, _Place())]
    while stack:
        step, above = stack.pop()
        start, round = step.start, above.round
        if start.round:
            own = f"{history.steps[start.parent].start.name} {start.round}"
            round = f"{round} / {own}" if round else own
        place = _Place(
            round,
            above.plans or start.plans,
            above.lost or _why_lost(history, step) or refused.get(step.id, ""),
            above.has_ended or step.end is not None,
        )
        yield step, place
        stack += [(child, place) for child in reversed(_in_order(step)) if child.children]


def _in_order(step: StepLog) -> list[StepLog]:
    return sorted(step.children, key=lambda child: child.start.tick)


def _why_lost(history: History, step: StepLog) -> str:
    # However a run's flow ends, it has had the use of what its workers returned.
    if step.end is None or (step.id == ROOT and step.start.kind == "flow"):
        return ""
    if next_attempt(step.id) in history.steps:
        return "retried"
    return "" if step.end.status in _USABLE else step.end.status


def _refused_by_state(history: History) -> dict[str, str]:
    """The steps whose results a shared state turned down and never took, and with what status."""
    refused: dict[str, str] = {}
    landed: set[str] = set()
    for step in history.steps.values():
        if step.end and (step.start.kind, step.start.name) == ("note", "apply"):
            results = (*step.start.handed, *step.start.drafts)
            if step.end.status == "completed":
                landed.update(results)
            else:
                refused.update(dict.fromkeys(results, step.end.status))
    return {id: status for id, status in refused.items() if id not in landed}


def _turns(worker: StepLog) -> Iterator[tuple[StepLog, list[StepLog]]]:
    """Each model call, with the steps that its reply led to."""
    steps = [each for each in _in_order(worker) if each.reserved or not each.start.aside]
    calls = [place for place, each in enumerate(steps) if each.reserved]
    for place, following in itertools.pairwise([*calls, len(steps)]):
        yield steps[place], steps[place + 1 : following]


def _shares(worker: StepLog, place: _Place) -> Iterator[tuple[StepLog, _Share]]:
    fixed_tokens = None
    for call, led_to in _turns(worker):
        if call.charged_before != NO_USAGE:
            yield call, _Share("waste", call.charged_before, False, "unanswered")
        usage, is_measured = call.last_try, call.is_measured
        if fixed_tokens is None and is_measured and usage.input_tokens:
            fixed_tokens = _fixed_tokens(call)
        if cause := _why_wasted(call, led_to, place):
            yield call, _Share("waste", usage, is_measured, cause)
            continue
        tools = [each.start.kind for each in led_to if each.start.kind != "note"]
        delegates = bool(tools) and all(kind in ("worker", "flow") for kind in tools)
        overhead = _overhead(call, fixed_tokens) if fixed_tokens and is_measured else NO_USAGE
        part: Part = "coordination" if place.plans or delegates else "work"
        yield call, _Share(part, without(usage, overhead), is_measured)
        if overhead is not NO_USAGE:
            yield call, _Share("overhead", overhead, True)


def _why_wasted(call: StepLog, led_to: list[StepLog], place: _Place) -> str:
    if call.end is None:  # in a step that is still open, the answer may yet come
        return "unanswered" if place.has_ended else ""
    if call.end.status != "completed":
        if call.end.status == "canceled":
            return "canceled"
        return "failed" if call.is_measured else "unanswered"
    if any((each.start.kind, each.start.name) == ("note", "repair") for each in led_to):
        return "repaired"
    return place.lost


def _fixed_tokens(first: StepLog) -> int:
    """Of a first request, all but the task is sent again each turn. Providers count only the
    whole, so it is split by size: a first reservation has a token for each byte."""
    assert first.reserved
    size = first.reserved.usage.input_tokens
    return first.last_try.input_tokens * max(size - first.reserved.task_bytes, 0) // max(size, 1)


def _overhead(call: StepLog, fixed_tokens: int) -> Usage:
    """That many of a call's input tokens, at their average price."""
    assert call.reserved
    usage = call.last_try
    if not (tokens := min(fixed_tokens, usage.input_tokens)):
        return NO_USAGE
    input_usd = max(usage.usd - (call.reserved.output_rate or 0) * usage.output_tokens, 0)
    if call.reserved.output_rate is None:  # the provider named the cost, and no rates
        input_usd = usage.usd * usage.input_tokens / usage.tokens
    cached = usage.cached_tokens * tokens // usage.input_tokens
    return Usage(0, 0, tokens, cached, 0, input_usd * tokens / usage.input_tokens)
