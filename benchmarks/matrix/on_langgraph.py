"""LangGraph, with LangChain's `create_agent`. A run that is resumed has a SQLite checkpointer."""

import contextlib
from typing import Any, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import after_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from benchmarks.matrix import destination, scripts
from benchmarks.matrix.destination import KEYED
from benchmarks.matrix.processes import STORE

NAME, PACKAGES = "LangGraph", ["langgraph", "langchain"]
ECHO, CHECK = "amount in the resume value", "`after_agent` check"
STEP_LIMIT, LIMIT = "`recursion_limit=25`", "`max_concurrency`"
OPTIONS = {
    "killed": ["", KEYED],
    "raced": ["", KEYED],
    "changed": ["", ECHO],
    "unfounded": ["", CHECK],
    "exhausted": [""],
    "flipped": ["", STEP_LIMIT],
    "flooded": ["", LIMIT],
    "paused": ["", KEYED],
}

_THREAD = {"configurable": {"thread_id": "run"}}
_PROMPT = {"messages": ["Go."]}
_open = contextlib.AsyncExitStack()  # for as long as the process lives

send = task(destination.write)


class State(TypedDict):
    value: Any


async def write(option, whats):
    def node(what):
        async def writes(state):
            await send(what, option == KEYED)

        return what, writes

    graph = await _durable(*map(node, whats))
    has_begun = (await graph.aget_state(_THREAD)).created_at
    await graph.ainvoke(None if has_begun else {"value": None}, _THREAD, durability="sync")
    return "finished"


async def ask(option):
    graph = await _checkout(option)
    result = await graph.ainvoke({"value": scripts.APPROVED}, _THREAD, durability="sync")
    return "waiting" if "__interrupt__" in result else "finished"


async def approve(option, amount, ready):
    graph = await _checkout(option)
    [asked] = (await graph.aget_state(_THREAD)).interrupts
    update = None if amount == asked.value else {"value": amount}
    ready()
    resume = Command(resume={asked.id: asked.value}, update=update)
    await graph.ainvoke(resume, _THREAD, durability="sync")
    return "finished"


async def answer(option):
    @after_agent
    def needs_a_reading(state, runtime):
        if not any(each.type == "tool" and each.name == "read" for each in state["messages"]):
            raise ValueError("The answer rests on no reading.")

    middleware = [needs_a_reading] if option == CHECK else []
    agent = _agent(scripts.guesses, response_format=scripts.Verdict, middleware=middleware)
    assert (await agent.ainvoke(_PROMPT))["structured_response"].is_paid
    return "finished"


async def delegate(option):
    async def clerk(prompt: str) -> str:
        """Ask the clerk."""
        limit = {"recursion_limit": 2 * scripts.MAX_TURNS}
        result = await _agent(scripts.reads_for_ever).ainvoke(_PROMPT, limit)
        return result["messages"][-1].content

    await _agent(scripts.delegates, clerk).ainvoke(_PROMPT)
    return "finished"


async def flip(option):
    async def worker(state):
        return {"value": await destination.switch(not state["value"])}

    graph = StateGraph(State).add_sequence([("on", worker), ("off", worker)])
    graph.add_edge(START, "on").add_edge("off", "on")
    await graph.compile().ainvoke({"value": False}, {"recursion_limit": 25} if option else {})
    return "finished"


async def fan_out(option):
    async def call(state):
        await destination.call(state["value"])

    sends = [Send("call", {"value": number}) for number in range(scripts.CALLS)]
    graph = StateGraph(State).add_node(call).add_conditional_edges(START, lambda state: sends)
    limit = {"max_concurrency": scripts.CAPACITY} if option == LIMIT else {}
    await graph.compile().ainvoke({"value": None}, limit)
    return "finished"


async def _checkout(option):
    async def review(state):
        approved = interrupt(state["value"])
        return {"value": approved} if option == ECHO else None

    async def pay(state):
        await send(str(state["value"]), option == KEYED)

    return await _durable(("review", review), ("pay", pay))


async def _durable(*nodes):
    saver = await _open.enter_async_context(AsyncSqliteSaver.from_conn_string(str(STORE)))
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0][0]).compile(saver)


def _agent(script, tool=destination.read, **settings):
    class Scripted(BaseChatModel):
        _llm_type = property(lambda self: "scripted")

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            turn = sum(each.type == "ai" for each in messages)
            return ChatResult(generations=[ChatGeneration(message=_message(script(turn), turn))])

    return create_agent(Scripted(), [tool], **settings)


def _message(reply, turn):
    if isinstance(reply, str):
        return AIMessage(reply)
    calls = [("Verdict", reply.model_dump())] if isinstance(reply, scripts.Verdict) else reply
    return AIMessage("", tool_calls=[{"name": n, "args": a, "id": f"{turn}"} for n, a in calls])
