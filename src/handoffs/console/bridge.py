"""The running bridge's servers."""

from __future__ import annotations

import shlex

import msgspec
from aiohttp import web

from handoffs.bridge import control
from handoffs.bridge.home import Home
from handoffs.console.requests import body_of
from handoffs.ledger.views import View


class _Order(msgspec.Struct):
    server: str


def _view(status: control.Status | None) -> View:
    if status is None:
        return {"bridge": None}
    console = shlex.join(["handoffs", "ui", "--ledger", status.ledger])
    return {"bridge": msgspec.to_builtins(status) | {"console": console}}


async def bridge(request: web.Request) -> View:
    return _view(await control.status(Home()))


async def recycle(request: web.Request) -> View:
    return _view(await control.recycle(Home(), (await body_of(request, _Order)).server))
