"""Starts a bridge in front of the tests' echo server, and reads what its processes use."""

import contextlib
import os
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.common import ROOT
from tests.bridge.support import Bridge, descendants, end
from tests.servers import INSTALLED, faulty

PEERS_FOLDER = ROOT / ".venv-bridge/node_modules"
OURS, CEILING = "handoffs", "relay"
PEERS = ("mcp-proxy", "supergateway")
START_S = 60


class Running(NamedTuple):
    url: str
    token: str | None
    process: psutil.Process

    def cpu_s(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def memory_mb(self) -> list[float]:
        """Resident memory: the bridge's own, then that of each process under it."""
        sizes = []
        for process in (self.process, *descendants(self.process.pid)):
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes.append(process.memory_info().rss / 1e6)
        return sizes


def command(name: str, port: str, server: list[str]) -> list[str | Path]:
    if name == CEILING:
        return [sys.executable, ROOT / "benchmarks/bridge/relay.py", port, *server]
    node = [INSTALLED / "bin/node", "--require", Path(__file__).with_name("loopback.cjs")]
    options = {
        "mcp-proxy": ["--host", "127.0.0.1", "--", *server],
        "supergateway": [
            *("--stdio", shlex.join(server), "--outputTransport", "streamableHttp"),
            *("--stateful", "--logLevel", "none"),
        ],
    }
    return [*node, PEERS_FOLDER / ".bin" / name, "--port", port, *options[name]]


@contextlib.contextmanager
def running(name: str, folder: Path, **our_options: float) -> Iterator[Running]:
    entry = faulty(folder, "quick")
    if name == OURS:
        with Bridge(folder, {"echo": entry | our_options}) as bridge:
            process = psutil.Process(bridge.process.pid)
            yield Running(bridge.url("echo"), bridge.home.token("host"), process)
        return

    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = spare.getsockname()
    process = psutil.Popen(
        command(name, str(address[1]), [entry["command"], *entry["args"]]),
        cwd=folder,
        env={"PATH": os.environ["PATH"], "HOME": str(folder), "DO_NOT_TRACK": "1"},
        stdin=subprocess.PIPE,  # held open, since a peer may stop at the end of its input
        stdout=subprocess.DEVNULL,
    )
    try:
        deadline = time.monotonic() + START_S
        while not any(each.laddr == address for each in process.net_connections()):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{name} did not start. `make bench-bridge` installs the peers.")
            time.sleep(0.05)
        yield Running(f"http://127.0.0.1:{address[1]}/mcp", None, process)
    finally:
        end(process)
