"""Users' functions as targets, and the wrappers that take their place."""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import inspect
import typing
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from handoffs.core.errors import UsageError
from handoffs.core.outcomes import BaseOutcome, Completed, NotCompleted, Stop
from handoffs.core.secrets import Secrets
from handoffs.runtime import queues, threads
from handoffs.runtime.addresses import address_of, bound_to
from handoffs.runtime.branches import Branch, single_call
from handoffs.runtime.calls import outcome_of
from handoffs.runtime.recall import has_namesakes, register
from handoffs.runtime.results import Output
from handoffs.runtime.signatures import Signature, holds_outcome
from handoffs.runtime.spawning import calling_branch
from handoffs.runtime.steps import Closed, Step
from handoffs.runtime.targets import Call, Target

if TYPE_CHECKING:
    from handoffs.runtime.runs import Run

T = TypeVar("T")


class FunctionTarget(Target[T]):
    self_: tuple[Any, ...] = ()  # the object, when the function is handed off as a method

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str | None = None,
        context: str | Iterable[str] = (),
        **settings: Any,
    ) -> None:
        if not callable(function) or hasattr(function, "__handoffs__"):
            raise UsageError(f"@hf.{self.kind} goes on a plain function, with options by keyword.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"{function.__name__} yields. Have it return its whole result.")
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.signature = Signature(function, context)
        self._bound = bound_to(function)
        self._closure_hashes: dict[bytes, str] = {}  # by the ledger's key
        super().__init__(name or self.signature.name, **settings)
        self.defined = (
            f"{getattr(function, '__module__', '')}.{getattr(function, '__qualname__', '')}"
        )
        register(self)
        self.wrapper = functools.wraps(function)(self._wrap())
        self.wrapper.__handoffs__ = self  # type: ignore[attr-defined]

    @classmethod
    def decorate(cls, function: Any, settings: dict[str, Any]) -> Any:
        """What a decorator returns, whether it is used bare or with options."""
        if function is None:
            return lambda function: cls(function, **settings).wrapper
        return cls(function, **settings).wrapper

    @functools.cached_property
    def output(self) -> Output:
        return Output(self.returns) if self.original is self else self.original.output

    @property
    def returns(self) -> Any:
        return self.signature.returns

    @property
    def distinction(self) -> str:
        return self.defined if self.kind in ("source", "effect") and has_namesakes(self) else ""

    @functools.cached_property
    def where(self) -> str:
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        if code is None or "." in code.co_qualname or not Path(code.co_filename).is_file():
            return ""
        return f"{Path(code.co_filename).resolve()}:{code.co_name}"

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], secrets: Secrets, deps: Any
    ) -> Call:
        deps = queues.deps_for(self.queue, deps) if self.queue else deps
        inputs, live = self.signature.bind(self.self_ + args, kwargs, deps)
        if live:
            secrets.learn_live(live)
        call = Call(self.name, inputs, secrets, live)
        if call.outcomes:
            self._unwrap_outcomes(call)
        return call

    def rebind(self, inputs: dict[str, Any], secrets: Secrets, deps: Any) -> Call:
        args, kwargs = self.signature.arguments(inputs)
        return self.bind(args, dict(kwargs), secrets, deps)

    def passed_live(self, call: Call, deps: Any) -> list[str]:
        return self.signature.passed(call.live, deps)

    def address_of(self, call: Call, run: Run) -> str:
        own = self.closure_hash(run) if self._bound and self.kind in ("source", "effect") else ""
        names = self.passed_live(call, run.deps) if call.live and call.scope is call.live else ()
        return own + address_of({it: call.live[it] for it in names}, run.secrets) if names else own

    def closure_hash(self, run: Run) -> str:
        if (key := run.ledger.store.key) not in self._closure_hashes:
            self._closure_hashes[key] = address_of(self._bound, run.secrets)
        return self._closure_hashes[key]

    def _unwrap_outcomes(self, call: Call) -> None:
        """A parameter that is typed as a plain value gets the value of a completed outcome."""
        for name, given in call.inputs.items():
            annotation = self.signature.types[name]
            if annotation not in (Any, object) and not holds_outcome(annotation):
                call.inputs[name] = _values_in(given, annotation)

    def spread(self, item: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.signature.takes_apart(item):
            if isinstance(item, Mapping):
                return (), dict(item)
            if isinstance(item, tuple | list):
                return tuple(item), {}
        return (item,), {}

    def weigh(self, call: Call) -> int:
        if callable(self.weight):
            return self.signature.call_companion(self.weight, call.named)  # type: ignore[no-any-return]
        return self.weight

    async def perform(self, step: Step) -> Any:
        returned = await self.invoke_for(step)
        if "unawaited" in vars(step):
            _refuse_unawaited(step)
        return returned

    def invoke(self, call: Call) -> Awaitable[Any]:
        args, kwargs = self.signature.arguments(call.named)
        if self.is_async:
            return self.function(*args, **kwargs)  # type: ignore[no-any-return]
        return threads.call(self.function, *args, **kwargs)

    def outside_a_run(self) -> None:
        """Raise unless the function may simply be called when no run is around it."""
        raise UsageError(
            f"{self.name} is a {self.kind}, and only works inside a run. "
            f"Call it from a flow, or start one: `await hf.run({self.name}, ...)`."
        )

    def _wrap(self) -> Callable[..., Any]:
        # Real functions, not callable objects: frameworks look at them to build tools.
        @single_call
        async def in_run(caller: Branch, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if not _is_on(caller.step.run.loop):
                caller.is_shared = True
                return await asyncio.wrap_future(_hop(caller, in_run(caller, args, kwargs)))
            outcome = await outcome_of(caller, self, args, kwargs)
            if isinstance(outcome, Completed):
                return outcome.value
            raise NotCompleted(outcome)

        @single_call
        async def asynchronous(*args: Any, **kwargs: Any) -> Any:
            if caller := calling_branch():
                return await in_run(caller, args, kwargs)
            self.outside_a_run()
            return await self.function(*args, **kwargs)

        def synchronous(*args: Any, **kwargs: Any) -> Any:
            caller = calling_branch()
            if caller is None:
                self.outside_a_run()
                return self.function(*args, **kwargs)
            awaitable = in_run(caller, args, kwargs)
            if _is_on(caller.step.run.loop):  # blocking here would stop the run itself
                awaitable.__name__ = awaitable.__qualname__ = self.name  # type: ignore[attr-defined]
                _expect_await(caller.step, awaitable)
                return awaitable
            try:
                return _hop(caller, awaitable).result()
            except concurrent.futures.CancelledError:
                raise Closed(f"{caller.step.target.name} has ended.") from None

        return asynchronous if self.is_async else synchronous


def _values_in(given: Any, annotation: Any) -> Any:
    if isinstance(given, BaseOutcome):
        if isinstance(given, Completed):
            return given.value
        raise NotCompleted(given)  # type: ignore[arg-type]
    if typing.get_args(annotation):
        if type(given) in (list, tuple):
            return type(given)(_values_in(each, annotation) for each in given)
        if type(given) is dict:
            return {key: _values_in(each, annotation) for key, each in given.items()}
    return given


def _is_on(loop: asyncio.AbstractEventLoop) -> bool:
    return asyncio._get_running_loop() is loop


def _hop(caller: Branch, work: Any) -> concurrent.futures.Future[Any]:
    if caller.step.closed:
        work.close()
        raise Closed(f"{caller.step.target.name} has ended, so it can start nothing more.")
    return asyncio.run_coroutine_threadsafe(work, caller.step.run.loop)


def _is_unstarted(awaitable: Any) -> bool:
    return inspect.getcoroutinestate(awaitable) == inspect.CORO_CREATED


def _expect_await(step: Step, awaitable: Any) -> None:
    while step.unawaited and not _is_unstarted(step.unawaited[-1]):
        step.unawaited.pop()
    step.unawaited.append(awaitable)


def _refuse_unawaited(step: Step) -> None:
    for awaitable in filter(_is_unstarted, step.unawaited):
        name = awaitable.__qualname__
        awaitable.close()
        message = f"{step.target.name} called {name} without `await`, so it never ran. Add `await`."
        raise Stop("failed", "wrong_use", message)
