"""The git side: a sample repository, and a workspace beside it that the team may spoil."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

GOAL = "Make median() pass its tests"
SAMPLE = {
    "stats.py": "def median(values):\n    return values[len(values) // 2]\n",
    "test_stats.py": (
        "from stats import median\n\n\n"
        "def test_unsorted():\n    assert median([9, 1, 5]) == 5\n\n\n"
        "def test_even_length():\n    assert median([1, 2, 3, 4]) == 2.5\n"
    ),
}


class GitError(Exception):
    """git ran, and refused."""


def git(repo: str | Path, *words: str, **environment: str) -> str:
    # Inside a git hook, inherited GIT_ variables would point at another repository.
    inherited = {name: it for name, it in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(
        ["git", "-C", str(repo), *words],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=inherited | environment,
    )
    if done.returncode:
        raise GitError(done.stderr.strip())
    return done.stdout.strip()


def make_sample() -> str:
    repo = tempfile.mkdtemp(prefix="coding-team-")
    for name, text in SAMPLE.items():
        Path(repo, name).write_text(text)
    git(repo, "init")
    git(repo, "config", "user.name", "Coding team")
    git(repo, "config", "user.email", "team@example.invalid")
    git(repo, "config", "commit.gpgSign", "false")
    git(repo, "add", ".")
    git(repo, "commit", "-m", "Add median() and its tests")
    return repo


def _git_in(repo: str, folder: str, *words: str) -> str:
    """git with `folder` as its work tree, and an index of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = {
            "GIT_DIR": git(repo, "rev-parse", "--absolute-git-dir"),
            "GIT_WORK_TREE": folder,
            "GIT_INDEX_FILE": str(Path(scratch, "index")),
        }
        return [git(folder, *command.split(), **settings) for command in words][-1]


def export(repo: str, tree: str) -> str:
    """A new folder that holds this tree."""
    folder = tempfile.mkdtemp(prefix="coding-team-work-")
    try:
        _git_in(repo, folder, f"read-tree {tree}", "checkout-index --all")
    except GitError:
        shutil.rmtree(folder)
        raise
    return folder


def tree_of(repo: str, folder: str, base: str) -> str:
    """The id of what a folder holds now. It names the content, so it is the code's version."""
    return _git_in(repo, folder, f"read-tree {base}", "add --all", "write-tree")


def inside(folder: str, path: str) -> Path:
    root = Path(folder).resolve()
    found = (root / path).resolve()
    if not found.is_relative_to(root) or ".git" in found.relative_to(root).parts:
        raise PermissionError(f"{path} is outside the workspace")
    return found
