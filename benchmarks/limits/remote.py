"""The limits of what other processes send: MCP servers, the bridge's clients, remote workers."""

import asyncio
import contextlib
import io
import json
import sys
from pathlib import Path

import aiohttp

import handoffs as hf
from benchmarks.limits import MB, Refused, limit, value_of
from handoffs import mcp
from handoffs.adapters.command import Command
from handoffs.mcp.sse import Events
from tests.bridge.support import LEGACY, Bridge

SERVER = {"command": sys.executable, "args": ["-IS", str(Path(__file__).with_name("server.py"))]}
ENVELOPE = 1000  # bytes of a message, besides its content


def from_server(tool, **arguments):
    with contextlib.closing(mcp.Server("s", SERVER)) as server:
        return value_of(hf.run_sync(server[tool], **arguments))


@limit("bytes of an MCP server's reply", 64 * MB - ENVELOPE, 256 * MB, "over 64 MB", quick=False)
def reply_size(size):
    assert len(from_server("fill", size=size)) == size


@limit("nesting of an MCP server's reply", 200, 10**6, "over 200 deep")
def reply_depth(size):
    assert from_server("nest", size=size) == "done"


@limit("bytes of a server-sent event", 64 * MB, 10**12, "over 64 MB", quick=False)
def event_size(size):
    events, chunk = Events(), b"x" * 2**16
    try:
        assert not list(events.feed(b"data: "))
        assert not any(list(events.feed(chunk)) for _ in range(size // len(chunk)))
    except ValueError as error:
        raise Refused(str(error)) from None
    assert [len(data) for data in events.feed(b"\n\n")] == [size]


@contextlib.asynccontextmanager
async def bridged(**options):
    """Gives a function that posts messages, in which `raw` takes the place of the text RAW."""
    bridge = Bridge(Path.cwd(), {"s": SERVER | options})
    with contextlib.redirect_stderr(io.StringIO()), bridge:  # it prints its log at a refusal
        async with (
            bridge.client(LEGACY, "s") as client,
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http,
        ):

            async def post(*requests, raw=""):
                messages = [client.message(*each) for each in requests]
                body = json.dumps(messages if len(messages) > 1 else messages[0])
                headers = client.headers(messages[0])
                data = aiohttp.BytesPayload(body.replace('"RAW"', raw).encode())
                async with http.post(client.url, data=data, headers=headers) as response:
                    said = await response.read()
                is_stream = response.content_type == "text/event-stream"
                replies = list(map(json.loads, Events().feed(said) if is_stream else [said]))
                for reply in replies:
                    if "error" in reply or reply["result"].get("isError"):
                        raise Refused(json.dumps(reply))
                assert len(replies) == len(requests)
                return replies[0]["result"]

            yield post


def calling(tool, **arguments):
    return "tools/call", {"name": tool, "arguments": arguments}


async def through_bridge(request, raw=""):
    async with bridged() as post:
        return (await post(request, raw=raw))["content"][0]["text"]


@limit("bytes of a request to the bridge", 64 * MB - ENVELOPE, 256 * MB, "over 64 MB", quick=False)
async def request_size(size):
    assert await through_bridge(calling("take", value="RAW"), f'"{"x" * size}"') == "done"


@limit("bytes of a write to the bridge", 64 * MB - ENVELOPE, 256 * MB, "over 64 MB", quick=False)
async def write_size(size):
    assert await through_bridge(calling("write", value="RAW"), f'"{"x" * size}"') == "done"


@limit("bytes of a reply through the bridge", 64 * MB - ENVELOPE, 256 * MB, "over 64 MB", False)
async def relayed_size(size):
    assert len(await through_bridge(calling("fill", size=size))) == size


@limit("nesting of a request to the bridge", 200, 10**6, "over 200 deep", quick=False)
async def request_depth(size):
    raw = "[" * (size - 3) + "]" * (size - 3)
    assert await through_bridge(calling("take", value="RAW"), raw) == "done"


@limit("nesting of a write's arguments", 100, 190, "over 100 deep", quick=False)
async def write_depth(size):
    raw = "[" * (size - 1) + "]" * (size - 1)
    assert await through_bridge(calling("write", value="RAW"), raw) == "done"


@limit("messages of a batch", 100, 100_000, "1 to 100 messages", quick=False)
async def batch(size):
    async with bridged() as post:
        await post(*[calling("take")] * size)


@limit("unanswered requests to one process", 4096, 8192, "4096 unanswered", quick=False)
async def in_flight(size):
    async with bridged(tools={"*": {"timeout": 600}}) as post:
        batch = [calling("hold", size=size)] * 64
        await asyncio.gather(*(post(*batch) for _ in range(size // 64)))


@limit("input-required rounds", 100, 10**9, "over 100 times", quick=False)
async def rounds(size):
    assert await through_bridge(calling("ask", size=size)) == "done"


@limit("subscriptions of a session", 1000, 100_000, "1000 at most", quick=False)
async def subscriptions(size):
    async with bridged() as post:
        for first in range(0, size, 100):
            uris = (f"file:///{n}" for n in range(first, first + 100))
            await post(*(("resources/subscribe", {"uri": uri}) for uri in uris))


@limit("bytes that a command prints", 8 * MB, 10**12, str(8 * MB))
def command_output(size):
    printing = ["sh", "-c", f"yes | head -c {size}"]
    assert len(value_of(hf.run_sync(Command("printer", printing, read_only=True)))) == size


@limit("bytes of an A2A agent's reply", 32 * MB - 10 * ENVELOPE, 64 * MB, str(32 * MB), quick=False)
async def a2a_reply(size):
    from a2a.types import Part

    from handoffs.adapters.a2a import A2AAgent
    from tests.adapters.a2a_server import Remote

    async def work(task, text):
        await task.add_artifact([Part(text="x" * size)])
        await task.complete()

    async with Remote().serving() as remote:
        remote.work = work
        assert len(value_of(await hf.run(A2AAgent("far", remote.url, settle=0.1), "hi"))) == size
