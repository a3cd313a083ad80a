"""Telling Temporal that a run or a step needs a runner. The ledger has always been told first."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from datetime import timedelta

from msgspec.structs import replace

from handoffs.core.errors import UsageError, how_to_install
from handoffs.core.logs import logger

try:
    from temporalio.client import Client
except ImportError as error:
    raise UsageError(f"Queues need Temporal. {how_to_install('temporal')}") from error

from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from handoffs.cluster.runner import Runner
from handoffs.cluster.workflow import Errand, Place
from handoffs.core.payloads import digest
from handoffs.ledger.store import RunRow, Write
from handoffs.runtime.drivers import ACTIVE
from handoffs.runtime.host import Host
from handoffs.runtime.queues import Finder, place_of

_PATIENCE = timedelta(seconds=5)
_STARTS_AT_ONCE = 32
_COMPLAIN_EVERY_S = 30.0

log = logger()


class Temporal:
    def __init__(self, host: Host, address: str | None) -> None:
        """With no `address`, that too comes from Temporal's own environment and files."""
        self.host = host
        try:
            self._config = ClientConfig.load_client_connect_config()
        except (RuntimeError, OSError) as error:
            raise UsageError(f"Temporal's configuration cannot be read: {_fault(error)}") from None
        self.address = address or self._config.get("target_host")
        if not self.address:
            raise UsageError("Temporal has no address. Give HOST:PORT, or set TEMPORAL_ADDRESS.")
        self._config["target_host"] = self.address
        # So that ledgers can share a namespace, and no runner is given a run that it cannot see.
        self._ledger = digest(host.ledger.store.key + b"queues", 4)
        self._client: Client | None = None
        self._connecting, self._room = asyncio.Lock(), asyncio.Semaphore(_STARTS_AT_ONCE)
        self._complain_at = 0.0

    async def client(self, lazy: bool = False) -> Client:
        async with self._connecting:
            self._client = self._client or await Client.connect(
                **self._config, lazy=lazy, connect_timeout=_PATIENCE
            )
            return self._client

    def task_queue(self, queue: str, for_steps: bool) -> str:
        """Steps have their own, or runs that wait for them could fill every slot."""
        return f"{queue}/{'steps' if for_steps else 'runs'}/{self._ledger}"

    async def serve(self, queues: Sequence[str], slots: int, find: Finder) -> None:
        await Runner(self, find).serve(queues, slots)

    async def wake(self, row: RunRow, again: bool = False) -> bool:
        if row.status not in (*ACTIVE, "input_required"):
            return True
        place = await place_of(self.host.ledger.store, row.id)
        until = place and place.alarm(row)
        if place is None or not (until or row.status in ACTIVE):
            return True
        if place.told == row.version and row.owner is None and not again:
            return True
        delay_s = max(0.0, until - self.host.clock.now()) if until else 0.0
        errand = Errand(row.id, self.host.lease_s, delay_s)
        # One workflow for each version of the row, however many processes see the need for it.
        if not await self.start(errand, place.queue, str(row.version)):
            return False
        # Or each runner would tell it again of every run that waits its turn.
        told = replace(place, told=row.version).put(row.id)
        await self.host.ledger.commit(Write(row.id, version=row.version, puts=[told]))
        return True

    async def start(self, errand: Errand, queue: str, tag: str) -> bool:
        try:
            async with self._room:
                await (await self.client(lazy=True)).start_workflow(
                    Place.run,
                    errand,
                    id=f"{self._ledger}/{errand.run}/{tag}",
                    task_queue=self.task_queue(queue, bool(errand.step)),
                    id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                    rpc_timeout=_PATIENCE,
                )
        except (RPCError, RuntimeError, ValueError) as error:
            if (now := self.host.loop.time()) > self._complain_at:
                self._complain_at = now + _COMPLAIN_EVERY_S
                log.warning("%s Runners will find the work in the ledger.", self.problem(error))
            return False
        return True

    def problem(self, error: Exception) -> str:
        said = self.host.secrets().scrub(str(error))[:300]
        return f"Temporal at {self.address} cannot be used ({said!r})."


def _fault(error: Exception) -> str:
    """Without the line or the path that the error quotes, which may hold a key."""
    if isinstance(error, OSError):
        return f"{error.strerror}. Check the paths of its certificates and its key."
    if place := re.search(r"line \d+, column \d+", str(error)):
        return f"its file has a mistake at {place[0]}."
    return str(error)
