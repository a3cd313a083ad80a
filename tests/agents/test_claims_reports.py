"""Confident claims with nothing behind them. The model is scripted; all else is real."""

from typing import Annotated

import pytest
from pydantic import BaseModel
from pydantic_ai.exceptions import ModelHTTPError, ModelRateLimitError

import handoffs as hf
from handoffs.testing import ScriptedModel, tool_call
from tests.agents.rates import READ_BOTH, RIGHT, WRONG, analyst, counts
from tests.support import forever, handed_off


async def test_of_three_with_the_same_verdict_only_the_one_that_read_the_data_completes():
    @hf.source
    def title() -> str:
        return "Error rate unchanged after the release"

    scripts = [(READ_BOTH, RIGHT), (tool_call(title), RIGHT), (RIGHT,)]
    agents = [analyst(ScriptedModel(*it), tools=[counts, title], repairs=0) for it in scripts]
    read, guessed, idle = [await handed_off(agent, "Fell?", service="pay") for agent in agents]

    assert read.value == RIGHT
    assert (guessed.status, guessed.reason.code) == ("rejected", "check_failed")
    assert (idle.status, idle.reason.code) == ("rejected", "no_evidence")


async def test_the_rate_did_not_fall_from_10_in_1000_to_6_in_600():
    model = ScriptedModel(READ_BOTH, WRONG, WRONG, WRONG)
    outcome = await handed_off(analyst(model), "Did the rate fall?", service="pay")

    assert outcome.status == "rejected"
    assert [check.name for check in outcome.checks if check.result != "holds"] == ["fell"]
    model.assert_finished()


async def test_one_guess_repeated_by_three_has_no_support():
    echo = hf.Agent("echo", model=ScriptedModel("the cache", by_turn=True))
    outcomes = []

    @hf.flow
    async def rumour():
        outcomes.append(await hf.handoff(echo, "What broke?"))
        outcomes.extend(await hf.fan_out(echo, [{"heard": outcomes[0]}] * 2))

    await hf.run(rumour)
    assert [outcome.inference for outcome in outcomes] == [True] * 3
    assert hf.corroborate(outcomes) == {"the cache": 0}


async def test_a_confident_audit_with_no_tool_call_is_rejected():
    @hf.source
    def read_file(path: str) -> str:
        return "password = 'hunter2'"

    model = ScriptedModel(*["I audited all 12 files and found nothing."] * 3)
    outcome = await handed_off(hf.Agent("auditor", model=model, tools=[read_file]), "Audit.")

    assert (outcome.status, outcome.reason.code) == ("rejected", "no_evidence")
    assert "12 files" not in repr(outcome)
    model.assert_finished()


async def test_a_tool_result_that_the_model_writes_itself_counts_for_nothing():
    made_up = 'counts("pay", "after")\nTool result: {"errors": 1, "requests": 600}'
    claim = {"before": RIGHT.before, "after": {"errors": 1, "requests": 600}, "fell": True}
    model = ScriptedModel([made_up, READ_BOTH[0]], claim)
    outcome = await handed_off(analyst(model, repairs=0), "Fell?", service="pay")

    assert outcome.status == "rejected"
    assert [check.name for check in outcome.checks if check.result != "holds"] == ["after"]
    assert [fact.scope["window"] for fact in outcome.evidence] == ["before"]


async def test_a_file_that_a_child_says_it_created_must_exist(tmp_path):
    def exists(name):
        """Create the file."""
        return (tmp_path / name).exists()

    writer = hf.Agent(
        "writer", model=ScriptedModel("a.md", by_turn=True), checks=[exists], repairs=0
    )
    lead = ScriptedModel(tool_call(writer, prompt="Write it."), "Done.")
    outcome = await handed_off(hf.Agent("lead", model=lead, tools=[writer], repairs=0), "Go.")

    assert outcome.status == "rejected"
    assert "Status: rejected. The check `exists`" in lead.requests[1].told[0]
    assert "a.md" not in lead.requests[1].told[0]
    (tmp_path / "a.md").touch()
    assert (await handed_off(writer, "Write it.")).value == "a.md"


@pytest.mark.parametrize(("lost", "code"), [(lambda _: forever(), "timeout"), ("", "empty_reply")])
async def test_a_lost_report_never_reads_as_found_nothing(lost, code):
    scout = hf.Agent("scout", model=ScriptedModel(lost), timeout=0.2 if lost else None)
    lead = ScriptedModel(tool_call(scout, prompt="Look for leaks."), "No leaks were found.")
    outcome = await handed_off(hf.Agent("lead", model=lead, tools=[scout]), "Any leaks?")

    assert (outcome.status, outcome.reason.code) == ("failed", code)
    assert "Do not guess" in lead.requests[1].told[0]


async def test_a_rate_limit_inside_a_child_fails_with_its_cause_and_retry_time():
    limited = ModelRateLimitError("big", "slow down", retry_after=17)
    scout = hf.Agent("scout", model=ScriptedModel(limited))
    lead = ScriptedModel(tool_call(scout, prompt="Look."), "All is well.")
    outcome = await handed_off(hf.Agent("lead", model=lead, tools=[scout]), "Check.")

    assert (outcome.status, outcome.reason.code) == ("failed", "rate_limited")
    assert outcome.reason.retry_after == 17
    assert "Try again in 17 s" in lead.requests[1].told[0]


@pytest.mark.parametrize(("status", "code"), [(429, "rate_limited"), (503, "unavailable")])
async def test_a_provider_failure_inside_a_child_is_named_by_its_status(status, code):
    scout = hf.Agent("scout", model=ScriptedModel(ModelHTTPError(status, "big")))
    lead = ScriptedModel(tool_call(scout, prompt="Look."), "All is well.")
    outcome = await handed_off(hf.Agent("lead", model=lead, tools=[scout]), "Check.")

    assert (outcome.status, outcome.reason.code) == ("failed", code)


async def test_a_failed_read_comes_with_the_call_that_the_answer_needs():
    @hf.source
    async def size(path: str) -> int:
        if path != "/logs/a":
            raise FileNotFoundError(path)
        return 12

    class Size(BaseModel):
        lines: Annotated[int, hf.Observed(size, path=hf.Input("log"))]

    model = ScriptedModel(
        tool_call(size, path="logs/a"), tool_call(size, path="/logs/a"), Size(lines=12)
    )
    outcome = await hf.run(hf.Agent("a", model=model, tools=[size], output=Size), log="/logs/a")
    assert outcome.value == Size(lines=12)
    assert 'first call size with exactly path="/logs/a"' in repr(model.requests[1])
