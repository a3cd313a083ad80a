import pytest
from pydantic import BaseModel

from handoffs.core.corroboration import corroborate
from handoffs.core.errors import UsageError
from handoffs.core.facts import Check, Evidence
from handoffs.core.outcomes import Completed, Rejected
from tests.core.readings import fact


class Finding(BaseModel):
    cause: str


def said(value, *facts, **rest):
    return Completed(value, evidence=Evidence(facts), **rest)


def test_one_guess_repeated_by_three_workers_has_no_support():
    hearsay, echo = fact("dns", hearsay=True), fact({"saved": "dns"}, {"text": "dns"})
    assert corroborate([said("dns"), said("dns", hearsay), said("dns", echo)]) == {"dns": 0}


def test_origins_count_and_voices_do_not():
    outcomes = [said("dns", fact(1, origin="log")) for _ in range(3)]
    outcomes += [said("disk", fact(1), fact(2)), Rejected(evidence=Evidence([fact(3)]))]
    assert corroborate(outcomes) == {"dns": 1, "disk": 2}


def test_reading_more_adds_nothing_to_what_was_cited():
    cited = fact("dns")
    outcome = said(
        "dns", cited, fact("weather"), checks=(Check("value", "holds", "", (cited.id,)),)
    )
    assert corroborate([outcome]) == {"dns": 1}


def test_a_claim_is_a_field_a_function_or_the_whole_value():
    outcomes = [said(Finding(cause="dns"), fact(1)), said({"cause": "dns"}, fact(2))]
    assert corroborate(outcomes, claim="cause") == {"dns": 2}
    assert corroborate(outcomes, claim=lambda _: ["a", "b"]) == {("a", "b"): 2}
    assert corroborate(outcomes) == {'{"cause": "dns"}': 2}
    with pytest.raises(UsageError, match="no field 'couse'"):
        corroborate(outcomes, claim="couse")
