"""Every later version must open format 1: a ledger that make.py wrote, and a bridge.json.

If a change fails these, give it a migration. Do not make the sample again once it is released.
"""

import asyncio
import json
import os
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest

import handoffs as hf
from handoffs.bridge import config
from tests.bridge.support import HANDOFFS, LEGACY, MODERN, Bridge
from tests.formats import shop
from tests.servers import events, faulty
from tests.services.temporal import HOW_TO_INSTALL, Temporal, find_program
from tests.support import PATIENCE_S

SAMPLE = Path(__file__).parent / "1"
STATUSES = {
    "question": "input_required",
    "approval": "input_required",
    "halted": "input_required",
    "queued": "input_required",
    "unknown": "unknown",
    "killed": "running",
    "finished": "completed",
    "canceled": "canceled",
    "pruned": "pruned",
}
VALUES = {
    "question": [7, 5000, "unknown", "receipt Q"],
    "approval": "refunded A",
    "halted": 5,
    "unknown": "mailed U",
    "killed": ["receipt K", "shipped K", "shipped L"],
    "finished": ["receipt F", "by bicycle"],
}


def cli(*words):
    done = subprocess.run([*HANDOFFS, *words, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(params=["sqlite", "postgres"])
def sample(request, ledger, tmp_path, monkeypatch):
    """A copy of the ledger, in a folder with the writes that its runs had made."""
    monkeypatch.chdir(tmp_path)
    ledger.parent.mkdir()
    shutil.copyfile(SAMPLE / "ledger.db", ledger)
    shutil.copyfile(SAMPLE / "events", "events")
    if request.param == "sqlite":
        return str(ledger)
    url = request.getfixturevalue("postgres_url")
    cli("copy", url)
    monkeypatch.setenv("HANDOFFS_LEDGER", url)
    return url


@pytest.fixture
def temporal(monkeypatch, tmp_path):
    """A server for each copy, since copies of one ledger name the same queues and workflows."""
    if not find_program():
        give_up = pytest.fail if os.environ.get("HANDOFFS_REQUIRE_SERVERS") else pytest.skip
        give_up(HOW_TO_INSTALL)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    with Temporal() as server:
        yield server


async def test_its_runs_are_read_and_go_on_with_no_second_write(sample, temporal, tmp_path):
    assert {run["id"]: run["status"] for run in cli("runs")}.items() >= STATUSES.items()
    assert "How many pears?" in json.dumps(cli("show", "question"))
    items = {item["run"]: item for item in cli("inbox")}

    await finish_flows(items)
    await finish_queued_run(items["queued"], temporal.address)
    await repeat_bridge_calls([items[run] for run in items.keys() - STATUSES], sample, tmp_path)

    assert cli("inbox") == []
    new = ["refund A", "ship L", "unapproved"]
    assert events(tmp_path, "write") == events(SAMPLE, "write") + new
    assert events(tmp_path, "read") == ["plums"]  # the aged fact that the refund rests on
    assert not events(tmp_path, "told")


async def finish_flows(items):
    async with hf.Runtime() as runtime:
        await runtime.answer(items["question"]["id"], 4)
        await runtime.approve(items["approval"]["id"])
        await runtime.extend(items["halted"]["id"], rounds=5, handoffs=10)
        await runtime.resolve(items["unknown"]["id"], True, value="mailed U")
        for run, value in VALUES.items():
            outcome = await runtime.resume(run, getattr(shop, run))
            assert outcome.status == "completed", outcome
            assert outcome.value == value
        assert (await runtime.resume("canceled", shop.canceled)).status == "canceled"
        with pytest.raises(hf.UsageError, match="pruned"):
            await runtime.start(shop.pay, "P", id="pruned")
    assert (await hf.run(shop.pay, "F")).effects[0].reused
    assert (await hf.run(shop.pay, "P")).reason.code == "result_lost"


async def finish_queued_run(item, address):
    async with shop.runners(address) as runtime, asyncio.timeout(PATIENCE_S):
        await runtime.answer(item["id"], "crate")
        assert (await runtime.outcome("queued")).value == "receipt D in a crate"


async def repeat_bridge_calls(items, ledger, folder):
    ids = {item["kind"]: item["id"] for item in items}
    guarded = faulty(folder) | {"tools": {"note": {"approval": True}}}
    bridge = Bridge(folder, {"s": faulty(folder), "guarded": guarded})
    bridge.env["HANDOFFS_LEDGER"] = ledger
    with bridge:
        async with bridge.client(LEGACY, "s", session=(SAMPLE / "session").read_text()) as client:
            assert (await client.call("echo", text="still here")).text == "still here"
        async with bridge.client(MODERN, "s") as client, hf.Runtime() as runtime:
            assert (await client.call("note", text="slow undelivered")).state == "recorded"
            assert (await client.call("crash", text="unknown")).state == "potentially_executed"
            await runtime.resolve(ids["unknown"], True)
            assert (await client.call("crash", text="unknown")).state == "recorded"
            await runtime.approve(ids["approval"])
        async with bridge.client(MODERN, "guarded") as client:
            assert (await client.call("note", text="unapproved")).text == "unapproved"


def holds(loaded, written):
    """Later versions may add settings, but must keep these."""
    if isinstance(written, dict):
        return all(holds(loaded[key], value) for key, value in written.items())
    return loaded == written


def test_the_bridges_configuration_keeps_its_meaning(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "from-the-environment")
    monkeypatch.delenv("SHOP_REGION", raising=False)
    file = SAMPLE / "bridge.json"
    lines = file.read_text().splitlines()
    written = json.loads("".join(line for line in lines if not line.strip().startswith("//")))
    servers = written["mcpServers"]
    servers["shop"] |= {"args": ["--region", "north"], "cwd": str(SAMPLE / "shop")}
    servers["token_from_variable"]["token"] = "from-the-environment"
    command = {"command": "print-token", "args": ["shop"]}
    servers["token_from_command"]["token"] = {"entry": command, "lifetime": 600}
    del servers["retired"]

    loaded = json.loads(msgspec.json.encode(config.load(file)))
    flat = {name: each["entry"] | each["options"] for name, each in loaded["servers"].items()}
    assert flat.keys() == servers.keys() and holds(flat, servers), flat
    assert loaded["port"] == 7800 and holds(loaded["gates"], written["gates"])
