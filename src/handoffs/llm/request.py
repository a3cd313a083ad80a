"""A request to a model and its reply, as each framework describes them to `call_model`."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from handoffs.llm.prices import ModelName, Tokens

DEFAULT_TIMEOUT_S = 600.0
# What a chat template adds to each message, and what a provider adds to a request with tools.
FRAME_TOKENS = 24
TOOL_PROMPT_TOKENS = {"anthropic": 1000, "bedrock": 1000}
MAX_CONTINUATIONS = 10  # of a reply that its provider has paused
_SHORTEST_CLIENT_TIMEOUT_S = 10.0  # Gemini refuses a request with a shorter one
_USABLE_CALL_ID = re.compile(r"\S+")


def time_limit(chosen_s: float | None, clients_own: object = None) -> float:
    """How long a request may take. A client that was given longer than our default keeps that."""
    own_s = clients_own if isinstance(clients_own, int | float) else 0
    return chosen_s or max(DEFAULT_TIMEOUT_S, own_s)


def client_timeout(limit_s: float) -> float:
    """What a client is told, so that it neither gives up early nor waits for ever."""
    return max(limit_s, _SHORTEST_CLIENT_TIMEOUT_S)


def is_readable(arguments: str) -> bool:
    """Whether a tool call's arguments are whole JSON, or left out."""
    try:
        json.loads(arguments or "{}")
    except ValueError:
        return False
    return True


class Attempt(NamedTuple):
    """How one attempt differs from the request as its framework made it."""

    max_tokens: int | None  # the limit to send in place of the request's own
    notes: tuple[str, ...]  # user messages to add at the end
    on_text: Callable[[str], None] | None  # if given, stream the reply and pass on each piece


@dataclasses.dataclass
class Reply:
    record: Any  # plain data, from which the framework's reply can be made again
    tokens: Tokens | None  # None if the provider did not count them
    ending: str  # in its provider's words
    is_empty: bool
    usd: float | None = None  # if the framework knows better than the price list
    live: Any = None  # the framework's own object


@dataclasses.dataclass
class Request:
    """None stands for a setting that the user left out."""

    models: Sequence[ModelName]  # several, if it falls back from one to the next
    send: Callable[[Attempt], Awaitable[Reply]]
    server: object  # what tells one server of a provider from another
    max_tokens: int | None = None
    max_retries: int | None = None
    timeout_s: float = DEFAULT_TIMEOUT_S
    longest_reply: int | None = None  # in tokens, with no `max_tokens`; if it is known
    thinking_tokens: int = 0  # any limit on the reply must be above this
    keys: Sequence[object] = ()
    can_stream: bool = True
    allows_empty: bool = False

    @property
    def name(self) -> str:
        return ", then ".join(each.model or "of no name" for each in self.models)


class CallIds:
    """The tool call ids of one handoff. Some servers repeat an id or send an empty one, which
    makes a framework drop a call, or a provider refuse the next request."""

    def __init__(self) -> None:
        self.taken: set[str] = set()

    def distinct(self, id: str | None) -> str:
        """The id that a call in a new reply is to have."""
        if not id or id in self.taken or not _USABLE_CALL_ID.fullmatch(id):
            id = f"call_{os.urandom(8).hex()}"
        self.taken.add(id)
        return id
