"""Tokens and money. The model is scripted, and uses all that each request allows it."""

import asyncio
import inspect

import pytest
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.usage import RequestUsage

import handoffs as hf
from handoffs.testing import JumpClock, ScriptedModel
from tests.support import forever, handed_off, until


class Greedy(ScriptedModel):
    """It bills a token for each byte of the prompt, and every output token that it may."""

    def __init__(self, bill, name="gpt-4o", provider="openai"):
        super().__init__(name=name)
        self.bill, self.provider_id = bill, provider

    @property
    def system(self):
        return self.provider_id

    async def request(self, messages, settings, parameters):
        prompt = messages[0].parts[0].content
        usage = RequestUsage(
            input_tokens=len(prompt.encode()), output_tokens=settings["max_tokens"]
        )
        reply = ModelResponse(
            [TextPart("ok")], usage=usage, model_name=self.model_name, provider_name=self.system
        )
        await self.bill(reply)
        return reply


async def hundred_agents(model, limits, id="r"):
    agent = hf.Agent("writer", model=model, settings={"max_tokens": 500})

    @hf.flow(budget=hf.Budget(**limits))
    async def crowd():
        tasks = [f"Écris la page {n}. " * 20 for n in range(100)]
        return [each.reason.code for each in await hf.fan_out(agent, tasks, limit=100)]

    return await hf.run(crowd, id=id)


def total(replies, name):
    if name == "tokens":
        return sum(each.usage.total_tokens for each in replies)
    return float(sum(each.cost().total_price for each in replies))


@pytest.mark.parametrize(("name", "limit"), [("tokens", 30_000), ("usd", 0.2)])
async def test_a_hundred_parallel_agents_never_overshoot(name, limit):
    replies = []

    async def bill(reply):
        replies.append(reply)
        await asyncio.sleep(0.001)

    outcome = await hundred_agents(Greedy(bill), {name: limit})
    assert set(outcome.value) == {"ok", "over_budget"}
    assert 0.95 * limit < total(replies, name) <= limit
    assert getattr(outcome.usage, name) == pytest.approx(total(replies, name))


KILLED = f"""
import asyncio, sys
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.usage import RequestUsage
import handoffs as hf
from handoffs.testing import ScriptedModel

{inspect.getsource(Greedy)}
{inspect.getsource(hundred_agents)}
calls = 0

async def bill(reply):
    global calls
    with open("bill", "a") as file:
        print(reply.usage.total_tokens, reply.cost().total_price, file=file)
    calls += 1
    await asyncio.sleep(600 if sys.argv[3] == "hang" and calls > 5 else 0.001)

print(asyncio.run(hundred_agents(Greedy(bill), {{sys.argv[1]: float(sys.argv[2])}})).status)
"""


@pytest.mark.parametrize(("name", "limit", "column"), [("tokens", 30_000, 0), ("usd", 0.2, 1)])
async def test_calls_that_a_kill_cut_off_stay_charged(programs, name, limit, column):
    first = programs.start(KILLED, name, limit, "hang")
    await until(lambda: len(programs.lines("bill")) >= 20)
    first.kill()
    first.wait()
    assert programs.run(KILLED, name, limit, "finish") == "completed"
    assert limit / 2 < sum(float(line.split()[column]) for line in programs.lines("bill")) <= limit


async def test_calls_wait_for_unused_reservations_and_are_not_refused():
    agent = hf.Agent("brief", model=ScriptedModel("ok", by_turn=True))

    @hf.flow(budget=hf.Budget(tokens=10_000))
    async def crowd():
        return {each.status for each in await hf.fan_out(agent, map(str, range(50)), limit=50)}

    assert (await hf.run(crowd)).value == {"completed"}


async def test_without_a_budget_a_reply_is_not_limited():
    model = ScriptedModel("ok")
    await hf.run(hf.Agent("free", model=model), "Go.")
    assert "max_tokens" not in model.requests[0].settings


async def test_a_money_limit_on_an_unpriced_model_is_refused_before_any_call():
    model, budget = ScriptedModel("ok"), hf.Budget(usd=1)
    outcome = await hf.run(hf.Agent("local", model=model, budget=budget), "Go.")
    assert (outcome.status, outcome.reason.code, model.requests) == ("failed", "no_price", [])
    outcome = await hf.run(hf.Agent("local", model=model, budget=budget, price=(2, 10)), "Go.")
    assert outcome.usage.usd == pytest.approx((2 * 1 + 10 * 1) / 1e6)


async def test_cached_tokens_are_priced_as_cached():
    def reply(cached):
        usage = RequestUsage(input_tokens=100_000, cache_read_tokens=cached, output_tokens=10)
        return ModelResponse(
            [TextPart("ok")], usage=usage, model_name="gpt-4o", provider_name="openai"
        )

    agent = hf.Agent("reader", model=ScriptedModel(reply(0), reply(100_000)))
    cold, warm = [(await hf.run(agent, "Go.")).usage for _ in range(2)]
    assert (cold.usd, warm.usd, warm.cached_tokens) == (0.2501, 0.1251, 100_000)


async def test_a_call_with_no_answer_stays_charged_and_a_refused_one_does_not():
    clock = JumpClock()

    async def hang(messages):
        clock.jump(60)
        await forever()

    def agent(entry):
        return hf.Agent("a", model=ScriptedModel(entry), timeout=60, settings={"max_tokens": 700})

    silent = await handed_off(agent(hang), "Go.", clock=clock)
    refused = await handed_off(agent(ModelHTTPError(400, "scripted")), "Go.")
    assert (silent.status, silent.usage.output_tokens) == ("unknown", 700)
    assert (refused.status, refused.usage.tokens, refused.usage.model_calls) == ("failed", 0, 1)


async def test_a_providers_429_pauses_every_agent_that_uses_it():
    limited = ModelHTTPError(429, "scripted", headers={"retry-after": "900"})
    model = ScriptedModel(limited, "never asked for")

    @hf.flow
    async def two():
        agents = hf.Agent("one", model=model), hf.Agent("two", model=model)
        return [(await hf.handoff(agent, "Go.")).reason.code for agent in agents]

    assert ((await hf.run(two)).value, len(model.requests)) == (["rate_limited"] * 2, 1)


async def test_an_agents_gate_bounds_its_model_calls():
    inside, peak = 0, 0

    async def slow(messages):
        nonlocal inside, peak
        inside += 1
        peak = max(peak, inside)
        await asyncio.sleep(0.02)
        inside -= 1
        return "ok"

    agent = hf.Agent("a", model=ScriptedModel(slow, by_turn=True), gate=hf.Gate(capacity=2))

    @hf.flow
    async def crowd():
        return {each.status for each in await hf.fan_out(agent, list("abcdef"))}

    assert ((await hf.run(crowd)).value, peak) == ({"completed"}, 2)
