from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoffs.core.facts import Evidence, Fact


def at(seconds):
    return datetime(2030, 1, 1, 9, 5, tzinfo=UTC) + timedelta(seconds=seconds)


def fact(id="f", as_of=0, read_at=0, scope=None, **fields):
    times = {"as_of": at(as_of), "read_at": at(read_at)}
    return Fact(id=id, source="s", origin="s", scope=scope or {}, value=1, **times, **fields)


@pytest.mark.parametrize(
    ("used", "result"), [(120, "holds"), (300, "holds"), (300.001, "stale"), (600, "stale")]
)
def test_age_equal_to_the_limit_is_fresh(used, result):
    assert fact(max_age=300, read_at=100).freshness(at(used)) == result


@settings(derandomize=True, deadline=None)
@given(
    as_of=st.integers(-700, 700),
    used=st.integers(0, 1400),
    max_age=st.sampled_from([None, 0, 300]),
    final=st.booleans(),
)
def test_evidence_finds_exactly_the_facts_that_do_not_serve(as_of, used, max_age, final):
    one = fact(as_of=as_of, max_age=max_age, final=final)
    too_old = max_age is not None and not final and used - as_of > max_age
    expected = [one] if too_old or as_of - used > 300 else []
    assert Evidence([Evidence([one])]).outdated(at(used)) == expected


def test_a_later_reading_replaces_only_the_same_scope():
    old, new = fact("old", scope={"a": 1, "b": 2}), fact("new", 9, 9, scope={"b": 2, "a": 1})
    other = fact("other", scope={"a": 2, "b": 2})
    assert {each.id for each in Evidence([new, old, other]).latest()} == {"new", "other"}


def test_evidence_that_is_shared_and_deep_lists_each_fact_once():
    evidence = Evidence()
    for n in range(5000):
        evidence = Evidence([evidence, evidence, fact(str(n))])
    assert [each.id for each in evidence] == [str(n) for n in range(5000)]
