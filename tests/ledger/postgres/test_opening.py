"""Setting a ledger up, and refusing a place that is unfit for one."""

import asyncio
import socket
import sys
import traceback

import pytest

import handoffs as hf
from handoffs.ledger.postgres import migrations
from handoffs.ledger.store import Write
from tests.services.postgres import Postgres, execute
from tests.support import query

RECORD = Write(records=[("r", "a", b"1")])


async def test_processes_that_start_together_set_it_up_once(connect, ledger, monkeypatch):
    assert len({store.key for store in await asyncio.gather(*(connect() for _ in range(6)))}) == 1
    monkeypatch.setattr(migrations, "FORMAT", newer := migrations.FORMAT + 1)
    monkeypatch.setattr(migrations, "step", {newer: "CREATE TABLE handoffs.more ()"}.get)
    await asyncio.gather(*(connect() for _ in range(6)))
    assert query(ledger, "TABLE formats") == [(each + 1,) for each in range(newer)]


async def test_a_step_that_fails_leaves_nothing(connect, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "step", {1: f"{migrations.step(1)} TABLE no"}.get)
        with pytest.raises(hf.LedgerError, match='"no" does not exist'):
            await connect()
    assert await (await connect()).commit([RECORD]) == ["ok"]


async def test_a_newer_format_is_refused(connect, ledger):
    await connect()
    query(ledger, "INSERT INTO formats VALUES (99)")
    with pytest.raises(hf.LedgerError, match=r"format 99.*Upgrade handoffs"):
        await connect()


async def test_a_server_without_fsync_is_refused(connect):
    with Postgres(fsync="off") as server, pytest.raises(hf.LedgerError, match="fsync=off"):
        await connect(server.url())


async def test_the_privileges_in_the_manual_suffice(connect, ledger):
    role = ledger.rpartition("/")[2]
    execute(ledger, f"CREATE ROLE {role} LOGIN PASSWORD 'p@ss/word'")
    url = f"postgres://{role}:p%40ss%2Fword@{ledger.partition('@')[2]}"
    with pytest.raises(hf.LedgerError, match="Grant this user"):
        await connect(url)
    await connect()
    execute(
        ledger,
        f"""GRANT USAGE ON SCHEMA handoffs TO {role};
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA handoffs TO {role};
        GRANT USAGE, UPDATE ON ALL SEQUENCES IN SCHEMA handoffs TO {role}""",
    )
    assert (await hf.run(hf.effect(lambda: 1), ledger=url)).value == 1


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql://postgres:hunter2@{server}/postgres", "Check the user and the password"),
        ("postgresql://postgres@{server}/postgres?password=hunter2", "Check the user"),
        ("postgresql://postgres:{password}@{server}/none", "createdb"),
        ("postgresql://postgres:hunter2@{nobody}/db?sslpassword=hunter2", "cannot be reached"),
        ("postgresql://postgres:hunter2@{server}/db?sslmode=sometimes", "`sslmode` parameter must"),
        ("postgresql://postgres:hunter2℀@{server}/db", "percent-encode"),
        ("postgresql://postgres:hunter2@{server}/db?hunter2", "malformed"),
        ("postgresql://postgres:hunter2/db", "malformed"),
        ("postgresql://postgres:hunter2/x@{server}/db", "%2F"),
        ("postgresql://postgres:x@hunter2@{server}/db", "%40"),
        ("postgresql://postgres:hunter2#@{server}/db", "%23"),
        ("postgresql:/postgres:hunter2@{server}/db", "not supported"),
        ("password=hunter2 dbname=db", "not supported"),
    ],
)
async def test_a_bad_url_gets_the_next_step_and_never_its_password(connect, postgres, url, words):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        places = {"server": postgres.port, "nobody": unused.getsockname()[1]}
        places = {name: f"127.0.0.1:{port}" for name, port in places.items()}
        with pytest.raises(hf.HandoffsError, match=words) as refusal:
            await connect(url.format(password=postgres.password, **places))
    report = "".join(traceback.format_exception(refusal.value))
    assert "hunter2" not in report and postgres.password not in report


async def test_a_missing_driver_names_the_extra(connect, monkeypatch):
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    for name in [name for name in sys.modules if name.startswith("handoffs.ledger.postgres")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(hf.UsageError, match=r"clone\[postgres\]"):
        await connect()
