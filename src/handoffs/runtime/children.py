"""Starting a child process, and ending it with everything that it started.

A process belongs to a child's tree if it is in the child's session, carries the child's mark in
its environment, or descends from one that does. A watchdog ends the trees that this process
leaves behind, however it dies. The watchdog runs this file alone, so it imports none of ours.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, cast

import psutil

GRACE_S = 2.0
_STDERR_BYTES = 8192
_STDERR_CHARS = 600
_PIPES_S = 1.0
_POLL_S = 0.02
_KILL_ROUNDS = 50
_MARK = "HANDOFFS_TREE_"

# Small and idle until our end of its stdin closes. Each line lists all the living trees.
_WATCHDOG = """
import sys
trees = "{}"
for line in sys.stdin:
    trees = line if line.endswith("\\n") else trees
if trees.strip() != "{}":
    import runpy
    file, sys.path[:] = sys.argv[1], sys.argv[2:]
    runpy.run_path(file, {"TREES": trees}, "__main__")
"""


class Child(asyncio.SubprocessProtocol):
    """One running command. When its first process exits, the rest of its tree is ended too."""

    pid: int
    _keeper: asyncio.Task[None]
    exit_code: int | None = None  # minus the signal's number, if one killed it

    def __init__(
        self, on_stdout: Callable[[bytes], object], on_stderr: Callable[[bytes], object] | None
    ) -> None:
        self._on_stdout, self._on_stderr = on_stdout, on_stderr
        self._mark = _MARK + os.urandom(8).hex().upper()
        self._stderr = b""
        self._grace_s = GRACE_S
        self._must_end, self._exited = asyncio.Event(), asyncio.Event()
        self._silent, self._gone = asyncio.Event(), asyncio.Event()
        self.stdout_closed = asyncio.Event()

    @classmethod
    async def start(
        cls,
        command: Sequence[str],
        *,
        on_stdout: Callable[[bytes], object],
        on_stderr: Callable[[bytes], object] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> Self:
        """No shell is involved, and `env` is the whole environment. Raises `OSError`."""
        child = cls(on_stdout, on_stderr)
        outer_marks = {name: "1" for name in os.environ if name.startswith(_MARK)}
        env = {**(os.environ if env is None else env), **outer_marks, child._mark: "1"}
        program = command[0]
        if sys.platform == "win32":  # which does not find `npx.cmd` by itself
            program = shutil.which(program, path=env.get("PATH")) or program
        child._keeper = asyncio.create_task(child._spawn([program, *command[1:]], env, cwd))
        try:
            # Canceled halfway, asyncio kills the first process only, then waits for the others.
            await asyncio.shield(child._keeper)
        except asyncio.CancelledError:
            child.stop()
            raise
        return child

    async def _spawn(
        self, command: Sequence[str], env: Mapping[str, str], cwd: str | os.PathLike[str] | None
    ) -> None:
        _watchdog.add(self._mark, 0)  # first, so that there is no moment when it is unwatched
        try:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self, *command, env=env, cwd=cwd, start_new_session=True
            )
        except BaseException:
            _end_trees({self._mark: 0}, grace_s=0)
            _watchdog.remove(self._mark)
            raise
        _watchdog.add(self._mark, self.pid)
        self._keeper = asyncio.create_task(self._keep())

    def write(self, data: bytes) -> None:
        """Queue bytes for its stdin. They are dropped if it no longer reads."""
        if not self._stdin.is_closing():
            self._stdin.write(data)

    @property
    def unwritten_bytes(self) -> int:
        return self._stdin.get_write_buffer_size()

    def close_stdin(self) -> None:
        """What was queued is still written."""
        self._stdin.close()

    async def wait(self) -> int:
        """Its exit code, once all of its output has been passed on and its tree is gone."""
        await self._gone.wait()
        assert self.exit_code is not None
        return self.exit_code

    def stop(self, grace_s: float = GRACE_S) -> None:
        """Begin to end the tree: SIGTERM now, and SIGKILL after `grace_s`."""
        self._grace_s = grace_s
        self._must_end.set()

    async def end(self, grace_s: float = GRACE_S) -> int:
        """`stop`, then `wait`. The ending goes on even if this is canceled."""
        self.stop(grace_s)
        return await self.wait()

    @property
    def stderr(self) -> str:
        """The end of what it wrote there."""
        text = self._stderr.decode(errors="replace").strip()
        if len(text) <= _STDERR_CHARS:
            return text
        # Without the word that is cut: half of a secret would not be known for one, and masked.
        return re.sub(r"^\S*\s*", "", text[-_STDERR_CHARS - 1 :])

    @property
    def cause(self) -> str:
        """How it ended, such as "exit code 37; stderr ends: disk full"."""
        how = "still running" if self.exit_code is None else f"exit code {self.exit_code}"
        if self.exit_code is not None and self.exit_code < 0:
            with contextlib.suppress(ValueError):
                how += f" ({signal.Signals(-self.exit_code).name})"
        return f"{how}; stderr ends: {self.stderr}" if self.stderr else how

    async def _keep(self) -> None:
        tree = {self._mark: self.pid}
        try:
            await self._must_end.wait()
            try:
                await asyncio.to_thread(_end_trees, tree, self._grace_s)
            except RuntimeError:  # the program is exiting, and can start no thread
                _end_trees(tree, self._grace_s)
            with contextlib.suppress(TimeoutError):  # a process that escaped may hold the pipes
                async with asyncio.timeout(_PIPES_S):
                    await self._silent.wait()
        except asyncio.CancelledError:  # the event loop is closing
            self.close_stdin()
            _end_trees(tree, self._grace_s)
            raise
        finally:
            _watchdog.remove(self._mark)
            await self._exited.wait()
            self._transport.close()
            self._gone.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        self.pid = self._transport.get_pid()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert not isinstance(data, str)
        if fd == 1:
            self._on_stdout(data)
            return
        self._stderr = (self._stderr + data)[-_STDERR_BYTES:]
        if self._on_stderr:
            self._on_stderr(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.stdout_closed.set()

    def process_exited(self) -> None:
        self.exit_code = self._transport.get_returncode()
        self._exited.set()
        self._must_end.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._silent.set()


def _end_trees(trees: Mapping[str, int], grace_s: float) -> None:
    """Blocks. `trees` has the session of each mark, or 0 if that is not known yet."""
    members = _members(trees, ())
    if not members:
        return
    _signal(members, psutil.Process.terminate)
    deadline = time.monotonic() + grace_s
    while any(map(_is_alive, members)) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    for _ in range(_KILL_ROUNDS):  # again and again, since one may have forked meanwhile
        if not (members := _members(trees, members)):
            return
        _signal(members, psutil.Process.kill)
        time.sleep(_POLL_S)


def _members(trees: Mapping[str, int], known: Iterable[psutil.Process]) -> list[psutil.Process]:
    sessions = set(trees.values()) - {0}
    found = [each for each in known if _is_alive(each)]
    seen = {each.pid for each in found}
    others: dict[int, list[psutil.Process]] = {}
    for pid in set(psutil.pids()) - seen:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if (os.getsid(pid) if sys.platform != "win32" else pid) in sessions:
                found.append(process)
                continue
            siblings = others.setdefault(process.ppid(), [])
            siblings.append(process)
            if not trees.keys().isdisjoint(process.environ()):
                found.append(siblings.pop())
    for process in found:  # it grows, a generation at a time
        found += others.pop(process.pid, ())
    return [each for each in found if _is_alive(each)]


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _signal(processes: Iterable[psutil.Process], send: Callable[[psutil.Process], Any]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):  # psutil also refuses a pid that was reused
            send(process)


class _Watchdog:
    """One for this process. It has a session of its own, so that Ctrl-C does not reach it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._trees: dict[str, int] = {}
        self._process: subprocess.Popen[bytes] | None = None

    def add(self, mark: str, session: int) -> None:
        with self._lock:
            self._trees[mark] = session
            self._tell()

    def remove(self, mark: str) -> None:
        with self._lock:
            self._trees.pop(mark, None)
            self._tell()

    def _tell(self) -> None:
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WATCHDOG, __file__, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # the next change starts another
            self._process.stdin.write(json.dumps(self._trees).encode() + b"\n")

    def disown(self) -> None:
        """A forked copy of us must not keep the pipe open, or end our children when it exits."""
        if self._process and self._process.stdin:
            self._process.stdin.close()
        self._lock, self._trees, self._process = threading.Lock(), {}, None


_watchdog = _Watchdog()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_watchdog.disown)

if __name__ == "__main__":
    _end_trees(json.loads(globals()["TREES"]), GRACE_S)
