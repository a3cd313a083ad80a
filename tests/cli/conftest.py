"""The real command, in real processes, with pipes or on a real pseudo-terminal."""

import json
import os
import re
import select
import subprocess
import sys
import textwrap
import time

import pytest

from tests.support import PATIENCE_S

HEADER = """\
import asyncio, os, pathlib, time
from typing import Annotated, Literal
import handoffs as hf

def note(text):
    with open("notes", "a") as file:
        print(text, file=file)

async def until_file(name):
    while not os.path.exists(name):
        await asyncio.sleep(0.01)
"""
STYLES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Watched:
    """A running command, and what it has written so far to the descriptor `fd`."""

    def __init__(self, process, fd):
        self.process, self.fd, self.raw, self._seen = process, fd, b"", 0

    @property
    def text(self):
        return STYLES.sub("", self.raw.decode(errors="ignore")).replace("\r", "")

    def _read(self, deadline):
        assert select.select([self.fd], [], [], max(0, deadline - time.monotonic()))[0], self.text
        try:
            chunk = os.read(self.fd, 65536)
        except OSError:  # a terminal that nothing holds open any more
            chunk = b""
        self.raw += chunk
        return chunk

    def expect(self, words):
        deadline = time.monotonic() + PATIENCE_S
        while words not in self.text[self._seen :]:
            assert self._read(deadline), f"It ended without {words!r}:\n{self.text}"
        self._seen = self.text.index(words, self._seen) + len(words)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def wait(self):
        deadline = time.monotonic() + PATIENCE_S
        while self._read(deadline):
            pass
        self.out = self.process.stdout.read().decode() if self.process.stdout else ""
        assert "Traceback" not in self.text
        return self.process.wait(PATIENCE_S)


class Cli:
    def __init__(self, folder):
        self.folder = folder
        self._started, self._terminals = [], []

    def write(self, source, name="flows.py"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(HEADER + textwrap.dedent(source))

    def __call__(self, *words, code=0):
        done = self._spawn(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        done.out, done.err = done.communicate(timeout=PATIENCE_S)
        assert done.returncode == code, done.out + done.err
        assert "Traceback" not in done.err, done.err
        return done

    def json(self, command, *words, code=0):
        return json.loads(self(command, "--json", *words, code=code).out)

    def refused(self, *words):
        done = self(*words, code=2)
        assert done.out == ""
        assert done.err.count("Error: ") >= 1
        return done.err

    def start(self, *words):
        process = self._spawn(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        return Watched(process, process.stderr.fileno())

    def on_terminal(self, *words):
        import fcntl
        import termios

        ours, theirs = os.openpty()
        self._terminals.append(ours)
        termios.tcsetwinsize(theirs, (30, 120))
        process = self._spawn(
            words,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            env={**os.environ, "TERM": "xterm", "COLUMNS": "120", "LINES": "30"},
        )
        os.close(theirs)
        return Watched(process, ours)

    def _spawn(self, words, stdin=subprocess.DEVNULL, **settings):
        command = [sys.executable, "-m", "handoffs", *map(str, words)]
        self._started.append(subprocess.Popen(command, cwd=self.folder, stdin=stdin, **settings))
        return self._started[-1]

    def notes(self):
        path = self.folder / "notes"
        return path.read_text().splitlines() if path.exists() else []

    def touch(self, name):
        (self.folder / name).touch()

    def end_all(self):
        for process in self._started:
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdout, process.stderr)):
                pipe.close()
        for fd in self._terminals:
            os.close(fd)


@pytest.fixture
def cli(tmp_path):
    started = Cli(tmp_path)
    yield started
    started.end_all()
