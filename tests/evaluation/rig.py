"""From the test's ledger to cases, and from cases to a comparison, as the commands do it."""

import json

import handoffs as hf
from handoffs.evaluation import comparing, exporting, scores
from handoffs.evaluation.cases import read_cases
from handoffs.evaluation.tasks import Selection
from handoffs.evaluation.trials import Contender, Purse, try_cases
from handoffs.runtime.targets import target_of


async def scored(**filters):
    async with hf.Runtime() as runtime:
        return await scores.scores(runtime.host.ledger, Selection(**filters))


class CaseSet:
    def __init__(self, path):
        self.path = path

    async def export(self, worker, **options):
        selection = Selection(worker=target_of(worker).name)
        async with hf.Runtime() as runtime:
            ledger = runtime.host.ledger
            return await exporting.export(
                ledger, selection, str(self.path), replace=True, **options
            )

    @property
    def lines(self):
        return [json.loads(line) for line in self.path.read_text().splitlines()]

    def save(self, cases, **style):
        self.path.write_text("".join(json.dumps(case, **style) + "\n" for case in cases))

    async def compare(self, *workers, purse=None, at_once=4, **settings):
        cases = read_cases(str(self.path))
        sides = [Contender(target_of(worker), **settings) for worker in workers]
        trials = await try_cases(cases, sides, purse or Purse(), at_once)
        return comparing.compare(list(cases.values()), trials)

    async def trial(self, worker, **settings):
        """The candidate's side of the only case."""
        [case] = (await self.compare(worker, **settings))["cases"]
        return case["candidate"]

    async def again(self, worker, **settings):
        """Export a worker's only task, and run the same worker on it."""
        await self.export(worker)
        return await self.trial(worker, **settings)


def departures(trial):
    return [(each["kind"], each["name"]) for each in trial["departures"]]


class Shop:
    """`touched` has every call that reached the real world."""

    def __init__(self, max_age=None, **settings):
        self.touched, self.paid = [], {}

        @hf.source(max_age=max_age)
        async def owed(order: str) -> int:
            self.touched.append("owed")
            return 100 - self.paid.get(order, 0)

        @hf.effect(**settings)
        async def pay(order: str, cents: int) -> str:
            self.touched.append("pay")
            self.paid[order] = cents
            return f"receipt {order}"

        @pay.read_back
        async def find(order: str):
            self.touched.append("find")
            return f"receipt {order}" if order in self.paid else None

        @pay.compensate
        async def take_back(order: str) -> None:
            self.touched.append("take_back")
            del self.paid[order]

        @hf.worker(tools=[owed, pay])
        async def clerk(order: str) -> str:
            return await pay(order, await owed(order))

        self.owed, self.pay, self.take_back, self.clerk = owed, pay, take_back, clerk

    def worker(self, function, **options):
        return hf.worker(tools=[self.owed, self.pay, self.take_back], **options)(function)
