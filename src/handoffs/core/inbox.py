"""What waits for a person."""

from __future__ import annotations

import shlex
from datetime import datetime
from typing import Any, Literal

import msgspec

from handoffs.core.facts import Fact
from handoffs.core.payloads import preview

ItemKind = Literal["question", "approval", "unknown", "diverged", "halt"]
ItemState = Literal[
    "open", "answered", "extended", "approved", "denied", "resolved", "used", "void"
]

_ACTION_CHARS = 200
_NEXT_COMMAND: dict[ItemKind, str] = {
    "question": "`handoffs answer {id} VALUE`",
    "approval": "`handoffs approve {id}` or `handoffs deny {id}`",
    "unknown": "`handoffs resolve {id} --applied` or `handoffs resolve {id} --not-applied`",
    "diverged": "`handoffs approve {id}` or `handoffs deny {id}`",
    "halt": "`handoffs answer {id} VALUE`, `handoffs extend {id}` or `handoffs cancel {run}`",
}
_IF_THE_SAME = ", or `handoffs resolve {id} --applied` to go on with the earlier write instead"


class InboxItem(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One request to a person.

    An approval or an unknown write names its `effect`: the `action` and its exact `arguments`.
    `before` holds the readings that `evidence` replaces, when the approver is asked once more.
    `schema` is the JSON Schema of a question's answer, or of an unknown effect's result.
    """

    id: str
    kind: ItemKind
    run: str
    step: str
    text: str
    asked_at: datetime
    cause: str | None = None  # of a halt, or of a retry that diverged
    about: Any = None
    schema: dict[str, Any] | None = None
    effect: str | None = None
    repeats: str | None = None  # of a held write: the earlier effect that it may be
    action: str | None = None
    arguments: dict[str, Any] | None = None
    evidence: tuple[Fact, ...] = ()
    before: tuple[Fact, ...] = ()
    state: ItemState = "open"
    answer: Any = None
    answer_shape: Any = None  # if code gave the answer as an object
    by: str | None = None
    decided_at: datetime | None = None

    @property
    def next_command(self) -> str:
        command = _NEXT_COMMAND[self.kind] + (_IF_THE_SAME if self.repeats else "")
        return command.format(id=self.id, run=shlex.quote(self.run))


def action_of(name: str, arguments: dict[str, Any]) -> str:
    """A call as people are shown it."""
    return f"{name}({preview(arguments, _ACTION_CHARS)})"


def denial(item: InboxItem, action: str) -> str:
    """What the caller of a denied action is told."""
    said = f": {str(item.answer).rstrip('.')}" if item.answer else ""
    return f"{item.by} denied {action}{said}. It was not sent. Do not try it another way."
