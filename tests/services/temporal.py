"""Temporal's development server, on loopback, with a database file so that it can restart."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from tests.services import free_port

HOW_TO_INSTALL = (
    "Temporal's server is not installed. Put its `temporal` command on the PATH, or run "
    "`micromamba create -y -p ./.venv-temporal -c conda-forge temporalio-cli`."
)
_INSTALLED = Path(__file__).parents[2] / ".venv-temporal" / "bin"
_START_S = 90


def find_program():
    return shutil.which("temporal", path=_INSTALLED) or shutil.which("temporal")


class Temporal:
    """`with Temporal() as server:` starts it. Unless it is `durable`, it syncs nothing to disk."""

    def __init__(self, parent=None, durable=False):
        self.folder = Path(tempfile.mkdtemp(prefix="handoffs-temporal-", dir=parent))
        self.process, self._durable = None, durable
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        """Returns once it answers. The port stays the same across restarts."""
        options = {
            "--ip": ["127.0.0.1"],
            "--port": [self.port],
            "--db-filename": [self.folder / "temporal.db"],
            "--sqlite-pragma": ["journal_mode=wal", f"synchronous={2 * self._durable}"],
            # Its default of 20 would delay each step of a chain by 50 ms.
            "--dynamic-config-value": ["history.transferProcessorMaxPollRPS=10000"],
        }
        words = [f"{name}={value}" for name, values in options.items() for value in values]
        with (self.folder / "log").open("a") as log:
            self.process = self._command("server", "start-dev", "--headless", *words, output=log)
        deadline = time.monotonic() + _START_S
        health = ("operator", "namespace", "describe", "-n", "default", "--address", self.address)
        while self._command(*health, output=subprocess.DEVNULL).wait():
            assert self.process.poll() is None and time.monotonic() < deadline, self.log()
            time.sleep(0.1)

    def stop(self):
        """As a crash would."""
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def log(self):
        return (self.folder / "log").read_text()

    def _command(self, *words, output):
        # An environment of its own, so that no profile of the user's points it elsewhere.
        return subprocess.Popen(
            [find_program(), *words], env={"HOME": str(self.folder)}, stdout=output, stderr=output
        )
