"""Streamable HTTP for one server, in both eras."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from aiohttp import web
from msgspec import DecodeError

from handoffs.bridge import stateless, words
from handoffs.bridge.requests import Refused, Request
from handoffs.bridge.servers import Server
from handoffs.bridge.sessions import Session
from handoffs.core.errors import HandoffsError
from handoffs.core.outcomes import Stop
from handoffs.core.payloads import encode
from handoffs.mcp import eras, headers, wire
from handoffs.mcp.wire import Message

KEEP_ALIVE_S = 15.0
MAX_BATCH = 100
_FLUSH_POLL_S = 0.005

_JSON = "application/json"
_STREAM = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
_MODERN_STATUS = {
    wire.METHOD_NOT_FOUND: 404,
    eras.HEADER_MISMATCH: 400,
    eras.MISSING_CAPABILITY: 400,
    eras.UNSUPPORTED_VERSION: 400,
}


def refusal(refused: Refused, id: int | str | None = None) -> web.Response:
    return web.Response(body=encode(refused.reply(id)), status=refused.status, content_type=_JSON)


async def respond(http: web.BaseRequest, server: Server, client: str) -> web.StreamResponse:
    """Raises `Refused` for what has no request's id to answer under."""
    if http.method == "POST":
        return await _post(http, server, client)
    instance = http.headers.get(headers.INSTANCE)
    if http.method == "DELETE" and instance:
        server.stateless.end(client, instance)
        if headers.SESSION not in http.headers:
            return web.Response()
    if http.method not in ("GET", "DELETE") or headers.SESSION not in http.headers:
        return web.Response(status=405, headers={"Allow": "POST"})
    session = await _session(http, server, client)
    if http.method == "DELETE":
        await session.end()
        return web.Response()
    request = Request(wire.request("GET"), client, {"Accept": _STREAM["Content-Type"]})
    session.listen(request)
    try:
        return await _stream(http, [request])
    finally:
        session.leave(request)


async def _session(http: web.BaseRequest, server: Server, client: str) -> Session:
    id, version = http.headers.get(headers.SESSION), http.headers.get(headers.VERSION)
    if id is None:
        raise Refused(wire.INVALID_REQUEST, f"No {headers.SESSION}. Send `initialize` first.")
    if version is not None and version not in eras.LEGACY_VERSIONS:
        raise Refused(wire.INVALID_REQUEST, f"A session has no version {version!r:.40}.")
    return await Session.find(server, id, client)


async def _read(http: web.BaseRequest) -> tuple[list[Message], bool]:
    """Its messages, and whether they came as a batch."""
    if not http.headers.get("Content-Type", "").lower().startswith(_JSON):
        raise Refused(wire.INVALID_REQUEST, f"Send Content-Type: {_JSON}.", 415)
    try:
        if (http.content_length or 0) > wire.MAX_BYTES:
            raise web.HTTPRequestEntityTooLarge(wire.MAX_BYTES, 0)
        body = await http.read()
        if not body.isascii():
            body.decode()  # parts that stay raw are not checked by the parser
        messages = wire.parse(body)
    except web.HTTPRequestEntityTooLarge:
        problem = f"The message is over {wire.MAX_BYTES // 2**20} MB. Send less at a time."
        raise Refused(wire.INVALID_REQUEST, problem, 413) from None
    except UnicodeDecodeError:
        raise Refused(wire.PARSE_ERROR, "The message is not UTF-8.") from None
    except ValueError as error:
        raise Refused(wire.PARSE_ERROR, f"The message {error}.") from None
    if not 0 < len(messages) <= MAX_BATCH:
        raise Refused(wire.INVALID_REQUEST, f"A batch has 1 to {MAX_BATCH} messages.")
    return messages, body[:64].lstrip().startswith(b"[")


async def _post(http: web.BaseRequest, server: Server, client: str) -> web.StreamResponse:
    messages, is_batch = await _read(http)
    message = messages[0]
    if is_batch or message.id is None or message.method is None:
        return await _post_all(http, server, client, messages)
    request, more = None, {}
    try:
        request = Request(message, client, http.headers)
        if _is_modern(request):
            stateless.check(request)
            await _guarded(server, server.stateless.serve, request)
        elif request.method == "initialize":
            if session := await _begin(server, request):
                more[headers.SESSION] = session.id
        else:
            session = await _session(http, server, client)
            session.enter(request)
            await _guarded(server, session.serve, request)
        if not (request.said or request.is_over):
            await request.news()
        if request.said or request.reply is None:
            return await _stream(http, [request])
        reply, status = request.reply, 200
        if reply.error and not request.session:
            status = _MODERN_STATUS.get(eras.code_of(reply), 200)
        response = web.Response(body=encode(reply), status=status, content_type=_JSON, headers=more)
        if request.needs_receipt:
            with contextlib.suppress(ConnectionError):
                await response.prepare(http)
                await response.write_eof()
                await _flushed(http, request)
        return response
    except Refused as refused:
        return refusal(refused, message.id)
    finally:
        if request:
            _leave(request)


def _is_modern(request: Request) -> bool:
    if request.meta.version is not None:
        return True
    version = request.headers.get(headers.VERSION)
    is_legacy = version is None or version in eras.LEGACY_VERSIONS
    return not (is_legacy or headers.SESSION in request.headers or request.method == "initialize")


async def _begin(server: Server, request: Request) -> Session | None:
    try:
        return await Session.begin(server, request)
    except HandoffsError as error:
        request.answer(words.failed(request, error))
        return None


async def _guarded(
    server: Server, serve: Callable[[Request], Awaitable[None]], request: Request
) -> None:
    try:
        await serve(request)
    except (HandoffsError, TimeoutError, Stop) as error:
        is_repeat = await server.bridge.writes.is_repeat(request, server.name)
        request.tell(words.failed(request, error, is_repeat))
    except DecodeError as error:  # such as a number that no float holds
        raise Refused(wire.INVALID_PARAMS, f"The parameters are malformed: {error}") from None


def _leave(request: Request) -> None:
    request.leave()
    if request.session:
        request.session.leave(request)


async def _post_all(
    http: web.BaseRequest, server: Server, client: str, messages: list[Message]
) -> web.StreamResponse:
    """Notifications, replies, and the batches of the 2025-03-26 revision."""
    asking = [each for each in messages if each.id is not None and each.method is not None]
    if not asking and http.headers.get(headers.VERSION) == eras.MODERN_VERSION:
        return web.Response(status=202)  # that era has none which a server acts on
    session = await _session(http, server, client)
    requests = [Request(each, client, http.headers) for each in asking]
    for message in messages:
        if message.id is None or message.method is None:
            session.take(message)
    try:
        for request in requests:
            session.enter(request)
            try:
                await _guarded(server, session.serve, request)
            except Refused as refused:
                request.answer(refused.reply(None))
        return await _stream(http, requests) if requests else web.Response(status=202)
    finally:
        for request in requests:
            _leave(request)


async def _stream(http: web.BaseRequest, requests: list[Request]) -> web.StreamResponse:
    response, unanswered = web.StreamResponse(headers=_STREAM), list(requests)
    with contextlib.suppress(ConnectionError):
        await response.prepare(http)
        while unanswered:
            news = [each.news() for each in unanswered]
            done, _ = await asyncio.wait(news, timeout=KEEP_ALIVE_S, return_when="FIRST_COMPLETED")
            if not done:
                await response.write(b":\n\n")
            for request in list(unanswered):
                said, request.said, is_over = request.said, [], request.is_over
                if reply := request.reply:
                    said.append(reply)
                if said:
                    await response.write(b"".join(map(_event, said)))
                if is_over:
                    unanswered.remove(request)
                    await _flushed(http, request)
                    _leave(request)
    return response


async def _flushed(http: web.BaseRequest, request: Request) -> None:
    """A reply is delivered once the system has all of it, with no cancel or disconnect before."""
    while (transport := http.transport) and not transport.is_closing():
        if not transport.get_write_buffer_size():
            request.was_delivered = not request.was_canceled
            return
        await asyncio.sleep(_FLUSH_POLL_S)


def _event(message: Message) -> bytes:
    return b"event: message\ndata: %b\n" % wire.on_a_line(encode(message))
