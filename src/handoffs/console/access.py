"""Who may use the console, and what a browser may do with its answers.

A browser sends a cookie to every port of its host, so any other local server could learn one. The
cookie therefore opens only the page's own files. Data and decisions need the token, which the
page keeps in storage that belongs to its port, and sends in a header.
"""

from __future__ import annotations

import secrets

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from handoffs.runtime import loopback

_NO_TOKEN = "This needs the console's token. Open the address that `handoffs ui` printed."
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "strict-origin",  # `no-referrer` would also blank the Origin of a POST
    "Cache-Control": "no-store",
}


def _is(given: str, secret: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, secret)


def guard(token: str) -> Middleware:
    cookie = secrets.token_urlsafe(16)

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if problem := loopback.refusal(request.headers.get("Host"), request.headers.get("Origin")):
            raise web.HTTPForbidden(text=problem)
        name = f"handoffs-{request.get_extra_info('sockname')[1]}"  # each port has its own
        is_arriving = request.path == "/" and _is(request.query.get("token", ""), token)
        is_file = request.path == "/" or request.path.startswith("/static/")
        if not (
            is_arriving
            or (is_file and _is(request.cookies.get(name, ""), cookie))
            or _is(request.headers.get("Authorization", ""), f"Bearer {token}")
        ):
            raise web.HTTPUnauthorized(text=_NO_TOKEN, headers={"WWW-Authenticate": "Bearer"})
        response = await handler(request)
        if is_arriving:
            response.set_cookie(name, cookie, httponly=True, samesite="Lax")
        return response

    return check


async def restrict(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
