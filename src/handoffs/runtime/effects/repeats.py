"""Which earlier write a call provably is, and which earlier writes it may be repeating.

Only a write whose result nobody used can be repeated by accident: one that is unknown, that its
caller gave up on, or that was made by a handoff that did not complete. The exception is a model,
which may ask for a write again although it was told of the first.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from handoffs.core.effects import APPLIED, IN_DOUBT, UNWRITTEN, Effect
from handoffs.runtime.effects import lookalikes, retracing, routes
from handoffs.runtime.effects.identity import has_same_arguments, is_same_call, other_scope
from handoffs.runtime.effects.routes import Handoff
from handoffs.runtime.effects.write_index import Query
from handoffs.runtime.side_tasks import parted

if TYPE_CHECKING:
    from handoffs.core.outcomes import Outcome
    from handoffs.runtime.steps import Step

_NAME_THEM = "If these are different jobs, name them with `hf.options(task=)`."

# How likely a write is to be a repeat of an unused one. A yes covers none that is more alike.
_UNRELATED, _FOLLOWS_UNKNOWN, _SAME_ARGUMENTS, _SAME_WORK = range(4)


class Unused(msgspec.Struct):
    """A write whose result a step did not use. `route` begins at the child that made it."""

    effect: str
    route: list[Handoff]
    tick: int = 0  # when that child ended
    path: str = ""  # the branch that called that child
    first_attempt: str = ""
    call: str = ""
    is_certain: bool = True  # or else it only looks as if the result was never taken
    successor: str = ""  # the write that the same child made next
    waived: int = 0  # a person has let a write of this likeness go ahead of it
    is_replacement: bool = False  # it was made instead of the write that is being judged
    # For a step on a queue: the handoffs above it, and whether a model chose the first of them.
    above: list[Handoff] | None = None
    is_models: bool = False


class FirstTry(msgspec.Struct):
    """How a task that has yet to complete was first handed off."""

    step: Step
    ended: int


def note_try(child: Step, outcome: Outcome[object]) -> None:
    assert child.caller
    unfinished, call = child.caller.step.tally.unfinished, child.call.digest
    if outcome.status == "completed":
        unfinished.pop(call, None)
        # That work is done, so the next handoff with its input may be new work.
        tally = child.caller.step.tally
        for id in (
            tally.unused_by_work.pop(routes.work_of(child.handoff), ()) if tally.unused else ()
        ):
            if unused := tally.unused.get(id):
                unused.is_certain = False
    elif call not in unfinished and child.target.kind != "source":
        unfinished[call] = FirstTry(child, child.run.next_tick())


def note_outcome(child: Step, outcome: Outcome[object], is_seen: bool = True) -> None:
    """Record which of a child's writes its parent has not used, now that the child has ended."""
    assert child.caller
    tally, is_completed = child.caller.step.tally, outcome.status == "completed"
    left = []
    for effect in outcome.effects:
        child.stand_for(effect.id)
        if effect.contained or effect.state in UNWRITTEN:
            continue
        if not (is_completed and is_seen) or effect.state in IN_DOUBT:
            left.append(effect)
            continue
        if tally.unused.pop(effect.id, None):
            tally.unused_index.discard(effect.id)
        if effect.waives:
            _note_waiver(child, effect)
            retracing.note_waiver(child, effect)
    has_unused = any(each.tally.unused for each in child.caller.step.lineage())
    if has_unused and is_completed and (made := _last_made(outcome)):
        retracing.note_later_write(child, made.action)
    if left:
        _note_unused(child, outcome, left)


def _note_unused(child: Step, outcome: Outcome[object], left: list[Effect]) -> None:
    assert child.caller
    tally, is_completed = child.caller.step.tally, outcome.status == "completed"
    ways = routes.routes_below(child, (each.id for each in left))
    successors = retracing.successors(left)
    read = retracing.EarlierAttempt(outcome.evidence, outcome.effects)
    for effect in left:
        earlier = tally.unused.get(effect.id)
        if not (earlier and child.target.kind == "effect"):
            tick = earlier.tick if earlier else child.run.next_tick()
            where = child.caller.path, child.first_attempt, child.call.digest
            # After a handoff that completed, the next with its input may be new work.
            unused = Unused(effect.id, ways[effect.id], tick, *where, is_certain=not is_completed)
            unused.successor = successors.get(effect.id, earlier.successor if earlier else "")
            tally.add_unused(effect, unused)
            tally.read_with.setdefault(effect.id, read)


def _last_made(outcome: Outcome[object]) -> Effect | None:
    made = (it for it in reversed(outcome.effects) if it.state in APPLIED and not it.reused)
    return next((it for it in made if not it.contained), None)


def _note_waiver(child: Step, effect: Effect) -> None:
    assert child.parent
    waived, route = child.parent.tally.waived, routes.routes_below(child, [effect.id])[effect.id]
    for unused in _unused_by(child, effect):
        if (id := unused.effect) in effect.waives:
            earlier = _Earlier(child.run.effects.now[id], unused, route, _is_models(child))
            waived[id] = max(waived.get(id, 0), _likeness(child, earlier, effect), _FOLLOWS_UNKNOWN)


class _Earlier(NamedTuple):
    effect: Effect
    unused: Unused
    ours: list[Handoff]  # our own route, from the step that both writes are below
    is_models: bool  # that step's model chose the handoff or the write


def _earlier(step: Step, own: Effect | None) -> Iterator[_Earlier]:
    """The unused writes that came before this step. With `own`, those that it may repeat."""
    for child, parent in itertools.pairwise(step.lineage()):
        ours: list[Handoff] = []
        for unused in _unused_by(child, own):
            if unused.effect in child.writers:
                continue
            ours = ours or routes.route_between(child, step)
            if unused.above is None:
                route, is_models = ours, _is_models(child)
                unused.waived = parent.tally.waived.get(unused.effect, 0)
            else:
                route, is_models = [*unused.above, *ours], unused.is_models
            if is_models or not routes.are_named_apart(route, unused.route):
                yield _Earlier(step.run.effects.now[unused.effect], unused, route, is_models)


def _unused_by(child: Step, own: Effect | None) -> Iterator[Unused]:
    """Those of its parent that a child may be repeating."""
    assert child.parent
    tally = child.parent.tally
    if not (tally.unused or tally.dropped):
        return
    query = Query(own, None if _is_models(child) else child.handoff) if own else None
    # A caller's write with no key may be another try at any of its unknown ones.
    has_no_key = own and own.key is None and child.handoff.is_write
    for id in tally.unused_index.find(Query(own, None) if own and has_no_key else query):
        if (unused := tally.unused[id]).above is not None or _follows(child, unused):
            yield unused
    for dropped in tally.dropped:
        for other, id in dropped.writers.find(query) if dropped.precedes(child) else ():
            if dropped.has(other):
                yield from _dropped_write(other, id)
    for task in child.side_tasks:
        for other, id in task.dropped.later.find(query) if task.dropped else ():
            yield from _dropped_write(other, id, is_replacement=True)


def _dropped_write(child: Step, id: str, is_replacement: bool = False) -> Iterator[Unused]:
    if not child.run.effects.now[id].contained:
        route = routes.routes_below(child, [id])[id]
        yield Unused(id, route, is_certain=False, is_replacement=is_replacement)


def _is_models(child: Step) -> bool:
    assert child.parent
    parent = child.parent.target
    return child.call.model_writes is not None or (parent.is_model and not parent.runs_code)


def _follows(child: Step, unused: Unused) -> bool:
    """Whether a child was begun after a write had ended, and not as its concurrent sibling."""
    if unused.first_attempt == child.first_attempt:
        return True
    task = child.target.task
    if (task is not None and task == unused.route[0].task) or (
        unused.call == child.call.digest and unused.is_certain and child.target.kind != "effect"
    ):
        return unused.tick < child.since
    is_after = unused.tick < parted(child, unused.path)
    return is_after and (task is not None or not _began_side_by_side(child, unused))


def _began_side_by_side(child: Step, unused: Unused) -> bool:
    """Whether it tries again a task that was first a concurrent sibling of the write's task."""
    assert child.parent
    unfinished = child.parent.tally.unfinished
    ours, theirs = unfinished.get(child.call.digest), unfinished.get(unused.call)
    return (
        ours is not None
        and theirs is not None
        and ours is not theirs
        and parted(ours.step, unused.path) < min(unused.tick, theirs.ended)
        and parted(theirs.step, (ours.step.caller or ours.step.branch).path) < ours.ended
    )


def handed_down(step: Step) -> list[Unused]:
    """What another runner must know of the steps above this one, to judge the writes in it."""
    return [
        msgspec.structs.replace(each.unused, above=each.ours[:-1], is_models=each.is_models)
        for each in _earlier(step, None)
    ]


def same_write(step: Step, own: Effect) -> str | None:
    """The id of the earlier effect that this call provably is, if there is one."""
    if own.contained:
        return None
    for effect, unused, ours, _ in _earlier(step, own):
        if (
            unused.is_certain
            and effect.state != "compensated"
            and is_same_call(effect, own)
            and routes.is_another_attempt(ours, unused.route)
            and not retracing.doubt_about(step, effect.id)
        ):
            return effect.id
    last = next(model_writes(step), None)
    return last.id if last and is_same_call(last, own) else None


def holds(step: Step, own: Effect) -> dict[str, str]:
    """The earlier effects that this call may be repeating, each with words for a person."""
    if own.contained:
        return {}
    found: dict[str, str] = {}
    for earlier in _earlier(step, own):
        effect = earlier.effect
        if effect.id != own.id and _likeness(step, earlier, own) > earlier.unused.waived:
            doubt = retracing.doubt_about(step, effect.id) if is_same_call(effect, own) else ""
            found.setdefault(effect.id, _warning(effect, earlier.unused, doubt))
    for id, text in retracing.holds(step).items():
        found[id] = f"{found[id]} {text}" if id in found else text
    # In an order that a resume repeats, since a request is known by the writes that it names.
    found = dict(sorted(found.items(), key=lambda it: (step.run.effects.now[it[0]].at, it[0])))
    for effect in model_writes(step) if own.key is None else ():
        if effect.id != own.id and has_same_arguments(effect, own):
            scope = other_scope(effect, own)
            again = f"this call with {scope}" if scope else "this same call"
            found[effect.id] = f"The model has already made {again}, and asks for it again."
    return found


def _likeness(step: Step, earlier: _Earlier, own: Effect) -> int:
    effect, unused, ours, is_models = earlier
    if effect.state not in (*IN_DOUBT, *APPLIED):
        return _UNRELATED
    if not unused.route[0].is_write and (is_models or routes.may_be_same_work(ours, unused.route)):
        return _SAME_WORK
    is_callers = ours[0].is_write and unused.route[0].is_write
    if is_same_call(effect, own):
        return _SAME_WORK if is_callers else _SAME_ARGUMENTS
    if is_callers and lookalikes.differ_only_in_new_ids(step, effect, own):
        return _SAME_WORK
    if effect.state in APPLIED:
        return _UNRELATED
    # The caller itself heard `unknown`. Its next write may be another try, unless a key says no.
    is_next = is_callers and unused.is_certain and own.key is None
    is_same_work = is_models or routes.may_be_same_work(ours, unused.route)
    return _FOLLOWS_UNKNOWN if is_next or is_same_work else _UNRELATED


def _warning(effect: Effect, unused: Unused, doubt: str) -> str:
    maker = unused.route[0]
    if effect.state in IN_DOUBT:
        return f"The earlier {effect.action} may or may not have happened."
    if unused.is_replacement:
        return f"{effect.action} was made after this task was given up on."
    if not unused.tick:
        return f"{effect.action} was made in a task whose result was not taken."
    if maker.is_write:
        return f"{effect.action} was made, and its caller never saw the result."
    if doubt:
        return (
            f"{maker.name} already made {effect.action}, {doubt}. Allow this if it is needed again."
        )
    where = "in a handoff that did not complete"
    return f"{maker.name} already made {effect.action} {where}. {_NAME_THEM}"


def conversation_of(step: Step) -> list[Step] | None:
    """If a model chose this write, all the writes that it has chosen in the same conversation."""
    caller = step.parent
    if caller and caller.target.is_write and caller.target.name == step.target.name:
        step, caller = caller, caller.parent
    if caller and caller.target.is_model and not caller.target.runs_code:
        return caller.tally.writes
    return step.call.model_writes


def twin_of(step: Step, id: str) -> Step | None:
    """The earlier call in a model's same reply that is still making this effect."""
    for other in conversation_of(step) or ():
        if other.tick < step.tick and not other.closed and other.effect and other.effect.id == id:
            return other
    return None


def model_writes(step: Step) -> Iterator[Effect]:
    """What the calling model has written or is about to write, latest first."""
    if (writes := conversation_of(step)) is not None:
        for other in reversed(writes):
            log = other.log
            if log and other.target.is_write:  # replayed, so the step of its effect never began
                log = next((each for each in log.children if each.effect), None)
            listed = other.effect or (log and log.effect)
            if listed and other.tick < step.tick:
                effect = step.run.effects.now[listed.id]
                if effect.state != "compensated" and not (
                    other.closed and effect.state in UNWRITTEN
                ):
                    yield effect
        yield from (step.run.effects.now[id] for id in step.run.effects.chosen_before)
