"""The commands by which a person decides. Their docstrings are the help pages."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated

from cyclopts import Parameter

from handoffs.bridge.home import RUN
from handoffs.cli.commands.options import DECIDING, Deciding
from handoffs.cli.drawing.screen import Line
from handoffs.cli.ids import refuse_a_run
from handoffs.cli.session import COMPLETED
from handoffs.core.effects import Effect
from handoffs.core.errors import UsageError
from handoffs.core.inbox import InboxItem
from handoffs.ledger.views import View, effect_view, item_view
from handoffs.runtime import typed
from handoffs.runtime.runtime import Runtime


def answer(id: str, value: str, /, *, deciding: Deciding = DECIDING) -> int:
    """Answer a question.

    Parameters
    ----------
    id
        The question's id, from `handoffs inbox`.
    value
        Text, a number, yes or no, or JSON: whichever the question expects.
    """
    return _decide(id, deciding, lambda runtime: typed.answer(runtime, id, value, deciding.by))


def extend(
    id: str,
    /,
    *,
    rounds: int | None = None,
    tokens: int | None = None,
    usd: float | None = None,
    handoffs: int | None = None,
    deciding: Deciding = DECIDING,
) -> int:
    """Let a halted team go on. With no amounts, it gets as much again of what ran out.

    Parameters
    ----------
    id
        The halt's id, from `handoffs inbox`.
    rounds
        More rounds.
    tokens
        More tokens for its budgets.
    usd
        More money for its budgets.
    handoffs
        More handoffs for its budgets.
    """
    return _decide(
        id,
        deciding,
        lambda runtime: runtime.extend(
            id, rounds, tokens=tokens, usd=usd, handoffs=handoffs, by=deciding.by
        ),
    )


def approve(id: str, /, *, deciding: Deciding = DECIDING) -> int:
    """Allow one action, once, with exactly the arguments that the inbox shows.

    Parameters
    ----------
    id
        The request's id, from `handoffs inbox`.
    """
    return _decide(id, deciding, lambda runtime: runtime.approve(id, by=deciding.by))


def deny(id: str, /, *, reason: str | None = None, deciding: Deciding = DECIDING) -> int:
    """Refuse an action.

    Parameters
    ----------
    id
        The request's id, from `handoffs inbox`.
    reason
        Why. Whoever asked is told.
    """
    return _decide(id, deciding, lambda runtime: runtime.deny(id, reason, by=deciding.by))


def resolve(
    id: str,
    /,
    *,
    applied: bool = False,
    not_applied: bool = False,
    value: Annotated[str | None, Parameter(metavar="JSON")] = None,
    deciding: Deciding = DECIDING,
) -> int:
    """Settle a write that may or may not have happened. Look at its destination first.

    Parameters
    ----------
    id
        The effect's id, from `handoffs inbox`.
    applied
        It happened. For a held write: it is the earlier one, whose result its caller gets.
    not_applied
        It did not happen and no longer can, so it may be sent again.
    value
        With --applied: what the effect would have returned.
    """
    if applied == not_applied:
        raise UsageError("Say what happened to the write: either --applied or --not-applied.")
    return _decide(id, deciding, lambda rt: typed.resolve(rt, id, applied, value, deciding.by))


def _decide(
    id: str,
    options: Deciding,
    decision: Callable[[Runtime], Awaitable[InboxItem | tuple[Effect, str]]],
) -> int:
    session = options.session()

    async def record() -> tuple[View, str, bool]:
        async with session.open(id) as runtime:
            await refuse_a_run(runtime, id)
            decided = await decision(runtime)
            if isinstance(decided, InboxItem):
                view, run = item_view(decided), decided.run
            else:
                view, run = effect_view(decided[0]), decided[1]
            return view, run, await runtime.host.is_queued(run)

    view, run, is_queued = asyncio.run(record())
    what, by = view["action"] or view["id"], f" by {view['by']}" if view["by"] else ""
    recorded = Line(f"Recorded: {what} is {view['state']}{by}.")
    then = ("Its queue continues it", "show") if is_queued else ("To continue", "resume")
    if view["state"] == "used":
        recorded = Line(f"Nothing new: {what} was approved{by}, and has already been sent.")
        then = ("What became of it", "show")
    if not options.resume or RUN.fullmatch(run):
        session.report(view, lambda: [recorded, session.hint(*then, run)])
        return COMPLETED
    from handoffs.cli import driving

    session.err.show([recorded])
    return driving.drive(session, run, *driving.prepare(session, run))
