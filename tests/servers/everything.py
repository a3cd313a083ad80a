"""The server that the official conformance suite expects, in both eras, on the official SDK.

It serves stdio. With --http it serves Streamable HTTP on loopback, and prints its URL.
The suite dictates the names. No tool is marked read-only, so a bridge treats each as a write.
"""

import asyncio
import io
import json
import socket
import sys
import warnings
import wave
from base64 import b64decode

import mcp_types as types
import uvicorn
from mcp.server.mcpserver import Audio, Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.mcpserver.prompts.base import UserMessage
from mcp.shared.exceptions import MCPDeprecationWarning, MCPError
from mcp.shared.message import ServerMessageMetadata

PIXEL = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
IMAGE = Image(data=PIXEL, format="png").to_image_content()
TEXT = {"type": "string"}
ROOTS = types.ListRootsRequest()
ANSWER_TYPES = {
    "elicitation/create": types.ElicitResult,
    "roots/list": types.ListRootsResult,
    "sampling/createMessage": types.CreateMessageResult,
}

warnings.simplefilter("ignore", MCPDeprecationWarning)  # the older era still has these features
server = MCPServer("everything", version="1", log_level="WARNING")


def tool(function):
    return server.tool(description=function.__name__, structured_output=False)(function)


def prompt(function):
    return server.prompt(description=function.__name__)(function)


def embedded(uri, text, mime_type="text/plain"):
    contents = types.TextResourceContents(uri=uri, text=text, mime_type=mime_type)
    return types.EmbeddedResource(resource=contents)


def form(message, **fields):
    required = [name for name, field in fields.items() if "default" not in field]
    schema = {"type": "object", "properties": fields, "required": required}
    params = types.ElicitRequestFormParams(message=message, requested_schema=schema)
    return types.ElicitRequest(params=params)


def sample(text):
    message = types.SamplingMessage(role="user", content=types.TextContent(text=text))
    params = types.CreateMessageRequestParams(messages=[message], max_tokens=100)
    return types.CreateMessageRequest(params=params)


NAME = form("What is your name?", name=TEXT)
CONFIRM = form("Please confirm", ok={"type": "boolean"})


async def ask(ctx, *rounds, stateful=False):
    """Put rounds of named requests to the client as its era does, and quote the last answers."""
    if ctx.session.can_send_request:
        answers = {}
        for questions in rounds:
            for name, request in questions.items():
                answers[name] = await send(ctx, request)
    else:
        turn, answers = int(ctx.request_state or 0), ctx.input_responses or {}
        if rounds[turn].keys() <= answers.keys():
            turn += 1
        if turn < len(rounds):
            state = str(turn) if stateful else None  # the SDK seals it
            return types.InputRequiredResult(input_requests=rounds[turn], request_state=state)
    quoted = [answers[name].model_dump_json(exclude_none=True) for name in rounds[-1]]
    return " ".join(["state-ok" if ctx.request_state else "Answered:", *quoted])


async def send(ctx, request):
    origin = ServerMessageMetadata(related_request_id=ctx.request_context.request_id)
    return await ctx.session.send_request(request, ANSWER_TYPES[request.method], metadata=origin)


# Content


@tool
def test_simple_text():
    return "This is a simple text response for testing."


@tool
def test_image_content():
    return IMAGE


@tool
def test_audio_content():
    with wave.open(file := io.BytesIO(), "wb") as silence:
        silence.setparams((1, 2, 8000, 0, "NONE", ""))
        silence.writeframes(bytes(16))
    return Audio(data=file.getvalue(), format="wav")


@tool
def test_embedded_resource():
    return embedded("test://embedded-resource", "This is an embedded resource content.")


@tool
def test_multiple_content_types():
    data = embedded("test://mixed-content-resource", '{"value": 123}', "application/json")
    return ["Multiple content types test:", IMAGE, data]


@tool
def test_error_handling():
    raise ToolError("This tool intentionally returns an error for testing")


# Notifications


@tool
async def test_tool_with_logging(ctx: Context):
    for stage in ("execution started", "processing data", "execution completed"):
        await ctx.info(f"Tool {stage}")
        await asyncio.sleep(0.05)
    return "Logged."


@tool
async def test_logging_tool(ctx: Context):
    await ctx.info("Only for a request that names a log level.")
    return "Logged."


@tool
async def test_tool_with_progress(ctx: Context):
    for done in (0, 50, 100):
        await ctx.report_progress(done, 100)
        await asyncio.sleep(0.05)
    return "Finished."


@tool
async def test_trigger_tool_change(ctx: Context):
    await ctx.notify_tools_changed()
    return "Announced."


@tool
async def test_trigger_prompt_change(ctx: Context):
    await ctx.notify_prompts_changed()
    return "Announced."


# Questions to the client


@tool
async def test_sampling(prompt: str, ctx: Context):
    return await ask(ctx, {"reply": sample(prompt)})


@tool
async def test_elicitation(message: str, ctx: Context):
    return await ask(ctx, {"user": form(message, username=TEXT, email=TEXT)})


@tool
async def test_elicitation_sep1034_defaults(ctx: Context):
    profile = form(
        "Check your profile",
        name={**TEXT, "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={**TEXT, "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )
    return await ask(ctx, {"profile": profile})


@tool
async def test_elicitation_sep1330_enums(ctx: Context):
    plain = {**TEXT, "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
    choices = form(
        "Choose",
        untitledSingle=plain,
        titledSingle={**TEXT, "oneOf": titled},
        legacyEnum={**TEXT, "enum": ["opt1", "opt2", "opt3"], "enumNames": ["1", "2", "3"]},
        untitledMulti={"type": "array", "items": plain},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )
    return await ask(ctx, {"choices": choices})


@tool
async def test_streaming_elicitation(ctx: Context):
    return await ask(ctx, {"user_name": NAME})


@tool
async def test_missing_capability(ctx: Context):
    if ctx.client_capabilities.sampling is None:
        needs = {"requiredCapabilities": {"sampling": {}}}
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "This tool samples.", needs)
    return "The client can sample."


@tool
async def test_input_required_result_elicitation(ctx: Context):
    return await ask(ctx, {"user_name": NAME})


@tool
async def test_input_required_result_sampling(ctx: Context):
    return await ask(ctx, {"capital_question": sample("What is the capital of France?")})


@tool
async def test_input_required_result_list_roots(ctx: Context):
    return await ask(ctx, {"client_roots": ROOTS})


@tool
async def test_input_required_result_request_state(ctx: Context):
    return await ask(ctx, {"confirm": CONFIRM}, stateful=True)


@tool
async def test_input_required_result_tampered_state(ctx: Context):
    return await ask(ctx, {"confirm": CONFIRM}, stateful=True)


@tool
async def test_input_required_result_multiple_inputs(ctx: Context):
    questions = {"user_name": NAME, "greeting": sample("Greet me"), "client_roots": ROOTS}
    return await ask(ctx, questions, stateful=True)


@tool
async def test_input_required_result_multi_round(ctx: Context):
    color = form("What is your favorite color?", color=TEXT)
    return await ask(ctx, {"step1": NAME}, {"step2": color}, stateful=True)


@tool
async def test_input_required_result_capabilities(ctx: Context):
    questions = {"elicitation": NAME, "sampling": sample("Greet me"), "roots": ROOTS}
    declared = ctx.client_capabilities.model_dump(exclude_none=True)
    return await ask(ctx, {name: questions[name] for name in questions if name in declared})


# Prompts and resources


@prompt
def test_simple_prompt():
    return "This is a simple prompt for testing."


@prompt
def test_prompt_with_arguments(arg1: str, arg2: str):
    return f"Prompt with arguments: arg1={arg1!r}, arg2={arg2!r}"


@prompt
def test_prompt_with_embedded_resource(resourceUri: str):
    resource = embedded(resourceUri, "Embedded resource content for testing.")
    return [UserMessage(resource), "Please process the embedded resource above."]


@prompt
def test_prompt_with_image():
    return [UserMessage(IMAGE), "Please analyze the image above."]


@prompt
async def test_input_required_result_prompt(ctx: Context):
    return await ask(ctx, {"user_context": form("Which context?", context=TEXT)})


@server.completion()
async def complete(ref, argument, context):
    words = [word for word in ("paris", "park", "party") if word.startswith(argument.value)]
    return types.Completion(values=words)


@server.resource("test://static-text", description="Text")
@server.resource("test://watched-resource", name="watched", description="Text to subscribe to")
def static_text():
    return "This is the content of the static text resource."


@server.resource("test://static-binary", description="An image", mime_type="image/png")
def static_binary():
    return PIXEL


@server.resource("test://template/{id}/data", description="By id", mime_type="application/json")
def by_id(id: str):
    return json.dumps({"id": id, "templateTest": True, "data": f"Data for ID: {id}"})


async def accept(ctx, params):
    return types.EmptyResult()


# MCPServer has no public way to serve these requests of the older era.
for method, params_type in {
    "logging/setLevel": types.SetLevelRequestParams,
    "resources/subscribe": types.SubscribeRequestParams,
    "resources/unsubscribe": types.UnsubscribeRequestParams,
}.items():
    server._lowlevel_server.add_request_handler(method, params_type, accept)


def serve_http():
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    config = uvicorn.Config(server.streamable_http_app(), log_level="warning")
    uvicorn.Server(config).run([listener])


def refuse_first_request():
    """So that its client falls back to the other era, which the SDK then keeps to."""
    with open(0, "rb", buffering=0, closefd=False) as stdin:
        id = json.loads(stdin.readline())["id"]
    error = {"code": -32601, "message": "Method not found"}
    print(json.dumps({"jsonrpc": "2.0", "id": id, "error": error}), flush=True)


if __name__ == "__main__":
    if "--other-era" in sys.argv:
        refuse_first_request()
    serve_http() if "--http" in sys.argv else server.run()
