"""One supervised connection to a server, with what its clients expect of it across restarts."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import time
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from handoffs.bridge.catalog import Catalog, Tool
from handoffs.bridge.interests import Interests, is_loud_enough
from handoffs.mcp import wire
from handoffs.mcp.connection import Connection, Handler
from handoffs.mcp.eras import Greeting
from handoffs.mcp.errors import NotSent
from handoffs.mcp.supervisor import Supervisor
from handoffs.mcp.wire import Message

if TYPE_CHECKING:
    from handoffs.bridge.calls import Call
    from handoffs.bridge.servers import Server
    from handoffs.bridge.sessions import Session

_DRAIN_POLL_S = 0.02
_TOOLS_CHANGED = "notifications/tools/list_changed"
_CAPABILITY_FOR = {  # all that a modern client may be asked
    "roots/list": "roots",
    "sampling/createMessage": "sampling",
    "elicitation/create": "elicitation",
}

_numbers = itertools.count(1)


class Question:
    """A legacy server's request, on its way to a modern client."""

    def __init__(self, request: Message) -> None:
        self.asking: dict[str, Any] = {"method": request.method, "params": request.params or {}}
        self.reply: asyncio.Future[Message] = asyncio.get_running_loop().create_future()

    @property
    def is_open(self) -> bool:
        return not self.reply.done()

    def answered(self, result: Raw) -> None:
        if self.is_open:
            self.reply.set_result(wire.reply(None, result))


class Uplink(Handler):
    """With no `client`, all clients share it, and the server is told that none can be asked."""

    session: Session | None = None  # the one that it belongs to, in the legacy era

    def __init__(self, server: Server, client: str | None, greeting: Greeting) -> None:
        self.server, self.name, self.client = server, server.name, client
        self.calls: dict[Call, None] = {}
        self.unasked: dict[str, Question] = {}
        self.interests = Interests()
        self.used_at = time.monotonic()
        self.catalog = Catalog(server)
        self._supervisor = Supervisor(server.name, self._open, greeting)
        self._capabilities = greeting.capabilities
        self._asking = 0
        self._draining: asyncio.Task[None] | None = None
        self._is_retired = False
        self._has_opened = False

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self.server.bridge.spawn(work)

    @property
    def ready(self) -> Connection | None:
        current = self._supervisor.current
        return current if current and current.is_open and not self._draining else None

    @property
    def has_process(self) -> bool:
        return bool(self.ready or self._draining or self._supervisor.is_starting)

    @property
    def _is_working(self) -> bool:
        return any(each.is_work for each in self.calls)

    def quiet_s(self, now: float) -> float:
        """How long nobody has needed it."""
        if self.calls or self.interests.is_watched or self._supervisor.is_starting:
            self.used_at = now
        return now - self.used_at

    async def connection(self) -> Connection:
        """Raises `NotSent`."""
        while self._draining:
            await asyncio.shield(self._draining)
        if self._is_retired:
            raise NotSent(f"The MCP server {self.name} has been stopped. Connect to it again.")
        return await self._supervisor.connection()

    async def _open(self, greeting: Greeting) -> Connection:
        connection = await self.server.launcher.open(greeting, self)
        try:
            await self.interests.sync(connection)
        except BaseException:  # the supervisor does not have it yet, and so would never end it
            await connection.close(grace_s=0)
            raise
        if self._has_opened:
            self.tools_changed()
        self._has_opened = True
        return connection

    async def tool(self, name: str) -> Tool:
        return self.catalog.known(name) or await self.catalog.find(await self.connection(), name)

    def tools_changed(self) -> None:
        self.notified(wire.request(_TOOLS_CHANGED))

    def lost(self, connection: Connection, error: Exception) -> None:
        if connection.is_open:  # or else its end is counted, once for all of its calls
            self.server.failed(str(error))

    def tick(self, now: float) -> None:
        for call in list(self.calls):
            if self._asking:  # a person or a model is working on the answer
                call.renew()
            call.tick(now)
        options = self.server.options
        if connection := self.ready:
            is_old = options.recycle and now - connection.opened_at > options.recycle
            if self.quiet_s(now) > options.idle or (is_old and not self._is_working):
                self.recycle()
        elif self.interests.is_subscribed and not self.has_process and not self._is_retired:
            self.spawn(self._reconnect())

    async def _reconnect(self) -> None:
        with contextlib.suppress(NotSent):
            await self.connection()

    def recycle(self) -> asyncio.Task[None]:
        """Let its calls finish, then end its process. New calls wait for the next process, which
        starts only after that: the old one may hold a port or a lock."""
        self._draining = self._draining or self.spawn(self._drain())
        return self._draining

    def retire(self) -> asyncio.Task[None]:
        self._is_retired = True
        for member in self.interests.members:
            member.dismiss()
        return self.recycle()

    async def _drain(self) -> None:
        try:
            deadline = time.monotonic() + self.server.options.drain
            while self._is_working and time.monotonic() < deadline:
                await asyncio.sleep(_DRAIN_POLL_S)
            for call in list(self.calls):
                call.drained()
            await self._supervisor.close()
            for call in list(self.calls) if self._is_retired else ():  # those between rounds
                call.cut_off(f"The MCP server {self.name} was stopped")
        finally:
            self._draining = None

    # What the server says unasked

    def printed(self, line: str) -> None:
        self.server.log.info("%s", line)

    def notified(self, notification: Message) -> None:
        if notification.method == _TOOLS_CHANGED:
            self.catalog.forget()
        if self.session:
            self.session.hear(notification)
        elif notification.method != "notifications/message":
            self.interests.spread(notification)
        elif self.client is not None:  # a shared process does not say whom a log line is for
            for request in (each for call in reversed(self.calls) for each in call.waiting):
                if request.meta.level and is_loud_enough(notification, request.meta.level):
                    request.push(notification)
                    break

    async def asked(self, request: Message) -> Message:
        can_answer = self.session or _CAPABILITY_FOR.get(request.method or "") in self._capabilities
        if not can_answer:
            return await super().asked(request)
        takes_time = request.method != "roots/list"
        self._asking += takes_time
        try:
            if self.session:
                return await self.session.ask(request)
            self.unasked[key := str(next(_numbers))] = question = Question(request)
            try:
                self.place_questions()
                return await question.reply
            finally:
                self.unasked.pop(key, None)
        finally:
            self._asking -= takes_time

    def place_questions(self) -> None:
        """A modern client can be asked only in a reply. Stdio does not say which call a question
        is about, but all of them are this client's."""
        if call := next((each for each in reversed(self.calls) if each.can_ask), None):
            questions, self.unasked = self.unasked, {}
            call.ask(questions)

    def take_back(self, questions: dict[str, Question]) -> None:
        """Their call has ended. They must not turn up in an unrelated one."""
        for question in questions.values():
            if question.is_open:
                question.reply.set_result(wire.refusal(None, wire.INTERNAL_ERROR, "No answer"))
