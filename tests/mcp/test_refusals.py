import sys
from pathlib import Path

import pytest

import handoffs as hf
from handoffs import mcp
from handoffs.mcp import wire
from handoffs.mcp.refusals import for_write
from handoffs.mcp.replies import fault_in
from tests import servers
from tests.servers import events

AFTER_WRITING = {
    "sdk": ["the receipt was not saved", "pydantic", "ask", "Unknown tool: charge"],
    "lowlevel": ["the receipt was not saved", "pydantic"],
    "fastmcp": ["the receipt was not saved", "pydantic", "Rate limited. Retry after 0.01 s"],
}


def shop(kind, folder):
    script = str(Path(servers.__file__).with_name("failing.py"))
    entry = {"command": sys.executable, "args": [script, kind], "cwd": str(folder)}
    entry["env"] = {"FASTMCP_CHECK_FOR_UPDATES": "off"}
    return mcp.Server(
        "shop", entry, policy={"charge": {"key": "order"}} if kind != "lowlevel" else {}
    )


@pytest.mark.parametrize("kind", AFTER_WRITING)
async def test_only_the_sdks_own_refusal_proves_that_nothing_was_written(kind, tmp_path):
    with shop(kind, tmp_path) as server:
        for how in AFTER_WRITING[kind]:
            outcome = await hf.run(server["charge"], order=how, how=how)
            assert (outcome.status, outcome.effects[0].state) == ("unknown", "unknown"), how
            assert how in outcome.reason.message or how in ("pydantic", "ask")
            if kind != "lowlevel":
                assert (await hf.run(server["charge"], order=how, how=how)).status == "unknown"
        if kind != "lowlevel":
            refused = await hf.run(server["charge"], order="unknown")
            assert (
                refused.reason.code == "not_applied" and "no such order" in refused.reason.message
            )
    assert events(tmp_path, "write") == AFTER_WRITING[kind]


async def test_a_rate_limit_in_front_of_the_tool_is_a_refusal(tmp_path):
    with shop("limited", tmp_path) as server:
        states = [(await hf.run(server["charge"], it)).effects[0].state for it in "ab"]
    assert (states, events(tmp_path, "write")) == (["submitted", "not_applied"], ["a"])


def is_proof(code, text, policy=False, has_begun=False):
    result = {"content": [{"type": "text", "text": text}], "isError": True}
    reply = wire.refusal(1, code, text) if code else wire.reply(1, result)
    return isinstance(for_write(fault_in(reply), reply, "pay", policy, has_begun), hf.NotApplied)


@pytest.mark.parametrize(
    ("code", "text"),
    [
        (-32601, "Method not found"),
        (-32602, "timeout must be a number"),
        (-32042, "URL elicitation required"),
        (None, "Unknown tool: 'pay'"),
        (None, "Input validation error: 'to' is a required property"),
        (None, "MCP error -32602: Tool pay not found"),
        (None, "MCP error -32602: Input validation error: Invalid arguments for tool pay: no"),
    ],
)
def test_a_refusal_is_proof_until_the_server_has_asked_for_input(code, text):
    assert (is_proof(code, text), is_proof(code, text, has_begun=True)) == (True, False)


@pytest.mark.parametrize(
    ("code", "text"),
    [
        (-32602, "MCP error -32602: Invalid tools/call result: content is missing"),
        (-32603, "Rate limit exceeded"),
        (None, "MCP error -32602: Output validation error: no"),
        (None, "MCP error -32602: Input validation error: Invalid arguments for tool mail: no"),
        (None, "Paid, but then: Input validation error: 'to' is a required property"),
        (None, "Nothing was written"),
    ],
)
def test_other_errors_are_no_proof(code, text):
    assert not is_proof(code, text)


def test_a_policy_covers_the_errors_that_it_names():
    errors = ["Card declined", "Upstream timed out", "No receipt"]
    assert [is_proof(None, it, True) for it in errors] == [True, False, True]
    assert [is_proof(None, it, ["declined"]) for it in errors] == [True, False, False]
