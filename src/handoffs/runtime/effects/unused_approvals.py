"""An approval that was given and never used shows in the outcome."""

from __future__ import annotations

from typing import TYPE_CHECKING

from handoffs.core.effects import UNWRITTEN
from handoffs.core.outcomes import cause

if TYPE_CHECKING:
    from handoffs.core.inbox import InboxItem
    from handoffs.runtime.steps import Step


def account_for_approvals(step: Step) -> None:
    """A step is ending. It is `partial` if it never got to a write that a person had approved."""
    run = step.run
    skipped = {each.id for log in step.unreached.values() for each in log.walk()}
    if step.parent and not skipped:
        return
    effects = run.history.effects
    made = {each.call for each in effects.values() if each.state not in UNWRITTEN}
    for item in list(filter(_was_never_used, run.history.items.values())):
        effect = effects.get(item.effect or "")
        if effect is None or effect.state not in UNWRITTEN:
            continue
        words = f"{item.by} approved {effect.action}, and that approval was never used."
        if item.step in skipped and item.state == "approved":
            run.inbox.withdraw(item.id)
            if effect.call not in made:
                message = f"{words} Its code or input has changed. Make the write in a new run."
                step.causes += (cause("partial", "approval_unused", message),)
                step.missing += (effect.action,)
        if not step.parent and words not in step.notes:
            step.notes += (words,)


def _was_never_used(item: InboxItem) -> bool:
    return item.kind == "approval" and item.by is not None and item.state in ("approved", "void")
