"""A Pydantic AI agent as a worker. It needs the `pydantic-ai` extra."""

from __future__ import annotations

from handoffs.adapters.wrapping import require

require("pydantic_ai", "pydantic-ai")

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from typing import Any, Unpack, cast

import pydantic_ai
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    RunContext,
    UsageLimits,
    _agent_graph,
    exceptions,
)
from pydantic_ai._function_schema import FunctionSchema
from pydantic_ai._output import types_from_output_spec
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage, ModelResponse, SystemPromptPart
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset

from handoffs.adapters.wrapping.guard import Guard, Request, Told, hook, status_of
from handoffs.adapters.wrapping.tools import Invocation, Listing, Tool
from handoffs.adapters.wrapping.worker import Options, Wrapped
from handoffs.agents.conversation import REQUEST_TIMEOUT_S
from handoffs.agents.requests import Asking, recorded_request
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import NotCompleted, Stop
from handoffs.runtime.branches import Branch
from handoffs.runtime.steps import Step
from handoffs.runtime.telling import tell_task
from handoffs.runtime.workers import Worker

__all__ = ["mcp_tools", "wrap"]

_ANSWERS = (exceptions.ModelRetry, exceptions.ToolFailed)


def wrap(agent: AbstractAgent[Any, Any], **options: Unpack[Options]) -> Worker[Any]:
    """The agent as a worker. Its `deps` are the run's. The agent itself is left as it is."""
    if not isinstance(agent, AbstractAgent):
        raise UsageError(f"This wrap takes a Pydantic AI agent, not a {type(agent).__name__}.")
    pydantic_ai.BANNER_ENABLED = False  # showing it starts a check for new versions
    return _PydanticAgent(agent, options)


def mcp_tools(tools: Iterable[Callable[..., Awaitable[Any]]]) -> list[pydantic_ai.Tool[Any]]:
    """Tools of a `handoffs.mcp.Server`, with the schemas that it lists."""
    return [pydantic_ai.Tool.from_schema(*Listing.of(each)) for each in tools]


class _PydanticAgent(Wrapped):
    agent_types = (AbstractAgent,)

    def __init__(self, agent: AbstractAgent[Any, Any], options: Options) -> None:
        self._agent = agent
        outputs = [
            type(None) if each is None else each
            for each in types_from_output_spec(agent.output_type)
            if each is not DeferredToolRequests
        ]
        super().__init__(agent.name, outputs, _tools_of(agent), **options)

    async def run_agent(self, step: Step, deps: Any) -> Any:
        try:
            result = await self._agent.run(
                tell_task(step.call, step.run.secrets),
                deps=deps,
                usage_limits=UsageLimits(request_limit=None),  # `max_turns` takes its place
                infer_name=False,
            )
        except exceptions.OutputRetriesExceeded as error:
            message = f"The answer of {self.name} was not accepted ({error.message}). Correct it."
            raise Stop("rejected", "invalid_output", message) from None
        if isinstance(result.output, DeferredToolRequests):
            raise UsageError(
                "the agent deferred a tool call. Use @hf.effect(approval=True) instead"
            )
        return result.output


def _tools_of(agent: AbstractAgent[Any, Any]) -> Iterator[Tool]:
    toolsets: list[AbstractToolset[Any]] = []
    for toolset in agent.toolsets:
        toolset.apply(toolsets.append)
    for toolset in toolsets:
        for name, tool in toolset.tools.items() if isinstance(toolset, FunctionToolset) else ():
            yield _tool(name, tool.function_schema)


def _tool(name: str, schema: FunctionSchema) -> Tool:
    injected = list(inspect.signature(schema.function).parameters)[:1] if schema.takes_ctx else []
    return Tool(name, schema.function, tuple(injected), answers=_ANSWERS, schema=schema.json_schema)


# A capability could do the work of these hooks, but a run pays for one at each of its nodes.


@hook(Agent, "_get_toolset")
def _toolset(guard: Guard, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if capability := kwargs.get("run_capability"):  # or else no run is asking
        kwargs["run_capability"] = _AboveTheGuard(capability, guard)
    return original(*args, **kwargs)


def _ask(guard: Guard, original: Callable[..., Any], model: Model, **kwargs: Any) -> Any:
    return original(_GuardedModel(model, guard), **kwargs)


hook(_agent_graph, "model_request")(_ask)
hook(_agent_graph, "model_request_stream")(_ask)


class _AboveTheGuard:
    """A run's capability, whose own wrappers, such as tool search, must not count as writes."""

    def __init__(self, capability: AbstractCapability[Any], guard: Guard) -> None:
        self._capability, self._guard = capability, guard

    def __getattr__(self, name: str) -> Any:
        return getattr(self._capability, name)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        guarded = _GuardedToolset(toolset, self._guard)
        return self._capability.get_wrapper_toolset(guarded) or guarded


class _GuardedModel(WrapperModel):
    def __init__(self, model: Model, guard: Guard) -> None:
        super().__init__(model)
        self._guard = guard

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        guard, model, parameters = self._guard, self.wrapped, model_request_parameters
        guard.offer(
            [each.name for each in parameters.function_tools],
            [each.kind for each in parameters.native_tools],
        )
        settings: dict[str, Any] = {"request_timeout": REQUEST_TIMEOUT_S}
        if "max_retries" not in model.unsupported_settings:
            settings["max_retries"] = 0
        settings |= {**(model.settings or {}), **(model_settings or {})}

        def send(max_tokens: int | None) -> Awaitable[ModelResponse]:
            limit = {"max_tokens": max_tokens} if max_tokens else {}
            return model.request(messages, cast(ModelSettings, settings | limit), parameters)

        def record(branch: Branch, most_tokens: int, **identity: Any) -> Awaitable[ModelResponse]:
            asking = Asking(model, guard.worker.gate, guard.worker.price, carries_on=True)
            most_out = settings.get("max_tokens")
            return recorded_request(branch, asking, send, most_tokens, most_out, **identity)

        request = _request(messages, parameters, model)
        try:
            return await guard.reply(request, record, lambda reply: reply.usage.input_tokens)
        except NotCompleted as failure:
            if status := status_of(failure):
                raise exceptions.ModelHTTPError(status, model.model_name, str(failure)) from None
            raise

    @contextlib.asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[CompletedStreamedResponse]:
        """Nothing may act on a reply before it is recorded, so its events come all at once."""
        reply = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(
            reply, model_request_parameters=model_request_parameters, replay_events=True
        )


def _request(messages: list[ModelMessage], shown: ModelRequestParameters, model: Model) -> Request:
    parts = [part for message in messages for part in message.parts]
    said = [
        [part.part_kind, *map(vars(part).get, ("tool_name", "args", "content"))]
        for part in parts
        if not isinstance(part, SystemPromptPart)
    ]
    setting = [
        [part.content for part in parts if isinstance(part, SystemPromptPart)],
        [part.content for part in shown.instruction_parts or ()],
        [
            [each.name, each.description, each.parameters_json_schema]
            for each in (*shown.function_tools, *shown.output_tools)
        ],
        shown.output_object and shown.output_object.json_schema,
    ]
    return Request(said, setting, model.system)


@dataclasses.dataclass
class _GuardedToolset(WrapperToolset[Any]):
    guard: Guard

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if rerouted := self._rerouted(name, tool):
            return await self.wrapped.call_tool(name, tool_args, ctx, rerouted)
        run = functools.partial(self.wrapped.call_tool, name, tool_args, ctx, tool)
        return await self._call(Tool(name, answers=_ANSWERS), Invocation(tool_args, run))

    def _rerouted(self, name: str, tool: Any) -> ToolsetTool[Any] | None:
        """The tool with the guard in its function's place, below the agent's own wrappers."""
        if source := getattr(tool, "source_tool", None):
            inner = self._rerouted(name, source)
            return inner and dataclasses.replace(tool, source_tool=inner)
        schema = getattr(getattr(tool, "call_func", None), "__self__", None)
        if not isinstance(schema, FunctionSchema):
            return None

        def call(arguments: dict[str, Any], ctx: RunContext[Any]) -> Awaitable[Any]:
            ours = _tool(name, schema)
            return self._call(ours, Invocation.of(ours, *schema._call_args(arguments, ctx)))

        return cast(ToolsetTool[Any], dataclasses.replace(tool, call_func=call))

    async def _call(self, tool: Tool, invocation: Invocation) -> Any:
        result = await self.guard.call(tool, invocation)
        return result.text if isinstance(result, Told) else result
