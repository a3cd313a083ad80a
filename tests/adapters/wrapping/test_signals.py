"""A framework's own ways to retry, pause and ask keep their meaning. The model is scripted."""

from typing import Annotated

import pytest
from agents import function_tool
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.types import Command, interrupt
from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, RunContext, Tool, ToolDefinition
from pydantic_ai.toolsets import ExternalToolset

import handoffs as hf
from handoffs.adapters.langchain import wrap
from tests.adapters.wrapping.clerks import after_approval, owed
from tests.adapters.wrapping.frameworks import LangChain, OpenAIAgents, PydanticAI
from tests.adapters.wrapping.till import Till
from tests.providers import call
from tests.runtime.effects.world import decide, states, verdict


async def answered(worker, *answers):
    """The questions that a run asks, and its outcome. A new execution follows each answer."""
    asked = []
    for answer in answers:
        parked = await hf.run(worker, "Go.", id="r")
        assert parked.status == "input_required", parked
        async with hf.Runtime() as runtime:
            item = min(await runtime.inbox(), key=lambda each: each.text)
            asked.append(item)
            await runtime.answer(item.id, answer)
    return asked, await hf.run(worker, "Go.", id="r")


@pytest.mark.parametrize("declared", [False, True])
async def test_model_retry_in_a_write_has_the_call_corrected(provider, tmp_path, declared):
    booked = []

    def book(city: str) -> str:
        """Book."""
        if city != "Oslo":
            raise ModelRetry("Use the city's Norwegian name.")
        booked.append(city)
        return "booked"

    provider.play(
        call("book", city="Osloh"), call("book", city="Oslo"), call("pay", order="a"), "Ok"
    )
    tools = hf.effect(book) if declared else book, Till(tmp_path, approval=True).pay
    outcome = await after_approval(PydanticAI(provider.url).worker(*tools), "Book.")
    assert (outcome.status, booked) == ("completed", ["Oslo"])
    assert states(outcome) == ["not_applied", "submitted", "confirmed"]
    assert "Norwegian name" in provider.told()[0]


async def test_model_retry_counts_against_the_tools_own_retries(provider):
    def book(city: str) -> str:
        """Book."""
        raise ModelRetry("No.")

    provider.script(lambda request: call("book", city=str(request.turn)))
    outcome = await hf.run(PydanticAI(provider.url).worker(Tool(book, max_retries=2)), "Book.")
    assert (verdict(outcome), len(provider.requests)) == (("failed", "out_of_turns"), 3)


async def test_model_retry_after_a_time_out_proves_nothing(provider):
    def book(city: str) -> str:
        """Book."""
        try:
            raise TimeoutError
        except TimeoutError:
            raise ModelRetry("Try again.") from None

    provider.play(call("book", city="Oslo"), "Booked.")
    outcome = await hf.run(PydanticAI(provider.url).worker(book), "Book.")
    assert (outcome.status, states(outcome)) == ("unknown", ["unknown"])


def asking_for_approval(way, url, till):
    """A worker whose framework has been told, in its own way, that paying needs a person."""

    def pay(order: str) -> str:
        """Pay."""
        return till.pay_undecorated(order)

    def pay_if_approved(ctx: RunContext[None], order: str) -> str:
        """Pay."""
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return pay(order)

    async def is_large(context, arguments, call_id):
        return arguments["order"] == "a"

    if way.startswith("middleware"):
        settings = {"interrupt_mode": "per_call"} if way.endswith("call") else {}
        asks = HumanInTheLoopMiddleware({"pay": True}, **settings)
        return wrap(LangChain(url).agent(pay, middleware=[asks]))
    kind, made = {
        "raised": (PydanticAI, Tool(pay_if_approved, name="pay")),
        "requires_approval": (PydanticAI, Tool(pay, requires_approval=True)),
        "needs_approval": (OpenAIAgents, function_tool(pay, needs_approval=is_large)),
    }[way.removesuffix(" of a read")]
    return kind(url).worker(made, reads=["pay"] if way.endswith("read") else [])


@pytest.mark.parametrize("decision", ["approve", "deny"])
@pytest.mark.parametrize(
    "way",
    [
        *("raised", "requires_approval", "needs_approval", "middleware", "middleware per call"),
        *("raised of a read", "needs_approval of a read"),
    ],
)
async def test_a_frameworks_approval_goes_through_the_inbox(provider, tmp_path, way, decision):
    provider.play(call("pay", order="a"), "Paid.")
    till = Till(tmp_path)
    clerk = asking_for_approval(way, provider.url, till)
    assert (verdict(await hf.run(clerk, "Pay.", id="r")), till.paid) == (
        ("input_required", "approval"),
        [],
    )
    async with hf.Runtime() as runtime:
        [item] = await runtime.inbox()
    assert (item.action, item.arguments) == ("pay", {"order": "a"})

    await decide(decision)
    outcome = await hf.run(clerk, "Pay.", id="r")
    expected = (
        (("completed", "ok"), ["a"]) if decision == "approve" else (("rejected", "denied"), [])
    )
    assert (verdict(outcome), till.paid) == expected and len(provider.requests) == 2


async def test_a_deferred_call_is_started_once_and_a_person_gives_its_result(provider):
    started = []

    @hf.effect
    def count(shelf: int) -> int:
        """Have a shelf counted."""
        started.append(shelf)
        raise CallDeferred({"ticket": 7})

    provider.play(call("count", shelf=3), "There are 41.")
    [item], outcome = await answered(PydanticAI(provider.url).worker(count), 41)
    assert (item.text, item.about) == ("What is the result of count(shelf=3)?", {"ticket": 7})
    assert (outcome.status, states(outcome), started) == ("completed", ["submitted"], [3])
    assert provider.told() == ["41"]


async def test_an_external_tools_result_comes_from_a_person(provider):
    framework = PydanticAI(provider.url)
    agent = framework.agent(toolsets=[ExternalToolset([ToolDefinition(name="where")])])
    provider.play(call("where"), "In Ely.")
    _, outcome = await answered(framework.wrap(agent), "Ely")
    assert (outcome.value, provider.told()) == ("In Ely.", ["Ely"])


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_node_that_is_interrupted_makes_no_call_twice(provider, tmp_path, is_async):
    provider.play("First draft.", "Second draft.")
    model, till = LangChain(provider.url).model("clerk"), Till(tmp_path)

    def ask(draft):
        said = [interrupt({"question": "Send it?", "draft": draft}), interrupt("To whom?")]
        return {"messages": [("ai", f"{draft} {said}")]}

    def blocking(state):
        till.pay_blocking("a"), till.pay_blocking("b")
        return ask(model.invoke("Draft.").text)

    async def waiting(state):
        await till.pay("a"), await till.pay("b")
        return ask((await model.ainvoke("Draft.")).text)

    graph = StateGraph(MessagesState).add_node("send", waiting if is_async else blocking)
    asked, outcome = await answered(wrap(graph.add_edge(START, "send").compile()), True, "Ada")
    assert [each.text for each in asked] == ["Send it?", "To whom?"]
    assert asked[0].about["draft"] == "First draft."
    assert (outcome.value, till.paid) == ("First draft. [True, 'Ada']", ["a", "b"])


async def test_tools_that_are_interrupted_side_by_side_each_get_their_own_answer(provider):
    @tool
    def confirm(what: str) -> str:
        """Confirm."""
        return f"{what}: {interrupt(f'Confirm {what}?', response_schema=bool)}"

    model = LangChain(provider.url).model("clerk").bind_tools([confirm])

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_sequence([think, ToolNode([confirm]), ("end", think)])
    provider.play([call("confirm", what="a"), call("confirm", what="b")], "Done.")
    asked, outcome = await answered(wrap(graph.add_edge(START, "think").compile()), True, False)
    assert [(each.text, each.schema) for each in asked] == [
        (f"Confirm {what}?", {"type": "boolean"}) for what in "ab"
    ]
    assert (outcome.status, provider.told()) == ("completed", ["a: True", "b: False"])


async def test_an_interrupt_in_a_nested_agent_reaches_the_inbox(provider):
    def confirm() -> str:
        """Confirm."""
        return interrupt("Sure?")

    framework = LangChain(provider.url)
    provider.script(call("helper", prompt="Go."), "Done.")
    provider.script(call("confirm"), "Confirmed.", model="helper")
    clerk = framework.worker(framework.delegating_to(framework.agent(confirm, name="helper")))
    _, outcome = await answered(clerk, "yes")
    assert (outcome.value, len(provider.requests)) == ("Done.", 4)


def transfer_to(name):
    @tool(f"to_{name}")
    def transfer(state: Annotated[dict, InjectedState], id: Annotated[str, InjectedToolCallId]):
        """Pass the conversation on."""
        update = {"messages": [*state["messages"], ToolMessage("passed on", tool_call_id=id)]}
        return Command(graph=Command.PARENT, goto=name, update=update)

    return transfer


async def test_transfers_there_and_back_replay_to_the_same_conversation(provider, tmp_path):
    framework, till = LangChain(provider.url), Till(tmp_path, approval=True)
    graph = StateGraph(MessagesState).add_edge(START, "front")
    graph.add_node("front", framework.agent(owed, transfer_to("till")))
    graph.add_node("till", framework.agent(till.pay, transfer_to("front")))
    there, back = call("to_till"), call("to_front")
    provider.play(call("owed", order="a"), there, back, there, call("pay", order="a"), "Paid.")
    outcome = await after_approval(wrap(graph.compile()), "Pay.")
    assert (outcome.value, till.paid, len(provider.requests)) == ("Paid.", ["a"], 6)
    assert provider.told() == ["12", *["passed on"] * 3, "receipt for a"]
