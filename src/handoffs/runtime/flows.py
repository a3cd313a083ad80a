"""Flows: the trusted, resumable code that hands work to others."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar, overload

from handoffs.core.budgets import Budget
from handoffs.core.errors import UsageError
from handoffs.runtime.clock import Duration
from handoffs.runtime.functions import FunctionTarget
from handoffs.runtime.inbox import WaitHook
from handoffs.runtime.locating import note_defined

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Awaitable[Any]])


class Flow(FunctionTarget[T]):
    kind = "flow"

    def __init__(
        self, function: Callable[..., Any], on_wait: WaitHook | None = None, **settings: Any
    ) -> None:
        super().__init__(function, **settings)
        if not self.is_async:
            raise UsageError(f"The flow {self.name} awaits its steps. Define it with `async def`.")
        self.on_wait = on_wait
        note_defined(self)


@overload
def flow(function: F, /) -> F: ...
@overload
def flow(
    *,
    name: str | None = None,
    timeout: Duration | None = None,
    budget: Budget | None = None,
    context: str | Iterable[str] = (),
    on_wait: WaitHook | None = None,
) -> Callable[[F], F]: ...
def flow(function: Any = None, /, **settings: Any) -> Any:
    """Make an async function a flow. On resume it runs again, and its steps give their records.

    `on_wait` is called with each inbox item that a run of this flow starts to wait for.
    """
    return Flow.decorate(function, settings)
