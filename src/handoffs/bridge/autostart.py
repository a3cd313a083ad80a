"""Having the system start the bridge at each login: by systemd, launchd or the task scheduler."""

from __future__ import annotations

import getpass
import os
import plistlib
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from xml.sax.saxutils import escape

import msgspec
import platformdirs

from handoffs.bridge.home import Home
from handoffs.core.errors import UsageError

NAME = "handoffs-bridge"
STOP_S = 45  # a drain, and a little more
_SERVE = ["-P", "-m", "handoffs", "bridge", "serve", "--quiet"]


class Service(msgspec.Struct, frozen=True):
    """A file, and the commands that make the system take it up and drop it."""

    file: Path
    content: bytes
    add: list[str] = []
    remove: list[str] = []

    def register(self) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        is_new = not self.file.exists()
        self.file.write_bytes(self.content)
        try:
            _run(self.add)
        except UsageError:
            if is_new:
                self.file.unlink()
            raise

    def unregister(self) -> None:
        if self.file.exists():
            _run(self.remove)
            self.file.unlink()


def _run(command: list[str]) -> None:
    try:
        if command:
            subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        said = str(getattr(error, "stderr", "") or error).strip()
        raise UsageError(
            f"{command[0]} failed: {said}\nNothing was changed. A wired host starts the bridge "
            "by itself, and so does `handoffs bridge start`."
        ) from None


def _environment(home: Home) -> dict[str, str]:
    """A service starts with a PATH that lacks most servers' commands."""
    return {"PATH": os.environ.get("PATH", os.defpath), "HANDOFFS_HOME": str(home.folder)}


def _systemd(home: Home) -> Service:
    def quoted(word: str) -> str:
        for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%")):
            word = word.replace(plain, escaped)
        return f'"{word}"'

    variables = " ".join(quoted(f"{name}={it}") for name, it in _environment(home).items())
    unit = f"""\
[Unit]
Description=The handoffs MCP bridge

[Service]
ExecStart={quoted(sys.executable)} {" ".join(_SERVE)}
Environment={variables}
Restart=on-failure
RestartPreventExitStatus=2
KillMode=mixed
TimeoutStopSec={STOP_S}

[Install]
WantedBy=default.target
"""
    file = platformdirs.user_config_path() / "systemd" / "user" / f"{NAME}.service"
    add, remove = (["systemctl", "--user", verb, file.name] for verb in ("enable", "disable"))
    return Service(file, unit.encode(), add, remove)


def _launchd(home: Home) -> Service:
    agent = {
        "Label": NAME,
        "ProgramArguments": [sys.executable, *_SERVE],
        "EnvironmentVariables": _environment(home),
        "RunAtLoad": True,
        "KeepAlive": {"Crashed": True},
        "ExitTimeOut": STOP_S,
    }
    return Service(Path.home() / "Library/LaunchAgents" / f"{NAME}.plist", plistlib.dumps(agent))


def _task_scheduler(home: Home) -> Service:
    """A task gets its user's own variables, and can be given no others."""
    user, program = escape(getpass.getuser()), Path(sys.executable).with_name("pythonw.exe")
    task = f"""\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers><LogonTrigger><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Settings>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
  </Settings>
  <Actions><Exec>
    <Command>{escape(str(program))}</Command>
    <Arguments>-P -m handoffs bridge start</Arguments>
  </Exec></Actions>
</Task>
"""
    file, named = home.folder / "task.xml", ["/TN", NAME, "/F"]
    add = ["schtasks", "/Create", *named, "/XML", str(file)]
    return Service(file, task.encode("utf-16"), add, ["schtasks", "/Delete", *named])


SYSTEMS: dict[str, Callable[[Home], Service]] = {
    "linux": _systemd,
    "darwin": _launchd,
    "win32": _task_scheduler,
}


def service(home: Home) -> Service:
    if sys.platform not in SYSTEMS:
        raise UsageError(f"On {sys.platform}, put `handoffs bridge start` in your login script.")
    return SYSTEMS[sys.platform](home)
