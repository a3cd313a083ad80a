"""The guard of one handoff to a wrapped agent, through which its model and tool calls pass.

It is ambient, because a framework's own hooks see neither the agents that a tool runs nor the
inside of a compiled graph. Each adapter hooks its framework's classes once, and those hooks do
nothing where there is no guard.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

from pydantic_core import to_json

from handoffs.adapters.wrapping.tools import Delegation, Invocation, StandIn, Tool
from handoffs.core.errors import UsageError, WrongArguments
from handoffs.core.outcomes import Completed, NotCompleted, Outcome, Stop
from handoffs.core.packing import Packed
from handoffs.core.payloads import digest
from handoffs.runtime.branches import BRANCH
from handoffs.runtime.calls import settle
from handoffs.runtime.faults import causes_of
from handoffs.runtime.steps import Closed, Step
from handoffs.runtime.telling import tell_outcome, tell_wrong_arguments

if TYPE_CHECKING:
    from handoffs.adapters.wrapping.worker import Wrapped

T = TypeVar("T")

# What a chat template adds to each message, and the most that a provider adds for tools.
_FRAME_TOKENS = 24
_HIDDEN_TOKENS = {"anthropic": 1000, "bedrock": 1000}

GUARD: contextvars.ContextVar[Guard | None] = contextvars.ContextVar("guard", default=None)


class Told(NamedTuple):
    """What the model must be told in place of a tool's own result."""

    text: str
    outcome: Outcome[Any] | WrongArguments


class Request(NamedTuple):
    """A request to a model, as data that JSON can hold.

    A recorded reply is found again by `messages`, which leave out times and ids. Instructions
    go in `setting` with the schemas, since many hold today's date.
    """

    messages: Sequence[Any]
    setting: Any
    provider: str | None


class Guard:
    def __init__(self, worker: Wrapped, step: Step) -> None:
        self.worker, self.step = worker, step
        self.offered: set[str] = set()  # the tools that its own model was shown
        self.asked_for: set[str] = set()  # the tools that some model has called
        self._turns: Counter[str] = Counter()
        self._failures: dict[str, NotCompleted] = {}  # of a step's latest model call
        self._counted: dict[tuple[str, str], int] = {}  # tokens, as the provider counted them

    @property
    def is_in_tool(self) -> bool:
        """Whether the calling code is inside a source or an effect."""
        branch = BRANCH.get()
        return branch is None or branch.step.target.kind == "source"

    async def watch(self, step: Step, work: Callable[[], Awaitable[T]]) -> T:
        """Run a framework's code as this step, whatever it makes of our errors on the way."""
        try:
            with _setting(GUARD, self):
                result = await work()
        except Exception:
            if step.closed:
                raise Closed(f"{step.target.name} has ended.") from None
            if step.id not in self._failures:
                raise
        if step.id in self._failures:
            raise self._failures.pop(step.id)
        return result

    def note(self, text: str) -> None:
        if text not in self.step.notes:
            self.step.notes += (text,)

    def offer(self, names: Sequence[str], hosted: Sequence[str]) -> None:
        """A model is about to be shown these tools, and these that its provider runs."""
        if (branch := BRANCH.get()) and branch.step is self.step:
            self.offered.update(names)
        for name in hosted:
            if self.step.run.stand_in and not self.step.run.away:  # and so not for a queue
                self.stop(UsageError(f"an evaluation cannot hold back the tool {name}. Remove it"))
            self.note(f"The provider runs the tool {name}, so its calls are not seen or guarded.")

    def stop(self, error: Exception) -> NoReturn:
        """End the handoff. Raised through the framework, the error might become a tool message."""
        run = self.step.run
        if asyncio._get_running_loop() is not run.loop:
            self.wait_for(self._stop_on_loop(error))
        self.step.close(causes_of(error, self.worker.name, run.secrets, run.clock.now()))
        raise Closed(f"{self.worker.name} has ended.")

    async def _stop_on_loop(self, error: Exception) -> None:
        self.stop(error)

    def wait_for(self, work: Coroutine[Any, Any, T]) -> T:
        """For plain `def` code in one of the framework's threads."""
        if asyncio._get_running_loop() is self.step.run.loop:
            work.close()
            problem = "async code made a blocking call of a model or a tool"
            self.stop(UsageError(f"{problem}. Await the call's async form, or use a plain `def`"))
        try:
            return self._submit(work).result()
        except concurrent.futures.CancelledError:
            raise Closed(f"{self.worker.name} has ended.") from None

    def _submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        if self.step.closed:
            work.close()
            raise Closed(f"{self.worker.name} has ended, so it can start nothing more.")
        return asyncio.run_coroutine_threadsafe(work, self.step.run.loop)

    def _on_our_loop(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """A nested agent that a `def` tool runs has an event loop of its own."""
        if asyncio.get_running_loop() is self.step.run.loop:
            return work
        return asyncio.wrap_future(self._submit(work))

    def reply(
        self,
        request: Request,
        record: Callable[..., Awaitable[T]],
        tokens_in: Callable[[T], int],
    ) -> Awaitable[T]:
        """`record(branch, most_input_tokens, conversation=)` gives the model's recorded reply."""
        return self._on_our_loop(self._reply(request, record, tokens_in))

    async def _reply(
        self, request: Request, record: Callable[..., Awaitable[T]], tokens_in: Callable[[T], int]
    ) -> T:
        branch, is_in_tool = BRANCH.get(), self.is_in_tool
        if branch is None or is_in_tool:
            # A tool that is entered again asks again, so these are paid for and never replayed.
            branch = self.step.branch.fork(f"in a tool, under fence {self.step.run.fence}")
        step = branch.step
        step.parks_at_once = True
        if not is_in_tool:
            self._turns[step.id] += 1
            if self._turns[step.id] > self.worker.max_turns:
                step.close([self.worker.out_of_turns().cause])
        key, most_tokens = self._measure(request)
        try:
            with _setting(GUARD, None):  # a model made of models is one call
                reply = await record(branch, most_tokens, conversation=key[1])
        except NotCompleted as failure:
            if not is_in_tool:
                self._failures[step.id] = failure
            raise
        self._failures.pop(step.id, None)
        if counted := tokens_in(reply):
            self._counted[key] = counted
        return reply

    def _measure(self, request: Request) -> tuple[tuple[str, str], int]:
        """A request's digests, and its most tokens: one for each byte that is not yet counted."""
        material = _json(request.setting)
        setting, said = digest(material, 16), ""
        tokens = len(material) + _HIDDEN_TOKENS.get(request.provider or "", 0)
        for message in map(_json, request.messages):
            said = digest(said.encode() + message, 16)
            tokens = self._counted.get((setting, said)) or tokens + len(message) + _FRAME_TOKENS
        return (setting, said), tokens

    def call(self, tool: Tool, invocation: Invocation) -> Awaitable[Any]:
        """The tool's result, or a `Told`."""
        return self._on_our_loop(self._call(tool, invocation))

    async def _call(self, tool: Tool, invocation: Invocation) -> Any:
        branch, run = BRANCH.get(), self.step.run
        try:
            target = self.worker.toolbox.target_for(tool)
            if branch is None:
                return await self._inside_an_effect(target, invocation)
            if isinstance(target, Delegation):
                invocation = invocation._replace(run=functools.partial(self._delegate, invocation))
            if isinstance(target, StandIn):
                call = target.bind((invocation.run,), invocation.arguments, run.secrets, run.deps)
            else:
                call = target.bind(invocation.args, invocation.kwargs, run.secrets, run.deps)
        except WrongArguments as error:
            return Told(tell_wrong_arguments(error, run.secrets), error)
        except UsageError as error:
            self.stop(error)
        branch.step.parks_at_once = True
        outcome = await settle(Step.under(branch, target, call))
        if isinstance(outcome, Completed) and not any(each.reused for each in outcome.effects):
            packed = Packed(outcome.value, run.secrets)
            if not packed.payload.withheld and not packed.outcomes:
                return outcome.value
        return Told(tell_outcome(outcome, run.secrets), outcome)

    async def _delegate(self, invocation: Invocation) -> Any:
        branch = BRANCH.get()
        assert branch
        branch.step.parks_at_once = True
        return await self.watch(branch.step, invocation.run)

    async def _inside_an_effect(self, target: Any, invocation: Invocation) -> Any:
        """The outer effect is made once, and with it all that its agent does."""
        if target.kind == "effect" and not isinstance(target, StandIn):
            message = (
                f"{target.name} was not sent: its agent runs inside a tool that counts as one "
                "effect. Name that tool in `delegates=`, and move its own writes to an @hf.effect."
            )
            self.stop(Stop("failed", "wrong_use", message))
        return await invocation.run()


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _json(data: Any) -> bytes:
    return to_json(data, bytes_mode="base64", fallback=lambda other: type(other).__name__)


def hook(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Under a guard, send calls of a framework's function to `guarded(guard, original, ...)`."""
    original = getattr(owner, name)

    def install(guarded: Callable[..., Any]) -> None:
        def choose(*args: Any, **kwargs: Any) -> Any:
            if guard := GUARD.get():
                return guarded(guard, original, *args, **kwargs)
            return original(*args, **kwargs)

        async def choose_and_wait(*args: Any, **kwargs: Any) -> Any:
            return await choose(*args, **kwargs)

        is_async = inspect.iscoroutinefunction(original)
        setattr(owner, name, functools.wraps(original)(choose_and_wait if is_async else choose))

    return install


def status_of(failure: NotCompleted) -> int | None:
    """The HTTP status by which a framework's own fallbacks and retries know a model's failure."""
    return {"rate_limited": 429, "unavailable": 503, "timeout": 408}.get(
        failure.outcome.reason.code
    )
