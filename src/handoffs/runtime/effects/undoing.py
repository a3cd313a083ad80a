"""`hf.compensate`: undoing effects on purpose, latest first."""

from __future__ import annotations

from typing import Any, ClassVar

from handoffs.core.effects import UNWRITTEN
from handoffs.core.outcomes import Completed, NotCompleted, Outcome, Partial
from handoffs.ledger.records import StepKind
from handoffs.runtime.branches import Branch, single_call
from handoffs.runtime.calls import current_branch, settle
from handoffs.runtime.durable import Note
from handoffs.runtime.effects.declaring import Compensation, EffectTarget
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call

_NAME = "compensate"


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
    if not outcomes and (recorded := _recorded_instead(caller, sorted(made))):
        made = {id: made.get(id) or run.effects.now[id] for id in recorded}

    async def undo(step: Step) -> Any:
        undone, lacking = [], []
        begun = [each.effect.key for each in step.log.children if each.effect] if step.log else []
        latest_first = sorted(made, key=lambda id: made[id].at)[::-1]
        for effect in (made[id] for id in dict.fromkeys([*begun, *latest_first]) if id in made):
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

    call = Call(_NAME, {"effects": sorted(made)}, run.secrets)
    return await settle(Step.under(caller, _Undoing(_NAME, undo), call))


def _recorded_instead(caller: Branch, ids: list[str]) -> list[str]:
    """What this call first set out to undo. A replay may end tasks that were then still at work."""
    lists = [
        log.start.input.plain()["effects"]
        for log in caller.step.unreached.values()
        if (log.start.kind, log.start.name, log.start.branch) == ("flow", _NAME, caller.path)
        and log.start.input
        and log.start.input.plain().keys() == {"effects"}
    ]
    return lists[0] if lists and ids not in lists else []
