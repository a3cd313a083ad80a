"""One budget, shared by guests that ask and spend in any order."""

import asyncio
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

import handoffs as hf
from handoffs.cluster.allowances import Allowance, Share
from handoffs.cluster.visits import Order
from handoffs.runtime.budgets import EXTENDABLE, Account

LIMIT = 1000
CALLS = st.lists(st.tuples(st.integers(1, 400), st.floats(0, 1)), max_size=5)


def step_with(budget):
    target = SimpleNamespace(name="flow", budget=budget)
    return SimpleNamespace(id="", target=target, started=0, parent=None)


async def afford(**amounts):
    """The run's owner has nobody to ask."""


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(CALLS, min_size=1, max_size=4))
def test_guests_never_overshoot_and_what_they_did_not_use_comes_back(plans):
    account, spent = Account(step_with(hf.Budget(tokens=LIMIT))), []
    step = SimpleNamespace(accounts=[account], run=SimpleNamespace(afford=afford))

    async def guest(calls):
        share = Share(step, dict.fromkeys(EXTENDABLE, 0.0))
        allowance = Allowance(step_with(None), Order())
        for reserved, part_used in calls:
            if request := allowance.request({"tokens": reserved}):
                allowance.take(await share.grant(request))
            if reserved <= allowance.left("tokens"):
                assert sum(spent) + reserved <= LIMIT
                await asyncio.sleep(0)
                spent.append(int(reserved * part_used))
                allowance.used["tokens"] += spent[-1]
            else:
                assert "limit of 1,000" in allowance.over("tokens").reason.message
        share.settle(allowance.used)

    async def together():
        await asyncio.gather(*map(guest, plans))

    asyncio.run(together())
    assert (account.used["tokens"], account.in_flight) == (sum(spent), 0)
