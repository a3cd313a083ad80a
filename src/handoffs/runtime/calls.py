"""Handing work off: one call, a call with options, and many calls at once."""

from __future__ import annotations

import asyncio
import zlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar, overload

from handoffs.core.budgets import Budget
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Outcome
from handoffs.runtime import queues
from handoffs.runtime.branches import Branch, single_call
from handoffs.runtime.budgets import checked as checked_budget
from handoffs.runtime.clock import Duration, count, seconds
from handoffs.runtime.spawning import calling_branch
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import CheckFunction, Target, functions, target_of

T = TypeVar("T")

_FIRST_BACKOFF_S = 0.1
_LONGEST_BACKOFF_S = 30.0
# Asking for longer than this is an answer for the caller, not a reason to stall.
_LONGEST_RETRY_AFTER_S = 300.0
# Another attempt cannot change these.
_FINAL_CODES = (
    "denied",
    "conflict",
    "over_budget",
    "not_allowed",
    "wrong_use",
    "definite_error",
    "no_price",
    "gate_deadlock",
)


def current_branch(what: str) -> Branch:
    branch = calling_branch()
    if branch is None:
        raise UsageError(f"{what} only works inside a run. Start a flow with `hf.run(flow, ...)`.")
    if asyncio._get_running_loop() not in (None, branch.step.run.loop):
        raise UsageError(f"{what} was called on another event loop. Use it in `async def` code.")
    return branch


@overload
async def handoff(target: Target[T], /, *args: Any, **kwargs: Any) -> Outcome[T]: ...
@overload
async def handoff(
    target: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
) -> Outcome[T]: ...
@overload
async def handoff(target: Callable[..., T], /, *args: Any, **kwargs: Any) -> Outcome[T]: ...
@single_call
async def handoff(target: Any, /, *args: Any, **kwargs: Any) -> Outcome[Any]:
    """Hand work to a worker, source, effect or flow. Its failure is an outcome, not an error."""
    return await outcome_of(current_branch("hf.handoff"), target_of(target), args, kwargs)


def outcome_of(
    caller: Branch, target: Target[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Awaitable[Outcome[Any]]:
    run = caller.step.run
    return settle(Step.under(caller, target, target.bind(args, kwargs, run.secrets, run.deps)))


async def settle(step: Step) -> Outcome[Any]:
    """Wait for a step's outcome, through as many attempts as its target allows."""
    try:
        outcome = await step.result
        while step.attempt <= step.target.retries and _may_improve(outcome):
            await back_off(step, outcome, _FIRST_BACKOFF_S)
            step = step.again()
            outcome = await step.result
    except asyncio.CancelledError:
        step.abandon()
        await _go_on_without(step.parent)
        raise
    return outcome


async def _go_on_without(caller: Step | None) -> None:
    """A caller that stops waiting for a person is at work again, and needs its slots back."""
    if caller and caller.run.away:  # a next attempt must know what the abandoned one wrote
        await caller.run.away.closed()
    if caller and caller.run.has_waited and not caller.closed:
        await caller.retake_slots()
        for step in caller.lineage():
            for slot in step.slots if step.waiting else ():  # another child still waits
                slot.give_back()


def _may_improve(outcome: Outcome[Any]) -> bool:
    if outcome.status in ("completed", "canceled") or outcome.reason.code in _FINAL_CODES:
        return False
    return (outcome.reason.retry_after or 0) <= _LONGEST_RETRY_AFTER_S


async def back_off(step: Step, outcome: Outcome[Any], first_s: float, jitter: float = 0) -> None:
    """Wait before the next attempt at a step, unless that attempt is recorded."""
    clock = step.run.clock
    if step.next_id in step.run.history.steps:
        return
    backoff_s = min(first_s * 2 ** min(step.attempt - 1, 20), _LONGEST_BACKOFF_S)
    # The jitter comes from the ids, so that runs are repeatable.
    backoff_s *= 1 + jitter * zlib.crc32(f"{step.run.id} {step.id}".encode()) / 2**32
    ended = step.log.end.at if step.log and step.log.end else clock.now()
    assert step.parent
    step.parent.expect_retry(True)
    try:
        await clock.sleep(ended + max(backoff_s, outcome.reason.retry_after or 0) - clock.now())
    finally:
        step.parent.expect_retry(False)


@overload
def options(target: Target[T], /, **settings: Any) -> Target[T]: ...
@overload
def options(target: Callable[..., Awaitable[T]], /, **settings: Any) -> Target[T]: ...
@overload
def options(target: Callable[..., T], /, **settings: Any) -> Target[T]: ...
def options(target: Any, /, **settings: Any) -> Target[Any]:
    """The target with other settings: `timeout`, `retries`, `budget`, `checks`, `task`, `queue`.

    `checks` are added to the target's own. `task` names the job, so that a later handoff with
    the same name counts as another attempt at it, and one with another name does not.
    """
    return _with_options(target_of(target), **settings)


def _with_options(
    target: Target[T],
    *,
    timeout: Duration | None = None,
    retries: int | None = None,
    checks: Iterable[CheckFunction] = (),
    budget: Budget | None = None,
    task: object = None,
    queue: str | None = None,
    **unknown: Any,
) -> Target[T]:
    if unknown:
        known = "timeout, retries, budget, checks, task and queue"
        raise UsageError(f"hf.options has no `{next(iter(unknown))}`. It takes {known}.")
    if queue and target.kind not in ("worker", "effect"):
        raise UsageError(
            f"{target.name} is a {target.kind}. Give `queue` to a worker or an effect."
        )
    if target.kind == "effect" and target.original.queue and queue not in (None, target.queue):
        raise UsageError(f"{target.name} is declared to run only on the queue {target.queue}.")
    return target.changed(
        queue=queues.checked(queue) or target.queue,
        timeout=target.timeout if timeout is None else seconds(timeout, "timeout"),
        retries=target.retries if retries is None else count(retries, "retries"),
        budget=checked_budget(budget) or target.budget,
        checks=target.checks + functions(checks, "checks"),
        task=target.task if task is None else str(task),
    )


class _Place:
    """One input's place among the `limit` that a fan-out may have at work."""

    __slots__ = ("_held", "_over", "_room", "_taking")

    def __init__(self, room: asyncio.Semaphore) -> None:
        self._room, self._held, self._over = room, True, False
        self._taking: asyncio.Lock | None = None

    async def take(self) -> None:
        # One branch takes it for all of its input: a second would wait for the first one's room.
        self._taking = self._taking or asyncio.Lock()
        async with self._taking:
            if not self._held and not self._over:
                await self._room.acquire()
                self._held = True
                if self._over:
                    self.give_back()

    def give_back(self) -> None:
        if self._held:
            self._held = False
            self._room.release()

    def leave(self, _: object) -> None:
        self._over = True
        self.give_back()


Inputs = Iterable[Any] | AsyncIterable[Any]


@overload
async def fan_out(target: Target[T], /, inputs: Inputs, limit: int = 8) -> list[Outcome[T]]: ...
@overload
async def fan_out(
    target: Callable[..., Awaitable[T]], /, inputs: Inputs, limit: int = 8
) -> list[Outcome[T]]: ...
@overload
async def fan_out(
    target: Callable[..., T], /, inputs: Inputs, limit: int = 8
) -> list[Outcome[T]]: ...
async def fan_out(target: Any, /, inputs: Inputs, limit: int = 8) -> list[Outcome[Any]]:
    """Hand each input to the target, at most `limit` at a time. Outcomes are in input order.

    An input is the target's one argument; if it needs several, a tuple or a dict of them.
    """
    caller, target = current_branch("hf.fan_out"), target_of(target)
    if isinstance(inputs, str | bytes | Mapping) or not isinstance(
        inputs, Iterable | AsyncIterable
    ):
        raise UsageError(f"hf.fan_out takes a list of inputs, not a {type(inputs).__name__}.")
    run = caller.step.run
    room = asyncio.Semaphore(count(limit, "limit", least=1))
    tick = run.next_tick()
    results: list[asyncio.Future[Outcome[Any]]] = []
    at_work: dict[asyncio.Future[Outcome[Any]], Step] = {}
    try:
        await room.acquire()
        async for item in inputs if isinstance(inputs, AsyncIterable) else _one_by_one(inputs):
            call = target.bind(*target.spread(item), run.secrets, run.deps)
            step, place = Step.under(caller, target, call, tick), _Place(room)
            step.slots = (place,)
            if step.log and step.log.end and run.history.items:
                # It may have given up its place to wait for a person, and so have ended after
                # inputs that need that place to replay. An attempt that goes live takes it again.
                run.has_waited = True
                place.give_back()
            result = asyncio.Task(settle(step), loop=run.loop) if target.retries else step.result
            result.add_done_callback(place.leave)
            results.append(result)
            at_work[result] = step
            if len(at_work) > 2 * limit:  # so that finished steps do not stay in memory
                at_work = {each: step for each, step in at_work.items() if not each.done()}
                limit = max(limit, len(at_work))
            await room.acquire()
        room.release()
        return [await result for result in results]
    except BaseException as error:
        for result, step in at_work.items():
            result.cancel()
            step.abandon()
        if isinstance(error, Exception | asyncio.CancelledError):
            await _go_on_without(caller.step)
        raise


async def _one_by_one(inputs: Iterable[T]) -> AsyncIterator[T]:
    for item in inputs:
        yield item
