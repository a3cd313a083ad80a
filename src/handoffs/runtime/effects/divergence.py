"""Asking a person when a resume or a retry has not come the way that the run came before.

No new write goes while a recorded one has not been replayed: it may be that one, reworded.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

from handoffs.core.inbox import InboxItem
from handoffs.core.outcomes import Stop
from handoffs.core.payloads import digest, encode
from handoffs.runtime.effects import retracing

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step

_NAMED = 3


async def wait_for_replay(step: Step, action: str, only_above: bool = False) -> None:
    """Wait for other branches to catch up. If the run goes idle first, a person is asked."""
    for parent in itertools.islice(step.lineage(), only_above, None):
        while parent.log and parent.unreached_writes:
            if await _is_allowed(step, functools.partial(_item, parent, action)):
                parent.unreached_writes.clear()
                step.run.inbox.release_deferred()


async def confirm_deps(step: Step, action: str) -> None:
    """A model's write may go elsewhere if a replay has skipped a tool that changed the deps."""
    run = step.run
    if not run.deps_changes or not (step.parent and step.parent.target.is_model):
        return
    while tools := ", ".join(sorted(set(run.deps_changes.lost.values()))):
        text = (
            f"{tools} had changed the run's deps in place, and a resume does not do that again. "
            f"Allow {action} only if it does not depend on that. Pass such values as arguments."
        )
        make = functools.partial(run.inbox.item_for, run.root, "diverged", text, tools)
        if await _is_allowed(step, make):
            return


async def confirm_course(attempt: Step) -> None:
    """An attempt has returned. It may have relied on a write that an earlier one then undid."""
    while words := " ".join(retracing.left_out(attempt).values()):
        text = f"May {attempt.target.name} complete? {words}"
        make = functools.partial(
            attempt.run.inbox.item_for, attempt, "diverged", text, "retry", cause="retry_diverged"
        )
        attempt.announce()
        if await _is_allowed(attempt, make):
            attempt.due.clear()


async def _is_allowed(step: Step, make: Callable[[], InboxItem]) -> bool:
    """False if it is time to look again."""
    item = await step.run.inbox.request_when_idle(step, make)
    if item and item.state == "denied":
        message = f"{item.by} did not allow the run to go on after it diverged."
        raise Stop("rejected", "denied", f"{message} Start a new run.")
    return bool(item and item.state == "approved")


def _item(parent: Step, action: str) -> InboxItem:
    missed = parent.unreached_writes
    named = ", ".join(effect.action for effect in itertools.islice(missed.values(), _NAMED))
    text = (
        "The code or the input has changed, or its own timers or threads came in another order. "
        f"The run had made {named}, and now wants {action} without getting there. Restore it and "
        "resume, or let the run make new writes."
    )
    return parent.run.inbox.item_for(parent, "diverged", text, digest(encode(sorted(missed))))
