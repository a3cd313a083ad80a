"""Hooks that keep the meaning of LangChain's middleware for limits and for tools' errors."""

from __future__ import annotations

import contextvars
import dataclasses
import pkgutil
from collections.abc import Callable
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.errors import GraphBubbleUp

from handoffs.adapters.langchain import _compat
from handoffs.adapters.wrapping.guard import Guard
from handoffs.adapters.wrapping.signals import Signal
from handoffs.adapters.wrapping.worker import reached_limit
from handoffs.runtime.branches import BRANCH

Function = Callable[..., Any]


@dataclasses.dataclass
class HandledCall:
    """A tool call with middleware around it, which expects the exceptions of a read."""

    id: str
    raised: Exception | None = None  # by its latest attempt, unless that was replayed
    told: str = ""  # what the model hears if the middleware lets the exception through

    def signal_of(self, error: Exception) -> Signal:
        self.raised, kind = error, type(error)
        return Signal("error", [f"{kind.__module__}:{kind.__qualname__}", str(error)])

    def exception_for(self, signal: Signal, told: str) -> Exception:
        raised, self.raised, self.told = self.raised, None, told
        return raised or _rebuilt(*signal.data)


HANDLED: contextvars.ContextVar[HandledCall | None] = contextvars.ContextVar("call", default=None)


def _rebuilt(path: str, text: str) -> Exception:
    """An exception of the recorded class, made without that class's own constructor."""
    try:
        kind = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError):
        kind = Exception
    members = {"__init__": Exception.__init__, "__str__": Exception.__str__}
    error: Exception = type(kind.__name__, (kind,), members)(text)
    return error


@_compat.hook_run_tool_call
async def _run_tool_call(guard: Guard, original: Function, node: Any, call: Any, *args: Any) -> Any:
    handled = HandledCall(call["id"]) if _compat.has_middleware(node) else None
    token = HANDLED.set(handled)
    try:
        return await original(node, call, *args)
    except Exception as error:
        if isinstance(error, GraphBubbleUp) or not (handled and handled.told):
            raise
        return ToolMessage(handled.told, name=call["name"], tool_call_id=call["id"], status="error")
    finally:
        HANDLED.reset(token)


def _limit_reached(guard: Guard, original: Function, *args: Any, **kwargs: Any) -> str:
    """The middleware would give these words as the agent's answer. A graph decides for itself."""
    words: str = original(*args, **kwargs)
    branch = BRANCH.get()
    if branch and not (guard.is_in_tool or (guard.is_top_level and guard.worker.is_graph)):
        raise reached_limit(branch.step.target.name, words)
    return words


for _hook in _compat.hooks_limit_reached:
    _hook(_limit_reached)
