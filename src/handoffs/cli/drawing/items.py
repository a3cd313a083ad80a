"""Inbox items: how each kind is shown, and the ways to decide it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from handoffs.bridge.home import RUN
from handoffs.cli.drawing.evidence import evidence_lines
from handoffs.cli.drawing.screen import Line
from handoffs.cli.drawing.wording import ago, block, in_full, labelled, labelled_block
from handoffs.cli.session import Session
from handoffs.core.errors import UsageError
from handoffs.core.inbox import InboxItem, ItemKind
from handoffs.ledger.views import View
from handoffs.runtime.runtime import Runtime
from handoffs.runtime.typed import answer, expected, resolve, yes_or_no

_ITEMS_SHOWN = 5


class Kind(NamedTuple):
    title: str
    details: Callable[[View], Iterator[Line]]
    # By purpose: the command, and the words that follow the item's id.
    commands: Callable[[View], Mapping[str, tuple[str, ...]]]
    prompt: Callable[[View], str]
    decide: Callable[[Runtime, str, str], Awaitable[object]]  # given its id and the reply


def _question_details(item: View) -> Iterator[Line]:
    if (about := item["about"]) is not None:
        yield from labelled_block("about", about if isinstance(about, str) else in_full(about))
    yield labelled("expects", expected(item["schema"] or {}))


def _action_details(item: View) -> Iterator[Line]:
    """Never shortened: this is what the person decides on."""
    if item["action"]:
        yield labelled("action", (item["action"], "bold"))
    for name, value in (item["arguments"] or {}).items():
        yield from labelled_block("", f"{name} = {in_full(value)}", width=12)


def _unknown_details(item: View) -> Iterator[Line]:
    yield from _action_details(item)
    yield labelled("effect id", item["effect"])
    if _has_result(item):
        yield labelled("returns", expected(item["schema"]))


def _has_result(item: View) -> bool:
    return bool(item["schema"]) and item["schema"].get("type") != "null"


async def _approve_or_deny(runtime: Runtime, id: str, reply: str) -> InboxItem:
    if yes_or_no(reply):  # alone, since "yes but..." is no approval of exactly this
        return await runtime.approve(id)
    first, _, reason = reply.partition(" ")
    if yes_or_no(first.rstrip(",.:")) is False:
        return await runtime.deny(id, reason=reason.strip() or None)
    raise UsageError("Type yes, or no. A reason may follow no.")


async def _settle(runtime: Runtime, id: str, reply: str) -> None:
    first, _, result = reply.partition(" ")
    if first != "applied" and reply != "not-applied":
        raise UsageError("Type applied, or not-applied. Its result may follow applied.")
    await resolve(runtime, id, first == "applied", result or None)


async def _steer(runtime: Runtime, id: str, reply: str) -> object:
    if reply.lower() == "cancel":
        return await runtime.cancel((await runtime.host.desk.item(id))[0].run)
    return await (runtime.extend(id) if reply.lower() == "extend" else answer(runtime, id, reply))


_YES_OR_NO = {"To allow it": ("approve",), "To refuse it": ("deny",)}

KINDS: dict[ItemKind, Kind] = {
    "question": Kind(
        "Question",
        _question_details,
        lambda item: {"To answer": ("answer", "VALUE")},
        lambda item: "Your answer",
        answer,
    ),
    "approval": Kind(
        "Approval",
        _action_details,
        lambda item: _YES_OR_NO,
        lambda item: f"Allow {item['action']}? yes or no",
        _approve_or_deny,
    ),
    "unknown": Kind(
        "Unknown write",
        _unknown_details,
        lambda item: {
            "If it happened": ("resolve", "--applied", *("--value", "JSON") * _has_result(item)),
            "If it did not": ("resolve", "--not-applied"),
        },
        lambda item: f"applied{' RESULT' * _has_result(item)} or not-applied",
        _settle,
    ),
    "diverged": Kind(
        "Diverged run",
        _action_details,
        lambda item: _YES_OR_NO,
        lambda item: "Allow new writes? yes or no",
        _approve_or_deny,
    ),
    "halt": Kind(
        "Halted team",
        _question_details,
        lambda item: {"To steer it": ("answer", "VALUE"), "To let it go on": ("extend",)},
        lambda item: "extend, cancel, or your answer",
        _steer,
    ),
}


def item_lines(item: View) -> Iterator[Line]:
    kind = KINDS[item["kind"]]
    yield Line()
    yield Line(
        (f"{kind.title} {item['id']}", "bold cyan"),
        (f" from run {item['run']}, {ago(item['asked_at'])}", "dim"),
    )
    yield from block(item["text"], 2, "bold")
    yield from kind.details(item)
    yield from evidence_lines(item["evidence"], item["before"])
    if item["kind"] == "approval" and not item["evidence"] and not item["before"]:
        yield labelled("evidence", ("None: it rests on no recorded reading.", "yellow"))


def command_lines(session: Session, item: View) -> Iterator[Line]:
    resume = [] if RUN.fullmatch(item["run"]) else ["--resume"]
    for purpose, (name, *rest) in KINDS[item["kind"]].commands(item).items():
        yield session.hint(f"  {purpose}", name, item["id"], *rest, *resume)
    if item["kind"] == "halt":
        yield session.hint("  To stop it", "cancel", item["run"])


def waiting_lines(session: Session, items: Sequence[View], all: bool = False) -> Iterator[Line]:
    for item in items if all else items[:_ITEMS_SHOWN]:
        yield from item_lines(item)
        yield from command_lines(session, item)
    if len(items) > _ITEMS_SHOWN and not all:
        yield Line()
        yield session.hint(f"{len(items) - _ITEMS_SHOWN} more are waiting", "inbox")
