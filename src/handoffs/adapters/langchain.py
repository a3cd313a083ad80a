"""A LangChain agent or a compiled LangGraph graph as a worker. It needs the `langchain` extra."""

from __future__ import annotations

from handoffs.adapters.wrapping import require

require("langgraph", "langchain")

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.tools import Tool as SimpleTool
from langchain_core.tools.base import _get_runnable_config_param
from langgraph.errors import GraphRecursionError
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from handoffs.adapters.wrapping.guard import Guard, Request, Told, hook
from handoffs.adapters.wrapping.replies import Reply, recorded_reply
from handoffs.adapters.wrapping.tools import Invocation, Tool
from handoffs.adapters.wrapping.worker import Options, Wrapped
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Completed, NotCompleted, Stop
from handoffs.runtime import threads
from handoffs.runtime.prices import ModelName
from handoffs.runtime.steps import Step
from handoffs.runtime.telling import tell_task
from handoffs.runtime.workers import Worker

__all__ = ["wrap"]

Graph = Pregel[Any, Any, Any, Any]
Function = Callable[..., Any]

_ASK_OUR_WAY = "Use `hf.ask` or @hf.effect(approval=True) instead"
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_STOPPED_SHORT = ("length", "max_tokens", "content_filter")


def wrap(agent: Graph, **options: Unpack[Options]) -> Worker[Any]:
    """What `create_agent` or `compile` returned, as a worker. Its `context` is the run's `deps`."""
    if not isinstance(agent, Pregel):
        raise UsageError(
            f"This wrap takes what `create_agent` or a graph's `compile` returns, not a "
            f"{type(agent).__name__}."
        )
    return _LangChainAgent(agent, options)


class _LangChainAgent(Wrapped):
    agent_types = (Pregel, BaseChatModel)

    def __init__(self, graph: Graph, options: Options) -> None:
        if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
            raise UsageError(f"This graph has interrupts. {_ASK_OUR_WAY}.")
        self._notes = []
        if graph.checkpointer:  # it would add the task to its thread again on each resume
            graph = graph.copy({"checkpointer": None})
            self._notes.append("The graph ran without its checkpointer: the ledger resumes it.")
        self._graph = graph
        nodes = {name: node.bound for name, node in graph.nodes.items() if name != "__start__"}
        tool_nodes = [node for node in nodes.values() if isinstance(node, ToolNode)]
        model_node = getattr(nodes.get("model"), "func", None)
        is_agent = getattr(model_node, "__module__", "") == "langchain.agents.factory"
        if not is_agent and (own := [name for name in nodes if nodes[name] not in tool_nodes]):
            self._notes.append(
                f"Only the model and tool calls of these nodes are guarded: {', '.join(own)}."
            )
        tools = [tool for node in tool_nodes for tool in node.tools_by_name.values()]
        self._notes += [
            f"{tool.name} has its own `ainvoke`, and is guarded only if that calls `arun`."
            for tool in tools
            if not type(tool).ainvoke.__module__.startswith("langchain_core.")
        ]
        self._converses = is_agent or list(graph.output_channels) == ["messages"]
        if is_agent:
            output = _response_type(model_node)
        else:
            state = getattr(getattr(graph, "builder", None), "output_schema", Any)
            output = str if self._converses else state
        name = None if graph.name == "LangGraph" else graph.name
        super().__init__(name, [output], map(_tool, tools), **options)

    async def run_agent(self, step: Step, deps: Any) -> Any:
        step.notes += tuple(self._notes)
        channels = self._graph.channels
        state = {name: value for name, value in step.call.inputs.items() if name in channels}
        if "messages" in channels:
            state.setdefault("messages", [HumanMessage(tell_task(step.call, step.run.secrets))])
        elif lost := step.call.inputs.keys() - state.keys():
            raise UsageError(f"the graph's state has no `{min(lost)}`. Name each input for a key")
        try:
            result = await self._graph.ainvoke(state, context=deps)
        except GraphRecursionError:
            message = (
                f"{self.name} reached its graph's `recursion_limit`. Raise it, or ask for less."
            )
            raise Stop("failed", "out_of_turns", message) from None
        if isinstance(result, dict) and "__interrupt__" in result:
            raise UsageError(f"the graph was interrupted. {_ASK_OUR_WAY}")
        if not self._converses:
            return result
        if result.get("structured_response") is not None:
            return result["structured_response"]
        if self.output.annotation not in (str, Any):
            message = f"{self.name} answered in words, not with its type. Hand it off again."
            raise Stop("rejected", "invalid_output", message)
        return str(result["messages"][-1].text)


def _response_type(model_node: Any) -> Any:
    """`create_agent` keeps its `response_format` nowhere but in this closure."""
    form = inspect.getclosurevars(model_node).nonlocals["initial_response_format"]
    return str if form is None else Any if isinstance(form.schema, dict) else form.schema


# Models


@hook(BaseChatModel, "_agenerate_with_cache")
def _agenerate(
    guard: Guard, original: Function, model: BaseChatModel, *args: Any, **kwargs: Any
) -> Awaitable[ChatResult]:
    return _reply(guard, original, model, *args, **kwargs)


@hook(BaseChatModel, "_generate_with_cache")
def _generate(
    guard: Guard, original: Function, model: BaseChatModel, *args: Any, **kwargs: Any
) -> ChatResult:
    return guard.wait_for(_reply(guard, original, model, *args, **kwargs))


@hook(BaseChatModel, "_should_stream")
def _should_stream(guard: Guard, *args: Any, **kwargs: Any) -> bool:
    """`stream` then gives the recorded reply as one chunk."""
    return False


async def _reply(
    guard: Guard,
    generate: Function,
    model: BaseChatModel,
    messages: list[BaseMessage],
    /,
    **kwargs: Any,
) -> ChatResult:
    _offer(guard, kwargs)
    described = model._get_ls_params()
    name = ModelName(
        described.get("ls_model_name") or model._llm_type,
        described.get("ls_provider"),
        getattr(model, "openai_api_base", None),
    )
    said = [
        [
            each.type,
            each.content,
            [[it["name"], it["args"]] for it in getattr(each, "tool_calls", ())],
        ]
        for each in messages
        if not isinstance(each, SystemMessage)
    ]
    setting = [
        [each.content for each in messages if isinstance(each, SystemMessage)],
        kwargs.get("tools"),
        _schema(kwargs.get("response_format")),
    ]
    fields = type(model).model_fields
    limits = [each for each in _TOKEN_LIMITS if each in kwargs]
    limits += [each for each in _TOKEN_LIMITS if each in fields]

    async def send(max_tokens: int | None) -> Reply:
        changes, given = _without_retries(model), dict(kwargs)
        if max_tokens and limits:
            (given if limits[0] in kwargs else changes)[limits[0]] = max_tokens
        elif max_tokens:
            guard.note(f"{name.model} takes no limit on tokens, so one reply may pass the budget.")
        sender = model.model_copy(update=changes) if changes else model
        return _recordable(await threads.call(generate, sender, messages, **given))

    most = kwargs.get(limits[0], getattr(model, limits[0], None)) if limits else None
    key = getattr(getattr(model, "root_async_client", None), "api_key", None)
    request = Request(said, setting, name.provider)
    record = await recorded_reply(guard, name, request, most and max(most, 0), send, key)
    replies = [AIMessage.model_validate(each) for each in record]
    guard.asked_for.update(call["name"] for each in replies for call in each.tool_calls)
    return ChatResult(generations=[ChatGeneration(message=each) for each in replies])


def _schema(form: Any) -> Any:
    return form.model_json_schema() if hasattr(form, "model_json_schema") else form


def _offer(guard: Guard, kwargs: dict[str, Any]) -> None:
    names, hosted = [], []
    for tool in kwargs.get("tools") or ():
        if isinstance(tool, dict) and tool.get("type", "function") not in ("function", "custom"):
            hosted.append(tool.get("name") or tool["type"])
        elif isinstance(tool, dict):
            names.append(tool.get("function", tool).get("name", "a tool"))
    # A forced call is how a typed answer is asked for, and says nothing of having tools.
    guard.offer(names if kwargs.get("tool_choice") in (None, "auto") else [], hosted)


def _without_retries(model: BaseChatModel) -> dict[str, Any]:
    if "max_retries" not in type(model).model_fields or "max_retries" in model.model_fields_set:
        return {}
    changes: dict[str, Any] = {"max_retries": 0}
    for name, client in vars(model).items():  # these were made with the model's first setting
        if hasattr(type(client), "with_options") and hasattr(client, "max_retries"):
            changes[name] = client = client.with_options(max_retries=0)
            if name.startswith("root_"):
                changes[name.removeprefix("root_")] = client.chat.completions
    return changes


def _recordable(result: ChatResult) -> Reply:
    messages = [each.message for each in result.generations]
    used: Any = getattr(messages[0], "usage_metadata", None) or {}
    told = messages[0].response_metadata
    ending = told.get("finish_reason") or told.get("stop_reason") or told.get("done_reason")
    return Reply(
        [
            each.model_dump(mode="json", exclude={"type"}, exclude_defaults=True)
            for each in messages
        ],
        used.get("input_tokens", 0),
        used.get("input_token_details", {}).get("cache_read") or 0,
        used.get("output_tokens", 0),
        str(ending).lower() in _STOPPED_SHORT or told.get("status") == "incomplete",
    )


def _note_unseen(guard: Guard, original: Function, model: Any, *args: Any, **kwargs: Any) -> Any:
    guard.note(f"{type(model).__name__} is no chat model, so its calls are not recorded or paid.")
    return original(model, *args, **kwargs)


for _method in ("generate", "agenerate", "stream", "astream"):
    hook(BaseLLM, _method)(_note_unseen)


# Tools


def _tool(tool: BaseTool) -> Tool:
    if isinstance(tool, StructuredTool | SimpleTool):
        functions = [each for each in (tool.coroutine, tool.func) if each]
    else:
        is_async = type(tool)._arun is not BaseTool._arun
        functions = [tool._arun, tool._run] if is_async else [tool._run]
    function = next((each for each in functions if hasattr(each, "__handoffs__")), functions[0])
    injected = (*_filled_in(getattr(function, "__func__", function)), *tool._injected_args_keys)
    return Tool(tool.name, function, injected, answers=(ToolException,))


@functools.lru_cache(maxsize=1024)
def _filled_in(function: Function) -> tuple[str, ...]:
    names = ("run_manager", "callbacks", _get_runnable_config_param(function))
    return tuple(name for name in inspect.signature(function).parameters if name in names)


def _rerouted(guard: Guard, tool: BaseTool, is_models: bool) -> BaseTool:
    """A copy with the guard in its function's place, so that arguments are validated first."""
    ours = _tool(tool)
    assert ours.function

    @functools.wraps(ours.function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        result = await guard.call(ours, Invocation.of(ours, args, kwargs))
        if not isinstance(result, Told):
            return result
        if isinstance(result.outcome, Completed):
            if not is_models:
                return result.outcome.value
            has_artifact = tool.response_format == "content_and_artifact"
            return (result.text, None) if has_artifact else result.text
        if not is_models:  # code would take the words for a result
            raise NotCompleted(result.outcome)
        raise ToolException(result.text)

    @functools.wraps(ours.function)
    def wait(*args: Any, **kwargs: Any) -> Any:
        return guard.wait_for(call(*args, **kwargs))

    copy = tool.model_copy(update={"handle_tool_error": True})
    if isinstance(tool, StructuredTool | SimpleTool):
        vars(copy).update(coroutine=call, func=wait)
    else:
        vars(copy).update(_arun=call, _run=wait)
    return copy


def _run_tool(guard: Guard, original: Function, tool: BaseTool, *args: Any, **kwargs: Any) -> Any:
    is_models = bool(kwargs.get("tool_call_id")) or tool.name in guard.asked_for
    if guard.is_in_tool and not kwargs.get("tool_call_id"):  # it is how that tool does its work
        return original(tool, *args, **kwargs)
    return original(_rerouted(guard, tool, is_models), *args, **kwargs)


def _stay_on_the_loop(guard: Guard, original: Function, *args: Any, **kwargs: Any) -> Any:
    """A `def` tool would otherwise hold a thread of the shared pool while it waits."""
    return BaseTool.ainvoke(*args, **kwargs)


hook(BaseTool, "run")(_run_tool)
hook(BaseTool, "arun")(_run_tool)
hook(StructuredTool, "ainvoke")(_stay_on_the_loop)
hook(SimpleTool, "ainvoke")(_stay_on_the_loop)
