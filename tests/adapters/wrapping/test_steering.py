"""A framework's time limits, middleware, guardrails and final tools. The model is scripted."""

import asyncio

import agents
import pytest
from agents.extensions.handoff_filters import remove_all_tools
from langchain.agents import middleware
from langchain_core.tools import tool
from pydantic_ai import ModelRetry

import handoffs as hf
from tests.adapters.wrapping.clerks import after_approval, owed
from tests.adapters.wrapping.frameworks import LangChain, OpenAIAgents, PydanticAI
from tests.adapters.wrapping.till import Till
from tests.providers import call
from tests.runtime.effects.world import states, verdict


def with_time_limit(kind, url, function, **options):
    framework = kind(url)
    if kind is PydanticAI:
        return framework.wrap(framework.agent(function, tool_timeout=0.05), **options)
    return framework.worker(agents.function_tool(function, timeout=0.05), **options)


@pytest.mark.parametrize("kind", [PydanticAI, OpenAIAgents])
async def test_a_tools_time_limit_is_its_steps(kind, provider):
    waits = [60, 60, 0]

    async def mail(text: str) -> str:
        """Send a mail."""
        await asyncio.sleep(waits.pop(0))
        return "sent"

    provider.play(call("mail", text="Hi"), "It was not sent.")
    write = await hf.run(with_time_limit(kind, provider.url, mail), "Go.")
    assert (write.status, states(write)) == ("unknown", ["unknown"])
    assert "may or may not" in provider.told()[0]

    provider.play(call("mail", text="Hi"), call("mail", text="Hi"), "Read.")
    assert (await hf.run(with_time_limit(kind, provider.url, mail, reads=[mail]), "Go.")).value


async def test_a_write_that_the_model_never_heard_of_is_not_completed(provider):
    entered, may_end, ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def mail(text: str) -> str:
        """Send a mail."""
        entered.set()
        await may_end.wait()
        ended.set()
        return "sent"

    @middleware.wrap_tool_call
    async def impatient(request, handler):
        work = asyncio.ensure_future(handler(request))
        await entered.wait()
        work.cancel()
        await asyncio.wait([work])
        may_end.set()
        await ended.wait()
        return {"role": "tool", "content": "Gave up.", "tool_call_id": request.tool_call["id"]}

    framework = LangChain(provider.url)
    provider.play(call("mail", text="Hi"), "It was not sent.")
    outcome = await hf.run(framework.wrap(framework.agent(mail, middleware=[impatient])), "Go.")
    assert (verdict(outcome), states(outcome)) == (("partial", "result_unheard"), ["submitted"])


async def test_middleware_retries_a_read_also_on_resume_and_never_a_write(provider, tmp_path):
    till, calls = Till(tmp_path, approval=True), []

    def flaky(order: str) -> str:
        """Look at an order."""
        calls.append(order)
        if len(calls) != 2:
            raise ConnectionResetError("reset")
        return "open"

    framework = LangChain(provider.url)
    retry = middleware.ToolRetryMiddleware(retry_on=(ConnectionError,), initial_delay=0)
    agent = framework.agent(flaky, till.pay, middleware=[retry])
    provider.play(call("flaky", order="a"), call("pay", order="a"), "Paid.")
    outcome = await after_approval(framework.wrap(agent, reads=[flaky]), "Go.")
    assert (outcome.value, calls, provider.told()[0]) == ("Paid.", ["a", "a"], "open")

    provider.play(call("flaky", order="b"), "I do not know.")
    assert (await hf.run(framework.wrap(agent), "Go.")).status == "unknown"
    assert calls == ["a", "a", "b"]


async def test_a_reads_error_that_middleware_lets_through_goes_to_the_model(provider):
    def broken(order: str) -> str:
        """Look at an order."""
        raise RuntimeError("no index")

    framework = LangChain(provider.url)
    passes = middleware.ToolErrorMiddleware(lambda error, request: None)
    provider.play(call("broken", order="a"), "I could not look.")
    agent = framework.agent(broken, middleware=[passes])
    outcome = await hf.run(framework.wrap(agent, reads=[broken]), "Go.")
    assert outcome.status == "failed" and "no index" in provider.told()[0]


@pytest.mark.parametrize(
    "limit",
    [
        middleware.ModelCallLimitMiddleware(run_limit=2),
        middleware.ToolCallLimitMiddleware(run_limit=2, exit_behavior="end"),
    ],
)
async def test_the_words_of_a_call_limit_are_no_answer(provider, limit):
    framework = LangChain(provider.url)
    provider.script(lambda request: call("owed", order=str(request.turn)))
    outcome = await hf.run(framework.wrap(framework.agent(owed, middleware=[limit])), "Go.")
    assert verdict(outcome) == ("failed", "out_of_turns")


@pytest.mark.parametrize("kind", [LangChain, OpenAIAgents])
async def test_the_error_of_a_final_tool_is_no_answer(kind, provider, tmp_path):
    till, framework = Till(tmp_path), kind(provider.url)
    if kind is LangChain:
        agent = framework.agent(owed, tool(till.pay, return_direct=True))
    else:
        stop = agents.StopAtTools(stop_at_tool_names=["pay"])
        agent = framework.agent(owed, till.pay, tool_use_behavior=stop)
    start = call("owed", order="a"), call("pay", ordr="a")

    provider.play(*start, call("pay", order="a"))
    assert (await hf.run(framework.wrap(agent), "Go.")).value == "receipt for a"
    provider.play(*start)
    outcome = await hf.run(framework.wrap(agent, repairs=0), "Go.")
    assert verdict(outcome) == ("rejected", "invalid_output")


async def test_a_tripwire_rejects(provider):
    @agents.output_guardrail
    def no_names(context, agent, output):
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    framework = OpenAIAgents(provider.url)
    provider.play("It was Ann.")
    outcome = await hf.run(framework.wrap(framework.agent(output_guardrails=[no_names])), "Who?")
    assert verdict(outcome) == ("rejected", "guardrail")


async def test_an_agent_with_no_tools_may_take_over_from_one_that_has_some(provider):
    framework = OpenAIAgents(provider.url)
    triage = framework.agent(owed, handoffs=[framework.agent(name="greeter")])
    provider.play(call("transfer_to_greeter"), "Hola.")
    outcome = await hf.run(framework.wrap(triage), "Hola.")
    assert (outcome.value, outcome.inference) == ("Hola.", True)


async def test_a_write_is_not_repeated_by_an_agent_that_was_not_shown_it(provider, tmp_path):
    till, framework = Till(tmp_path), OpenAIAgents(provider.url)
    second = agents.handoff(framework.agent(till.pay, name="b"), input_filter=remove_all_tools)
    provider.play(call("pay", order="a"), call("transfer_to_b"), call("pay", order="a"), "Paid.")
    outcome = await hf.run(framework.wrap(framework.agent(till.pay, handoffs=[second])), "Pay.")
    assert (outcome.status, till.paid) == ("completed", ["a"])


async def test_a_retry_that_corrects_a_timeout_argument_is_no_time_out(provider):
    def book(timeout: int) -> str:
        """Book."""
        if not timeout:
            raise ModelRetry("timeout must be between 1 and 60")
        return "booked"

    provider.play(call("book", timeout=0), call("book", timeout=5), "Booked.")
    assert (await hf.run(PydanticAI(provider.url).worker(book), "Go.")).value == "Booked."
