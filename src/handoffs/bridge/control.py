"""Finding the running bridge, and giving it orders. It imports none of the bridge's machinery."""

from __future__ import annotations

import contextlib
from typing import Literal, TypeAlias

import msgspec

from handoffs.bridge.home import ADMIN, Home
from handoffs.core.errors import UsageError
from handoffs.core.payloads import encode
from handoffs.runtime.owners import Process, Processes

PATH = "/control"
_ANSWER_S = 10.0

Health: TypeAlias = Literal["ok", "failing", "unknown"]
Action: TypeAlias = Literal["status", "reload", "recycle", "stop"]


class Address(msgspec.Struct, frozen=True):
    url: str
    pid: int
    process: Process
    config: str  # empty for a bridge that serves one command


class ServerStatus(msgspec.Struct, frozen=True):
    name: str
    health: Health
    last_failure: str
    processes: list[int]
    warm: int
    clients: list[str]
    sessions: int
    in_flight: int
    answers: int
    failures: int


class Status(msgspec.Struct, frozen=True):
    """`problem` is why the configuration's latest version was refused."""

    url: str
    pid: int
    config: str
    ledger: str
    problem: str
    servers: list[ServerStatus]
    changed: list[str] = []  # by this order


class Order(msgspec.Struct, frozen=True):
    action: Action
    server: str | None = None


def address(home: Home) -> Address | None:
    """Only that of a live process, since another program may have the port of a dead one."""
    with contextlib.suppress(OSError, msgspec.DecodeError):
        found = msgspec.json.decode(home.address.read_bytes(), type=Address)
        processes = Processes()
        if found.process.machine == processes.this().machine:
            return None if processes.is_dead(found.process) else found
    return None


async def order(home: Home, action: Action, server: str | None = None) -> Status:
    """Raises `UsageError` if no bridge answers, or if it refuses."""
    if (found := address(home)) is None:
        raise UsageError("The bridge is not running. Start it with `handoffs bridge start`.")
    import aiohttp

    token = {"Authorization": f"Bearer {home.token(ADMIN)}"}
    timeout = aiohttp.ClientTimeout(None if action == "recycle" else _ANSWER_S)
    try:
        async with aiohttp.request(
            "POST",
            found.url + PATH,
            data=encode(Order(action, server)),
            headers=token,
            timeout=timeout,
        ) as response:
            if response.status != 200:
                raise UsageError((await response.json())["error"]["message"])
            return msgspec.json.decode(await response.read(), type=Status)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise UsageError(
            f"The bridge (process {found.pid}) does not answer at {found.url}: {error!r}. "
            "It may be stopping. See `handoffs bridge logs`."
        ) from None


async def status(home: Home) -> Status | None:
    """None if no bridge runs."""
    return await order(home, "status") if address(home) else None


async def recycle(home: Home, server: str | None = None) -> Status:
    """Drain and end that server's processes, or every server's."""
    return await order(home, "recycle", server)
