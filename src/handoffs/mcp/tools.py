"""One tool of a server as a source or an effect."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from handoffs.core.errors import UsageError
from handoffs.core.secrets import Secrets
from handoffs.mcp.arguments import Schema, ToolSignature, as_sent
from handoffs.mcp.errors import ToolError
from handoffs.mcp.policy import Policy, ReadBack, key_from, key_names
from handoffs.runtime.effects.declaring import EffectTarget
from handoffs.runtime.functions import FunctionTarget
from handoffs.runtime.gates.tickets import Ticket
from handoffs.runtime.sources import Source
from handoffs.runtime.targets import Call

if TYPE_CHECKING:
    from handoffs.mcp.client import Client
    from handoffs.runtime.runs import Run
    from handoffs.runtime.steps import Step


class _StartingTicket(Ticket):
    """Admits a call once its server is up. So start-up is not charged to the call's time-out,
    and a write is not recorded as sent while there is nothing to send it to."""

    client: Client

    async def take(self) -> None:
        await super().take()
        try:
            await self.client.start()
        except BaseException:
            self.give_back()
            raise


class Tool(FunctionTarget[Any]):
    def __init__(
        self,
        client: Client,
        listed: Mapping[str, Any],
        schema: Schema,
        policy: Policy,
        **settings: Any,
    ) -> None:
        self._client, self.schema, self.input_schema = client, schema, schema.json
        super().__init__(_function(client, listed, schema, policy), **settings)
        self.signature = ToolSignature(self.function, schema)

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], secrets: Secrets, deps: Any
    ) -> Call:
        for credential in self._client.credentials:  # a result may quote one
            secrets.add(credential)
        call = super().bind(args, kwargs, secrets, deps)
        self.schema.check(self.name, as_sent(call.inputs))
        return call

    def spread(self, item: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return ((), dict(item)) if isinstance(item, Mapping) else ((item,), {})

    def ticket(self, run: Run, call: Call, step: Step | None) -> Ticket:
        assert self.gate
        ticket = _StartingTicket(run, self.gate, self.name, step, self.weigh(call))
        ticket.client = self._client
        return ticket


class _Read(Tool, Source[Any]):
    pass


class _Write(Tool, EffectTarget[Any]):
    pass


def _function(
    client: Client, listed: Mapping[str, Any], schema: Schema, policy: Policy
) -> Callable[..., Awaitable[Any]]:
    name = f"{client.name}_{listed['name']}"

    async def function(*args: Any, **kwargs: Any) -> Any:
        arguments = as_sent(schema.named(name, args, kwargs))
        return await client.call(listed["name"], arguments, policy)

    function.__name__, function.__qualname__ = name, f"{client.name}.{listed['name']}"
    function.__doc__ = str(listed.get("description") or "")
    function.__signature__ = signature = schema.signature  # type: ignore[attr-defined]
    function.__annotations__ = {key: it.annotation for key, it in signature.parameters.items()}
    return function


def declared(
    client: Client, listed: list[dict[str, Any]], policies: Mapping[str, Policy]
) -> dict[str, Tool]:
    """Every tool by the server's name for it, hidden ones too: they may serve as read-backs."""
    tools = {each["name"]: _declare(client, each, policies[each["name"]]) for each in listed}
    for name, policy in policies.items():
        if (given := policy.get("read_back")) is not None:
            look = _looking(tools[name], given, tools) if isinstance(given, ReadBack) else given
            if not callable(look):
                raise UsageError(f"read_back of {name} is {given!r}. Give ReadBack(tool, shows=).")
            vars(tools[name].wrapper)["read_back"](look)
    return tools


def _declare(client: Client, listed: dict[str, Any], policy: Policy) -> Tool:
    schema = Schema(listed.get("inputSchema"))
    ours = ("read", "hidden", "key", "read_back", "not_applied")
    settings: dict[str, Any] = {key: it for key, it in policy.items() if key not in ours}
    settings["gate"] = policy.get("gate") or client.gate
    if policy["read"]:
        origin = f"mcp:{client.name}"
        return _Read(client, listed, schema, policy, origin=origin, answers=[ToolError], **settings)
    write = _Write(client, listed, schema, policy, **settings)
    if key := policy.get("key"):
        if not isinstance(key, str | list | tuple):
            raise UsageError(f"key of {listed['name']} is {key!r}. Give names of its arguments.")
        _require(f"key of {listed['name']}", key_names(key), schema)
        write.key = lambda **arguments: key_from(key, arguments)
    return write


def _looking(write: Tool, plan: ReadBack, tools: Mapping[str, Tool]) -> Callable[..., Any]:
    read = tools.get(plan.tool)
    if read is None or read.kind != "source":
        reads = ", ".join(name for name, each in tools.items() if each.kind == "source")
        raise UsageError(
            f"read_back of {write.name} names {plan.tool!r}, which is not a read of that server. "
            f"Its reads are: {reads or 'none'}."
        )
    what = f"read_back of {write.name}"
    _require(what, plan.needs, write.schema)
    _require(what, list(plan.arguments), read.schema)
    given = {*write.schema.names, *plan.arguments}
    if lacking := [name for name in read.schema.required if name not in given]:
        raise UsageError(f"{what} gives {plan.tool} no `{lacking[0]}`. Add it to `arguments`.")

    async def look(**arguments: Any) -> Any:
        sent = as_sent(arguments)
        try:
            answer = await read.function(**plan.arguments_for(sent, read.schema.names))
        except ToolError as error:
            answer = error
        return plan.finding(sent, answer)

    return look


def _require(what: str, names: list[str], schema: Schema) -> None:
    if unknown := [name for name in names if name not in schema.names]:
        raise UsageError(f"{what} names {unknown[0]!r}. Use one of: {', '.join(schema.names)}.")
