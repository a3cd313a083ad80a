"""What every adapter does with tools that nobody has vouched for. Only the model is scripted."""

import functools

import pytest
from pydantic import SecretStr

import handoffs as hf
from tests.adapters.wrapping.clerks import after_approval, approve_all, owed
from tests.adapters.wrapping.frameworks import ADAPTED, Ours
from tests.adapters.wrapping.till import Till
from tests.providers import call
from tests.runtime.effects.world import states, verdict


@pytest.fixture(params=ADAPTED)
def framework(request, provider):
    return request.param(provider.url)


def look_up(order: str) -> int:
    """Look an order up."""
    return 12


async def test_an_undecorated_tool_is_an_effect_and_a_resume_does_not_repeat_it(
    framework, provider, tmp_path
):
    provider.script(call("pay_undecorated", order="a"), call("pay", order="b"), "Paid.")
    till = Till(tmp_path, approval=True)
    outcome = await after_approval(framework.worker(till.pay_undecorated, till.pay), "Pay.")
    assert [each.action for each in outcome.effects] == [
        'pay_undecorated(order="a")',
        'pay(order="b")',
    ]
    assert (outcome.status, till.paid) == ("completed", ["a", "b"])


async def test_an_undecorated_tool_that_raises_may_have_written(framework, provider):
    def send(text: str) -> str:
        """Send it."""
        raise ConnectionError("lost")

    provider.script(call("send", text="hello"), "Sent.")
    outcome = await hf.run(framework.worker(send), "Send.")
    assert (outcome.status, states(outcome)) == ("unknown", ["unknown"])


@pytest.mark.parametrize("named", ["look_up", look_up])
async def test_a_tool_named_in_reads_gives_a_fact(framework, provider, named):
    provider.script(call("look_up", order="a"), "12")
    outcome = await hf.run(framework.worker(look_up, reads=[named]), "Owed?")
    [fact] = outcome.evidence
    assert (fact.source, fact.scope, fact.value) == ("look_up", {"order": "a"}, 12)
    assert not outcome.effects


def test_wrong_use_is_refused_at_once(framework, tmp_path):
    def refund(order: str) -> str:
        """Refund it."""

    agent = framework.agent(refund)
    guarded = hf.effect(refund)  # as when ours is above the framework's decorator
    with pytest.raises(hf.UsageError, match=r"go around its @hf\.effect"):
        framework.wrap(agent)

    @functools.wraps(guarded)
    def logged(order: str) -> str:
        return guarded(order)

    with pytest.raises(hf.UsageError, match="Another decorator wraps refund"):
        framework.worker(logged)
    with pytest.raises(hf.UsageError, match="Take it out of `reads=`"):
        framework.worker(Till(tmp_path).pay, reads=["pay"])
    with pytest.raises(hf.UsageError, match="takes a list"):
        framework.worker(look_up, reads="look_up")
    with pytest.raises(hf.UsageError, match="no `turns`"):
        framework.worker(turns=3)
    with pytest.raises(hf.UsageError, match="not a str"):
        framework.wrap("agent")


def doing_more_than(delegate, log):
    async def helper(prompt: str) -> str:
        """Ask the helper."""
        log.append(prompt)
        return await delegate(prompt)

    return helper


async def test_a_tool_that_runs_an_agent_is_one_effect_unless_it_is_named(
    framework, provider, tmp_path
):
    provider.script(call("helper", prompt="Pay a."), "It is paid.")
    provider.script(call("pay", order="a"), "Paid.", model="helper")
    till = Till(tmp_path, approval=True)
    child = framework.agent(till.pay, name="helper")
    helper = doing_more_than(functools.partial(framework.run, child), [])

    outcome = await hf.run(framework.worker(helper, delegates=[]), "Pay.")
    assert "Name that tool in `delegates=`" in str(outcome.reason)
    assert (outcome.status, till.paid) == ("unknown", [])

    outcome = await after_approval(framework.worker(helper, delegates=["helper"]), "Pay.")
    assert (outcome.status, till.paid) == ("completed", ["a"])


@pytest.mark.parametrize("reads", [[], ["helper"]])
async def test_an_agent_inside_a_read_or_a_write_is_paid_for_once(
    framework, provider, tmp_path, reads
):
    provider.script(call("helper", prompt="Owed?"), call("pay", order="a"), "Paid.")
    provider.script(call("owed", order="a"), "12", model="helper")
    child, log = framework.agent(owed, name="helper"), []
    helper = doing_more_than(functools.partial(framework.run, child), log)
    clerk = framework.worker(helper, Till(tmp_path, approval=True).pay, reads=reads)
    outcome = await after_approval(clerk, "Pay.")
    assert (outcome.status, log) == ("completed", ["Owed?"])
    assert outcome.usage.model_calls == len(provider.requests) == 5


async def test_a_resume_finds_its_replies_although_the_instructions_hold_the_date(
    framework, provider, tmp_path
):
    provider.script(call("pay", order="a"), "Paid.")
    till = Till(tmp_path, approval=True)
    await hf.run(framework.worker(till.pay, instructions="It is Monday."), "Pay.", id="r")
    await approve_all()
    outcome = await hf.run(framework.worker(till.pay, instructions="It is Friday."), "Pay.", id="r")
    assert (outcome.status, till.paid, len(provider.requests)) == ("completed", ["a"], 2)


async def test_a_secret_in_a_result_stays_from_the_model(framework, provider):
    def settings() -> str:
        """The settings."""
        return "password hunter2-hunter2"

    provider.script(call("settings"), "Done.")
    clerk = framework.worker(settings, reads=[settings])
    await hf.run(clerk, "Look.", deps={"password": SecretStr("hunter2-hunter2")})
    assert provider.told()[0].startswith("password <secret")


async def test_the_agent_itself_works_as_before(framework, provider, tmp_path):
    provider.script(call("pay_undecorated", order="a"), "Paid.")
    till = Till(tmp_path)
    agent = framework.agent(till.pay_undecorated)
    assert verdict(await hf.run(framework.wrap(agent), "Pay.")) == ("completed", "ok")
    assert (await framework.run(agent, "Pay."), till.paid) == ("Paid.", ["a", "a"])


async def test_a_wrapped_agent_is_a_tool_of_ours(framework, provider):
    provider.script(call("helper", prompt="Owed?"), "12")
    provider.script(call("owed", order="a"), "12", model="helper")
    helper = framework.wrap(framework.agent(owed, name="helper"))
    outcome = await hf.run(Ours(provider.url).worker(helper), "Owed?")
    assert (outcome.status, len(outcome.evidence)) == ("completed", 1)
