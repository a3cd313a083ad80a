"""Three runners take runs with effects, while everything around them fails in turn.

Runners are killed, stopped and paused past their lease, one is cut off from the database, and
PostgreSQL and Temporal crash and restart, each in the middle of a write. Approvals come from a
runtime that knows nothing of Temporal. In the end every run must have completed or be in the inbox,
with nothing written twice, and the gate may never have had more live holders than its capacity.
"""

import argparse
import asyncio
import contextlib
import dataclasses
import itertools
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import handoffs as hf
from benchmarks.cluster import shop
from benchmarks.cluster.rig import Cable, Destination, Runner, listen
from tests.services.postgres import Postgres
from tests.services.temporal import Temporal

FAULTS = ("kill", "pause", "postgres", "cut", "kill", "temporal", "stop")
STALLED_S = 120


@dataclasses.dataclass
class Report:
    statuses: Counter
    faults: Counter
    writes: int
    peak_live: int
    peak_of_all: int
    violations: list[str]


class Campaign:
    def __init__(self, postgres, temporal, folder, lease_s):
        self.postgres, self.temporal, self.folder = postgres, temporal, folder
        self.lease_s = lease_s
        self.destination, self.cable = Destination(), Cable(postgres.port)

    async def run(self, runs, faults):
        async with contextlib.AsyncExitStack() as stack:
            await self._set_up(stack)
            approving = asyncio.create_task(self._approve())
            stack.callback(approving.cancel)
            # Each fault gets its share of the runs, and strikes once they have begun to write.
            for number, fault in enumerate(faults):
                orders = range(number, runs, len(faults))
                starting = asyncio.gather(*map(self._start, orders))
                await self._until_writing(orders)
                print(f"{fault}, at {self.destination.writes.total()} writes", file=sys.stderr)
                await self._strike(fault)
                await starting
            await self._until_quiet()
            return await self._judge(runs, Counter(faults))

    async def _set_up(self, stack):
        url, self.runners = self.postgres.database(), []
        cut = url.replace(f":{self.postgres.port}/", f":{await listen(stack, self.cable.handle)}/")
        stack.callback(self.cable.mend)
        port = await listen(stack, self.destination.handle)
        self.client = hf.Runtime(url, temporal=self.temporal.address)
        self.desk = hf.Runtime(url)
        for runtime in (self.client, self.desk):
            await stack.enter_async_context(runtime)
        options = [f"--temporal={self.temporal.address}", f"--lease={self.lease_s}", "--slots=20"]
        options += ["--queue=handoffs", "--queue=far"]
        for number, ledger in enumerate((cut, url, url)):
            environment = {"HANDOFFS_LEDGER": ledger, "DESTINATION": str(port)}
            log = self.folder / f"runner-{number}.log"
            self.runners.append(runner := Runner(options, environment, log, self.destination))
            stack.callback(runner.kill)

    async def _start(self, order):
        while True:
            with contextlib.suppress(hf.LedgerError):
                return await self.client.start(shop.sell, order, id=f"order-{order}")
            await asyncio.sleep(0.5)

    async def _approve(self):
        while True:
            with contextlib.suppress(hf.LedgerError, hf.UsageError):
                for item in await self.desk.inbox():
                    if item.kind == "approval":
                        await self.desk.approve(item.id)
            await asyncio.sleep(0.5)

    async def _until_writing(self, orders):
        async with asyncio.timeout(STALLED_S * 3):
            while sum(self.destination.writes[it, "charge"] for it in orders) < len(orders) / 4:
                assert not self._exited(), f"A runner has exited. See the logs in {self.folder}."
                await asyncio.sleep(0.01)

    def _exited(self):
        return any(runner.process.poll() is not None for runner in self.runners)

    async def _strike(self, fault):
        by_pid = {it.process.pid: it for it in self.runners[: 1 if fault == "cut" else None]}
        runner = by_pid[await self.destination.next_writer(list(by_pid), self.lease_s)]
        past_the_lease_s = self.lease_s * 1.5
        match fault:
            case "kill":
                runner.kill()
                runner.start()
            case "stop":
                await runner.stop()
                runner.start()
            case "pause":
                await runner.pause(past_the_lease_s)
            case "cut":
                self.cable.cut()
                await asyncio.sleep(past_the_lease_s)
                self.cable.mend()
            case "postgres":
                await asyncio.to_thread(self.postgres.restart, crash=True)
            case "temporal":
                await asyncio.to_thread(self.temporal.restart)

    async def _until_quiet(self):
        """Until no run has work to do, or none has moved for a long time."""
        before, since = None, time.monotonic()
        while time.monotonic() - since < STALLED_S:
            asked = [item for item in await self.desk.inbox() if item.kind == "approval"]
            if not (active := await self.desk.runs("running", "ready")) and not asked:
                return
            if active != before:
                before, since = active, time.monotonic()
            await asyncio.sleep(0.5)

    async def _judge(self, runs, faults):
        rows, destination = await self.desk.runs(), self.destination
        writes, in_inbox = destination.writes, {item.run for item in await self.desk.inbox()}
        wrong = [f"{write} was written {n} times" for write, n in writes.items() if n > 1]
        for row in rows:
            made = [writes[int(row.id.removeprefix("order-")), it] for it in ("charge", "ship")]
            if row.status == "completed" and not all(made):
                wrong.append(f"{row.id} completed without its writes")
            elif row.status != "completed" and (row.status, row.id in in_inbox) != (
                "unknown",
                True,
            ):
                wrong.append(f"{row.id} is {row.status}, and not in the inbox: {row.note}")
        if len(rows) != runs:
            wrong.append(f"the ledger has {len(rows)} runs of {runs}")
        if destination.peak_live > shop.CAPACITY:
            wrong.append(f"the gate had {destination.peak_live} live holders")
        if self._exited():
            wrong.append("a runner exited by itself")
        peaks = destination.peak_live, destination.peak_of_all
        return Report(Counter(row.status for row in rows), faults, writes.total(), *peaks, wrong)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.cluster.faults", description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=2, help="of all the faults (default: 2)")
    parser.add_argument("--lease", type=float, default=5, help="in seconds (default: 5)")
    options = parser.parse_args()
    faults = list(itertools.chain(*[FAULTS] * options.rounds))
    folder, began = Path(tempfile.mkdtemp(prefix="handoffs-faults-")), time.monotonic()
    with Postgres() as postgres, Temporal() as temporal:
        campaign = Campaign(postgres, temporal, folder, options.lease)
        report = asyncio.run(campaign.run(options.runs, faults))
    print(
        f"Faults: {dict(report.faults)}",
        f"Runs: {dict(report.statuses)}, in {time.monotonic() - began:.0f} s",
        f"Writes: {report.writes}",
        f"Most holders of a gate of {shop.CAPACITY}: {report.peak_live} live, "
        f"{report.peak_of_all} with those of paused and killed runners",
        f"Violations: {len(report.violations)}",
        *report.violations[:50],
        f"The runners' logs are in {folder}.",
        sep="\n",
    )
    sys.exit(bool(report.violations))


if __name__ == "__main__":
    main()
