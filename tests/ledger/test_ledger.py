"""What reaches the disk, when, and in how many commits."""

import asyncio

import pytest

import handoffs as hf
from handoffs.ledger.sqlite import SqliteStore
from tests.support import across_a_park, endings, query


@hf.worker
async def echo(value):
    return value


@pytest.fixture
def commits(monkeypatch):
    seen, commit = [], SqliteStore.commit

    def counted(store, writes):
        seen.append(writes)
        return commit(store, writes)

    monkeypatch.setattr(SqliteStore, "commit", counted)
    return seen


@hf.flow
async def chain(length):
    for n in range(length):
        await echo(n)


async def test_an_outcome_is_on_disk_before_its_caller_sees_it(ledger):
    @hf.flow
    async def flow():
        await echo(1)
        return endings(ledger)

    assert (await hf.run(flow)).value == {"echo": "completed"}


async def test_a_handoff_costs_one_commit(commits):
    await hf.run(chain, 200)
    assert 200 <= len(commits) <= 215


async def test_a_fan_out_shares_commits(commits):
    @hf.flow
    async def flow():
        return len(await hf.fan_out(echo, range(500), limit=100))

    assert ((await hf.run(flow)).value, len(commits) < 50) == (500, True)


async def test_concurrent_runs_share_commits(commits):
    outcomes = await asyncio.gather(*(hf.run(chain, 5) for _ in range(100)))
    assert ({each.status for each in outcomes}, len(commits) < 60) == ({"completed"}, True)


async def test_a_large_value_is_stored_once_and_replays(ledger):
    page = "line of a log\n" * 10_000

    @hf.source
    async def read(n):
        return page

    @hf.flow
    async def flow():
        pages = [await read(n) for n in range(20)]
        await hf.ask("Go on?")
        return pages == [page] * 20

    assert (await across_a_park(flow)).value is True
    assert query(ledger, "SELECT count(*) FROM blobs") == [(1,)]
    assert query(ledger, "SELECT sum(length(body)) < ? FROM records", len(page)) == [(1,)]


async def test_a_damaged_record_is_named_and_other_runs_go_on(ledger):
    for id in ("hurt", "fine"):
        await hf.run(echo, 1, id=id)
    query(ledger, "UPDATE records SET body = CAST('{oops' AS BLOB) WHERE run = 'hurt'")
    with pytest.raises(hf.LedgerError, match="damaged record in run 'hurt'"):
        await hf.run(echo, 1, id="hurt")
    assert (await hf.run(echo, 1, id="fine")).value == 1


async def test_a_run_whose_first_record_is_gone_is_reported_as_damaged(ledger):
    await hf.run(chain, 2, id="hurt")
    query(ledger, "DELETE FROM records WHERE kind = 'opened'")
    with pytest.raises(hf.LedgerError, match="damaged"):
        await hf.run(chain, 2, id="hurt")
