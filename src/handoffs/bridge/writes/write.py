"""One client's write, from its first request until an answer that settles it is delivered.

A *claim* in the ledger ties the call to its run for that long. A repeat finds the claim, and so
continues that run and makes no new one.
"""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from msgspec import Raw
from msgspec.structs import asdict, replace

from handoffs.bridge import words
from handoffs.bridge.catalog import Tool
from handoffs.bridge.requests import Meta, Refused, Request
from handoffs.bridge.uplinks import Uplink
from handoffs.bridge.writes import telling
from handoffs.bridge.writes.express import Express
from handoffs.bridge.writes.flight import Flight
from handoffs.bridge.writes.target import Slot, tool_effect
from handoffs.bridge.writes.telling import Answer, Heard
from handoffs.core.effects import Event, NotApplied
from handoffs.core.errors import HandoffsError, UsageError
from handoffs.core.payloads import Payload
from handoffs.mcp import wire
from handoffs.mcp.errors import ToolError
from handoffs.mcp.policy import ReadBack
from handoffs.mcp.refusals import for_write
from handoffs.mcp.replies import fault_in, result_of
from handoffs.runtime import tracing
from handoffs.runtime.drivers import Entry
from handoffs.runtime.faults import describe
from handoffs.runtime.targets import Call

if TYPE_CHECKING:
    from handoffs.bridge.writes.register import Writes

PATIENCE_S = 5.0  # how long a caller is kept waiting for a read-back


class Write:
    _heard: Heard
    _meta: Meta
    run = ""
    _uplink: Uplink
    _flight: Flight | None = None
    _task: asyncio.Task[None] | None = None
    _answer: Answer | None = None
    _patience: asyncio.TimerHandle | None = None
    _is_asked = False  # each request buys one send at most, so nothing is ever replayed

    def __init__(
        self, writes: Writes, client: str, claim: str, tool: Tool, name: str, call: Call, key: Any
    ) -> None:
        self._writes, self._client, self._claim = writes, client, claim
        self.tool, self._name, self._call, self.key = tool, name, call, key
        self._waiting: list[Request] = []
        self._told: list[Request] = []

    def join(self, request: Request, uplink: Uplink) -> None:
        request.holder, request.needs_receipt = self, True
        self._waiting.append(request)
        if self._answer:
            self._tell(self._answer)
        elif self._flight and not self._flight.end.done():
            self._flight.joined(request)
        elif self._task:
            self._uplink, self._is_asked = uplink, self._flight is None
            self._lose_patience_soon()
        else:
            self._uplink, self._is_asked = uplink, True
            self._flight, self._heard, self._meta = None, Heard(), request.meta
            self._task = uplink.spawn(self._carry())

    def left(self, request: Request) -> None:
        if request in self._told:
            self._told.remove(request)
            if request.was_delivered and self._writes.live.get(self._claim) is self:
                self._writes.release(self._claim)
        elif request in self._waiting:
            self._waiting.remove(request)
            if not self._waiting and self._flight and not self._flight.end.done():
                self._flight.deserted(request.was_canceled)
        self._retire()

    def _retire(self) -> None:
        if not (self._task or self._told) and self._writes.live.get(self._claim) is self:
            del self._writes.live[self._claim]

    def _tell(self, answer: Answer) -> None:
        self._answer = answer if answer.is_final else None
        while self._waiting:
            request = self._waiting.pop()
            if answer.is_final:
                self._told.append(request)
            if not answer.effect:
                request.tell(answer.reply)
            elif self._flight and request is self._flight.origin:
                self._flight.pass_on(request, answer.reply)
            else:
                request.tell(words.recorded(answer.reply, telling.note_on(answer.effect)))

    async def _carry(self) -> None:
        writes, answer = self._writes, None
        try:
            self.run, effect_id = writes.new_ids(self._client)
            writes.runs.add(self.run)
            if self.tool.is_plain and self.key is None and not tracing.is_on():
                answer = await self._by_express(effect_id)
            answer = answer or await self._by_runtime()
        except HandoffsError as error:  # the claim stays, so a repeat finds out what became of it
            next_step = "Once that is put right, make the same call to hear what became of it."
            is_out = self._flight is not None
            reply = words.potentially_executed(error, next_step)
            answer = Answer(
                reply if is_out else words.said("failed", f"{error} {next_step}"), False
            )
        finally:
            writes.runs.discard(self.run)
            self._be_patient()
            self._task = None
            self._tell(
                answer or Answer(words.potentially_executed("The bridge stopped", ""), False)
            )
            self._retire()

    async def _by_express(self, effect_id: str) -> Answer | None:
        host = self._writes.host
        express = Express(host, self.run, effect_id, self._name, self._call, self._writes.sharing_s)
        if not await express.open(self._writes.claim(self._claim, self.run)):
            return None
        event: Event
        changes: dict[str, Any]
        try:
            result = Payload(Raw(await self.send(effect_id, None)))
            event, changes = "reply", {"result": result, "unprovable": True}
        except Exception as error:
            event = "refuse" if isinstance(error, NotApplied) else "lose"
            changes = {"problem": f"It raised {describe(error, host.secrets())}"}
        if not await express.close(event, **changes):
            return None
        return telling.of_send(self._heard, express.sent.effect)

    async def _by_runtime(self) -> Answer:
        writes = self._writes
        run = await writes.holder(self._claim, self.run)
        if run != self.run:
            writes.runs.discard(self.run)
            writes.runs.add(run)
            self.run = run
        self._lose_patience_soon()
        entry = Entry(tool_effect(self._name, self), writes.host.secrets(), self._call)
        with tracing.joining(asdict(self._meta)):
            return await telling.of_run(writes, run, entry, self.tool, self._heard)

    def _lose_patience_soon(self) -> None:
        if self.tool.policy.get("read_back") and not self._patience:
            self._patience = self._writes.host.loop.call_later(PATIENCE_S, self._lose_patience)

    def _be_patient(self) -> None:
        if self._patience:
            self._patience.cancel()
            self._patience = None

    def _lose_patience(self) -> None:
        self._patience = None
        self._tell(telling.so_far(self._writes, self.run, self.tool, self._heard))

    # For the effect

    def is_wanted(self) -> bool:
        is_wanted = self._is_asked and bool(self._waiting)
        if is_wanted:
            self._be_patient()
        return is_wanted

    async def send(self, effect_id: str, slot: Slot | None) -> bytes:
        """The result to record. What it raises is `NotApplied` if nothing was written."""
        self._heard.reply, self._heard.error, self._is_asked = None, None, False
        try:
            flight = await self._take_off()
            try:
                self._heard.reply = reply = await flight.end
            except TimeoutError:
                self._writes.await_late_reply(effect_id, flight, slot)
                raise
        except Exception as error:
            self._heard.error = error
            raise
        finally:
            self._lose_patience_soon()
        if fault := fault_in(reply, self._call.plain):
            policy = self.tool.policy
            not_applied = policy.get("not_applied", False)
            fault = for_write(fault, reply, self.tool.name, not_applied, flight.has_begun)
            # With no guard to keep, an error counts as a reply: its host decides what to do, and a
            # repeat of a call whose reply was lost gets it from the record.
            is_guarded = self.key is not None or policy.get("read_back") or policy.get("approval")
            if is_guarded or isinstance(fault, NotApplied):
                self._heard.error = type(fault)(flight.connection.secrets.withhold(str(fault)))
                raise self._heard.error
            if slot:
                slot.end(fault)  # a rate limit pauses its gate all the same
        return flight.recordable(reply)

    async def _take_off(self) -> Flight:
        uplink = self._uplink
        connection = uplink.ready or await uplink.connection()
        if not self._waiting:
            raise NotApplied("Its client left before it was sent")
        request = self._waiting[-1]
        message = request.message
        if carried := tracing.carrier():
            message = replace(message, params=wire.with_meta(message.params, carried))
        flight = Flight(uplink, self._waiting, self.tool.timeout_s)
        try:
            request.refuse_our_state()
            flight.send(connection, request, message)
        except (UsageError, Refused) as error:
            raise NotApplied(str(error)) from None
        self._flight = flight
        return flight

    async def look(self, effect_id: str) -> Any:
        plan, arguments = self.tool.policy["read_back"], self._call.plain
        assert isinstance(plan, ReadBack)
        read = await self._uplink.tool(plan.tool)
        asked = plan.arguments_for(arguments, read.arguments)
        message = wire.request("tools/call", {"name": plan.tool, "arguments": asked}, 0)
        connection = await self._uplink.connection()
        reply = await connection.request(message, timeout_s=read.timeout_s)
        withheld = connection.secrets.withhold_in_json
        reply.result, reply.error = (Raw(withheld(bytes(it))) for it in (reply.result, reply.error))
        try:
            answer = result_of(reply, asked).value
        except ToolError as error:
            answer = error
        found = plan.finding(arguments, answer)
        if found is None and effect_id in self._writes.overdue:
            raise LookupError("the server may still be working on it")
        return found
