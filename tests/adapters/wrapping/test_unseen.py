"""What goes around the guard, or hides an error from it, never completes. The model is scripted."""

import contextlib
import sys

import openai
import pytest
from langchain_core.language_models import FakeListLLM
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

import handoffs as hf
from handoffs.adapters.langchain import wrap
from handoffs.adapters.wrapping import require
from tests.adapters.wrapping.clerks import after_approval
from tests.adapters.wrapping.frameworks import ADAPTED, LangChain, OpenAIAgents, PydanticAI
from tests.adapters.wrapping.till import Till
from tests.providers import KEY, call
from tests.runtime.effects.world import verdict


def graph_of(node):
    return wrap(StateGraph(MessagesState).add_node("n", node).add_edge(START, "n").compile())


async def ask_directly(provider):
    client = openai.AsyncOpenAI(base_url=f"{provider.url}/v1", api_key=KEY)
    said = [{"role": "user", "content": "Hello."}]
    return (
        (await client.chat.completions.create(model="m", messages=said)).choices[0].message.content
    )


@pytest.mark.filterwarnings("ignore:.*beta")
@pytest.mark.parametrize("way", ["sdk", "no chat model", "event stream"])
async def test_a_model_call_that_is_not_recorded_fails_the_handoff(provider, way):
    provider.script("Hello.")

    async def node(state):
        with contextlib.suppress(Exception):
            if way == "sdk":
                await ask_directly(provider)
            elif way == "no chat model":
                await FakeListLLM(responses=["Hello."]).ainvoke("Hello.")
            else:
                model = LangChain(provider.url, "anthropic").model("")
                await (await model.astream_events("Hello.", version="v3"))
        return {"messages": [("ai", "Hello.")]}

    assert verdict(await hf.run(graph_of(node), "Go.")) == ("failed", "unseen_model_call")
    assert not provider.requests


@pytest.mark.parametrize("kind", ADAPTED)
async def test_a_tool_may_call_a_model_as_its_own_work(provider, kind):
    @hf.source
    async def summary() -> str:
        """Sum up."""
        return await ask_directly(provider)

    provider.play(call("summary"), "Short.", "It is short.")
    outcome = await hf.run(kind(provider.url).worker(summary), "Go.")
    assert outcome.value == "It is short." and "not recorded or paid" in outcome.notes[0]


async def test_an_empty_answer_of_a_graph_is_never_completed():
    outcome = await hf.run(graph_of(lambda state: {"messages": [("ai", " ")]}), "Audit.")
    assert verdict(outcome) == ("failed", "empty_reply")


SERVER = '''
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("files")

@server.tool()
def save(text: str) -> str:
    """Save."""
    raise ToolError(text)

server.run()
'''


@contextlib.asynccontextmanager
async def with_its_own_client(framework, script):
    """An agent with the tools of a real server, through its framework's own MCP client."""
    if isinstance(framework, OpenAIAgents):
        from agents.mcp import MCPServerStdio

        entry = {"command": sys.executable, "args": [str(script)]}
        async with MCPServerStdio(entry, client_session_timeout_seconds=60) as server:
            yield framework.agent(mcp_servers=[server])
        return
    from fastmcp import Client
    from fastmcp.client.transports import StdioTransport

    async with Client(StdioTransport(sys.executable, [str(script)], keep_alive=False)) as client:
        if isinstance(framework, PydanticAI):
            from pydantic_ai.mcp import MCPToolset

            yield framework.agent(toolsets=[MCPToolset(client)])
        else:
            from langchain.mcp import MCPAdapter

            yield framework.agent(*await MCPAdapter(client).list_tools())


@pytest.mark.filterwarnings("ignore:.*beta")
@pytest.mark.parametrize("kind", ADAPTED)
async def test_an_error_from_the_frameworks_own_mcp_client_is_no_success(provider, kind, tmp_path):
    (script := tmp_path / "server.py").write_text(SERVER)
    framework, found = kind(provider.url), []
    async with with_its_own_client(framework, script) as agent:
        for reads in ([], ["save"]):
            for error in ("the disk is full", "upstream timed out"):
                provider.play(call("save", text=error), "Saved.")
                found.append((await hf.run(framework.wrap(agent, reads=reads), "Go.")).status)
                assert error in provider.told()[0]
    # For a read, a definite error is its answer.
    assert found == ["unknown", "unknown", "completed", "failed"]


class Table:
    rows = ((1, 2),)


@pytest.mark.parametrize("parks", [False, True])
async def test_an_artifact_with_no_json_form_is_passed_live_and_never_faked(
    provider, tmp_path, parks
):
    @tool(response_format="content_and_artifact")
    def query():
        """Query."""
        return "1 row", Table()

    till = Till(tmp_path, approval=parks)
    agent = LangChain(provider.url).agent(query, till.pay)

    async def node(state):
        messages = (await agent.ainvoke(state))["messages"]
        return {"messages": [("ai", str(messages[2].artifact.rows))]}

    provider.play(call("query"), call("pay", order="a"), "Done.")
    outcome = await (after_approval if parks else hf.run)(graph_of(node), "Go.")
    assert provider.told()[0] == "1 row"
    assert (
        "did not survive the resume" in str(outcome.reason)
        if parks
        else outcome.value == "((1, 2),)"
    )


def test_a_version_that_we_do_not_test_is_refused():
    with pytest.raises(
        hf.UsageError, match=r"works with langgraph 1\.0, and 1\.\d+\.\d+ is installed"
    ):
        require("langchain", {"langgraph": "1.0"})
