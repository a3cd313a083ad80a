"""All of a bridge's writes: which call is a repeat of which, and the runs that nobody drives."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from typing import Any

from msgspec import DecodeError, Raw

from handoffs.bridge.catalog import Tool
from handoffs.bridge.home import RUN
from handoffs.bridge.requests import KEY, Refused, Request
from handoffs.bridge.uplinks import Uplink
from handoffs.bridge.writes.flight import Flight
from handoffs.bridge.writes.target import Slot, tool_effect
from handoffs.bridge.writes.write import Write
from handoffs.core.errors import LedgerError
from handoffs.core.payloads import Payload, canonical, decode, digest, encode
from handoffs.ledger import store
from handoffs.ledger.history import History
from handoffs.ledger.store import Cell, Put
from handoffs.mcp import wire
from handoffs.mcp.connection import Connection
from handoffs.mcp.policy import key_from
from handoffs.mcp.replies import fault_in
from handoffs.mcp.wire import Message
from handoffs.runtime.drivers import ACTIVE, Entry
from handoffs.runtime.effects import book
from handoffs.runtime.runtime import Runtime
from handoffs.runtime.targets import Call

CLAIMS = "call"
_SHARING_S = 0.002
_CROWD = 12


class Writes:
    """`option` is what a person must add to a command for it to reach this ledger."""

    def __init__(self, runtime: Runtime, option: str) -> None:
        self.runtime, self.host, self.option = runtime, runtime.host, option
        self.live: dict[str, Write] = {}  # by claim
        self.runs: set[str] = set()  # those that the live ones are carrying
        self.overdue: set[str] = set()  # effects that a server may still be working on
        self._secrets = self.host.secrets()
        self._salt, self._numbers = os.urandom(4).hex(), itertools.count()
        self._passed_over: dict[str, int] = {}

    def serve(self, request: Request, uplink: Uplink, connection: Connection, tool: Tool) -> None:
        """Raises `Refused` or `UsageError`."""
        arguments = _arguments(request)
        claim = self._claim_of(request, uplink.name, arguments)
        if claim not in self.live:
            given = bytes(request.params.arguments)
            if (shown := connection.secrets.withhold_in_json(given)) != given:
                arguments = decode(shown)
            name = f"{uplink.name}/{tool.name}"
            call = Call(name, arguments, self._secrets)
            key = _key(request, tool, call)
            self.live[claim] = Write(self, request.client, claim, tool, name, call, key)
        self.live[claim].join(request, uplink)

    def rejoin(self, request: Request, uplink: Uplink) -> bool:
        """Whether it repeats a live write. That needs no process and no list of tools, and a wait
        for a busy, draining or starting server would let the write be canceled meanwhile."""
        if self.live and (write := self.live.get(self._claim_if_any(request, uplink.name))):
            write.join(request, uplink)
            return True
        return False

    async def is_repeat(self, request: Request, server: str) -> bool:
        """Whether its client has yet to hear how an identical call ended."""
        if claim := self._claim_if_any(request, server):
            with contextlib.suppress(LedgerError):
                return await self.host.ledger.store.cell(CLAIMS, claim) is not None
        return False

    def _claim_of(self, request: Request, server: str, arguments: dict[str, Any]) -> str:
        """It rests on the request alone, so that a change of policy cannot hide a repeat, and on
        credentials too, so that an approval for one does not hold for another."""
        call = canonical([server, request.params.name, arguments, request.meta.key])
        return f"{request.client} {digest(self.host.ledger.store.key + call, 16)}"

    def _claim_if_any(self, request: Request, server: str) -> str:
        if request.method == "tools/call" and not request.was_canceled:
            with contextlib.suppress(Refused):
                return self._claim_of(request, server, _arguments(request))
        return ""

    @property
    def sharing_s(self) -> float:
        """How long a commit waits for others to share it. That pays only in a crowd."""
        return _SHARING_S if len(self.live) >= _CROWD else 0.0

    def new_ids(self, client: str) -> tuple[str, str]:
        """For a run and its effect. They grow with time, so that indexes grow at one end."""
        id = f"{time.time_ns() // 10**6:011x}{next(self._numbers) & 0xFFFFF:05x}{self._salt}"
        return f"mcp-{client}-{id}", id

    @staticmethod
    def client_of(run: str) -> str:
        return run.rpartition("-")[0]

    def claim(self, claim: str, run: str) -> Put:
        return Put(Cell(CLAIMS, claim, encode(run), run), 0)

    async def holder(self, claim: str, run: str) -> str:
        """The run that has the claim. If none has, `run` gets it."""
        ledger = self.host.ledger
        # Writing comes first: a read could see a claim whose release is still being committed.
        while await ledger.commit(store.Write(puts=[self.claim(claim, run)])) != "ok":
            if cell := await ledger.store.cell(CLAIMS, claim):
                return cell.run
        return run

    def release(self, claim: str) -> None:
        """If this is lost, the next identical call gets the recorded result, marked as such."""
        del self.live[claim]
        write = store.Write(puts=[Put(Cell(CLAIMS, claim, b""))])
        self.host.ledger.submit(write, _unheeded, within_s=_SHARING_S)

    def await_late_reply(self, effect_id: str, flight: Flight, slot: Slot | None) -> None:
        def on_late(end: Message | Exception | None) -> None:
            self.overdue.discard(effect_id)
            if slot:
                slot.is_kept = False
                slot.end()
            if isinstance(end, Message) and not fault_in(end):
                flight.uplink.spawn(self._record_late(effect_id, flight.recordable(end)))

        if flight.id:
            self.overdue.add(effect_id)
            flight.on_late = on_late
            if slot:
                slot.is_kept = not flight.was_canceled

    async def _record_late(self, effect_id: str, result: bytes) -> None:
        ledger, reply = self.host.ledger, {"result": Payload(Raw(result)), "result_from": "reply"}
        with contextlib.suppress(LedgerError):  # then it stays unknown
            sent = await book.load(ledger, effect_id)
            moved = sent and await book.report(ledger, sent, "reply", reply | {"unprovable": True})
            if moved:
                await self.host.desk.close_items(moved)

    async def catch_up(self) -> None:
        """Take each run that a crash or a decision has left as far as it goes with no client."""
        host = self.host
        if self.runs:
            await host.owner.hold()
        rows = [row for row in await host.ledger.store.runs(ACTIVE) if RUN.fullmatch(row.id)]
        passed_over, self._passed_over = self._passed_over, {}
        for row in await host.orphans([row for row in rows if row.id not in self.runs]):
            if passed_over.get(row.id) != row.version:
                history = await History(row.id).catch_up(host.ledger)
                start, items = history.root.start, history.items.values()
                awaits_its_host = any(each.state == "approved" for each in items)
                if start.input and (history.cancel or not awaits_its_host):
                    call = Call(row.flow, start.input.plain(), self._secrets)
                    if row.id not in self.runs:
                        await host.adopt(row, Entry(tool_effect(row.flow), host.secrets(), call))
                    continue
            self._passed_over[row.id] = row.version


def _unheeded(verdict: object) -> None:
    pass


def _arguments(request: Request) -> dict[str, Any]:
    try:
        arguments = decode(request.params.arguments or b"null")
    except DecodeError as error:
        raise Refused(wire.INVALID_PARAMS, f"The arguments are wrong: {error}.", 200) from None
    if not isinstance(arguments, dict | None):
        raise Refused(wire.INVALID_PARAMS, "Give `arguments` as an object.", 200)
    return arguments or {}


def _key(request: Request, tool: Tool, call: Call) -> object:
    """A policy's key holds for all clients. A request's own key holds for its client."""
    if names := tool.policy.get("key"):
        if (key := key_from(names, call.plain)) in (None, ""):
            raise Refused(wire.INVALID_PARAMS, f"{tool.name} needs its key, {names}. Give it.", 200)
        return key
    if (key := request.meta.key) is not None and not (key and isinstance(key, str | int)):
        raise Refused(wire.INVALID_PARAMS, f"Give {KEY} as text that is not empty.", 200)
    return key and {"client": request.client, "key": key}
