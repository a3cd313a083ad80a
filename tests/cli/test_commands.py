import contextlib
import resource
import sqlite3
import subprocess
import sys

import pytest

import handoffs as hf
from handoffs.bridge.home import HOST_CONTINUES, Home
from tests.support import query

QUICK = """
    @hf.flow
    async def quick(size: int = 1):
        return os.urandom(size).hex()
"""


@hf.flow
async def nothing():
    return None


def test_looking_creates_no_ledger(cli, ledger):
    assert cli.json("runs") == cli.json("inbox") == []
    assert "There is no ledger" in cli.refused("show", "a")
    assert "There is no ledger" in cli.refused("resume", "a")
    assert not ledger.parent.exists()


def test_looking_writes_nothing_even_while_another_program_holds_the_lock(cli, ledger):
    hf.run_sync(nothing, id="a")
    with contextlib.closing(sqlite3.connect(ledger, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert cli.json("runs")[0]["id"] == "a"
        assert cli.json("show", "a")["status"] == cli.json("why", "a")["status"] == "completed"
        assert cli.json("inbox") == []


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["show", "b"], "has no run 'b'"),
        (["why", "a/ffff"], "has no step 'ffff'"),
        (["cancel", "b"], "has no run 'b'"),
        (["answer", "b", "yes"], "has no item 'b'"),
        (["show", "\udcff"], "not valid text"),
        (["runs", "--limit", "0"], "from 1 up"),
        (["rnus"], "runs"),
    ],
)
def test_wrong_use_is_named(cli, words, says):
    hf.run_sync(nothing, id="a")
    assert says in cli.refused(*words)


def test_a_suggested_command_keeps_the_ledger(cli, ledger):
    hf.run_sync(nothing, id="a")
    assert f"`handoffs runs --ledger {ledger}`" in cli.refused("show", "b", "--ledger", ledger)


def test_a_damaged_or_newer_ledger_is_left_as_it_is(cli, ledger):
    cli.write(QUICK)
    hf.run_sync(nothing)
    query(ledger, "PRAGMA user_version = 999")
    assert "Upgrade handoffs" in cli.refused("runs")
    ledger.write_bytes(damage := b"not a database" * 100)
    assert "is damaged" in cli.refused("run", "flows.py")
    assert ledger.read_bytes() == damage


def test_a_run_that_fills_the_disk_says_so_and_resumes_once_there_is_room(cli):
    cli.write(QUICK)
    done = subprocess.run(
        [sys.executable, "-m", "handoffs", "run", "flows.py", "--id", "a", "--", "1000000"],
        cwd=cli.folder,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000)),
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert "disk" in done.stderr
    assert "Traceback" not in done.stderr
    assert len(cli.json("resume", "a")["value"]) == 2_000_000


def test_listing_runs_loads_no_heavy_library():
    hf.run_sync(nothing, id="a")
    command = [sys.executable, "-X", "importtime", "-m", "handoffs", "runs"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "cyclopts" in loaded
    assert not loaded & {"pydantic", "rich", "jsonschema", "psutil"}


def test_a_command_imports_no_other_commands_module():
    script = "import sys, handoffs.cli\ntry: handoffs.cli.main()\nfinally: print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, "runs"], capture_output=True, text=True)
    loaded = {name.removeprefix("handoffs.cli.commands.") for name in done.stdout.split()}
    assert "looking" in loaded
    assert not loaded & {"running", "bridge", "deciding", "evaluating", "keeping"}


async def test_runs_are_filtered_by_flow_text_and_having_no_process(cli):
    @hf.flow
    async def asks():
        return await hf.ask("Which colour?")

    await hf.run(nothing, id="done")
    for id in ("waits", "answered"):
        await hf.run(asks, id=id)
    async with hf.Runtime() as runtime:
        await runtime.answer((await runtime.inbox())[-1].id, "red")

    def ids(*words):
        return [run["id"] for run in cli.json("runs", *words)]

    assert ids("--flow", "asks", "--search", "WAIT") == ["waits"]
    assert ids("--flow", "nothing") == ["done"]
    assert ids("--status", "orphaned") == ["answered"]


async def test_a_call_through_the_bridge_is_left_to_its_host(cli, monkeypatch):
    @hf.effect(approval=True)
    async def commit():
        pass

    call, place = f"mcp-editor-{'0' * 24}", Home().ledger
    await hf.run(commit, id=call, ledger=place)
    async with hf.Runtime(place) as runtime:
        await runtime.approve((await runtime.inbox())[0].id)
    monkeypatch.delenv("HANDOFFS_LEDGER")
    (cli.folder / ".handoffs").mkdir()

    assert f"handoffs runs --ledger {place}" in cli("runs").err
    assert HOST_CONTINUES in cli("runs", "--ledger", place).out
    assert HOST_CONTINUES in cli.refused("resume", call)
    assert cli("runner", "--once", "--ledger", place).err == ""


def test_show_points_at_the_step_that_went_wrong(cli):
    @hf.worker
    async def invert(n: int) -> float:
        return 1 / n

    @hf.flow
    async def several():
        await hf.fan_out(invert, [1, 0, 2])

    hf.run_sync(several, id="a")
    *_, id = cli("show", "a").out.split()
    assert cli.json("why", id)["status"] == "failed"
