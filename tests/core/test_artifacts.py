import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoffs.core.artifacts import field_in, matches, span


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(), st.integers(1, 20))
def test_following_the_parts_gives_the_whole_text(text, length):
    start, whole = 0, ""
    while start is not None:
        heading, _, part = span(text, start, length).partition("\n")
        whole += part
        start = int(more[1]) if (more := re.search(r"start=(\d+)", heading)) else None
    assert whole == text


def test_a_field_is_found_by_its_path_and_a_wrong_one_says_what_there_is():
    data = {"files": {"a.py": [{"line": 3}]}}
    assert field_in(data, "files.a.py.0.line") == 3
    for path, words in {"file": "has: files", "files.a.py.1": "list of 1"}.items():
        with pytest.raises(LookupError, match=words):
            field_in(data, path)


def test_a_search_takes_its_words_literally_and_says_where_to_go_on():
    assert matches("a.c", "A.C", 0) == 'At 0: "a.c"'
    assert matches("abc", "a.c", 0).startswith("No match")
    assert matches("x " * 30, "x", 0).endswith("start=40.")
