"""Inbox items: how each kind is shown, and the ways to decide it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import NamedTuple

from handoffs.cli.screen import Line
from handoffs.cli.session import Session
from handoffs.cli.values import expected, read_answer
from handoffs.cli.wording import ago, block, brief, call, duration, in_full, labelled
from handoffs.core.inbox import InboxItem
from handoffs.ledger.views import View
from handoffs.runtime.runtime import Runtime

_ITEMS_SHOWN = 5


class Kind(NamedTuple):
    title: str
    details: Callable[[View], Iterator[Line]]
    commands: dict[str, tuple[str, ...]]  # by purpose: the command, and what follows the id
    prompt: Callable[[View], str]
    decide: Callable[[Runtime, View, str], Awaitable[InboxItem]]  # from a reply to the prompt


def _question_details(item: View) -> Iterator[Line]:
    if item["about"] is not None:
        about = item["about"]
        first, *rest = (about if isinstance(about, str) else in_full(about)).split("\n")
        yield labelled("about", first)
        yield from (labelled("", row) for row in rest)
    yield labelled("expects", expected(item["schema"] or {}))


async def answer(runtime: Runtime, item: View, text: str, by: str | None = None) -> InboxItem:
    return await runtime.answer(item["id"], read_answer(text, item["schema"]), by=by)


KINDS = {
    "question": Kind(
        "Question",
        _question_details,
        {"To answer": ("answer", "VALUE")},
        lambda item: "Your answer",
        answer,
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
    for place, fact in enumerate(item["evidence"]):
        yield labelled("" if place else "evidence", *call(fact["source"], fact["scope"], 2000))
        yield labelled("", f"= {brief(fact['value'], 2000)}", width=12)
        yield labelled("", (_standing(fact), "dim"), width=12)


def _standing(fact: View) -> str:
    parts = [f"as of {ago(fact['as_of'])}"]
    if fact["final"]:
        parts.append("final")
    elif fact["max_age"] is not None:
        parts.append(f"good for {duration(fact['max_age'])}")
    if fact["version"]:
        parts.append(f"version {fact['version']}")
    if fact["hearsay"]:
        parts.append("hearsay, so only an inference")
    return ", ".join(parts)


def command_lines(session: Session, item: View) -> Iterator[Line]:
    for purpose, (name, *rest) in KINDS[item["kind"]].commands.items():
        yield session.hint(f"  {purpose}", name, item["id"], *rest, "--resume")


def waiting_lines(session: Session, items: Sequence[View], all: bool = False) -> Iterator[Line]:
    for item in items if all else items[:_ITEMS_SHOWN]:
        yield from item_lines(item)
        yield from command_lines(session, item)
    if len(items) > _ITEMS_SHOWN and not all:
        yield Line()
        yield session.hint(f"{len(items) - _ITEMS_SHOWN} more are waiting", "inbox")
