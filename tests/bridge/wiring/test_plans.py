"""People's files come to no harm, whatever happens around a change."""

import io
import os
import sys

import pytest

from handoffs.bridge.wiring.files import Write
from handoffs.bridge.wiring.hosts import named
from handoffs.bridge.wiring.wiring import Wiring
from handoffs.core.errors import UsageError
from tests.bridge.wiring.samples import sample

CURSOR, GEMINI = ".cursor/mcp.json", ".gemini/settings.json"


def listing(**servers):
    return {"mcpServers": {name: {"command": "sh", "args": [it]} for name, it in servers.items()}}


def targets(station, path):
    return {name: it["args"][5] for name, it in station.read(path)["mcpServers"].items()}


def test_equal_servers_are_shared_and_namesakes_are_not(station):
    cursor = station.write(CURSOR, listing(same="1", differs="1"))
    gemini = station.write(GEMINI, listing(same="1", differs="2", **{"My Files/2": "3"}))
    assert "another differs, whose policy will not apply" in station.wire()
    assert targets(station, cursor) == {"same": "same", "differs": "differs"}
    assert list(targets(station, gemini).values()) == ["same", "differs-gemini", "My-Files-2"]
    station.unwire("cursor")
    left = {name: each.entry.args for name, each in station.servers().items()}
    assert left == {"same": ("1",), "differs-gemini": ("2",), "My-Files-2": ("3",)}


def test_the_bridges_file_keeps_what_the_person_wrote(station):
    text = '{\n  "mcpServers": {\n    "own": {"command": "x"} // mine\n  }\n}\n'
    path = station.write(station.home.config, text)
    station.write(CURSOR, listing(a="1", b="2"))
    station.wire()
    station.unwire()
    assert path.read_text() == text

    station.wire()
    path.write_text(path.read_text().replace('"timeout": 600', '"approval": true', 1))
    assert "a: kept, as you changed it" in station.unwire()
    assert list(station.servers()) == ["own", "a"]


def test_a_server_added_later_is_wired_and_both_are_restored(station):
    path = station.write(CURSOR, listing(a="1"))
    station.wire()
    edited = station.read(path)
    edited["mcpServers"] |= listing(b="2")["mcpServers"]
    edited["mcpServers"]["a"]["env"]["DEBUG"] = "1"
    station.write(CURSOR, edited)
    station.wire()
    assert targets(station, path) == {"a": "a", "b": "b"}
    station.unwire()
    expected = listing(a="1", b="2")
    expected["mcpServers"]["a"]["env"] = {"DEBUG": "1"}
    assert station.read(path) == expected


def test_a_wired_entry_that_was_copied_is_not_left_pointing_at_nothing(station):
    name, text = sample("vscode")
    path = station.write(name, text)
    expected = station.read(path)
    station.wire()
    profile = station.write(path.parent / "profiles/work/mcp.json", station.read(path))
    station.write(CURSOR, {"mcpServers": {"copy": station.read(path)["servers"]["notes"]}})
    assert "copy: left alone" in station.unwire()
    assert station.read(profile) == expected and list(station.servers()) == ["notes"]


def test_the_bridge_is_not_put_behind_itself(station):
    headers = {"Authorization": f"Bearer {station.home.token('cursor')}"}
    entry = {"url": "http://127.0.0.1:7717/a/mcp", "headers": headers}
    station.write(CURSOR, {"mcpServers": {"a": entry}})
    assert "reaches the bridge already" in station.wire() and station.servers() == {}


def test_wiring_again_follows_an_installation_that_moved(station):
    path = station.write(CURSOR, listing(a="1"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "executable", "/gone/python")
        station.wire()
    station.wire()
    assert station.read(path)["mcpServers"]["a"]["command"] == sys.executable


def test_a_link_stays_a_link_and_secrets_go_only_to_private_files(station):
    name, text = sample("claude-desktop")
    kept = station.write("dotfiles/claude.json", text)
    kept.chmod(0o664)
    link = station.write(name, "")
    link.unlink()
    link.symlink_to(kept)
    station.wire()
    assert link.is_symlink() and kept.stat().st_mode & 0o777 == 0o664
    holders = [path for path, data in station.files().items() if b"hunter2" in data]
    assert {path.relative_to(station.home.folder).parts[0] for path in holders} == {
        line.strip("/") for line in (station.home.folder / ".gitignore").read_text().split("\n")[1:]
    } - {"tokens", ""}
    assert {path.stat().st_mode & 0o777 for path in holders} == {0o600}


def test_no_secret_follows_a_link_out_of_the_private_folder(station):
    kept = station.write("dotfiles/bridge.json", {"mcpServers": {}})
    station.home.made(station.home.folder)
    station.home.config.symlink_to(kept)
    station.write(*sample("cursor"))
    station.write(GEMINI, listing(plain="1"))
    assert "notes: left alone, as it may hold a secret" in station.wire()
    assert list(station.read(kept)["mcpServers"]) == ["plain"]


def test_nothing_is_written_without_a_yes(station, monkeypatch):
    station.write(CURSOR, listing(a="1"))
    files = station.files()
    assert "+ handoffs bridge connect a" in station.wire(dry_run=True)
    assert "a: left alone" in station.wire(skip=("a",))
    with pytest.raises(UsageError, match="no server 'b' to skip"):
        station.wire(skip=("b",))
    with pytest.raises(UsageError, match="Use one of: vscode"):
        station.wire("code")
    with pytest.raises(UsageError, match="Add --yes"):
        station.wire(yes=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr(sys, "stdin", io.StringIO("\ny\n"))
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    station.wire(yes=False, code=1)
    assert station.files() == files
    station.wire(yes=False)
    assert list(station.servers()) == ["a"]


def test_a_file_that_changes_while_the_person_reads_is_not_overwritten(station):
    station.write(CURSOR, listing(a="1"))
    station.write(GEMINI, listing(b="1"))
    plan = Wiring(station.home, named(()), None, ())
    station.write(GEMINI, listing(b="2"))
    files = station.files()
    with pytest.raises(UsageError, match="has changed since it was read"):
        plan.apply()
    assert station.files() == files


def test_a_broken_file_is_named_and_the_others_are_wired(station):
    broken = station.write(CURSOR, '{\n"mcpServers": {"a": 1 "b": 2}}')
    station.write(GEMINI, listing(b="1"))
    station.write(".claude.json", "")
    assert f"{broken}, line 2" in station.wire(code=1)
    assert list(station.servers()) == ["b"]


def test_a_wired_file_that_is_broken_keeps_its_servers_until_it_is_mended(station):
    path = station.write(CURSOR, listing(a="1"))
    station.wire()
    wired = path.read_text()
    path.write_text(wired[:-1])
    station.unwire(code=1)
    assert list(station.servers()) == ["a"]
    path.write_text(wired)
    station.unwire()
    assert station.read(path) == listing(a="1")


@pytest.mark.skipif(os.geteuid() == 0, reason="Nothing is read-only to root.")
def test_a_read_only_file_is_not_replaced(station):
    station.write(CURSOR, listing(a="1")).chmod(0o444)
    assert "read-only" in station.wire(code=1) and station.servers() == {}


@pytest.mark.parametrize("command", ["wire", "unwire"])
@pytest.mark.parametrize("writes", range(4))
def test_a_crash_between_any_two_writes_breaks_no_host(station, command, writes):
    paths = [station.write(*sample(host)) for host in ("cursor", "gemini")]
    originals = [path.read_bytes() for path in paths]
    if command == "unwire":
        station.wire()
    make, made = Write.make, []

    def crashing(write):
        if write.path.parent.name != "backups":
            if len(made) == writes:
                raise KeyboardInterrupt
            made.append(write)
        make(write)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Write, "make", crashing)
        getattr(station, command)()
    for path, original in zip(paths, originals, strict=True):
        args = station.read(path)["mcpServers"]["notes"]["args"]
        assert path.read_bytes() == original or args[5] in station.servers()
    getattr(station, command)()
    assert len(station.servers()) == (2 if command == "wire" else 0)
    station.unwire()
    assert [path.read_bytes() for path in paths] == originals and station.servers() == {}


def test_a_bridge_file_that_has_only_a_port_gains_the_servers(station):
    station.write(*sample("cursor"))
    station.write("bridge/bridge.json", '{"port": 8123} // the usual one is taken')
    station.wire()
    assert "notes" in station.servers()
    assert station.read(station.home.config)["port"] == 8123
    assert "// the usual one is taken" in station.home.config.read_text()
