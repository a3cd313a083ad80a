"""What `hf.Agent` and every wrapped agent promise. Only the model is scripted."""

import asyncio
import itertools
import signal

import pytest

import handoffs as hf
from tests.adapters.wrapping.clerks import Debt, approve_all, owed
from tests.adapters.wrapping.frameworks import ADAPTED, Ours
from tests.adapters.wrapping.till import Till
from tests.providers import Ending, call
from tests.runtime.effects.world import decide, states, verdict
from tests.support import forever

pytestmark = pytest.mark.timeout(120)


@pytest.fixture(params=[Ours, *ADAPTED])
def framework(request, provider):
    return request.param(provider.url)


DIES_AFTER_THE_WRITE = """
import sys
sys.path.insert(0, sys.argv[1])
import handoffs as hf
from tests.adapters.wrapping import frameworks
from tests.adapters.wrapping.till import Till

framework = getattr(frameworks, sys.argv[2])(sys.argv[3])
clerk = framework.worker(Till(".", dies=True, approval=True).pay)
assert ("pydantic_ai" in sys.modules) == isinstance(framework, frameworks.PydanticAI)
hf.run_sync(clerk, "Pay.", id="r")
"""


async def test_an_approval_a_restart_and_kill_9_after_the_write_give_one_write(
    framework, provider, programs, tmp_path, pytestconfig
):
    wordings = (call("pay", order=f"wording {each}") for each in itertools.count())
    provider.script(lambda request: next(wordings), "Paid.")
    till = Till(tmp_path, approval=True)
    assert (await hf.run(framework.worker(till.pay), "Pay.", id="r")).status == "input_required"
    await decide("approve")

    arguments = pytestconfig.rootpath, type(framework).__name__, provider.url
    process = programs.start(DIES_AFTER_THE_WRITE, *arguments)
    _, errors = process.communicate()
    assert process.returncode == -signal.SIGKILL, errors

    outcome = await hf.run(framework.worker(till.pay), "Pay.", id="r")
    assert (outcome.value, states(outcome), till.paid) == ("Paid.", ["confirmed"], ["wording 0"])
    assert provider.told() == ["receipt for wording 0"]
    assert outcome.usage.model_calls == len(provider.requests) == 2


@pytest.mark.parametrize("tool", ["pay", "pay_blocking"])
async def test_parallel_calls_park_and_each_resumes_as_itself(framework, provider, tmp_path, tool):
    orders = "abcdefghij"  # more than a small machine's pool has threads
    provider.script([call(tool, order=order) for order in orders], "Paid.")
    till = Till(tmp_path, approval=True)
    clerk = framework.worker(getattr(till, tool))
    assert (await hf.run(clerk, "Pay.", id="r")).status == "input_required"
    assert await approve_all() == len(orders)
    assert (await hf.run(clerk, "Pay.", id="r")).status == "completed"
    assert provider.told() == [f"receipt for {order}" for order in orders]
    assert (sorted(till.paid), len(provider.requests)) == (list(orders), 2)


async def test_a_denial_reaches_the_model(framework, provider, tmp_path):
    provider.script(call("pay", order="a"), "All paid.")
    till = Till(tmp_path, approval=True)
    clerk = framework.worker(till.pay)
    await hf.run(clerk, "Pay.", id="r")
    await decide("deny", "over the limit", by="ops")
    outcome = await hf.run(clerk, "Pay.", id="r")
    [told] = provider.told()
    assert told.startswith("Status: rejected. ops denied") and "over the limit" in told
    assert told.endswith("Say that it was denied.")
    assert (verdict(outcome), till.paid) == (("rejected", "denied"), [])


async def test_a_repeated_write_is_not_made_again(framework, provider, tmp_path):
    provider.script(call("pay", order="a"), call("pay", order="a"), "Paid.")
    till = Till(tmp_path)
    outcome = await hf.run(framework.worker(till.pay), "Pay.")
    assert provider.told()[1].startswith("Not done again")
    assert (outcome.status, till.paid) == ("completed", ["a"])


async def test_an_answer_with_no_tool_call_is_rejected(framework, provider):
    provider.script("Nothing is owed.")
    assert verdict(await hf.run(framework.worker(owed), "Owed?")) == ("rejected", "no_evidence")


async def test_an_agent_with_no_tools_only_drafts(framework, provider):
    provider.script("Dear customer,")
    outcome = await hf.run(framework.worker(), "Write to them.", order="a")
    assert (outcome.value, outcome.inference) == ("Dear customer,", True)
    assert provider.requests[0].messages == [("user", 'Write to them.\n\norder: "a"')]


@pytest.mark.parametrize(("said", "status"), [(12, "completed"), (120, "rejected")])
async def test_a_typed_answer_must_be_in_a_fact(framework, provider, said, status):
    provider.script(call("owed", order="a"), Debt(amount=said))
    outcome = await hf.run(framework.worker(owed, output=Debt), "Owed?")
    assert (outcome.status, len(outcome.checks)) == (status, 1)
    assert status == "rejected" or outcome.value == Debt(amount=12)


async def test_a_failed_read_lowers_a_confident_answer(framework, provider):
    @hf.source
    def balance() -> int:
        """The balance."""
        raise ConnectionError("the bank is down")

    provider.script(call("balance"), "It is 5.")
    outcome = await hf.run(framework.worker(balance), "Balance?")
    assert verdict(outcome) == ("failed", "unavailable")
    assert "the bank is down" in provider.told()[0] and "Do not guess" in provider.told()[0]


async def test_wrong_arguments_are_no_write(framework, provider, tmp_path):
    provider.script(call("pay", order=[]), call("pay", order="a"), "Paid.")
    outcome = await hf.run(framework.worker(Till(tmp_path).pay), "Pay.")
    assert (outcome.status, len(outcome.effects)) == ("completed", 1)


async def test_running_out_of_turns_is_failed(framework, provider):
    provider.script(lambda request: call("owed", order=str(len(request.messages))))
    outcome = await hf.run(framework.worker(owed, max_turns=3), "Owed?")
    assert (verdict(outcome), len(provider.requests)) == (("failed", "out_of_turns"), 3)


async def test_a_nested_agents_write_is_guarded_and_its_calls_are_paid(
    framework, provider, tmp_path
):
    provider.script(call("helper", prompt="Pay a."), "It is paid.")
    provider.script(call("pay", order="a"), "Paid.", model="helper")
    till = Till(tmp_path, approval=True)
    clerk = framework.worker(framework.delegating_to(framework.agent(till.pay, name="helper")))
    assert ((await hf.run(clerk, "Pay.", id="r")).status, till.paid) == ("input_required", [])
    await decide("approve")
    outcome = await hf.run(clerk, "Pay.", id="r")
    assert (outcome.value, len(outcome.effects), till.paid) == ("It is paid.", 1, ["a"])
    assert (outcome.usage.tokens, len(provider.requests)) == (440, 4)


async def test_the_budget_holds(framework, provider):
    provider.script(lambda request: call("owed", order=str(len(request.messages))))
    clerk = framework.worker(owed, budget=hf.Budget(tokens=2500), max_turns=99, price=(1, 2))
    outcome = await hf.run(clerk, "Owed?")
    assert verdict(outcome) == ("failed", "over_budget")
    assert 1500 < outcome.usage.tokens == 110 * len(provider.requests) <= 2500
    assert outcome.usage.usd == pytest.approx(len(provider.requests) * 120 / 1e6)
    for spent, request in enumerate(provider.requests):
        assert 110 * spent + 100 + request.max_tokens <= 2500


async def test_a_money_limit_needs_a_price(framework, provider):
    outcome = await hf.run(framework.worker(budget=hf.Budget(usd=1)), "Hello.")
    assert (verdict(outcome), provider.requests) == (("failed", "no_price"), [])


async def test_a_reply_that_the_budget_cut_off_does_not_complete(framework, provider):
    provider.script(Ending("cut_off"))
    outcome = await hf.run(framework.worker(budget=hf.Budget(tokens=2000)), "Hello.")
    assert verdict(outcome) == ("failed", "cut_off")


async def test_a_cancel_stops_the_tool_and_the_agent(framework, provider):
    entered, left = asyncio.Event(), asyncio.Event()

    @hf.source
    async def slow() -> int:
        """Wait."""
        entered.set()
        try:
            await forever()
        finally:
            left.set()

    provider.script(call("slow"), "Done.")
    async with hf.Runtime() as runtime:
        await runtime.start(framework.worker(slow), "Wait.", id="r")
        await entered.wait()
        await runtime.cancel("r")
        assert (await runtime.outcome("r")).status == "canceled"
        await left.wait()
    assert len(provider.requests) == 1
