import pytest

from handoffs.runtime.faults import retry_after


@pytest.mark.parametrize(
    ("words", "wait_s"),
    [
        ("Please try again in 1m30.5s.", 90.5),
        ("Please try again in 2h3m0s", 7380),
        ("Please try again in 120ms.", 0.12),
        ("Retry after 500 milliseconds", 0.5),
        ("Try again in 2 minutes 5 seconds", 125),
        ("Retry after 1 day", 86400),
        ("Retry-After: 30", 30),
        ("Retry after 2030-01-01T00:00:00Z", None),
        ("Retry after 12:30", None),
    ],
)
def test_a_wait_is_read_from_the_words_of_a_rate_limit(words, wait_s):
    assert retry_after(Exception(f"Rate limit reached. {words}"), 0) == wait_s
