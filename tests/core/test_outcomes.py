import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import handoffs as hf
from handoffs.core.outcomes import build, cause, decide

LOWERED = ["input_required", "unknown", "canceled", "failed", "rejected", "stale", "partial"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(LOWERED), min_size=2, max_size=9))
def test_the_highest_status_wins_and_no_cause_is_lost(statuses):
    causes = [cause(status, status, f"Cause {n}.") for n, status in enumerate(statuses)]
    status, reason = decide(causes)
    assert status == reason.code == min(statuses, key=LOWERED.index)
    assert set(reason.causes) == {each.reason for each in causes}


def test_only_no_cause_at_all_completes():
    assert decide([])[0] == "completed"


def test_several_causes_ask_for_the_longest_wait():
    assert decide([cause("failed", "a", "A.", 5), cause("stale", "b", "B.", 9)])[1].retry_after == 9


@pytest.mark.parametrize("status", [*LOWERED, "completed"])
def test_an_outcome_is_neither_true_nor_false(status):
    with pytest.raises(TypeError, match="match"):
        bool(build(status))


@pytest.mark.parametrize("status", LOWERED)
def test_only_a_completed_outcome_has_a_value(status):
    outcome = build(status, "the text")
    with pytest.raises(AttributeError, match="Only a completed outcome"):
        _ = outcome.value
    assert ("the text" in repr(outcome)) == (status == "partial")


def test_not_completed_keeps_its_outcome_between_processes():
    error = hf.NotCompleted(build("stale", id="run/with/slashes/step"))
    assert pickle.loads(pickle.dumps(error)).outcome.run == "run/with/slashes"
