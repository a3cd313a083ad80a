import pytest

import handoffs as hf
from handoffs.ledger import migrations
from tests.support import query, until

# A change here needs a new migration: files in this format exist.
COLUMNS = {
    "blobs": "hash TEXT, body BLOB",
    "cells": "space TEXT, key TEXT, body BLOB, run TEXT, open INTEGER, version INTEGER",
    "records": "position INTEGER, run TEXT, kind TEXT, body BLOB",
    "runs": "id TEXT, flow TEXT, status TEXT, version INTEGER, fence INTEGER, owner TEXT, "
    "created REAL, updated REAL, note TEXT, position INTEGER",
    "settings": "name TEXT, value BLOB",
    "uses": "run TEXT, hash TEXT",
}
INDEXES = {
    ("blobs", "hash", 1),
    ("cells", "space", 0),
    ("cells", "space,key", 1),
    ("records", "run", 0),
    ("runs", "flow", 0),
    ("runs", "id", 1),
    ("runs", "status", 0),
    ("settings", "name", 1),
    ("uses", "hash", 0),
    ("uses", "run,hash", 1),
}
FORMAT = len(migrations.MIGRATIONS)


@hf.worker
async def one():
    return 1


def schema(ledger):
    columns = """SELECT t.name, group_concat(c.name || ' ' || c.type, ', ')
        FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table' GROUP BY 1"""
    indexes = """SELECT t.name, group_concat(c.name), i."unique" FROM sqlite_master t,
        pragma_index_list(t.name) i, pragma_index_info(i.name) c GROUP BY i.name"""
    ((version,),) = query(ledger, "PRAGMA user_version")
    return version, dict(query(ledger, columns)), set(query(ledger, indexes))


async def test_the_migrations_give_exactly_the_declared_schema(ledger):
    await hf.run(one)
    assert schema(ledger) == (FORMAT, COLUMNS, INDEXES)


async def test_a_migration_that_fails_halfway_changes_nothing(ledger, monkeypatch):
    await hf.run(one, id="r")
    with monkeypatch.context() as patch:
        broken = ("CREATE TABLE added (n INTEGER)", "DELETE FROM records", "NOT SQL")
        patch.setattr(migrations, "MIGRATIONS", (*migrations.MIGRATIONS, broken))
        with pytest.raises(hf.LedgerError):
            await hf.run(one)
    assert schema(ledger) == (FORMAT, COLUMNS, INDEXES)
    assert (await hf.run(one, id="r")).value == 1


NEWER_VERSION = """
    import os, time
    import handoffs as hf
    from handoffs.ledger import migrations

    migrations.MIGRATIONS += (("CREATE TABLE added (n INTEGER)", "INSERT INTO added VALUES (1)"),)
    with open("ready", "a") as ready:
        print("ready", file=ready)
    while not os.path.exists("go"):
        time.sleep(0.001)
    print(hf.run_sync(hf.worker(name="one")(lambda: 2), id="r").value)
"""


@pytest.mark.parametrize("existing", [True, False])
async def test_racing_processes_apply_a_migration_once(ledger, programs, existing):
    if existing:
        await hf.run(one, id="r")
    racers = [programs.start(NEWER_VERSION) for _ in range(3)]
    await until(lambda: len(programs.lines("ready")) == 3)
    (programs.folder / "go").touch()
    assert [programs.output(racer) for racer in racers] == ["1" if existing else "2"] * 3
    assert (schema(ledger)[0], query(ledger, "SELECT n FROM added")) == (FORMAT + 1, [(1,)])
