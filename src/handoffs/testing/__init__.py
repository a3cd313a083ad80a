"""Helpers for testing flows."""

import importlib
from typing import TYPE_CHECKING

from handoffs.testing.clock import JumpClock

if TYPE_CHECKING:
    from handoffs.testing.model import ScriptedModel, tool_call
else:

    def __getattr__(name):
        if name not in ("ScriptedModel", "tool_call"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        importlib.import_module("handoffs.agents")  # says which extra is missing, if one is
        return getattr(importlib.import_module("handoffs.testing.model"), name)


__all__ = ["JumpClock", "ScriptedModel", "tool_call"]
