"""A web service that refunds orders, and asks a person about the large ones."""

import argparse
import asyncio
import hmac
import logging
import os
import socket
import sqlite3
import sys
from pathlib import Path

import msgspec
from aiohttp import web
from pydantic import BaseModel, Field, ValidationError
from refunding import refund
from shop import Shop

import handoffs as hf

PATIENCE_S = 10
SHORTEST_TOKEN = 16
RUNTIME, TOKEN = web.AppKey("runtime", hf.Runtime), web.AppKey("token", str)

log = logging.getLogger("refunds")
routes = web.RouteTableDef()


class RefundRequest(BaseModel, strict=True):
    id: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    order: int = Field(ge=0, lt=2**63)


@routes.post("/refunds")
async def ask_for_refund(request: web.Request) -> web.Response:
    # A page on another site can make a browser post text here, but not JSON.
    if request.content_type != "application/json":
        return error(415, "Send the body as application/json.")
    asked = RefundRequest.model_validate_json(await request.read())
    # The request's id names the run, so a repeated request joins the first.
    await request.app[RUNTIME].start(refund, asked.order, id=f"refund-{asked.id}")
    return await progress(request, f"refund-{asked.id}")


@routes.get("/refunds/{id}")
async def show_refund(request: web.Request) -> web.Response:
    try:
        return await progress(request, f"refund-{request.match_info['id']}")
    except hf.UsageError:
        return error(404, "No request has that id.")


@routes.get("/inbox")
async def show_inbox(request: web.Request) -> web.Response:
    require_token(request)
    return web.json_response(msgspec.to_builtins(await request.app[RUNTIME].inbox()))


@routes.post("/inbox/{id}/{decision:approve|deny}")
async def decide(request: web.Request) -> web.Response:
    require_token(request)
    runtime = request.app[RUNTIME]
    record = runtime.approve if request.match_info["decision"] == "approve" else runtime.deny
    item = await record(request.match_info["id"], by="staff")
    return await progress(request, item.run)


async def progress(request: web.Request, run: str) -> web.Response:
    """How a run stands. The reasons in its outcome are for staff, so a customer gets the code."""
    try:
        outcome = await asyncio.wait_for(request.app[RUNTIME].outcome(run), PATIENCE_S)
    except TimeoutError:  # only the wait ends; the run goes on
        return web.json_response({"status": "working"}, status=202)
    match outcome:
        case hf.Completed(value=decision) if decision.refund:
            return web.json_response({"status": "refunded", "refund": decision.refund.model_dump()})
        case hf.Completed(value=decision):
            return web.json_response({"status": "declined", "reason": decision.declined})
        case hf.InputRequired() | hf.Unknown():
            return web.json_response({"status": "waiting"}, status=202)
        case _:
            return web.json_response({"status": outcome.status, "reason": outcome.reason.code})


def require_token(request: web.Request) -> None:
    given, wanted = request.headers.get("Authorization", ""), f"Bearer {request.app[TOKEN]}"
    if not hmac.compare_digest(os.fsencode(given), os.fsencode(wanted)):
        message = "Send the header `Authorization: Bearer TOKEN`, with the value of REFUNDS_TOKEN."
        raise web.HTTPUnauthorized(text=message, headers={"WWW-Authenticate": "Bearer"})


def error(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


@web.middleware
async def clear_errors(request: web.Request, handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ValidationError:
        return error(400, 'Send a body like {"id": "r1", "order": 1001}.')
    except hf.UsageError as refusal:
        return error(409, str(refusal))


def page_someone(item: hf.InboxItem) -> None:
    log.warning("Item %s waits for a person: %s", item.id, item.text)


def create_app(shop: Shop, token: str, **settings) -> web.Application:
    async def with_runtime(app: web.Application):
        # While it is open, it continues the runs that an earlier process left behind.
        async with hf.Runtime(flows=[refund], deps=shop, on_wait=page_someone, **settings) as app[
            RUNTIME
        ]:
            yield

    app = web.Application(middlewares=[clear_errors])
    app[TOKEN] = token
    app.cleanup_ctx.append(with_runtime)
    app.add_routes(routes)
    return app


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    parser.add_argument("--port", type=int, default=8080, help="default: 8080; 0 takes a free one")
    parser.add_argument("--db", type=Path, default="shop.db", help="default: shop.db")
    options = parser.parse_args()
    token = os.environ.get("REFUNDS_TOKEN", "")
    if len(token) < SHORTEST_TOKEN:
        sys.exit(f"Set REFUNDS_TOKEN to a secret of {SHORTEST_TOKEN} characters or more.")
    logging.basicConfig(format="%(message)s")
    try:
        app = create_app(Shop(options.db), token)
        listener = socket.create_server((options.host, options.port))
        web.run_app(app, sock=listener, print=lambda text: print(text, flush=True))
    except (OSError, OverflowError, sqlite3.Error, hf.HandoffsError) as cause:
        sys.exit(f"Cannot serve {options.db} on {options.host}:{options.port}: {cause}")


if __name__ == "__main__":
    main()
