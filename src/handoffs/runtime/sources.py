"""Sources: functions that read the world. Each answer is recorded as a fact."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any, TypeVar, overload

from handoffs.core.errors import UsageError
from handoffs.core.facts import Evidence, Fact
from handoffs.core.outcomes import Cause, cause
from handoffs.core.packing import Packed
from handoffs.core.payloads import preview
from handoffs.ledger.records import Provenance
from handoffs.runtime.branches import BRANCH
from handoffs.runtime.clock import Duration, seconds
from handoffs.runtime.faults import describe, is_definite, is_rate_limit
from handoffs.runtime.functions import FunctionTarget
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.results import Verdict
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Target

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

DEFAULT_TIMEOUT_S = 300.0


class Source(FunctionTarget[T]):
    kind = "source"
    evaluations = 0  # how many are running in this process

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        max_age: Duration | None = None,
        origin: str | None = None,
        hearsay: bool = False,
        answers: Iterable[type[Exception]] = (),
        timeout: Duration | None = DEFAULT_TIMEOUT_S,
        **settings: Any,
    ) -> None:
        super().__init__(function, timeout=timeout, **settings)
        self.max_age = seconds(max_age, "max_age")
        self.origin, self.hearsay = origin, hearsay
        self.answers = error_types(answers)

    def outside_a_run(self) -> None:
        """Reading is harmless, and so the function stays usable in scripts and unit tests."""
        if Source.evaluations:
            raise UsageError(
                f"{self.name} was called in a thread that does not know its run, and an "
                "evaluation reads nothing live. Start the thread in the step that needs it."
            )

    def refuses(self, child: Target[Any]) -> str | None:
        if child.kind == "source":
            return None
        return f"{self.name} is a source and only reads. Call {child.name} from a flow or a worker."

    def begun(self, step: Step) -> None:
        if self.max_age is not None:  # the recheck at an effect's door may have to read it again
            step.run.reads[f"{step.run.id}/{step.id}"] = self, step.call

    async def perform(self, step: Step) -> Verdict:
        run = step.run
        began = run.clock.datetime()
        told = step.told = Provenance(began, began, self.origin, None, 1, self.max_age)
        told.hearsay, told.address = self.hearsay, step.call.address
        try:
            returned = await super().perform(step)
        except Exception as error:
            if is_rate_limit(error) or not (isinstance(error, self.answers) or is_definite(error)):
                raise
            answer = describe(error, run.secrets)
            message = self._answered(error, answer)
            verdict = Verdict(None, Packed({"error": answer}, run.secrets).payload)
            verdict.causes.append(cause("failed", "definite_error", message))
        else:
            if step.closed:
                return Verdict(returned)
            verdict = await self.review(step, returned)
        if verdict.payload and not step.closed:
            self._establish(step, told, verdict)
        return verdict

    def _answered(self, error: Exception, answer: str) -> str:
        words = answer.partition(": ")[2]
        # A sentence in a class that was declared for the purpose is already meant for its reader.
        if (
            isinstance(error, self.answers)
            and type(error).__module__ != "builtins"
            and " " in words
        ):
            return f"{self.name} answered: {words}."
        return f"{self.name} answered {answer}. Check what it was asked for."

    def _establish(self, step: Step, told: Provenance, verdict: Verdict) -> None:
        assert verdict.payload
        run = step.run
        if told.as_of is told.read_at:  # the source did not say
            told.as_of = None
        told.read_at = run.clock.datetime()
        if below := step.evidence().latest():
            # What is derived from other readings is no fresher, and no better sourced, than they.
            aging = [fact.as_of for fact in below if not fact.final]
            told.as_of = told.as_of or min(aging, default=None)
            until = min(fact.fresh_until for fact in below)
            if told.as_of and math.isfinite(until):
                left_s = round(until - told.as_of.timestamp(), 6)
                told.max_age = left_s if told.max_age is None else min(told.max_age, left_s)
            told.hearsay |= any(fact.hearsay for fact in below)
        told.revision = run.next_revision(self.name, step.call.plain, told.address)
        step.fact = told.fact(
            f"{run.id}/{step.id}", self.name, step.call.plain, verdict.payload.plain()
        )
        verdict.causes += judge_age(self.name, Evidence([step.fact]), told.read_at)


def error_types(given: Any) -> tuple[type[Exception], ...]:
    found = (given,) if isinstance(given, type) else tuple(given)
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in found):
        raise UsageError(f"{given!r} is not a list of exception classes. Give one, or a list.")
    return found


def judge_age(name: str, evidence: Evidence, now: datetime) -> list[Cause]:
    """What is wrong with using this evidence now."""
    return [_too_old(name, fact, now) for fact in evidence.outdated(now)]


def _too_old(name: str, fact: Fact, now: datetime) -> Cause:
    reading = f"{fact.source}({preview(fact.scope)})"
    subject = reading if name == fact.source else f"{name} rests on {reading}, which"
    age_s = (now - fact.as_of).total_seconds()
    if fact.freshness(now) == "stale":
        message = f"{subject} is {age_s:.0f} s old, past its limit of {fact.max_age:g} s."
        return cause("stale", "stale_fact", f"{message} Read it again.")
    message = f"{subject} is dated {-age_s:.0f} s in the future. Check the clocks and time zones."
    return cause("unknown", "not_established", message)


@overload
def source(function: F, /) -> F: ...
@overload
def source(
    *,
    name: str | None = None,
    max_age: Duration | None = None,
    origin: str | None = None,
    hearsay: bool = False,
    optional: bool = False,
    answers: Iterable[type[Exception]] = (),
    timeout: Duration | None = DEFAULT_TIMEOUT_S,
    retries: int = 0,
    gate: Gate | None = None,
    weight: int | Callable[..., int] = 1,
    context: str | Iterable[str] = (),
) -> Callable[[F], F]: ...
def source(function: Any = None, /, **settings: Any) -> Any:
    """Make a function a source. It must only read: it may be called again at any time.

    `answers` lists exceptions that are a definite answer, as "no such file" is, and no failure.
    """
    return Source.decorate(function, settings)


def provenance(
    *,
    as_of: datetime | float | None = None,
    version: object = None,
    origin: str | None = None,
    final: bool | None = None,
) -> None:
    """Inside a source: say when its answer was true, where it is from, and if it can change."""
    branch = BRANCH.get()
    if branch is None:
        return
    told = branch.step.told
    if told is None:
        raise UsageError("hf.provenance describes a reading. Call it inside an @hf.source.")
    if isinstance(as_of, int | float):
        as_of = datetime.fromtimestamp(as_of, UTC)
    if as_of is not None:
        if not isinstance(as_of, datetime) or as_of.utcoffset() is None:
            raise UsageError(
                f"as_of is {as_of!r}, which is no definite moment. Give a datetime with a time "
                "zone, or Unix time."
            )
        told.as_of = datetime.fromtimestamp(as_of.timestamp(), UTC)
    scrub = branch.step.run.secrets.scrub
    told.version = told.version if version is None else scrub(str(version))
    told.origin = told.origin if origin is None else scrub(str(origin))
    told.final = told.final if final is None else bool(final)
