"""Reviewing what a step returned: its type, whether it can be recorded, and its checks."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import msgspec

from handoffs.core.conforming import Conformer, conformer_for
from handoffs.core.errors import Unrecordable
from handoffs.core.facts import Check, CheckResult, Evidence
from handoffs.core.outcomes import (
    OK,
    BaseOutcome,
    Cause,
    Completed,
    Partial,
    Reason,
    Status,
    cause,
)
from handoffs.core.packing import Packed
from handoffs.core.payloads import Payload, adapter_for, explain
from handoffs.core.secrets import Secrets
from handoffs.core.unpacking import Reader
from handoffs.runtime import threads
from handoffs.runtime.branches import BRANCH, Branch
from handoffs.runtime.faults import describe
from handoffs.runtime.signatures import holds_outcome

if TYPE_CHECKING:
    from handoffs.core.claims import Claims
    from handoffs.runtime.steps import Step

# Nobody said no to a check that could not be made, so it does not reject: there is no answer.
_UNLESS_IT_HOLDS: dict[CheckResult, tuple[Status, str]] = {
    "does_not_hold": ("rejected", "check_failed"),
    "stale": ("stale", "stale_fact"),
    "not_established": ("unknown", "not_established"),
}


class Verdict(msgspec.Struct):
    """A reviewed result. With no `causes` it completes. `payload` is None if there is no result."""

    value: Any = None
    payload: Payload | None = None
    causes: list[Cause] = []
    checks: tuple[Check, ...] = ()
    missing: tuple[str, ...] = ()
    # For the model that gave the result, and for nobody else: they may repeat rejected text.
    corrections: list[str] = []

    def add_checks(self, name: str, checks: Iterable[Check]) -> None:
        added = tuple(checks)
        self.checks += added
        for check in added:
            if check.result != "holds":
                status, code = _UNLESS_IT_HOLDS[check.result]
                verb = check.result.replace("_", " ")
                verb = verb if check.result == "does_not_hold" else f"is {verb}"
                message = f"The check `{check.name}` of {name} {verb}. {check.detail}"
                self.causes.append(cause(status, code, message))


class Output:
    """The type that a target promises to return. A `trusted` result is already validated."""

    def __init__(self, annotation: Any, trusted: bool = False) -> None:
        self._trusted = trusted
        self.annotation = Any if holds_outcome(annotation) else annotation
        self.reader = Reader(self.annotation)

    @functools.cached_property
    def validate(self) -> Conformer | None:
        """Checks a value, and converts it if it is not yet of the type."""
        return None if self._trusted else conformer_for(self.annotation)

    def pack(self, value: Any, secrets: Secrets) -> Packed:
        """A subclass of dict that cannot be rebuilt may still be the dict that was promised."""
        packed = Packed(value, secrets)
        if packed.is_lossy and self.validate and not self.validate.has_validators:
            try:
                _ = packed.payload
            except Unrecordable:
                if self.fits(value):
                    return Packed(self.validate.convert(value), secrets)
        return packed

    def fits(self, value: Any, unchecked: bool = True) -> bool:
        """Whether a value is already of this type; `unchecked` if that cannot be told."""
        try:
            return self.validate(value) is value if self.validate else unchecked
        except ValueError:
            return False

    def schema(self) -> dict[str, Any] | None:
        return None if self.annotation is Any else adapter_for(self.annotation).json_schema()

    @functools.cached_property
    def claims(self) -> Claims | None:
        if self.annotation is Any:
            return None
        from handoffs.core.claims import claims_in

        return claims_in(self.annotation)


async def review(step: Step, returned: Any) -> Verdict:
    """What every kind of step must pass."""
    verdict = Verdict()
    name = step.target.name
    if isinstance(returned, BaseOutcome):
        step.inferred |= returned.inference
        if not isinstance(returned, Completed):
            verdict.causes.append(_own_word(name, returned, step.run.secrets.scrub))
        if isinstance(returned, Partial):
            verdict.missing = tuple(step.run.secrets.scrub(str(each)) for each in returned.missing)
            returned = returned.so_far
        elif isinstance(returned, Completed):
            returned = returned.value
        else:
            return verdict
    try:
        accept(step, returned, verdict)
    except Unrecordable as error:
        message = f"The result of {name} cannot be recorded: {error}"
        verdict.causes.append(cause("failed", "unrecordable", message))
    except ValueError as error:
        message = f"The result of {name} does not fit its type ({explain(error)}). Correct it."
        verdict.causes.append(cause("rejected", "invalid_output", step.run.secrets.scrub(message)))
    else:
        if step.target.checks:
            verdict.add_checks(name, await _run_checks(step, verdict.value))
    return verdict


def accept(step: Step, returned: Any, verdict: Verdict) -> None:
    """Check a result and make it the verdict's, as the very value that a resume would give."""
    output = step.target.output
    if output.validate and not inspect.iscoroutine(returned):
        returned = output.validate(returned)
    packed = output.pack(returned, step.run.secrets)
    payload = packed.payload
    if payload.withheld:
        verdict.value = returned
    elif payload.shape is None:
        verdict.value = packed.plain
    else:
        inside = {outcome.id: outcome.evidence for outcome in packed.outcomes}
        verdict.value = output.reader.read(payload, inside.__getitem__, classes=packed.classes)
    verdict.payload = payload


def _own_word(name: str, outcome: BaseOutcome, scrub: Callable[[str], str]) -> Cause:
    if outcome.status == "input_required":
        return cause("failed", "wrong_use", f"{name} needs a person. Have it await `hf.ask`.")
    if isinstance(outcome.reason, Reason) and outcome.reason != OK:
        return Cause(outcome.status, outcome.reason)
    said = getattr(outcome, "missing", ()) or [outcome.reason if outcome.reason != OK else ""]
    message = scrub(f"{name} reported itself {outcome.status}: {'; '.join(map(str, said))}")
    return cause(outcome.status, "reported", f"{message.rstrip(': .')}. Decide how to go on.")


async def _run_checks(step: Step, value: Any) -> list[Check]:
    caller = BRANCH.get() or step.branch
    token = BRANCH.set(Branch(step, f"checks of {caller.step.id}{caller.path}", aside=True))
    try:
        evidence = step.evidence()
        return [await _run_check(step, check, value, evidence) for check in step.target.checks]
    finally:
        BRANCH.reset(token)


async def _run_check(
    step: Step, check: Callable[..., Any], value: Any, evidence: Evidence
) -> Check:
    name = getattr(check, "__name__", type(check).__name__).strip("<>")
    try:
        extra = {"evidence": evidence} if _wants_evidence(check) else {}
        result = await threads.call(check, value, **extra)
        # A sentence such as "too low" is true to Python, and a forgotten `return` is false.
        if result is None or isinstance(result, str | BaseOutcome):
            raise TypeError(f"it returned a {type(result).__name__}, not True or False")
        if result:
            return Check(name, "holds")
    except Exception as error:
        problem = describe(error, step.run.secrets)
        return Check(name, "not_established", f"It could not be made ({problem}). Try again.")
    requirement = inspect.getdoc(check) if inspect.isroutine(check) else None
    return Check(name, "does_not_hold", requirement or "Correct the result, or the work behind it.")


def _wants_evidence(check: Callable[..., Any]) -> bool:
    try:
        return "evidence" in inspect.signature(check).parameters
    except ValueError:  # a built-in such as `bool`
        return False
