"""What a framework gives a tool is part of its write. The model is scripted."""

import dataclasses

import pytest
from agents import RunContextWrapper
from langchain.tools import ToolRuntime
from pydantic_ai import Agent, RunContext

import handoffs as hf
from handoffs.adapters.pydantic_ai import wrap
from handoffs.testing import ScriptedModel, tool_call
from tests.adapters.wrapping.clerks import after_approval
from tests.adapters.wrapping.frameworks import ADAPTED, LangChain, OpenAIAgents, PydanticAI
from tests.providers import call
from tests.runtime.effects.world import decide, verdict


async def test_the_same_call_in_another_context_is_not_taken_for_a_repeat(provider):
    @dataclasses.dataclass
    class Desk:
        customer: str = ""

    refunded, desk = [], Desk()

    def select(ctx: RunContextWrapper[Desk], customer: str) -> str:
        """Select a customer."""
        ctx.context.customer = customer
        return "selected"

    def refund(ctx: RunContextWrapper[Desk], amount: int) -> str:
        """Refund the selected customer."""
        refunded.append(ctx.context.customer)
        return "refunded"

    calls = [(call("select", customer=it), call("refund", amount=5)) for it in ("ann", "bob")]
    provider.script(*calls[0], *calls[1], "Done.")
    worker = OpenAIAgents(provider.url).worker(select, refund, reads=[select])
    assert (await hf.run(worker, "Go.", id="r", deps=desk)).status == "input_required"
    assert "another `ctx.customer`" in (await decide("approve")).text
    outcome = await hf.run(worker, "Go.", id="r", deps=desk)
    assert (outcome.status, refunded) == ("completed", ["ann", "bob"])


@pytest.mark.parametrize("kind", ADAPTED)
async def test_a_frameworks_context_is_the_same_after_a_park_and_in_another_run(kind, provider):
    context = {PydanticAI: RunContext, LangChain: ToolRuntime, OpenAIAgents: RunContextWrapper}[
        kind
    ]
    paid = []

    @hf.effect(key=lambda order: order, approval=True, context="runtime")
    async def pay(runtime: context, order: str) -> str:
        """Pay."""
        paid.append(order)
        return "paid"

    provider.script(call("pay", order="a"), "Done.")
    worker = kind(provider.url).worker(pay)
    assert (await after_approval(worker, "Go.", deps={"shop": "north"})).status == "completed"
    again, other = [await hf.run(worker, "Pay.", deps={"shop": it}) for it in ("north", "south")]
    assert (again.done, verdict(other), paid) == (
        ("pay (reused)",),
        ("rejected", "conflict"),
        ["a"],
    )


@pytest.mark.parametrize("is_fresh", [False, True])
async def test_a_cart_that_a_tool_filled_in_the_deps_is_not_lost_in_silence(is_fresh):
    turns = tool_call("add", item="tea"), tool_call("checkout"), "ok"
    agent, orders = Agent(ScriptedModel(*turns, by_turn=True)), []

    @agent.tool
    async def add(ctx: RunContext, item: str) -> None:
        ctx.deps["cart"].append(item)

    @agent.tool
    @hf.effect(context="ctx", approval=True)
    async def checkout(ctx: RunContext) -> None:
        orders.append(list(ctx.deps["cart"]))

    deps = {"cart": []}
    await hf.run(wrap(agent), "Buy tea.", id="r", deps=deps)
    await decide("approve")
    outcome = await hf.run(wrap(agent), "Buy tea.", id="r", deps={"cart": []} if is_fresh else deps)
    assert (outcome.reason.code, orders) == (("diverged", []) if is_fresh else ("ok", [["tea"]]))
