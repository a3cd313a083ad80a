"""What is particular to the OpenAI Agents SDK. Only the model is scripted."""

import agents
import pytest
from agents import FunctionTool, RunContextWrapper, Runner, function_tool, tracing
from agents.testing import ScriptedModel, assistant_message

import handoffs as hf
from handoffs.adapters.openai_agents import wrap
from tests.adapters.wrapping.clerks import Debt, after_approval, owed
from tests.adapters.wrapping.frameworks import OpenAIAgents
from tests.adapters.wrapping.till import Till
from tests.providers import call
from tests.runtime.effects.world import verdict


@pytest.fixture
def framework(provider):
    return OpenAIAgents(provider.url)


async def test_the_runs_deps_are_the_context(framework, provider):
    @hf.source(context="ctx")
    def shop(ctx: RunContextWrapper[dict], floor: int) -> str:
        return f"{ctx.context['shop']}, floor {floor}"

    provider.script(call("shop", floor=2), "Done.")
    await hf.run(framework.worker(shop, deps=lambda deps: {"shop": deps}), "Where?", deps="Ada's")
    assert provider.told() == ["Ada's, floor 2"]


@pytest.mark.parametrize("way", ["as_tool", "streamed", "run_sync"])
async def test_a_nested_agents_write_waits_for_approval(framework, provider, tmp_path, way):
    provider.script(call("helper", input="Pay a."), "It is paid.")
    provider.script(call("pay", order="a"), "Paid.", model="helper")
    till = Till(tmp_path, approval=True)
    child = framework.agent(till.pay, name="helper")

    def helper(input: str) -> str:
        return Runner.run_sync(child, input).final_output

    on_stream = (lambda event: None) if way == "streamed" else None
    tool = helper if way == "run_sync" else child.as_tool("helper", "Help.", on_stream=on_stream)
    outcome = await after_approval(framework.worker(tool), "Pay.")
    assert (outcome.status, till.paid, provider.told()) == ("completed", ["a"], ["Paid."])
    assert outcome.usage.model_calls == len(provider.requests) == 4


async def test_the_agent_that_takes_over_is_guarded_and_its_type_is_checked(framework, provider):
    provider.script(call("transfer_to_expert"))
    provider.script(None, call("owed", order="a"), Debt(amount=13), model="expert")
    expert = framework.agent(owed, name="expert", output=Debt)
    outcome = await hf.run(wrap(framework.agent(handoffs=[expert])), "Owed?")
    assert (verdict(outcome), outcome.done) == (("rejected", "check_failed"), ("owed",))


async def test_a_tool_of_raw_json_is_an_effect(framework, provider):
    async def invoke(context, text):
        return "sent"

    schema = {"type": "object", "properties": {"to": {"type": "string"}}}
    provider.script(call("send", to="Ada"), "Sent.")
    outcome = await hf.run(framework.worker(FunctionTool("send", "Send.", schema, invoke)), "Send.")
    assert outcome.effects[0].action == 'send(to="Ada")'


async def test_a_hosted_tool_is_named_and_a_local_shell_is_refused(framework):
    model = ScriptedModel([[assistant_message("It rains.")]])
    agent = agents.Agent("clerk", model=model, tools=[agents.WebSearchTool()])
    [note] = (await hf.run(wrap(agent), "Weather?")).notes
    assert "The provider runs the tool web_search" in note
    with pytest.raises(hf.UsageError, match="ShellTool cannot be guarded"):
        framework.worker(agents.ShellTool(executor=lambda request: ""))
    with pytest.raises(hf.UsageError, match="plain function"):
        hf.effect(function_tool(owed))


async def test_nothing_is_traced_unless_the_user_set_tracing_up(framework, provider, monkeypatch):
    traced = []
    processor = tracing.processors.default_processor()
    monkeypatch.setattr(processor, "on_trace_start", traced.append)
    monkeypatch.setattr(processor, "on_span_end", traced.append)
    provider.script(call("helper", prompt="Hello."), "Done.")
    provider.script("Hello.", model="helper")
    clerk = framework.worker(framework.delegating_to(framework.agent(name="helper")))
    assert ((await hf.run(clerk, "Hello.")).value, traced) == ("Done.", [])
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "0")
    await hf.run(clerk, "Hello.")
    assert traced
