"""A ledger in trouble gives one clear message and loses nothing."""

import asyncio
import contextlib
import functools
import os
import sqlite3
import sys
import threading
from collections import Counter

import pytest

import handoffs as hf
from handoffs.ledger import checkpoints, sqlite
from handoffs.ledger.sqlite import SqliteStore
from handoffs.ledger.store import RunRow, Write
from tests.support import query


@hf.worker
async def one():
    return 1


@contextlib.contextmanager
def locked(ledger):
    with contextlib.closing(sqlite3.connect(ledger)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


async def test_its_files_are_private_and_fully_synced(ledger):
    umask = os.umask(0)
    try:
        async with hf.Runtime() as runtime:
            await runtime.outcome(await runtime.start(one))
            modes = [path.stat().st_mode & 0o777 for path in ledger.parent.iterdir()]
            pragmas = "SELECT * FROM pragma_journal_mode, pragma_synchronous"
            assert await runtime.host.ledger.store._select(pragmas) == [("wal", 2)]
    finally:
        os.umask(umask)
    assert (modes, ledger.parent.stat().st_mode & 0o777) == ([0o600] * 3, 0o700)


async def test_a_short_lock_is_waited_out_without_blocking_the_loop(ledger):
    await hf.run(one)
    with locked(ledger):
        running = asyncio.create_task(hf.run(one))
        await asyncio.sleep(0.1)
        assert not running.done()
    assert (await running).value == 1


async def test_a_lasting_lock_stops_the_run_and_it_can_be_continued(ledger, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_WAIT_S", 0.05)
    seen = []

    @hf.flow
    async def flow():
        if not seen:
            seen.append(locks.enter_context(locked(ledger)))
        seen.append(await one())

    with contextlib.ExitStack() as locks, pytest.raises(hf.LedgerError, match="locked"):
        await hf.run(flow, id="r")
    assert seen == [None]
    assert (await asyncio.wait_for(hf.run(flow, id="r"), 8)).status == "completed"


def foreign(ledger):
    ledger.unlink()
    query(ledger, "CREATE TABLE customers (name)")


def overwritten(ledger):
    with ledger.open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * (ledger.stat().st_size - 4096))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda ledger: ledger.write_text("some notes\n" * 100), "not a ledger"),
        (lambda ledger: os.truncate(ledger, 6000), "damaged"),
        (overwritten, "damaged"),
        (lambda ledger: query(ledger, "DELETE FROM settings"), "damaged"),
        (foreign, "another program's database"),
        (lambda ledger: query(ledger, "PRAGMA user_version = 999"), "Upgrade handoffs"),
    ],
)
async def test_a_file_that_cannot_be_used_is_left_as_it_is(ledger, spoil, message):
    await hf.run(one)
    spoil(ledger)
    before = ledger.read_bytes()
    with pytest.raises(hf.LedgerError, match=message):
        await hf.run(one)
    assert ledger.read_bytes() == before


async def test_a_path_that_cannot_be_created_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(hf.LedgerError, match=r"file/ledger\.db cannot be opened"):
        await hf.run(one, ledger=tmp_path / "file" / "ledger.db")


FILLER = """
    import resource, sys
    import handoffs as hf

    @hf.source
    async def read(n):
        reads.append(n)
        return str(n) * 20_000

    @hf.flow
    async def flow():
        return sum([len(await read(n)) for n in range(10, 40)])

    reads = []
    if sys.argv[1] == "full":
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))
    try:
        print(hf.run_sync(flow, id="r").value, reads[0])
    except hf.LedgerError as error:
        print(error, reads[-1])
"""


def test_a_full_disk_stops_the_run_and_only_the_unrecorded_read_is_repeated(programs):
    message, _, last = programs.run(FILLER, "full").rpartition(" ")
    assert ("full" in message, 10 < int(last) < 39) == (True, True)
    assert programs.run(FILLER, "roomy") == f"{30 * 40_000} {last}"


async def test_a_page_of_runs_takes_no_more_work_in_a_larger_ledger(tmp_path):
    pages = [
        {},
        {"before": "run 50"},
        {"flow": "common"},
        {"flow": "rare"},
        {"statuses": ["completed", "failed"]},
        {"statuses": ["failed", "ready"]},
        {"statuses": ["failed"], "flow": "common"},
        {"statuses": ["completed"], "flow": "rare"},
    ]
    work = Counter()  # in instructions of SQLite's virtual machine
    for size in (100, 5000):
        store = await SqliteStore.open(tmp_path / f"{size}.db")
        kinds = [("rare", "failed")] + [("common", "completed")] * size
        rows = [RunRow(f"run {n}", *kind, 1, 1, None, 0, 0) for n, kind in enumerate(kinds)]
        await store.commit([Write(row=row) for row in rows])
        for place, page in enumerate(pages):
            store._db.set_progress_handler(functools.partial(work.update, [(place, size)]), 1)
            await store.runs(limit=20, **page)
        await store.close()
    assert [page for n, page in enumerate(pages) if not 0 < work[n, 5000] < 2 * work[n, 100]] == []


LOOKS_IN = """
    import sqlite3, sys
    db = sqlite3.connect(sys.argv[1])
    print(*db.execute("SELECT count(*) FROM runs").fetchone())
    db.close()
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has such locks.")


@linux
async def test_a_tool_that_reads_the_ledgers_files_loses_no_later_commit(ledger, programs):
    async with hf.Runtime() as runtime:
        await hf.run(one)  # a second connection comes and goes
        for path in ledger.parent.iterdir():
            path.read_bytes()
        assert programs.run(LOOKS_IN, ledger) == "1"
        await runtime.outcome(await runtime.start(one))
        assert programs.run(LOOKS_IN, ledger) == "2"
    assert list(ledger.parent.iterdir()) == [ledger]


FORKS = """
    import asyncio, multiprocessing, sys
    from pathlib import Path
    from handoffs.ledger.sqlite import SqliteStore
    from handoffs.ledger.store import RunRow, Write

    fork, path = multiprocessing.get_context("fork"), Path(sys.argv[1])
    meeting = fork.Barrier(2)

    async def child():
        store = await SqliteStore.open(path)
        meeting.wait(), meeting.wait()
        await store.commit([Write(row=RunRow("r", "flow", "failed", 1, 1, None, 0, 0))])

    store = asyncio.run(SqliteStore.open(path))
    fork.Process(target=lambda: asyncio.run(child())).start()
    meeting.wait()
    asyncio.run(store.close())
    meeting.wait()
"""


@linux
def test_a_forked_child_loses_no_commit_when_its_parent_closes_the_ledger(ledger, programs):
    programs.run(FORKS, ledger)
    assert programs.run(LOOKS_IN, ledger) == "1"


async def test_the_log_stays_short_and_no_checkpoint_runs_beside_a_writer(tmp_path, monkeypatch):
    store, locked, one = await SqliteStore.open(path := tmp_path / "a.db"), [], checkpoints._one

    def try_to_write_meanwhile(db, pragma):
        with contextlib.closing(sqlite3.connect(path, timeout=0)) as writer:
            with pytest.raises(sqlite3.OperationalError, match="locked"):
                writer.execute("BEGIN IMMEDIATE")
            locked.append(pragma)
        return one(db, pragma)

    monkeypatch.setattr(checkpoints, "_one", try_to_write_meanwhile)
    monkeypatch.setattr(checkpoints, "LOOK_EVERY_S", 0)
    await asyncio.sleep(0.01)  # past the look that opening it took
    for _ in range(100):
        await store.commit([Write("r", records=[("r", "kind", b"x" * 100_000)])])
        assert (tmp_path / "a.db-wal").stat().st_size < 1.2 * checkpoints.LOG_BYTES
    assert len(locked) > 3 and len(await store.records("r")) == 100
    await store.close()


async def test_a_crowds_commit_leaves_the_loop_free_and_is_seen_only_once_it_is_on_disk(tmp_path):
    store, on_disk = await SqliteStore.open(tmp_path / "a.db"), threading.Event()
    finish = store._finish
    store._finish, store._sync_s = lambda: (on_disk.wait(30), finish()), 0.0
    crowd = [Write("r", records=[("r", "kind", b"%d" % number)]) for number in range(50)]
    work = [asyncio.create_task(store.commit(crowd)), asyncio.create_task(store.records("r"))]
    assert not (await asyncio.wait(work, timeout=0.05))[0]
    on_disk.set()
    verdicts, records = await asyncio.gather(*work)
    assert (verdicts, len(records)) == (["ok"] * 50, 50)
    await store.close()
