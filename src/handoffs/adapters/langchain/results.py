"""What LangChain's tools and graphs return, in a form that the ledger can hold, and back."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage
from langchain_core.messages.base import TextAccessor
from langgraph.types import Command, Send

from handoffs.core.errors import UsageError


class _Tag(enum.Enum):
    """Keys that no text from outside can pass for. Ledgers hold this class's name."""

    COMMAND = "command"
    SEND = "send"
    MESSAGE = "message"
    REMOVE = "remove"
    UNRECORDED = "unrecorded"


def messages_in(injected: Iterable[Any]) -> list[BaseMessage]:
    """The conversation, if it is among what the framework gave a tool."""
    for given in injected:
        state = getattr(given, "state", given)
        found = (
            state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
        )
        if isinstance(found, list) and found and isinstance(found[0], BaseMessage):
            return found
    return []


def as_data(value: Any, conversation: Sequence[BaseMessage] = ()) -> Any:
    """A message of the conversation is recorded as its place in it. Its id is new in each
    execution, so a recorded copy would be added to the conversation a second time."""
    places = {each.id: place for place, each in enumerate(conversation) if each.id}

    def convert(part: Any) -> Any:
        if isinstance(part, Command):
            fields = {"graph": part.graph, "update": part.update, "goto": part.goto}
            return {_Tag.COMMAND: convert(fields)}
        if isinstance(part, Send):
            return {_Tag.SEND: [part.node, convert(part.arg)]}
        if isinstance(part, BaseMessage) and part.id in places:
            if isinstance(part, RemoveMessage):
                return {_Tag.REMOVE: places[part.id]}
            is_changed = part != conversation[places[part.id]]
            return {_Tag.MESSAGE: [places[part.id], part if is_changed else None]}
        return str(part) if isinstance(part, TextAccessor) else _each(convert, part)

    return convert(value)


def from_data(value: Any, conversation: Sequence[BaseMessage]) -> Any:
    def convert(part: Any) -> Any:
        tag = next(iter(part)) if type(part) is dict and len(part) == 1 else None
        match tag:
            case _Tag.COMMAND:
                return Command(**convert(part[tag]))
            case _Tag.SEND:
                return Send(*convert(part[tag]))
            case _Tag.REMOVE:
                return RemoveMessage(conversation[part[tag]].id or "")
            case _Tag.MESSAGE:
                present, changed = conversation[part[tag][0]], part[tag][1]
                return changed.model_copy(update={"id": present.id}) if changed else present
            case _Tag.UNRECORDED:
                return _Unrecorded(part[tag])
        return _each(convert, part)

    return convert(value)


def unrecorded(artifact: Any) -> Any:
    """What is recorded in the place of an artifact that has no JSON form."""
    return {_Tag.UNRECORDED: type(artifact).__name__}


class _Unrecorded:
    """Stands for such an artifact after a resume. Using it is an error, not a wrong value."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UsageError(
            f"a tool's artifact, a {self._kind}, has no JSON form and did not survive the resume. "
            "Have the tool give plain data, or an address, as its artifact"
        )


def _each(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is dict:
        return {key: change(item) for key, item in value.items()}
    return type(value)(map(change, value)) if type(value) in (list, tuple) else value
