"""The ceiling for a bridge on aiohttp: one server, with nothing done but to renumber requests.

It has no sessions, streams, checks, records or supervision.

python -m benchmarks.bridge.relay PORT COMMAND...
"""

import asyncio
import itertools
import sys

import msgspec
import uvloop
from aiohttp import web

decode = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
encode = msgspec.json.encode


async def relay(port: str, *command: str) -> None:
    pipe = asyncio.subprocess.PIPE
    server = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, limit=1 << 24)
    numbers, waiting = itertools.count(), {}

    async def post(request: web.Request) -> web.Response:
        message = decode(await request.read())
        if "id" not in message:
            server.stdin.write(encode(message) + b"\n")
            return web.Response(status=202)
        number = next(numbers)
        waiting[number] = reply = asyncio.Future()
        server.stdin.write(encode(message | {"id": number}) + b"\n")
        body = encode(await reply | {"id": message["id"]})
        return web.Response(body=body, content_type="application/json")

    app = web.Application()
    app.router.add_post("/mcp", post)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(port)).start()
    async for line in server.stdout:
        message = decode(line)
        waiting.pop(int(bytes(message["id"]))).set_result(message)


if __name__ == "__main__":
    uvloop.run(relay(*sys.argv[1:]))
