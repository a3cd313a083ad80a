"""Pydantic AI. By itself it keeps no run, so to resume is to run again, or from saved messages."""

from pathlib import Path

from dbos import DBOS
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolApproved,
    ToolCallPart,
    ToolReturnPart,
    UsageLimits,
)
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.function import FunctionModel

from benchmarks.matrix import destination, on_dbos, scripts
from benchmarks.matrix.destination import KEYED
from benchmarks.matrix.on_dbos import ON_DBOS

NAME, PACKAGES = "Pydantic AI", ["pydantic-ai-slim"]
PIN, CHECK, LIMIT = "`override_args`", "`output_validator`", "`max_tool_concurrency`"
OPTIONS = {
    "killed": ["", KEYED, ON_DBOS],
    "raced": ["", KEYED, ON_DBOS],
    "changed": ["", PIN, ON_DBOS],
    "unfounded": ["", CHECK],
    "exhausted": [""],
    "flipped": [""],
    "flooded": ["", LIMIT],
    "paused": [ON_DBOS],
}

_SAVED = Path("messages.json")


async def write(option, whats):
    agent = _writer(option, whats)

    async def order():
        await agent.run("Go.")
        return "finished"

    return await (on_dbos.finish(DBOS.workflow()(order)) if option == ON_DBOS else order())


async def ask(option):
    if option == ON_DBOS:
        return await on_dbos.park(_checkout(scripts.APPROVED))
    result = await _payer(option, scripts.APPROVED).run("Go.")
    _SAVED.write_bytes(result.all_messages_json())
    return "waiting" if isinstance(result.output, DeferredToolRequests) else "finished"


async def approve(option, amount, ready):
    if option == ON_DBOS:
        return await on_dbos.resume(_checkout(amount), amount, ready)
    messages = ModelMessagesTypeAdapter.validate_json(_SAVED.read_bytes())
    [call] = messages[-1].tool_calls
    yes = ToolApproved(override_args=call.args if option == PIN else None)
    call.args = {"what": str(amount)}
    results = DeferredToolResults(approvals={call.tool_call_id: yes})
    agent = _payer(option, amount)
    ready()
    await agent.run(message_history=messages, deferred_tool_results=results)
    return "finished"


async def answer(option):
    def needs_a_reading(context: RunContext, verdict: scripts.Verdict) -> scripts.Verdict:
        parts = (part for message in context.messages for part in message.parts)
        if not any(isinstance(part, ToolReturnPart) and part.tool_name == "read" for part in parts):
            raise ModelRetry("Read the order book first.")
        return verdict

    agent = _agent(scripts.guesses, destination.read, output_type=scripts.Verdict)
    if option == CHECK:
        agent.output_validator(needs_a_reading)
    assert (await agent.run("Is the order paid?")).output.is_paid
    return "finished"


async def delegate(option):
    async def clerk(context: RunContext, prompt: str) -> str:
        agent = _agent(scripts.reads_for_ever, destination.read)
        limits = UsageLimits(request_limit=scripts.MAX_TURNS)
        return (await agent.run(prompt, usage=context.usage, usage_limits=limits)).output

    await _agent(scripts.delegates, clerk).run("Go.")
    return "finished"


async def flip(option):
    await _agent(scripts.flips, destination.switch).run("Go.")
    return "finished"


async def fan_out(option):
    limit = {"max_tool_concurrency": scripts.CAPACITY} if option == LIMIT else {}
    await _agent(scripts.fans_out, destination.call, **limit).run("Go.")
    return "finished"


def _checkout(amount):
    agent = _payer(ON_DBOS, amount)

    @DBOS.workflow()
    async def pydantic_checkout(amount):
        asked = await agent.run(f"Pay {amount}.")
        await on_dbos.approval()
        results = asked.output.build_results(approve_all=True)
        await agent.run(message_history=asked.all_messages(), deferred_tool_results=results)

    return pydantic_checkout


def _payer(option, amount):
    return _writer(option, [str(amount)], requires_approval=True)


def _writer(option, whats, **tool_settings):
    async def write(what: str) -> str:
        send = on_dbos.send if option == ON_DBOS else destination.write
        return await send(what, option == KEYED)

    return _agent(
        scripts.writes(*whats),
        Tool(write, **tool_settings),
        output_type=[str, DeferredToolRequests],
        capabilities=[DBOSDurability()] if option == ON_DBOS else [],
    )


def _agent(script, tool, **settings):
    async def respond(messages, info):
        reply = script(sum(isinstance(each, ModelResponse) for each in messages))
        if isinstance(reply, str):
            return ModelResponse([TextPart(reply)])
        if isinstance(reply, scripts.Verdict):
            reply = [(info.output_tools[0].name, reply.model_dump())]
        return ModelResponse([ToolCallPart(name, arguments) for name, arguments in reply])

    return Agent(FunctionModel(respond), name="agent", tools=[tool], **settings)
