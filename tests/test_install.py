"""The package, installed far from the checkout with no extras, runs a flow. Needs an index."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

FLOW = """
import importlib.util, sys
from typing import Annotated
from pydantic import BaseModel
import handoffs as hf

assert hf.__file__.startswith(sys.prefix), hf.__file__
assert importlib.util.find_spec("pydantic_ai") is None

@hf.source
async def stock(item: str) -> int:
    return len(item)

class Answer(BaseModel):
    left: Annotated[int, hf.Observed(stock)]

@hf.worker(tools=[stock])
async def clerk(item: str) -> Answer:
    return Answer(left=await stock(item))

@hf.flow
async def count(item: str) -> str:
    return f"{(await hf.handoff(clerk, item)).value.left} left"

if __name__ == "__main__":
    print(hf.run_sync(count, "pears").value)
"""


def run(*command, cwd):
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTHONPATH", "HANDOFFS_", "GIT_DIR", "GIT_INDEX", "GIT_WORK"))
    }
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def project(tmp_path):
    """A copy of the files as they are now, so that uncommitted changes are tested too."""
    copy = tmp_path / "project"
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def wheel(project):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", "../wheels", ".", cwd=project)
    [built] = project.parent.glob("wheels/handoffs-*.whl")
    return built


def git_url(project):
    run("git", "init", cwd=project)
    run("git", "add", ".", cwd=project)
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    run("git", *settings, "commit", "--no-gpg-sign", "-m", "Snapshot", cwd=project)
    return f"git+{project.as_uri()}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_package_runs_a_flow(package, project, tmp_path):
    home = tmp_path / "elsewhere"
    home.mkdir()
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=home)
    python = home / "env/bin/python"
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", package(project), cwd=home)
    shutil.rmtree(project)
    (home / "shop.py").write_text(FLOW)

    assert run(python, "shop.py", cwd=home) == "5 left\n"
    assert "4 left" in run(home / "env/bin/handoffs", "run", "shop.py", "--", "figs", cwd=home)
    assert list(home.glob("env/lib/*/site-packages/handoffs/py.typed"))
