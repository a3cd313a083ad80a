"""What the ledger is told of a step: how it began, and the outcome that the runtime gives it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from handoffs.core.effects import Effect
from handoffs.core.facts import Evidence
from handoffs.core.outcomes import Cause, Outcome, cause, decide
from handoffs.ledger.history import outcome_from
from handoffs.ledger.location import working_directory
from handoffs.ledger.records import Ended, Start
from handoffs.runtime import tracing
from handoffs.runtime.effects.unused_approvals import account_for_approvals
from handoffs.runtime.faults import scrubbed
from handoffs.runtime.results import Verdict

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step


def start_of(step: Step) -> Start:
    target, parent = step.target, step.parent.id if step.parent else ""
    start = Start(
        parent,
        target.kind,
        target.name,
        step.started,
        step.tick,
        step.call.payload,
        step.attempt,
    )
    start.where = target.distinction if step.parent else target.where
    start.variant, start.outside = target.variant, target.is_write
    start.round, start.plans = step.begun_in
    if step.caller:
        start.aside, start.queue = step.caller.aside, step.run.queue_for(target)
        start.task, start.forks = target.task, step.caller.step.forks_to_record()
        start.address = step.call.address
        if step.caller.forked_from:
            start.branch, start.forked = step.caller.path, step.caller.tick
    else:
        earlier = step.run.history.steps.get(step.id)
        start.cwd = earlier.start.cwd if earlier else working_directory()
        start.id_version = step.run.id_version
        start.deps = earlier.start.deps if earlier else None
        start.caller = earlier.start.caller if earlier else tracing.carrier() or None
    if step.call.outcomes:
        outcomes = step.handed_over()
        own = [each for each in outcomes if step.parent and each.run == step.run.id]
        start.handed = tuple(each.id.rpartition("/")[2] for each in own)
        if len(own) < len(outcomes):
            start.imported = {each.id: list(each.evidence) for each in outcomes}
        drafts = [it for it in step.call.outcomes if it.run == step.run.id and not it.evidence]
        start.drafts = tuple(each.id.rpartition("/")[2] for each in drafts)
    return start


def ending_of(
    step: Step, causes: Sequence[Cause], verdict: Verdict | None
) -> tuple[Ended, Outcome[Any]]:
    """Decide the outcome of a step whose children have ended. No `verdict` means no result."""
    run = step.run
    if step.account and causes:  # it may be tried again, or reopened
        step.account.save_worked(finally_=True)
    if run.history.items and (step.log or not step.parent):
        account_for_approvals(step)
    effects = _effects(step) if step.is_parent or step.effect else ()
    # A flow sees its children's outcomes and decides for itself, unless it is the whole run.
    if effects and (causes or step.target.kind != "flow" or not step.parent):
        causes = [*causes, *run.effects.doubts(effects, causes)]
    if effects and step.target.kind == "worker":
        for action in run.effects.ruled_out(step.tally.effects):
            message = f"{action} turned out not to have been applied. Hand it off again."
            step.causes += (cause("partial", "undelivered", message),)
            step.missing += (action,)
    end = _end_record(step, causes, verdict or Verdict())
    if effects:
        end.effects = tuple((each.id, each.state, each.reused) for each in effects)
    if step.fact and verdict:
        end.provenance, evidence = step.told, Evidence([step.fact])
    else:
        evidence = step.evidence()
    end.inference = step.inferred or (not step.backed and _only_drafted(step, end))
    end.confidence = step.confidence
    if step.parent and step.parent.target.is_model and run.deps_changes:
        end.changed_deps = run.deps_changes.since_last_look(step.target.is_undecorated)
    return end, outcome_from(run.id, end, verdict.value if verdict else None, evidence, effects)


def _only_drafted(step: Step, end: Ended) -> bool:
    """Facts that a worker was only handed do not turn what it wrote into a reading."""
    is_worker = step.target.kind == "worker"
    if not step.is_parent:
        return is_worker
    if end.value and step.tally.passes_on_a_draft(end.value):
        return True
    return is_worker and not (step.tally.grounded or end.effects)


def _effects(step: Step) -> tuple[Effect, ...]:
    """Its own effect and all below it, in the state that they have now."""
    tally = step.tally
    for log in step.unreached.values():
        tally.add_unreached(log)
    if step.effect:
        tally.effects[step.effect.id] = step.effect
        step.run.effects.note_if_unsent(step)
    return tuple(map(step.run.effects.present, tally.effects.values())) if tally.effects else ()


def _end_record(step: Step, causes: Sequence[Cause], verdict: Verdict) -> Ended:
    end = Ended(step.id, step.run.clock.now(), step.run.next_tick(), value=verdict.payload)
    if not step.announced:
        end.start = start_of(step)
    if causes or step.causes:
        end.status, reason = decide([*causes, *step.causes])
        end.reason = scrubbed(reason, step.run.secrets)
        end.missing = verdict.missing + step.missing
    end.checks, end.usage, end.notes = verdict.checks, step.usage, step.notes
    if end.checks:
        scrub = step.run.secrets.scrub
        end.checks = tuple(
            replace(it, detail=scrub(it.detail)) if it.detail else it for it in end.checks
        )
    if step.is_parent:
        tally = step.tally
        end.done, end.not_done = tally.done, tally.not_done
        end.usage += tally.usage
        end.rests_on = tuple(tally.rests_on)
    return end
