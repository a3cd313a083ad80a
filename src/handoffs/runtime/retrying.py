"""Retries for a worker, source or effect that is itself given to `hf.run`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from handoffs.ledger.records import ROOT
from handoffs.runtime.calls import settle
from handoffs.runtime.results import Output, Verdict
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Target

if TYPE_CHECKING:
    from handoffs.ledger.history import History


def root_for(target: Target[Any], history: History) -> Target[Any]:
    """What a run's first step performs. A run keeps the shape that it began with."""
    if target.kind in ("flow", "note"):
        return target
    begun = history.steps.get(ROOT)
    wrapped = begun.start.kind == "flow" if begun else target.retries > 0
    return _Attempts(target) if wrapped else target


class _Attempts(Target[Any]):
    """A run has one first step, and each attempt is a step, so they need a flow above them."""

    kind = "flow"

    def __init__(self, target: Target[Any]) -> None:
        super().__init__(target.name)
        self._target = target
        self.output = Output(target.output.annotation, trusted=True)

    @property
    def where(self) -> str:
        return self._target.where

    async def perform(self, step: Step) -> Verdict:
        outcome = await settle(Step.under(step.branch, self._target, step.call))
        verdict = await self.review(step, outcome)
        verdict.checks = outcome.checks
        return verdict
