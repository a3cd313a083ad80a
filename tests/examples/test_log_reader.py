import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examples import log_reader

# Each format as a good line and an error line, both at 10:15 UTC.
FORMATS = {
    "iso": ("2027-01-02T10:15:00Z INFO retry after ERROR", "2027-01-02T10:15:01.5Z ERROR no"),
    "offset": ("2027-01-02T12:15:00+02:00 WARN slow", "2027-01-02 04:45:00 -0530 FATAL no"),
    "short offset": ("2027-01-02 11:15:00 +01 LOG: ERROR", "2027-01-02 10:15:00 UTC [7] ERROR: no"),
    "python": (
        "2027-01-02 10:15:00,123 - error.reports - INFO - sent",
        "2027-01-02 10:15:00,124 - app - CRITICAL - no",
    ),
    "level first": ("INFO 2027-01-02 10:15:00 ok", "[error] [2027-01-02 10:15:00] no"),
    "lower case": ("2027-01-02 10:15:00 info: no error", "2027-01-02 10:15:00 error: no"),
    "no level": ("2027-01-02 10:15:00 GET /error found no error", "2027-01-02 10:15:00 ERROR no"),
    "thread": ("2027-01-02 10:15:00 [ERROR-mailer] INFO ok", "2027-01-02 10:15:00 [a] ERROR no"),
    "colour": (
        "2027-01-02 10:15:00 \x1b[32mINFO\x1b[0m",
        "2027-01-02 10:15:00 \x1b[31mERROR\x1b[0m",
    ),
    "compose": ("web-1  | 2027-01-02 10:15:00 INFO ok", "web-1  | 2027-01-02 10:15:00 ERROR no"),
    "logfmt": (
        'time="2027-01-02T10:15:00Z" level=info msg="ERROR cleared"',
        "level=error ts=2027-01-02T10:15:00Z msg=no",
    ),
    "apache error": (
        "[Sat Jan 02 10:15:00 2027] [notice] child in error state",
        "[Sat Jan 02 10:15:00.123456 2027] [core:error] [pid 7] no",
    ),
    "nginx error": ("2027/01/02 10:15:00 [warn] 7#7: slow", "2027/01/02 10:15:00 [emerg] 7#7: no"),
    "access": (
        '::1 - - [02/Jan/2027:10:15:00 +0000] "GET /ERROR HTTP/1.1" 404 500',
        '::1 - ann [02/Jan/2027:11:15:00 +0100] "GET / HTTP/1.1" 503 200',
    ),
    "json": (
        json.dumps({"msg": "ERROR", "@timestamp": "2027-01-02T10:15:00Z", "log.level": "info"}),
        json.dumps({"Level": "Error", "Timestamp": "2027-01-02T10:15:00.1+00:00"}),
    ),
    "json numbers": ('{"time": 1798884900123, "level": 40}', '{"ts": 1798884900.5, "level": 50}'),
}


def read(tmp_path, *lines):
    path = tmp_path / "app.log"
    path.write_text("".join(f"{line}\n" for line in lines))
    return log_reader.read(str(path))


@pytest.mark.parametrize("name", FORMATS)
def test_common_formats_give_the_same_counts(tmp_path, name):
    good, bad = FORMATS[name]
    assert read(tmp_path, good, bad, good).windows("1m") == {"2027-01-02 10:15": (1, 3)}


def test_a_stack_trace_belongs_to_the_error_above_it(tmp_path):
    tally = read(
        tmp_path,
        "2027-01-02 10:15:00 ERROR booking failed",
        "\tat shop.Slots.book(Slots.java:12)",
        "Caused by: PSQLException: ERROR: slot taken (2027-01-02 11:00:00)",
        "ValueError: no slot 2027-01-02 11:00:00",
        '{"cut": "of',
        "2027-01-02 10:15:01 INFO booked",
    )
    assert tally.windows("1h") == {"2027-01-02 10:00": (1, 2)}
    assert tally.skipped == 4


def test_one_line_from_an_unset_clock_does_not_widen_the_windows(tmp_path):
    lines = [f"2027-01-02 10:{i // 10:02}:00 INFO ok" for i in range(600)]
    assert read(tmp_path, "1970-01-01 00:00:00 INFO boot", *lines).round_width() == "10m"


def test_too_many_windows_are_refused(tmp_path):
    lines = [f"2027-01-02 10:{i // 60:02}:{i % 60:02} INFO ok" for i in range(1001)]
    with pytest.raises(log_reader.UnusableLog, match="1,001 windows of 1s"):
        read(tmp_path, *lines).windows("1s")


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 86_399), st.booleans()), min_size=1))
def test_lines_in_any_order_land_in_their_own_hour(tmp_path_factory, entries):
    midnight = datetime(2027, 1, 2, tzinfo=UTC)
    lines = [
        f"{(midnight + timedelta(seconds=second)).isoformat()} {'ERROR' if bad else 'INFO'} x"
        for second, bad in entries
    ]
    total = Counter(second // 3600 for second, _ in entries)
    errors = Counter(second // 3600 for second, bad in entries if bad)
    assert list(read(tmp_path_factory.mktemp("log"), *lines).windows("1h").items()) == [
        (f"2027-01-02 {hour:02}:00", (errors[hour], total[hour])) for hour in sorted(total)
    ]


def test_all_windows_come_from_one_pass_over_a_log_that_keeps_growing(tmp_path):
    read(tmp_path, "2027-01-02 10:15:00 INFO ok")
    path = tmp_path / "app.log"
    with path.open("a") as log:
        log.write("2027-01-02 10:15:01 ERROR no\n")

    assert log_reader.last_read(str(path)).windows("1m") == {"2027-01-02 10:15": (0, 1)}
    assert log_reader.read(str(path)).windows("1m") == {"2027-01-02 10:15": (1, 2)}
