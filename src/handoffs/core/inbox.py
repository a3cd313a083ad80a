"""What waits for a person."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal

import msgspec

from handoffs.core.facts import Fact

ItemKind = Literal["question"]
ItemState = Literal["open", "answered", "void"]

_NEXT_COMMAND: dict[ItemKind, str] = {
    "question": "`handoffs answer {id} VALUE`",
}


class InboxItem(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One request to a person. `schema` is the JSON Schema of the answer to a question."""

    id: str
    kind: ItemKind
    run: str
    step: str
    text: str
    asked_at: datetime
    about: Any = None
    schema: dict[str, Any] | None = None
    evidence: tuple[Fact, ...] = ()
    state: ItemState = "open"
    answer: Any = None
    by: str | None = None
    decided_at: datetime | None = None

    @property
    def next_command(self) -> str:
        return _NEXT_COMMAND[self.kind].format(id=self.id)
