"""Workers that are handed a prompt, and whose calls a model chooses."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, TypeVar

from handoffs.core.budgets import Budget
from handoffs.core.errors import UsageError
from handoffs.core.secrets import Secrets
from handoffs.runtime.branches import BRANCH
from handoffs.runtime.locating import callers_file, note_defined
from handoffs.runtime.signatures import MEANT_FOR, declares
from handoffs.runtime.state.state import State, snapshot
from handoffs.runtime.targets import Call
from handoffs.runtime.workers import Worker

T = TypeVar("T")

# A prompted worker takes inputs of any name. With a value of these types, these are meant as
# settings, and as inputs they would reach the model and set nothing.
_SETTINGS: dict[str, Any] = {
    "deps": object,
    "timeout": int | float | timedelta,
    "retries": int,
    "budget": Budget,
}


class _Row(dict[str, Any]):
    """One input of `fan_out`. It is data, which may well have a column named `timeout`."""


class Prompted(Worker[T]):
    """Takes `hf.handoff(worker, "prompt", name=value, ...)`. A subclass adds `perform`."""

    is_model = True
    holds_slot = False  # its gate is its provider's, and each model call passes it

    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__(name, **settings)
        self.file = callers_file()
        note_defined(self)

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], secrets: Secrets, deps: Any
    ) -> Call:
        if len(args) + ("prompt" in kwargs) > 1:
            raise UsageError(f"{self.name} takes one prompt. Give each other input a name.")
        for name in ("deps",) if isinstance(kwargs, _Row) else _SETTINGS:
            if name in kwargs and isinstance(kwargs[name], _SETTINGS[name]):
                self._refuse_setting(name)
        inputs = {"prompt": args[0], **kwargs} if args else dict(kwargs)
        # A model cannot read a shared state by attribute, so it is told the present value.
        for name, given in inputs.items():
            if isinstance(given, State):
                inputs = inputs | {name: snapshot(given).read_all()}
        return Call(self.name, inputs, secrets)

    def _refuse_setting(self, name: str) -> None:
        branch = BRANCH.get()
        starts = (log.start for log in branch.step.run.history.steps.values()) if branch else ()
        # A stored run that has already given it this input must be able to replay that.
        given = (each.input.plain() for each in starts if each.name == self.name and each.input)
        if not (declares(self, name) or any(name in inputs for inputs in given)):
            raise UsageError(
                f"`{name}=` would be an input of {self.name}. {MEANT_FOR[name]} "
                "If it is meant as an input, give it another name."
            )

    def spread(self, item: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return ((), _Row(item)) if isinstance(item, Mapping) else ((item,), {})
