"""`hf.Gate`: the limits of one downstream."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from handoffs.core.errors import UsageError
from handoffs.core.gates import GateState, GateStatistics
from handoffs.runtime.clock import Duration, count, seconds
from handoffs.runtime.gates.lines import Line, SharedLine

if TYPE_CHECKING:
    from handoffs.runtime.host import Host

DEFAULT_CAPACITY = 64
DEFAULT_MAX_WAIT_S = 3600.0


class Gate:
    """At most `capacity` calls at once, and at most `rate` starts in any `per` seconds.

    With a `name` it holds across all processes on a ledger. A call that has waited `max_wait` is
    refused, or let in and recorded if `on_timeout="proceed"`. A dead process's slots come back
    after `grace`, which should cover the longest time that the downstream works on one call.
    """

    def __init__(
        self,
        name: str | None = None,
        capacity: int = DEFAULT_CAPACITY,
        *,
        max_wait: Duration = DEFAULT_MAX_WAIT_S,
        rate: float | None = None,
        per: Duration = 1.0,
        on_timeout: Literal["refuse", "proceed"] = "refuse",
        grace: Duration = 2.0,
    ) -> None:
        if name is not None and not (isinstance(name, str) and name and name.isprintable()):
            raise UsageError(f"{name!r} cannot name a gate. Give text, then `capacity=`.")
        if on_timeout not in ("refuse", "proceed"):
            raise UsageError(f"on_timeout is {on_timeout!r}. Give 'refuse' or 'proceed'.")
        if rate is not None and not (isinstance(rate, int | float) and rate > 0):
            raise UsageError(f"rate is {rate!r}. Give a number of calls above 0, or leave it out.")
        self.name, self.capacity = name, count(capacity, "capacity", least=1)
        self.max_wait, self.grace = seconds(max_wait, "max_wait"), seconds(grace, "grace")
        self.spacing_s = seconds(per, "per") / rate if rate else 0.0
        self.on_timeout = on_timeout
        self._own = Line()
        self._own.state = GateState(capacity)

    def __repr__(self) -> str:
        return f"the gate {self.name}" if self.name else f"a gate of {self.capacity}"

    def line(self, host: Host) -> Line:
        if self.name is None:
            return self._own
        if self.name not in host.lines:
            host.lines[self.name] = SharedLine(host, self.name)
        self._own = line = host.lines[self.name]
        return line

    def statistics(self) -> GateStatistics:
        """As this process last saw it. `Runtime.gates` reads named gates from the ledger."""
        return GateStatistics.of(self.name, self._own.state, len(self._own.waiting))


def checked(gate: object) -> Gate | None:
    if gate is None or isinstance(gate, Gate):
        return gate
    raise UsageError(f"gate= takes an hf.Gate, not {gate!r:.60}.")


def default_gate(host: Host, downstream: object) -> Gate:
    """The generous gate of a source, an effect or a model provider that has none."""
    if downstream not in host.default_gates:
        host.default_gates[downstream] = Gate()
    return host.default_gates[downstream]
