"""A graph holds code and several conversations, and each write in it is its own.

The model is scripted.
"""

import operator
from typing import Annotated

import pytest
from langchain.agents import AgentState
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, Send

import handoffs as hf
from handoffs.adapters.langchain import wrap
from tests.adapters.wrapping.frameworks import LangChain
from tests.adapters.wrapping.till import Till
from tests.providers import call
from tests.runtime.effects.world import verdict

DONE = {"messages": [AIMessage("Done.")]}


def of_one_node(node, **settings):
    return StateGraph(MessagesState).add_node("n", node, **settings).add_edge(START, "n").compile()


def mapping(node, items, state=MessagesState):
    graph = StateGraph(state).add_node("each", node)
    sends = [Send("each", {"item": item}) for item in items]
    return graph.add_conditional_edges(START, lambda _: sends).compile()


@pytest.mark.parametrize("at_once", [True, False])
async def test_each_conversation_makes_its_own_write(provider, at_once):
    refunded, customers = [], ["ann", "bob", "cy"]

    class Case(AgentState):
        customer: str

    def refund(amount: int, runtime: ToolRuntime) -> str:
        """Refund the customer of this case."""
        refunded.append(runtime.state["customer"])
        return "refunded"

    agent = LangChain(provider.url).agent(refund, state_schema=Case)

    async def handle(given):
        for customer in [given["item"]] if at_once else customers:
            await agent.ainvoke({"messages": [("user", "Refund.")], "customer": customer})
        return DONE

    provider.script(call("refund", amount=10), call("refund", amount=10), "Refunded.")
    outcome = await hf.run(
        wrap(mapping(handle, customers) if at_once else of_one_node(handle)), "Go"
    )
    assert (outcome.status, sorted(refunded)) == ("completed", customers)
    assert "Not done again" in provider.told()[-1]


async def test_a_nodes_code_that_calls_again_writes_again(tmp_path):
    till = Till(tmp_path)

    async def node(state):
        for order in "aaba":
            await till.pay(order)
        return DONE

    outcome = await hf.run(wrap(of_one_node(node)), "Go.")
    assert (outcome.status, till.paid) == ("completed", list("aaba"))


async def test_a_node_that_is_retried_reads_again_and_does_not_write_again(provider, tmp_path):
    till, tries = Till(tmp_path), []
    agent = LangChain(provider.url).agent(till.pay)

    async def node(state):
        await till.pay("by code")
        tries.append(await agent.ainvoke(state))
        if len(tries) < 3:
            raise ConnectionError
        return DONE

    provider.script(call("pay", order="by model"), "Paid.")
    graph = of_one_node(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    assert (await hf.run(wrap(graph), "Go.")).status == "completed"
    assert (till.paid, len(provider.requests)) == (["by code", "by model"], 6)


async def test_max_turns_counts_each_conversation(provider):
    model = LangChain(provider.url).model("clerk")

    class Summaries(MessagesState):
        texts: Annotated[list[str], operator.add]

    async def summarize(given):
        return {"texts": [(await model.ainvoke(f"Summarize {given['item']}")).text]}

    async def talk(state):
        while True:
            state["messages"] += [await model.ainvoke(state["messages"]), ("user", "More.")]

    provider.script("Short.")
    wide = await hf.run(wrap(mapping(summarize, range(5), Summaries), max_turns=3), "Go.")
    assert wide.value["texts"] == ["Short."] * 5
    long = await hf.run(wrap(of_one_node(talk), max_turns=3), "Go.")
    assert (verdict(long), long.usage.model_calls) == (("failed", "out_of_turns"), 3)


async def test_a_graph_that_does_nothing_does_not_answer_with_its_task():
    outcome = await hf.run(wrap(of_one_node(lambda state: {})), "Go.")
    assert verdict(outcome) == ("failed", "empty_reply")


async def test_a_node_finds_its_config():
    def node(state, config):
        given = config["configurable"]
        return {"messages": [AIMessage(f"{given['thread_id']} {given['user']}")]}

    worker = wrap(of_one_node(node), config={"configurable": {"user": "ann"}})
    assert (await hf.run(worker, "Go.", id="r")).value == "r ann"


async def test_an_entrypoint_gets_its_input(tmp_path):
    till = Till(tmp_path)

    @task
    async def pay(order):
        return await till.pay(order)

    @entrypoint()
    async def checkout(order):
        return await pay(order["id"] if isinstance(order, dict) else order)

    @hf.flow
    async def shop():
        worker = wrap(checkout)
        return [
            (await hf.handoff(worker, "a")).value,
            (await hf.handoff(worker, order="b")).value,
            (await hf.handoff(worker, id="c")).value,
        ]

    assert (await hf.run(shop)).value == [f"receipt for {order}" for order in "abc"]
