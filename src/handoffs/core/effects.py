"""The life of an effect, as one table."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

import msgspec

from handoffs.core.errors import HandoffsError

EffectState = Literal[
    "proposed",
    "approved",
    "sent",
    "submitted",
    "confirmed",
    "unknown",
    "not_applied",
    "compensated",
]
Event = Literal[
    "approve",  # a person said yes
    "send",  # it passed the door
    "resend",  # its destination drops repeats
    "reply",  # its function returned
    "refuse",  # its function said that nothing was written, or was never entered
    "lose",  # a crash, a time-out or an exception
    "find",  # a read-back or a person found it
    "miss",  # a read-back could not find what a reply had promised
    "rule_out",  # a read-back after `settle`, or a person, showed that it never landed
    "undo",  # its compensation was confirmed
]

TRANSITIONS: dict[EffectState, dict[Event, EffectState]] = {
    "proposed": {"approve": "approved", "send": "sent"},
    "approved": {"send": "sent"},
    "sent": {"reply": "submitted", "refuse": "not_applied", "lose": "unknown"},
    "submitted": {"find": "confirmed", "miss": "unknown", "undo": "compensated"},
    "confirmed": {"undo": "compensated"},
    "unknown": {
        "reply": "submitted",
        "refuse": "not_applied",
        "lose": "unknown",
        "find": "confirmed",
        "rule_out": "not_applied",
        "resend": "sent",
    },
    # A reply outranks a person who ruled it out while its sender was still at work.
    "not_applied": {"approve": "approved", "send": "sent", "reply": "submitted"},
    "compensated": {},
}

UNWRITTEN: tuple[EffectState, ...] = ("proposed", "approved", "not_applied")
IN_DOUBT: tuple[EffectState, ...] = ("sent", "unknown")
APPLIED: tuple[EffectState, ...] = ("submitted", "confirmed")


class Effect(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One write, as an outcome lists it. `run`, `step` and `at` say who sent it, and when.

    It is `reused` when this call got the recorded result of that earlier one. `by` is the person
    who approved or resolved it.
    """

    id: str
    name: str
    action: str
    state: EffectState
    run: str
    step: str
    at: datetime
    call: str  # the digest of its name and arguments
    arguments: str = ""  # a keyed hash of those, which is the same for equal ones
    scope: tuple[tuple[str, str], ...] = ()  # the fingerprint of what else its function gets
    key: str | None = None
    reused: bool = False
    by: str | None = None
    contained: bool = False
    stopped: bool = False  # its sender has provably stopped
    waives: tuple[str, ...] = ()  # earlier effects that a person let it go ahead of
    version: int = 0
    sends: int = 0

    @property
    def send_id(self) -> str:
        """The id of its latest send: the one to resolve, and its id in the inbox."""
        return f"{self.id}-{self.sends}" if self.sends > 1 else self.id

    @property
    def lowers(self) -> bool:
        """Whether it makes an outcome `unknown`."""
        return self.state in IN_DOUBT and not (self.contained and self.stopped)

    def after(self, event: Event) -> Effect:
        if event not in TRANSITIONS[self.state]:
            raise HandoffsError(f"The effect {self.id} is {self.state}, and cannot take `{event}`.")
        return msgspec.structs.replace(self, state=TRANSITIONS[self.state][event])


class NotApplied(Exception):
    """Raise this in an effect when it is certain that nothing was written."""
