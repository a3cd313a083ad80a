"""Naming a worker, an effect or a check so that another runner finds the same one.

Only what a module holds at its top level can be named. Anything made inside a function may close
over values of one run, and another runner's object of the same name would not be the same.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, TypeAlias

import msgspec

from handoffs.core.errors import UsageError
from handoffs.runtime.functions import FunctionTarget
from handoffs.runtime.targets import Target, target_of

Places: TypeAlias = list[tuple[str, str]]  # modules, each with its name for the object


class Lacking(Exception):
    """This runner does not have the code for some work. Another may."""


class Reference(msgspec.Struct, frozen=True, omit_defaults=True):
    """A target, with those of its options that matter where it works."""

    name: str
    places: Places
    checks: list[Places] = []
    timeout: float | None = None
    task: str | None = None

    @classmethod
    def to(cls, target: Target[Any]) -> Reference:
        original = target.original
        if getattr(target, "self_", ()):
            raise UsageError("A method's object cannot go to a queue. Hand off a function")
        held = original.wrapper if isinstance(original, FunctionTarget) else original
        added = [
            _places(check, f"A check that hf.options gives {target.name}")
            for check in target.checks[len(original.checks) :]
        ]
        # A worker's time is kept by the run's owner, and an effect's by its sender.
        timeout = target.timeout if target.kind == "effect" else None
        return cls(target.name, _places(held, target.name), added, timeout, target.task)

    def find(self) -> Target[Any]:
        target = target_of(_find(self.places))
        if target.name != self.name:
            raise Lacking(f"This runner has {target.name} in the place of {self.name}.")
        checks = (*target.checks, *map(_find, self.checks))
        return target.changed(checks=checks, timeout=self.timeout, task=self.task, budget=None)


@functools.lru_cache(maxsize=1024)
def _places(thing: object, what: str) -> Places:
    found = [
        (name, attribute)
        for name, module in list(sys.modules.items())
        for attribute, value in list(getattr(module, "__dict__", {}).items())
        if value is thing
    ]
    if not found:
        raise UsageError(f"{what} must be at the top level of a module to go to a queue")
    # The module that defines it comes first: another may use the same name for something else.
    home = getattr(thing, "__module__", None)
    return sorted(found, key=lambda place: place[0] != home)


def _find(places: Places) -> Any:
    """It never imports: what a runner can do is what it was started with."""
    for module, attribute in places:
        if found := getattr(sys.modules.get(module), attribute, None):
            return found
    raise Lacking(f"This runner has not loaded {'.'.join(places[0])}.")
