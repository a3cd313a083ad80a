"""`hf.run`: one run, with no runtime to manage."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar, overload

from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Outcome
from handoffs.ledger.location import Location, locate, name_of
from handoffs.runtime.branches import detached
from handoffs.runtime.clock import Clock
from handoffs.runtime.locating import default_ledger, for_here
from handoffs.runtime.runtime import Runtime, run_id
from handoffs.runtime.targets import Target, target_of

T = TypeVar("T")


class _Shared:
    def __init__(self, runtime: Runtime) -> None:
        self.opening = detached(runtime.__aenter__())
        self.users = 0


_shared: dict[tuple[object, ...], _Shared] = {}


@contextlib.asynccontextmanager
async def _runtime(ledger: Location, deps: Any, clock: Clock | None) -> AsyncIterator[Runtime]:
    """One runtime for all concurrent calls with the same settings, so that they share commits."""
    place = locate(ledger)
    key = (asyncio.get_running_loop(), place, id(deps), clock)
    if key not in _shared:
        _shared[key] = _Shared(Runtime(place, deps=deps, clock=clock))
    shared = _shared[key]
    shared.users += 1
    try:
        yield await asyncio.shield(shared.opening)
    finally:
        shared.users -= 1
        if not shared.users:
            del _shared[key]
            await (await shared.opening).__aexit__(None, None, None)


@overload
async def run(flow: Target[T], /, *args: Any, **kwargs: Any) -> Outcome[T]: ...
@overload
async def run(flow: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any) -> Outcome[T]: ...
@overload
async def run(flow: Callable[..., T], /, *args: Any, **kwargs: Any) -> Outcome[T]: ...
async def run(
    flow: Any,
    /,
    *args: Any,
    id: str | None = None,
    ledger: Location = None,
    deps: Any = None,
    clock: Clock | None = None,
    **kwargs: Any,
) -> Outcome[Any]:
    """Start a run, or continue the one with this `id`, until it ends or waits for a person.

    `id`, `ledger`, `deps` and `clock` are for the run; all other arguments go to the flow.
    """
    target, id = target_of(flow), run_id(id)
    default = None if name_of(ledger) else default_ledger([target])
    async with _runtime(default or ledger, deps, clock) as runtime:
        outcome = await runtime.finish(id, runtime.entry(target, args, kwargs, deps))
    return for_here(outcome, default)


@overload
def run_sync(flow: Target[T], /, *args: Any, **kwargs: Any) -> Outcome[T]: ...
@overload
def run_sync(flow: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any) -> Outcome[T]: ...
@overload
def run_sync(flow: Callable[..., T], /, *args: Any, **kwargs: Any) -> Outcome[T]: ...
def run_sync(flow: Any, /, *args: Any, **kwargs: Any) -> Outcome[Any]:
    """`run`, for code that has no event loop."""
    if asyncio._get_running_loop():
        raise UsageError("An event loop is already running here. Use `await hf.run(...)`.")
    outcome: Outcome[Any] = asyncio.run(run(flow, *args, **kwargs))
    return outcome
