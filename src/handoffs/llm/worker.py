"""The settings that `hf.Agent` and wrapped agents share."""

from __future__ import annotations

from typing import Any, TypeVar

from handoffs.core.outcomes import Stop, cause
from handoffs.llm import prices
from handoffs.llm.handles import HANDLE_OVER
from handoffs.llm.loop_detection import DEFAULT_MAX_REPEATS
from handoffs.llm.prices import Price
from handoffs.llm.prompted import Prompted
from handoffs.llm.repairs import DEFAULT_REPAIRS
from handoffs.runtime.clock import count
from handoffs.runtime.results import Verdict
from handoffs.runtime.steps import Step

T = TypeVar("T")

DEFAULT_MAX_TURNS = 30


class ModelWorker(Prompted[T]):
    """An agent whose model calls we make or see: `hf.Agent`, or a wrapped one."""

    is_graph = False  # it may hold many conversations, and each has `max_turns`

    def __init__(
        self,
        name: str,
        *,
        price: Price | None = None,
        max_turns: int = DEFAULT_MAX_TURNS,
        repairs: int = DEFAULT_REPAIRS,
        handle_over: int | None = HANDLE_OVER,
        max_repeats: int | None = DEFAULT_MAX_REPEATS,
        description: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(name, **settings)
        self.price = prices.checked(price)
        self.max_turns = count(max_turns, "max_turns", least=1)
        self.repairs = count(repairs, "repairs")
        self.handle_over = None if handle_over is None else count(handle_over, "handle_over")
        self.max_repeats = None if max_repeats is None else count(max_repeats, "max_repeats", 1)
        self.description = description or f"Hand a task to the agent {name}."

    def misfit(self, step: Step, problem: str) -> Verdict:
        """The verdict on an answer that cannot be used as it is."""
        verdict = Verdict()
        self._judge_work(step, verdict)
        verdict.corrections += self.reads_to_make(step)
        if not self._lacks_evidence(step):
            problem = step.run.secrets.scrub(problem)
            message = f"The answer of {self.name} does not fit its type ({problem}). Correct it."
            verdict.causes.append(cause("rejected", "invalid_output", message))
        return verdict

    async def review(self, step: Step, returned: Any) -> Verdict:
        verdict = await super().review(step, returned)
        if verdict.causes:
            verdict.corrections += self.reads_to_make(step)
        return verdict

    def reads_to_make(self, step: Step) -> list[str]:
        """The calls that its answer must cite and that have no result yet, as it is told them."""
        claims = self.output.claims
        return claims.reads_to_make(step.evidence(), step.call.inputs) if claims else []

    def _lacks_evidence(self, step: Step) -> bool:
        return bool(self.tools) and self.require_tools and not step.tally.worked

    def out_of_turns(self) -> Stop:
        message = (
            f"{self.name} had no answer after {self.max_turns} turns. "
            "Give it a smaller task, or raise its `max_turns=`."
        )
        return Stop("failed", "out_of_turns", message)
