"""`@effect`, and the functions that a user attaches to one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    ParamSpec,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    overload,
)

import msgspec

from handoffs.core.effects import APPLIED, UNWRITTEN, Effect
from handoffs.core.errors import UsageError
from handoffs.core.facts import Evidence, Fact
from handoffs.core.fingerprints import CHANGING, fingerprint
from handoffs.core.outcomes import Stop
from handoffs.core.secrets import Secrets
from handoffs.runtime import threads
from handoffs.runtime.branches import BRANCH
from handoffs.runtime.clock import Duration, seconds
from handoffs.runtime.durable import IN_EFFECT
from handoffs.runtime.effects import book, identity, repeats
from handoffs.runtime.effects.contention import Contention
from handoffs.runtime.effects.door import Door, proposal
from handoffs.runtime.effects.readings import note_write
from handoffs.runtime.effects.settling import DEFAULT_TIMEOUT_S
from handoffs.runtime.functions import FunctionTarget
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.recall import namesakes
from handoffs.runtime.results import Verdict
from handoffs.runtime.sources import error_types
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call, target_of

if TYPE_CHECKING:
    from handoffs.runtime.runs import Run

T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)
P = ParamSpec("P")
Q = ParamSpec("Q")
F = TypeVar("F", bound=Callable[..., Any])

Function: TypeAlias = Callable[..., Any]

DEFAULT_SETTLE_S = 60.0
DEFAULT_APPROVAL_TTL_S = 24 * 3600.0


class EffectTarget(FunctionTarget[T]):
    kind = "effect"
    holds_slot = False
    read_back_in: tuple[str, ...] = ("unknown", "submitted")

    def __init__(
        self,
        function: Function,
        *,
        key: Function | None = None,
        approval: bool | Function = False,
        approval_ttl: Duration = DEFAULT_APPROVAL_TTL_S,
        settle: Duration = DEFAULT_SETTLE_S,
        idempotent: bool = False,
        contained: bool = False,
        not_applied: type[Exception] | Iterable[type[Exception]] = (),
        rests_on: Iterable[Any] | Function | None = None,
        timeout: Duration | None = DEFAULT_TIMEOUT_S,
        **settings: Any,
    ) -> None:
        super().__init__(function, timeout=timeout, **settings)
        if not (key is None or callable(key)):
            raise UsageError(f"key= of {self.name} is a function of its arguments, not {key!r}.")
        self.key, self.approval = key, approval
        self.approval_ttl, self.settle = (
            seconds(approval_ttl, "approval_ttl"),
            seconds(settle, "settle"),
        )
        self.idempotent, self.contained = idempotent, contained
        self.not_applied = error_types(not_applied)
        self._rests_on: set[str] | Function | None = None
        if hasattr(rests_on, "__handoffs__"):
            self._rests_on = {target_of(rests_on).name}
        elif isinstance(rests_on, Iterable):
            self._rests_on = {target_of(source).name for source in rests_on}
        elif callable(rests_on):
            self._rests_on = rests_on
            self.signature.check_companion(rests_on, "fact")
        elif rests_on is not None:
            raise UsageError(f"rests_on= of {self.name} is a list of sources, or a function.")
        self._check_name()
        self.is_local = BRANCH.get() is not None  # so each attempt at its step declares it anew
        for companion in filter(callable, (key, approval)):
            self.signature.check_companion(companion)
        # Attached later, and shared with every copy that `options` makes.
        self.attached: dict[str, Any] = {}
        vars(self.wrapper).update(
            read_back=self._attacher("read_back"),
            still_valid=self._attacher("still_valid", "evidence", "new", "old"),
            compensate=self._compensate,
        )

    def _check_name(self) -> None:
        """Keys belong to an effect's name, so two effects with one name would take each other's."""
        home = self.defined.rpartition(".")[0]
        for defined in namesakes(self.kind, self.name):
            if defined != self.defined and defined.rpartition(".")[0] == home:
                raise _name_clash(self.name, defined, self.defined)

    def _attacher(self, role: str, *extra: str) -> Callable[[F], F]:
        def attach(function: F) -> F:
            self.signature.check_companion(function, *extra)
            self.attached[role] = function
            return function

        return attach

    def _compensate(self, function: Any = None, /, **settings: Any) -> Any:
        if function is None:
            return lambda function: self._compensate(function, **settings)
        self.attached["undo"] = undo = Compensation(self, function, **settings)
        return undo.wrapper

    def outside_a_run(self) -> None:
        if IN_EFFECT.get():
            raise UsageError(
                f"{self.name} was called inside another effect or a read-back, where it would be "
                "repeated. Call both from the flow or the worker."
            )
        raise UsageError(
            f"{self.name} is an effect, and outside a run nothing would record it. Call it from "
            "a flow, and start that with `hf.run(flow, ...)`."
        )

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], secrets: Secrets, deps: Any
    ) -> Call:
        call = super().bind(args, kwargs, secrets, deps)
        if call.outcomes:  # a write is known by what its function gets, however that was passed
            unwrapped = Call(self.name, call.inputs, secrets)
            call.plain, call.digest = unwrapped.plain, unwrapped.digest
        return call

    def begun(self, step: Step) -> None:
        if (writes := repeats.conversation_of(step)) is not None:
            writes.append(step)
        if step.parent:
            step.write_number = note_write(step.parent, step.call.plain)
        if step.log and step.log.effect:
            # At once: if it ends before it gets to the door, its outcome must still list the write.
            step.effect = effect = step.log.effect
            step.run.effects.calls[effect.id] = self, step.call
            if (effect.run, effect.step) != (step.run.id, step.id):
                step.effect = msgspec.structs.replace(effect, reused=effect.state not in UNWRITTEN)
            elif effect.state not in UNWRITTEN:
                Contention(step).note_written(effect.id, step.log)

    async def perform(self, step: Step) -> Verdict:
        return await (await self.door_for(step)).go()

    async def door_for(self, step: Step) -> Door:
        first = step.run.host.effect_names.setdefault(self.name, self.defined)
        if first != self.defined:
            raise _name_clash(self.name, first, self.defined)
        door = Door(step, self, await self.keys_for(step))
        await door.wait_for_twin()
        return door

    async def keys_for(self, step: Step) -> list[str]:
        """Its key as text, if it has one, and then any other text that may hold that key."""
        if self.key is None:
            return []
        call, secrets = step.call, step.run.secrets
        typed = self.comparable(call)
        key = as_given = await self._key_from(call.named)
        if typed is not call.inputs:
            key = await self._key_from({**typed, **call.live})
        stored = identity.format_1_key_text(self.name, as_given, secrets)
        return list(dict.fromkeys([identity.key_text(self.name, key, secrets), stored]))

    async def _key_from(self, named: Mapping[str, Any]) -> Any:
        assert self.key
        key = self.signature.call_companion(self.key, named)
        return await key if inspect.isawaitable(key) else key

    def comparable(self, call: Call) -> dict[str, Any]:
        return identity.with_declared_types(call.inputs, self.signature.types)

    def scope_of(self, call: Call, run: Run) -> tuple[tuple[str, str], ...]:
        found = call.unshown
        if not (call.scope or self._bound):
            return tuple(found.items())
        found |= fingerprint(self._bound, run.secrets, settings_only=True)
        found |= identity.scope_of(call.scope, run.secrets)
        changing = run.effects.changing.get(self.name, ())
        return tuple((path, CHANGING if path in changing else it) for path, it in found.items())

    async def write(self, step: Step) -> Any:
        return await self.invoke_for(step)

    async def applied(self, step: Step, effect: Effect) -> None:
        """What must follow once the effect is known to have happened."""

    def call_off(self, run: Run, id: str) -> None:
        """Stop whatever this effect set going: the step that wanted it will not go on."""

    async def is_undone(self, step: Step, holder: book.Delivery) -> bool:
        """Asks its compensation too, which may have been settled after its own run had moved on."""
        ledger, undo = step.run.ledger, self.attached.get("undo")
        if undo and holder.takes("undo"):
            undoing, _ = await book.holder_of(
                ledger, identity.key_cell(undo.name, holder.effect.id)
            )
            if undoing and undoing.effect.lowers:
                raise _earlier_unknown(step, undoing.effect)
            if undoing and undoing.effect.state in APPLIED:
                await book.save_unfenced(ledger, holder.after("undo"))
                return True
        return holder.effect.state == "compensated"

    @property
    def reads_back(self) -> bool:
        return "read_back" in self.attached

    async def look(self, run: Run, call: Call) -> Any:
        async with self.ticket(run, call, None):
            return await self._ask(self.attached["read_back"], call)

    async def needs_approval(self, call: Call) -> bool:
        if not callable(self.approval):
            return bool(self.approval)
        needed = await self._ask(self.approval, call)
        if needed is None:  # a forgotten `return` must not switch approvals off
            raise UsageError(f"approval= of {self.name} returned None. Return True or False")
        return bool(needed)

    async def narrow(self, facts: list[Fact], call: Call) -> list[Fact]:
        chosen = self._rests_on
        if chosen is None:
            return facts
        if isinstance(chosen, set):
            return [fact for fact in facts if fact.source in chosen]
        ask = self.signature.call_companion
        return [fact for fact in facts if ask(chosen, call.named, fact=fact)]

    async def accepts(self, call: Call, old: Evidence, new: Evidence) -> bool:
        if "still_valid" not in self.attached:
            return False
        said = await self._ask(self.attached["still_valid"], call, evidence=new, new=new, old=old)
        return not isinstance(said, str) and bool(said)

    async def _ask(self, companion: Function, call: Call, **extra: Any) -> Any:
        args, kwargs = self.signature.companion_arguments(companion, call.named, extra)
        return await threads.call(companion, *args, **kwargs)


def _earlier_unknown(step: Step, earlier: Effect) -> Stop:
    doubt = step.run.effects.doubt(earlier).reason
    return Stop("unknown", "earlier_unknown", f"{step.target.name} was not sent. {doubt}")


def _name_clash(name: str, one: str, other: str) -> UsageError:
    return UsageError(f"Two effects are named {name}: {one} and {other}. Give one a `name=`.")


class Compensation(EffectTarget[Any]):
    """The effect that undoes another. It takes that one's arguments, and its id as the key."""

    undoes: str | None = None

    def __init__(self, forward: EffectTarget[Any], function: Function, **settings: Any) -> None:
        settings.setdefault("queue", forward.queue or None)
        super().__init__(function, **settings)
        self._forward, self._own_signature = forward, self.signature
        self.signature = forward.signature
        self.signature.check_companion(function, "result")

    @property
    def returns(self) -> Any:
        return self._own_signature.returns

    async def keys_for(self, step: Step) -> list[str]:
        recorded = step.log and step.log.effect
        if recorded and recorded.key:
            return [recorded.key]
        delivery = await self._find(step)
        if delivery is None or delivery.effect.state not in (*APPLIED, "compensated"):
            if delivery and delivery.effect.lowers:
                raise _earlier_unknown(step, delivery.effect)
            message = f"{self._forward.name} was not applied with these arguments."
            raise Stop("rejected", "nothing_to_undo", f"{message} There is nothing to undo.")
        return [delivery.effect.id]

    async def _find(self, step: Step) -> book.Delivery | None:
        run, forward = step.run, self._forward
        if self.undoes:
            return await book.load(run.ledger, self.undoes)
        call = Call(forward.name, step.call.inputs, run.secrets, step.call.live)
        wanted = proposal(step, forward, call)
        if keys := await forward.keys_for(step):
            holder, _ = await book.holder_among(run.ledger, forward.name, keys)
            return holder if holder and identity.is_same_call(holder.effect, wanted) else None
        named = (each for each in run.all_effects() if each.name == forward.name)
        made = [each for each in named if identity.is_same_call(each, wanted)]
        standing = [each for each in made if each.state in APPLIED or each.lowers] or made
        return await book.load(run.ledger, standing[-1].id) if standing else None

    async def write(self, step: Step) -> Any:
        assert step.effect and step.effect.key
        forward = await book.load(step.run.ledger, step.effect.key)
        stored = forward and forward.result
        result = (
            self._forward.output.reader.read(stored) if stored and not stored.withheld else None
        )
        return await self._ask(self.function, step.call, result=result)

    async def applied(self, step: Step, effect: Effect) -> None:
        assert effect.key
        while (undone := await book.load(step.run.ledger, effect.key)) and undone.takes("undo"):
            await step.run.effects.move(undone, "undo")


class EffectFunction(Protocol[P, R_co]):
    """What `@effect` returns: the function, with decorators for its companions."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    @overload
    def __get__(self, instance: None, owner: Any = None, /) -> Self: ...
    @overload
    def __get__(
        self: EffectFunction[Concatenate[Any, Q], T], instance: object, owner: Any = None, /
    ) -> EffectFunction[Q, T]: ...
    def __get__(self, instance: Any, owner: Any = None, /) -> Any:
        """As a method, it is bound like any other function."""

    def read_back(self, function: F, /) -> F:
        """Declare how to find the write. It returns the result, or None if it is not there."""

    def still_valid(self, function: F, /) -> F:
        """Declare whether the write should still go, given changed `evidence`."""

    @overload
    def compensate(self, function: Callable[..., T], /) -> EffectFunction[P, T]: ...
    @overload
    def compensate(
        self, /, **settings: Any
    ) -> Callable[[Callable[..., T]], EffectFunction[P, T]]: ...
    def compensate(self, function: Any = None, /, **settings: Any) -> Any:
        """Declare the effect that undoes this one. It may also take the `result`."""


@overload
def effect(function: Callable[P, T], /) -> EffectFunction[P, T]: ...
@overload
def effect(
    *,
    name: str | None = None,
    key: Function | None = None,
    approval: bool | Function = False,
    approval_ttl: Duration = DEFAULT_APPROVAL_TTL_S,
    settle: Duration = DEFAULT_SETTLE_S,
    idempotent: bool = False,
    contained: bool = False,
    not_applied: type[Exception] | Iterable[type[Exception]] = (),
    rests_on: Iterable[Any] | Function | None = None,
    timeout: Duration | None = DEFAULT_TIMEOUT_S,
    retries: int = 0,
    gate: Gate | None = None,
    weight: int | Callable[..., int] = 1,
    queue: str | None = None,
    context: str | Iterable[str] = (),
) -> Callable[[Callable[P, T]], EffectFunction[P, T]]: ...
def effect(function: Any = None, /, **settings: Any) -> Any:
    """Make a function an effect: a write that is recorded before it is made, and made once."""
    return EffectTarget.decorate(function, settings)
