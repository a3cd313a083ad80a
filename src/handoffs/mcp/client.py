"""Listing and calling a server's tools, from any thread or event loop.

Tools are declared before there is a loop, and are then used from one loop after another. So their
servers all live on a loop of their own, in a background thread.
"""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextvars
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

import msgspec

from handoffs.core.errors import UsageError
from handoffs.mcp import wire
from handoffs.mcp.connection import Connection
from handoffs.mcp.errors import NoAnswer, NotSent
from handoffs.mcp.policy import Policy
from handoffs.mcp.refusals import for_write
from handoffs.mcp.replies import fault_in, result_of
from handoffs.mcp.supervisor import Supervisor
from handoffs.runtime import tracing
from handoffs.runtime.branches import BRANCH
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.threads import StillRunning

T = TypeVar("T")

MAX_PAGES = 1000
MAX_ROUNDS = 20


class _Page(msgspec.Struct, rename="camel"):
    tools: list[dict[str, Any]]
    next_cursor: str | None = None


async def list_tools(connection: Connection, timeout_s: float) -> list[dict[str, Any]]:
    """Every page of `tools/list`. Raises `NoAnswer`, and what a request raises."""
    tools: dict[str, dict[str, Any]] = {}
    params: dict[str, str] = {}
    followed: set[str] = set()
    for _ in range(MAX_PAGES):
        reply = await connection.request(wire.request("tools/list", params), timeout_s=timeout_s)
        try:
            page = msgspec.json.decode(reply.result, type=_Page)
        except msgspec.DecodeError as error:
            problem = connection.secrets.scrub(str(reply.error, "utf-8", "replace"), 300) or error
            raise NoAnswer(f"The MCP server {connection.name} lists no tools ({problem})") from None
        tools |= {each["name"]: each for each in page.tools if isinstance(each.get("name"), str)}
        # An empty cursor is a cursor. A server that means "no more" by it starts over instead.
        if page.next_cursor is None or page.next_cursor in followed:
            return list(tools.values())
        followed.add(page.next_cursor)
        params = {"cursor": page.next_cursor}
    raise NoAnswer(f"The MCP server {connection.name} lists over {MAX_PAGES} pages of tools")


class Client:
    def __init__(self, supervisor: Supervisor, credentials: list[str]) -> None:
        self._supervisor, self.name = supervisor, supervisor.name
        self.credentials = credentials
        self.gate = Gate()  # one for all of its tools, so that push-back pauses them all

    def list(self, timeout_s: float) -> list[dict[str, Any]]:
        async def listed() -> list[dict[str, Any]]:
            return await list_tools(await self._connection(), timeout_s)

        return _home.submit(listed()).result()

    def close(self) -> None:
        _home.submit(self._supervisor.close()).result()

    async def start(self) -> None:
        current = self._supervisor.current
        if not (current and current.is_open):
            await asyncio.wrap_future(_home.submit(self._connection()))

    async def call(self, tool: str, arguments: dict[str, Any], policy: Policy) -> Any:
        is_write = not policy["read"]
        if is_write or BRANCH.get():  # a read-back has no span of its own
            tracing.annotate("mcp.method.name", "tools/call")
        work = self._call(tool, arguments, tracing.carrier(), policy)
        answer = asyncio.wrap_future(_home.submit(work))
        if not is_write:
            try:
                return await answer
            except NotSent as error:  # within an effect, that would say that the effect did nothing
                lost = NoAnswer(str(error))
                lost.retry_after = error.retry_after
                raise lost from None
        try:
            return await asyncio.shield(answer)
        except asyncio.CancelledError:
            # A server that is told to stop may write all the same, and then says nothing. So a
            # write is awaited as a thread is: its late reply settles it, and until that comes
            # no read-back can rule it out. Only a second cancel gives up.
            try:
                return await answer
            except asyncio.CancelledError:
                raise StillRunning from None

    async def _connection(self) -> Connection:
        _home.supervisors.add(self._supervisor)
        return await self._supervisor.connection()

    async def _call(
        self, tool: str, arguments: dict[str, Any], meta: dict[str, str], policy: Policy
    ) -> Any:
        connection = await self._connection()
        params: dict[str, Any] = {"name": tool, "arguments": arguments}
        if meta:
            params["_meta"] = meta
        questions = connection.questions
        for round in range(MAX_ROUNDS):
            try:
                reply = await connection.request(wire.request("tools/call", params))
            except (NotSent, UsageError) as error:
                raise (NoAnswer if round else NotSent)(str(error)) from None
            if not policy["read"] and (fault := fault_in(reply, arguments)):
                has_begun = round > 0 or connection.questions > questions
                raise for_write(fault, reply, tool, policy.get("not_applied", False), has_begun)
            result = result_of(reply, arguments)
            if result.result_type == "complete":
                return result.value
            if result.input_requests or result.request_state is None:
                break
            params["requestState"] = result.request_state
        raise NoAnswer(f"{tool} did not finish: it asks for input that only an MCP host can give")


class _Home:
    """The background loop. Its servers are ended when the program exits."""

    def __init__(self) -> None:
        self.supervisors: set[Supervisor] = set()
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pid = 0

    def submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        with self._lock:
            if self._loop is None:
                self._loop, self._pid = asyncio.new_event_loop(), os.getpid()
                threading.Thread(target=self._loop.run_forever, name="mcp", daemon=True).start()
                atexit.register(self._close)
        if self._pid != os.getpid():
            work.close()
            raise NotSent("This process was forked after an MCP server was declared. Use spawn.")
        # In no context, or a server would keep alive the run that happened to start it.
        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, work, self._loop)

    def _close(self) -> None:
        async def close_all() -> None:
            await asyncio.gather(*(each.close() for each in self.supervisors))

        if self._pid == os.getpid():
            self.submit(close_all()).result()


_home = _Home()
