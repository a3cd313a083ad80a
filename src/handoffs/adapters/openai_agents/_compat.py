"""The version of the OpenAI Agents SDK that we test, and every private name of it that we use."""

from __future__ import annotations

from handoffs.adapters.wrapping import require

require("openai-agents", {"openai-agents": "0.30"})

import functools
import os
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import agents
from agents import FunctionTool, Model, tracing
from agents.mcp import MCPUtil
from agents.mcp._compat import result_is_error
from agents.models._retry_runtime import provider_managed_retries_disabled
from agents.run import AgentRunner
from agents.run_internal import run_loop
from agents.tracing.processors import default_exporter, default_processor
from agents.util._approvals import evaluate_function_tool_approval
from openai._models import construct_type

from handoffs.adapters.wrapping.guard import hook

__all__ = [
    "construct_type",
    "evaluate_function_tool_approval",
    "provider_managed_retries_disabled",
    "result_is_error",
]

T = TypeVar("T")

hook_get_model = hook(run_loop, "get_model")
hook_run = hook(AgentRunner, "run")
hook_mcp_result = hook(MCPUtil, "_extract_custom_data")


def altered(original: T, **changes: Any) -> T:
    """A copy of the same class, since the runner asks for classes. `copy` would revalidate it."""
    other = object.__new__(type(original))
    vars(other).update(vars(original), **changes)
    return other


def with_methods(model: Model, get_response: Any, stream_response: Any) -> Model:
    cleanup = model._cleanup_on_run_end
    return altered(
        model,
        get_response=get_response,
        stream_response=stream_response,
        _cleanup_on_run_end=cleanup,
    )


def client_of(model: Model) -> Any:
    return getattr(model, "_client", None)


def with_client(model: Model, client: Any) -> Model:
    return altered(model, _client=client)


def with_raw_reply(model: Model, see: Callable[[Any], Any]) -> Model:
    """A chat model whose client's reply passes through `see`, before the SDK drops parts of it."""
    names = [name for name in ("_fetch_response", "_fetch_chat_response") if hasattr(model, name)]
    if not names or isinstance(model, agents.OpenAIResponsesModel):
        return model
    fetch: Callable[..., Awaitable[Any]] = getattr(model, names[0])

    async def fetch_and_see(*args: Any, **kwargs: Any) -> Any:
        return see(await fetch(*args, **kwargs))

    return altered(model, **{names[0]: fetch_and_see})


def usage_at(error: agents.ModelBehaviorError) -> agents.Usage | None:
    return error._terminal_usage


def agent_behind(handoff: agents.Handoff[Any, Any]) -> Any:
    return handoff._agent_ref and handoff._agent_ref()


def validate_output(agent: agents.Agent[Any], text: str) -> None:
    """Raises Pydantic's own error."""
    if adapter := getattr(run_loop.get_output_schema(agent), "_type_adapter", None):
        adapter.validate_json(text)


def is_agent(tool: FunctionTool) -> bool:
    return tool._is_agent_tool


def without_error_handling(invoker: Any, context: Any, text: str) -> Callable[[], Awaitable[Any]]:
    """The SDK would pass a tool's exception off as its result."""
    return functools.partial(getattr(invoker, "_invoke_tool_impl", invoker), context, text)


def validated(invoker: Any, name: str, text: str) -> tuple[list[Any], dict[str, Any]]:
    valid = invoker.prepare_arguments(text, name).owner(text, name)
    return valid.args, valid.kwargs


def is_tracing_chosen() -> bool:
    """By default the SDK sends every run to OpenAI. That stays on only if the user set it up."""
    provider = tracing.get_trace_provider()
    processors = getattr(provider, "_multi_processor", None)
    return (
        tracing.get_current_trace() is not None
        or os.environ.get("OPENAI_AGENTS_DISABLE_TRACING", "").lower() in ("0", "false")
        or getattr(provider, "_manual_disabled", None) is False
        or processors is None
        or processors.get_processors() != (default_processor(),)
        or default_exporter()._api_key not in (None, os.environ.get("OPENAI_API_KEY"))
    )
