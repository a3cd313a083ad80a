"""The state and the workers that several of these tests share."""

from pydantic import BaseModel

import handoffs as hf


class Work(BaseModel):
    goal: str = ""
    code: str | None = None
    report: str | None = None
    notes: list[str] = []
    count: int = 0


@hf.worker
async def say(value):
    return value


@hf.worker
async def add_one(count: int) -> int:
    return count + 1


@hf.source
async def exchange_rate() -> float:
    return 1.25


def counting(state):
    return hf.Task(add_one, state.count, into="count")


class Supervised:
    """A run of one supervisor, which a test can continue as a person decides."""

    def __init__(self, plan, done, initial=Work, merge=None, budget=None, **settings):
        @hf.flow(budget=budget)
        async def team():
            self.state = hf.State(initial, merge=merge)
            self.seen = await hf.supervise(self.state, plan=plan, done=done, **settings)
            return self.seen

        self.flow = team

    async def run(self):
        return await hf.run(self.flow, id="team")

    async def halted(self, cause):
        """Run until it halts for this cause, and return the halt's inbox item."""
        outcome = await self.run()
        assert (outcome.status, outcome.reason.code) == ("input_required", cause), outcome
        async with hf.Runtime() as runtime:
            (item,) = await runtime.inbox()
        assert (item.kind, item.cause) == ("halt", cause)
        return item


async def decide(how, id, *args, **kwargs):
    async with hf.Runtime() as runtime:
        return await getattr(runtime, how)(id, *args, **kwargs)
