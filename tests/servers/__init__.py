"""MCP servers for tests: our own, and real ones that install.sh fetches."""

import sys
from pathlib import Path

from tests.services.missing import give_up

HERE = Path(__file__).parent
INSTALLED = HERE.parent.parent / ".venv-servers"
EVERYTHING = [sys.executable, str(HERE / "everything.py")]


def faulty(folder, *flags):
    """The entry of a server that writes what happens to it in `folder`/events."""
    args = ["-I", "-S", str(HERE / "faulty.py"), *flags]
    return {"command": sys.executable, "args": args, "cwd": str(folder)}


def events(folder, kind):
    path = folder / "events"
    lines = path.read_text().splitlines() if path.exists() else []
    return [line.partition(" ")[2] for line in lines if line.partition(" ")[0] == kind]


def real(name):
    if (path := INSTALLED / "bin" / name).exists():
        return str(path)
    return give_up(f"{name} is not installed. Run tests/servers/install.sh.")
