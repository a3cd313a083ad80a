"""The console's routes, and the loopback server that offers them."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from handoffs.console import access, bridge, deciding, looking
from handoffs.console.ledgers import LEDGERS, Place, Shown
from handoffs.core.errors import HandoffsError, UsageError
from handoffs.core.payloads import encode
from handoffs.core.secrets import Secrets
from handoffs.ledger.views import View

_HOST = "127.0.0.1"
_STATIC = Path(__file__).parent / "static"
_SHUTDOWN_S = 0.5

_READS = (
    looking.news,
    looking.runs,
    looking.run,
    looking.graph,
    looking.timeline,
    looking.changes,
    looking.costs,
    looking.why,
    looking.gates,
    deciding.inbox,
    deciding.item,
    bridge.bridge,
)
_ACTIONS = (deciding.decide, bridge.recycle)


def _as_json(view: Callable[[web.Request], Awaitable[View]]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            status, data = 200, await view(request)
        except HandoffsError as error:
            status = 400 if isinstance(error, UsageError) else 503
            data = {"error": Secrets().scrub(str(error))}
        return web.Response(status=status, body=encode(data), content_type="application/json")

    return handle


async def _page(request: web.Request) -> web.FileResponse:
    return web.FileResponse(_STATIC / "index.html")


def _app(ledgers: dict[str, Shown], token: str) -> web.Application:
    app = web.Application(middlewares=[access.guard(token)])
    app[LEDGERS] = ledgers
    app.on_response_prepare.append(access.restrict)
    app.add_routes([web.get("/", _page), web.static("/static", _STATIC)])
    app.add_routes(web.get(f"/api/{view.__name__}", _as_json(view)) for view in _READS)
    app.add_routes(web.post(f"/api/{view.__name__}", _as_json(view)) for view in _ACTIONS)
    return app


@contextlib.asynccontextmanager
async def serving(places: Mapping[str, Place], port: int = 0) -> AsyncIterator[str]:
    """Serve these ledgers, of which the first is the one to open on. Yields the address."""
    token = secrets.token_urlsafe(32)
    ledgers = {name: Shown(place) for name, place in places.items()}
    runner = web.AppRunner(_app(ledgers, token), access_log=None, shutdown_timeout=_SHUTDOWN_S)
    async with contextlib.AsyncExitStack() as stack:
        for shown in ledgers.values():
            stack.push_async_callback(shown.close)
        if (first := next(iter(ledgers.values()))).exists:
            await first.runtime()  # so that a ledger that cannot be used is refused at once
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, _HOST, port).start()
        except (OSError, OverflowError) as error:
            raise UsageError(
                f"The console cannot listen on port {port} ({error}). Give another with --port, "
                "or leave it out for a free one."
            ) from None
        yield f"http://{_HOST}:{runner.addresses[0][1]}/?token={token}"
