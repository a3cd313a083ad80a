"""The limits of values, steps and teams."""

import math
from typing import Any

from pydantic import BaseModel

import handoffs as hf
from benchmarks.limits import MB, limit, nested, value_of


@hf.worker
async def echo(value):
    return value


def returned(value):
    @hf.worker
    async def maker():
        return value

    assert value_of(hf.run_sync(maker)) == value


@limit("bytes of a result", 64 * MB - 2, 512 * MB, "over 64 MB", quick=False)
def result_size(size):
    returned("x" * size)


@limit("bytes of an input", 64 * MB - 20, 512 * MB, "over 64 MB", quick=False)
def input_size(size):
    assert len(value_of(hf.run_sync(echo, "x" * size))) == size


@limit("small items of a result", 32 * MB - 1, 128 * MB, "over 64 MB", quick=False)
def result_items(size):
    returned([0] * size)


@limit("repeats of 1 MB in a result", 63, 100_000, "over 64 MB", quick=False)
def result_repeats(size):
    returned([{"text": "x" * MB}] * size)


@limit("doublings of a list in a result", 22, 90, "over 64 MB", quick=False)
def result_doublings(size):
    value = [10**9]
    for _ in range(size):
        value = [value, value]
    returned(value)


@limit("nesting of a result", 100, 5000, "nested over 100")
def result_depth(size):
    returned(nested(size))


@limit("nesting of an input", 99, 5000, "nested over 100")
def input_depth(size):
    assert value_of(hf.run_sync(echo, nested(size))) == nested(size)


class Box(BaseModel):
    content: Any = None


@limit("nesting inside a model", 99, 5000, "nested over 100")
def model_depth(size):
    returned(Box(content=nested(size)))


@hf.flow
async def keeping(size: int) -> int:
    return len((await hf.artifact("log", "x" * size)).open())


@limit("bytes of an artifact", 64 * MB - 2, 512 * MB, "over 64 MB", quick=False)
def artifact_size(size):
    assert value_of(hf.run_sync(keeping, size)) == size


@limit("characters of a run's id", 200, 10**7, "200 characters")
def id_length(size):
    assert value_of(hf.run_sync(echo, 1, id="x" * size)) == 1


@hf.flow
async def descend(levels: int):
    return await hf.handoff(descend, levels - 1) if levels else "bottom"


@limit("levels of flows, by default", 32, 10**6, "32")
def default_depth(size):
    assert value_of(hf.run_sync(descend, size)) == "bottom"


@limit("levels of steps, with no budget", 100, 10**6, "over 100 steps deep")
def step_depth(size):
    unlimited = hf.options(descend, budget=hf.Budget(depth=math.inf))
    assert value_of(hf.run_sync(unlimited, size)) == "bottom"


@hf.flow(budget=hf.Budget(handoffs=1))
async def insisting(times: int) -> int:
    await echo(0)
    return sum(each.status == "failed" for each in await hf.fan_out(echo, range(times)))


@limit("refusals by a budget", 10_000, 10**9, "budget", quick=False)
def refusals(size):
    assert value_of(hf.run_sync(insisting, size)) == size


class Work(BaseModel):
    last: int | None = None


def supervised(tasks, **options):
    def plan(state):
        return [hf.Task(echo, n, into=None if n else "last") for n in range(tasks)]

    @hf.flow
    async def team():
        return await hf.supervise(hf.State(Work), plan=plan, done=lambda s: s.last == 0, **options)

    assert value_of(outcome := hf.run_sync(team)) == Work(last=0)
    assert outcome.usage.handoffs >= tasks


@limit("tasks of a round, by default", 100, 1000, "`max_tasks` is 100.")
def default_tasks(size):
    supervised(size)


@limit("tasks of a round, at most", 100_000, 200_000, "`max_tasks` is 100000.", quick=False)
def most_tasks(size):
    supervised(size, max_tasks=10**9)
