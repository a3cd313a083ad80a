"""The real git and filesystem servers, under `handoffs run`. Only the model is scripted."""

import contextlib
import json
import subprocess
import sys

import psutil

from tests.servers import real
from tests.support import until

FLOW = """
import handoffs as hf
from handoffs import mcp
from handoffs.testing import ScriptedModel, tool_call

REPO = {repo!r}
policy = {{"git": {{"git_commit": {{"read_back": mcp.ReadBack("git_log", shows="message")}}}}}}
git, files = mcp.servers("mcp.json", policy=policy).values()
model = ScriptedModel(
    tool_call("files_write_file", path=REPO + "/notes.txt", content="hello"),
    tool_call("files_read_text_file", path=REPO + "/notes.txt"),
    tool_call("git_git_add", repo_path=REPO, files=["notes.txt"]),
    tool_call("git_git_commit", repo_path=REPO, message="Add the notes"),
    "Committed.",
    by_turn=True,
)
scribe = hf.Agent("scribe", model=model, tools=git.tools + files.tools)

@hf.flow
async def main():
    return (await hf.handoff(scribe, "Write the notes and commit them.")).value
"""


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != "zombie"
    return False


async def test_one_commit_across_kill_9(tmp_path):
    repo, marker = tmp_path / "repo", tmp_path / "committed"
    wrapped = ["-c", '"$0" "$1"; true', real("mcp-server-filesystem"), str(repo)]
    entries = {
        "git": {"command": real("mcp-server-git")},
        "files": {"command": "sh", "args": wrapped},
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": entries}))
    (tmp_path / "flow.py").write_text(FLOW.format(repo=str(repo)))

    def git(*args):
        return subprocess.check_output(["git", "-C", repo, *args], text=True).splitlines()

    repo.mkdir()
    git("init", "-q")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.com")
    git("commit", "-q", "--allow-empty", "-m", "Begin")
    hook = repo / ".git/hooks/post-commit"  # holds back the reply once the commit exists
    hook.write_text(f"#!/bin/sh\ntouch '{marker}'\nsleep 60\n")
    hook.chmod(0o755)

    command = [sys.executable, "-m", "handoffs", "run", "flow.py", "--id", "r", "--json"]
    first = subprocess.Popen(command, cwd=tmp_path)
    try:
        await until(lambda: marker.exists() or first.poll() is not None)
        tree = psutil.Process(first.pid).children(recursive=True)
    finally:
        first.kill()
        first.wait()
    assert len(tree) >= 4
    await until(lambda: not any(map(is_alive, tree)))
    hook.unlink()

    second = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert second.returncode == 0, second.stdout + second.stderr
    outcome = json.loads(second.stdout)
    assert outcome["value"] == "Committed."
    assert {it["name"]: it["state"] for it in outcome["effects"]} == {
        "files_write_file": "submitted",
        "git_git_add": "submitted",
        "git_git_commit": "confirmed",
    }
    assert git("log", "--format=%s") == ["Add the notes", "Begin"]
    assert git("show", "HEAD:notes.txt") == ["hello"]
