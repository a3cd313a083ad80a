"""`hf.Agent` with the real clients of OpenAI, Anthropic and Google. The model is scripted."""

import pytest
from pydantic import BaseModel
from pydantic_ai.models.fallback import FallbackModel

import handoffs as hf
from tests.adapters.wrapping.frameworks import MODELS, Ours
from tests.agents.rates import counts
from tests.providers import KEY, Ending, Error, call
from tests.support import across_a_park


@pytest.fixture(params=MODELS)
def ours(request, provider):
    return Ours(provider.url, request.param)


async def test_a_conversation_with_tools_a_person_and_a_forced_answer(ours, provider):
    provider.play(
        call("counts", service="pay", window="before"),
        call("report_problem", kind="needs_person", detail="Errors?"),
        "There were ten.",
        call("final_answer", answer=10),
    )
    agent = ours.worker(counts, instructions="Be exact.", output=int)
    outcome = await across_a_park(agent, "How many?")

    assert (outcome.value, outcome.usage.tokens, len(provider.requests)) == (10, 440, 4)
    assert outcome.usage.usd > 0
    assert provider.requests[-1].system == "Be exact."
    assert "requests" in provider.told()[0] and "answered: yes" in provider.told()[1]


@pytest.mark.parametrize("model", ["claude-haiku-4-5", "claude-sonnet-5-6"])
async def test_signed_reasoning_stays_valid_through_every_kind_of_turn(provider, model):
    provider.thinks = True
    read = call("counts", service="pay", window="before")
    answers = "Ten.", call("final_answer", answer=9), call("final_answer", answer=10)
    provider.play(Ending("cut_off"), read, *answers)
    agent = Ours(provider.url, "anthropic", model).worker(
        counts, output=int, checks=[lambda n: n == 10], settings={"thinking": "low"}
    )
    assert (await hf.run(agent, "How many?")).value == 10
    assert len({str(each.body["tools"]) for each in provider.requests}) == 1


async def test_a_dict_in_the_answer_is_never_left_to_constrained_decoding(ours, provider):
    class Words(BaseModel):
        counts: dict[str, int]

    provider.play(Words(counts={"a": 2}))
    assert (await hf.run(ours.worker(output=Words), "Count.")).value.counts == {"a": 2}
    [request] = provider.requests
    assert request.tools == ["final_answer"] and "'strict': True" not in str(request.body)


async def test_a_longer_time_limit_reaches_the_client(provider):
    provider.play("Hello.")
    await hf.run(Ours(provider.url, "chat").worker(settings={"request_timeout": 1800}), "Go.")
    assert float(provider.requests[0].headers["x-stainless-read-timeout"]) == 1800


async def test_when_every_fallback_fails_the_reason_keeps_each_cause(provider):
    provider.play(Error("rate_limit", 700), 500)
    model = FallbackModel(*(Ours(provider.url, api).model("") for api in ("chat", "anthropic")))
    outcome = await hf.run(hf.Agent("writer", model=model), "Go.")

    assert [reason.code for reason in outcome.reason.causes] == ["rate_limited", "unavailable"]
    assert (outcome.reason.retry_after, len(provider.requests)) == (700, 2)
    assert KEY not in outcome.reason.message


def test_a_model_object_works_on_one_event_loop_after_another(ours, provider):
    provider.play("one", "two")
    agent = ours.worker()
    assert [hf.run_sync(agent, "Go.").value for _ in range(2)] == ["one", "two"]


def test_a_named_model_works_on_one_event_loop_after_another(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    provider.play(*"abc")
    agent = hf.Agent("writer", model=f"openai-chat:{MODELS['chat']}")
    assert [hf.run_sync(agent, "Go.").value for _ in range(3)] == ["a", "b", "c"]


async def test_a_missing_key_is_one_message_and_no_request(provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    outcome = await hf.run(hf.Agent("writer", model="anthropic:claude-haiku-4-5"), "Go.")

    assert (outcome.status, outcome.reason.code, provider.requests) == ("failed", "wrong_use", [])
    assert outcome.reason.message.endswith("Set the `ANTHROPIC_API_KEY` environment variable.")
