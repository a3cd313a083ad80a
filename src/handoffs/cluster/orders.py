"""What may go to a queue, and what goes with it."""

from __future__ import annotations

import math

from handoffs.cluster.references import Reference
from handoffs.cluster.visits import Order
from handoffs.core.errors import UsageError
from handoffs.core.facts import Fact
from handoffs.runtime import alarms, queues
from handoffs.runtime.artifacts import held_in
from handoffs.runtime.effects import repeats
from handoffs.runtime.steps import Step
from handoffs.runtime.working import MAX_DEPTH


def check(step: Step) -> None:
    """Refuse a step that would not mean the same on another runner, or be as well guarded."""
    run, target, parent = step.run, step.target, step.parent
    assert parent
    queues.check_input(target, step.call, run.deps)
    if target.is_write and repeats.conversation_of(step) is not None:
        raise UsageError("A model's repeated calls of it could not be told apart on a queue")
    if target.kind == "effect" and parent.target.kind == "worker":
        states = map(run.states.get, list(run.history.states))
        if any(shared.reads_of(parent.id) for shared in states):
            raise UsageError(
                f"{parent.target.name} has read a shared state, which a runner on another queue "
                "cannot check before it writes. Call the effect from the flow"
            )


def order_for(step: Step, facts: list[Fact], lineage: tuple[str, ...]) -> Order:
    """`lineage` is what this runner was told of the steps above its own, if it is a guest."""
    run, parent, payload = step.run, step.parent, step.call.payload
    assert parent and payload
    above = list(parent.lineage())
    unused = repeats.handed_down(step)
    chosen = [each.id for each in repeats.model_writes(step)] if step.effect else []
    earlier = dict.fromkeys([*(each.effect for each in unused), *chosen])
    deepest = min(each.limits["depth"] + each.step.level for each in step.accounts)
    return Order(
        target=Reference.to(step.target),
        lineage=(*(each.id for each in above), *lineage),
        depth=parent.depth,
        levels_left=min(deepest - parent.level, MAX_DEPTH),
        limited=tuple(
            {name for each in step.accounts for name, it in each.given.items() if it < math.inf}
        ),
        below_a_model=any(each.target.is_model for each in above),
        may_park_asleep=alarms.may_park(step),
        facts=facts,
        artifacts=held_in(step, bytes(payload.json).decode()),
        unused=unused,
        chosen_before=chosen,
        effects=[run.effects.now[id] for id in earlier],
    )
