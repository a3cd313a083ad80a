"""`hf.pipeline`: each stage gets the checked result of the one before, with its evidence."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Completed, NotCompleted, Outcome
from handoffs.runtime.branches import single_call
from handoffs.runtime.calls import current_branch, options, settle
from handoffs.runtime.functions import FunctionTarget
from handoffs.runtime.results import Output
from handoffs.runtime.signatures import holds_outcome
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call, Target, target_of
from handoffs.teams.tasks import as_drafted


@single_call
async def pipeline(stages: Iterable[Any], /, *args: Any, **kwargs: Any) -> Outcome[Any]:
    """Hand the arguments to the first stage, and each result to the next.

    A plain function among the stages is a check of the result before it. The pipeline stops at the
    first stage that does not complete, and has that stage's reason.
    """
    caller, targets = current_branch("hf.pipeline"), _checked(stages)
    run = caller.step.run
    first = targets[0].bind(args, kwargs, run.secrets, run.deps)
    inputs = {"stages": [each.name for each in targets], "input": first.digest}
    call = Call("pipeline", inputs, run.secrets)
    return await settle(Step.under(caller, _Pipeline(targets, first), call))


def _checked(stages: Iterable[Any]) -> list[Target[Any]]:
    targets: list[Target[Any]] = []
    for stage in stages if isinstance(stages, Iterable) else ():
        if targets and callable(stage) and not hasattr(stage, "__handoffs__"):
            targets[-1] = options(targets[-1], checks=[stage])
        else:
            targets.append(target_of(stage))
    if not targets:
        raise UsageError("hf.pipeline takes a list of stages: hf.pipeline([first, second], input).")
    return targets


class _Pipeline(Target[Any]):
    kind = "flow"

    def __init__(self, stages: list[Target[Any]], first: Call) -> None:
        super().__init__("pipeline")
        self._stages, self._first = stages, first
        self.output = Output(stages[-1].output.annotation, trusted=True)

    async def perform(self, step: Step) -> Any:
        run, last = step.run, None
        for number, stage in enumerate(self._stages, 1):
            call = self._first
            if last is not None:
                given = last if _wants_outcome(stage) else last.value
                call = stage.bind((given,), {}, run.secrets, run.deps)
                call.outcomes += [] if given is last else [last]
            outcome = as_drafted(await settle(Step.under(step.branch, stage, call)))
            if not isinstance(outcome, Completed):
                if number == len(self._stages):
                    return outcome  # if it is partial, so is the pipeline
                raise NotCompleted(outcome)
            last, step.inferred = outcome, outcome.inference
        return last


def _wants_outcome(stage: Target[Any]) -> bool:
    types = stage.signature.types if isinstance(stage, FunctionTarget) else {}
    return any(map(holds_outcome, types.values()))
