"""The handoffs that lead to a write, and whether two writes come from the same work."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from handoffs.core.payloads import canonical, digest

if TYPE_CHECKING:
    from handoffs.ledger.history import StepLog
    from handoffs.runtime.steps import Step

_PROMPT = "prompt"


class Handoff(msgspec.Struct, frozen=True):
    name: str
    task: str | None
    inputs: dict[str, str]  # a digest of each that is not empty
    is_agent: bool  # so its prompt is a matter of wording
    is_write: bool = False  # it is the effect itself
    closure: str | None = None  # a hash of what its factory closed over, if that is known


Route: TypeAlias = Sequence[Handoff]


def handoff_of(step: Step) -> Handoff:
    target = step.target
    if target.kind == "effect":
        return Handoff(target.name, target.task, {}, False, is_write=True)
    is_agent, closure = target.is_model or target.is_write, target.closure_hash(step.run)
    return Handoff(target.name, target.task, _digests(step.call.plain), is_agent, closure=closure)


def _recorded(log: StepLog) -> Handoff:
    start = log.start
    if start.kind == "effect":
        return Handoff(start.name, start.task, {}, False, is_write=True)
    is_agent = start.outside or any(each.start.kind == "model" for each in log.children)
    inputs = _digests(start.input.plain() if start.input else {})
    return Handoff(start.name, start.task, inputs, is_agent)


def _digests(inputs: Mapping[str, Any]) -> dict[str, str]:
    given = {name: it for name, it in inputs.items() if it not in (None, "", [], {})}
    return {name: digest(canonical(value), 8) for name, value in given.items()}


def route_between(top: Step, last: Step) -> list[Handoff]:
    """From `top` down to a step at or below it."""
    below = itertools.takewhile(lambda step: step is not top.parent, last.lineage())
    return [step.handoff for step in below][::-1]


def routes_below(top: Step, effects: Iterable[str]) -> dict[str, list[Handoff]]:
    """The way to each of a step's writes. A replay skips steps, which only the ledger has."""
    routes, recorded = {}, dict[str, dict[str, list[Handoff]]]()
    for id in effects:
        last = top.writers.get(id, top)
        routes[id] = route_between(top, last)
        if last.target.kind != "effect" and last.log:
            if last.id not in recorded:
                recorded[last.id] = _recorded_routes(last.log)
            routes[id] += recorded[last.id].get(id, [])
    return routes


def _recorded_routes(log: StepLog) -> dict[str, list[Handoff]]:
    routes: dict[str, list[Handoff]] = {}
    for child in log.children:
        if below := {child.effect.id: []} if child.effect else _recorded_routes(child):
            handoff = _recorded(child)
            routes |= {id: [handoff, *rest] for id, rest in below.items()}
    return routes


def is_another_attempt(ours: Route, theirs: Route) -> bool:
    """Whether each handoff on one way has the task and the input of that on the other."""
    return len(ours) == len(theirs) and all(map(_is_same_handoff, ours, theirs))


def _is_same_handoff(one: Handoff, other: Handoff) -> bool:
    if one.task is not None and other.task is not None:
        return one.task == other.task and one.inputs == other.inputs
    is_like = one.closure == other.closure or None in (one.closure, other.closure)
    return one.name == other.name and one.inputs == other.inputs and is_like


def are_named_apart(ours: Route, theirs: Route) -> bool:
    """Whether the outermost `task=` names on the two ways differ."""
    names = [next((it.task for it in each if it.task is not None), None) for each in (ours, theirs)]
    return None not in names and names[0] != names[1]


def task_inputs(handoff: Handoff) -> dict[str, str]:
    """Those that say what the work is, which an agent's prompt does not."""
    inputs = handoff.inputs.items()
    return {name: it for name, it in inputs if not (handoff.is_agent and name == _PROMPT)}


def work_of(handoff: Handoff) -> Hashable:
    """The same for a handoff and its fallback."""
    return handoff.task or frozenset(task_inputs(handoff).values()) or handoff.name


def may_be_same_work(ours: Route, theirs: Route) -> bool:
    """The outermost pair of handoffs that can be compared decides."""
    for one, other in itertools.product(ours, theirs):
        if one.task is not None and one.task == other.task:
            return True
        if one.is_write or other.is_write:
            continue
        if one.name == other.name:
            shared = task_inputs(one).keys() & other.inputs.keys()
            return all(one.inputs[name] == other.inputs[name] for name in shared)
        values = sorted((set(one.inputs.values()), set(other.inputs.values())), key=len)
        if values[0] and values[0] <= values[1]:
            return True
    return False
