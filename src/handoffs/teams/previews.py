"""A state's values as a planner sees them: the short ones whole, and the long ones by handle."""

from __future__ import annotations

import typing
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from handoffs.core.artifacts import as_text, handles_in
from handoffs.core.facts import NO_EVIDENCE
from handoffs.core.outcomes import Completed
from handoffs.core.packing import Packed
from handoffs.core.payloads import encode
from handoffs.runtime import artifacts
from handoffs.runtime.artifacts import Artifact
from handoffs.runtime.calls import current_branch
from handoffs.teams.rounds import Result


class Previews:
    """Each long value becomes an artifact named after its key, once for each time it changes.

    These carry no facts, so that a planner can still plan to replace an old reading. A task that
    names one gets the facts of its key.
    """

    def __init__(self, over: int | None) -> None:
        self._over = over
        self._latest: dict[str, tuple[bytes, Artifact[Any]]] = {}

    async def show(self, key: str, value: Any, last_round: Sequence[Result]) -> str:
        """JSON or a handle, so that it cannot pass for the text around it."""
        caller = current_branch("hf.supervise")
        packed = Packed(value, caller.step.run.secrets)
        if self._over is None or len(as_text(packed.plain)) <= self._over:
            self._latest.pop(key, None)
            return encode(packed.plain).decode()
        content = bytes(packed.payload.json)
        if key not in self._latest or self._latest[key][0] != content:
            landed = (each.outcome for each in last_round if each.task.into == key)
            origins = (
                replace(each, evidence=NO_EVIDENCE)
                for each in landed
                if isinstance(each, Completed) and each.value == value
            )
            handle = await artifacts.store(caller, key, packed, type(value), next(origins, None))
            self._latest[key] = content, handle
        return self._latest[key][1].id

    def keys_in(self, task: str) -> tuple[str, ...]:
        """The keys whose handles a task names."""
        named = handles_in(task)
        return tuple(key for key, (_, handle) in self._latest.items() if handle.id in named)

    def argument(self, task: str, wanted: Any) -> Any:
        """What a function gets for a task. One that is only a handle stands for its content."""
        handle = next((it for _, it in self._latest.values() if it.id == task.strip()), None)
        if handle is None or (typing.get_origin(wanted) or wanted) is Artifact:
            return handle or task
        history = current_branch("hf.supervise").step.run.history
        if wanted is str:
            return as_text(history.artifacts[handle.id].value.plain())
        return artifacts.content_of(history, handle.id)
