"""A request on its way through a server, for all of its rounds.

A server that needs input asks in the way of its own era: a legacy one sends a request of its own,
and a modern one replies `input_required`. A call puts that to its client in the client's way.
"""

from __future__ import annotations

import asyncio
import os
import time
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from handoffs.bridge import words
from handoffs.bridge.requests import OUR_STATE, Request
from handoffs.core.effects import NotApplied
from handoffs.core.errors import HandoffsError
from handoffs.mcp import eras, wire
from handoffs.mcp.connection import Connection
from handoffs.mcp.errors import NoAnswer, NotSent
from handoffs.mcp.headers import NAMED_BY
from handoffs.mcp.replies import fault_in
from handoffs.mcp.wire import Message

if TYPE_CHECKING:
    from handoffs.bridge.uplinks import Question, Uplink
    from handoffs.runtime.gates.tickets import Ticket

LONGEST_S = 3600.0  # however much progress it reports
ROUND_S = 600.0  # for a client to come back with the input
MAX_ROUNDS = 100
_MISSED_KEPT = 16
_LISTEN = "subscriptions/listen"


class _Interim(msgspec.Struct, rename="camel"):
    result_type: Any = None
    request_state: Any = None
    input_requests: dict[str, dict[str, Any]] | None = None


_decode_interim = msgspec.json.Decoder(_Interim).decode


class Call:
    """It ends when its client leaves or its time is up, which is right for all but writes."""

    connection: Connection
    origin: Request  # the one whose round this is
    id = 0  # of the round that the server has yet to answer
    ticket: Ticket | None = None
    state = ""  # what a modern client quotes when it answers a legacy server
    questions: dict[str, Question] | None = None
    follows_rounds = False  # even where they could pass through untouched
    _rounds = 0
    _may_have_acted = False
    _interim: Message | None = None
    _given: tuple[Request, ...] = ()  # those that were handed the latest interim reply
    _missed: tuple[Message, ...] = ()  # progress that came while its client was getting input
    _end: Message | Exception | None = None
    _task: asyncio.Task[None] | None = None

    def __init__(self, uplink: Uplink, waiting: list[Request], timeout_s: float | None) -> None:
        self.uplink, self.waiting, self.timeout_s = uplink, waiting, timeout_s
        self.began = time.monotonic()
        self.deadline = self.began + (timeout_s or 0)

    def send(self, connection: Connection, request: Request, message: Message) -> None:
        """One round. Raises `NotSent` or `UsageError`."""
        self.connection, self.origin, self._interim = connection, request, None
        as_is = connection.is_modern is (request.session is None)
        if connection.is_modern and request.session:
            message = request.session.for_modern_server(message)
        self.id = connection.send(message, self, as_is and not request.meta.progress_token)
        self._rounds += 1
        self.uplink.calls[self] = None
        if self.uplink.unasked:
            self.uplink.place_questions()

    def joined(self, request: Request) -> None:
        """Another request has come to wait for it."""
        self.renew()
        if self.questions is not None and request.params.request_state == self.state:
            self.origin = request
            for key, answer in wire.fields(request.params.input_responses).items():
                if question := self.questions.pop(key, None):
                    question.answered(answer)
            missed, self._missed = self._missed, ()
            for notification in missed:
                self.heard(notification)
        if self._end is not None:
            self.conclude(self._end)
        elif self.uplink.unasked:  # they came while its client was away
            self.uplink.place_questions()
        elif self._interim and self._is_next_round(request):
            self._interim = None
            self._task = self.uplink.spawn(self._next_round(request, request.message))
        self.offer()

    def _is_next_round(self, request: Request) -> bool:
        """Otherwise it repeats a round that the server has had, and gets the latest reply."""
        if request.round is None or request.session or self._task:
            return False
        return request.round != self.origin.round or any(it.was_delivered for it in self._given)

    def left(self, request: Request) -> None:
        if request in self.waiting:
            self.waiting.remove(request)
            if not self.waiting:
                self.stop()

    def renew(self, for_s: float = 0.0) -> None:
        if self.timeout_s is not None:
            longest = self.began + max(LONGEST_S, self.timeout_s)
            self.deadline = min(time.monotonic() + max(for_s, self.timeout_s), longest)

    def tick(self, now: float) -> None:
        # With its connection gone, an exit code is about to come, which says more.
        is_due = self.timeout_s is not None and now > self.deadline
        if is_due and (not self.id or self.connection.is_open):
            self.cut_off(
                f"The MCP server {self.uplink.name} gave no answer in {self.timeout_s:g} s"
            )

    def cut_off(self, problem: str) -> None:
        if self.waiting:
            self.uplink.server.failed(problem)
        self.state = ""
        self.stop()
        self.conclude(TimeoutError(problem))

    @property
    def is_work(self) -> bool:
        """Whether draining waits for it. Between rounds it needs no process."""
        return bool(self.id) and self.origin.method != _LISTEN

    def drained(self) -> None:
        """Its process is about to be ended."""
        if self.origin.method == _LISTEN:
            self.stop()
            self.conclude(eras.subscription_end(self.origin.message.id))

    def stop(self) -> None:
        if self.id:
            self.connection.cancel(self.id)
            self.connection.forget(self.id)
        self.close()

    def close(self, end: Message | Exception | None = None) -> None:
        self.id = 0
        self.uplink.calls.pop(self, None)
        if self._task and self._task is not asyncio.current_task():
            self._task.cancel()
        if self.questions:
            self.uplink.take_back(self.questions)
        if self.ticket:
            self.ticket.end(fault_in(end) if isinstance(end, Message) else None)

    def heard(self, notification: Message) -> None:
        self.renew()
        if self.state and not self.waiting:
            self._missed = (*self._missed[-_MISSED_KEPT:], notification)
        for request in self.waiting:
            if notification.method != "notifications/progress":
                request.push(notification)
            elif token := request.meta.progress_token:  # each round or repeat has its own
                params = wire.fields(notification.params) | {"progressToken": token}
                request.push(replace(notification, params=wire.raw(params)))

    def ended(self, end: Message | Exception) -> None:
        self.id = 0
        if isinstance(end, Exception):
            self.uplink.lost(self.connection, end)
        else:
            self.uplink.server.answered()
            is_followed = self.follows_rounds or self.origin.session
            if is_followed and self.connection.is_modern and (needs := _needs_in(end)):
                self._interim, self._given = end, ()
                self._may_have_acted = self._rounds > 1 or not needs.input_requests
                self.renew(ROUND_S)
                self.offer()
                return
        self.conclude(end)

    def conclude(self, end: Message | Exception) -> None:
        if self.state and not self.waiting:  # its client is away, getting the input
            self._end = end
            return
        self.close(end)
        while self.waiting:
            request = self.waiting.pop()
            if isinstance(end, Exception):
                request.tell(words.failed(request, end))
            else:
                self.pass_on(request, end)

    def pass_on(self, request: Request, reply: Message) -> None:
        if self.connection.is_modern:
            request.answer(reply)
        else:
            request.tell(reply)

    # Input

    @property
    def can_ask(self) -> bool:
        return bool(self.id and self.waiting) and self.origin.method in NAMED_BY

    def unfinished(self, problem: str) -> Exception:
        """For an end between rounds. A server must not count on an answer to its first question,
        but one that has had an answer, or only wants to be called again, may be halfway."""
        return NoAnswer(problem) if self._may_have_acted else NotApplied(problem)

    def ask(self, questions: dict[str, Question]) -> None:
        """Put a legacy server's requests to a modern client."""
        self.state = self.state or OUR_STATE + os.urandom(16).hex()
        self.questions = (self.questions or {}) | questions
        self.offer()

    def offer(self) -> None:
        """If the server needs input, say so to whoever waits."""
        if not self.waiting or self._task:
            return
        if self._interim and (last := self.waiting[-1]).session:
            self._task = self.uplink.spawn(self._ask_session(last, self._interim))
        elif interim := self._interim or self._interim_for_questions():
            self._given = tuple(each for each in self.waiting if not each.session)
            self.renew(ROUND_S)
            for request in self._given:
                self.waiting.remove(request)
                request.answer(interim)

    def _interim_for_questions(self) -> Message | None:
        asked = {key: it.asking for key, it in (self.questions or {}).items() if it.is_open}
        result = {"resultType": eras.INPUT_REQUIRED, "inputRequests": asked}
        return wire.reply(None, result | {"requestState": self.state}) if asked else None

    async def _ask_session(self, request: Request, interim: Message) -> None:
        assert request.session
        needs, answers = _decode_interim(interim.result), {}
        for key, asking in (needs.input_requests or {}).items():
            reply = await request.session.ask(wire.request(asking["method"], asking.get("params")))
            if reply.error:
                said = bytes(reply.error)[:300].decode(errors="replace")
                self.conclude(self.unfinished(f"The client gave no {asking['method']}: {said}"))
                return
            answers[key] = reply.result
        if not answers:
            await asyncio.sleep(0.01 * self._rounds)  # it only wants to be called again
        more = {"inputResponses": answers or None, "requestState": needs.request_state}
        params = wire.fields(request.message.params) | {k: v for k, v in more.items() if v}
        await self._next_round(request, replace(request.message, params=wire.raw(params)))

    async def _next_round(self, request: Request, message: Message) -> None:
        try:
            if self._rounds > MAX_ROUNDS:
                raise NotSent(f"{self.uplink.name} asked for input over {MAX_ROUNDS} times")
            self.send(await self.uplink.connection(), request, message)
            self.renew()
        except HandoffsError as error:
            self.conclude(self.unfinished(str(error)))
        finally:
            self._task = None


def _needs_in(reply: Message) -> _Interim | None:
    try:
        needs = _decode_interim(reply.result)
    except msgspec.DecodeError:
        return None
    is_usable = all("method" in each for each in (needs.input_requests or {}).values())
    return needs if is_usable and needs.result_type == eras.INPUT_REQUIRED else None
