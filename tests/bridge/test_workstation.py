"""The commands that look after a bridge, each run as a person would, in a scratch home."""

import json
import os
import plistlib
import socket
import subprocess
import sys
from xml.etree import ElementTree

import psutil
import pytest

from handoffs.bridge import autostart, control
from handoffs.bridge.home import Home
from tests.bridge.support import HANDOFFS, LEGACY, Client
from tests.servers import events, faulty


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    home = Home()
    home.made(home.folder)
    yield home
    if found := control.address(home):
        psutil.Process(found.pid).kill()


def bridge(*words, code=0):
    ran = subprocess.run([*HANDOFFS, "bridge", *words], capture_output=True, text=True, timeout=90)
    assert ran.returncode == code, ran.stdout + ran.stderr
    return ran.stdout + ran.stderr


async def test_a_day_with_the_bridge(home, tmp_path):
    assert "Not running" in bridge("status", code=1)
    home.config.write_text(json.dumps({"port": 0, "mcpServers": {"s": faulty(tmp_path)}}))
    url = json.loads(bridge("start", "--json"))["url"]
    assert url in bridge("start")
    assert "already serves" in bridge("serve", code=2)

    async with Client(f"{url}/s/mcp", LEGACY, token=home.token("vscode")) as client:
        await client.call("echo", text="junk bytes")
        await client.call("crash")
        shown = bridge("status")
        assert "failing" in shown and "vscode" in shown and "exit code 37" in shown
        await client.call("echo", text="x")
        assert "Recycled: s" in bridge("recycle", "s")
        assert "no server 'nope'" in bridge("recycle", "nope", code=2)
        await client.call("echo", text="x")
    assert len(events(tmp_path, "start")) == 3

    logged = bridge("logs", "s")
    assert "disk on fire" in logged and "Listening" not in logged
    assert "Nothing from 'nope'" in bridge("logs", "nope")
    assert len(bridge("logs", "-n", "1").splitlines()) == 1
    home.config.write_text('{\n"mcpServers": {"s": }}')
    assert "line 2" in bridge("reload", code=2)
    assert "has stopped" in bridge("stop")
    assert not psutil.pid_exists(int(events(tmp_path, "start")[-1]))
    assert "line 2" in bridge("start", code=2)


def test_doctor_names_the_cause_and_the_fix_of_each_fault(home, tmp_path):
    (tmp_path / "broken").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        failing = {"command": sys.executable, "args": ["-c", "exit('not signed in')"]}
        servers = {
            "good": faulty(tmp_path),
            "command": {"command": "npx", "env": {"PATH": str(tmp_path)}},
            "folder": faulty(tmp_path / "gone"),
            "script": {"command": sys.executable, "args": ["server.py"]},
            "crash": faulty(tmp_path, "broken"),
            "policy": faulty(tmp_path) | {"tools": {"note": {"key": "txt"}}},
            "token": {"url": f"http://127.0.0.1:{port}/mcp", "token": failing},
        }
        home.config.write_text(json.dumps({"port": port, "mcpServers": servers}))
        found = {each["subject"]: each for each in json.loads(bridge("doctor", "--json", code=1))}
    for subject, cause, fix in [
        ("bridge", f"(process {os.getpid()}) has it", "another `port`"),
        ("command", "npx is not on the PATH", "Install Node.js"),
        ("folder", "gone does not exist", "`cwd`"),
        ("script", "exit code 2", "server.py does not exist"),
        ("crash", "exit code 1; stderr ends: no database", "`env`"),
        ("policy", "the argument 'txt'", "`tools`"),
        ("token", "not signed in", "`token`"),
    ]:
        assert cause in found[subject]["state"] and fix in found[subject]["fix"], found[subject]
    assert found["good"]["state"].endswith("Reads: 2. Writes: 2.") and not found["good"]["fix"]
    assert not events(tmp_path, "tools/call")


def test_autostart_is_undone_and_leaves_nothing_when_the_system_refuses(
    home, tmp_path, monkeypatch
):
    systemctl = tmp_path / 'a "100%" bin' / "systemctl"  # a script in place of the real one
    systemctl.parent.mkdir()
    systemctl.write_text('#!/bin/sh\necho "$@" >>"$HOME/told"; [ ! -e "$HOME/no-bus" ]\n')
    systemctl.chmod(0o755)
    monkeypatch.setenv("PATH", str(systemctl.parent))
    unit = tmp_path / ".config/systemd/user/handoffs-bridge.service"

    bridge("autostart")
    assert 'a \\"100%%\\" bin"' in unit.read_text()
    bridge("autostart", "--remove")
    told = (tmp_path / "told").read_text().splitlines()
    assert told == [f"--user enable {unit.name}", f"--user disable {unit.name}"]
    (tmp_path / "no-bus").touch()
    assert "Nothing was changed" in bridge("autostart", code=2)
    assert not unit.exists()


def test_the_other_systems_files_keep_an_awkward_path_as_text(home, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/R&D <é>/python")
    agent = plistlib.loads(autostart.SYSTEMS["darwin"](home).content)
    assert agent["ProgramArguments"][0] == sys.executable
    task = ElementTree.fromstring(autostart.SYSTEMS["win32"](home).content)
    assert task.findtext(".//{*}Command") == "/R&D <é>/pythonw.exe"
