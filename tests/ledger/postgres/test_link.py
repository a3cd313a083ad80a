"""What goes wrong between a process and its database."""

import asyncio
import socket

import pytest

import handoffs as hf
from handoffs.ledger.postgres import link, news
from handoffs.ledger.store import Cell, Put, RunRow, Write
from handoffs.runtime import host
from tests.ledger.postgres.proxy import MARK
from tests.services.postgres import Postgres
from tests.support import query, until

CLAIM = Write("r", records=[("r", "a", MARK)], puts=[Put(Cell("s", "k", b"1"), expect=0)])


async def bodies(store):
    return [body for _, body in await store.records("r")]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(link, "PATIENCE_S", 0.3)
    monkeypatch.setattr(link, "ANSWER_S", 0.5)


@pytest.mark.parametrize(
    "fault", ["drop_before", "drop_midway", "drop_while_it_works", "drop_the_answer"]
)
async def test_a_commit_that_is_cut_anywhere_lands_once_with_its_first_verdicts(
    connect, proxy, fault
):
    store = await connect(proxy.url)
    proxy.fault = getattr(proxy, fault)
    assert await store.commit([CLAIM, CLAIM, Write("r", fence=1)]) == ["ok", "conflict", "fenced"]
    assert (proxy.spoiled.is_set(), await bodies(store)) == (True, [MARK])


@pytest.mark.parametrize("later", [[], [b"later"]])
async def test_a_first_try_that_arrives_after_its_repeat_does_nothing(connect, proxy, later):
    store = await connect(proxy.url)
    proxy.fault = proxy.deliver_late
    for body in (MARK, *later):
        await store.commit([Write(records=[("r", "a", body)])])
    await proxy.release()
    assert await bodies(store) == [MARK, *later]


async def test_a_write_that_was_turned_down_does_not_land_when_its_first_try_arrives(
    connect, proxy
):
    store, other = await connect(proxy.url), await connect()
    await other.commit([Write(puts=CLAIM.puts)])
    proxy.fault = proxy.deliver_late
    assert await store.commit([CLAIM]) == ["conflict"]
    await other.commit([Write(puts=[Put(Cell("s", "k", b""))])])
    await proxy.release()
    assert await bodies(store) == []


async def test_a_commit_that_was_given_up_never_lands(connect, proxy, request):
    store, other = await connect(proxy.url), await connect()
    await store.commit([])
    request.getfixturevalue("impatient")
    proxy.fault, proxy.is_refusing = proxy.deliver_late, True
    with pytest.raises(hf.LedgerError, match="cannot be reached"):
        await store.commit([CLAIM])
    if proxy.spoiled.is_set():  # on a slow machine, it may have given up before sending
        await proxy.release()
    assert await bodies(other) == []


@pytest.mark.parametrize("fault", ["stall_midway", "stall_before_the_end"])
async def test_a_process_that_stalls_in_a_commit_holds_nobody_up(
    connect, proxy, fault, monkeypatch
):
    monkeypatch.setattr(link, "ANSWER_S", 600)
    stalled, other = await connect(proxy.url), await connect()
    proxy.fault = getattr(proxy, fault)
    waiting = asyncio.create_task(stalled.commit([CLAIM]))
    await proxy.spoiled.wait()
    if fault == "stall_before_the_end":
        await until(lambda: bodies(other))
    assert await other.commit([Write("r", records=[("r", "a", b"other")], erase=True)]) == ["ok"]
    assert not waiting.done()
    waiting.cancel()


async def test_a_connection_that_has_gone_silent_is_replaced(connect, proxy, monkeypatch):
    store = await connect(proxy.url)
    monkeypatch.setattr(link, "ANSWER_S", 0.3)
    proxy.go_silent()
    assert await store.commit([CLAIM]) == ["ok"]
    proxy.go_silent()
    assert await bodies(store) == [MARK]


async def test_news_is_heard_again_after_its_connection_went_silent(connect, proxy, monkeypatch):
    monkeypatch.setattr(news, "ANSWER_S", 0.3)
    store, other = await connect(proxy.url), await connect()
    seen = await store.changed(0, 30)  # the first mark comes once it listens
    proxy.go_silent()
    await other.commit([Write("r", row=RunRow("r", "flow", "ready", 1, 1, None, 0, 0))])
    assert await store.changed(seen, 30) != seen


async def test_a_silent_host_is_passed_over_for_the_next(connect, ledger, monkeypatch):
    await connect()
    monkeypatch.setattr(link, "ANSWER_S", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = await connect(ledger.replace("@", f"@127.0.0.1:{silent.getsockname()[1]},"))
        assert await store.commit([CLAIM]) == ["ok"]


async def test_a_run_goes_on_through_a_crash_of_the_database_and_writes_once(postgres):
    written, restarts = [], []

    @hf.effect(key=lambda n: n)
    async def write(n: int) -> None:
        written.append(n)
        if n == 20:
            restarts.append(asyncio.create_task(asyncio.to_thread(postgres.restart, crash=True)))
            await until(lambda: postgres.process.poll() is not None or restarts[0].done())

    @hf.flow
    async def flow():
        return {each.status for each in await hf.fan_out(write, range(40))}

    try:
        assert ((await hf.run(flow)).value, sorted(written)) == ({"completed"}, list(range(40)))
    finally:
        await restarts[0]


async def test_a_standby_is_refused_until_it_is_promoted_and_then_the_run_goes_on_there():
    written = []

    @hf.effect(key=lambda n: n)
    async def write(n: int) -> None:
        written.append(n)
        if n == 10:
            primary.stop(crash=True)
            query(standby.url(), "SELECT pg_promote(wait => false)")

    @hf.flow
    async def flow():
        return {each.status for each in await hf.fan_out(write, range(20))}

    synchronous = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"
    with Postgres() as primary, primary.standby() as standby:
        query(primary.url(), "ALTER SYSTEM SET synchronous_standby_names = '*'")
        query(primary.url(), "SELECT pg_reload_conf()")
        await until(lambda: query(primary.url(), synchronous))
        with pytest.raises(hf.LedgerError, match="Give the address of the primary"):
            await hf.run(flow, ledger=standby.url())
        both = primary.url().replace("@", f"@127.0.0.1:{standby.port},")
        for _ in ("through the failover", "again, with the keys that were claimed before it"):
            assert (await hf.run(flow, ledger=both)).value == {"completed"}
    assert sorted(written) == list(range(20))


async def test_an_outage_that_outlasts_patience_sends_no_effect_and_the_run_resumes(
    proxy, monkeypatch
):
    written = []

    @hf.effect
    async def write(text: str) -> None:
        written.append(text)

    @hf.flow
    async def flow():
        if not proxy.spoiled.is_set():
            proxy.fault = cut_off
        await write(MARK.decode())

    async def cut_off(request, client, server):
        monkeypatch.setattr(link, "PATIENCE_S", 0.1)
        monkeypatch.setattr(link, "ANSWER_S", 0.1)
        proxy.is_refusing = True
        proxy.go_silent()

    monkeypatch.setattr(link, "ANSWER_S", 1)
    with pytest.raises(hf.LedgerError, match="cannot be reached"):
        await hf.run(flow, id="r", ledger=proxy.url)
    assert written == []
    monkeypatch.setattr(link, "ANSWER_S", 30)
    assert ((await hf.run(flow, id="r")).status, len(written)) == ("completed", 1)


async def test_a_database_that_has_forgotten_commits_takes_no_more(connect, ledger):
    store = await connect()
    for _ in range(2):
        await store.commit([Write()])
    query(ledger, "UPDATE receipts SET number = 1")  # as on a standby that was one commit behind
    with pytest.raises(hf.LedgerError, match="lost commits"):
        await store.commit([CLAIM])
    assert await bodies(store) == []


async def test_an_answer_wakes_a_runtime_that_is_not_polling(ledger, monkeypatch):
    monkeypatch.setattr(host, "POLL_S", 3600)

    @hf.flow
    async def flow():
        return await hf.ask("Which?")

    async with hf.Runtime(lease=86400) as runner, hf.Runtime(lease=86400) as person:
        await runner.outcome(await runner.start(flow, id="r"))
        listeners = "SELECT FROM pg_stat_activity WHERE query LIKE 'LISTEN%' OR query = 'SELECT'"
        await until(lambda: len(query(ledger, listeners)) >= 2)
        await person.answer((await person.inbox())[0].id, "this")
        assert (await asyncio.wait_for(person.outcome("r"), 30)).value == "this"
