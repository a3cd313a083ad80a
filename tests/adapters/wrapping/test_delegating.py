"""Which undecorated tools may be entered again on resume."""

import functools

import pytest

import handoffs as hf
from handoffs.adapters.wrapping.delegating import only_delegates
from tests.adapters.wrapping.clerks import owed


class Agent:
    pass


agent, sent, PREFIX = Agent(), [], "Be brief. "


async def passes_its_context_on(ctx, task):
    return str((await agent.run(f"{PREFIX}{task}", deps=ctx.deps, usage=ctx.usage)).output)


async def hands_off(order):
    return (await hf.handoff(owed, order)).value


async def writes_too(ctx, task):
    await ctx.deps.send(task)
    return await agent.run(task)


async def keeps_a_list(task):
    sent[0] = task
    return await agent.run(task)


async def prints(task):
    print(task)
    return await agent.run(task)


async def imports(task):
    from subprocess import run

    return run(task), await agent.run(task)


async def runs_something_else(ctx, query):
    return await ctx.deps.run(query)


@pytest.mark.parametrize("tool", [passes_its_context_on, hands_off, functools.partial(owed, "a")])
def test_a_tool_that_only_delegates(tool):
    assert only_delegates(tool, (Agent,))


@pytest.mark.parametrize("tool", [writes_too, keeps_a_list, prints, imports, runs_something_else])
def test_a_tool_that_may_write(tool):
    assert not only_delegates(tool, (Agent,))
