"""What is timed.

To add a workload, add it to WORKLOADS and give each system a job of its name in `time_SYSTEM.py`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pydantic import BaseModel

STEPS_PER_RUN = 5
# The workloads of keyed effects, and how many of their effects run at once.
EFFECTS_AT_ONCE = {f"effects_{width}": width for width in (1, 32, 256)}

# A job does a workload at the given size, and returns how many handoffs completed.
Job = Callable[[int], Awaitable[int]]


class Result(BaseModel):
    """What each handoff returns: about 200 bytes as JSON."""

    index: int
    status: str
    summary: str


def result(index: int) -> Result:
    return Result(index=index, status="done", summary="x" * 158)


@dataclass(frozen=True)
class Workload:
    title: str
    size: int
    # For each peer, the APIs worth trying. All are timed, and the fastest stands for the peer.
    # `pool` is `async` with a pool of connections, on PostgreSQL only.
    peer_apis: dict[str, tuple[str, ...]]
    # Each of our APIs gets a row of its own, with this note after the title.
    our_apis: tuple[tuple[str, str], ...] = (("async", ""),)
    handoffs_per_unit: int = 1


WORKLOADS = {
    "chain": Workload(
        "chain of {:,}", 500, {"langgraph": ("async", "pool", "sync"), "dbos": ("async", "sync")}
    ),
    "fan_out": Workload(
        "fan-out of {:,}",
        1000,
        # DBOS runs the steps of one workflow in parallel only from async code.
        {"langgraph": ("async", "pool", "sync", "functional"), "dbos": ("async",)},
        our_apis=(("unbounded", ""), ("default", ", our default limit")),
    ),
    "runs": Workload(
        f"{{:,}} runs of {STEPS_PER_RUN}",
        200,
        {"langgraph": ("async", "pool", "sync"), "dbos": ("async", "sync")},
        handoffs_per_unit=STEPS_PER_RUN,
    ),
    # Ours records each write before and after it, and claims its key. A DBOS step records once.
    **{
        name: Workload(
            f"{{:,}} keyed effects, {width} at a time",
            1024,
            {"dbos": ("async", "sync")},
        )
        for name, width in EFFECTS_AT_ONCE.items()
    },
}
