"""Repairs, handles and the loop guard, for wrapped agents. Only the model is scripted."""

import re
from typing import Annotated

import pytest
from pydantic import BaseModel

import handoffs as hf
from tests.adapters.wrapping.clerks import Debt, after_approval, owed
from tests.adapters.wrapping.frameworks import ADAPTED, Ours
from tests.adapters.wrapping.till import Till
from tests.providers import Ending, call
from tests.runtime.effects.world import verdict

REPORT = "".join(f"Line {number}.\n" for number in range(2000))


@pytest.fixture(params=ADAPTED)
def framework(request, provider):
    return request.param(provider.url)


async def test_a_repair_goes_on_with_the_conversation_and_survives_a_park(
    framework, provider, tmp_path
):
    provider.play(call("owed", order="a"), Debt(amount=7), call("pay", order="a"), Debt(amount=12))
    till = Till(tmp_path, approval=True)
    outcome = await after_approval(framework.worker(owed, till.pay, output=Debt), "Pay.")
    assert (outcome.value, till.paid, len(provider.requests)) == (Debt(amount=12), ["a"], 4)
    assert provider.told()[0] == "12"


@pytest.mark.parametrize("repairs", [0, 2])
async def test_repairs_run_out(framework, provider, repairs):
    provider.script(call("owed", order="a"), Debt(amount=7))
    outcome = await hf.run(framework.worker(owed, output=Debt, repairs=repairs), "Owed?")
    assert (verdict(outcome), len(provider.requests)) == (("rejected", "check_failed"), 2 + repairs)


async def test_an_agent_that_used_no_tool_is_told_to(framework, provider):
    provider.play("Nothing is owed.", call("owed", order="a"), "12")
    assert (await hf.run(framework.worker(owed), "Owed?")).value == "12"
    assert "Call owed now" in provider.requests[1].messages[-1][1]


async def test_a_repair_does_not_make_a_write_again(framework, provider, tmp_path):
    provider.play(call("pay", order="a"), "No.", call("pay", order="a"), "Paid.")
    till = Till(tmp_path)
    outcome = await hf.run(framework.worker(till.pay, checks=[lambda it: it == "Paid."]), "Pay.")
    assert (outcome.value, till.paid) == ("Paid.", ["a"])


async def test_a_nested_agents_lost_report_is_no_result(framework, provider):
    provider.script(call("helper", prompt="Audit."), "It found nothing.")
    provider.script(Ending("empty"), model="helper")
    clerk = framework.worker(framework.delegating_to(framework.agent(name="helper")))
    assert verdict(await hf.run(clerk, "Audit.")) == ("failed", "empty_reply")


def handle_in(request):
    return re.search(r"artifact:\w+", str(request.messages))[0]


async def test_a_long_result_comes_as_a_handle_that_opens_and_can_be_passed_on(
    framework, provider, tmp_path
):
    got = []

    @hf.worker
    async def research() -> str:
        """Write a report."""
        return REPORT

    @hf.worker
    async def file(text: str) -> str:
        """File a text."""
        got.append(text)
        return "filed"

    provider.script(
        call("research"),
        lambda request: call("open_artifact", handle=handle_in(request), search="Line 1999"),
        lambda request: call("file", text=handle_in(request)),
        call("pay", order="a"),
        "Done.",
    )
    clerk = framework.worker(research, file, Till(tmp_path, approval=True).pay)
    outcome = await after_approval(clerk, "Research.")

    assert (outcome.status, got, len(provider.requests)) == ("completed", [REPORT], 5)
    assert len(provider.told()[0]) < 1000 and "Line 1999" in provider.told()[1]
    assert len({tuple(each.tools) for each in provider.requests}) == 1


async def test_an_agent_with_no_workers_is_offered_no_more_tools(framework, provider):
    provider.script(call("owed", order="a"), "12")
    await hf.run(framework.worker(owed), "Owed?")
    assert provider.requests[0].tools == ["owed"]


async def test_going_round_in_circles_is_told_and_then_stopped(framework, provider):
    provider.script(call("owed", order="a"))
    outcome = await hf.run(framework.worker(owed), "Owed?")
    assert (verdict(outcome), len(provider.requests)) == (("failed", "circling"), 9)
    told = ["brought nothing new" in str(each.messages) for each in provider.requests]
    assert told == [False] * 5 + [True] * 4


async def test_polling_is_allowed_with_the_guard_off(framework, provider):
    provider.script(*[call("owed", order="a")] * 10, "Still 12.")
    assert (await hf.run(framework.worker(owed, max_repeats=None), "Owed?")).value == "Still 12."


@pytest.mark.parametrize(
    ("kind", "first"),
    [(Ours, "I cannot find it."), *((each, Debt(amount=12)) for each in [Ours, *ADAPTED])],
)
async def test_a_model_that_read_the_wrong_thing_is_told_what_to_read(kind, provider, first):
    class Owed(BaseModel):
        amount: Annotated[int, hf.Observed(owed, order=hf.Input("order"))]

    first = first if isinstance(first, str) else Owed(amount=first.amount)
    provider.play(call("owed", order="A-71"), first, call("owed", order="A-17"), Owed(amount=12))
    outcome = await hf.run(
        kind(provider.url).worker(owed, output=Owed), "What is owed?", order="A-17"
    )
    assert outcome.value == Owed(amount=12)
    assert 'first call owed with exactly order="A-17"' in provider.requests[2].messages[-1][1]
