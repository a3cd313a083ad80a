"""What every store must do. tests/conftest.py runs these on each."""

import asyncio
import random
import time

import pytest

from handoffs.core.errors import LedgerError
from handoffs.ledger.store import TABLES, Cell, Put, RunRow, Write


@pytest.fixture
async def store(connect):
    return await connect()


def row(id="r", status="running", version=1, fence=1):
    return RunRow(id, "flow", status, version, fence, "owner", 1.5, 2.5)


def create(id="r", status="running"):
    return Write(id, version=0, row=row(id, status))


def put(body, expect=None, key="k", open=False):
    return Put(Cell("space", key, body, "r", open), expect)


async def test_another_connection_sees_a_commit_and_has_the_same_key(store, connect):
    await store.commit([create()])
    other = await connect()
    assert (await other.run("r"), await other.run("none"), other.key) == (row(), None, store.key)


async def test_of_racing_connections_one_creates_a_run(connect):
    stores = [await connect() for _ in range(4)]
    verdicts = await asyncio.gather(*(store.commit([create()]) for store in stores))
    assert sorted(verdicts) == [["conflict"]] * 3 + [["ok"]]


async def test_each_write_of_a_commit_sees_those_before_it(store):
    take_over = Write("r", version=1, row=row(version=2, fence=2))
    writes = [create(), Write("r", fence=1), take_over, Write("r", fence=1), Write("r", fence=2)]
    assert await store.commit(writes) == ["ok", "ok", "ok", "fenced", "ok"]


@pytest.mark.parametrize(
    ("fence", "version", "expect", "verdict"),
    [(9, None, None, "fenced"), (1, 9, None, "conflict"), (1, 1, 9, "conflict")],
)
async def test_a_refused_write_leaves_nothing(store, fence, version, expect, verdict):
    puts = [put(b"x", key="other"), put(b"x", expect)]
    write = Write("r", fence, version, row(version=2), [("r", "a", b"1")], puts, {"hash": b"x"})
    assert await store.commit([create(), write]) == ["ok", verdict]
    assert (await store.run("r"), await store.records("r")) == (row(), [])
    assert (await store.cell("space", "other"), await store.blobs(["hash"])) == (None, {})


async def test_records_come_back_in_order_by_run_position_and_kind(store):
    added = [("r", "a", b"1"), ("other", "a", b"2"), ("r", "b", b"3"), ("r", "a", b"4")]
    await store.commit([Write(records=added)])
    found = await store.records("r")
    assert [body for _, body in found] == [b"1", b"3", b"4"]
    assert await store.records("r", after=found[0][0], kinds=["a"]) == found[2:]


async def test_runs_are_listed_newest_first(store):
    await store.commit([create("b"), create("c", "failed"), create("a")])
    assert [each.id for each in await store.runs()] == ["a", "c", "b"]
    assert [each.id for each in await store.runs(["running"])] == ["a", "b"]
    assert [each.id for each in await store.runs(limit=1)] == ["a"]


async def test_a_cell_changes_only_from_the_expected_version(store):
    puts = [put(b"1", 0), put(b"2", 0), put(b"3", 1), put(b"4", 1)]
    verdicts = await store.commit([Write(puts=[each]) for each in puts])
    assert verdicts == ["ok", "conflict", "ok", "conflict"]
    assert await store.cell("space", "k") == Cell("space", "k", b"3", "r", False, 2)
    await store.commit([Write(puts=[put(b"", 2)])])
    assert await store.cell("space", "k") is None


async def test_open_cells_are_listed_oldest_first(store):
    puts = [put(b"x", key=key, open=True) for key in "cab"] + [put(b"x", key="a")]
    await store.commit([Write(puts=puts)])
    assert [cell.key for cell in await store.open_cells("space")] == ["c", "b"]
    assert await store.open_cells("elsewhere") == []


async def test_many_blobs_can_be_stored_twice_and_read_at_once(store):
    blobs = {f"hash {n}": b"\x00%d" % n for n in range(40_000)}
    await store.commit([Write(blobs=blobs), Write(blobs={"hash 0": blobs["hash 0"]})])
    assert await store.blobs([*blobs, "absent"]) == blobs


async def ids(store, *args, **filters):
    return [each.id for each in await store.runs(*args, **filters)]


async def test_filters_combine_and_pages_do_not_shift_as_runs_arrive(store):
    rows = [
        RunRow(
            f"r{n}",
            ("even", "odd")[n % 2],
            ("completed", "failed", "ready")[n % 3],
            1,
            1,
            None,
            0,
            0,
        )
        for n in range(12)
    ]
    await store.commit([Write(each.id, row=each) for each in rows])
    assert await ids(store, flow="odd", limit=2) == ["r11", "r9"]
    assert await ids(store, ["completed"], flow="odd") == ["r9", "r3"]
    assert await ids(store, ["failed", "ready"], flow="even", before="r8") == ["r4", "r2"]
    assert await ids(store, ["failed", "ready"], 3, text="1") == ["r11", "r10", "r1"]
    await store.commit([create("new")])
    assert await ids(store, limit=2, before="r10") == ["r9", "r8"]
    assert await ids(store, before="r0") == await ids(store, before="none") == []
    assert await ids(store, flow="od") == []


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("ORDER", ["order_1"]),
        ("efun", ["order_1"]),
        ("100%", ["b"]),
        ("%", ["b"]),
        ("_", ["order_1"]),
        ("!", ["b"]),
        ("\\", ["b"]),
        ("é", ["b"]),
        ("' OR 1=1 --", []),
        ("1refund", []),
        ("order\x00", []),
        ("x" * 100_000, []),
    ],
    ids=lambda value: ascii(value)[:20],
)
async def test_a_search_is_for_plain_text_in_the_id_flow_or_note(store, text, found):
    rows = [
        RunRow("order_1", "Refund", "ready", 1, 1, None, 0, 0),
        RunRow("b", "flow", "failed", 1, 1, None, 0, 0, "C:\\café is 100% full!"),
    ]
    await store.commit([Write(each.id, row=each) for each in rows])
    assert await ids(store, text=text) == found


def erase(run, version=None):
    return Write(run, version=version, records=[(run, "pruned", b"0")], erase=True)


async def test_erasing_a_run_leaves_other_runs_and_the_blobs_that_they_use(store):
    other = Write("other", records=[("other", "a", b"1")], blobs={"shared": b"s"})
    own = Write("r", records=[("r", "a", b"2")], blobs={"shared": b"s", "own": b"o"})
    assert await store.commit([create(), other, own, erase("r", 9)]) == [*["ok"] * 3, "conflict"]
    ((read_to, _),) = await store.records("r")
    assert await store.commit([erase("r", 1)]) == ["ok"]
    await store.scrub()
    assert await store.records("r") == await store.records("r", after=read_to)
    assert [body for run in ("r", "other") for _, body in await store.records(run)] == [b"0", b"1"]
    assert await store.blobs(["shared", "own"]) == {"shared": b"s"}
    await store.commit([erase("other")])
    assert await store.scrub(shrink=True)
    assert await store.blobs(["shared"]) == {}


async def test_a_blob_that_one_run_stores_while_another_is_erased_stays(store, connect):
    other = await connect()
    for n in range(30):
        blobs = {f"hash {n}": b"x"}
        await store.commit([Write(f"old {n}", blobs=blobs)])
        racers = [store.commit([erase(f"old {n}")]), other.commit([Write("new", blobs=blobs)])]
        await asyncio.gather(*racers[:: 1 if n % 2 else -1])
        assert await store.blobs(blobs) == blobs


async def test_the_clock_is_the_processes_own_or_tells_unix_time(store):
    now = await store.now()
    assert now is None or abs(now - time.time()) < 600


@pytest.mark.parametrize("elsewhere", [True, False])
async def test_a_change_to_a_run_ends_every_wait_even_one_that_begins_later(
    store, connect, elsewhere
):
    writer = await connect() if elsewhere else store
    seen = await store.changed(None, 600)
    assert await store.changed(seen, 0.01) == seen
    early = asyncio.create_task(store.changed(seen, 600))
    await asyncio.sleep(0)
    await writer.commit([create()])
    assert seen not in await asyncio.wait_for(asyncio.gather(early, store.changed(seen, 600)), 30)


async def test_a_seal_stops_every_connections_writes_until_it_is_lifted(store, connect):
    other = await connect()
    await other.commit([create("before")])
    assert [await store.seal("has moved.", ""), await store.seal("is ours.", "")] == [True, False]
    with pytest.raises(LedgerError, match=r"has moved\.$"):
        await other.commit([create("after")])
    assert (await other.sealed(), await ids(other)) == ("has moved.", ["before"])
    assert await store.seal("", "has moved.")
    assert await other.commit([create("after")]) == ["ok"]


WHOLE = {
    "runs": [
        ("b", "flow", "running", 7, 3, "owner", 1.5, 2.5, ""),
        ("a", "flow", "failed", 2, 2, None, 1800000000.123456, 2.5, "é\x00"),
    ],
    "records": [(5, "b", "x", b"1"), (9, "a", "x", b"2"), (2**40, "b", "y", b"3")],
    "cells": [("space", "z", b"\x00", "b", True, 4), ("space", "k", b"2", "", True, 1)],
    "blobs": [("hash", b"\xff")],
    "uses": [("b", "hash")],
}


async def parts_of(tables):
    for table, rows in tables.items():
        for each in rows:
            yield table, [each]


async def dumped(parts):
    tables = {table: [] for table in TABLES}
    async for table, rows in parts:
        tables[table] += rows
    return tables


async def fill(store):
    await store.seal("is loading.", "")
    await store.load("is loading.", b"k" * 32, parts_of(WHOLE))
    await store.seal("", "is loading.")


async def test_a_loaded_ledger_is_what_was_dumped_and_goes_on_from_there(store, connect):
    await store.commit([create("gone"), Write("gone", None, None, None, [("gone", "a", b"1")])])
    await fill(store)
    assert repr(await dumped(store.dump())) == repr(WHOLE)
    assert store.key == (await connect()).key == b"k" * 32
    more = Write("b", 3, 7, records=[("b", "z", b"4")], puts=[put(b"3", 0, "new", open=True)])
    assert await store.commit([more, create("c"), Write("b", fence=2)]) == ["ok", "ok", "fenced"]
    assert [body for _, body in await store.records("b", after=5)] == [b"3", b"4"]
    assert [cell.key for cell in await store.open_cells("space")] == ["z", "k", "new"]
    assert await ids(store) == ["c", "a", "b"]
    await store.commit([erase("b")])
    assert await store.blobs(["hash"]) == {}


async def test_a_connection_from_before_a_load_cannot_write_with_the_old_key(store, connect):
    early = await connect()
    await fill(store)
    with pytest.raises(LedgerError, match="Start it again"):
        await early.commit([create()])


async def test_nothing_is_loaded_under_another_seal(store):
    await store.commit([create()])
    await store.seal("is someone else's.", "")
    with pytest.raises(LedgerError, match="someone else's"):
        await store.load("is loading.", b"k" * 32, parts_of(WHOLE))
    assert await ids(store) == ["r"]


async def test_a_dump_is_of_one_moment_while_writers_go_on(store, connect):
    await fill(store)
    parts = store.dump()
    assert await anext(parts) == ("runs", WHOLE["runs"])
    for writer in (store, await connect()):
        await writer.commit([erase("b"), Write(puts=[put(b"later")])])
    assert await dumped(parts) == WHOLE | {"runs": []}


@pytest.mark.parametrize(
    "text",
    ["a\x00b", "\x01\x02", "\\u0000", "'\"{},%$1", "é😀\u2028", " ", "NULL"],
    ids=ascii,
)
async def test_any_text_is_an_id_or_a_key_of_its_own(store, text):
    long_key = random.Random(1).randbytes(10_000).hex() + text
    cells = [Cell(text, key, b"x", text, True, 1) for key in (text, long_key, "a", "\x00")]
    odd = RunRow(text, text, text, 1, 1, text, 0.1, 1e22, text)
    write = Write(text, 0, 0, odd, [(text, text, b"1")], [Put(each, 0) for each in cells])
    assert await store.commit([create("a"), write, Write(text, 1, 1)]) == ["ok"] * 3
    assert [await store.run(text)] == await store.runs([text], flow=text) == [odd]
    assert [body for _, body in await store.records(text, kinds=[text])] == [b"1"]
    assert await store.open_cells(text) == [await store.cell(text, it.key) for it in cells] == cells
