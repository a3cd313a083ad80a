"""Faults that people have reported of other agent frameworks. Only the models are scripted."""

import asyncio

import handoffs as hf
from handoffs.testing import ScriptedModel, tool_call
from tests.runtime.effects.world import Bank, decide, inbox, paying
from tests.support import across_a_park


async def test_a_task_that_pays_fails_and_is_retried_gets_its_receipt():
    bank = Bank()

    @hf.worker(tools=[bank.pay], retries=1)
    async def task():
        receipt = await bank.pay("a")
        if hf.current().attempt == 1:
            raise RuntimeError("after the payment")
        return receipt

    @hf.flow
    async def flow():
        return await task()

    assert ((await hf.run(flow)).value, bank.paid) == ("receipt 1", ["a"])


async def test_a_nested_team_resumed_after_two_of_three_tasks_runs_only_the_third():
    bank, began = Bank(approval=lambda order: order == "c"), []

    @hf.worker(tools=[bank.pay])
    async def task(order):
        began.append(order)
        return await bank.pay(order)

    @hf.worker
    async def team(depth):
        return await team(depth - 1) if depth else [await task(order) for order in "abc"]

    assert (await hf.run(team, 3, id="r")).status == "input_required"
    await decide("approve")
    assert (await hf.run(team, 3, id="r")).value == ["receipt 1", "receipt 2", "receipt 3"]
    assert (began, bank.paid) == (list("abcc"), list("abc"))


async def test_of_two_tools_called_at_once_the_finished_one_does_not_run_again():
    bank = Bank(approval=lambda order: order == "b")
    model = ScriptedModel([tool_call(bank.pay, order=order) for order in "ab"], "done")
    agent = hf.Agent("clerk", model=model, tools=[bank.pay])
    assert (await hf.run(agent, "Pay.", id="r")).status == "input_required"
    assert bank.paid == ["a"]
    await decide("approve")
    assert (await hf.run(agent, "Pay.", id="r")).value == "done"
    assert (bank.paid, model.requests[-1].told) == (["a", "b"], ["receipt 1", "receipt 2"])


async def test_arguments_that_differ_between_approval_and_resume_need_a_new_approval():
    bank = Bank(approval=True)
    await hf.run(paying(bank), "a", 10, id="r")
    await decide("approve")
    assert (await hf.run(paying(bank), "a", 1000, id="r")).status == "input_required"
    [item] = await inbox()
    assert (item.arguments, bank.paid) == ({"order": "a", "amount": 1000}, [])


async def test_a_second_edit_needs_its_own_approval():
    bank = Bank(approval=True)
    model = ScriptedModel(tool_call(bank.pay, order="a"), tool_call(bank.pay, order="b"))
    agent = hf.Agent("editor", model=model, tools=[bank.pay])
    await hf.run(agent, "Edit.", id="r")
    await decide("approve")
    assert (await hf.run(agent, "Edit.", id="r")).status == "input_required"
    assert ([item.arguments["order"] for item in await inbox()], bank.paid) == (["b"], ["a"])


async def test_an_approval_delivered_twice_leaves_the_second_request_waiting():
    bank = Bank(approval=True)

    @hf.flow
    async def flow():
        return [await bank.pay("a"), await bank.pay("a")]

    await hf.run(flow, id="r")
    first = await decide("approve")
    await hf.run(flow, id="r")
    async with hf.Runtime() as runtime:
        await runtime.approve(first.id)
    assert (await hf.run(flow, id="r")).status == "input_required"
    [second] = await inbox()
    assert second.id != first.id and bank.paid == ["a"]


async def test_a_grandchild_agent_asks_in_the_one_inbox():
    bank = Bank(approval=True)
    agent = hf.Agent(
        "grandchild", model=ScriptedModel(tool_call(bank.pay, order="a"), "paid"), tools=[bank.pay]
    )
    for name in ("child", "parent"):
        model = ScriptedModel(tool_call(agent, prompt="Pay."), "paid")
        agent = hf.Agent(name, model=model, tools=[agent])
    assert (await hf.run(agent, "Pay.", id="r")).status == "input_required"
    assert (await decide("approve")).run == "r"
    assert ((await hf.run(agent, "Pay.", id="r")).value, bank.paid) == ("paid", ["a"])


async def test_two_branches_with_the_same_call_each_keep_their_result_on_resume():
    bank, delays, seen = Bank(), [0.05, 0, 0, 0.05], []

    async def branch():
        await asyncio.sleep(delays.pop(0))
        return await bank.pay("a")

    @hf.flow
    async def flow():
        seen.append(await asyncio.gather(branch(), branch()))
        await hf.ask("Go on?")

    await across_a_park(flow)
    assert (seen, bank.paid) == ([["receipt 2", "receipt 1"]] * 2, ["a", "a"])
