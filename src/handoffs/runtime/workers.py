"""Workers: untrusted, and so judged by the runtime's records of what they did."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

from handoffs.core.budgets import Budget
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Cause, Status, cause
from handoffs.runtime import caching
from handoffs.runtime.calls import current_branch
from handoffs.runtime.clock import Duration
from handoffs.runtime.effects.readings import as_acted_on
from handoffs.runtime.functions import FunctionTarget
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.results import Verdict
from handoffs.runtime.sources import judge_age
from handoffs.runtime.steps import Step
from handoffs.runtime.tally import shortened
from handoffs.runtime.targets import CheckFunction, Target, functions, target_of

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_CAUSES_KEPT = 20


class Worker(Target[T]):
    """The rules for every kind of worker. A subclass adds `bind` and `perform`."""

    kind = "worker"

    def __init__(
        self,
        name: str,
        *,
        tools: Iterable[Any] = (),
        require_tools: bool = True,
        cache: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(name, **settings)
        self.require_tools = require_tools
        self.tools: dict[str, Target[Any]] = {}
        for tool in map(target_of, functions(tools, "tools")):
            if self.tools.setdefault(tool.name, tool) is not tool:
                raise UsageError(f"{name} has two tools named {tool.name}. Give one a `name=`.")
        self.cache = cache
        if cache:
            if way := caching.way_to_write(self):
                raise UsageError(f"{name} can write through {way}. Take off its `cache=True`.")
            # On the instance, so that a worker with no cache pays nothing.
            vars(self)["perform"] = caching.through_cache(type(self).perform)

    def definition(self) -> list[object]:
        return [*super().definition(), *getattr(self, "self_", ()), *self.tools.values()]

    def refuses(self, child: Target[Any]) -> str | None:
        if self.cache and (way := caching.way_to_write(child)):
            return f"{self.name} would write through {way}. Take off its `cache=True`."
        if child.kind not in ("source", "effect"):
            return None
        own = self.tools.get(child.name)
        if own and own.original is child.original:
            return None
        return f"{child.name} is not a tool of {self.name}. Add it to that worker's `tools=`."

    async def review(self, step: Step, returned: Any) -> Verdict:
        verdict = await super().review(step, returned)
        if verdict.payload is None:
            return verdict
        if self.cache:
            caching.reviewed(step, verdict)
        at = step.run.clock.datetime()
        evidence = as_acted_on(step, step.evidence(), at)
        if self.tools or step.is_parent:
            self._judge_work(step, verdict)
        if claims := self.output.claims:
            own = len(step.call.outcomes) + (len(step.tally.rests_on) if step.is_parent else 0)
            checks = claims.check(verdict.value, evidence, step.call.inputs, at, own)
            verdict.add_checks(self.name, checks)
            if self.is_model and any(each.result == "does_not_hold" for each in checks):
                verdict.corrections += claims.corrections(
                    verdict.value, checks, evidence, step.call.inputs
                )
        if evidence:
            verdict.causes += judge_age(self.name, evidence, at)[:_CAUSES_KEPT]
        return verdict

    def _judge_work(self, step: Step, verdict: Verdict) -> None:
        tally = step.tally
        if lacking := list(tally.outstanding.values()):
            # With no answer from any tool, there is no part of the work to hand on.
            status: Status = "partial" if tally.worked else "failed"
            kept = lacking[:_CAUSES_KEPT]
            verdict.causes += [Cause(each.status or status, each.reason) for each in kept]
            verdict.missing += shortened([each.label for each in lacking])
        elif self.tools and self.require_tools and not tally.worked:
            message = (
                f"{self.name} answered with no evidence: none of its tools gave it anything. "
                f"It must use one first ({', '.join(self.tools)})."
            )
            verdict.causes.append(cause("rejected", "no_evidence", message))


class FunctionWorker(FunctionTarget[T], Worker[T]):
    pass


@overload
def worker(function: F, /) -> F: ...
@overload
def worker(
    *,
    name: str | None = None,
    tools: Iterable[Any] = (),
    checks: Iterable[CheckFunction] = (),
    timeout: Duration | None = None,
    retries: int = 0,
    budget: Budget | None = None,
    gate: Gate | None = None,
    weight: int | Callable[..., int] = 1,
    require_tools: bool = True,
    optional: bool = False,
    cache: bool = False,
    queue: str | None = None,
    context: str | Iterable[str] = (),
) -> Callable[[F], F]: ...
def worker(function: Any = None, /, **settings: Any) -> Any:
    """Make a function a worker. It may call the sources and effects in `tools`, and no others."""
    return FunctionWorker.decorate(function, settings)


def report(
    *, missing: str | None = None, unsure: str | None = None, confidence: float | None = None
) -> None:
    """Say that this step's result is incomplete or in doubt. It will be `partial` at best.

    `confidence`, from 0 to 1, is only recorded, in the step's reply. It decides nothing.
    """
    step = current_branch("hf.report").step
    if confidence is not None:
        if not isinstance(confidence, int | float) or not 0 <= confidence <= 1:
            raise UsageError(f"confidence is {confidence!r:.40}. Give a number from 0 to 1.")
        step.confidence = float(confidence)
    for code, words, said in (("incomplete", "left out", missing), ("unsure", "doubts", unsure)):
        if said is not None:
            said = step.run.secrets.scrub(said).rstrip(".")
            message = f"{step.target.name} {words} this: {said}. Check it, or hand it off again."
            step.causes += (cause("partial", code, message),)
            step.missing += (said,)
