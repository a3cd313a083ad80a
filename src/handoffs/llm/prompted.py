"""Workers that are handed a prompt, and whose calls a model chooses."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from handoffs.core.errors import UsageError
from handoffs.core.secrets import Secrets
from handoffs.runtime.state.state import State, snapshot
from handoffs.runtime.targets import Call
from handoffs.runtime.workers import Worker

T = TypeVar("T")


class Prompted(Worker[T]):
    """Takes `hf.handoff(worker, "prompt", name=value, ...)`. A subclass adds `perform`."""

    is_model = True
    holds_slot = False  # its gate is its provider's, and each model call passes it

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], secrets: Secrets, deps: Any
    ) -> Call:
        if len(args) + ("prompt" in kwargs) > 1:
            raise UsageError(f"{self.name} takes one prompt. Give each other input a name.")
        inputs = {"prompt": args[0], **kwargs} if args else kwargs
        # A model cannot read a shared state by attribute, so it is told the present value.
        for name, given in inputs.items():
            if isinstance(given, State):
                inputs = inputs | {name: snapshot(given).read_all()}
        return Call(self.name, inputs, secrets)

    def spread(self, item: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return ((), dict(item)) if isinstance(item, Mapping) else ((item,), {})
