"""A Streamable HTTP server that misbehaves on request. It runs in the test's own event loop.

Tools: echo reads and note writes. Each answers with its `text`. `faults` holds what to do in place
of the next replies to a call, after it has run. `door` may answer any request before it runs.
"""

import asyncio
import json
import secrets

from aiohttp import web

from handoffs.mcp import headers

MODERN = "2026-07-28"
STREAM = {"Content-Type": "text/event-stream"}
OFFERED = {"capabilities": {"tools": {"listChanged": True}}}
COMPLETE = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def tool(name):
    properties = {"text": {"type": "string"}, "zone": {"type": "string", "x-mcp-header": "Zone"}}
    schema = {"type": "object", "properties": properties}
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": name == "echo"}}


def event(message):
    return b"data: %b\n\n" % json.dumps(message, ensure_ascii=False).encode()


def error(status, id, code, text):
    body = {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}}
    return web.json_response(body, status=status)


async def stream(http, *chunks):
    response = web.StreamResponse(headers=STREAM)
    await response.prepare(http)
    for chunk in chunks:
        await response.write(chunk)
        await asyncio.sleep(0.001)
    return response


class Remote:
    def __init__(self, era, tls=None):
        self.is_modern, self._tls = era == MODERN, tls
        self.seen = []  # each request, with its message
        self.writes, self.faults, self.sessions = [], [], set()
        self.door = lambda http, message: None
        self.unasked = asyncio.Queue()  # for the GET stream, which None ends
        self.replays = {}  # by Last-Event-ID

    async def __aenter__(self):
        server = web.Server(self._handle, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        scheme = "https" if self._tls else "http"
        self.origin = f"{scheme}://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{self.origin}/mcp"
        return self

    async def __aexit__(self, *_):
        if self._runner.sites:
            await self._runner.cleanup()

    def requests(self, method):
        return [http for http, message in self.seen if message.get("method", http.method) == method]

    async def _handle(self, http):
        message = await http.json() if http.method == "POST" else {}
        self.seen.append((http, message))
        if (response := self.door(http, message)) is not None:
            return response
        id, method = message.get("id"), message.get("method")
        if self.is_modern:
            if (
                http.headers.get(headers.VERSION) != MODERN
                or http.headers[headers.METHOD] != method
            ):
                return web.Response(status=400)
        elif method == "initialize":
            self.sessions.add(session := secrets.token_hex(8))
            info = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "far", "version": "1"}}
            reply = {"jsonrpc": "2.0", "id": id, "result": OFFERED | info}
            return web.json_response(reply, headers={headers.SESSION: session})
        elif (session := http.headers.get(headers.SESSION)) not in self.sessions:
            return error(404 if session else 400, None, -32600, "No such session")
        if http.method == "GET":
            return await self._get(http)
        if id is None or method is None:
            return web.Response(status=202)
        return await self._answer(http, id, method, message.get("params", {}))

    async def _get(self, http):
        if replay := self.replays.get(http.headers.get("Last-Event-ID")):
            return await stream(http, replay)
        response = await stream(http)
        while message := await self.unasked.get():
            await response.write(event(message))
        return response

    async def _answer(self, http, id, method, params):
        result, arguments = {}, params.get("arguments", {})
        if method == "server/discover":
            result = OFFERED | {"supportedVersions": [MODERN]}
        elif method == "tools/list":
            result = {"tools": [tool("echo"), tool("note")]}
        elif method == "tools/call":
            zone = http.headers.get("Mcp-Param-Zone")
            if self.is_modern and not headers.agrees(zone, arguments.get("zone")):
                return error(400, id, -32020, "Header mismatch")
            if params["name"] == "note":
                self.writes.append(arguments["text"])
            result = {"content": [{"type": "text", "text": arguments["text"]}]}
        reply = {
            "jsonrpc": "2.0",
            "id": id,
            "result": result | COMPLETE if self.is_modern else result,
        }
        if method == "tools/call" and self.faults:
            response = self.faults.pop(0)(http, reply)
            return await response if asyncio.iscoroutine(response) else response
        return web.json_response(reply)
