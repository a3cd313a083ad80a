"""The versions of Pydantic AI that we test, and every private name of it that we use."""

from __future__ import annotations

from handoffs.adapters.wrapping import require

require("pydantic-ai", {"pydantic-ai-slim": "2.85"})

import dataclasses
import math
from collections.abc import Awaitable, Callable
from typing import Any, cast

from pydantic_ai import RunContext
from pydantic_ai._function_schema import FunctionSchema
from pydantic_ai._output import types_from_output_spec
from pydantic_ai.toolsets import ToolsetTool

__all__ = ["FunctionSchema", "call_arguments", "schema_of", "types_from_output_spec", "with_call"]


def schema_of(tool: Any) -> FunctionSchema | None:
    """The function behind a tool, below any wrappers. A tool of an MCP server has none."""
    while source := getattr(tool, "source_tool", None):
        tool = source
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return schema if isinstance(schema, FunctionSchema) else None


def with_call(
    tool: Any, call: Callable[[dict[str, Any], RunContext[Any]], Awaitable[Any]]
) -> ToolsetTool[Any]:
    """The tool with `call` in its function's place, and with no time limit of its own."""
    change: dict[str, Any] = {"call_func": call}
    if source := getattr(tool, "source_tool", None):
        change = {"source_tool": with_call(source, call)}
    if time_limit(tool) is not None:
        change["tool_def"] = dataclasses.replace(tool.tool_def, timeout=math.inf)
    return cast(ToolsetTool[Any], dataclasses.replace(tool, **change))


def time_limit(tool: Any) -> float | None:
    limit_s: float | None = tool.tool_def.timeout
    if limit_s is not None:
        return limit_s
    source = getattr(tool, "source_tool", None)
    return time_limit(source) if source else getattr(tool.toolset, "timeout", None)


def call_arguments(
    schema: FunctionSchema, arguments: dict[str, Any], ctx: RunContext[Any]
) -> tuple[list[Any], dict[str, Any]]:
    return schema._call_args(arguments, ctx)
