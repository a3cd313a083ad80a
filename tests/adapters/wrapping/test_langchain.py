"""What is particular to LangChain and LangGraph. Only the model is scripted."""

from typing import Annotated

import pytest
from langchain.agents.middleware import ModelRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from typing_extensions import TypedDict

import handoffs as hf
from handoffs.adapters.langchain import wrap
from tests.adapters.wrapping.clerks import Debt, after_approval, owed
from tests.adapters.wrapping.frameworks import LangChain
from tests.adapters.wrapping.till import Till
from tests.providers import call
from tests.runtime.effects.world import verdict


@pytest.fixture
def framework(provider):
    return LangChain(provider.url)


def graph_of(state, *nodes):
    return StateGraph(state).add_sequence(nodes).add_edge(START, nodes[0].__name__).compile()


@pytest.mark.parametrize("by_hand", [False, True])
async def test_a_graph_with_def_nodes_and_a_checkpointer(framework, provider, tmp_path, by_hand):
    provider.script(call("pay_blocking", order="a"), "Paid.")
    till = Till(tmp_path, approval=True)
    pay = tool(till.pay_blocking)
    model = framework.model("clerk").bind_tools([pay])

    def think(state):
        return {"messages": [model.invoke(state["messages"])]}

    def act(state):
        [asked] = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(pay.invoke(asked["args"]), tool_call_id=asked["id"])]}

    graph = StateGraph(MessagesState).add_node(think)
    graph.add_node("tools", act if by_hand else ToolNode([pay]))
    graph.add_edge(START, "think").add_edge("tools", "think")
    graph.add_conditional_edges("think", tools_condition)
    outcome = await after_approval(wrap(graph.compile(InMemorySaver())), "Pay.")
    assert (outcome.value, till.paid, len(provider.requests)) == ("Paid.", ["a"], 2)
    assert "without its checkpointer" in outcome.notes[0] and "think" in outcome.notes[1]


@pytest.mark.parametrize(("added", "status"), [(0, "completed"), (1, "rejected")])
async def test_named_inputs_are_the_state_and_the_state_is_checked(added, status):
    class State(MessagesState):
        order: str
        debt: Debt

    async def read(state):
        return {"debt": Debt(amount=await owed(state["order"]) + added)}

    outcome = await hf.run(wrap(graph_of(State, read)), order="a")
    assert outcome.status == status
    assert added or outcome.value["debt"] == Debt(amount=12)


async def test_parallel_nodes_that_differ_only_in_instructions_keep_their_replies(
    framework, provider, tmp_path
):
    provider.script(lambda request: request.system)
    model, till = framework.model("clerk"), Till(tmp_path, approval=True)

    class State(TypedDict):
        said: Annotated[dict, lambda old, new: old | new]

    def persona(name):
        async def speak(state):
            chunks = [each async for each in model.astream([("system", name), ("user", "Who?")])]
            return {"said": {name: chunks[0].text}}

        return speak

    async def pay(state):
        await till.pay("a")

    graph = StateGraph(State).add_node(pay)
    for name in "xyz":
        graph.add_node(name, persona(name)).add_edge(START, name).add_edge(name, "pay")
    outcome = await after_approval(wrap(graph.compile()), said={})
    assert (outcome.value, len(provider.requests)) == ({"said": {it: it for it in "xyz"}}, 3)


async def test_the_runs_deps_are_the_context_and_a_command_is_replayed(
    framework, provider, tmp_path
):
    @tool
    def shop(runtime: ToolRuntime[dict]) -> Command:
        """The shop."""
        said = ToolMessage(runtime.context["shop"], tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [said]})

    provider.script(call("shop"), call("pay", order="a"), "Paid.")
    clerk = framework.worker(shop, Till(tmp_path, approval=True).pay, reads=[shop])
    outcome = await after_approval(clerk, "Pay.", deps={"shop": "Ada's"})
    assert (outcome.status, provider.told()) == ("completed", ["Ada's", "receipt for a"])


class Search(BaseTool):
    name: str = "search"
    description: str = "Search."

    def _run(self, query: str, run_manager=None) -> str:
        return f"pages about {query}"


async def test_a_tool_class_is_an_effect_unless_a_source_calls_it(framework, provider):
    @hf.source
    def look(query: str) -> str:
        """Look."""
        return Search().invoke({"query": query})

    provider.script([call("search", query="figs"), call("look", query="pears")], "Found.")
    outcome = await hf.run(framework.worker(Search(), look), "Find.")
    assert [each.action for each in outcome.effects] == ['search(query="figs")']
    assert provider.told() == ["pages about figs", "pages about pears"]


async def test_middleware_cannot_pass_a_failure_off_as_an_answer(framework, provider):
    provider.script(503)
    retrying = ModelRetryMiddleware(max_retries=1, initial_delay=0, on_failure="continue")
    outcome = await hf.run(wrap(framework.agent(middleware=[retrying])), "Hello.")
    assert (verdict(outcome), len(provider.requests)) == (("failed", "unavailable"), 12)


async def test_the_users_own_number_of_retries_holds_and_each_is_recorded(framework, provider):
    provider.play(503, "Hello.", 503, 503, "Too late.")
    model = framework.model("clerk", max_retries=1)

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    once, twice = [await hf.run(wrap(graph_of(MessagesState, think)), "Hello.") for _ in "12"]
    assert (once.value, once.usage.model_calls) == ("Hello.", 2)
    assert (verdict(twice), twice.usage.model_calls) == (("failed", "unavailable"), 2)


async def test_a_hosted_tool_is_named(framework, provider):
    provider.script("It rains.")
    model = framework.model("clerk", use_responses_api=True).bind(tools=[{"type": "web_search"}])

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    outcome = await hf.run(wrap(graph_of(MessagesState, think)), "Weather?")
    assert "The provider runs the tool web_search" in outcome.notes[-1]


async def test_what_cannot_be_recorded_is_refused(framework, provider):
    async def blocks(state):
        return {"messages": [framework.model("clerk").invoke("Hello.")]}

    outcome = await hf.run(wrap(graph_of(MessagesState, blocks)), "Hello.")
    assert verdict(outcome) == ("failed", "wrong_use") and "async form" in outcome.reason.message
    with pytest.raises(hf.UsageError, match="plain function"):
        hf.effect(Search())
    assert not provider.requests
