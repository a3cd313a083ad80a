"""An agent of the OpenAI Agents SDK as a worker. It needs the `openai-agents` extra."""

from __future__ import annotations

from handoffs.adapters.wrapping import require

require("agents", "openai-agents")

import contextlib
import dataclasses
import functools
import inspect
import json
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import Any, TypeGuard, TypeVar, Unpack

import agents
import openai
from agents import Agent, AgentBase, FunctionTool, Model, ModelResponse, RunConfig, Runner, tracing
from agents.function_schema import function_schema
from agents.models._retry_runtime import provider_managed_retries_disabled
from agents.run_internal import run_loop
from agents.tool_context import ToolContext
from agents.tracing.processors import default_exporter, default_processor
from openai._models import construct_type
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseOutputItem,
    ResponseUsage,
)
from pydantic import TypeAdapter

from handoffs.adapters.wrapping.guard import Guard, Request, Told, hook, status_of
from handoffs.adapters.wrapping.replies import Reply, recorded_reply
from handoffs.adapters.wrapping.tools import Invocation, Listing, Tool
from handoffs.adapters.wrapping.worker import Options, Wrapped
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import NotCompleted, Stop
from handoffs.runtime.prices import ModelName
from handoffs.runtime.steps import Step
from handoffs.runtime.telling import tell_task, tell_wrong_arguments
from handoffs.runtime.workers import Worker

__all__ = ["mcp_tools", "wrap"]

T = TypeVar("T")
Function = Callable[..., Any]

# These run on this machine by ways of their own, and a resume would run them again.
_LOCAL_TOOLS = (
    agents.LocalShellTool,
    agents.ApplyPatchTool,
    agents.ComputerTool,
    agents.CustomTool,
)


def wrap(
    agent: Agent[Any], *, run_config: RunConfig | None = None, **options: Unpack[Options]
) -> Worker[Any]:
    """The agent as a worker. Its `context` is the run's `deps`. The agent is left as it is."""
    if not isinstance(agent, Agent):
        raise UsageError(f"This wrap takes an `agents.Agent`, not a {type(agent).__name__}.")
    return _OpenAIAgent(agent, run_config or RunConfig(), options)


def mcp_tools(tools: Iterable[Callable[..., Awaitable[Any]]]) -> list[agents.Tool]:
    """Tools of a `handoffs.mcp.Server`, with the schemas that it lists."""
    return [
        FunctionTool(
            it.name, it.description, it.schema, _McpInvoker(it.function), strict_json_schema=False
        )
        for it in map(Listing.of, tools)
    ]


@dataclasses.dataclass
class _McpInvoker:
    function: Callable[..., Awaitable[Any]]

    async def __call__(self, context: ToolContext[Any], text: str) -> Any:
        return await self.function(**_arguments_in(text))


class _OpenAIAgent(Wrapped):
    agent_types = (Agent, Runner)

    def __init__(self, agent: Agent[Any], config: RunConfig, options: Options) -> None:
        self._agent, self._config = agent, config
        tools = [_tool(each) for each in agent.tools if _is_function(each)]
        super().__init__(agent.name, _output_types(agent, set()), tools, **options)

    async def run_agent(self, step: Step, deps: Any) -> Any:
        config = self._config
        if not config.tracing and not _is_tracing_chosen():
            config = dataclasses.replace(config, tracing_disabled=True)
        task = tell_task(step.call, step.run.secrets)
        try:
            result = await Runner.run(
                self._agent, task, context=deps, max_turns=None, run_config=config
            )
        except agents.ModelBehaviorError as error:
            message = (
                f"The answer of {self.name} was not accepted ({error.message:.500}). Correct it."
            )
            raise Stop("rejected", "invalid_output", message) from None
        except agents.ModelRefusalError:
            message = f"The model of {self.name} refused. Reword the task."
            raise Stop("failed", "content_filter", message) from None
        if result.interruptions:
            raise UsageError("a tool has `needs_approval`. Use @hf.effect(approval=True) instead")
        return result.final_output


def _output_types(agent: Any, seen: set[int]) -> Iterator[Any]:
    """Its own, and those of the agents that it may pass the conversation to."""
    if isinstance(agent, agents.Handoff):
        agent = agent._agent_ref and agent._agent_ref()
    if not isinstance(agent, Agent):
        yield Any
    elif id(agent) not in seen:
        seen.add(id(agent))
        declared: Any = agent.output_type or str
        if isinstance(declared, agents.AgentOutputSchemaBase):
            declared = getattr(declared, "output_type", Any)
        yield declared if agent.tool_use_behavior == "run_llm_again" else Any
        for other in agent.handoffs:
            yield from _output_types(other, seen)


def _is_tracing_chosen() -> bool:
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


def _altered(original: T, **changes: Any) -> T:
    """A copy of the same class, since the runner asks for classes. `copy` would revalidate it."""
    other = object.__new__(type(original))
    vars(other).update(vars(original), **changes)
    return other


# Models


@hook(run_loop, "get_model")
def _get_model(guard: Guard, original: Function, *args: Any, **kwargs: Any) -> Model:
    model: Model = original(*args, **kwargs)
    return _altered(
        model,
        get_response=functools.partial(_response, guard, model),
        stream_response=functools.partial(_stream, guard, model),
        _cleanup_on_run_end=model._cleanup_on_run_end,
    )


@functools.cache
def _responses() -> TypeAdapter[ModelResponse]:
    return TypeAdapter(ModelResponse)


async def _response(guard: Guard, model: Model, /, **given: Any) -> ModelResponse:
    settings, form, items = given["model_settings"], given["output_schema"], given["input"]
    functions = [each for each in given["tools"] if isinstance(each, FunctionTool)]
    guard.offer(
        [each.name for each in functions],
        [each.name for each in given["tools"] if not isinstance(each, FunctionTool)],
    )
    setting = [
        given["system_instructions"],
        [[each.name, each.description, each.params_json_schema] for each in functions],
        [[it.tool_name, it.tool_description, it.input_json_schema] for it in given["handoffs"]],
        form and not form.is_plain_text() and form.json_schema(),
    ]
    client = getattr(model, "_client", None)
    url = str(client.base_url) if client else None
    name = ModelName(str(getattr(model, "model", type(model).__name__)), "openai", url)
    is_retrying = settings.retry or getattr(client, "max_retries", 0) != openai.DEFAULT_MAX_RETRIES

    live: list[ModelResponse] = []

    async def send(max_tokens: int | None) -> Reply:
        if max_tokens != settings.max_tokens:
            given["model_settings"] = dataclasses.replace(settings, max_tokens=max_tokens)
        with contextlib.nullcontext() if is_retrying else provider_managed_retries_disabled(True):
            response, ending = await _with_ending(model, given)
        live.append(response)
        used = response.usage
        cached = used.input_tokens_details.cached_tokens
        return Reply(_recordable(response), used.input_tokens, cached, used.output_tokens, ending)

    request = Request([items] if isinstance(items, str) else items, setting, None)
    key = getattr(client, "api_key", None)
    try:
        record = await recorded_reply(guard, name, request, settings.max_tokens, send, [key])
    except NotCompleted as failure:
        vars(failure).update(status_code=status_of(failure))
        raise
    return live[0] if live else _restored(record)


async def _with_ending(model: Model, given: dict[str, Any]) -> tuple[ModelResponse, str]:
    """The SDK drops why a chat completion ended, and raises for a response that is incomplete."""
    endings: list[str] = []
    if isinstance(model, agents.OpenAIChatCompletionsModel):
        fetch: Function = model._fetch_response

        async def watched(*args: Any, **kwargs: Any) -> Any:
            completion = await fetch(*args, **kwargs)
            endings.extend(str(each.finish_reason) for each in completion.choices or ())
            return completion

        model = _altered(model, _fetch_response=watched)
    try:
        response = await model.get_response(**given)
    except agents.ModelBehaviorError as error:
        why = re.search(r"reason='(\w+)'", error.message)
        if why is None or error._terminal_usage is None:
            raise
        return ModelResponse([], error._terminal_usage, None), f"incomplete: {why[1]}"
    return response, " ".join(endings)


def _recordable(response: ModelResponse) -> dict[str, Any]:
    record = _responses().dump_python(response, mode="json", exclude={"output"}, exclude_none=True)
    items = [each.to_dict(mode="json", warnings=False) for each in response.output]
    return {"response_id": None, **record, "output": items}


def _restored(record: dict[str, Any]) -> ModelResponse:
    # Unvalidated, as the client builds them: providers send more kinds than it has types for.
    output = [construct_type(type_=ResponseOutputItem, value=it) for it in record["output"]]
    response = _responses().validate_python(record | {"output": []})
    response.output = output  # type: ignore[assignment]
    return response


async def _stream(
    guard: Guard, model: Model, /, *args: Any, **given: Any
) -> AsyncIterator[ResponseCompletedEvent]:
    """Nothing may act on a reply before it is recorded, so it comes as one event."""
    given |= zip(inspect.signature(model.get_response).parameters, args, strict=False)
    reply = await _response(guard, model, **given)
    usage = ResponseUsage.model_construct(**vars(reply.usage))
    response = Response.model_construct(id=reply.response_id, output=reply.output, usage=usage)
    yield ResponseCompletedEvent(type="response.completed", response=response, sequence_number=0)


# Tools


def _is_function(tool: Any) -> TypeGuard[FunctionTool]:
    """If not, its provider runs it. Raises `UsageError` for one that cannot be guarded."""
    if isinstance(tool, _LOCAL_TOOLS) or (isinstance(tool, agents.ShellTool) and tool.executor):
        raise UsageError(
            f"A {type(tool).__name__} cannot be guarded, and a resume would repeat its work. "
            "Offer it as a function tool, with @hf.effect(contained=True) for a workspace."
        )
    return isinstance(tool, FunctionTool)


def _tool(tool: FunctionTool) -> Tool:
    if isinstance(invoker := tool.on_invoke_tool, _McpInvoker):
        return Tool(tool.qualified_name, invoker.function, schema=tool.params_json_schema)
    function = getattr(tool, "__wrapped__", None)
    if function is None and hasattr(invoker, "__handoffs__"):
        raise UsageError(f"{tool.name} gets raw JSON. Make it with `function_tool` instead.")
    injected = _context_of(function) if function else ()
    return Tool(tool.qualified_name, function, injected, tool._is_agent_tool)


@functools.lru_cache(maxsize=1024)
def _context_of(function: Function) -> tuple[str, ...]:
    schema = function_schema(function, use_docstring_info=False, strict_json_schema=False)
    return tuple(schema.signature.parameters)[:1] if schema.takes_context else ()


@hook(AgentBase, "get_all_tools")
async def _get_all_tools(guard: Guard, original: Function, *args: Any, **kwargs: Any) -> list[Any]:
    tools = await original(*args, **kwargs)
    try:
        return [_rerouted(guard, each) if _is_function(each) else each for each in tools]
    except UsageError as error:
        guard.stop(error)


def _rerouted(guard: Guard, tool: FunctionTool) -> FunctionTool:
    ours, invoker = _tool(tool), tool.on_invoke_tool

    async def invoke(context: Any, text: Any) -> Any:
        try:
            invocation = _invocation(ours, invoker, context, text)
        except (ValueError, agents.ModelBehaviorError) as error:
            return tell_wrong_arguments(error, guard.step.run.secrets)
        result = await guard.call(ours, invocation)
        return result.text if isinstance(result, Told) else result

    invoke.__annotations__.clear()  # the runner would evaluate them on each call
    return _altered(tool, on_invoke_tool=invoke)


def _invocation(tool: Tool, invoker: Any, context: ToolContext[Any], text: str) -> Invocation:
    """It goes around the SDK's handling of errors, which would pass one off as a result."""
    if tool.function is None:
        run = functools.partial(getattr(invoker, "_invoke_tool_impl", invoker), context, text)
        return Invocation(_arguments_in(text), run)
    if isinstance(invoker, _McpInvoker):
        return Invocation.of(tool, (), _arguments_in(text))
    valid = invoker.prepare_arguments(text, tool.name).owner(text, tool.name)
    return Invocation.of(tool, [context] * len(tool.injected) + valid.args, valid.kwargs)


def _arguments_in(text: str) -> dict[str, Any]:
    arguments = json.loads(text or "{}")
    return arguments if isinstance(arguments, dict) else {"input": arguments}
