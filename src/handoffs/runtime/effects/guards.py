"""The guards for effects with no key: which earlier write a call repeats, and which hold it up."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from handoffs.core.effects import APPLIED, IN_DOUBT, UNWRITTEN, Effect

if TYPE_CHECKING:
    from handoffs.core.outcomes import Outcome
    from handoffs.runtime.branches import Branch
    from handoffs.runtime.steps import Step


class Loose(msgspec.Struct):
    """A write that its parent cannot be sure is accounted for, and the child that made it."""

    effect: str
    tick: int
    path: str
    first_attempt: str
    call: str
    worker: str
    task: str | None
    orphaned: bool  # made by a handoff that did not complete
    waived: bool = False  # a person let other writes go ahead; the same call is still this write
    same_job: bool | None = None  # as far as the runner that handed it down could tell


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
    """Update what a parent has loose, once a child that lists effects has ended."""
    assert child.caller
    loose, completed = child.caller.step.tally.loose, outcome.status == "completed"
    is_direct = child.target.kind == "effect"
    if not is_direct:
        _note_makers(child, outcome)
    if any(not each.reused and each.state not in UNWRITTEN for each in outcome.effects):
        _forget_workspace(child)
    # Whoever replaced that version has moved the workspace on as well.
    overtaken = outcome.reason.code == "stale_version"
    for effect in outcome.effects:
        child.stand_for(effect.id)
        if effect.key is not None or effect.state in UNWRITTEN:
            continue
        same_name = loose.setdefault(effect.name, {})
        if completed:
            for id in same_name.keys() & effect.waives:
                same_name[id].waived = True
        if (completed and effect.state not in IN_DOUBT) or (
            effect.contained and (completed or is_direct or (overtaken and not effect.lowers))
        ):
            same_name.pop(effect.id, None)
        elif effect.id not in same_name or not is_direct:
            same_name[effect.id] = Loose(
                effect.id,
                same_name[effect.id].tick if effect.id in same_name else child.run.next_tick(),
                child.caller.path,
                child.first_attempt,
                child.call.digest,
                child.target.name,
                child.target.task,
                orphaned=not completed and not is_direct,
            )


def _forget_workspace(step: Step) -> None:
    """After a new write, what earlier attempts' contained writes returned may no longer be so:
    the same test command, on other code, must really run."""
    now = step.run.effects.now
    for child, parent in itertools.pairwise(step.lineage()):
        for same_name in parent.tally.loose.values():
            if same_name and now[next(iter(same_name))].contained:
                for id, loose in list(same_name.items()):
                    if not now[id].lowers and _follows(child, loose):
                        del same_name[id]


def _note_makers(child: Step, outcome: Outcome[object]) -> None:
    makers = child.run.effects.makers
    for effect in outcome.effects:
        makers[effect.id].add(child.target.name)
    if child.log and outcome.status != "completed":  # a replay skips the steps below it
        for log in child.log.walk():
            for effect in log.effects if log.start.kind != "effect" else ():
                makers[effect.id].add(log.start.name)


class _Earlier(msgspec.Struct):
    effect: Effect
    loose: Loose
    same_job: bool


def _earlier(step: Step) -> Iterator[_Earlier]:
    """The loose writes that came before this call, and that it has not redone. For an effect,
    only those of its name."""
    lineage, is_write = list(step.lineage()), step.target.kind == "effect"
    for depth, (child, parent) in enumerate(itertools.pairwise(lineage)):
        names = [step.target.name] if is_write else list(parent.tally.loose)
        for loose in (each for name in names for each in parent.tally.loose.get(name, {}).values()):
            if loose.effect in child.effect_ids or not _follows(child, loose):
                continue
            same_job = loose.same_job
            if same_job is None:
                # A model words things anew, so below one no name or task tells jobs apart.
                same_job = any(each.target.is_model for each in lineage[depth + 1 :])
                if not same_job and _is_another_job(child, loose):
                    continue
                both_named = None not in (loose.task, child.target.task)
                same_job = same_job or (is_write and child is step) or both_named
            if not same_job:
                makers = step.run.effects.makers[loose.effect]
                same_job = any(each.target.name in makers for each in lineage[is_write : depth + 1])
            yield _Earlier(step.run.effects.now[loose.effect], loose, same_job)


def _is_another_job(child: Step, loose: Loose) -> bool:
    if loose.task is None or child.target.task is None:
        return _began_side_by_side(child, loose)
    return loose.task != child.target.task


def handed_down(step: Step) -> list[Loose]:
    """What another runner needs of the steps above this one, to guard the writes in it."""
    return [
        msgspec.structs.replace(each.loose, first_attempt=step.id, same_job=each.same_job)
        for each in _earlier(step)
    ]


def _follows(child: Step, loose: Loose) -> bool:
    """Whether a child was begun after a write had ended, and not as its concurrent sibling."""
    if loose.first_attempt == child.first_attempt:
        return True
    named_alike = loose.task is not None and loose.task == child.target.task
    if named_alike or loose.call == child.call.digest:
        return loose.tick < child.since
    return loose.tick < _parted(child.since, child.caller, loose.path)


def _parted(since: int, branch: Branch | None, path: str) -> int:
    """The last tick at which a call was still in one line of execution with the branch `path`."""
    while branch and branch.forked_from and not path.startswith(branch.path):
        since, branch = branch.tick, branch.forked_from
    return since


def _began_side_by_side(child: Step, loose: Loose) -> bool:
    """Whether it tries again a task that was first a concurrent sibling of the write's task."""
    assert child.parent
    unfinished = child.parent.tally.unfinished
    ours, theirs = unfinished.get(child.call.digest), unfinished.get(loose.call)
    return (
        ours is not None
        and theirs is not None
        and ours is not theirs
        and _parted(ours.since, ours.branch, loose.path) < min(loose.tick, theirs.ended)
        and _parted(theirs.since, theirs.branch, ours.branch.path) < ours.ended
    )


def repeated_write(step: Step) -> str | None:
    """The id of the earlier effect that this call is, if it is one."""
    for earlier in _earlier(step):
        effect = earlier.effect
        is_same = effect.call == step.call.digest and effect.state != "compensated"
        if is_same and (earlier.same_job or effect.state in IN_DOUBT):
            return effect.id
    last = next(model_writes(step), None)
    if last and last.call == step.call.digest and not last.contained:
        return last.id
    return None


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


def holds(step: Step, id: str) -> dict[str, str]:
    """The earlier effects because of which a person must look first, each with the reason."""
    found = {}
    for earlier in _earlier(step):
        effect = earlier.effect
        if not earlier.same_job or earlier.loose.waived or effect.call == step.call.digest:
            continue
        if effect.state in IN_DOUBT:
            found[effect.id] = f"The earlier {effect.action} may or may not have happened."
        elif earlier.loose.orphaned and effect.state in APPLIED:
            found[effect.id] = (
                f"{earlier.loose.worker} already made {effect.action} in a handoff that did not "
                "complete. If these are different jobs, name them with `hf.options(task=)`."
            )
    for effect in model_writes(step):
        if effect.call == step.call.digest and effect.id != id:
            found[effect.id] = "The model has already made this same call, and asks for it again."
    return found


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
