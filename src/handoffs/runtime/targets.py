"""What can be handed work, and the call that is made to it."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeAlias, TypeVar

from handoffs.core.budgets import Budget
from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.fingerprints import Fingerprint
from handoffs.core.packing import Packed
from handoffs.core.payloads import Payload, canonical, digest, has_objects
from handoffs.core.secrets import Secrets
from handoffs.ledger.records import StepKind
from handoffs.runtime import queues
from handoffs.runtime.budgets import checked as checked_budget
from handoffs.runtime.clock import Duration, count, seconds
from handoffs.runtime.gates.gate import Gate, default_gate
from handoffs.runtime.gates.gate import checked as checked_gate
from handoffs.runtime.gates.tickets import Ticket
from handoffs.runtime.results import Output, Verdict, review

if TYPE_CHECKING:
    from handoffs.runtime.originals import Original
    from handoffs.runtime.runs import Run
    from handoffs.runtime.steps import Step

T_co = TypeVar("T_co", covariant=True)

CheckFunction: TypeAlias = Callable[..., Any]


class Call:
    """The input of one handoff. `inputs` are recorded; `live` ones are only passed on."""

    __slots__ = (
        "_lossy",
        "_unshown",
        "address",
        "digest",
        "inputs",
        "live",
        "model_writes",
        "originals",
        "outcomes",
        "payload",
        "plain",
        "scope",
    )

    def __init__(
        self, name: str, inputs: dict[str, Any], secrets: Secrets, live: Mapping[str, Any] = {}
    ) -> None:
        try:
            packed = Packed(inputs, secrets)
        except Unrecordable as error:
            raise Unrecordable(f"The input of {name} cannot be recorded: {error}") from None
        self.inputs, self.live = inputs, live
        self.plain: dict[str, Any] = packed.plain
        self.payload: Payload | None = packed.draft
        self._lossy = packed if packed.is_lossy else None
        self._unshown = secrets.keyed(canonical(packed.unshown))[:12] if packed.unshown else "none"
        self.outcomes = packed.outcomes
        # If a wrapped agent's model chose this call: the writes of its conversation, in order.
        self.model_writes: list[Step] | None = None
        self.scope: Mapping[str, Any] = live  # what may say where a write goes, besides `inputs`
        self.digest = digest(canonical([name, packed.plain]), 16)
        self.address = ""  # see `addresses`
        self.originals: dict[str, Original] | None = None  # if it may be made more than once

    @property
    def identity(self) -> str:
        """The same for calls that ask the same of the same place."""
        return self.digest + self.address

    @property
    def is_lossy(self) -> bool:
        """Whether its record may lack something of the inputs."""
        return self._lossy is not None

    @property
    def unshown(self) -> Fingerprint:
        """What its inputs have and `plain` lacks, such as the hours that a serializer cuts off.

        The path has the digest, so that only calls with one `plain` are compared by it.
        """
        if not (self.payload and self.payload.shape and has_objects(self.payload.shape)):
            return {}
        return {f"value in a field that is not shown ({self.digest[:8]})": self._unshown}

    def require_readable(self, name: str, recorded: Payload | None = None) -> None:
        """Refuse inputs that would not come back, unless an older release `recorded` them."""
        if self._lossy is None:
            return
        is_old = recorded and not has_objects(recorded.shape)
        if recorded and is_old and canonical(recorded.plain()) == canonical(self.plain):
            return
        try:
            self.payload, self._lossy = self._lossy.payload, None
        except Unrecordable as error:
            raise Unrecordable(f"The input of {name} cannot be recorded: {error}") from None

    @property
    def named(self) -> Mapping[str, Any]:
        return {**self.inputs, **self.live} if self.live else self.inputs


class Target(Generic[T_co]):
    """A flow, worker, source or effect, or one of the runtime's own kinds of step."""

    kind: ClassVar[StepKind]
    holds_slot = True  # for as long as its step works; an effect takes one only to send
    is_async = True
    is_model = False  # a model chooses its calls
    runs_code = False  # beside its model, so only a call with `model_writes` is the model's
    is_undecorated = False  # it stands for a framework's own tool
    is_write = False  # calling it is calling its effect of the same name
    variant = ""  # the side of a split that it is
    on_wait: Callable[[Any], object] | None = None
    # Given its function's exception, it raises one in its place or returns a result.
    on_error: Callable[[Step, Exception], Any] | None = None

    def __init__(
        self,
        name: str,
        *,
        timeout: Duration | None = None,
        retries: int = 0,
        checks: Iterable[CheckFunction] = (),
        optional: bool = False,
        budget: Budget | None = None,
        gate: Gate | None = None,
        weight: int | Callable[..., int] = 1,
        queue: str | None = None,
    ) -> None:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise UsageError(f"{name!r} cannot be a name. Give one line of text.")
        self.name = name
        self.timeout = seconds(timeout, "timeout")
        self.retries = count(retries, "retries")
        self.checks = functions(checks, "checks")
        self.optional = optional
        self.budget, self.gate, self.weight = checked_budget(budget), checked_gate(gate), weight
        self.queue = queues.checked(queue)
        if queue and self.kind not in ("worker", "effect"):
            raise UsageError(f"{name} is a {self.kind}. Give `queue=` to a worker or an effect.")
        self.task: str | None = None
        self.original: Target[Any] = self  # what `options` was applied to

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"

    @functools.cached_property
    def output(self) -> Output:
        return Output(Any) if self.original is self else self.original.output

    @property
    def where(self) -> str:
        """FILE:NAME, by which another process can load this; empty if it cannot."""
        return ""

    @property
    def distinction(self) -> str:
        """What tells it from others of its name, if a recorded call may have to find it again."""
        return ""

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], secrets: Secrets, deps: Any
    ) -> Call:
        """The call that these arguments make. Raises `UsageError` if they do not fit."""
        raise NotImplementedError

    def rebind(self, inputs: dict[str, Any], secrets: Secrets, deps: Any) -> Call:
        """The call with these recorded inputs."""
        return Call(self.name, inputs, secrets)

    def passed_live(self, call: Call, deps: Any) -> list[str]:
        """The live arguments that the caller gave itself, and that `rebind` would not."""
        return []

    def address_of(self, call: Call, run: Run) -> str:
        return ""

    def closure_hash(self, run: Run) -> str:
        """What tells it from the others that one factory has made."""
        return ""

    def spread(self, item: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments that one input of `fan_out` stands for."""
        return (item,), {}

    def refuses(self, child: Target[Any]) -> str | None:
        """Why this target may not call `child`, if it may not."""
        return None

    def definition(self) -> list[object]:
        """The objects that decide what it answers to an input."""
        return [self.original, *self.checks]

    def weigh(self, call: Call) -> int:
        return self.weight(**call.inputs) if callable(self.weight) else self.weight

    def ticket(self, run: Run, call: Call, step: Step | None) -> Ticket:
        """Its way through its gate, or through the default one for its name."""
        gate = self.gate or default_gate(run.host, (self.kind, self.name))
        return Ticket(run, gate, self.name, step, self.weigh(call))

    def begun(self, step: Step) -> None:
        """A step of this target has begun, live or as a replay."""

    def invoke(self, call: Call) -> Awaitable[Any]:
        """Call its function, if it has one."""
        raise NotImplementedError

    async def invoke_for(self, step: Step) -> Any:
        try:
            return await self.invoke(step.call)
        except Exception as error:
            if self.on_error is None:
                raise
            return self.on_error(step, error)

    async def perform(self, step: Step) -> Any:
        """Do the work and return its result, or the `Verdict` of a result already reviewed."""
        raise NotImplementedError

    async def review(self, step: Step, returned: Any) -> Verdict:
        """Check a result. It ends nothing, so a worker may call it and then do better."""
        return await review(step, returned)

    def changed(self, **settings: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(settings)
        return other


def functions(given: Iterable[Any], name: str) -> tuple[Any, ...]:
    found = tuple(given) if isinstance(given, Iterable) else (None,)
    if not all(callable(each) or isinstance(each, Target) for each in found):
        raise UsageError(f"{name}= takes a list of functions, such as {name}=[first, second].")
    return found


def target_of(thing: Any) -> Target[Any]:
    if isinstance(thing, Target):
        return thing
    target: Any = getattr(thing, "__handoffs__", None)
    name = getattr(thing, "__name__", type(thing).__name__)
    if inspect.iscoroutine(thing):
        thing.close()
        raise UsageError(f"{name} was already called. Pass it and its arguments: ({name}, ...).")
    if target is None:
        raise UsageError(f"{name} is not a flow, worker, source or effect. Decorate it as one.")
    if target.wrapper is not getattr(thing, "__func__", thing):
        raise UsageError(
            f"Another decorator wraps {name}, and a handoff would go around it. "
            f"Put @hf.{target.kind} on top."
        )
    bound: Target[Any] = (
        target.changed(self_=(thing.__self__,)) if inspect.ismethod(thing) else target
    )
    return bound
