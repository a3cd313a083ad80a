"""Reading what the page sends."""

from __future__ import annotations

from typing import TypeVar

import msgspec
from aiohttp import web

from handoffs.core.errors import UsageError

T = TypeVar("T")


async def body_of(request: web.Request, form: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=form)
    except ValueError as error:
        raise UsageError(f"The request does not fit {request.path}: {error}.") from None


def number_in(request: web.Request, name: str) -> int | None:
    try:
        return int(request.query[name]) if name in request.query else None
    except ValueError:
        raise UsageError(f"{name} takes a whole number.") from None
