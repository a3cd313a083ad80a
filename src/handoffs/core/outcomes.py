"""The eight outcomes of a handoff, and the order in which they win."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NoReturn, TypeAlias, TypeVar

import msgspec

from handoffs.core.effects import Effect
from handoffs.core.errors import HandoffsError
from handoffs.core.facts import NO_EVIDENCE, Check, Evidence

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Status = Literal[
    "input_required", "unknown", "canceled", "failed", "rejected", "stale", "partial", "completed"
]


class Reason(msgspec.Struct, frozen=True, omit_defaults=True):
    """Why an outcome is what it is: a stable code, and a sentence that names the next step."""

    code: str
    message: str
    causes: tuple[Reason, ...] = ()
    retry_after: float | None = None
    trace: str = ""

    def __str__(self) -> str:
        return self.message


class Cause(msgspec.Struct, frozen=True):
    """One thing that keeps a step from being completed, and the status that it alone would give."""

    status: Status
    reason: Reason


def cause(status: Status, code: str, message: str, retry_after: float | None = None) -> Cause:
    return Cause(status, Reason(code, message, retry_after=retry_after))


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a step and everything below it used. `input_tokens` includes `cached_tokens`."""

    handoffs: int = 0
    model_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.handoffs + other.handoffs,
            self.model_calls + other.model_calls,
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.output_tokens + other.output_tokens,
            self.usd + other.usd,
        )


OK = Reason("ok", "Every check passed and nothing is outstanding.")
NO_USAGE = Usage()


class BaseOutcome(msgspec.Struct, frozen=True, kw_only=True):
    """What all outcomes carry. `id` is what `handoffs why` takes."""

    status: ClassVar[Status]

    id: str = ""
    reason: Reason = OK
    done: tuple[str, ...] = ()
    not_done: tuple[str, ...] = ()
    evidence: Evidence = NO_EVIDENCE
    effects: tuple[Effect, ...] = ()
    checks: tuple[Check, ...] = ()
    usage: Usage = NO_USAGE
    inference: bool = False
    notes: tuple[str, ...] = ()  # what a caller should know that does not change the status

    @property
    def run(self) -> str:
        """The id of the run that this outcome belongs to."""
        return self.id.rpartition("/")[0]

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "An outcome is neither true nor false. Use `match`, or "
            "`isinstance(outcome, hf.Completed)`."
        )

    def __repr__(self) -> str:
        own_fields: tuple[str, ...] = type(self).__match_args__
        shown = [f"{name}={getattr(self, name)!r}" for name in own_fields]
        if self.reason != OK:
            shown.append(f"{self.reason.code}: {self.reason.message}")
        return f"{type(self).__name__}({', '.join(shown)})"

    if not TYPE_CHECKING:  # a type checker must go on seeing that `.value` is missing

        def __getattr__(self, name):
            if name != "value":
                raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
            raise AttributeError(f"Only a completed outcome has a value. This one is {self!r}")


class InputRequired(BaseOutcome, frozen=True):
    """The run waits for a person. Only a run's caller sees this."""

    status: ClassVar[Literal["input_required"]] = "input_required"


class Unknown(BaseOutcome, frozen=True):
    """No answer came in time, or a write may or may not have happened."""

    status: ClassVar[Literal["unknown"]] = "unknown"


class Canceled(BaseOutcome, frozen=True):
    """It was stopped on purpose, with all of its descendants."""

    status: ClassVar[Literal["canceled"]] = "canceled"


class Failed(BaseOutcome, frozen=True):
    """It crashed, was refused by a gate, or ran out of budget."""

    status: ClassVar[Literal["failed"]] = "failed"


class Rejected(BaseOutcome, frozen=True):
    """A check, a conflict or a person said no. The rejected result is not here."""

    status: ClassVar[Literal["rejected"]] = "rejected"


class Stale(BaseOutcome, frozen=True):
    """It rests on a fact past its age limit, or on a replaced version."""

    status: ClassVar[Literal["stale"]] = "stale"


class Partial(BaseOutcome, Generic[T_co], frozen=True):
    """`so_far` passed its checks, but something is `missing`."""

    status: ClassVar[Literal["partial"]] = "partial"

    so_far: T_co
    missing: tuple[str, ...] = ()


class Completed(BaseOutcome, Generic[T_co], frozen=True):
    """Every check passed and nothing is outstanding."""

    status: ClassVar[Literal["completed"]] = "completed"

    value: T_co


Outcome: TypeAlias = (
    InputRequired | Unknown | Canceled | Failed | Rejected | Stale | Partial[T] | Completed[T]
)

# Where several statuses apply, the earlier one wins.
_CLASSES: dict[Status, type[Outcome[Any]]] = {
    cls.status: cls
    for cls in (InputRequired, Unknown, Canceled, Failed, Rejected, Stale, Partial, Completed)
}
_RANK = {status: rank for rank, status in enumerate(_CLASSES)}
_CAUSES_IN_MESSAGE = 5


def decide(causes: Sequence[Cause]) -> tuple[Status, Reason]:
    """The status that these causes give, and a reason that keeps every one of them."""
    if not causes:
        return "completed", OK
    ranked = sorted(dict.fromkeys(causes), key=lambda each: _RANK[each.status])
    first = ranked[0]
    if len(ranked) == 1:
        return first.status, first.reason
    reasons = tuple(each.reason for each in ranked)
    message = " ".join(reason.message for reason in reasons[:_CAUSES_IN_MESSAGE])
    if len(reasons) > _CAUSES_IN_MESSAGE:
        message += f" {len(reasons) - _CAUSES_IN_MESSAGE} more causes are in `reason.causes`."
    retry_after = max((reason.retry_after or 0 for reason in reasons), default=0) or None
    return first.status, Reason(first.reason.code, message, reasons, retry_after)


def build(
    status: Status, value: Any = None, missing: tuple[str, ...] = (), **common: Any
) -> Outcome[Any]:
    """An outcome of this status. Only `completed` and `partial` let the value through."""
    if status == "completed":
        return Completed(value, **common)
    if status == "partial":
        return Partial(value, missing, **common)
    return _CLASSES[status](**common)


def result_of(outcome: Outcome[T]) -> T | None:
    """The result that an outcome lets through, whole or not."""
    if isinstance(outcome, Completed):
        return outcome.value
    return outcome.so_far if isinstance(outcome, Partial) else None


class NotCompleted(HandoffsError):
    """A direct call of a source or an effect did not complete. `outcome` says how it ended."""

    def __init__(self, outcome: Outcome[Any]) -> None:
        super().__init__(outcome)
        self.outcome = outcome

    def __str__(self) -> str:
        return f"{self.outcome.status}: {self.outcome.reason}"


class Stop(Exception):
    """Ends the current step with this cause. For the runtime and the layers above it."""

    def __init__(
        self, status: Status, code: str, message: str, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.cause = cause(status, code, message, retry_after)
