"""a2a-sdk's own server on loopback, behind a relay that can lose a reply. Its agent is a script."""

import asyncio
import contextlib
import json
import socket

import uvicorn
from a2a import types
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.responses import Response

from tests.support import until


class Remote(AgentExecutor):
    """`work(task, text)` is the agent. `faults` has, for a method, what befalls its next calls:
    "drop" or "hold" its reply, "lose" the request, or an HTTP status."""

    def __init__(self):
        self.work, self.makes_tasks = None, True
        self.heard, self.headers, self.faults = [], [], {}
        self.released = asyncio.Event()
        self._store = InMemoryTaskStore()

    async def execute(self, context, event_queue):
        self.heard.append(context.message)
        if self.makes_tasks and not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await self.work(task, context.get_user_input())

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    async def states(self):
        page = await self._store.list(types.ListTasksRequest(page_size=100), ServerCallContext())
        names = [types.TaskState.Name(task.status.state) for task in page.tasks]
        return [name.removeprefix("TASK_STATE_").lower() for name in names]

    @contextlib.asynccontextmanager
    async def serving(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        interface = types.AgentInterface(
            url=self.url, protocol_binding="JSONRPC", protocol_version="1.0"
        )
        self.card = types.AgentCard(
            name="remote",
            supported_interfaces=[interface],
            default_input_modes=["text/plain", "application/json"],
        )
        handler = DefaultRequestHandler(self, self._store, self.card)
        routes = create_agent_card_routes(self.card) + create_jsonrpc_routes(handler, "/")
        self._app = Starlette(routes=routes + create_rest_routes(handler))
        config = uvicorn.Config(
            self._relay, interface="asgi3", lifespan="off", ws="none", log_config=None
        )
        self._server = server = uvicorn.Server(config)
        server.capture_signals = contextlib.nullcontext
        serving = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        try:
            yield self
        finally:
            self.released.set()
            await handler.aclose()
            server.should_exit = server.force_exit = True
            await serving

    async def _relay(self, scope, receive, send):
        body, more = b"", True
        while more:
            part = await receive()
            body, more = body + part.get("body", b""), part.get("more_body")
        self.headers.append(dict(scope["headers"]))
        method = json.loads(body or "{}").get("method")
        fault = next(self.faults.get(method, iter(())), None)
        parts, reply = [{"type": "http.request", "body": body}], []

        async def again():
            return parts.pop() if parts else await receive()

        async def keep(part):
            reply.append(part)

        if fault != "lose":
            refusal = isinstance(fault, int) and Response(None, fault, {"Retry-After": "0.05"})
            await (refusal or self._app)(scope, again, keep)
        if fault == "hold":
            await self.released.wait()
        if fault in ("drop", "lose"):
            for connection in list(self._server.server_state.connections):
                if connection.client == scope["client"]:
                    connection.transport.abort()
            await receive()
            return
        for part in reply:
            await send(part)
