"""The models are scripted."""

import pytest

import handoffs as hf
from handoffs.evaluation.trials import Purse
from handoffs.testing import ScriptedModel
from tests.support import until


def is_polite(value):
    return "please" in value


def writer(reply, **options):
    model = ScriptedModel(reply, by_turn=True)
    options = {"checks": [is_polite], "repairs": 0, "settings": {"max_tokens": 100}, **options}
    return hf.Agent("writer", model=model, **options)


@pytest.fixture
async def twelve(cases):
    """Tasks 0 to 11, of which the first eight were rejected."""

    def polite_at_last(messages):
        return "please" if int(messages[0].parts[0].content) >= 8 else "now"

    @hf.flow
    async def write_all():
        await hf.fan_out(writer(polite_at_last), map(str, range(12)))

    await hf.run(write_all)
    await cases.export(writer(""))
    return cases


async def test_the_two_are_compared_case_by_case(twelve):
    def rude_once(messages):
        return "now" if messages[0].parts[0].content == "11" else "please, do it"

    view = await twelve.compare(writer(rude_once))
    assert (view["baseline"]["passed"], view["candidate"]["passed"]) == (4, 11)
    assert (view["better"], view["worse"], view["p"]) == (8, 1, pytest.approx(20 / 512))
    changes = [case["change"] for case in view["cases"]]
    assert changes == ["better"] * 8 + ["other_answer"] * 3 + ["worse"]
    assert view["candidate"]["failed_checks"] == {"is_polite": 1}
    assert (view["tokens"]["more"], view["tokens"]["less"], view["usd"]) == (11, 1, None)


async def test_a_baseline_that_is_run_again_replaces_the_recording(twelve):
    view = await twelve.compare(writer("please"), writer("now"))
    assert (view["better"], view["worse"]) == (0, 12)


async def test_no_more_cases_run_at_once_than_was_asked(twelve):
    inside, crowds = set(), []

    @hf.worker
    async def slow(prompt: str) -> str:
        inside.add(prompt)
        crowds.append(len(inside))
        await until(lambda: len(crowds) >= 3)
        inside.remove(prompt)
        return "please"

    await twelve.compare(slow, at_once=3)
    assert max(crowds) == 3


async def test_one_limit_holds_all_cases_and_those_it_stops_are_not_failures(twelve):
    costly = writer("please " * 50, price=(1000, 1000))
    view = await twelve.compare(costly, purse=(purse := Purse(usd=0.7)))
    assert 0 < view["compared"] == view["candidate"]["passed"] < 12
    assert view["compared"] + len(view["not_run"]) == 12
    assert purse.ran_out == "usd"
    assert len(costly.model.requests) * 0.089 == pytest.approx(purse.spent["usd"])
    assert purse.spent["usd"] <= 0.7


async def test_a_limit_in_money_refuses_a_model_with_no_price(twelve):
    with pytest.raises(hf.UsageError, match="no known price, so --usd cannot hold it"):
        await twelve.compare(free := writer("please"), purse=Purse(usd=1))
    assert free.model.requests == []


async def test_a_missing_key_is_an_error_and_no_verdict(twelve, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(hf.UsageError, match="OPENAI_API_KEY"):
        await twelve.compare(hf.Agent("writer", model="openai:gpt-5"))


async def test_a_case_that_does_not_fit_is_refused_before_any_is_run(twelve):
    calls = []

    @hf.worker
    async def counted(prompt: str) -> str:
        return calls.append(prompt) or "please"

    lines = twelve.lines
    lines[-1]["inputs"] = {"promt": "x"}
    twelve.save(lines)
    with pytest.raises(hf.UsageError, match="line 12: Wrong arguments for counted"):
        await twelve.compare(counted)
    assert calls == []
