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
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from handoffs.adapters.wrapping.model_calls import ModelCalls, Prompt
from handoffs.adapters.wrapping.tool_calls import ToolCalls, cannot_ask
from handoffs.adapters.wrapping.tools import Invocation, Tool
from handoffs.core.errors import UsageError
from handoffs.core.inbox import action_of
from handoffs.core.outcomes import NotCompleted, Stop
from handoffs.llm.call import Answer
from handoffs.runtime.branches import BRANCH, Branch
from handoffs.runtime.durable import ask_approval, ask_person
from handoffs.runtime.faults import causes_of
from handoffs.runtime.spawning import CARRIED
from handoffs.runtime.steps import Closed, Step

if TYPE_CHECKING:
    from handoffs.adapters.wrapping.worker import Wrapped

T = TypeVar("T")

GUARD: contextvars.ContextVar[Guard | None] = contextvars.ContextVar("guard", default=None)
CARRIED.append(GUARD)


class Guard:
    def __init__(self, worker: Wrapped, step: Step) -> None:
        self.worker, self.step = worker, step
        self.offered: set[str] = set()  # the tools that its own model was shown
        self.models = ModelCalls(worker, step)
        self.tools = ToolCalls(self)

    @property
    def is_in_tool(self) -> bool:
        """Whether the calling code is inside a source or an effect."""
        branch = BRANCH.get()
        return branch is None or branch.step.target.kind == "source"

    @property
    def is_top_level(self) -> bool:
        """Whether the calling code is the wrapped agent's own, and not that of a nested one."""
        branch = BRANCH.get()
        return branch is not None and branch.step is self.step

    async def watch(self, step: Step, work: Callable[[], Awaitable[T]]) -> T:
        """Run a framework's code as this step, whatever it makes of our errors on the way."""
        failures = self.models.failures
        try:
            with _setting(GUARD, self):
                result = await work()
        except Exception as error:
            if step.closed:
                raise Closed(f"{step.target.name} has ended.") from None
            if step.id not in failures:
                if stop := self.worker.stop_for(error, step):
                    raise stop from None
                raise
        if step.id in failures:
            raise failures.pop(step.id)
        return result

    def note(self, text: str) -> None:
        if text not in self.step.notes:
            self.step.notes += (text,)

    def offer(self, names: Sequence[str], hosted: Sequence[str]) -> None:
        """A model is about to be shown these tools, and these that its provider runs."""
        if self.is_top_level:
            self.offered.update(names)
        for name in hosted:
            if self.step.run.stand_in and not self.step.run.away:  # and so not for a queue
                self.stop(UsageError(f"an evaluation cannot hold back the tool {name}. Remove it"))
            self.note(f"The provider runs the tool {name}, so its calls are not seen or guarded.")

    def unseen_model_call(self, through: str) -> None:
        """A model is called in a way that is not recorded. A tool may do that, as its own work."""
        if self.is_in_tool:
            self.note(f"A tool calls a model through {through}, which is not recorded or paid.")
            return
        message = (
            f"{self.worker.name} calls a model through {through}, which cannot be recorded or "
            "held to a budget. Call it through the framework's chat model, or in an @hf.source."
        )
        self.stop(Stop("failed", "unseen_model_call", message))

    def stop(self, error: Exception) -> NoReturn:
        """End the handoff. Raised through the framework, the error might become a tool message."""
        run = self.step.run
        if asyncio._get_running_loop() is not run.loop:
            self.wait_for(self._stop_on_loop(error), "stop")
        self.step.close(causes_of(error, self.worker.name, run.secrets, run.clock.now()))
        raise Closed(f"{self.worker.name} has ended.")

    async def _stop_on_loop(self, error: Exception) -> None:
        self.stop(error)

    def wait_for(self, work: Coroutine[Any, Any, T], branch: str) -> T:
        """For plain `def` code in one of the framework's threads."""
        if asyncio._get_running_loop() is self.step.run.loop:
            work.close()
            problem = "async code made a blocking call of a model or a tool"
            self.stop(UsageError(f"{problem}. Await the call's async form, or use a plain `def`"))
        try:
            return self._submit(work, branch).result()
        except concurrent.futures.CancelledError:
            raise Closed(f"{self.worker.name} has ended.") from None

    def on_our_loop(self, work: Coroutine[Any, Any, T], branch: str) -> Awaitable[T]:
        """A nested agent that a `def` tool runs has an event loop of its own."""
        if asyncio.get_running_loop() is self.step.run.loop:
            return work
        return asyncio.wrap_future(self._submit(work, branch))

    def _submit(self, work: Coroutine[Any, Any, T], branch: str) -> concurrent.futures.Future[T]:
        """`branch` names the new task. Stored step ids depend on it, so it must never change."""
        if self.step.closed:
            work.close()
            raise Closed(f"{self.worker.name} has ended, so it can start nothing more.")
        work.__qualname__ = branch  # type: ignore[attr-defined]
        return asyncio.run_coroutine_threadsafe(work, self.step.run.loop)

    def reply(self, prompt: Prompt) -> Awaitable[Answer]:
        """The model's recorded reply. Raises `NotCompleted`."""

        async def ask() -> Answer:
            with _setting(GUARD, None):  # a model made of models is one call
                return await self.models.reply(prompt, self.is_in_tool)

        return self.on_our_loop(ask(), "Guard._reply")

    def call(self, tool: Tool, invocation: Invocation) -> Awaitable[Any]:
        """The tool's result, or a `Told`."""
        return self.on_our_loop(self.tools.call(tool, invocation), "Guard._call")

    def ask(
        self, question: str, about: Any, schema: dict[str, Any] | None = None
    ) -> Awaitable[Any]:
        """A person's answer, for a framework that has its own way to ask."""
        return self._from_person(
            question, lambda branch: ask_person(branch, question, about, schema or {})
        )

    def ask_approval(self, name: str, arguments: dict[str, Any]) -> Awaitable[str | None]:
        """Why a person has denied this call, or None if they allow it."""
        return self._from_person(name, lambda branch: ask_approval(branch, name, arguments))

    async def ask_for_result(self, name: str, arguments: dict[str, Any], about: Any) -> Any:
        """The result of a tool call that is carried out somewhere else."""
        result = await self.ask(f"What is the result of {action_of(name, arguments)}?", about)
        if branch := BRANCH.get():
            branch.step.tally.worked = True
        return result

    def _from_person(self, what: str, ask: Callable[[Branch], Awaitable[T]]) -> Awaitable[T]:
        async def wait() -> T:
            branch = BRANCH.get()
            if branch is None or self.is_in_tool:
                self.stop(cannot_ask(what))
            branch.step.parks_at_once = True
            return await ask(branch)

        return self.on_our_loop(wait(), "ask")


@contextlib.contextmanager
def _setting(variable: contextvars.ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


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
        hooked = functools.wraps(original)(choose_and_wait if is_async else choose)
        setattr(owner, name, staticmethod(hooked) if inspect.ismethod(original) else hooked)

    return install


def status_of(failure: NotCompleted) -> int | None:
    """The HTTP status by which a framework's own fallbacks and retries know a model's failure."""
    return {"rate_limited": 429, "unavailable": 503, "timeout": 408}.get(
        failure.outcome.reason.code
    )
