"""The one model call: every kind of agent, on every provider's API, plain and streamed.

The clients are the real ones. The model is scripted, behind a server that enforces each
provider's rules, and a request that breaks one fails its test.
"""

import socket
import threading
from collections import Counter
from typing import Annotated

import pytest
from pydantic import BaseModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import handoffs as hf
from tests.adapters.wrapping.clerks import Debt, after_approval, owed
from tests.adapters.wrapping.frameworks import (
    ADAPTED,
    MODELS,
    LangChain,
    OpenAIAgents,
    Ours,
    PydanticAI,
)
from tests.adapters.wrapping.till import Till
from tests.providers import KEY, Drop, Ending, Error, Slow, Unfinished, call
from tests.runtime.effects.world import verdict
from tests.support import on_disk, records

OWED = call("owed", order="a")


@pytest.fixture(params=[Ours, *ADAPTED])
def kind(request):
    return request.param


@pytest.fixture(params=MODELS)
def framework(request, kind, provider):
    return kind(provider.url, request.param)


@pytest.fixture(params=["plain", "streamed"])
def run(request, provider, monkeypatch):
    """Replies are streamed when someone watches them arrive."""
    monkeypatch.setattr("handoffs.llm.call._stream_failures", Counter())
    is_streamed = request.param == "streamed"

    async def run(worker):
        provider.requests.clear()
        async with hf.Runtime(on_tokens=(lambda _: None) if is_streamed else None) as runtime:
            outcome = await runtime.outcome(await runtime.start(worker, "What is owed?"))
        # Anthropic's client streams a request that may be long, whatever it is told.
        first = provider.requests[0]
        assert first.streamed == is_streamed or (first.streamed and first.api == "anthropic")
        return outcome

    run.is_streamed = is_streamed
    return run


async def test_a_wrong_answer_is_repaired_with_the_same_tools_on_every_turn(
    framework, provider, run
):
    provider.play(OWED, Debt(amount=120), Debt(amount=12))
    outcome = await run(framework.worker(owed, output=Debt))

    assert (outcome.value, outcome.usage.tokens) == (Debt(amount=12), 330)
    assert 'owed(order="a") holds 12' in provider.requests[-1].messages[-1][1]
    assert len({tuple(each.tools) for each in provider.requests}) == 1
    assert len({each.streamed for each in provider.requests}) == 1


async def test_a_request_that_is_refused_for_a_passing_reason_is_made_again_in_place(
    framework, provider, run
):
    clerk = framework.worker(owed)
    passing = [Error("rate_limit", 0.01), Error("overloaded"), Error("server"), Drop()]
    for trouble in [*passing, Error("overloaded", where="stream"), Error("server", where="body")]:
        provider.play(OWED, trouble, "It is 12.")
        outcome = await run(clerk)
        assert (verdict(outcome), outcome.done) == (("completed", "ok"), ("owed",)), trouble
        assert len(provider.requests) == 3, trouble


async def test_a_stream_that_closes_early_is_no_reply(framework, provider, run, tmp_path):
    till = Till(tmp_path)
    pay = call("pay", order="ORD-12345678901234567890")
    provider.play(Unfinished(pay), pay, "Paid.")
    assert (await run(framework.worker(till.pay))).value == "Paid."
    provider.play(Unfinished(), "All of a reply")
    assert (await run(framework.worker())).value == "All of a reply"
    assert till.paid == ["ORD-12345678901234567890"]


async def test_an_answer_of_the_wrong_type_is_repaired(kind, provider, run):
    provider.play(OWED, '{"amount": "a dozen"}', Debt(amount=12))
    outcome = await run(kind(provider.url, "responses").worker(owed, output=Debt))
    assert outcome.value == Debt(amount=12)
    assert "valid integer" in str(provider.requests[-1].messages[-1])


async def test_a_reply_of_one_token_is_whole_if_one_was_asked_for(provider):
    provider.play(Ending("cut_off", "yes"))
    classifier = Ours(provider.url).worker(settings={"max_tokens": 1})
    assert (await hf.run(classifier, "Is it spam?")).value == "yes"


TROUBLES = [
    (Error("quota"), "no_quota", 1),
    (Error("context"), "context_full", 1),
    (Error("key"), "wrong_use", 1),
    (Error("no_model"), "wrong_use", 1),
    (Error("rate_limit", 0.001), "rate_limited", 6),
    (Error("overloaded"), "unavailable", 6),
    (Error("overloaded", where="stream"), "unavailable", 6),
    (Error("rate_limit", where="body"), "rate_limited", 6),
    (Error("context", where="body"), "context_full", 1),
    (Ending("filtered"), "content_filter", 1),
    (Ending("refused"), "content_filter", 1),
    (Ending("cut_off"), "cut_off", 2),
    (Ending("empty"), "empty_reply", 3),
]


def is_dropped(framework, trouble, run):
    """Whether the client throws the trouble away before we see it, and leaves an empty reply."""
    if run.is_streamed or not isinstance(trouble, Error) or trouble.where == "status":
        return False
    reads_no_error = isinstance(framework, LangChain | OpenAIAgents)
    return framework.api == "google" or (framework.api == "anthropic" and reads_no_error)


async def test_each_trouble_has_one_name_and_a_bounded_number_of_tries(framework, provider, run):
    clerk, found = framework.worker(), []
    for trouble, _, _ in TROUBLES:
        provider.script(trouble)
        found.append((trouble, (await run(clerk)).reason.code, len(provider.requests)))
    expected = [
        (each[0], "empty_reply", 3) if is_dropped(framework, each[0], run) else each
        for each in TROUBLES
    ]
    assert [each for each in found if each not in expected] == []


async def test_an_unusable_reply_is_sent_back_and_the_note_stays(framework, provider, run):
    clerk = framework.worker(owed)
    for ending, words in [(Ending("cut_off", OWED), "cut off"), (Ending("empty"), "was empty")]:
        provider.play(ending, OWED, "It is 12.")
        outcome = await run(clerk)
        assert (verdict(outcome), outcome.done) == (("completed", "ok"), ("owed",)), ending
        assert [words in str(each.messages) for each in provider.requests] == [False, True, True]


async def test_a_malformed_call_is_not_dropped(framework, provider, run):
    provider.play(Ending("malformed", OWED), OWED, "It is 12.")
    outcome = await run(framework.worker(owed))
    assert (outcome.value, outcome.done, len(provider.requests)) == ("It is 12.", ("owed",), 3)


@pytest.mark.parametrize("kind", [Ours, PydanticAI, LangChain])
async def test_a_paused_reply_is_continued(kind, provider, run):
    provider.play(OWED, Ending("paused", "Let me see. "), "It is 12.")
    outcome = await run(kind(provider.url, "anthropic").worker(owed))
    assert outcome.value.endswith("It is 12.") and len(provider.requests) == 3


@pytest.mark.parametrize("id", ["same", ""])
async def test_calls_that_share_an_id_are_all_made(framework, provider, run, tmp_path, id):
    calls = [call("pay", order=order)._replace(id=id) for order in "abc"]
    provider.play(calls[:2], calls[2], "Paid.")
    till = Till(tmp_path)
    assert (await run(framework.worker(till.pay))).status == "completed"
    assert sorted(till.paid) == ["a", "b", "c"] and len(provider.told()) == 3


async def test_a_resume_replays_the_tries_and_the_signed_reasoning(framework, provider, tmp_path):
    provider.thinks = True
    provider.play(Error("overloaded"), Ending("empty"), call("pay", order="a"), "Paid.")
    till = Till(tmp_path, approval=True)
    outcome = await after_approval(framework.worker(till.pay), "Pay.")
    assert (outcome.value, till.paid, outcome.usage.model_calls) == ("Paid.", ["a"], 4)
    assert "was empty" in str(provider.requests[-1].messages)


async def test_each_try_is_recorded_and_the_key_is_not(framework, provider, ledger):
    provider.script(500)
    outcome = await hf.run(framework.worker(), "Hello.")
    assert (verdict(outcome), outcome.usage.tokens) == (("failed", "unavailable"), 0)
    assert "Not now" in outcome.reason.message and KEY.encode() not in on_disk(ledger)
    assert len(records(ledger, "reserved")) == len(provider.requests) == 6


async def test_a_long_wait_is_left_to_the_caller(framework, provider):
    provider.script(Error("rate_limit", 700))
    outcome = await hf.run(framework.worker(), "Hello.")
    assert (verdict(outcome), outcome.reason.retry_after) == (("failed", "rate_limited"), 700)
    assert len(provider.requests) == 1


async def test_a_server_that_is_down_is_unavailable_and_costs_nothing(kind, quick_retries):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        clerk = kind(f"http://127.0.0.1:{deaf.getsockname()[1]}").worker()
        outcome = await hf.run(clerk, "Go.")
    assert (verdict(outcome), outcome.usage.tokens) == (("failed", "unavailable"), 0)


async def test_the_time_limit_ends_a_request(framework, provider):
    provider.script(Slow("Hello.", threading.Event()))
    limit = {"request_timeout": 0.3}
    clerk = framework.worker(**({"settings": limit} if isinstance(framework, Ours) else limit))
    outcome = await hf.run(clerk, "Hello.")
    assert (verdict(outcome), outcome.usage.model_calls) == (("unknown", "timeout"), 1)


async def test_tokens_are_seen_before_the_reply_has_ended(framework, provider):
    provider.script(Slow("A long and slow reply, in many pieces.", go_on := threading.Event()))
    seen = []

    def on_tokens(progress):
        seen.append(progress)
        if progress.tokens:
            go_on.set()

    async with hf.Runtime(on_tokens=on_tokens) as runtime:
        outcome = await runtime.outcome(await runtime.start(framework.worker(), "Hello."))
    assert outcome.status == "completed"
    assert (seen[-1].agent, seen[-1].tokens, seen[-1].is_last) == ("clerk", 10, True)


async def test_a_server_that_cannot_stream_is_soon_not_asked_to(kind, provider, monkeypatch):
    monkeypatch.setattr("handoffs.llm.call._stream_failures", Counter())
    provider.script(
        *[lambda it, then=then: 400 if it.streamed else then for then in (OWED, OWED, "12")]
    )
    async with hf.Runtime(on_tokens=lambda _: None) as runtime:
        run = await runtime.start(kind(provider.url).worker(owed), "Owed?")
        assert (await runtime.outcome(run)).value == "12"
    assert [each.streamed for each in provider.requests] == [True, False, True, False, False]


async def test_a_budget_with_room_changes_no_request(framework, provider):
    provider.script(OWED, "It is 12.")
    for budget in (None, hf.Budget(usd=50), hf.Budget(tokens=1_000_000)):
        assert (await hf.run(framework.worker(owed, budget=budget), "Owed?")).status == "completed"
    assert provider.requests[0].body == provider.requests[2].body == provider.requests[4].body


async def test_a_tight_budget_finds_the_models_own_limit(kind, provider, monkeypatch):
    monkeypatch.setattr("handoffs.llm.call._longest_replies", {})
    provider.script(OWED, "It is 12.")
    clerk = kind(provider.url, "chat", "gpt-4-turbo").worker(owed, budget=hf.Budget(tokens=50_000))
    assert (await hf.run(clerk, "Owed?")).status == "completed"
    assert [each.max_tokens for each in provider.requests][-2:] == [None, None]
    provider.requests.clear()  # the first may have been refused


async def test_a_tight_budget_leaves_room_for_thinking_and_then_for_a_longer_reply(provider):
    provider.play(Ending("cut_off"), "Done.")
    clerk = Ours(provider.url, "anthropic").worker(
        settings={"thinking": "high"}, budget=hf.Budget(tokens=60_000)
    )
    assert (await hf.run(clerk, "Think.")).status == "completed"
    first, second = (each.max_tokens for each in provider.requests)
    assert first == 16_384 + 8192 < second < 60_000 - first


async def test_twenty_turns_on_anthropic_cost_a_quarter_of_their_input(kind, provider):
    @hf.source
    def page(number: int) -> str:
        """Read a page."""
        return f"Page {number}. " + "Words and more words. " * 200

    provider.counts_tokens = True
    provider.play(*[call("page", number=n) for n in range(19)], "Read.")
    outcome = await hf.run(kind(provider.url, "anthropic").worker(page), "Read them.")
    assert outcome.status == "completed" and outcome.usage.cached_tokens > 0
    print(f"{outcome.usage.input_tokens / provider.billed_input:.2f} times less")
    assert provider.billed_input * 4 <= outcome.usage.input_tokens


async def test_a_server_that_lets_a_forced_call_be_words_gets_the_answers_schema(provider):
    class Total(BaseModel):
        cents: Annotated[int, hf.Recomputed(lambda total: 25)]

    @hf.source
    def balance() -> int:
        """Read the balance."""
        return 25

    provider.play(call("balance"), "It is 25.", "Twenty-five.", '{"cents": 2}', '{"cents": 25}')
    model = OpenAIChatModel("local", provider=OpenAIProvider(f"{provider.url}/v1", KEY))
    agent = hf.Agent("clerk", model=model, tools=[balance], output=Total, repairs=1)

    assert (await hf.run(agent, "What is owed?")).value == Total(cents=25)
    formats = [each.body.get("response_format", {}).get("type") for each in provider.requests]
    assert formats == [None, None, None, "json_schema", "json_schema"]
