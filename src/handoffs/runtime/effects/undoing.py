"""`hf.compensate`: undoing effects on purpose, latest first."""

from __future__ import annotations

from typing import Any, ClassVar

from handoffs.core.effects import UNWRITTEN
from handoffs.core.outcomes import Completed, NotCompleted, Outcome, Partial
from handoffs.ledger.records import StepKind
from handoffs.runtime.branches import single_call
from handoffs.runtime.calls import current_branch, settle
from handoffs.runtime.durable import Note
from handoffs.runtime.effects.declaring import Compensation, EffectTarget
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call


class _Undoing(Note):
    kind: ClassVar[StepKind] = "flow"


@single_call
async def compensate(*outcomes: Outcome[Any]) -> Outcome[list[str]]:
    """Undo the effects of these outcomes, or else all that the caller has made, latest first.

    The result lists what was undone. It stops at an effect that is unknown or whose undoing does
    not complete, and is `partial` if some effect has no compensation. A write that another run
    made, and this one only reused, is left alone.
    """
    caller = current_branch("hf.compensate")
    run = caller.step.run
    listed = [each for outcome in outcomes for each in outcome.effects]
    listed = listed if outcomes else list(caller.step.tally.effects.values())
    made = {each.id: each for each in listed if each.run == run.id and each.state not in UNWRITTEN}

    async def undo(step: Step) -> Any:
        undone, lacking = [], []
        for effect in sorted(made.values(), key=lambda each: each.at)[::-1]:
            target, call = run.effects.call_of(effect)
            if isinstance(target, Compensation) or run.effects.now[effect.id].state in UNWRITTEN:
                continue
            assert isinstance(target, EffectTarget)
            if "undo" not in target.attached:
                lacking.append(f"{effect.action} has no compensation")
                continue
            reverse = target.attached["undo"]
            queue = reverse.queue or run.effects.queue_of(effect.id)
            reverse = reverse.changed(undoes=effect.id, queue=queue)
            arguments = Call(reverse.name, call.inputs, run.secrets, call.live)
            outcome = await settle(Step.under(step.branch, reverse, arguments))
            if not isinstance(outcome, Completed):
                raise NotCompleted(outcome)
            undone.append(effect.action)
        return Partial(undone, tuple(lacking)) if lacking else undone

    call = Call("compensate", {"effects": sorted(made)}, run.secrets)
    return await settle(Step.under(caller, _Undoing("compensate", undo), call))
