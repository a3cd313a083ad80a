"""What commands and remote agents share: they work where we cannot see, so using one is a write."""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, TypeAlias, TypedDict, TypeVar

from pydantic import PydanticUserError, SecretStr, TypeAdapter, ValidationError

from handoffs.core.budgets import Budget
from handoffs.core.credentials import in_settings, without_scheme
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import BaseOutcome, Completed, NotCompleted, Outcome, Stop, cause
from handoffs.core.packing import Packed
from handoffs.core.payloads import explain
from handoffs.core.secrets import Secrets
from handoffs.llm.prompted import Prompted
from handoffs.runtime.clock import Duration
from handoffs.runtime.effects.declaring import EffectTarget
from handoffs.runtime.effects.repeats import conversation_of
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.results import Output, Verdict
from handoffs.runtime.runs import Run
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call, CheckFunction, Target

T = TypeVar("T")

Values: TypeAlias = Mapping[str, str | SecretStr]
Settings: TypeAlias = Values | Callable[[Any], Values]  # the function takes the run's `deps`

# Nobody told us that an inherited value is secret, and masking "postgres" would spoil answers.
_SHORTEST_INHERITED = 16


class Options(TypedDict, total=False):
    checks: Iterable[CheckFunction]
    timeout: Duration | None
    retries: int
    optional: bool
    budget: Budget | None
    gate: Gate | None
    weight: int | Callable[..., int]
    approval: bool | Callable[..., Any]
    key: Callable[..., Any] | None
    description: str | None
    inputs: Mapping[str, Any]


class OutsideWorker(Prompted[T]):
    """It is handed work as an agent is, but makes no call through us."""

    is_model = False
    is_write = True
    holds_slot = True

    def __init__(
        self,
        name: str,
        output: Any,
        *,
        description: str | None = None,
        inputs: Mapping[str, Any] = {},
        **settings: Any,
    ) -> None:
        if unknown := settings.keys() - Options.__annotations__.keys():
            raise UsageError(f"{type(self).__name__} has no option `{min(unknown)}=`.")
        super().__init__(name, **settings)
        self.description = description or f"Hand a task to {name}."
        self.inputs = inputs
        self.output = Output(output, trusted=True)
        bare = output.__origin__ if typing.get_origin(output) is Annotated else output
        self.answers_in_text = bare is str
        try:
            self._adapter: TypeAdapter[T] = TypeAdapter(output)
        except PydanticUserError:
            raise UsageError(f"JSON cannot hold the output of {name}. Use plain data.") from None

    def begun(self, step: Step) -> None:
        super().begun(step)
        is_replay = step.log and step.log.end
        if is_replay and self.is_write and (writes := conversation_of(step)) is not None:
            writes.append(step)

    def refuses(self, child: Target[Any]) -> str | None:
        return None if isinstance(child, OutsideEffect) else super().refuses(child)

    def call_for(self, step: Step) -> Call:
        """What goes out: plain JSON, with each handed outcome's value in its place."""
        secrets = step.run.secrets
        packed = Packed(_values_in(step.call.inputs), secrets)
        if packed.draft.withheld:
            raise UsageError("An input holds a secret. Give it in `env=` or `headers=` instead")
        return Call(self.name, packed.plain, secrets)

    def reply_in(self, outcome: Outcome[Any]) -> Any:
        """The result of its effect. A person who resolves that as applied may give none."""
        if not isinstance(outcome, Completed):
            raise NotCompleted(outcome)
        if outcome.value is None:
            message = f"{self.name} got its task, but its answer is lost. Do not repeat it."
            raise Stop("failed", "result_lost", message)
        return outcome.value

    async def judge(self, step: Step, answer: str) -> Verdict:
        read = (
            self._adapter.validate_python if self.answers_in_text else self._adapter.validate_json
        )
        try:
            value = read(answer)
        except ValidationError as error:
            problem = step.run.secrets.scrub(explain(error))
            message = f"The answer of {self.name} does not fit its type ({problem}). Correct it."
            return Verdict(causes=[cause("rejected", "invalid_output", message)])
        verdict = await self.review(step, value)
        # That it ran is on record, but that is no ground for what it says.
        step.backed = bool(verdict.checks) and not verdict.causes
        step.inferred = not (step.backed or step.evidence().sourced)
        return verdict


def _values_in(given: Any) -> Any:
    if isinstance(given, Completed):
        return _values_in(given.value)
    if isinstance(given, BaseOutcome):
        raise NotCompleted(given)  # type: ignore[arg-type]
    if isinstance(given, dict):
        return {key: _values_in(each) for key, each in given.items()}
    return list(map(_values_in, given)) if type(given) in (list, tuple) else given


class OutsideEffect(EffectTarget[Any]):
    """Setting outside work going. A subclass adds `write`. Its companions name any inputs."""

    def __init__(self, name: str, key: Any = None, approval: Any = False, **settings: Any) -> None:
        if not (key is None or callable(key)):
            raise UsageError(f"key= of {name} is a function of its inputs, not {key!r}.")
        super().__init__(lambda: None, name=name, **settings)
        self.key, self.approval = key, approval

    def rebind(self, inputs: dict[str, Any], secrets: Secrets, deps: Any) -> Call:
        return Call(self.name, inputs, secrets)


def opened(
    run: Run, given: Settings, inherited: Mapping[str, str] = {}
) -> tuple[dict[str, str], Secrets]:
    """An environment or headers as plain text, and the run's secrets with the ones among them."""
    secret = [it for it in in_settings(inherited.items()) if len(it) >= _SHORTEST_INHERITED]
    values = {}
    for name, value in (given(run.deps) if callable(given) else given).items():
        if isinstance(value, SecretStr):
            secret.append(value := value.get_secret_value())
        elif not isinstance(value, str):
            raise UsageError(f"{name} is a {type(value).__name__}. Give text or a SecretStr")
        values[name] = value
    bare = (without_scheme(each).strip() for each in (*secret, *in_settings(values.items())))
    return {**inherited, **values}, run.secrets.including(bare)
