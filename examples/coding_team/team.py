"""An implementer and a tester under a supervisor, ending in one approved commit.

handoffs run examples/coding_team/team.py
"""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import repository
from pydantic import BaseModel
from repository import GitError, git

import handoffs as hf

OUTPUT_CHARS = 2000
TESTS_TIMEOUT_S = 240


class Workspace(BaseModel):
    repo: str
    base: str  # the commit that the work starts from
    folder: str


class TestRun(BaseModel):
    tree: str
    passed: bool
    output: str


class Work(BaseModel):
    tree: str  # the code, as the id of a git tree
    report: TestRun | None = None


class Commit(BaseModel):
    repo: str
    id: str


@hf.effect(contained=True)
def open_workspace(repo: str | None) -> Workspace:
    repo = git(repo, "rev-parse", "--show-toplevel") if repo else repository.make_sample()
    base = git(repo, "rev-parse", "HEAD")
    return Workspace(repo=repo, base=base, folder=repository.export(repo, base))


@hf.effect(contained=True)
def close_workspace(space: Workspace) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(space.folder)


@hf.source
def current_tree(space: Workspace) -> str:
    return repository.tree_of(space.repo, space.folder, space.base)


def tools_for(space: Workspace) -> list:
    """The implementer's tools. The workspace is no argument, so a model cannot choose another."""

    @hf.source
    def list_files() -> list[str]:
        """List the files of the project."""
        files = filter(Path.is_file, Path(space.folder).rglob("*"))
        return sorted(str(path.relative_to(space.folder)) for path in files)

    @hf.source(answers=[PermissionError])
    def read_file(path: str) -> str:
        """Read a file of the project."""
        return repository.inside(space.folder, path).read_text("utf-8")

    @hf.effect(contained=True, not_applied=PermissionError)
    def write_file(path: str, text: str) -> None:
        """Replace a file of the project with this text."""
        file = repository.inside(space.folder, path)
        if any(map(file.match, ("test_*.py", "*_test.py", "conftest.py"))):
            raise PermissionError("the tests are not yours to change")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8")

    return [list_files, read_file, write_file]


def canned_editor(space: Workspace):
    """No model: plain Python that knows the sample's two faults, and mends one at a time."""
    _, read_file, write_file = tools_for(space)

    @hf.worker(tools=[read_file, write_file])
    async def canned_fixes(goal: str, failures: str) -> str:
        head, _, body = (await read_file("stats.py")).partition("\n")
        if "test_unsorted" in failures:
            body = f"    values = sorted(values)\n{body}"
        elif "test_even_length" in failures:
            middle = "len(values) // 2"
            body = body.replace(
                f"values[{middle}]", f"(values[{middle}] + values[~({middle})]) / 2"
            )
        await write_file("stats.py", f"{head}\n{body}")
        return "Edited stats.py."

    return canned_fixes


def model_editor(space: Workspace, model: str):
    instructions = "Read the code, then change it with write_file so that the tests pass."
    return hf.Agent("editor", model=model, instructions=instructions, tools=tools_for(space))


@hf.source
def run_pytest(repo: str, tree: str) -> TestRun:
    """In a copy of exactly this tree, so that a later edit cannot change what was tested."""
    folder = repository.export(repo, tree)
    try:
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "--tb=short", "--rootdir", folder],
            cwd=folder,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TESTS_TIMEOUT_S,
        )
    finally:
        shutil.rmtree(folder)
    if "No module named pytest" in done.stderr:
        raise RuntimeError("pytest is missing. Run `pip install pytest`")
    # Without its last line, which holds the time that it took, one tree gives one report.
    output = done.stdout.rstrip().rpartition("\n")[0].replace(folder, ".")
    return TestRun(tree=tree, passed=done.returncode == 0, output=output[-OUTPUT_CHARS:])


@hf.worker(tools=[run_pytest])
async def tester(repo: str, tree: str) -> Annotated[TestRun, hf.Observed(run_pytest)]:
    return await run_pytest(repo, tree)


def passes(state: hf.State[Work]) -> bool:
    # It need not ask which tree the report is about: a report on a replaced one is hidden.
    return state.report is not None and state.report.passed


@hf.effect(
    key=lambda repo, base, tree: f"{repo} {base} {tree}",
    approval=True,
    rests_on=lambda fact, tree: fact.source == "run_pytest" and fact.scope["tree"] == tree,
    not_applied=GitError,
    settle=2,
)
def commit(repo: str, base: str, tree: str, message: str, diff: str) -> str:
    """`diff` is for the approver. The branch moves only if it is still at `base`."""
    if git(repo, "rev-parse", "HEAD") != base:
        raise GitError("HEAD has moved since the work began. Start a new run")
    trailer = f"Effect-Id: {hf.current().effect_id}"
    id = git(repo, "commit-tree", tree, "-p", base, "-m", message, "-m", trailer)
    git(repo, "merge", "--ff-only", id)
    return id


@commit.read_back
def find_commit(repo: str, base: str) -> str | None:
    trailer = f"--grep=Effect-Id: {hf.current().effect_id}"
    return git(repo, "log", "--format=%H", "--fixed-strings", trailer, f"{base}..HEAD") or None


@hf.source
def changes(space: Workspace, tree: str) -> str:
    return git(space.repo, "diff", "--no-ext-diff", "--no-color", space.base, tree)


@hf.flow
async def coding_team(
    repo: str | None = None, goal: str = repository.GOAL, model: str | None = None
) -> Commit | None:
    """Make a repository's tests pass, and commit that. None means that they passed already.

    Parameters
    ----------
    repo
        A git repository. Without it, a sample is made in a temporary folder.
    goal
        What the implementer is told, and the commit's message.
    model
        PROVIDER:NAME. Without it, the implementer is plain Python that knows only the sample.
    """
    if repo and not model:
        raise hf.UsageError("The canned implementer knows only the sample. Add --model")
    space = await open_workspace(repo)
    editor = model_editor(space, model) if model else canned_editor(space)

    @hf.worker(tools=[current_tree])
    async def implementer(failures: str) -> str:
        edited = await hf.handoff(editor, goal, failures=failures)
        return await current_tree(space) if isinstance(edited, hf.Completed) else edited

    def plan(state: hf.State[Work]) -> hf.Task:
        if state.report is None:
            return hf.Task(tester, space.repo, state.tree, into="report")
        return hf.Task(implementer, state.report.output, into="tree")

    state = hf.State(Work(tree=await current_tree(space)))
    team = await hf.supervise(state, plan=plan, done=passes, max_rounds=9)
    if not isinstance(team, hf.Completed):
        raise hf.NotCompleted(team)
    tree, made = team.value.tree, None
    if diff := await changes(space, tree):
        made = Commit(repo=space.repo, id=await commit(space.repo, space.base, tree, goal, diff))
    await close_workspace(space)
    return made
