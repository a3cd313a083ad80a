import re

from hypothesis import given, settings
from hypothesis import strategies as st

from handoffs.llm.prompts import tool_names


def test_a_tools_name_is_one_that_every_provider_takes():
    names = ["git_log-2", "mail.send", "1password_read", "a" * 70]
    assert list(tool_names(names).values()) == [
        "git_log-2",
        "mail_send",
        "_1password_read",
        "a" * 64,
    ]


@settings(derandomize=True, max_examples=200)
@given(
    st.sets(
        st.builds(
            str.__add__, st.sampled_from(["", "x" * 62]), st.text("a1._-é", min_size=1, max_size=4)
        )
    )
)
def test_no_two_tools_get_one_name_and_a_valid_name_is_kept(names):
    shown = tool_names(names)
    valid = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}").fullmatch
    assert len(set(shown.values())) == len(names) and all(map(valid, shown.values()))
    assert all(shown[name] == name for name in names if valid(name))
