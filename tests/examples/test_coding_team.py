"""The coding team on real git repositories, with real pytest. Only the model is scripted."""

import importlib
import tempfile
from pathlib import Path

import pytest

import handoffs as hf
from handoffs.testing import ScriptedModel, tool_call
from tests.support import until
from tests.teams.crew import decide

FOLDER = Path(__file__).parents[2] / "examples" / "coding_team"
FIXED = "from statistics import median\n"


@pytest.fixture
def team(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return importlib.import_module("team")


async def waiting():
    async with hf.Runtime() as runtime:
        (item,) = await runtime.inbox()
    return item


def commits(team, repo):
    return int(team.git(repo, "rev-list", "--all", "--count"))


KILLED = f"""
import os, signal, sys
sys.path.insert(0, {str(FOLDER)!r})
import handoffs as hf, team

def git_and_die(repo, *words, git=team.git):
    said = git(repo, *words)
    return os.kill(os.getpid(), signal.SIGKILL) if words[0] == "merge" else said

team.git = git_and_die
hf.run_sync(team.coding_team, id="fix")
"""


async def test_it_ends_in_one_approved_commit_even_if_killed_just_after_it(team, programs):
    assert (await hf.run(team.coding_team, id="fix")).reason.code == "approval"
    item = await waiting()
    repo, tree = item.arguments["repo"], item.arguments["tree"]
    assert "+    values = sorted(values)" in item.arguments["diff"]
    assert [(fact.scope["tree"], fact.value["passed"]) for fact in item.evidence] == [(tree, True)]
    assert (commits(team, repo), team.git(repo, "status", "--short")) == (1, "")

    await decide("approve", item.id)
    killed = programs.start(KILLED)
    await until(lambda: killed.poll() is not None)
    assert killed.returncode == -9, killed.stderr.read()
    outcome = await hf.run(team.coding_team, id="fix")

    assert commits(team, repo) == 2
    assert team.git(repo, "rev-parse", "HEAD", "HEAD^{tree}").split() == [outcome.value.id, tree]
    assert "sorted" in Path(repo, "stats.py").read_text()


async def test_an_agent_stays_in_its_workspace_and_a_moved_branch_is_left_alone(team, monkeypatch):
    model = ScriptedModel(
        tool_call("write_file", path="../escaped.py", text=""),
        tool_call("write_file", path="test_stats.py", text=""),
        tool_call("write_file", path="stats.py", text=FIXED),
        "Fixed.",
    )
    editor = team.model_editor
    monkeypatch.setattr(team, "model_editor", lambda space, name: editor(space, model))
    repo = team.repository.make_sample()

    await hf.run(team.coding_team, repo, model="scripted", id="fix")
    item = await waiting()
    assert item.arguments["diff"].count("diff --git") == 1
    assert not Path(repo).with_name("escaped.py").exists()
    team.git(repo, "commit", "--allow-empty", "-m", "Someone else's")
    await decide("approve", item.id)

    outcome = await hf.run(team.coding_team, repo, model="scripted", id="fix")
    assert (outcome.status, commits(team, repo)) == ("failed", 2)
    assert "HEAD has moved" in outcome.reason.message


@pytest.fixture
def versions(team):
    """A repository, and two trees in it: version 2 passes its tests, and version 3 does not."""
    repo = team.repository.make_sample()
    base, trees = team.git(repo, "rev-parse", "HEAD"), []
    for text in (FIXED, "median = max\n"):
        folder = team.repository.export(repo, base)
        Path(folder, "stats.py").write_text(text)
        trees.append(team.repository.tree_of(repo, folder, base))
    return repo, *trees


@pytest.mark.parametrize("arrives", ["before", "after"])
async def test_a_pass_for_version_2_never_makes_the_run_done(team, versions, arrives):
    repo, v2, v3 = versions
    heard = []

    @hf.worker
    async def implementer() -> str:
        return v3

    def plan(state, round, outcomes):
        heard.extend(outcomes)
        tasks = [hf.Task(team.tester, repo, state.tree, into="report")]
        tasks.insert(arrives == "before", hf.Task(implementer, into="tree"))
        return tasks if round == 1 else []

    @hf.flow
    async def flow():
        return await hf.supervise(team.Work(tree=v2), plan=plan, done=team.passes)

    assert (await hf.run(flow)).reason.code == "deadlock"
    if arrives == "before":
        assert heard[0].value.passed
    else:
        assert heard[1].status == "stale"


async def test_an_implementer_and_a_reviewer_that_undo_each_other_halt(team, versions):
    _, v2, v3 = versions
    rounds = []

    @hf.worker
    async def implementer() -> str:
        return v3

    @hf.worker
    async def reviewer() -> str:
        return v2

    def plan(state, round):
        rounds.append(round)
        return hf.Task(implementer if state.tree != v3 else reviewer, into="tree")

    @hf.flow
    async def flow():
        return await hf.supervise(team.Work(tree="first"), plan=plan, done=team.passes)

    outcome = await hf.run(flow)
    assert (outcome.reason.code, rounds) == ("oscillation", [1, 2, 3])
    assert "reviewer (changed tree) -> implementer (changed tree)" in outcome.reason.message
