"""Recognising a tool that does nothing but run a nested agent.

Such a tool may be entered again on resume, since each call below it is recorded. That would
repeat any write of its own, so whatever is not plainly harmless here leaves it an effect.
"""

from __future__ import annotations

import builtins
import contextlib
import dis
import functools
import inspect
import sys
from typing import Any

from handoffs.runtime.targets import Target

_ATTRIBUTES = {
    *("run", "run_sync", "invoke", "ainvoke", "handoff"),
    *("deps", "usage", "context", "config"),
    *("output", "final_output", "content", "text", "value", "model_dump", "model_dump_json"),
}
_CHANGES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_GLOBAL", "STORE_DEREF", "DELETE_", "IMPORT_")
_PLAIN_CLASSES = (str, int, float, bool, dict, list)


def only_delegates(function: Any, agent_types: tuple[type, ...]) -> bool:
    if isinstance(function, functools.partial):
        return hasattr(function.func, "__handoffs__")
    code, used = function.__code__, []
    with contextlib.suppress(ValueError):  # a cell that is still empty
        used = [cell.cell_contents for cell in function.__closure__ or ()]
        for each in dis.get_instructions(code):
            if each.opname.startswith(_CHANGES) or inspect.iscode(each.argval):
                return False
            if each.opname == "LOAD_GLOBAL":
                used.append(function.__globals__.get(each.argval, vars(builtins).get(each.argval)))
            elif each.opcode in dis.hasname and each.argval not in _ATTRIBUTES:
                return False
    others = [each for each in used if not _is_guarded(each, agent_types)]
    return len(others) < len(used) and all(map(_is_harmless, others))


def _is_guarded(value: Any, agent_types: tuple[type, ...]) -> bool:
    kind = value if isinstance(value, type) else type(value)
    is_ours = inspect.isfunction(value) and hasattr(value, "__handoffs__")
    return is_ours or issubclass(kind, (Target, *agent_types))


def _is_harmless(value: Any) -> bool:
    if isinstance(value, type):
        return value in _PLAIN_CLASSES or value.__module__.startswith("langchain_core.messages.")
    return isinstance(value, str | int | float) or value is sys.modules["handoffs"]
