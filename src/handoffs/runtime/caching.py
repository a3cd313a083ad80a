"""The cache for read-only workers. It lasts for one execution of one run.

Within that, a definition is the very objects that make it up. No digest of code could tell
whether a closure, a global or a helper has changed, and so nothing is kept for a later process.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from handoffs.core.artifacts import handles_in
from handoffs.core.effects import IN_DOUBT
from handoffs.core.facts import Evidence
from handoffs.core.outcomes import Completed
from handoffs.core.packing import Packed
from handoffs.core.payloads import encode
from handoffs.runtime.artifacts import held_in
from handoffs.runtime.results import Verdict
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Target

Perform = Callable[[Any, Step], Awaitable[Any]]


@dataclasses.dataclass
class Entry:
    """A handoff that did its own work. `parts` keeps alive the objects whose ids are its key."""

    step: Step
    parts: list[object]
    verdict: Verdict | None = None
    inside: dict[str, Evidence] = dataclasses.field(default_factory=dict)  # of outcomes in it


class RunCache:
    def __init__(self) -> None:
        self.entries: dict[Hashable, Entry] = {}
        self.at_work: dict[str, Entry] = {}  # by step
        self.era: Hashable = None


def way_to_write(target: Target[Any]) -> str | None:
    """The effect, or the flow, through which a target can write."""
    if target.kind in ("effect", "flow"):
        return f"the {target.kind} {target.name}"
    return next(filter(None, map(way_to_write, getattr(target, "tools", {}).values())), None)


def through_cache(perform: Perform) -> Callable[[Step], Awaitable[Any]]:
    async def cached(step: Step) -> Any:
        cache, era = _cache_of(step)
        has_begun = step.log and step.log.children
        if era is None or has_begun or step.call.is_lossy:  # its key would not cover such an input
            return await perform(step.target, step)
        key, parts = _key_of(step)
        if (entry := cache.entries.get(key)) and (verdict := _reuse(step, entry)):
            return verdict
        cache.at_work[step.id] = entry = Entry(step, parts)

        def keep(_: object) -> None:
            del cache.at_work[step.id]
            if _cache_of(step)[1] == era and _can_serve(entry):
                cache.entries[key] = entry

        step.result.add_done_callback(keep)
        return await perform(step.target, step)

    return cached


def reviewed(step: Step, verdict: Verdict) -> None:
    if entry := _cache_of(step)[0].at_work.get(step.id):
        entry.verdict = verdict
        outcomes = Packed(verdict.value, step.run.secrets).outcomes
        entry.inside = {each.id: each.evidence for each in outcomes}


def _cache_of(step: Step) -> tuple[RunCache, Hashable]:
    """The run's cache and its era, which ends with each move of an effect and each question.

    There is no era while a write is in doubt, since that may land at any moment.
    """
    run = step.run
    cache: RunCache = run.cache or RunCache()
    run.cache, effects = cache, run.history.effects.values()
    era: Hashable = len(effects), sum(each.version for each in effects), len(run.history.items)
    if any(each.state == "sent" or each.lowers for each in effects if each.state in IN_DOUBT):
        era = None
    if era != cache.era:
        cache.era, cache.entries = era, {}
    return cache, era


def _key_of(step: Step) -> tuple[Hashable, list[object]]:
    call, payload = step.call, step.call.payload
    assert payload
    parts = [*step.target.definition(), *call.live.values()]
    identity = tuple(it if isinstance(it, str | int | None) else (id(it),) for it in parts)
    # The shape tells a date from its text, and one handed outcome's facts from another's.
    handed = held_in(step, bytes(payload.json).decode())
    return (identity, call.digest, encode(payload.shape), *handed), parts


def _can_serve(entry: Entry) -> bool:
    step, run = entry.step, entry.step.run
    payload = entry.verdict and entry.verdict.payload
    if not isinstance(step.outcome, Completed) or step.outcome.effects or not payload:
        return False
    # A hit would not record reads of a shared state, nor hand over an artifact.
    has_read = any(run.states.get(id).reads_of(step.id) for id in list(run.history.states))
    return not (payload.withheld or has_read or handles_in(bytes(payload.json).decode()))


def _reuse(step: Step, entry: Entry) -> Verdict | None:
    first, verdict = entry.step.outcome, entry.verdict
    assert first is not None and verdict and verdict.payload
    if first.evidence.outdated(step.run.clock.datetime()):
        return None
    # From the record, since the first caller may have changed the value that it got.
    value = step.target.output.reader.read(verdict.payload, entry.inside.__getitem__)
    if first.evidence:
        step.tally.rest_on(first)
    step.tally.grounded, step.confidence = not first.inference, entry.step.confidence
    step.notes += (*first.notes, f"From the cache: this is the result of {first.id}.")
    return Verdict(value, verdict.payload, checks=first.checks)
