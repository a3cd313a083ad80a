"""The way to the database: a few connections, replaced when they break, and its clock."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeAlias, TypeVar
from urllib.parse import urlsplit

import asyncpg
from asyncpg.connect_utils import SessionAttribute

from handoffs.core.errors import LedgerError
from handoffs.core.secrets import Secrets
from handoffs.ledger.location import shown

T = TypeVar("T")
Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record]"
Work: TypeAlias = Callable[["Connection", float], Awaitable[T]]
Room: TypeAlias = contextlib.AbstractAsyncContextManager[None]

ANSWER_S = 5.0  # a connection that is silent for this long is replaced; each try gets twice as long
PATIENCE_S = 30.0  # how long a restart or a failover is waited out
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.02, 0.5
_READERS = 4
_ANY_ROOM = contextlib.nullcontext()  # a commit never queues behind readers
_CLOCK_READ_EVERY_S = 5.0

_FAILURES = (
    OSError,
    ValueError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
)
# The beginnings of SQLSTATEs: a broken connection, a rollback, a server that is shutting down or
# starting, too many connections or locks, a lock's time-out, and a primary that is now a standby.
_PASSING = ("08", "40", "57", "53200", "53300", "55P03", "25006")
_ADVICE = {
    "28": "Check the user and the password, in the URL, PGPASSWORD or ~/.pgpass.",
    "3D000": "Create it with `createdb`; handoffs adds its own tables.",
    "42501": "Grant this user the privileges that docs/postgres.md lists.",
    "42704": "Take that option out of the URL.",
    "53100": "Free some space on its disk, then resume the run.",
}


def _may_pass(error: Exception) -> bool:
    is_an_answer = isinstance(error, asyncpg.PostgresError | LedgerError | ValueError)
    return not is_an_answer or _state(error).startswith(_PASSING)


def _state(error: Exception) -> str:
    return getattr(error, "sqlstate", None) or ""


class DatabaseClock:
    """The database's time, kept between readings by this machine's steady clock."""

    def __init__(self) -> None:
        self._offset_s = self.read_at = -math.inf

    def now(self) -> float:
        return time.monotonic() + self._offset_s

    def learn(self, reading: float, asked_at: float) -> None:
        """A reading was taken between its question and now. Move only as far as that proves."""
        self.read_at = time.monotonic()
        self._offset_s = min(max(self._offset_s, reading - self.read_at), reading - asked_at)

    async def read(self, connection: Connection) -> None:
        asked_at = time.monotonic()
        reading = await connection.fetchval("SELECT date_part('epoch', clock_timestamp())")
        self.learn(reading, asked_at)


class Link:
    """`admit` inspects each new connection, since the server behind an address can change."""

    def __init__(self, url: str, admit: Callable[[Connection], Awaitable[None]]) -> None:
        self.location, self._secrets = shown(url), Secrets(known=[url])
        self.clock = DatabaseClock()
        self._url, self._admit = url, admit
        self._idle: list[Connection] = []
        self._readers = asyncio.Semaphore(_READERS)
        self._closed = False

    async def open(self) -> None:
        """Tried once, so that a wrong address is reported at once."""
        try:
            self._idle.append(await self._connect())
        except _FAILURES as error:
            raise self._explain(error) from None

    async def now(self) -> float:
        if time.monotonic() - self.clock.read_at > _CLOCK_READ_EVERY_S:
            await self.persist(lambda connection, _: self.clock.read(connection))
        return self.clock.now()

    @contextlib.asynccontextmanager
    async def alone(self) -> AsyncIterator[Connection]:
        """A connection for long work, which is neither hurried nor repeated."""
        try:
            connection = await self._connect()
            try:
                yield connection
            finally:
                connection.terminate()
        except _FAILURES as error:
            raise self._explain(error) from None

    async def read(self, query: str, *parameters: Any) -> list[asyncpg.Record]:
        def fetch(connection: Connection, _: float) -> Awaitable[list[asyncpg.Record]]:
            return connection.fetch(query, *parameters)

        return await self.persist(fetch, room=self._readers)

    async def persist(self, work: Work[T], extra_s: float = 0.0, room: Room = _ANY_ROOM) -> T:
        """Do work that is safe to repeat, until it succeeds or patience runs out.

        It is given the database's time at which that try is abandoned. An error is raised only
        once that time has passed for every try that went unanswered.
        """
        limit_s, pause_s = ANSWER_S, _FIRST_PAUSE_S
        give_up_at, in_doubt_until = math.inf, 0.0
        while not self._closed:
            ends_at = time.monotonic() + limit_s + extra_s
            try:
                return await self._try(work, ends_at, room)
            except (*_FAILURES, LedgerError) as error:
                now = time.monotonic()
                if _may_pass(error):
                    give_up_at = min(give_up_at, now + PATIENCE_S)
                    in_doubt_until = max(in_doubt_until, ends_at)
                    if now + 2 * pause_s < give_up_at:
                        await asyncio.sleep(pause_s)
                        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
                        limit_s *= 2 if isinstance(error, TimeoutError) else 1
                        limit_s = min(limit_s, give_up_at - time.monotonic())
                        continue
                await asyncio.sleep(in_doubt_until - now)
                raise self._explain(error) from None
        raise LedgerError(f"The ledger {self.location} is closed. Open a Runtime.")

    async def _try(self, work: Work[T], ends_at: float, room: Room) -> T:
        connection = None
        try:
            async with asyncio.timeout(ends_at - time.monotonic()), room:
                connection = self._idle.pop() if self._idle else await self._connect()
                result = await work(connection, self.clock.now() + ends_at - time.monotonic())
        except BaseException as error:
            if connection:
                connection.terminate()
            if isinstance(error, _FAILURES):  # the others probably went the same way
                self._drop_idle()
            raise
        self._idle.append(connection)
        if self._closed:
            self._drop_idle()
        return result

    async def _connect(self) -> Connection:
        # The driver tries a URL's hosts in order, and would wait for a silent one every time.
        for hosts_left in reversed(range(urlsplit(self._url).netloc.count(",") + 1)):
            url = self._url
            try:
                connection = await asyncpg.connect(
                    url, timeout=ANSWER_S, target_session_attrs=SessionAttribute.read_write
                )
                break
            except (TimeoutError, asyncio.CancelledError) as error:
                self._url = _next_host_first(url)
                if not hosts_left or isinstance(error, asyncio.CancelledError):
                    raise
        try:
            async with asyncio.timeout(PATIENCE_S):
                await self._admit(connection)
                await self.clock.read(connection)
        except BaseException:
            connection.terminate()
            raise
        return connection

    def _explain(self, error: Exception) -> LedgerError:
        if isinstance(error, LedgerError):
            return error
        said = self._secrets.scrub(str(getattr(error, "message", None) or error))
        cause = said.rstrip(".") or "it does not answer"
        if isinstance(error, asyncpg.TargetServerAttributeNotMatched):
            problem = "is read-only, as a standby is. Give the address of the primary."
        elif isinstance(error, ValueError | FileNotFoundError):
            problem = f"cannot be used ({cause}). Check the URL's options, and its certificates."
        elif _may_pass(error):
            problem = f"cannot be reached ({cause}). Check the server and its address."
        else:
            advice = (text for state, text in _ADVICE.items() if _state(error).startswith(state))
            problem = f"failed: {cause}. {next(advice, '')}".rstrip()
        return LedgerError(f"The ledger {self.location} {problem}")

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    async def close(self) -> None:
        self._closed = True
        self._drop_idle()
        await asyncio.sleep(0)  # sockets are closed on the next turn


def _next_host_first(url: str) -> str:
    place = urlsplit(url).netloc
    user, at, hosts = place.rpartition("@")
    first, *others = hosts.split(",")
    return url.replace(place, user + at + ",".join([*others, first]), 1)
