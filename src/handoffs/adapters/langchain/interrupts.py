"""Nodes that run again: after an `interrupt`, which the inbox answers, or by a retry policy.

As in LangGraph, an interrupted node or tool runs again from its start, and `interrupt` returns the
answer. The calls that a node had finished give their first results, and are not made again.
"""

from __future__ import annotations

import dataclasses
from collections.abc import AsyncIterator, Callable
from typing import Any, NoReturn

from langchain_core.runnables import Runnable
from langgraph.errors import GraphInterrupt
from langgraph.types import PregelExecutableTask
from pydantic_core import to_jsonable_python

from handoffs.adapters.langchain import _compat
from handoffs.adapters.wrapping.guard import Guard
from handoffs.adapters.wrapping.signals import Signal
from handoffs.adapters.wrapping.tool_calls import cannot_ask
from handoffs.core.errors import UsageError
from handoffs.core.payloads import preview
from handoffs.runtime.branches import BRANCH
from handoffs.runtime.reentry import Reentry

Function = Callable[..., Any]


def signal_of(error: GraphInterrupt) -> Signal:
    if not error.args or not error.args[0]:
        raise UsageError("a nested graph has static interrupts. Use `interrupt` instead")
    asked = error.args[0][0]
    shown = to_jsonable_python(asked.value, fallback=str)
    return Signal("interrupt", {"value": shown, "schema": asked.response_schema})


async def answer_to(guard: Guard, signal: Signal) -> Any:
    value, schema = signal.data["value"], signal.data["schema"]
    # The two forms in which `HumanInTheLoopMiddleware` asks.
    if isinstance(value, dict) and value.get("type") == "tool_approval":
        return await _decision(guard, value)
    if isinstance(value, dict) and value.keys() >= {"action_requests", "review_configs"}:
        return {"decisions": [await _decision(guard, each) for each in value["action_requests"]]}
    if isinstance(value, str):
        return await guard.ask(value, None, schema)
    question = value.get("question") if isinstance(value, dict) else None
    text = question if isinstance(question, str) else f"{guard.worker.name} asks: {preview(value)}"
    return await guard.ask(text, value, schema)


async def _decision(guard: Guard, action: dict[str, Any]) -> dict[str, str]:
    refusal = await guard.ask_approval(action["name"], action["args"])
    return {"type": "reject", "message": refusal} if refusal else {"type": "approve"}


def _answered(task: PregelExecutableTask, answers: list[Any]) -> PregelExecutableTask:
    if answers:
        task = dataclasses.replace(task, config=_compat.with_answers(task.config, answers))
    if task.retry_policy and (branch := BRANCH.get()):
        attempts: Any = _Attempts(task.proc, Reentry(branch.step, only_writes=True))
        task = dataclasses.replace(task, proc=attempts)
    return task


@dataclasses.dataclass
class _Attempts:
    """A node that LangGraph may run again after an error, without repeating its writes."""

    node: Runnable[Any, Any]
    reentry: Reentry

    def invoke(self, *args: Any) -> Any:
        with self.reentry.entered():
            return self.node.invoke(*args)

    async def ainvoke(self, *args: Any) -> Any:
        with self.reentry.entered():
            return await self.node.ainvoke(*args)

    async def astream(self, *args: Any) -> AsyncIterator[Any]:
        yield await self.ainvoke(*args)


def _refuse(guard: Guard, task: PregelExecutableTask) -> NoReturn:
    guard.stop(cannot_ask(f"the node {task.name}"))


@_compat.hook_arun_node
async def _arun_node(
    guard: Guard, original: Function, task: PregelExecutableTask, *args: Any, **kwargs: Any
) -> Any:
    branch, answers = BRANCH.get(), list[Any]()
    reentry = Reentry(branch.step if branch else guard.step)
    while True:
        try:
            with reentry.entered():
                return await original(_answered(task, answers), *args, **kwargs)
        except GraphInterrupt as error:
            if guard.is_in_tool:
                _refuse(guard, task)
            answers.append(await answer_to(guard, signal_of(error)))


@_compat.hook_run_node
def _run_node(
    guard: Guard, original: Function, task: PregelExecutableTask, *args: Any, **kwargs: Any
) -> Any:
    """For a graph that a `def` node or tool runs."""
    branch, answers = BRANCH.get(), list[Any]()
    reentry = Reentry(branch.step if branch else guard.step)
    while True:
        try:
            with reentry.entered():
                return original(_answered(task, answers), *args, **kwargs)
        except GraphInterrupt as error:
            if guard.is_in_tool:
                _refuse(guard, task)
            answers.append(guard.wait_for(answer_to(guard, signal_of(error)), "interrupt"))
