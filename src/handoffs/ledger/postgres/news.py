"""Telling every process that some run's row has changed. Polling covers what this misses."""

from __future__ import annotations

import asyncio
import contextlib
import os

from handoffs.core.errors import LedgerError
from handoffs.ledger.postgres.link import ANSWER_S, Link

_CHANNEL = "handoffs"
_TELL_EVERY_S = 0.02
_LISTEN_AGAIN_S = 0.5
_FAREWELL_S = 1.0


class News:
    """NOTIFY holds a lock on the whole server until its commit is on disk. So it is never part of
    a write: it follows in a transaction that needs no disk, and one serves many writes."""

    def __init__(self, link: Link, committing: asyncio.Lock) -> None:
        self._link, self._committing, self._sender = link, committing, os.urandom(6).hex()
        self._mark, self._marked = 0, asyncio.Event()
        self._is_owed = False
        self._listening = asyncio.Event()
        self._teller: asyncio.Task[None] | None = None
        self._listener: asyncio.Task[None] | None = None

    def tell(self) -> None:
        self._advance()
        self._is_owed = True
        if self._teller is None or self._teller.done():
            self._teller = asyncio.create_task(self._keep_telling())

    async def wait(self, seen: int | None, timeout_s: float) -> int:
        self._listener = self._listener or asyncio.create_task(self._keep_listening())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(min(timeout_s, ANSWER_S) if seen is None else timeout_s):
                if seen is None:
                    await self._listening.wait()
                elif seen == self._mark:
                    await self._marked.wait()
        return self._mark

    def _advance(self) -> None:
        self._mark += 1
        self._marked.set()
        self._marked = asyncio.Event()

    def _heard(self, connection: object, pid: int, channel: str, sender: object) -> None:
        if sender != self._sender:
            self._advance()

    async def _notify(self) -> None:
        with contextlib.suppress(LedgerError, TimeoutError):
            # Between two commits, it needs no second connection.
            async with self._committing, asyncio.timeout(ANSWER_S):
                await self._link.read("SELECT pg_notify($1, $2)", _CHANNEL, self._sender)

    async def _keep_telling(self) -> None:
        while self._is_owed:
            self._is_owed = False
            try:
                await self._notify()
            except asyncio.CancelledError:
                self._is_owed = True
                raise
            await asyncio.sleep(_TELL_EVERY_S)

    async def _keep_listening(self) -> None:
        while True:
            with contextlib.suppress(LedgerError):
                await self._listen()
            await asyncio.sleep(_LISTEN_AGAIN_S)

    async def _listen(self) -> None:
        async with self._link.alone() as connection:
            broken = asyncio.Event()
            connection.add_termination_listener(lambda _: broken.set())
            async with asyncio.timeout(ANSWER_S):
                await connection.add_listener(_CHANNEL, self._heard)
            self._advance()  # anything may have happened while nobody listened
            self._listening.set()
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(ANSWER_S):
                        await broken.wait()
                async with asyncio.timeout(ANSWER_S):  # silence may be no news, or no connection
                    await connection.execute("SELECT")

    async def close(self) -> None:
        if tasks := [task for task in (self._teller, self._listener) if task]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if self._is_owed:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FAREWELL_S):
                    await self._notify()
