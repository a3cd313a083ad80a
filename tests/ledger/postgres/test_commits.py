"""Many connections committing at once, whatever the database's defaults."""

import asyncio
import random

import pytest

from handoffs.ledger.postgres import store as postgres_store
from handoffs.ledger.postgres.wire import MOST_LOCKS
from handoffs.ledger.store import Cell, Put, Write
from tests.services.postgres import execute
from tests.support import query


def set_default(ledger, setting):
    execute(ledger, f"ALTER DATABASE {ledger.rpartition('/')[2]} SET {setting}")


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
async def test_batches_in_any_order_neither_deadlock_nor_both_win(
    connect, ledger, postgres, isolation
):
    set_default(ledger, f"default_transaction_isolation = '{isolation}'")
    stores, chance, log = [await connect() for _ in range(4)], random.Random(1), postgres.log()
    for round, size in enumerate([8] * 15 + [MOST_LOCKS + 1]):
        writes = [
            Write(
                f"r{n}", puts=[Put(Cell("s", f"{round} {n}", b"x"), 0)], blobs={f"{round} {n}": b""}
            )
            for n in range(size)
        ]
        commits = (store.commit(chance.sample(writes, size)) for store in stores)
        verdicts = sorted(await asyncio.gather(*commits))
        assert verdicts == [["conflict"] * size] * 3 + [["ok"] * size]
    assert "ERROR" not in postgres.log().removeprefix(log)  # which a quiet retry would hide


async def test_a_reader_that_follows_a_run_misses_no_record_of_a_slow_commit(connect, ledger):
    reader, slow, quick = [await connect() for _ in range(3)]
    execute(
        ledger,
        "ALTER TABLE records ADD CHECK (kind <> 'slow' OR pg_sleep(0.02) IS NOT NULL)",
    )

    async def write(store, kind):
        for _ in range(10):
            await store.commit([Write(records=[("r", kind, b"")])])
            await asyncio.sleep(0.005)

    writing, seen = asyncio.gather(write(slow, "slow"), write(quick, "quick")), []
    while not writing.done():
        seen += await reader.records("r", seen[-1][0] if seen else 0)
    seen += await reader.records("r", seen[-1][0])
    assert (seen, len(seen)) == (await reader.records("r"), 20)


@pytest.mark.parametrize(
    ("default", "used"), [("off", "on"), ("local", "on"), ("remote_apply", "remote_apply")]
)
async def test_a_commit_is_never_less_durable_than_on(connect, ledger, default, used):
    set_default(ledger, f"synchronous_commit = {default}")
    store = await connect()
    execute(
        ledger,
        """CREATE TABLE seen (setting text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO handoffs.seen VALUES (current_setting('synchronous_commit')); RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON records INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION note()""",
    )
    await store.commit([Write(records=[("r", "a", b"")])])
    assert query(ledger, "TABLE seen") == [(used,)]


async def test_writes_too_large_for_one_message_land_in_order(connect, monkeypatch):
    monkeypatch.setattr(postgres_store, "BATCH_BYTES", 10)
    store = await connect()
    writes = [Write(puts=[Put(Cell("s", "k", b"%08d" % n), n)]) for n in (0, 1, 1, 2, 3)]
    assert await store.commit(writes) == ["ok", "ok", "conflict", "ok", "ok"]


async def test_old_receipts_are_cleared_by_some_new_writers(connect, ledger):
    store = await connect()
    execute(ledger, "INSERT INTO receipts VALUES (1, 1, 'o', 0), (2, 1, 'o', 'infinity')")
    store._writer = 64
    await store.commit([Write()])
    assert query(ledger, "SELECT writer FROM receipts ORDER BY 1") == [(2,), (64,)]
