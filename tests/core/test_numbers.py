from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoffs.core.numbers import number_cell, numbers_in


def read(text):
    return [number for number, _ in numbers_in(text)]


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("$  1,452.4", "1452.4"),
        ("a loss of $(197) or ($5)", "-197 -5"),
        ("12.5%", "12.5 0.125"),
        ("(3.5)%", "-3.5 -0.035 3.5 0.035"),
        ("\u22127, -$8 and $-9", "-7 -8 -9"),
        ("S$123 million", "123 123000000"),
        ("RMB5.5 in 10ms, 4GB.", "5.5 10 4"),
        ("errors=10, requests:1000.", "10 1000"),
        ("pages 10-20, 6/600", "10 20 6 600"),
        ("api,10,100", "10 100"),
        ("3,4,-5", "3 4 -5"),
        ("1.5e-3 and .5", "0.0015 0.5"),
        ("(10 errors)", "10"),
        ("共10个", "10"),
        ("A10 INC-10 x_10 10af 007 v1.10", ""),
        ("2024-01-10 10:05:00 10/05/2024 10.0.0.1", ""),
        ("12:10:05,978", "978"),
        ("9" * 5000, ""),
    ],
    ids=lambda text: text[:30],
)
def test_numbers_are_read_as_printed(text, numbers):
    assert set(read(text)) == set(map(Decimal, numbers.split()))


def test_a_cell_is_one_number_or_none():
    assert number_cell(" (12%) ") == [-12, Decimal("-0.12")]
    assert number_cell("10 errors") == number_cell("10-20") == []


@settings(derandomize=True, deadline=None)
@given(
    st.decimals(-(10**12), 10**12, places=2),
    st.sampled_from(["{}", "{:,}", "${:,}", "total: {:,}.", "a {} b"]),
)
def test_a_printed_number_reads_back_as_itself_and_nothing_else(number, form):
    assert read(form.format(number)) == [number]
