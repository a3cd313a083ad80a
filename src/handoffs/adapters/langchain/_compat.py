"""The versions of LangChain and LangGraph that we test, and the private names that we use."""

from __future__ import annotations

from handoffs.adapters.wrapping import require

require(
    "langchain",
    {"langchain": "1.7", "langchain-core": "1.9", "langgraph": "1.3", "langgraph-prebuilt": "1.2"},
)

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any

from langchain.agents.middleware import model_call_limit, tool_call_limit
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools import Tool as SimpleTool
from langchain_core.tools.base import _get_runnable_config_param as config_parameter
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD, PREVIOUS
from langgraph.prebuilt import ToolNode
from langgraph.pregel import _runner

from handoffs.adapters.wrapping.guard import hook

__all__ = ["config_parameter"]

hook_generate = hook(BaseChatModel, "_generate_with_cache")
hook_agenerate = hook(BaseChatModel, "_agenerate_with_cache")
hook_should_stream = hook(BaseChatModel, "_should_stream")
hook_unknown_tool = hook(ToolNode, "_validate_tool_call")
hook_run_tool_call = hook(ToolNode, "_arun_one")
# Each of these words the answer with which its middleware ends an agent.
hooks_limit_reached = (
    hook(model_call_limit, "_build_limit_exceeded_message"),
    hook(tool_call_limit, "_build_final_ai_message_content"),
)
hook_run_node = hook(_runner, "run_with_retry")
hook_arun_node = hook(_runner, "arun_with_retry")


def name_and_provider(model: BaseChatModel) -> tuple[str, str | None]:
    described = model._get_ls_params()
    return described.get("ls_model_name") or model._llm_type, described.get("ls_provider")


def can_stream(model: BaseChatModel) -> bool:
    return type(model)._stream is not BaseChatModel._stream and not model.disable_streaming


def functions_of(tool: BaseTool) -> list[Callable[..., Any]]:
    """What does a tool's work, its async form first."""
    if isinstance(tool, StructuredTool | SimpleTool):
        return [each for each in (tool.coroutine, tool.func) if each]
    return [tool._run] if type(tool)._arun is BaseTool._arun else [tool._arun, tool._run]


def set_functions(tool: BaseTool, asynchronous: Any, blocking: Any) -> None:
    if isinstance(tool, StructuredTool | SimpleTool):
        vars(tool).update(coroutine=asynchronous, func=blocking)
    else:
        vars(tool).update(_arun=asynchronous, _run=blocking)


def injected_parameters(tool: BaseTool) -> frozenset[str]:
    return tool._injected_args_keys


def response_type(model_node: Any) -> Any:
    """`create_agent` keeps its `response_format` nowhere but in this closure."""
    form = inspect.getclosurevars(model_node).nonlocals["initial_response_format"]
    return str if form is None else Any if isinstance(form.schema, dict) else form.schema


def has_middleware(node: ToolNode) -> bool:
    return node._awrap_tool_call is not None


def entrypoint_parameter(graph: Any) -> str | None:
    """The name of the one input of an `@entrypoint`. None for any other graph."""
    bound = next(iter(graph.nodes.values())).bound if PREVIOUS in graph.channels else None
    function = getattr(bound, "func", None) or getattr(bound, "afunc", None)
    return next(iter(inspect.signature(function).parameters)) if function else None


def with_answers(config: RunnableConfig, answers: list[Any]) -> RunnableConfig:
    """A config under which the first calls of `interrupt` return these."""
    settings: Mapping[str, Any] = config.get("configurable", {})
    if CONFIG_KEY_SCRATCHPAD not in settings:
        return config
    scratchpad = dataclasses.replace(
        settings[CONFIG_KEY_SCRATCHPAD],
        resume=list(answers),
        interrupt_counter=itertools.count().__next__,
    )
    return {**config, "configurable": {**settings, CONFIG_KEY_SCRATCHPAD: scratchpad}}
