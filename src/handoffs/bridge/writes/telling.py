"""From what became of a write to the answer that its client gets."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import msgspec

from handoffs.bridge import words
from handoffs.bridge.catalog import Tool
from handoffs.core.effects import APPLIED, Effect, NotApplied
from handoffs.core.outcomes import Completed
from handoffs.ledger.history import History
from handoffs.mcp import wire
from handoffs.mcp.wire import Message
from handoffs.runtime.drivers import Entry
from handoffs.runtime.effects import book
from handoffs.runtime.effects.declaring import DEFAULT_SETTLE_S

if TYPE_CHECKING:
    from handoffs.bridge.writes.register import Writes

_RAISED = re.compile(r"\AIt raised \w+: ")  # so that an exit code comes first


class Heard(msgspec.Struct, gc=False):
    """How this process's latest send ended. An error reply is both."""

    reply: Message | None = None
    error: Exception | None = None


class Answer(msgspec.Struct, gc=False):
    """Once a final one is delivered, the same call is new.

    One with an `effect` is the server's own reply, which a repeat gets marked as recorded.
    """

    reply: Message
    is_final: bool = True
    effect: Effect | None = None


def note_on(effect: Effect) -> str:
    return words.repeat_note(f"{effect.at:%Y-%m-%d %H:%M:%S} UTC", effect.key is not None)


def of_send(heard: Heard, effect: Effect) -> Answer:
    """For a send that was answered, or provably wrote nothing."""
    if heard.reply:
        return Answer(heard.reply, effect=effect)
    return Answer(words.not_executed(heard.error))


def so_far(writes: Writes, run: str, tool: Tool, heard: Heard) -> Answer:
    """While a read-back goes on."""
    driver = writes.host.drivers.get(run)
    effect = driver and driver.run and driver.run.root.effect
    if effect and heard.reply and not heard.error:
        return Answer(heard.reply, effect=effect)
    next_step = words.to_wait(tool.policy.get("settle", DEFAULT_SETTLE_S))  # type: ignore[arg-type]
    return Answer(words.potentially_executed(heard.error, next_step), is_final=False)


async def of_run(writes: Writes, run: str, entry: Entry, tool: Tool, heard: Heard) -> Answer:
    """Begin or continue the run, and say how it stands."""
    ledger = writes.host.ledger
    row = await ledger.store.run(run)
    if row and row.status == "pruned":
        return Answer(words.pruned(row.note))
    outcome = await writes.runtime.finish(run, entry)
    if outcome.status == "input_required":
        *_, item = (await History(run).catch_up(ledger)).items.values()  # it may be decided by now
        return Answer(words.needs_approval(item.id, writes.option), is_final=False)
    if outcome.reason.code == "conflict":
        return Answer(words.conflict())
    delivery = await book.load(ledger, outcome.effects[0].id) if outcome.effects else None
    if delivery and delivery.effect.lowers:
        is_ours = writes.client_of(delivery.effect.run) == writes.client_of(run)
        cause = heard.error or (is_ours and _RAISED.sub("", delivery.problem))
        next_step = words.to_resolve(delivery.effect, writes.option)
        return Answer(words.potentially_executed(cause, next_step), is_final=False)
    if delivery and delivery.effect.state in APPLIED:
        effect = delivery.effect
        if heard.reply and not heard.error:
            return Answer(heard.reply, effect=effect)
        value = outcome.value if isinstance(outcome, Completed) else None
        if writes.client_of(effect.run) != writes.client_of(run):
            who, value = "the record of another client, whose result is not shown", None
        elif delivery.result_from == "reply" and value is not None:
            return Answer(wire.reply(None, value), effect=effect)
        else:
            who = (
                "a read-back" if delivery.result_from == "read_back" else effect.by or "the record"
            )
        note = f"Its server said: {heard.error}\n" if heard.reply else ""
        return Answer(words.vouched(who, value, note + note_on(effect), tool.has_output_schema))
    if outcome.status in ("rejected", "canceled"):
        return Answer(words.said("rejected", outcome.reason.message))
    if heard.reply and isinstance(heard.error, NotApplied):
        return Answer(heard.reply)
    return Answer(words.not_executed(heard.error or outcome.reason.message))
