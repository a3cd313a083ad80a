"""What every store must do. A new store adds its opener to `STORES`."""

import asyncio

import pytest

from handoffs.ledger.sqlite import SqliteStore
from handoffs.ledger.store import Cell, Put, RunRow, Write

STORES = {"sqlite": lambda folder: SqliteStore.open(folder / "store.db")}


@pytest.fixture(params=STORES)
async def connect(request, tmp_path):
    opened = []

    async def connect():
        opened.append(await STORES[request.param](tmp_path))
        return opened[-1]

    yield connect
    for store in opened:
        await store.close()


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
