import json
import os
from pathlib import Path

import pytest

from handoffs.bridge import config
from handoffs.bridge.home import Home
from handoffs.bridge.wiring.files import File
from handoffs.bridge.wiring.hosts import HOSTS
from handoffs.cli.commands import wiring


class Workstation:
    """A scratch home folder, and a project in it that is the working directory."""

    def __init__(self, folder, capsys):
        self.folder, self.project, self.home = folder, folder / "shop", Home(folder / "bridge")
        self.project.mkdir(parents=True)
        self._capsys = capsys

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return path

    def read(self, path):
        return File(path, path.read_bytes()).value

    def wire(self, *hosts, code=0, **options):
        assert wiring.wire(*hosts, **{"yes": True} | options) == code
        return self._capsys.readouterr().out

    def unwire(self, *hosts, code=0, **options):
        assert wiring.unwire(*hosts, **{"yes": True} | options) == code
        return self._capsys.readouterr().out

    def servers(self):
        return config.load(self.home.config).servers if self.home.config.exists() else {}

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}


@pytest.fixture
def station(tmp_path, monkeypatch, capsys):
    made = Workstation(Path(tmp_path, "home"), capsys)
    moving = {"XDG_CONFIG_HOME", *(host.moved_by for host in HOSTS.values())}
    for name in list(os.environ):
        if name in moving or any(word in name.upper() for word in ("PROXY", "CERT", "CA_BUNDLE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(made.folder))
    monkeypatch.setenv("HANDOFFS_HOME", str(made.home.folder))
    monkeypatch.setenv("SHOP_KEY", "hunter2-from-the-shell")
    monkeypatch.setattr("handoffs.bridge.wiring.hosts._applications", lambda: "~/.config")
    monkeypatch.chdir(made.project)
    return made
