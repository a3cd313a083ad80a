"""One send of a write. Unlike a read, it outlives its client and its time-out."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable

from handoffs.bridge import words
from handoffs.bridge.calls import LONGEST_S, Call
from handoffs.bridge.requests import Request
from handoffs.bridge.uplinks import Uplink
from handoffs.core.payloads import decode, encode
from handoffs.mcp.connection import Connection
from handoffs.mcp.replies import fault_in
from handoffs.mcp.wire import Message

PICK_UP_S = 5.0  # for a client whose stream broke to come back
LAST_WORD_S = 2.0  # for a server that was told to stop to answer all the same
_GAVE_UP = "Its client gave up on it, and the server was told to stop"


class Flight(Call):
    """`end` is its reply, or its error. Past a time-out it goes on, and `on_late` hears its end."""

    follows_rounds = True
    was_canceled = False
    on_late: Callable[[Message | Exception | None], None] | None = None
    _cancel_at = math.inf
    _questions = 0  # that its server had asked before this round

    def __init__(self, uplink: Uplink, waiting: list[Request], timeout_s: float) -> None:
        super().__init__(uplink, waiting, timeout_s)
        self.end: asyncio.Future[Message] = asyncio.get_running_loop().create_future()

    @property
    def is_work(self) -> bool:
        return super().is_work and not (self.was_canceled and self.end.done())

    def send(self, connection: Connection, request: Request, message: Message) -> None:
        self._questions = connection.questions
        super().send(connection, request, message)

    @property
    def has_begun(self) -> bool:
        """Whether its tool may have been entered, and then asked for input."""
        return self._rounds > 1 or self.connection.questions > self._questions

    def recordable(self, reply: Message) -> bytes:
        """A tool's result with no credential in it, even for a reply that is a protocol error."""
        secrets = self.connection.secrets
        result = words.said("failed", str(reply.error, "utf-8")).result if reply.error else None
        json = bytes(result or reply.result)
        if not fault_in(reply):
            return secrets.withhold_in_json(json)
        try:
            return encode(secrets.scrub_data(decode(json)))
        except ValueError:  # such as a number that no float can hold
            said = secrets.scrub(json.decode(errors="replace"))
            return bytes(words.said("failed", said).result)

    def deserted(self, on_purpose: bool) -> None:
        """The last request that waited for it has gone."""
        self._cancel_at = time.monotonic() + (0 if on_purpose else PICK_UP_S)
        self.tick(time.monotonic())

    def joined(self, request: Request) -> None:
        self._cancel_at = math.inf
        super().joined(request)

    def renew(self, for_s: float = 0.0) -> None:
        if not (self.was_canceled or self.end.done()):
            super().renew(for_s)

    def tick(self, now: float) -> None:
        if now >= self._cancel_at and not self.was_canceled:
            if self.id:
                self.was_canceled, self.deadline = True, now + LAST_WORD_S
                self.connection.cancel(self.id)
            elif self._task:  # its client left in the middle of giving input
                self.cut_off("")
        super().tick(now)

    def cut_off(self, problem: str) -> None:
        if self.end.done():
            self.stop()
        elif not self.id:
            self.conclude(self.unfinished("The server asked for input, and did not get it"))
        else:
            if self.was_canceled:
                problem = _GAVE_UP
            else:
                self.uplink.server.failed(problem)
            self.waiting, self.deadline = [], time.monotonic() + LONGEST_S
            self.end.set_exception(TimeoutError(problem))

    def close(self, end: Message | Exception | None = None) -> None:
        super().close(end)
        on_late, self.on_late = self.on_late, None
        if on_late:
            on_late(end)

    def conclude(self, end: Message | Exception) -> None:
        self.close(end)
        if self.end.done():
            return
        if self.was_canceled and isinstance(end, Message) and fault_in(end):
            end = TimeoutError(_GAVE_UP)  # "Request cancelled" does not say how far it had come
        if isinstance(end, Exception):
            self.end.set_exception(end)
        else:
            self.end.set_result(end)
