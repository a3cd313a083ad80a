"""The model provider's bill and the handoffs begun, against each budget that the code declares."""

import asyncio
from collections import Counter, defaultdict

from handoffs.core.outcomes import Usage
from handoffs.ledger.history import is_handoff

INPUT_TOKENS = 100
MAX_TOKENS = 200


def price(input_tokens, output_tokens):
    return (input_tokens + 2 * output_tokens) / 1024  # so that sums are exact


def _budgets_over(step):
    """Each with its name. All attempts at a task are under one budget."""
    for each in step.lineage():
        if each.target.budget:
            yield f"{step.run.id}/{each.first_attempt}", each.target.budget


class Provider:
    def __init__(self, world):
        self._world = world
        self._used = defaultdict(Counter)  # by budget
        self._unrecorded = {}  # by step and fence: the budgets over a handoff that has begun
        self._counted = set()

    def _use(self, budgets, **amounts):
        for name, budget in budgets:
            self._used[name].update(amounts)
            for what in amounts:
                used, limit = self._used[name][what], getattr(budget, what)
                if limit is not None and used > limit:
                    self._world.violated("in budget", f"{name} used {used} of {limit} {what}")

    async def answer(self, process, step, max_tokens):
        """It bills as the request arrives, whether or not anyone hears the reply."""
        world, most = self._world, max_tokens or MAX_TOKENS
        with world.crowd.call(process):
            output = world.random.choice((most, most, world.random.randint(1, most)))
            usage = Usage(0, 1, INPUT_TOKENS, 0, output, price(INPUT_TOKENS, output))
            world.count("provider", "billed" if most == MAX_TOKENS else "billed a shorter reply")
            self._use(_budgets_over(step), tokens=usage.tokens, usd=usage.usd)
            await process.at_risk(weight=4)
            await asyncio.sleep(world.random.uniform(0, 0.05))
            world.crowd.may_push_back(process)
            if world.faults.strikes("reply lost", step.id):
                raise ConnectionResetError("no answer")
        return usage

    def begun(self, step):
        """A step's code has been entered. It counts once the ledger knows of it."""
        if step.parent and is_handoff(step.target.kind, step.parent.target.kind):
            id = f"{step.run.id}/{step.id}"
            self._unrecorded[id, step.run.fence] = list(_budgets_over(step.parent))
            # A fenced owner may enter a step that the ledger knows only as refused by the next.
            end = self._world.audit.ends.get(id)
            if id in self._world.audit.parents and not (end and end.reason.code == "over_budget"):
                self.recorded(id, step.run.fence)

    def recorded(self, id, fence):
        if (budgets := self._unrecorded.pop((id, fence), None)) and id not in self._counted:
            self._counted.add(id)
            self._use(budgets, handoffs=1)
