"""Makes the sample ledger in `1/` again: `make format-sample`.

Once a format is released its sample never changes, and a new format gets a new folder.
"""

import asyncio
import contextlib
import getpass
import json
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import typing
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import handoffs as hf
from handoffs.bridge import settings
from handoffs.ledger.records import Record, StepKind
from tests.bridge.support import LEGACY, MODERN, Bridge
from tests.bridge.test_writes import begun, lose, until_run
from tests.formats import shop
from tests.servers import events, faulty
from tests.services.temporal import Temporal
from tests.support import query, until

ROOT, SAMPLE = Path(__file__).parents[2], Path(__file__).parent / "1"
LEDGER = Path("home/ledger.db")
BY = "the owner"
SPACES = {"call", "effect", "gate", "inbox", "key", "owner", "queue", "recall", "session", "visit"}
MAX_BYTES = 200_000


async def make_runs():
    await hf.run(shop.pay, "P", id="pruned")
    subprocess.run([sys.executable, "-m", "handoffs", "prune", "--older-than", "0s"], check=True)
    await hf.run(shop.finished, id="finished")
    Path("courier").write_text("by bicycle")
    for flow in (shop.finished, shop.approval, shop.unknown, shop.canceled, shop.halted):
        await hf.run(flow, id=flow.__name__)
    async with hf.Runtime() as runtime:
        await runtime.cancel("canceled", by=BY)
        await runtime.extend((await item_of(runtime, "halted")).id, handoffs=1, by=BY)
    await hf.run(shop.halted, id="halted")


async def make_queued_run():
    with Temporal() as server:
        async with shop.runners(server.address) as runtime:
            await runtime.start(shop.queued, id="queued")
            await until(lambda: events(Path(), "loiter"))
            await runtime.answer((await item_of(runtime, "queued")).id, "yes", by=BY)
            outcome = await runtime.outcome("queued")
    assert outcome.status == "input_required", outcome


async def make_bridge_calls(folder):
    server = faulty(folder) | {"tools": {"note": {"approval": True}}}
    with Bridge(folder, {"s": faulty(folder), "guarded": server}) as bridge:
        async with bridge.client(LEGACY, "s") as client:
            await client.request("logging/setLevel", {"level": "error"})
            (SAMPLE / "session").write_text(client.session)
        async with bridge.client(MODERN, "guarded") as client:
            await client.call("note", text="unapproved")
        async with bridge.client(MODERN, "s") as client, bridge.ledger() as ledger:
            await client.call("crash", text="unknown")
            before = len(await ledger.runs("completed"))
            await lose(client, await begun(client, folder, "slow undelivered"))
            Path("answer").touch()
            while len(await until_run(bridge, "completed")) == before:
                await asyncio.sleep(0.01)
        bridge.signal(signal.SIGTERM)


async def make_traced_run():
    trace.set_tracer_provider(TracerProvider())  # with no exporter
    outcome = await hf.run(shop.question, id="question")
    assert outcome.status == "input_required", outcome


def make_killed_run():
    Path("fatal").touch()
    program = "from tests.formats.shop import *; hf.run_sync(killed, id='killed')"
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL


async def item_of(runtime, run):
    async def found():
        return [item for item in await runtime.inbox() if item.run == run]

    return (await until(found))[0]


def publish(folder, name):
    """Copy it out, with nothing of this machine in it.

    A session and a call that waits for approval run out, so they are dated far ahead.
    """
    changes = {
        re.escape(str(folder)): "/srv/shop",
        re.escape(str(ROOT)): "/srv/code",
        r'"machine":"\w+"': '"machine":"elsewhere"',
        r'(\},"used":|"guarded/note","at":)[\d.]+': r"\g<1>32000000000.0",
    }

    def changed(body):
        for old, new in changes.items():
            body = re.sub(old.encode(), new.encode(), body)
        return body

    (SAMPLE / name).unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(LEDGER, isolation_level=None)) as db:
        db.create_function("changed", 1, changed)
        for table in ("records", "cells"):
            db.execute(f"UPDATE {table} SET body = changed(body)")
        db.execute("VACUUM")
    shutil.copyfile(LEDGER, SAMPLE / name)


def check():
    def found(column, table):
        return {value for (value,) in query(LEDGER, f"SELECT {column} FROM {table}")}

    kinds = {each.__struct_config__.tag for each in typing.get_args(Record)} | {"pruned"}
    step_kinds = found("CAST(body AS TEXT) ->> '$.start.kind'", "records")
    unused = kinds - found("kind", "records") | set(typing.get_args(StepKind)) - step_kinds
    assert not unused, f"No run uses {unused}. Add one to shop.py."
    assert found("space", "cells") == SPACES, found("space", "cells") ^ SPACES
    data = LEDGER.read_bytes()
    assert len(data) < MAX_BYTES, len(data)
    for word in (ROOT, Path.cwd(), sys.prefix, socket.gethostname(), f'"by":"{getpass.getuser()}"'):
        assert str(word).encode() not in data, f"The ledger holds {word}."

    config = (SAMPLE / "bridge.json").read_text()
    for kind in ("ReadBackSettings", "ToolSettings", "GateSettings", "ServerOptions"):
        for name in getattr(settings, kind).__struct_fields__:
            assert f"{json.dumps(name)}:" in config, f"Add `{name}` to bridge.json."


if __name__ == "__main__":
    assert time.time() < Path(__file__).stat().st_mtime - 86400, "Run `make format-sample`."
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["HANDOFFS_LEDGER"] = str(LEDGER.absolute())
        asyncio.run(make_runs())
        asyncio.run(make_queued_run())
        asyncio.run(make_bridge_calls(Path.cwd()))
        asyncio.run(make_traced_run())
        make_killed_run()
        publish(Path.cwd(), "ledger.db")
        writes = events(Path.cwd(), "write")
        (SAMPLE / "events").write_text("".join(f"write {each}\n" for each in writes))
        check()
