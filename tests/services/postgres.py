"""A PostgreSQL server of one's own, on loopback, in a scratch folder."""

import asyncio
import contextlib
import itertools
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg

from tests.services import free_port

HOW_TO_INSTALL = "PostgreSQL's server is not installed. On Debian: apt-get install postgresql"
NO_TABLES = "DROP SCHEMA IF EXISTS handoffs CASCADE"
NO_ROWS = """DO $$ BEGIN IF to_regclass('settings') IS NOT NULL THEN
    DELETE FROM runs; DELETE FROM records; DELETE FROM cells; DELETE FROM blobs; DELETE FROM uses;
    UPDATE settings SET key = sha256(key), seal = '';
END IF; END $$"""
_START_S = 60


def find_programs():
    """The folder of the server's programs, which Debian keeps off the PATH. None if absent."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


def query(url, sql, *parameters):
    """The rows of one statement. It blocks, so it serves with or without an event loop."""
    return [tuple(row) for row in _connected(url, lambda it: it.fetch(sql, *parameters))]


def execute(url, script):
    _connected(url, lambda it: it.execute(script))


def _connected(url, work):
    async def ask():
        settings = {"search_path": "handoffs, public"}
        connection = await asyncpg.connect(url, ssl=False, server_settings=settings)
        try:
            return await work(connection)
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, ask()).result()


class Postgres:
    """`with Postgres() as server:` starts it. `settings` replace the server's defaults."""

    def __init__(self, parent=None, **settings):
        self.settings = settings
        self.password = secrets.token_hex(8)
        self.folder = Path(tempfile.mkdtemp(prefix="handoffs-postgres-", dir=parent))
        self.data = self.folder / "data"
        self.process = self._primary = None
        self._spare = {}
        self._names = (f"ledger_{number}" for number in itertools.count())
        self.port = free_port()

    def __enter__(self):
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/{database}"

    def database(self):
        """The URL of a new, empty database."""
        execute(self.url(), f"CREATE DATABASE {(name := next(self._names))}")
        return self.url(name)

    @contextlib.contextmanager
    def borrowed(self, emptying):
        """A database for one test. Running `emptying` on a used one is far quicker than creating
        another, and its new name keeps out whatever the last test left running."""
        spare = self._spare.setdefault(emptying, [])
        yield (url := spare.pop() if spare else self.database())
        old, new = url.rpartition("/")[2], next(self._names)
        execute(
            self.url(),
            f"""SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{old}';
            ALTER DATABASE {old} RENAME TO {new}; ALTER DATABASE {new} RESET ALL""",
        )
        execute(self.url(new), emptying)
        spare.append(self.url(new))

    def standby(self):
        """Another server, not yet started, that will follow this one."""
        other = Postgres(primary_conninfo=self.url())
        other.password, other._primary = self.password, self
        return other

    def start(self):
        """Returns once it takes connections. The port stays the same across restarts."""
        place = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        options = [f"--{name}={value}" for name, value in (place | self.settings).items()]
        self.process = self._spawn("postgres", "-D", self.data, *options)
        deadline = time.monotonic() + _START_S
        while True:
            try:
                query(self.url(), "SELECT")
                return
            except (OSError, asyncpg.PostgresError):
                assert self.process.poll() is None and time.monotonic() < deadline, self.log()
                time.sleep(0.02)

    def stop(self, crash=False):
        """With `crash`, it writes nothing more, and recovers from its log at the next start."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.wait()

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def log(self):
        return (self.folder / "log").read_text()

    def _create(self):
        (password := self.folder / "password").write_text(self.password)
        if os.geteuid() == 0:
            for path in (self.folder, password):
                shutil.chown(path, "nobody")
        if self._primary:
            source = ["-d", self._primary.url(), "--checkpoint=fast", "--no-sync"]
            assert self._spawn("pg_basebackup", "-D", self.data, *source).wait() == 0, self.log()
            (self.data / "standby.signal").touch()
            return
        # MD5, since the key stretching of SCRAM would be most of a short test's time.
        options = ["-U", "postgres", "-A", "md5", "--pwfile", password, "-E", "UTF8", "--no-locale"]
        assert self._spawn("initdb", self.data, "--no-sync", *options).wait() == 0, self.log()

    def _spawn(self, program, *arguments):
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                [find_programs() / program, *arguments],
                cwd=self.folder,
                stdout=log,
                stderr=log,
                user="nobody" if os.geteuid() == 0 else None,  # it refuses to run as root
            )
