"""The workloads on DBOS, where a handoff is a step."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

from dbos import DBOS

from benchmarks.timing.workloads import EFFECTS_AT_ONCE, STEPS_PER_RUN, Job, Result, result


@DBOS.step()
async def work(i: int) -> Result:
    return result(i)


@DBOS.workflow()
async def chain(n: int) -> int:
    return len([await work(i) for i in range(n)])


@DBOS.workflow()
async def fan_out(n: int) -> int:
    return len(await asyncio.gather(*(work(i) for i in range(n))))


@DBOS.workflow()
async def lanes(width: int, n: int) -> int:
    waiting = iter(range(n))

    async def lane() -> int:
        return len([await work(i) for i in waiting])

    return sum(await asyncio.gather(*(lane() for _ in range(width))))


async def runs(n: int) -> int:
    return sum(await asyncio.gather(*(chain(STEPS_PER_RUN) for _ in range(n))))


@DBOS.step()
def work_sync(i: int) -> Result:
    return result(i)


@DBOS.workflow()
def chain_sync(n: int) -> int:
    return len([work_sync(i) for i in range(n)])


def runs_sync(n: int) -> int:
    started = [DBOS.start_workflow(chain_sync, STEPS_PER_RUN) for _ in range(n)]
    return sum(handle.get_result() for handle in started)


def lanes_sync(width: int, n: int) -> int:
    """Sync steps run at once only in separate workflows."""
    shares = [len(range(lane, n, width)) for lane in range(min(width, n))]
    started = [DBOS.start_workflow(chain_sync, share) for share in shares]
    return sum(handle.get_result() for handle in started)


@asynccontextmanager
async def jobs(database: Path | str, api: str) -> AsyncIterator[dict[str, Job]]:
    if isinstance(database, Path):
        # DBOS would keep SQLite's slower rollback journal. WAL is the file's setting, so it sticks.
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
        database = f"sqlite:///{database}"
    DBOS(
        config={
            "name": "timing",
            "system_database_url": database,
            "log_level": "ERROR",
            "enable_otlp": False,
        }
    )
    await asyncio.to_thread(DBOS.launch)
    try:
        if api == "sync":
            yield {
                "chain": lambda n: asyncio.to_thread(chain_sync, n),
                "runs": lambda n: asyncio.to_thread(runs_sync, n),
                **{
                    name: partial(asyncio.to_thread, lanes_sync, width)
                    for name, width in EFFECTS_AT_ONCE.items()
                },
            }
        else:
            yield {
                "chain": chain,
                "fan_out": fan_out,
                "runs": runs,
                **{name: partial(lanes, width) for name, width in EFFECTS_AT_ONCE.items()},
            }
    finally:
        DBOS.destroy()
