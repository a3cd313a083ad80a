"""The inbox, and decisions that bind to what the page showed."""

from __future__ import annotations

from typing import Literal

import msgspec
from aiohttp import web

from handoffs.console.ledgers import shown_for
from handoffs.console.requests import body_of
from handoffs.core.errors import UsageError
from handoffs.core.inbox import InboxItem
from handoffs.core.payloads import digest, encode
from handoffs.ledger import views
from handoffs.ledger.views import View
from handoffs.runtime import typed

_LISTED = 100


class _Decision(msgspec.Struct, forbid_unknown_fields=True):
    """`text` is as it was typed: an answer, the reason for a denial, or a write's result."""

    id: str
    digest: str
    verb: str
    text: str = ""
    amounts: dict[Literal["rounds", "tokens", "usd", "handoffs"], int | float] = {}


def _digest_of(item: InboxItem) -> str:
    """Of all that was asked, and nothing of what became of it."""
    asked = msgspec.structs.replace(item, state="open", answer=None, by=None, decided_at=None)
    return digest(encode(asked), 32)


async def inbox(request: web.Request) -> View:
    shown = shown_for(request)
    cells = await shown.waiting() if shown.exists else []
    listed = (msgspec.json.decode(cell.body, type=InboxItem) for cell in cells[:_LISTED])
    return {"items": [views.item_brief(each) for each in listed], "count": len(cells)}


async def item(request: web.Request) -> View:
    return await _item_view(request, request.query.get("id", ""))


async def _item_view(request: web.Request, id: str) -> View:
    shown = shown_for(request)
    desk = (await shown.runtime()).host.desk
    found, _ = await desk.item(id)
    return views.item_view(found) | {
        "digest": _digest_of(found),
        "expects": typed.expected(found.schema or {}),
        "cancel": shown.place.command("cancel", found.run),
        "standing": await shown.standing(found.run),
    }


async def decide(request: web.Request) -> View:
    decision = await body_of(request, _Decision)
    runtime, id, text = await shown_for(request).runtime(), decision.id, decision.text
    found, _ = await runtime.host.desk.item(id)
    if decision.digest != _digest_of(found):
        raise UsageError(f"{id} is not what was shown, so nothing was decided. Look at it again.")
    match decision.verb:
        case "approve":
            await runtime.approve(id)
        case "deny":
            await runtime.deny(id, text.strip() or None)
        case "answer":
            await typed.answer(runtime, id, text)
        case "applied":
            await typed.resolve(runtime, id, True, text or None)
        case "not_applied":
            await typed.resolve(runtime, id, False, None)
        case "extend":
            await runtime.host.desk.extend(id, dict(decision.amounts.items()), None)
        case other:
            raise UsageError(f"{other!r:.40} is not a decision.")
    return await _item_view(request, id)
