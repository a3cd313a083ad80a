"""What each of a framework's tools is to us. One that nobody has vouched for is an effect."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, NamedTuple

from handoffs.adapters.wrapping.signals import Signal
from handoffs.core.errors import UsageError
from handoffs.core.secrets import Secrets
from handoffs.llm.prompts import tool_names
from handoffs.llm.schemas import portable
from handoffs.runtime import threads
from handoffs.runtime.effects.declaring import EffectTarget
from handoffs.runtime.functions import FunctionTarget
from handoffs.runtime.recall import target_around
from handoffs.runtime.sources import Source
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call, Target, target_of
from handoffs.runtime.workers import Worker


class Tool(NamedTuple):
    name: str
    function: Callable[..., Any] | None = None
    injected: tuple[str, ...] = ()  # the parameters that the framework fills in
    is_agent: bool = False
    signal: Callable[[Exception], Signal | None] | None = None  # what an exception of it means
    schema: Any = None  # of its arguments, as the framework has it
    is_final: bool = False  # its result may become the agent's answer
    timeout_s: float | None = None  # its framework's limit, which we keep in the framework's place


class Listing(NamedTuple):
    """An MCP tool as its server lists it. A signature holds only part of a JSON schema."""

    function: Callable[..., Awaitable[Any]]
    name: str
    description: str
    schema: dict[str, Any]


def listings(functions: Iterable[Callable[..., Awaitable[Any]]]) -> list[Listing]:
    schemas = {
        it: getattr(getattr(it, "__handoffs__", None), "input_schema", None) for it in functions
    }
    if others := [function for function, schema in schemas.items() if schema is None]:
        raise UsageError(f"{others[0]!r:.80} is no MCP tool. Give a server's `tools` or `reads`.")
    names = tool_names(function.__name__ for function in schemas)
    return [
        Listing(function, names[function.__name__], function.__doc__ or "", portable(schema or {}))
        for function, schema in schemas.items()
    ]


class Invocation(NamedTuple):
    """One call of a tool: the model's arguments, how to make it, and what its function gets."""

    arguments: dict[str, Any]
    run: Callable[[], Awaitable[Any]]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}  # noqa: RUF012
    call_id: str | None = None  # if a model made the call
    needs_approval: bool = False  # by its framework's own setting
    injected: dict[str, Any] = {}  # noqa: RUF012 (what the framework has filled in)

    @classmethod
    def of(cls, tool: Tool, args: Iterable[Any], kwargs: dict[str, Any]) -> Invocation:
        """In our own threads, since the framework's pool may be full of calls that wait."""
        assert tool.function
        args = tuple(args)
        named = {**dict(zip(_positions(tool.function, len(args)), args, strict=True)), **kwargs}
        arguments = {name: value for name, value in named.items() if name not in tool.injected}
        run = functools.partial(threads.call, tool.function, *args, **kwargs)
        injected = {name: value for name, value in named.items() if name in tool.injected}
        return cls(arguments, run, args, kwargs, injected=injected)


def _positions(function: Callable[..., Any], count: int) -> list[str]:
    if not count:
        return []
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [*names, *map(str, range(len(names), count))][:count]


class StandIn(Target[Any]):
    """The target of an undecorated tool. Each call brings the way to make it."""

    is_undecorated = True

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], secrets: Secrets, deps: Any
    ) -> Call:
        call = Call(self.name, kwargs, secrets, {"run": args[0]})
        call.scope = {}
        return call

    def rebind(self, inputs: dict[str, Any], secrets: Secrets, deps: Any) -> Call:
        return Call(self.name, inputs, secrets)

    def invoke(self, call: Call) -> Awaitable[Any]:
        made: Awaitable[Any] = call.live["run"]()
        return made


async def undecorated_tool() -> Any:
    """Stands for every undecorated tool, so that two agents may each have one of a name."""


class _Read(StandIn, Source[Any]):
    pass


class _Write(StandIn, EffectTarget[Any]):
    pass


class Delegation(StandIn, Worker[Any]):
    """A tool that runs a nested agent, whose calls are this step's."""

    is_model = runs_code = True

    def refuses(self, child: Target[Any]) -> None:
        """The framework decides which tools the nested agent has."""

    async def perform(self, step: Step) -> Any:
        return await self.invoke_for(step)


class Tools:
    """The targets of one wrapped agent's tools, and of its nested agents' as they turn up."""

    def __init__(self, agent: str, reads: Iterable[Any], delegates: Iterable[Any]) -> None:
        self._agent = agent
        self._reads, self._delegates = _names(reads, "reads"), _names(delegates, "delegates")
        self._stand_ins: dict[tuple[str, str], Target[Any]] = {}
        self._examined: weakref.WeakSet[Any] = weakref.WeakSet()

    def target_for(self, tool: Tool) -> Target[Any]:
        """Raises `UsageError` if the tool cannot be guarded as it is."""
        if hasattr(tool.function, "__handoffs__"):
            return self._declared(tool)
        names = {tool.name, getattr(tool.function, "__name__", tool.name)}
        self._examine(tool)
        delegates = tool.is_agent or names & self._delegates or _is_declared_partial(tool.function)
        kind = "source" if names & self._reads else "worker" if delegates else "effect"
        if (kind, tool.name) not in self._stand_ins:
            self._stand_ins[kind, tool.name] = _stand_in(kind, tool)
        return self._stand_ins[kind, tool.name]

    def _declared(self, tool: Tool) -> Target[Any]:
        target = target_of(tool.function)
        assert isinstance(target, FunctionTarget)
        if target.kind == "effect" and {tool.name, target.name} & self._reads:
            raise UsageError(f"{tool.name} is an effect. Take it out of `reads=`.")
        if schema := getattr(target, "input_schema", None):
            if tool.schema != portable(schema):
                raise UsageError(
                    f"The framework has lost the schema of the MCP tool {tool.name}. "
                    "Give the agent `mcp_tools(server.tools)`, from the same module as `wrap`."
                )
        elif recorded := [name for name in tool.injected if name in target.signature.parameters]:
            raise UsageError(
                f"The framework fills in `{recorded[0]}` of {tool.name}, and that cannot be "
                f"recorded. Write @hf.{target.kind}(context={list(tool.injected)!r})."
            )
        return target

    def _examine(self, tool: Tool) -> None:
        function: Any = getattr(tool.function, "__func__", tool.function)
        is_function = inspect.isfunction(function) or isinstance(function, functools.partial)
        if is_function and function not in self._examined:
            if target := target_around(function) or target_around(inspect.unwrap(function)):
                raise UsageError(
                    f"{self._agent} holds the bare function {tool.name}, and would go around its "
                    f"@hf.{target.kind}. Put @hf.{target.kind} below the framework's decorator."
                )
            self._examined.add(function)


def _is_declared_partial(function: Any) -> bool:
    return isinstance(function, functools.partial) and hasattr(function.func, "__handoffs__")


def _stand_in(kind: str, tool: Tool) -> Target[Any]:
    if kind == "source":
        return _Read(undecorated_tool, name=tool.name)
    return Delegation(tool.name) if kind == "worker" else _Write(undecorated_tool, name=tool.name)


def _names(given: Iterable[Any], option: str) -> set[str]:
    tools = list(given) if isinstance(given, list | tuple | set | frozenset) else [None]
    names: list[Any] = [getattr(it, "name", None) or getattr(it, "__name__", it) for it in tools]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{option}= takes a list of tools or names, such as {option}=['search'].")
    return set(names)
