"""What is particular to Pydantic AI. Only the model is scripted."""

import pydantic_ai
import pytest
from pydantic_ai import Agent, ModelRetry, RunContext, Tool
from pydantic_ai.capabilities import ModelFallback, NativeTool
from pydantic_ai.models.test import TestModel
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.toolsets import ExternalToolset, FunctionToolset

import handoffs as hf
from handoffs.adapters.pydantic_ai import wrap
from handoffs.testing import ScriptedModel, tool_call
from tests.adapters.wrapping.clerks import after_approval, owed
from tests.adapters.wrapping.frameworks import PydanticAI
from tests.adapters.wrapping.till import Till
from tests.providers import call
from tests.runtime.effects.world import verdict


async def test_the_runs_deps_are_the_agents():
    agent = Agent(model := ScriptedModel([tool_call("shop"), tool_call("town")], "Done."))

    @agent.tool
    @hf.source(context="ctx")
    def shop(ctx: RunContext[dict]) -> str:
        return ctx.deps["shop"]

    @agent.tool
    async def town(ctx: RunContext[dict]) -> str:
        return ctx.deps["town"]

    await hf.run(wrap(agent, reads=[town]), "Where?", deps={"shop": "Ada's", "town": "Ely"})
    assert model.requests[-1].told == ["Ada's", "Ely"]
    assert not pydantic_ai.BANNER_ENABLED


def test_a_context_that_would_be_recorded_is_refused():
    @hf.source
    def shop(ctx: RunContext[None]) -> str: ...

    with pytest.raises(hf.UsageError, match=r"context=\['ctx'\]"):
        wrap(Agent(ScriptedModel(), tools=[shop]))


async def test_a_toolset_that_is_made_for_each_run_and_renamed(tmp_path):
    till = Till(tmp_path, approval=True)
    model = ScriptedModel(tool_call("bank_pay", order="a"), "Paid.")
    agent = Agent(model, toolsets=[lambda ctx: FunctionToolset([till.pay]).prefixed("bank")])
    outcome = await after_approval(wrap(agent), "Pay.")
    assert (outcome.done, till.paid) == (("pay",), ["a"])


async def test_a_toolset_with_no_functions_gives_effects():
    class Remote(ExternalToolset):
        async def get_tools(self, ctx):
            tools = await super().get_tools(ctx)
            tools["send"].tool_def.kind = "function"
            return tools

        async def call_tool(self, name, tool_args, ctx, tool):
            return "sent"

    toolset = Remote([pydantic_ai.ToolDefinition(name="send")])
    agent = Agent(ScriptedModel(tool_call("send", to="Ada"), "Sent."), toolsets=[toolset])
    assert (await hf.run(wrap(agent), "Send.")).effects[0].action == 'send(to="Ada")'


async def test_searching_for_a_tool_is_no_write():
    script = tool_call("search_tools", queries=["owed"]), tool_call(owed, order="a"), "12"
    agent = Agent(ScriptedModel(*script), tools=[Tool(owed, defer_loading=True)])
    outcome = await hf.run(wrap(agent), "Owed?")
    assert (outcome.done, outcome.effects) == (("owed",), ())


async def test_model_retry_in_a_read_is_an_answer():
    def find(name: str) -> str:
        raise ModelRetry("No such customer.")

    model = ScriptedModel(tool_call("find", name="Bo"), "There is none.")
    assert (await hf.run(wrap(Agent(model, tools=[find]), reads=[find]), "Who?")).value
    assert "No such customer" in model.requests[-1].told[0]


async def test_a_hosted_tool_is_named():
    agent = Agent(ScriptedModel("It rains."), capabilities=[NativeTool(WebSearchTool())])
    [note] = (await hf.run(wrap(agent), "Weather?")).notes
    assert "The provider runs the tool web_search" in note


async def test_the_agents_own_fallback_is_followed_again_on_resume(provider, tmp_path):
    provider.script(503)
    provider.script(call("pay", order="a"), "Paid.", model="spare")
    framework, till = PydanticAI(provider.url), Till(tmp_path, approval=True)
    agent = framework.agent(till.pay, capabilities=[ModelFallback(framework.model("spare"))])
    assert (await after_approval(wrap(agent), "Pay.")).value == "Paid."
    assert [each.model for each in provider.requests] == (["clerk"] * 6 + ["spare"]) * 2


async def test_a_nested_agent_that_streams_is_recorded():
    child = Agent(TestModel(custom_output_text="Dear customer,"))

    async def draft() -> str:
        async with child.run_stream("Draft.") as stream:
            return await stream.get_output()

    parent = Agent(model := ScriptedModel(tool_call("draft"), "Done."), tools=[draft])
    outcome = await hf.run(wrap(parent, delegates=[draft]), "Write.")
    assert (model.requests[-1].told, outcome.usage.model_calls) == (["Dear customer,"], 3)


async def test_an_answer_of_the_wrong_type_is_rejected():
    agent = Agent(ScriptedModel("many", "lots"), output_type=int)
    assert verdict(await hf.run(wrap(agent), "How many?")) == ("rejected", "invalid_output")
