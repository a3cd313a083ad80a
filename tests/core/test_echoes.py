"""A count that equals some digits of its call by chance is a reading. A true echo is not."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoffs.core.claims import Observed
from tests.core.readings import check, fact

ONE_OF_ONE = {"errors": 1, "lines": 1}


def result(claim, source, scope, reading):
    return check(Observed(), claim, fact(reading, scope, source=source)).result


@pytest.mark.parametrize(
    "scope",
    [
        {"start": "2005-12-04 08:00", "width": "1h"},
        {"since": "1 hour ago"},
        {"range": "last 1 day"},
        {"on": "Dec 1, 2005"},
        {"on": "Thu, 1 Dec 2005 08:00"},
        {"at": "1 pm"},
        {"log": "/var/log/My app 1/errors.log"},
        {"log": "pods/1/app"},
        {"url": "https://example.com/logs?page=1"},
        {"ticket": "#1"},
        {"host_id": "rack 1"},
        {"hostId": 1},
        {"hour": 1},
        {"filter": {"page_number": 1}},
    ],
)
@pytest.mark.parametrize(
    ("claim", "reading"),
    [
        (ONE_OF_ONE, ONE_OF_ONE),
        (1, {"errors": "1", "lines": "600"}),
        (1, "errors=1 lines=1"),
        (1, "errors: 1, lines: 600"),
    ],
)
def test_figures_may_equal_the_digits_of_what_was_selected(scope, claim, reading):
    assert result(claim, "stats", scope, reading) == "holds"


@pytest.mark.parametrize(
    ("claim", "source", "scope", "reading"),
    [
        (5, "stats", {"day": 0, "hour": 5}, {"errors": 0, "lines": 5}),
        (5, "counts", {"hour": 5}, {"hour": 5, "errors": 5}),
        (1, "count", {"page": 1}, 1),
        (1, "countErrors", {"width": "1h"}, {"errors": 1}),
    ],
)
def test_a_reading_may_consist_of_such_coincidences(claim, source, scope, reading):
    assert result(claim, source, scope, reading) == "holds"


@pytest.mark.parametrize(
    ("source", "scope", "reading"),
    [
        ("go_to", {"page": 42}, 42),
        ("go_to", {"page": 42}, {"result": 42}),
        ("go_to", {"page": 42}, [42, 42]),
        ("count", {"page": 42}, {"page": 42}),
        ("count", {"page": 42}, {"current_page": 42, "nextPage": 42}),
        ("count", {"limit": 42}, 42),
        ("count", {"page": 42, "default": 42}, 42),
        ("count", {"page": 1, "text": "42 errors"}, {"errors": 42, "lines": 1}),
        ("count", {"width": "42h"}, {"window": "42h"}),
        ("count", {"width": "42h"}, "window: 42h, errors: 7"),
        ("count", {"width": "42h"}, "7 errors in 42 hours"),
        ("span", {"start": 42, "end": 600}, {"first": 42, "last": 600}),
        ("parse", {"text": "42h"}, {"value": 42}),
        ("parse", {"text": "42/600"}, {"errors": 42, "lines": 600}),
        ("parse", {"text": "errors=42 lines=600"}, {"errors": 42, "lines": 600}),
        ("note", {"n": 42}, "Saved: 42, as entry 7"),
        ("note", {"text": "42h"}, "Entry 7 reads: 42H"),
        ("note", {"text": "42h"}, "Saved: 42H, as entry 7"),
        ("note", {"text": "/ errors=42 lines=600"}, "Entry 7 is / errors=42 lines=600"),
        ("note", {"id": "errors=42 lines=600"}, {"saved": "errors=42 lines=600", "n": 7}),
    ],
)
def test_a_figure_cannot_be_passed_in_as_a_selector(source, scope, reading):
    assert result(42, source, scope, reading) == "does_not_hold"


SMALL = st.integers(0, 24)


@settings(derandomize=True, deadline=None)
@given(SMALL, SMALL, SMALL, SMALL)
def test_any_counts_of_any_window_hold_and_none_that_were_passed_in(errors, lines, hour, width):
    counts = {"errors": errors, "lines": lines}
    scope = {"log": f"/logs/{hour}/app.log", "hour": hour, "width": f"{width}h"}

    assert result(counts, "stats", scope, counts) == "holds"
    assert result(counts, "counts", scope | {"a": errors, "b": lines}, counts) == "does_not_hold"
