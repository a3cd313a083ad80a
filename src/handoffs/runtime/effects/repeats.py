"""Which earlier write a call provably is, and which earlier writes it may be repeating.

Only a write whose result nobody used can be repeated by accident: one that is unknown, that its
caller gave up on, or that was made by a handoff that did not complete. The exception is a model,
which may ask for a write again although it was told of the first.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from handoffs.core.effects import APPLIED, IN_DOUBT, UNWRITTEN, Effect
from handoffs.runtime.effects import routes
from handoffs.runtime.effects.identity import has_same_arguments, is_same_call, other_scope
from handoffs.runtime.effects.routes import Handoff

if TYPE_CHECKING:
    from handoffs.core.outcomes import Outcome
    from handoffs.runtime.branches import Branch
    from handoffs.runtime.steps import Step

# What code makes up anew for each try: a UUID or a random token, a date with a time, Unix time.
_GENERATED = re.compile(
    r"[0-9a-f]{8}-[0-9a-f-]{27}|(?=[0-9a-f]*[a-f])(?=[a-f]*\d)[0-9a-f]{8,}"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*|(?<!\d)[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?(?!\d)"
)
_NAME_THEM = "If these are different jobs, name them with `hf.options(task=)`."


class Unused(msgspec.Struct):
    """A write whose result a step did not use. `route` begins at the child that made it."""

    effect: str
    route: list[Handoff]
    tick: int = 0  # when that child ended
    path: str = ""  # the branch that called that child
    first_attempt: str = ""
    call: str = ""
    is_certain: bool = True  # or else it only looks as if the result was never taken
    is_waived: bool = False  # a person has let another write go ahead of it
    # For a step on a queue: the handoffs above it, and whether a model chose the first of them.
    above: list[Handoff] | None = None
    is_models: bool = False


class FirstTry(msgspec.Struct):
    """When and where a task that has yet to complete was first handed off."""

    since: int
    ended: int
    branch: Branch


def note_try(child: Step, outcome: Outcome[object]) -> None:
    assert child.caller
    unfinished, call = child.caller.step.tally.unfinished, child.call.digest
    if outcome.status == "completed":
        unfinished.pop(call, None)
    elif call not in unfinished and child.target.kind != "source":
        unfinished[call] = FirstTry(child.since, child.run.next_tick(), child.caller)


def note_outcome(child: Step, outcome: Outcome[object]) -> None:
    """Record which of a child's writes its parent has not used, now that the child has ended."""
    assert child.caller
    unused, is_completed = child.caller.step.tally.unused, outcome.status == "completed"
    left = []
    for effect in outcome.effects:
        child.stand_for(effect.id)
        if effect.contained or effect.state in UNWRITTEN:
            continue
        if not is_completed or effect.state in IN_DOUBT:
            left.append(effect)
        elif same_name := unused.get(effect.name):
            same_name.pop(effect.id, None)
            for id in same_name.keys() & effect.waives:
                same_name[id].is_waived = True
    ways = routes.routes_below(child, (each.id for each in left)) if left else {}
    for effect in left:
        same_name = unused.setdefault(effect.name, {})
        earlier = same_name.get(effect.id)
        if not (earlier and child.target.kind == "effect"):
            tick = earlier.tick if earlier else child.run.next_tick()
            same_name[effect.id] = _unused(child, effect.id, ways[effect.id], tick, child.caller)


def _unused(child: Step, effect: str, route: list[Handoff], tick: int, caller: Branch) -> Unused:
    return Unused(effect, route, tick, caller.path, child.first_attempt, child.call.digest)


class _Earlier(NamedTuple):
    effect: Effect
    unused: Unused
    ours: list[Handoff]  # our own route, from the step that both writes are below
    is_models: bool  # that step's model chose the handoff or the write


def _earlier(step: Step) -> Iterator[_Earlier]:
    """The unused writes that came before this step. For an effect, only those of its name."""
    name = step.target.name if step.target.kind == "effect" else None
    for child, parent in itertools.pairwise(step.lineage()):
        ours: list[Handoff] = []
        for unused in _unused_by(parent, child, name):
            if unused.effect in child.writers:
                continue
            ours = ours or routes.route_between(child, step)
            if unused.above is None:
                route, is_models = ours, _is_models(child)
                if not _follows(child, unused):
                    continue
            else:
                route, is_models = [*unused.above, *ours], unused.is_models
            if is_models or not routes.are_named_apart(route, unused.route):
                yield _Earlier(step.run.effects.now[unused.effect], unused, route, is_models)


def _unused_by(parent: Step, child: Step, name: str | None) -> Iterator[Unused]:
    by_name = parent.tally.unused
    for same_name in by_name.values() if name is None else [by_name.get(name, {})]:
        yield from same_name.values()
    for task in parent.tally.untaken:
        if task.untaken_since > child.since:
            break
        for other in task.children:
            now = parent.run.effects.now
            ids = [id for id in other.writers if name in (None, now[id].name)]
            for id, route in routes.routes_below(other, ids).items():
                is_known = id in by_name.get(now[id].name, ())
                if not (is_known or now[id].contained or task in child.side_tasks):
                    unused = _unused(other, id, route, task.untaken_since, task.creator)
                    unused.is_certain = False
                    yield unused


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
    is_after = unused.tick < _parted(child.since, child.caller, unused.path)
    return is_after and (task is not None or not _began_side_by_side(child, unused))


def _parted(since: int, branch: Branch | None, path: str) -> int:
    """The last tick at which a call was still in one line of execution with the branch `path`."""
    while branch and branch.forked_from and not path.startswith(branch.path):
        since, branch = branch.tick, branch.forked_from
    return since


def _began_side_by_side(child: Step, unused: Unused) -> bool:
    """Whether it tries again a task that was first a concurrent sibling of the write's task."""
    assert child.parent
    unfinished = child.parent.tally.unfinished
    ours, theirs = unfinished.get(child.call.digest), unfinished.get(unused.call)
    return (
        ours is not None
        and theirs is not None
        and ours is not theirs
        and _parted(ours.since, ours.branch, unused.path) < min(unused.tick, theirs.ended)
        and _parted(theirs.since, theirs.branch, ours.branch.path) < ours.ended
    )


def handed_down(step: Step) -> list[Unused]:
    """What another runner must know of the steps above this one, to judge the writes in it."""
    return [
        msgspec.structs.replace(each.unused, above=each.ours[:-1], is_models=each.is_models)
        for each in _earlier(step)
    ]


def same_write(step: Step, own: Effect) -> str | None:
    """The id of the earlier effect that this call provably is, if there is one."""
    if own.contained:
        return None
    for effect, unused, ours, _ in _earlier(step):
        if (
            unused.is_certain
            and effect.state != "compensated"
            and is_same_call(effect, own)
            and routes.is_another_attempt(ours, unused.route)
        ):
            return effect.id
    last = next(model_writes(step), None)
    return last.id if last and is_same_call(last, own) else None


def holds(step: Step, own: Effect) -> dict[str, str]:
    """The earlier effects that this call may be repeating, each with words for a person."""
    if own.contained:
        return {}
    found = {}
    for earlier in _earlier(step):
        effect = earlier.effect
        if effect.id == own.id or earlier.unused.is_waived or not _may_repeat(earlier, own):
            continue
        maker = earlier.unused.route[0]
        if effect.state in IN_DOUBT:
            found[effect.id] = f"The earlier {effect.action} may or may not have happened."
        elif not earlier.unused.is_certain:
            found[effect.id] = f"{effect.action} was made in a task whose result was not taken."
        elif not maker.is_write:
            found[effect.id] = (
                f"{maker.name} already made {effect.action} in a handoff that did not complete. "
                f"{_NAME_THEM}"
            )
        elif is_same_call(effect, own):
            found[effect.id] = f"{effect.action} was made, and its caller never saw the result."
    for effect in _made_instead(step):
        if effect.id != own.id and is_same_call(effect, own):
            found[effect.id] = f"{effect.action} was made after this task was given up on."
    for effect in model_writes(step) if own.key is None else ():
        if effect.id != own.id and has_same_arguments(effect, own):
            scope = other_scope(effect, own)
            again = f"this call with {scope}" if scope else "this same call"
            found[effect.id] = f"The model has already made {again}, and asks for it again."
    return found


def _may_repeat(earlier: _Earlier, own: Effect) -> bool:
    effect, unused, ours, is_models = earlier
    if effect.state not in (*IN_DOUBT, *APPLIED):
        return False
    if is_same_call(effect, own) or is_models or routes.may_be_same_work(ours, unused.route):
        return True
    if not (ours[0].is_write and unused.route[0].is_write and unused.is_certain):
        return False
    # The caller itself heard `unknown`. Its next write may be another try, unless a key says no.
    if own.key is None:
        return True
    return _GENERATED.sub("", f"{effect.action}{effect.key}") == _GENERATED.sub(
        "", f"{own.action}{own.key}"
    )


def _made_instead(step: Step) -> Iterator[Effect]:
    """What has been written since a caller gave up on a task that this step is in."""
    for each in step.lineage():
        for task in each.side_tasks:
            if task.is_given_up:
                made = itertools.islice(step.run.effects.now.values(), task.effects_before, None)
                ours = {id for child in task.children for id in child.writers}
                yield from (it for it in made if it.state not in UNWRITTEN and it.id not in ours)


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
