"""A trace goes on in other programs, and comes in from them."""

import sys

import pytest

import handoffs as hf
from handoffs import mcp
from handoffs.adapters.a2a import A2AAgent
from handoffs.adapters.command import Command
from handoffs.runtime import tracing
from tests.adapters.a2a_server import Remote
from tests.support import until

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
META = {"traceparent": f"00-{TRACE}-{SPAN}-01", "tracestate": "vendor=1", "progressToken": 7}

# The official SDK, which makes a span of its own under the context in `_meta`.
SERVER = """
from mcp.server.mcpserver import Context, MCPServer
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
import sys

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(sys.argv[1] + "/v1/traces")))
trace.set_tracer_provider(provider)
server = MCPServer("notes")

@server.tool()
async def note() -> str:
    return trace.get_current_span().get_span_context().trace_state.to_header()

server.run()
"""


def traceparent(span):
    context = span.context
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"


async def test_a_trace_comes_in_by_meta_and_goes_on_to_an_mcp_server(spans, collector):
    arguments = ["-c", SERVER, collector.url]
    server = mcp.Server("notes", {"command": sys.executable, "args": arguments})
    try:
        with tracing.joining(META):
            outcome = await hf.run(server["note"])
        await until(lambda: collector.has("tools/call note"))
    finally:
        server.close()
    [ours] = spans()
    [theirs] = [span for span in collector.spans if span.name == "tools/call note"]
    assert (f"{ours.parent.span_id:016x}", ours.attributes["mcp.method.name"]) == (
        SPAN,
        "tools/call",
    )
    assert (theirs.trace.hex(), int(theirs.parent.hex(), 16)) == (TRACE, ours.context.span_id)
    assert "vendor=1" in str(outcome.value)


@pytest.mark.parametrize("junk", [7, None, ["00"], "", "00-zz", META["traceparent"] + "\r\nX: y"])
async def test_what_is_no_trace_context_starts_a_new_trace(spans, junk):
    @hf.flow
    async def onward():
        return tracing.carrier()

    with tracing.joining({"traceparent": junk, "tracestate": junk}):
        outcome = await hf.run(onward)
    [span] = spans()
    assert (span.parent, outcome.value) == (None, {"traceparent": traceparent(span)})


async def test_a_command_gets_the_context_in_its_environment(spans):
    outcome = await hf.run(Command("echo", ["sh", "-c", "echo $TRACEPARENT"]), "Go.")
    assert outcome.value.strip() in map(traceparent, spans())


async def test_an_a2a_agent_gets_the_context_in_its_headers(spans):
    async with Remote().serving() as remote:
        remote.work = lambda task, text: task.complete()
        await hf.run(A2AAgent("far", remote.url), "hello")
    ours = {traceparent(span) for span in spans() if "handoffs.run" in span.attributes}
    assert remote.headers and {each[b"traceparent"].decode() for each in remote.headers} <= ours
