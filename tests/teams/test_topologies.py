"""Pipelines, blackboards and roles; and every topology across a kill. Models are scripted."""

from typing import Annotated

import pytest
from pydantic import BaseModel

import handoffs as hf
from handoffs.testing import ScriptedModel, tool_call
from tests.support import until
from tests.teams.crew import Work, add_one, decide, exchange_rate, say


def flow_of(topology):
    @hf.flow
    async def team():
        return await topology()

    return team


class Quote(BaseModel):
    rate: Annotated[float, hf.Observed(exchange_rate)]


async def test_a_pipeline_hands_each_result_on_with_its_evidence():
    quoter = hf.Agent("quoter", model=ScriptedModel({"rate": 1.25}), output=Quote)
    outcome = await hf.run(flow_of(lambda: hf.pipeline([exchange_rate, say, quoter])))
    assert outcome.value == Quote(rate=1.25)
    assert [fact.source for fact in outcome.evidence] == ["exchange_rate"]


async def test_a_check_between_stages_stops_a_pipeline():
    reached = []

    def is_small(count):
        return count < 3

    @hf.worker
    async def load(count: int) -> int:
        reached.append(count)
        return count

    stages = [add_one, is_small, load]
    assert (await hf.run(flow_of(lambda: hf.pipeline(stages, 1)))).value == 2
    outcome = await hf.run(flow_of(lambda: hf.pipeline(stages, count=2)))
    assert (outcome.status, reached) == ("rejected", [2])
    assert "`is_small` of add_one" in outcome.reason.message


async def test_only_the_last_stage_can_leave_a_pipeline_partial():
    @hf.worker
    async def half(count: int) -> int:
        hf.report(missing="the rest")
        return count

    assert (await hf.run(flow_of(lambda: hf.pipeline([add_one, half], 1)))).so_far == 2
    assert (await hf.run(flow_of(lambda: hf.pipeline([half, add_one], 1)))).status == "failed"


@hf.worker(tools=[exchange_rate])
async def finder(posts) -> float:
    return await exchange_rate()


@hf.worker
async def guesser(posts) -> str | None:
    seen = [post.value for post in posts if post.author in ("finder", "person")]
    posts.clear()
    return f"{seen[-1]} will last" if seen else None


async def test_a_blackboard_only_grows_and_its_posts_say_what_they_are():
    def board():
        return hf.blackboard("Rate?", workers=[finder, guesser], done=lambda posts: len(posts) > 2)

    outcome = await hf.run(flow_of(board))
    assert [(post.author, post.value, post.inference) for post in outcome.value] == [
        ("flow", "Rate?", False),
        ("finder", 1.25, False),
        ("guesser", "1.25 will last", True),
    ]
    assert {fact.source for fact in outcome.evidence} == {"exchange_rate"}


async def test_a_blackboard_with_nothing_new_halts_and_cannot_be_patched():
    team = flow_of(lambda: hf.blackboard(workers=[guesser], done=bool))
    assert (await hf.run(team, id="board")).reason.code == "plateau"
    async with hf.Runtime() as runtime:
        (item,) = await runtime.inbox()
    with pytest.raises(hf.UsageError, match="does not answer"):
        await decide("answer", item.id, {"posts": []})
    await decide("answer", item.id, "2")
    assert (await hf.run(team, id="board")).value[0].value == "2 will last"


ROLES = {
    "research": hf.Role("Find the rate.", into="code", reads="goal", tools=[exchange_rate]),
    "review": hf.Role("Count the faults.", into="count", reads=["code"]),
}


async def test_each_role_has_its_own_instructions_tools_and_context():
    model = ScriptedModel(tool_call(exchange_rate), "It is 1.25.", 1)
    agent = hf.Agent("analyst", model=model, instructions="Be brief.")

    def team():
        return hf.roles(
            agent,
            Work(goal="price it"),
            roles=ROLES,
            plan=lambda s: "review" if s.code else "research",
            done=lambda s: s.count,
        )

    assert (await hf.run(flow_of(team))).value == Work(goal="price it", code="It is 1.25.", count=1)
    research, _, review = model.requests
    assert research.told == ['goal: "price it"']
    assert "exchange_rate" in [tool.name for tool in research.parameters.function_tools]
    assert (len(review.messages), review.told) == (1, ['code: "It is 1.25."'])
    assert review.parameters.function_tools == []
    assert "Count the faults." in repr(review.messages) and "Find" not in repr(review.messages)


async def test_a_role_that_does_not_exist_is_refused():
    agent = hf.Agent("analyst", model=ScriptedModel())
    team = flow_of(
        lambda: hf.roles(agent, Work(), roles=ROLES, plan=lambda s: "x", done=lambda s: 0)
    )
    assert "It has: research, review" in (await hf.run(team)).reason.message


KILLED = """
import os, pathlib, signal, sys
from pydantic import BaseModel
import handoffs as hf

NEEDS_MODEL = sys.argv[1] in ("model", "roles")
if NEEDS_MODEL:
    from handoffs.testing import ScriptedModel
else:
    sys.modules["pydantic_ai"] = None  # as if it were not installed

class Work(BaseModel):
    count: int = 0

def counted(count):
    with open("calls", "a") as calls:
        print(count, file=calls)
    if count == 2 and not (mark := pathlib.Path("killed")).exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return count + 1

@hf.worker
async def add_one(count: int) -> int:
    return counted(count)

@hf.worker
async def post(posts) -> int:
    return counted(len(posts))

def plan(state):
    return hf.Task(add_one, state.count, into="count")

def delegate(state):
    return hf.Task(two_more, state.count, into="count")

def done(state):
    return state.count == 4

@hf.flow
async def two_more(count: int) -> int:
    below = await hf.supervise(Work(count=count), plan, lambda s: s.count == count + 2)
    return below.value.count

@hf.flow
async def team(kind: str):
    if kind == "pipeline":
        return (await hf.pipeline([add_one] * 4, 0)).value
    if kind == "blackboard":
        return len((await hf.blackboard(workers=[post], done=lambda posts: len(posts) == 4)).value)
    if kind == "roles":
        reply = lambda messages: counted(int(messages[0].parts[-1].content.split()[-1]))
        agent = hf.Agent("counter", model=ScriptedModel(reply, by_turn=True))
        roles = {"add": hf.Role("Add one.", into="count", reads="count")}
        outcome = await hf.roles(agent, Work(), roles=roles, plan=lambda s: "add", done=done)
    elif kind == "model":
        task = {"worker": "add_one", "task": "", "into": "count"}
        model = ScriptedModel({"tasks": [task]}, by_turn=True)
        outcome = await hf.supervise(Work(), model, done, [add_one])
    elif kind == "hierarchy":
        outcome = await hf.supervise(Work(), delegate, done)
    else:
        outcome = await hf.supervise(Work(), plan, done)
    return outcome.value.count

print(hf.run_sync(team, sys.argv[1], id="one").value)
"""


@pytest.mark.parametrize("kind", ["code", "model", "hierarchy", "pipeline", "blackboard", "roles"])
async def test_after_a_kill_only_the_unfinished_work_runs(programs, kind):
    first = programs.start(KILLED, kind)
    await until(lambda: first.poll() is not None)
    assert first.returncode == -9, first.stderr.read()
    assert programs.run(KILLED, kind) == "4"
    assert programs.lines("calls") == ["0", "1", "2", "2", "3"]
