"""An errand for the official Python client, and the same one for the TypeScript client.

Each connects in one era, lists the tools, subscribes to `watch`, makes the calls in order, and
waits for news of `watch`. With `answers` it also answers sampling, elicitation and roots requests.
"""

import asyncio
import contextlib
import json
from pathlib import Path

import httpx2
import mcp
import mcp_types as types
from mcp.client.streamable_http import streamable_http_client

from tests.bridge.support import MODERN
from tests.servers import INSTALLED, real
from tests.support import PATIENCE_S, until

ANSWER_TYPES = {
    "sampling": types.CreateMessageResult,
    "elicitation": types.ElicitResult,
    "list_roots": types.ListRootsResult,
}


async def python(*, url, token, **errand):
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx2.AsyncClient(headers=headers, timeout=PATIENCE_S, trust_env=False) as http:
        return await python_over(streamable_http_client(url, http_client=http), **errand)


async def python_over(transport, *, era, calls, answers=None, watch=None):
    seen = {"results": [], "progress": [], "updated": []}

    def answering(kind):
        async def answer(*_):
            return ANSWER_TYPES[kind].model_validate(answers[kind])

        return answer

    async def on_progress(progress, *_):
        seen["progress"].append(progress)

    async def on_message(message):
        if isinstance(message, types.ResourceUpdatedNotification):
            seen["updated"].append(message.params.uri)

    async with contextlib.AsyncExitStack() as stack:
        client = mcp.Client(
            transport,
            mode="auto" if era == MODERN else "legacy",
            read_timeout_seconds=PATIENCE_S,
            message_handler=on_message,
            **{f"{kind}_callback": answering(kind) for kind in answers or ()},
        )
        await stack.enter_async_context(client)
        seen["era"] = client.protocol_version
        seen["tools"] = [tool.name for tool in (await client.list_tools()).tools]
        if watch and era == MODERN:
            await stack.enter_async_context(client.listen(resource_subscriptions=[watch]))
        elif watch:
            await client.subscribe_resource(watch)
        for name, arguments in calls:
            result = await client.call_tool(name, arguments, progress_callback=on_progress)
            seen["results"].append(result.model_dump(by_alias=True))
        await until(lambda: seen["updated"] or not watch)
    return seen


async def typescript(**errand):
    script = Path(__file__).with_suffix(".mjs").read_text()  # as text, to resolve imports from cwd
    node = await asyncio.create_subprocess_exec(
        *(real("node"), "--input-type=module", "--eval", script, json.dumps(errand)),
        cwd=INSTALLED,
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        output, _ = await asyncio.wait_for(node.communicate(), 2 * PATIENCE_S)
    finally:
        with contextlib.suppress(ProcessLookupError):
            node.kill()
    assert node.returncode == 0, "the client failed; its error is in the captured output"
    return json.loads(output)
