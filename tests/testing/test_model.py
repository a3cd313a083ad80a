import asyncio

import pydantic_ai
import pytest

import handoffs as hf
from handoffs.testing import ScriptedModel, tool_call


@hf.source
async def double(n: int) -> int:
    return 2 * n


async def test_a_request_past_the_script_fails_the_agent_and_the_test():
    model = ScriptedModel(tool_call(double, n=1))
    outcome = await hf.run(hf.Agent("clerk", model=model, tools=[double]))

    assert outcome.status == "failed" and "script has 1" in outcome.reason.message
    with pytest.raises(AssertionError, match="2 were asked for"):
        model.assert_finished()


async def test_a_script_that_runs_out_says_why_and_costs_no_tokens():
    agent = hf.Agent("clerk", model=ScriptedModel("many"), output=int)

    first = await hf.run(agent, "How many?")
    assert "was sent back" in first.reason.message and "by_turn" not in first.reason.message

    @hf.flow(budget=hf.Budget(tokens=50_000))
    async def again():
        return (await hf.handoff(agent, "How many?")).reason.message

    second = await hf.run(again)
    assert "by_turn=True" in second.value
    assert second.usage.input_tokens == second.usage.output_tokens == 0


async def test_an_unused_entry_fails_the_test():
    model = ScriptedModel("one", "two")
    await hf.run(hf.Agent("clerk", model=model))
    with pytest.raises(AssertionError, match="2 replies, and 1 were asked for"):
        model.assert_finished()


@pytest.mark.parametrize("error", [ConnectionError, ConnectionError("reset")])
async def test_an_exception_is_raised(error):
    outcome = await hf.run(hf.Agent("clerk", model=ScriptedModel(error)))
    assert outcome.reason.code == "unavailable"


async def test_by_turn_serves_concurrent_conversations():
    model = ScriptedModel(
        lambda messages: tool_call(double, n=int(messages[0].parts[0].content)),
        lambda messages: messages[-1].parts[0].content,
        by_turn=True,
    )
    agent = hf.Agent("clerk", model=model, tools=[double], output=int)
    outcomes = await asyncio.gather(*(hf.run(agent, str(n)) for n in range(5)))

    assert [outcome.value for outcome in outcomes] == [0, 2, 4, 6, 8]
    model.assert_finished()


async def test_it_counts_a_token_for_every_four_characters():
    outcome = await hf.run(hf.Agent("clerk", model=ScriptedModel("x" * 8)), "y" * 41)
    assert (outcome.usage.input_tokens, outcome.usage.output_tokens) == (11, 2)


async def test_it_serves_an_agent_of_pydantic_ai(monkeypatch):
    monkeypatch.setattr(pydantic_ai, "BANNER_ENABLED", False)  # which also checks for a version
    model = ScriptedModel(tool_call("double", n=2), "four")
    result = await pydantic_ai.Agent(model, tools=[double]).run("Go.")
    assert (result.output, model.requests[1].told) == ("four", ["4"])
