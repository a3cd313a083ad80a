"""An entry starts the same server from the bridge, or is left alone and named."""

import os
import random
import tomllib

import pytest

from handoffs.bridge.wiring.edits import literal
from handoffs.bridge.wiring.hosts import HOSTS
from handoffs.mcp.entries import RemoteEntry
from tests.bridge.wiring.samples import sample

KEY = "hunter2-from-the-shell"
URL = "https://example.com/mcp"
FOLDER = "depends on the folder"


def listing(station, host, entry, name=None):
    if host == "codex":
        return station.write(name or sample(host)[0], f"[mcp_servers.a]\n{entry}")
    return station.write(name or sample(host)[0], {HOSTS[host].servers: {"a": entry}})


def sh(*args, **more):
    return {"command": "sh", "args": list(args), **more}


@pytest.mark.parametrize(
    ("host", "entry", "reason"),
    [
        ("vscode", sh("${input:key}"), "only the host can fill in ${input:key}"),
        ("vscode", sh("${workspaceFolder}"), FOLDER),
        ("vscode", sh(envFile=".env"), FOLDER),
        ("vscode", sh(envFile="${userHome}/none"), "`envFile` cannot be read"),
        ("vscode", sh(sandboxEnabled=True), "`sandboxEnabled`"),
        ("vscode", {"url": "unix:///server.sock"}, "not an address"),
        ("cursor", sh(env={"A": "${env:UNSET}"}), "UNSET is not set"),
        ("cursor", {"url": URL}, "OAuth"),
        ("cursor", {"url": "https://example.com/sse", "headers": {"Key": KEY}}, "Streamable"),
        ("cursor", {"url": "http://example.com", "headers": {"Key": KEY}}, "unencrypted"),
        ("cursor", {"command": "no-such-command"}, "not found"),
        ("cursor", {"command": "sh", "args": "-c x"}, "malformed"),
        ("cursor", "sh", "not an entry"),
        ("claude-code", sh("."), FOLDER),
        ("claude-code", sh("--db=data/shop.db"), FOLDER),
        ("claude-code", sh("-v", ".:/work"), FOLDER),
        ("claude-code", sh("-c", "serve $(pwd)"), FOLDER),
        ("claude-code", sh("${CLAUDE_PROJECT_DIR:-.}/x"), FOLDER),
        ("claude-code", sh(env={"DATA": "./data"}), FOLDER),
        ("claude-code", {"command": "uv", "args": ["run", "server"]}, FOLDER),
        ("claude-code", {"command": "bin/server"}, FOLDER),
        ("claude-code", sh(cwd="/"), "`cwd`"),
        ("claude-code", {"type": "http", "url": URL, "headersHelper": "x"}, "`headersHelper`"),
        ("gemini", sh("${PWD}:/work"), FOLDER),
        ("gemini", sh(cwd="/no/such/folder"), "does not exist"),
        ("gemini", sh(env={"PASSWORD": "a$hunter2"}), "a variable that it uses is not set"),
        ("codex", 'command = "sh"\nexperimental_environment = "remote"', "experimental"),
    ],
)
def test_what_cannot_be_carried_over_is_left_alone(station, host, entry, reason):
    listing(station, host, entry)
    files = station.files()
    shown = station.wire()
    assert "a: left alone" in shown and reason in shown and "hunter2" not in shown
    assert station.files() == files


@pytest.mark.parametrize(
    ("host", "args"),
    [
        ("vscode", ["$SHOP_KEY", "Key:${AUTH}", "HOME/x"]),
        ("claude-desktop", ["$SHOP_KEY", "Key:${AUTH}", "~/x"]),
        ("claude-code", ["$SHOP_KEY", "Key:${AUTH}", "~/x"]),
        ("gemini", [KEY, "Key:${AUTH}", "~/x"]),
    ],
)
def test_each_host_fills_in_its_own_variables_alone(station, host, args):
    listing(station, host, sh("$SHOP_KEY", "Key:${AUTH}", "~/x", env={"AUTH": "a$"}))
    station.wire()
    expected = tuple(each.replace("HOME", str(station.folder)) for each in args)
    assert station.servers()["a"].entry.args == expected


def test_a_value_is_not_filled_in_twice(station, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "a$${HOME}${PATH}$")
    listing(station, "cursor", sh("${env:SHOP_KEY}{x}"))
    station.wire()
    assert station.servers()["a"].entry.args == ("a$${HOME}${PATH}${x}",)


def test_what_a_server_inherited_is_written_out(station, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy:3128")
    listing(station, "claude-code", sh("-e", "SHOP_KEY", "--directory", "/srv", "server.py"))
    assert "a copy of what SHOP_KEY, HTTPS_PROXY holds now" in station.wire()
    monkeypatch.delenv("SHOP_KEY")
    env = station.servers()["a"].entry.env
    assert (env["SHOP_KEY"], env["HTTPS_PROXY"]) == (KEY, "http://proxy:3128")


def test_a_bridge_that_a_desktop_starts_finds_a_command_from_the_shells_path(station, monkeypatch):
    tool = station.write("versions/22/npx", "")
    tool.chmod(0o755)
    (station.folder / "this-shell").symlink_to(tool.parent)
    monkeypatch.setenv("PATH", str(station.folder / "this-shell"))
    listing(station, "cursor", {"command": "npx", "args": ["-y", "@scope/server.js"]})
    station.wire()
    monkeypatch.setenv("PATH", "/usr/bin")
    assert station.servers()["a"].entry.env == {"PATH": f"{tool.parent}{os.pathsep}/usr/bin"}


def test_a_projects_file_is_changed_only_on_request(station):
    station.write("shop/bin/serve", "").chmod(0o755)
    station.write("shop/.env", "# Keys\nexport A='from ${file}'\nB=2\nC=3\n")
    env = {"B": 5, "C": None, "D": "${workspaceFolderBasename}"}
    entry = {"command": "bin/serve", "args": ["."], "envFile": ".env", "env": env}
    path = listing(station, "vscode", entry, "shop/.vscode/mcp.json")
    text = path.read_text()
    assert "Add --project" in station.wire() and path.read_text() == text

    station.wire(project=True)
    found = station.servers()["a"].entry
    assert (found.command, found.cwd) == (str(station.project / "bin/serve"), str(station.project))
    del found.env["PATH"]
    assert found.env == {"A": "from ${file}", "B": "5", "D": "shop"}
    os.chdir(station.folder)
    station.unwire()
    assert path.read_text() == text


def test_claude_codes_servers_for_each_project_keep_their_folder(station):
    folders = [station.project, station.folder]
    projects = {str(each): {"mcpServers": {"files": sh(".")}} for each in folders}
    station.write(".claude.json", {"projects": projects})
    station.wire()
    found = {name: each.entry for name, each in station.servers().items()}
    assert {name: (it.cwd, it.env["CLAUDE_PROJECT_DIR"]) for name, it in found.items()} == {
        "files": (str(station.project),) * 2,
        "files-home": (str(station.folder),) * 2,
    }


def test_a_remote_server_with_a_credential_moves_with_its_time_limits(station):
    lines = [
        f"url = {literal(URL)}",
        'bearer_token_env_var = "SHOP_KEY"',
        'http_headers.X-Team = "a"',
        "tool_timeout_sec = 900",
        "startup_timeout_sec = 300",
    ]
    path = listing(station, "codex", "\n".join(lines))
    station.wire()
    found = station.servers()["a"]
    assert found.entry == RemoteEntry(URL, {"X-Team": "a"}, KEY)
    assert (found.options.tools["*"].timeout, found.options.startup) == (900, 300)
    wired = tomllib.loads(path.read_text())["mcp_servers"]["a"]
    assert set(wired) == {"command", "args", "env", "tool_timeout_sec", "startup_timeout_sec"}


def test_a_remote_entry_becomes_a_local_one_and_then_remote_again(station):
    entry = {"type": "http", "url": URL, "headers": {"Authorization": "Bearer ${env:SHOP_KEY}"}}
    path = listing(station, "vscode", entry)
    station.wire()
    assert station.servers()["a"].entry == RemoteEntry(URL, {"Authorization": f"Bearer {KEY}"})
    wired = station.read(path)["servers"]["a"]
    assert (wired["type"], set(wired)) == ("stdio", {"type", "command", "args", "env"})
    path.write_text(path.read_text() + "// later")
    station.unwire()
    assert station.read(path)["servers"]["a"] == entry


@pytest.mark.parametrize(
    "entry",
    [
        sh("--api-key", "hunter2"),
        sh("--password=hunter2"),
        sh("-e", "SLACK_TOKEN=hunter2"),
        sh("--header", "Authorization: Bearer hunter2"),
        sh("--config", '{"apiKey": "hunter2"}'),
        sh("postgresql://me:p/hunter2@db/shop"),
        sh("Server=db;User=me;Pwd=hunter2"),
        sh("https://example.com/s/hunter2/mcp"),
        sh("hunter2abcdefghijklmnopqrstuvwxyz"),
        sh(env={"ANYTHING": "hunter2"}),
        {"type": "http", "url": f"{URL}?key=hunter2", "headers": {"X-Team": "hunter2"}},
    ],
)
def test_no_secret_is_shown(station, entry):
    listing(station, "claude-code", entry)
    shown = station.wire() + station.unwire()
    assert shown.count("Done") == 2 and "hunter2" not in shown


def test_any_entry_is_wired_or_left_alone_and_comes_back(station):
    texts = ["", "sh", "/", "~x", "\0", "\ud800", "${", "${env:}", "$é", "a=b", URL, "http://["]
    values = [None, True, 1, -1, 1e300, 10**400, *texts, "x" * 5000]
    values += [*([it] for it in values), *({key: it} for key in texts[:5] for it in values)]
    for seed in range(250):
        dice = random.Random(seed)
        host = dice.choice([each for each in HOSTS.values() if each.name != "codex"])
        entry = dice.choice([sh(), {"url": URL, "headers": {"Key": KEY}}])
        entry[dice.choice([*host.launch, "timeout"])] = dice.choice(values)
        path = listing(station, host.name, entry)
        text = path.read_text()
        if "left alone" not in station.wire(host.name):
            assert list(station.servers()) == ["a"], seed
            station.unwire()
        assert path.read_text() == text, seed
        path.unlink()
