"""The official clients, in each era, through the bridge to real servers.

Only the answers to the servers' questions are scripted.
"""

import json
import subprocess

import pytest
from mcp import StdioServerParameters

from tests.bridge.official_clients import python, python_over, typescript
from tests.bridge.support import ERAS, HANDOFFS, Bridge
from tests.servers import real

pytestmark = pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")

ANSWERS = {
    "sampling": {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Paris"}},
    "elicitation": {"action": "accept", "content": {"name": "Ada"}},
    "list_roots": {"roots": [{"uri": "file:///projects/atlas"}]},
}
WATCHED = "demo://resource/static/document/features.md"


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("bridge"), tmp_path_factory.getbasetemp()
    servers = {
        "git": {"command": real("mcp-server-git")},
        "time": {"command": real("mcp-server-time")},
        "files": {"command": real("mcp-server-filesystem"), "args": [str(files)]},
        "everything": {"command": real("mcp-server-everything")},
    }
    with Bridge(folder, servers) as bridge:
        yield bridge


@pytest.fixture(params=ERAS)
def era(request):
    return request.param


@pytest.fixture(params=[python, typescript])
def errand(request, bridge, era):
    client = request.param
    token = bridge.home.token(f"{client.__name__}-{era}")
    return lambda server, **rest: client(url=bridge.url(server), token=token, **rest)


async def texts_of(errand, era, calls, **rest):
    """Run an errand that should go well. Gives the text of each result, and all that was seen."""
    seen = await errand(era=era, calls=calls, **rest)
    assert seen["era"] == era
    assert {name for name, _ in calls} <= set(seen["tools"])
    assert not [result for result in seen["results"] if result.get("isError")]
    texts = ["\n".join(block["text"] for block in each["content"]) for each in seen["results"]]
    return texts, seen


async def test_a_commit_is_made_once_in_git(errand, era, tmp_path):
    def git(*args):
        return subprocess.check_output(["git", "-C", tmp_path, *args], text=True).splitlines()

    git("init", "-q")
    git("config", "user.name", "Test")
    git("config", "user.email", "test@example.com")
    git("commit", "-q", "--allow-empty", "-m", "Begin")
    (tmp_path / "notes.txt").write_text("hello")
    repo = {"repo_path": str(tmp_path)}
    calls = [
        ("git_add", {**repo, "files": ["notes.txt"]}),
        ("git_commit", {**repo, "message": "Add the notes"}),
        ("git_log", repo),
    ]
    (_, _, log), _ = await texts_of(errand, era, calls, server="git")
    assert "Add the notes" in log
    assert git("log", "--format=%s") == ["Add the notes", "Begin"]


async def test_a_time_is_converted(errand, era):
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    [converted], _ = await texts_of(errand, era, [("convert_time", noon)], server="time")
    assert json.loads(converted)["target"]["datetime"].endswith("T21:00:00+09:00")


async def test_a_file_is_written_and_read(errand, era, tmp_path):
    path, content = tmp_path / "notes.txt", "café ☕\nsecond line"
    calls = [
        ("write_file", {"path": str(path), "content": content}),
        ("read_text_file", {"path": str(path)}),
    ]
    (_, read), seen = await texts_of(errand, era, calls, server="files")
    assert read == path.read_text() == content
    assert seen["results"][1]["structuredContent"] == {"content": content}


async def assert_everything_passes(errand, era, **where):
    calls = [
        ("get-roots-list", {}),  # first, or the server asks for them in the middle of another call
        ("trigger-long-running-operation", {"duration": 0.3, "steps": 3}),
        ("trigger-sampling-request", {"prompt": "The capital of France?"}),
        ("trigger-elicitation-request", {}),
        ("toggle-subscriber-updates", {}),
    ]
    texts, seen = await texts_of(errand, era, calls, answers=ANSWERS, watch=WATCHED, **where)
    roots, _, sampled, elicited, _ = texts
    # A client may drop the last, which races the result, and may count its own input rounds.
    assert {1, 2} <= set(seen["progress"])
    assert "Paris" in sampled
    assert "Name: Ada" in elicited
    assert "file:///projects/atlas" in roots
    assert set(seen["updated"]) == {WATCHED}


async def test_progress_questions_and_updates_pass_through(errand, era):
    await assert_everything_passes(errand, era, server="everything")


async def test_they_also_pass_through_the_stdio_front(bridge, era):
    command, *args = *HANDOFFS, "bridge", "connect", "everything"
    front = StdioServerParameters(command=command, args=args, env=bridge.env)
    await assert_everything_passes(python_over, era, transport=front)
