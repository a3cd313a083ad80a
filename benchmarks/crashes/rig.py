"""Forking processes that drive a run, and looking at what they left behind."""

import asyncio
import contextlib
import dataclasses
import json
import multiprocessing
import sqlite3
import warnings
from collections import Counter
from pathlib import Path

import handoffs as hf
from benchmarks.crashes.shop import READ_BACK, Shop, Trap, order

PATIENCE_S = 60
LEASE_S = 0.15
FORK = multiprocessing.get_context("fork")
_MAX_ROUNDS = 20
_LOCK_WAIT_S = 1


@dataclasses.dataclass
class Findings:
    """`seen` counts where the faults landed. The three lists are empty if all went well."""

    faults: int = 0
    runs: int = 0
    writes: int = 0
    seen: Counter[str] = dataclasses.field(default_factory=Counter)
    duplicated: list[str] = dataclasses.field(default_factory=list)
    lost: list[str] = dataclasses.field(default_factory=list)
    wrong: list[str] = dataclasses.field(default_factory=list)

    @property
    def problems(self) -> list[str]:
        return [*self.duplicated, *self.lost, *self.wrong]


class Rig:
    """One ledger and one destination. This process keeps neither open, so forking it is safe."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.ledger, self.shop = folder / "ledger.db", Shop(folder / "shop.db")
        self.shop.create()
        self.findings = Findings()
        self._started: list[multiprocessing.Process] = []

    def __enter__(self) -> "Rig":
        # One run here first, so that no child spends its life on imports and on building schemas.
        asyncio.run(self._drive(order, "warm-up", "warm-up"))
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._started:
            process.kill()
            process.join()

    def start(self, flow, item: str, *, run: str | None = None, **settings):
        """Fork a process that drives one run. `settings` are those of `_drive`."""
        self._started = [each for each in self._started if each.is_alive()]
        work = lambda: asyncio.run(self._drive(flow, item, run or item, **settings))  # noqa: E731
        process = FORK.Process(target=work)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # pytest's plugins keep threads
            process.start()
        self._started.append(process)
        return process

    def wait(self, process, *allowed: int) -> int | None:
        """Its exit code. One that hangs or raises is a finding too."""
        process.join(PATIENCE_S)
        if (code := process.exitcode) not in (0, *allowed):
            self.findings.wrong.append(f"a process ended with the exit code {code}")
            process.kill()
            process.join()
        return code

    async def _drive(
        self,
        flow,
        item: str,
        run: str,
        *,
        trap: Trap | None = None,
        approves: bool = True,
        resolves: bool = False,
        lease_s: float = 30,
        ready=lambda: None,
        approval: str | None = None,
    ) -> None:
        shop = dataclasses.replace(self.shop, traps=[trap] if trap else [])
        async with hf.Runtime(self.ledger, deps=shop, lease=lease_s) as runtime:
            ready()
            if approval:
                await runtime.approve(approval)
            for _ in range(_MAX_ROUNDS):
                await runtime.start(flow, item, id=run)
                outcome = await runtime.outcome(run)
                decided = [
                    await _decide(runtime, each, shop, approves, resolves)
                    for each in await runtime.inbox()
                    if each.run == run
                ]
                # After three sends that kills cut short, the runtime leaves the next to its caller.
                if not any(decided) and outcome.reason.code != "undelivered":
                    return

    def query(self, sql: str, *values: str) -> list:
        # Read-only, so that whatever a killed process left in the log is its successor's to find.
        uri = f"{self.ledger.as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, timeout=_LOCK_WAIT_S, uri=True)) as db:
            return db.execute(sql, values).fetchall()

    def row(self, run: str) -> tuple[str, int]:
        """A run's status and fence."""
        rows = self.query("SELECT status, fence FROM runs WHERE id = ?", run)
        return rows[0] if rows else ("", 0)

    def records(self, run: str, kind: str) -> list[dict]:
        sql = "SELECT body FROM records WHERE run = ? AND kind = ? ORDER BY position"
        return [json.loads(body) for (body,) in self.query(sql, run, kind)]

    def moment(self, run: str) -> str:
        """The state of the run's latest effect, and whether a doubtful one has really landed."""
        moves = self.records(run, "moved")
        if not moves:
            return "before any effect"
        name, state = moves[-1]["effect"]["name"], moves[-1]["effect"]["state"]
        if state not in ("sent", "unknown"):
            return state
        return f"{state}, {'written' if self.shop.held(run)[name] else 'not written'}"

    def judge(self, item: str, effects, runs: list[str]) -> None:
        """Each of these runs must be completed, and each effect written exactly once."""
        findings, held = self.findings, self.shop.held(item)
        findings.runs += len(runs)
        findings.writes += held.total()
        findings.duplicated += [f"{e}({item}) written {n} times" for e, n in held.items() if n > 1]
        findings.lost += [f"{e}({item}) never written" for e in effects if not held[e]]
        statuses = {run: self.row(run)[0] for run in runs}
        findings.wrong += [f"{run} is {s}" for run, s in statuses.items() if s != "completed"]


async def _decide(runtime, item: hf.InboxItem, shop: Shop, approves: bool, resolves: bool) -> bool:
    """Act as the person. They never resolve a write that has a read-back: the runtime must."""
    if item.kind == "approval" and approves:
        await runtime.approve(item.id)
    elif item.kind == "unknown" and resolves and item.action not in READ_BACK:
        found = shop.find(item.action, item.arguments["item"])
        await runtime.resolve(item.id, found is not None, value=found)
    else:
        return False
    return True
