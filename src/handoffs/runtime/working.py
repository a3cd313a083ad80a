"""The task of a live step: from its admission to its verdict, or to its late reply."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from handoffs.core.errors import Unrecordable
from handoffs.core.outcomes import Cause, Stop, cause
from handoffs.core.packing import Packed
from handoffs.ledger.records import Late
from handoffs.runtime.branches import BRANCH
from handoffs.runtime.budgets import admit, is_new_handoff
from handoffs.runtime.clock import Countdown
from handoffs.runtime.deps_changes import DepsChanges
from handoffs.runtime.effects.divergence import confirm_course
from handoffs.runtime.faults import causes_of, describe
from handoffs.runtime.results import Verdict

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step

# Ending a tree of steps recurses through it, and must stay within Python's own limit.
MAX_DEPTH = 100


async def work(step: Step) -> None:
    BRANCH.set(step.branch)
    target, run = step.target, step.run
    returned: Any = None
    try:
        if step.leg:
            await step.leg.enter(step)
        _check_place(step)
        if run.queue and is_new_handoff(step):
            await run.afford(handoffs=1)
        admit(step)
        if run.stand_in:  # before anything is asked of the target, even a slot
            target = run.stand_in(step)
        if target.is_model and run.deps is not None:
            run.deps_changes = run.deps_changes or DepsChanges(run)
        if run.has_waited:
            await step.retake_slots()
        if target.kind == "source" or (target.gate and target.holds_slot):
            await _take_slot(step)
        if target.timeout is not None and target.kind != "effect":
            step.countdown = Countdown(run.clock, target.timeout, lambda: _time_out(step))
        returned = await (target.perform(step) if step.parent else _perform_run(step))
        if run.away:
            await run.away.recall(step)
        if not step.closed:
            if step.is_parent:
                step.close_children()
                if step.due:
                    await confirm_course(step)
            if not isinstance(returned, Verdict):
                returned = await target.review(step, returned)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # whatever got past here would leave its caller waiting
        if step.ticket:
            step.ticket.end(error)
        if not step.closed:
            step.close(causes_of(error, target.name, run.secrets, run.clock.now()))
        elif isinstance(error, Exception):
            _record_late(step, None, describe(error, run.secrets))
    else:
        if step.closed:
            _record_late(step, returned.value if isinstance(returned, Verdict) else returned)
        else:
            step.close(returned.causes, returned)
    finally:
        step.task = None
        if step.ticket:
            step.ticket.end()


def _check_place(step: Step) -> None:
    caller = step.caller
    if caller and not caller.aside and (refusal := caller.step.target.refuses(step.target)):
        raise Stop("failed", "not_allowed", refusal)
    if step.depth > MAX_DEPTH:
        message = f"{step.target.name} is nested over {MAX_DEPTH} steps deep. Use a loop."
        raise Stop("failed", "wrong_use", message)


async def _take_slot(step: Step) -> None:
    step.ticket = ticket = step.target.ticket(step.run, step.call, step)
    # A recheck reads in its effect's slot, and a source that calls itself in its own.
    may_borrow = not step.target.gate or (step.parent and step.parent.effect)
    lender = next(iter(ticket.holders_above()), None) if may_borrow else None
    if lender and not (step.target.gate and lender.borrowers):
        await ticket.borrow(lender)
    else:
        await ticket.take()
        step.slots += (ticket,)


async def _perform_run(step: Step) -> Any:
    try:
        return await step.target.perform(step)
    finally:
        if step.run.away:
            await step.run.away.recall(step)
        if step.run.history.effects and not step.closed:
            step.close_children()
            await step.run.effects.settle_loose_ends(patiently=True)


def _time_out(step: Step) -> None:
    message = (
        f"{step.target.name} gave no answer within {step.target.timeout:g} s. "
        "Hand it off again, or raise its `timeout=`."
    )
    known = step.tally.outstanding.values()
    step.close(
        [
            cause("unknown", "timeout", message),
            *(Cause("unknown", each.reason) for each in known),
        ]
    )


def _record_late(step: Step, value: Any, error: str = "") -> None:
    late = Late(step.id, step.run.clock.now(), error=error)
    try:
        late.value = None if error else Packed(value, step.run.secrets).payload
    except Unrecordable as problem:
        late.error = step.run.secrets.scrub(f"Its reply cannot be recorded: {problem}")
    step.run.record_late(late)
