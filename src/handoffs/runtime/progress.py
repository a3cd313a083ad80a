"""Telling a runtime's `on_tokens` hook that a model's reply is arriving."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeAlias

from handoffs.core.logs import logger

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step

_CHARS_PER_TOKEN = 4

log = logger()


@dataclasses.dataclass(frozen=True)
class TokenProgress:
    """How much of one reply has arrived. `tokens` is estimated from its length."""

    run: str
    step: str
    agent: str
    model: str
    tokens: int
    is_last: bool = False


TokenHook: TypeAlias = Callable[[TokenProgress], object]


@contextlib.contextmanager
def token_counter(
    step: Step, model: str, can_stream: bool
) -> Iterator[Callable[[str], None] | None]:
    """A function for each piece of a reply, which any thread may call. None if nobody listens."""
    run, hook = step.run, step.run.host.on_tokens
    if hook is None or not can_stream:
        yield None
        return
    agent, characters = step.parent.target.name if step.parent else "", 0

    def report(is_last: bool = False) -> None:
        tokens = -(-characters // _CHARS_PER_TOKEN)
        try:
            hook(TokenProgress(run.id, step.id, agent, model, tokens, is_last))
        except Exception as error:  # a display must not fail the work that it shows
            log.warning("on_tokens failed: %r", run.secrets.scrub(repr(error)))

    def count(text: str) -> None:
        nonlocal characters
        if text and not step.closed:
            characters += len(text)
            run.loop.call_soon_threadsafe(report)

    report()
    try:
        yield count
    finally:
        run.loop.call_soon(report, True)
