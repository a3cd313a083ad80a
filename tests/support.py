"""What tests share: real processes, waiting for a condition, and looking into a ledger."""

import asyncio
import contextlib
import inspect
import json
import sqlite3
import subprocess
import sys
import textwrap
import time

import handoffs as hf
from handoffs.ledger.store import TABLES
from tests.services import postgres

PATIENCE_S = 30


class Programs:
    """Python scripts run as processes in one folder. None outlives its test."""

    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def start(self, source, *args):
        script = self.folder / f"program_{len(self._started)}.py"
        script.write_text(textwrap.dedent(source))
        process = subprocess.Popen(
            [sys.executable, script, *map(str, args)],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._started.append(process)
        return process

    def output(self, process):
        out, err = process.communicate(timeout=PATIENCE_S)
        assert process.returncode == 0, err
        return out.strip()

    def run(self, source, *args):
        return self.output(self.start(source, *args))

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def end_all(self):
        for process in self._started:
            process.kill()
            process.communicate()


async def until(condition):
    """Wait for a function, plain or async, to return something true, and return that."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        found = condition()
        if found := await found if inspect.isawaitable(found) else found:
            return found
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.005)


async def forever():
    await asyncio.Event().wait()


async def handed_off(target, /, *args, clock=None, **kwargs):
    """The outcome that a flow sees when it hands this off."""
    seen = []

    @hf.flow
    async def caller():
        seen.append(await hf.handoff(target, *args, **kwargs))

    outcome = await hf.run(caller, clock=clock)
    assert outcome.status == "completed", outcome
    return seen[0]


async def answer_all(value="yes"):
    """Answer every open question from a runtime that has no flows, as a person would."""
    async with hf.Runtime() as runtime:
        return [await runtime.answer(item.id, value) for item in await runtime.inbox()]


async def across_a_park(flow, /, *args, **kwargs):
    """Run a flow until it asks, answer it, and continue it."""
    parked = await hf.run(flow, *args, id="parked", **kwargs)
    assert parked.status == "input_required", parked
    await answer_all()
    return await hf.run(flow, *args, id="parked", **kwargs)


def query(ledger, sql, *parameters):
    if "://" in str(ledger):
        return postgres.query(ledger, sql, *parameters)
    with contextlib.closing(sqlite3.connect(ledger, isolation_level=None)) as db:
        return db.execute(sql, parameters).fetchall()


def on_disk(ledger):
    """All that a ledger holds: a file's every byte, or a database's every row."""
    if "://" in str(ledger):
        return repr([query(ledger, f"TABLE {table}") for table in TABLES]).encode()
    return b"".join(path.read_bytes() for path in ledger.parent.iterdir())


@contextlib.contextmanager
def refusing(ledger, text):
    """Meanwhile, a commit fails if one of its records has this text."""
    if "://" in str(ledger):
        add = f"ALTER TABLE records ADD CONSTRAINT fault CHECK (position('{text}' IN body) = 0)"
        drop = "ALTER TABLE records DROP CONSTRAINT fault"
    else:
        add = f"""CREATE TRIGGER fault BEFORE INSERT ON records
            WHEN instr(CAST(NEW.body AS TEXT), '{text}')
            BEGIN SELECT RAISE(ABORT, 'the disk is full'); END"""
        drop = "DROP TRIGGER fault"
    query(ledger, add)
    try:
        yield
    finally:
        query(ledger, drop)


def records(ledger, kind):
    rows = query(ledger, f"SELECT body FROM records WHERE kind = '{kind}' ORDER BY position")
    return [json.loads(body) for (body,) in rows]


def endings(ledger):
    """The last recorded status of each step, by the step's name."""
    ended = records(ledger, "ended")
    starts = [each for each in records(ledger, "opened") + ended if "start" in each]
    names = {each["step"]: each["start"]["name"] for each in starts}
    return {names[each["step"]]: each.get("status", "completed") for each in ended}
