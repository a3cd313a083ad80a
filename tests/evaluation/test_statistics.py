import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoffs.evaluation.statistics import Durations, fisher_test, interval, sign_test

quickly = settings(derandomize=True, max_examples=60, deadline=None, database=None)


@quickly
@given(st.integers(0, 300), st.integers(0, 300))
def test_the_sign_test_is_twice_the_binomial_tail(up, down):
    tail = sum(math.comb(up + down, k) for k in range(min(up, down) + 1))
    assert sign_test(up, down) == pytest.approx(float(min(1, Fraction(2 * tail, 2 ** (up + down)))))


def test_fishers_test_on_tables_that_can_be_counted_by_hand():
    assert fisher_test(3, 4, 1, 4) == pytest.approx(34 / 70)
    assert fisher_test(4, 4, 0, 4) == pytest.approx(2 / 70)
    assert fisher_test(5, 5, 3, 3) == 1


def test_a_few_passes_prove_little():
    assert interval(5, 5) == pytest.approx((0.5655, 1), abs=1e-4)
    assert interval(50, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert interval(0, 1)[0] == 0


@quickly
@given(st.lists(st.floats(0.001, 1e6), min_size=1), st.sampled_from([0.5, 0.95]))
def test_a_quantile_is_within_half_a_percent(seconds, share):
    durations = Durations()
    for each in seconds:
        durations.add(each)
    exact = sorted(seconds)[math.ceil(share * len(seconds)) - 1]
    assert durations.quantile(share) == pytest.approx(exact, rel=0.0056)
