"""No new write while a recorded one has not been replayed: it may be the same write, reworded."""

from __future__ import annotations

import functools
import itertools

from handoffs.core.inbox import InboxItem
from handoffs.core.outcomes import Stop
from handoffs.core.payloads import digest, encode
from handoffs.runtime.steps import Step

_NAMED = 3


async def wait_for_replay(step: Step, action: str, only_above: bool = False) -> None:
    """Wait for other branches to catch up. If the run goes idle first, a person is asked."""
    for parent in itertools.islice(step.lineage(), only_above, None):
        while parent.log and parent.unreached_writes:
            item = await step.run.inbox.request_when_idle(
                step, functools.partial(_item, parent, action)
            )
            if item and item.state == "denied":
                message = f"{item.by} did not allow new writes after the run diverged."
                raise Stop("rejected", "denied", f"{message} Start a new run.")
            if item and item.state == "approved":
                parent.unreached_writes.clear()
                step.run.inbox.release_deferred()


def _item(parent: Step, action: str) -> InboxItem:
    missed = parent.unreached_writes
    named = ", ".join(effect.action for effect in itertools.islice(missed.values(), _NAMED))
    text = (
        f"The code or the input has changed. The run had made {named}, and now wants {action} "
        "without getting there. Restore it and resume, or let the run make new writes."
    )
    return parent.run.inbox.item_for(parent, "diverged", text, digest(encode(sorted(missed))))
