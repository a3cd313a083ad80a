import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoffs.bridge.config import load
from handoffs.bridge.settings import GateSettings, ReadBackSettings, Settings, ToolSettings
from handoffs.core.errors import UsageError
from handoffs.mcp.entries import Entry, RemoteEntry, TokenCommand
from handoffs.mcp.jsonc import Document

SECRET = "hunter2-hunter2"
FULL = """\
// The café's servers
{
  "version": 1,
  "port": 8000.0, "_comment": "not 7717",
  "gates": {"db": {"capacity": 2, "max_wait": 5}},
  "mcpServers": {
    "shop": {
      "command": "shop", /* not a string: "x" */
      "args": ["--url", "http://a//b", 8080, "$${KEPT}"],
      "env": {"API_KEY": "${OUR_KEY}", "LEVEL": "${UNSET_LEVEL:-${OUR_KEY}}"},
      "cwd": "data",
      "warm": 1,
      "tools": {
        "*": {"gate": "db"},
        "refund": {"approval": true, "key": ["id"], "read_back": {"tool": "list", "shows": "id"}},
      },
    },
    "fixed": {"url": "https://example.com/mcp", "token": "${OUR_KEY}", "headers": {"X-Team": "a"}},
    "named": {"url": "http://localhost:1/mcp", "token": {"env": "OUR_KEY"}},
    "fresh": {"url": "http://[::1]:1/mcp", "token": {"command": "gh", "lifetime": 60}},
  },
}
"""


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    monkeypatch.setenv("OUR_KEY", SECRET)

    def from_text(text, encoding="utf-8"):
        (tmp_path / "bridge.json").write_bytes(text.encode(encoding))
        return load(tmp_path / "bridge.json")

    return from_text


def test_every_part_is_read(loaded, tmp_path):
    found = loaded(FULL)
    assert (found.port, found.gates) == (8000, {"db": GateSettings(2, 5)})
    assert {name: each.entry for name, each in found.servers.items()} == {
        "shop": Entry(
            "shop",
            ("--url", "http://a//b", "8080", "${KEPT}"),
            {"API_KEY": SECRET, "LEVEL": SECRET},
            str(tmp_path / "data"),
        ),
        "fixed": RemoteEntry("https://example.com/mcp", {"X-Team": "a"}, SECRET),
        "named": RemoteEntry("http://localhost:1/mcp", {}, SECRET),
        "fresh": RemoteEntry(
            "http://[::1]:1/mcp", {}, TokenCommand(Entry("gh", cwd=str(tmp_path)), 60)
        ),
    }
    assert found.servers["shop"].options.warm == 1
    assert found.servers["shop"].options.tools == {
        "*": ToolSettings(gate="db"),
        "refund": ToolSettings(
            approval=True, key=("id",), read_back=ReadBackSettings("list", "id")
        ),
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_means_the_same(loaded, encoding):
    assert loaded(FULL.replace("\n", "\r\n"), encoding) == loaded(FULL)


def test_a_hosts_own_file_loads_as_it_is(loaded, tmp_path):
    entry = {"type": "stdio", "command": "a", "tools": ["*"], "timeout": 9000, "autoApprove": []}
    off = {"command": "${UNSET}", "disabled": True}
    found = loaded(json.dumps({"theme": "dark", "inputs": [], "servers": {"a": entry, "b c": off}}))
    assert [each.entry for each in found.servers.values()] == [Entry("a", cwd=str(tmp_path))]
    assert loaded('{"mcpServers": {}}') == Settings()
    with pytest.raises(UsageError, match='Add "mcpServers"'):
        loaded('{"port": 8000}')


@pytest.mark.parametrize(
    ("right", "wrong", "line", "words"),
    [
        ('"warm": 1,', '"warm": 1', 12, "Write a comma or }"),
        ('"data"', r'"C:\data"', 11, r"write \\ or /"),
        ('"data"', "'data'", 11, 'Use a plain "'),
        ('"data"', f'"{SECRET}', 11, "not closed"),
        ('"data"', SECRET, 11, "double quotes"),
        ('"x" */', '"x"', 8, "never closed"),
        ('"warm": 1', '"warm": 1, "warm": 2', 12, "'warm' is given twice"),
        ('"warm": 1', f'"warm": "{SECRET}"', 12, "Expected whole number, got text"),
        ('"warm": 1', f'"share": "{SECRET}"', 12, "Expected true or false"),
        ('"warm": 1', '"idle": 1e999', 12, "`idle` is wrong"),
        ('"warm": 1', '"disabled": "false"', 12, "true or false"),
        ('"warm": 1', '"approval": true', 12, "a setting of a tool"),
        ('"warm": 1', '"excludeTools": ["refund"]', 12, '"hidden": true'),
        ('"warm": 1', '"url": "https://example.com"', 12, "Remove one"),
        ('"tools"', '"Tools"', 13, "Did you mean 'tools'?"),
        ('"approval"', '"aproval"', 15, "Did you mean 'approval'?"),
        ('"shows"', '"show"', 15, "Did you mean 'shows'?"),
        ('"gates"', '"gate"', 5, "no setting 'gate'"),
        ('"capacity": 2, ', "", 5, "`capacity` is missing"),
        ('"gate": "db"', '"gate": "dbs"', 14, "no gate 'dbs'. Did you mean 'db'?"),
        ('"shop": {', '"my/shop": {', 7, "cannot be part of a URL"),
        ('"version": 1', '"version": 2, "new": 1', 3, "Upgrade"),
        ("8000", "80000", 4, "<= 65535"),
        ('"API_KEY": "${OUR_KEY}"', '"API_KEY": "${UNSET}"', 10, "${UNSET}, which is not set"),
        ('"API_KEY"', f'"API_KEY={SECRET}"', 10, "bad name in `env`"),
        ("https://example.com", "http://example.com", 18, "Use https"),
        ("http://localhost:1", "http://localhost.example.com", 19, "Use https"),
        ("https://example.com", f"{SECRET}.com", 18, "not an address"),
        ('"X-Team": "a"', f'"X-Team": "{SECRET}\\r\\nX: y"', 18, "control character"),
        ('"X-Team"', '"authorization"', 18, "Remove one"),
        ('"headers"', '"type": "sse", "headers"', 18, "Streamable HTTP"),
        ('{"env": "OUR_KEY"}', f'{{"env": "{SECRET}"}}', 19, "Give its name"),
        ('{"env": "OUR_KEY"}', '"${UNSET:-}"', 19, "token is empty"),
        ('"lifetime"', '"lifetim"', 20, "Did you mean 'lifetime'?"),
    ],
)
def test_a_fault_is_named_with_its_line_and_no_secret(loaded, tmp_path, right, wrong, line, words):
    with pytest.raises(UsageError) as raised:
        loaded(FULL.replace(right, wrong))
    assert str(raised.value).startswith(f"{tmp_path / 'bridge.json'}, line {line}: ")
    assert words in str(raised.value)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    "entry",
    [
        {"url": f"http://me:{SECRET}@example.com/mcp"},
        {"url": f"http://example.com/mcp?api_key={SECRET}"},
        {"url": "http://example.com/mcp", "headers": {"X-Api-Key": SECRET}},
    ],
)
def test_no_kind_of_credential_goes_over_plain_http(loaded, entry):
    with pytest.raises(UsageError, match="Use https"):
        loaded(json.dumps({"mcpServers": {"a": entry}}))


def test_a_file_that_is_half_saved_is_refused(loaded):
    for end in range(0, len(FULL) - 2, 7):
        with pytest.raises(UsageError):
            loaded(FULL[:end])


def test_a_value_of_any_kind_in_any_place_is_read_or_refused(loaded):
    def places(place):
        for inner in place.members.values():
            yield inner
            yield from places(inner)

    odd = st.sampled_from(["", "\0", "\ud800", "${\ud800}", "${a\0}", "~nobody", "http://[", "*"])
    values = st.recursive(
        st.none() | st.booleans() | st.integers() | st.just(10**400) | odd,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(odd, inner, max_size=2),
        max_leaves=3,
    )

    @settings(derandomize=True, deadline=None, max_examples=200, database=None)
    @given(st.sampled_from(list(places(Document(FULL).root))), values)
    def check(place, value):
        try:
            found = loaded(FULL[: place.start] + json.dumps(value) + FULL[place.end :])
        except UsageError as error:
            assert ", line " in str(error)
        else:
            assert isinstance(found, Settings)

    check()
