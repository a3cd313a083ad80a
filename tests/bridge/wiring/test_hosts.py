"""Every host's file is wired, used and restored."""

import contextlib
import json
import re
import subprocess
import sys

import mcp
import psutil
import pytest

from handoffs.bridge.wiring.hosts import HOSTS
from tests.bridge.support import HANDOFFS, descendants
from tests.bridge.wiring.samples import FAULTY, sample
from tests.support import PATIENCE_S

KEY = "hunter2-from-the-shell"


@pytest.mark.parametrize("host", HOSTS.values(), ids=HOSTS)
def test_only_how_a_server_starts_is_changed_and_then_changed_back(station, host):
    name, text = sample(host.name)
    path = station.write(name, text)
    before = station.read(path)
    shown = station.wire()
    assert "other: left alone" in shown and KEY not in shown

    entry = station.servers()["notes"].entry
    assert (entry.command, entry.args, entry.env["API_KEY"]) == (
        sys.executable,
        (str(FAULTY),),
        KEY,
    )
    assert entry.cwd == str(
        station.project if "/shop" in text or "}shop" in text else station.folder
    )

    after, wired = station.read(path), path.read_bytes().decode()
    for each in (before, after):
        for key in ("command", "args", "env", "cwd"):
            each[host.servers]["notes"].pop(key, None)
    assert after == before
    assert all(comment in wired for comment in re.findall(r"(?:// |/\* |# )[^\r\n]*", text))
    assert (
        wired[0] == text[0] and wired.count("\r\n") in (0, wired.count("\n")) and KEY not in wired
    )

    files = station.files()
    assert "Nothing to change" in station.wire() and station.files() == files
    station.unwire()
    assert path.read_bytes() == text.encode() and station.servers() == {}
    files = station.files()
    assert "Nothing is wired" in station.unwire() and station.files() == files


@pytest.mark.parametrize("host", HOSTS.values(), ids=HOSTS)
def test_edits_made_while_wired_outlast_unwiring(station, host):
    path = station.write(*sample(host.name))
    expected = station.read(path)
    station.wire()
    wired = path.read_bytes()
    renamed = re.sub(rb'(?<=mcp_servers\.)notes|(?<=")notes(?=":)', b"jottings", wired)
    path.write_bytes(renamed.replace(b"other", b"another"))
    assert "Other changes to the file are kept" in station.unwire()
    servers = expected[host.servers]
    expected[host.servers] = {"jottings": servers["notes"], "another": servers["other"]}
    assert station.read(path) == expected


async def test_the_official_client_works_through_each_wired_entry(station):
    paths = {host: station.write(*sample(host)) for host in HOSTS}
    station.write(station.home.config, {"port": 0, "mcpServers": {}})
    wire = [*HANDOFFS, "bridge", "wire", "--yes"]
    subprocess.run(wire, check=True, capture_output=True, timeout=PATIENCE_S)
    station.write("shop/json.py", "raise SystemExit('The project was imported from.')")
    try:
        for host, path in paths.items():
            entry = station.read(path)[HOSTS[host].servers]["notes"]
            start = mcp.StdioServerParameters(
                **{it: entry[it] for it in ("command", "args", "env")}
            )
            async with mcp.Client(start) as client:
                answer = await client.call_tool("echo", {"text": "key"})
                assert answer.content[0].text == KEY, host
    finally:
        with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
            pid = json.loads(station.home.address.read_text())["pid"]  # the first front started it
            for process in [psutil.Process(pid), *descendants(pid)]:
                process.kill()
    assert set(station.home.clients().values()) >= set(HOSTS)
