"""What goes wrong in teams, and each way in which a team halts."""

import asyncio
import itertools
import json
import subprocess
import sys

import pytest

import handoffs as hf
from handoffs.testing import ScriptedModel
from tests.support import endings, forever, query
from tests.teams.crew import Supervised, Work, add_one, counting, decide, say


def two_writers(state):
    return [hf.Task(say, [name], into="notes") for name in ("left", "right")]


async def test_two_children_write_the_same_key_and_a_merge_keeps_both():
    team = Supervised(two_writers, lambda s: s.notes, merge=lambda key, old, new: old + new)
    assert (await team.run()).value.notes == ["left", "right"]


async def test_a_result_that_repeats_the_present_value_is_still_merged():
    initial = Work(notes=["left"])
    team = Supervised(two_writers, lambda s: s.version, initial, lambda key, old, new: old + new)
    assert (await team.run()).value.notes == ["left", "right"]


@pytest.mark.parametrize("merge", [None, lambda key, old, new: 1 / 0])
@pytest.mark.parametrize(("answer", "notes"), [(2, ["right"]), ({"notes": ["own"]}, ["own"])])
async def test_two_children_write_the_same_key_and_a_person_chooses(merge, answer, notes):
    team = Supervised(two_writers, lambda s: s.notes, merge=merge)
    item = await team.halted("conflict")
    assert [choice["value"] for choice in item.about] == [["left"], ["right"]]
    with pytest.raises(hf.UsageError, match="does not answer"):
        await decide("answer", item.id, 3)
    await decide("answer", item.id, answer)
    assert (await team.run()).value.notes == notes


async def test_two_equal_increments_are_a_conflict_and_not_one_increment():
    await Supervised(lambda s: [counting(s), counting(s)], lambda s: s.count).halted("conflict")


@hf.worker
async def child(task: str) -> str:
    return "over to the lead"


@hf.worker
async def lead(task: str) -> str:
    return "over to the child"


async def test_a_supervisor_and_a_child_pass_control_back_and_forth():
    def plan(state):
        return hf.Task(lead if "lead" in state.goal else child, state.goal, into="goal")

    item = await Supervised(plan, lambda s: False).halted("oscillation")
    assert "lead (changed goal) -> child (changed goal) -> lead" in item.text


async def test_a_plan_names_a_worker_that_does_not_exist():
    for wanted in ("ghost", child):
        plan = [hf.Task(say, "ran", into="code"), hf.Task(wanted, "x", into="report")]
        team = Supervised(lambda s, plan=plan: plan, lambda s: False, workers=[say, lead])
        outcome = await hf.run(team.flow)
        assert (outcome.status, outcome.reason.code) == ("failed", "unknown_worker")
        assert "It has: say, lead" in outcome.reason.message
        assert team.state.version == 0


async def test_a_model_names_a_worker_that_does_not_exist():
    model = ScriptedModel(*[{"tasks": [{"worker": "ghost", "task": "x", "into": "code"}]}] * 3)
    outcome = await Supervised(model, lambda s: False, workers=[child, lead]).run()
    assert outcome.status == "rejected"
    assert "worker: Input should be 'child' or 'lead'" in outcome.reason.message
    model.assert_finished()


async def test_three_children_start_children_of_their_own():
    started = []

    @hf.worker
    async def spawn(name: str) -> str:
        started.append(name)
        await hf.fan_out(spawn, [f"{name}.{n}" for n in range(7)] if "." not in name else [])
        return name

    def plan(state):
        return [hf.Task(spawn, key, into=key) for key in ("goal", "code", "report")]

    team = Supervised(plan, lambda s: s.code and s.report and s.goal, budget=hf.Budget(handoffs=10))
    await team.halted("budget")
    assert len(started) == 9  # the supervisor itself is the tenth


async def test_the_parent_ends_while_children_are_still_spending(ledger):
    working, stopped = asyncio.Event(), []

    @hf.worker
    async def spender() -> str:
        working.set()
        try:
            await forever()
        finally:
            stopped.append(True)

    @hf.flow
    async def parent():
        team = hf.supervise(Work(), plan=lambda s: hf.Task(spender), done=lambda s: False)
        left_running = asyncio.create_task(team)
        await working.wait()
        return left_running.done()

    assert (await hf.run(parent)).value is False
    assert endings(ledger)["spender"] == endings(ledger)["supervisor"] == "canceled"
    assert stopped == [True]


async def test_a_long_conversation_is_saved_at_every_step(ledger):
    @hf.flow
    async def talk(turns: int):
        state = hf.State(Work)
        for turn in range(turns):
            line = f"{turns} {turn} {'word ' * 100}"
            patch = {"notes": [*state.notes, line], "goal": state.goal + line}
            assert (await state.apply(patch, state.version)).status == "completed"

    def size():
        tables = (f"SELECT total(length(body)) FROM {name}" for name in ("records", "blobs"))
        return sum(query(ledger, sql)[0][0] for sql in tables)

    assert (await hf.run(talk, 20)).status == "completed"
    short = size()
    assert (await hf.run(talk, 200)).status == "completed"
    assert size() - short < 11 * short


# The halts


async def test_the_round_limit_halts_and_can_be_extended():
    team = Supervised(counting, lambda s: s.count == 7, max_rounds=3)
    item = await team.halted("round_limit")
    assert team.state.count == 3
    for _ in range(2):  # delivered twice
        await decide("extend", item.id, 1)
    item = await team.halted("round_limit")
    assert team.state.count == 4
    await decide("extend", item.id)
    assert (await team.run()).value.count == 7


async def test_a_team_that_is_done_in_its_last_round_does_not_halt():
    assert (await Supervised(counting, lambda s: s.count == 6).run()).value.count == 6


async def test_the_budget_halts_and_can_be_extended():
    team = Supervised(counting, lambda s: s.count == 7, budget=hf.Budget(handoffs=3), max_rounds=20)
    item = await team.halted("budget")
    assert team.state.count == 2
    await decide("extend", item.id, handoffs=2)
    item = await team.halted("budget")
    assert team.state.count == 4
    await decide("extend", item.id)
    assert (await team.run()).value.count == 7


async def test_a_planner_that_is_out_of_budget_halts_too():
    model = ScriptedModel({"tasks": [{"worker": "add_one", "task": "", "into": "count"}]})
    team = Supervised(model, lambda s: s.count, budget=hf.Budget(tokens=5), workers=[add_one])
    await decide("extend", (await team.halted("budget")).id, tokens=100_000)
    assert (await team.run()).value.count == 1


async def test_a_plateau_halts_with_what_failed_and_takes_guidance():
    @hf.worker
    async def stuck(hint: str | None) -> str:
        if hint is None:
            raise ValueError("no idea")
        return hint

    team = Supervised(lambda s, guidance: hf.Task(stuck, guidance, into="code"), lambda s: s.code)
    item = await team.halted("plateau")
    assert "stuck: failed" in item.about and "no idea" in item.about
    await decide("answer", item.id, "try a lock")
    assert (await team.run()).value.code == "try a lock"


async def test_a_state_that_changes_without_progress_is_a_plateau():
    team = Supervised(counting, lambda s: False, progress=lambda s: min(s.count, 1))
    await team.halted("plateau")
    assert team.state.count == 3


async def test_a_halt_never_returns_what_looks_like_a_conclusion():
    team = Supervised(lambda s: hf.Task(say, "All done!", into="report"), lambda s: s.code)
    item = await team.halted("plateau")
    assert "All done" not in repr(item) + repr(await team.run())
    assert (await decide("cancel", item.run)).status == "canceled"
    async with hf.Runtime() as runtime:
        assert await runtime.inbox() == []


async def test_a_deadlock_halts_and_takes_a_patch_that_fits():
    team = Supervised(lambda s: [], lambda s: s.count)
    await decide("answer", (await team.halted("deadlock")).id, {"count": "many"})
    item = await team.halted("deadlock")
    assert "The last answer failed" in item.text
    await decide("answer", item.id, {"count": 3}, by="ada")
    assert (await team.run()).value.count == 3
    assert team.state.entry("count").writer == "ada"


async def test_runaway_task_creation_halts_before_any_starts(ledger):
    def plan(state):
        return [counting(state), *(hf.Task(say, n) for n in range(100))]

    team = Supervised(plan, lambda s: s.count)
    item = await team.halted("runaway")
    assert "say" not in endings(ledger)
    await decide("extend", item.id)
    assert (await team.run()).value.count == 1


async def test_a_plan_that_yields_for_ever_halts():
    task = hf.Task(say, "again")
    await Supervised(lambda s: itertools.repeat(task), lambda s: False).halted("runaway")


async def test_an_extension_must_be_an_amount():
    item = await Supervised(lambda s: [], lambda s: False).halted("deadlock")
    for amounts in ({"rounds": 0}, {"rounds": 1.5}, {"usd": float("nan")}, {"tokens": True}):
        with pytest.raises(hf.UsageError, match="above 0"):
            await decide("extend", item.id, **amounts)


TEAM = """
import handoffs as hf
from tests.teams.crew import Work, counting

@hf.flow
async def team():
    return await hf.supervise(Work(), plan=counting, done=lambda s: s.count > 8, max_rounds=1)
"""


def test_a_person_decides_halts_from_the_command_line(tmp_path, pytestconfig, monkeypatch):
    (tmp_path / "team.py").write_text(TEAM)
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))

    def handoffs(*words):
        command = [sys.executable, "-m", "handoffs", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    first = handoffs("run", "team.py", "--id", "one")
    assert first.returncode == 3
    said = first.stdout + first.stderr
    assert "round limit of 1" in said and "handoffs cancel one" in said
    id = said.partition("handoffs extend ")[2].split()[0]
    second = json.loads(handoffs("extend", id, "--rounds", "2", "--resume", "--json").stdout)
    assert second["reason"]["code"] == "round_limit"
    last = handoffs("answer", second["inbox"][0]["id"], '{"count": 8}', "--resume", "--json")
    assert json.loads(last.stdout)["value"]["count"] == 9
