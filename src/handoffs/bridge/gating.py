"""The runtime's gates, for calls that belong to no run."""

from __future__ import annotations

import asyncio

from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.gates.tickets import Ticket
from handoffs.runtime.host import Host


class _NoRun:
    id = "bridge"

    def __init__(self, host: Host) -> None:
        self.host, self.clock, self.loop = host, host.clock, host.loop
        self._task = asyncio.current_task()

    def stop(self, error: BaseException) -> None:
        if self._task:
            self._task.cancel()


def ticket(host: Host, gate: Gate, name: str) -> Ticket:
    return Ticket(_NoRun(host), gate, name, None)  # type: ignore[arg-type]
