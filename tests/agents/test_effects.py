"""What a model is told of its writes, and what its agent's outcome says. Models are scripted."""

import pytest

import handoffs as hf
from handoffs.testing import JumpClock, ScriptedModel, tool_call
from tests.runtime.effects.world import Bank, Lost, by_order, decide, inbox, paying, states, verdict


def clerk(bank, *turns, name="clerk"):
    """Each turn pays each of its letters at once. Then the model claims success."""
    script = [[tool_call(bank.pay, order=order) for order in turn] for turn in turns]
    return hf.Agent(name, model=ScriptedModel(*script, "All paid."), tools=[bank.pay])


def told(agent):
    return agent.model.requests[-1].told[-1]


async def test_a_denied_write():
    agent = clerk(bank := Bank(approval=True), "a")
    await hf.run(agent, "Pay.", id="r")
    await decide("deny", "over the limit", by="ops")
    outcome = await hf.run(agent, "Pay.", id="r")
    assert "ops denied" in told(agent) and "over the limit. It was not sent" in told(agent)
    assert "result was refused" not in told(agent)
    assert (verdict(outcome), bank.paid) == (("rejected", "denied"), [])


@pytest.mark.parametrize("turns", [("a", "a"), ("aa",)])
async def test_a_repeat_of_the_last_write(turns):
    agent = clerk(bank := Bank(), *turns)
    outcome = await hf.run(agent, "Pay.")
    assert "Not done again" in told(agent) and told(agent).endswith("receipt 1")
    assert (outcome.status, outcome.done, bank.paid) == (
        "completed",
        ("pay", "pay (reused)"),
        ["a"],
    )
    assert len(outcome.effects) == 1


async def test_a_repeat_in_one_reply_is_one_request_to_the_approver():
    agent = clerk(bank := Bank(approval=True), "aa")
    await hf.run(agent, "Pay.", id="r")
    await decide("approve")
    assert ((await hf.run(agent, "Pay.", id="r")).status, bank.paid) == ("completed", ["a"])


async def test_a_write_that_another_run_made():
    agent = clerk(bank := Bank(key=by_order), "a")
    await hf.run(paying(bank), id="yesterday")
    outcome = await hf.run(agent, "Pay.")
    assert "Not done again" in told(agent) and "run yesterday" in told(agent)
    assert (outcome.done, outcome.effects[0].reused) == (("pay (reused)",), True)


@pytest.mark.parametrize(("verb", "paid"), [("approve", "aba"), ("deny", "ab")])
async def test_a_repeat_after_another_write_waits_for_a_person(verb, paid):
    agent = clerk(bank := Bank(), *"aba")
    assert (await hf.run(agent, "Pay.", id="r")).status == "input_required"
    assert "already made this same call" in (await decide(verb)).text
    outcome = await hf.run(agent, "Pay.", id="r")
    assert (outcome.status, bank.paid) == ("completed" if paid == "aba" else "rejected", list(paid))


async def test_a_repeat_is_known_for_one_after_a_restart():
    bank = Bank()
    pay = tool_call(bank.pay, order="a")
    model = ScriptedModel(
        pay, tool_call("report_problem", kind="needs_person", detail="?"), pay, "ok"
    )
    agent = hf.Agent("clerk", model=model, tools=[bank.pay])
    await hf.run(agent, "Pay.", id="r")
    await decide("answer", "Go on.")
    assert ((await hf.run(agent, "Pay.", id="r")).value, bank.paid) == ("ok", ["a"])


async def test_a_write_that_was_not_applied_can_be_made_again():
    agent = clerk(bank := Bank(hf.NotApplied("try later")), "a", "a")
    assert ((await hf.run(agent, "Pay.")).status, bank.paid) == ("completed", ["a"])
    assert "was not applied" in agent.model.requests[1].told[0] and told(agent) == "receipt 1"


async def test_an_unknown_write():
    agent = clerk(bank := Bank(Lost), "a", "a")
    outcome = await hf.run(agent, "Pay.")
    assert "may or may not have happened" in told(agent) and "Do not repeat it" in told(agent)
    assert "handoffs resolve" not in told(agent)  # a model with a shell might do just that
    assert (verdict(outcome), states(outcome)) == (("unknown", "effect_unknown"), ["unknown"])
    assert "handoffs resolve" in outcome.reason.message and bank.entered == 1


async def test_a_reworded_unknown_write_waits_for_a_person():
    agent = clerk(bank := Bank(Lost), "a", "A")
    assert ((await hf.run(agent, "Pay.")).status, bank.paid) == ("input_required", ["a"])
    assert [item.kind for item in await inbox()] == ["unknown", "approval"]


async def test_an_agent_whose_unknown_write_proves_absent_is_not_completed():
    agent = clerk(bank := Bank(TimeoutError()), "a")
    assert (await hf.run(agent, "Pay.", id="r")).status == "unknown"
    await decide("resolve", False)
    outcome = await hf.run(agent, "Pay.", id="r")
    assert (verdict(outcome), bank.paid) == (("partial", "undelivered"), [])
    assert outcome.missing == ('pay(order="a", amount=1)',)


async def test_an_agent_whose_unknown_write_proves_present_is_completed():
    agent = clerk(bank := Bank(Lost), "a")
    await hf.run(agent, "Pay.", id="r")
    await decide("resolve", True)
    assert ((await hf.run(agent, "Pay.", id="r")).value, bank.paid) == ("All paid.", ["a"])


@pytest.mark.parametrize("amount", [None, 40, 50])
async def test_a_stale_write(amount):
    bank, clock, readings = Bank(), JumpClock(), [40, 50, 50]

    @hf.source(max_age=60)
    async def due() -> int:
        return readings.pop(0)

    def slowly(messages):
        clock.jump(61)
        return tool_call(bank.pay, order="a", amount=40)

    again = [tool_call(due), tool_call(bank.pay, order="a", amount=amount)] if amount else []
    model = ScriptedModel(tool_call(due), slowly, *again, "All paid.")
    agent = hf.Agent("clerk", model=model, tools=[due, bank.pay], repairs=0)
    outcome = await hf.run(agent, "Pay.", clock=clock)
    [said] = model.requests[2].told
    assert "was not sent" in said and "is now 50" in said and "Call it again" not in said
    # Nothing shows that a write with other arguments stands in for the one that was not sent.
    assert outcome.status == {None: "stale", 40: "completed", 50: "partial"}[amount]
    assert bank.paid == (["a"] if amount else [])


async def test_a_parent_model_hears_what_a_failed_child_had_written():
    bank = Bank()
    model = ScriptedModel(tool_call(bank.pay, order="a"), RuntimeError("down"))
    child = hf.Agent("child", model=model, tools=[bank.pay])
    model = ScriptedModel(tool_call(child, prompt="Pay."), "It failed.")
    await hf.run(parent := hf.Agent("parent", model=model, tools=[child]), "Pay.")
    assert 'do not make them again: pay(order="a", amount=1)' in told(parent)


async def test_a_retried_agent_is_told_that_its_write_was_already_made():
    bank = Bank()
    pay = tool_call(bank.pay, order="a")
    model = ScriptedModel(pay, RuntimeError("down"), pay, "Paid.")
    agent = hf.Agent("clerk", model=model, tools=[bank.pay], retries=1)

    @hf.flow
    async def flow():
        return await hf.handoff(agent, "Pay.")

    assert ((await hf.run(flow)).value, bank.paid) == ("Paid.", ["a"])
    assert "Not done again" in told(agent)
