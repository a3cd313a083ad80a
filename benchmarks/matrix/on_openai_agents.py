"""OpenAI Agents. To resume is to run again in the same session, or from a saved `RunState`."""

import json
from pathlib import Path

from agents import (
    Agent,
    GuardrailFunctionOutput,
    Model,
    ModelResponse,
    RunConfig,
    Runner,
    RunState,
    SQLiteSession,
    Usage,
    function_tool,
    output_guardrail,
)
from agents.run_config import ToolExecutionConfig
from dbos import DBOS
from dbos_openai_agents import DBOSRunner
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)
from pydantic import BaseModel

from benchmarks.matrix import destination, on_dbos, scripts
from benchmarks.matrix.destination import KEYED
from benchmarks.matrix.on_dbos import ON_DBOS
from benchmarks.matrix.processes import STORE

NAME, PACKAGES = "OpenAI Agents", ["openai-agents", "dbos-openai-agents"]
CHECK, RAISE = "`output_guardrail`", "`failure_error_function=None`"
LIMIT = "`max_function_tool_concurrency`"
OPTIONS = {
    "killed": ["", KEYED, ON_DBOS],
    "raced": ["", KEYED, ON_DBOS],
    "changed": ["", ON_DBOS],
    "unfounded": ["", CHECK],
    "exhausted": ["", RAISE],
    "flipped": [""],
    "flooded": ["", LIMIT],
    "paused": [ON_DBOS],
}

_SAVED = Path("state.json")

read = function_tool(destination.read)


class Task(BaseModel):
    prompt: str


async def write(option, whats):
    agent = _writer(option, whats)
    if option != ON_DBOS:
        await Runner.run(agent, "Go.", session=SQLiteSession("run", STORE))
        return "finished"

    @DBOS.workflow()
    async def order():
        await DBOSRunner.run(agent, "Go.")

    return await on_dbos.finish(order)


async def ask(option):
    if option == ON_DBOS:
        return await on_dbos.park(_checkout(scripts.APPROVED))
    result = await Runner.run(_payer(option, scripts.APPROVED), "Go.")
    _SAVED.write_text(_approved(result).to_string())
    return "waiting"


async def approve(option, amount, ready):
    if option == ON_DBOS:
        return await on_dbos.resume(_checkout(amount), amount, ready)
    old, new = (json.dumps(json.dumps({"what": str(each)})) for each in (scripts.APPROVED, amount))
    saved, agent = _SAVED.read_text(), _payer(option, amount)
    assert old in saved
    state = await RunState.from_string(agent, saved.replace(old, new))
    ready()
    await Runner.run(agent, state)
    return "finished"


async def answer(option):
    @output_guardrail
    def needs_a_reading(context, agent, verdict):
        return GuardrailFunctionOutput(None, tripwire_triggered=not destination.noted("read"))

    guardrails = [needs_a_reading] if option == CHECK else []
    agent = _agent(scripts.guesses, read, output_type=scripts.Verdict, output_guardrails=guardrails)
    assert (await Runner.run(agent, "Is the order paid?")).final_output.is_paid
    return "finished"


async def delegate(option):
    on_failure = {"failure_error_function": None} if option == RAISE else {}
    clerk = _agent(scripts.reads_for_ever, read).as_tool(
        "clerk", "Ask the clerk.", parameters=Task, max_turns=scripts.MAX_TURNS, **on_failure
    )
    await Runner.run(_agent(scripts.delegates, clerk), "Go.")
    return "finished"


async def flip(option):
    await Runner.run(_agent(scripts.flips, function_tool(destination.switch)), "Go.")
    return "finished"


async def fan_out(option):
    limit = ToolExecutionConfig(max_function_tool_concurrency=scripts.CAPACITY)
    config = RunConfig(tool_execution=limit) if option == LIMIT else None
    agent = _agent(scripts.fans_out, function_tool(destination.call))
    await Runner.run(agent, "Go.", run_config=config)
    return "finished"


def _checkout(amount):
    agent = _payer(ON_DBOS, amount)

    @DBOS.workflow()
    async def openai_checkout(amount):
        asked = await DBOSRunner.run(agent, f"Pay {amount}.")
        await on_dbos.approval()
        await DBOSRunner.run(agent, _approved(asked))

    return openai_checkout


def _approved(result):
    state, [call] = result.to_state(), result.interruptions
    state.approve(call)
    return state


def _payer(option, amount):
    return _writer(option, [str(amount)], needs_approval=True)


def _writer(option, whats, **tool_settings):
    async def write(what: str) -> str:
        send = on_dbos.send if option == ON_DBOS else destination.write
        return await send(what, option == KEYED)

    return _agent(scripts.writes(*whats), function_tool(write, **tool_settings))


def _agent(script, tool, **settings):
    class Scripted(Model):
        async def get_response(self, system_instructions, input, *_, **__):
            turn = sum(item.get("type") == "function_call_output" for item in input)
            return ModelResponse(_output(script(turn), turn), Usage(), None)

        def stream_response(self, *_, **__):
            raise NotImplementedError

    return Agent("agent", model=Scripted(), tools=[tool], **settings)


def _output(reply, turn):
    if isinstance(reply, list):
        return [
            ResponseFunctionToolCall(
                type="function_call", call_id=f"{turn}-{n}", name=name, arguments=json.dumps(given)
            )
            for n, (name, given) in enumerate(reply)
        ]
    text = reply if isinstance(reply, str) else reply.model_dump_json()
    content = [ResponseOutputText(type="output_text", text=text, annotations=[])]
    return [
        ResponseOutputMessage(
            id=f"{turn}", type="message", role="assistant", status="completed", content=content
        )
    ]
