"""A real MCP server's tools in each framework. Only the model is scripted."""

import importlib
import json
import sys

import pytest

import handoffs as hf
from handoffs import mcp
from tests.adapters.wrapping.clerks import after_approval, owed
from tests.adapters.wrapping.frameworks import LangChain, OpenAIAgents, PydanticAI
from tests.providers import call

ADAPTERS = {PydanticAI: "pydantic_ai", LangChain: "langchain", OpenAIAgents: "openai_agents"}

# None of this fits a Python signature, and frameworks have their own uses for some of the names.
PROPERTIES = {
    "from": {"enum": ["a", "b"], "description": "The sender."},
    "config": {"type": "object", "properties": {"dry-run": {"type": "boolean"}}},
    "runtime": {"type": "string"},
    "callbacks": {"type": "integer", "default": 1},
    "self": {"type": "string"},
}
TOOLS = [
    {"name": "mail.send", "inputSchema": {"properties": PROPERTIES, "required": ["from"]}},
    {"name": "ping", "description": "Ping.", "annotations": {"readOnlyHint": True}},
]
ANSWERS_WITH_ITS_ARGUMENTS = f"""
import json, sys
for message in map(json.loads, sys.stdin):
    said = json.dumps(message.get("params", {{}}).get("arguments"))
    result = dict(supportedVersions=["2026-07-28"], capabilities={{}}, tools={TOOLS})
    result["content"] = [dict(type="text", text=said)]
    print(json.dumps(dict(jsonrpc="2.0", id=message["id"], result=result)), flush=True)
"""


@pytest.fixture(scope="module")
def server():
    entry = {"command": sys.executable, "args": ["-IS", "-c", ANSWERS_WITH_ITS_ARGUMENTS]}
    with mcp.Server("x", entry, policy={"mail.send": {"approval": True}}) as started:
        yield started


@pytest.fixture(params=ADAPTERS)
def framework(request, provider):
    made = request.param(provider.url)
    adapter = importlib.import_module(f"handoffs.adapters.{ADAPTERS[request.param]}")
    made.mcp_tools = adapter.mcp_tools
    return made


async def test_the_model_sees_the_schema_and_corrects_its_call(framework, provider, server):
    right = {"from": "a", "config": {"dry-run": True}, "self": "me", "runtime": "py"}
    first = [call("x_mail_send", **{"from": "c"}), call("x_ping")]
    provider.script(first, call("x_mail_send", **right), "Sent.")
    outcome = await after_approval(framework.worker(*framework.mcp_tools(server.tools)), "Mail.")
    assert (outcome.value, len(outcome.effects), len(provider.requests)) == ("Sent.", 1, 3)
    assert [fact.origin for fact in outcome.evidence] == ["mcp:x"]

    shown = provider.requests[0].body["tools"][0]["function"]
    assert (shown["name"], shown["parameters"]["properties"].keys()) == (
        "x_mail_send",
        PROPERTIES.keys(),
    )
    assert shown["parameters"]["properties"]["from"] == PROPERTIES["from"]
    wrong, pinged, sent = provider.told()
    assert "from must fit" in wrong
    assert (json.loads(pinged), json.loads(sent)) == ({}, right)


def test_a_tool_whose_schema_the_framework_guessed_is_refused(provider, server):
    for framework in (PydanticAI, LangChain):  # the third cannot even guess
        with pytest.raises(hf.UsageError, match=r"mcp_tools\(server.tools\)"):
            framework(provider.url).worker(server["ping"])


def test_another_function_is_refused(framework):
    with pytest.raises(hf.UsageError, match="no MCP tool"):
        framework.mcp_tools([owed])
