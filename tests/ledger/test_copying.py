import asyncio
import contextlib
import signal
import stat

import pytest

import handoffs as hf
from handoffs.ledger import copying
from handoffs.ledger.location import open_store
from handoffs.ledger.sqlite import SqliteStore
from tests.runtime.effects.world import Bank, Lost, by_order, decide, paying
from tests.support import until


@pytest.fixture(params=["sqlite", "postgres"])
def target(request, tmp_path):
    return (
        tmp_path / "new.db"
        if request.param == "sqlite"
        else request.getfixturevalue("postgres_url")
    )


@contextlib.asynccontextmanager
async def opened(place):
    store = await open_store(place)
    try:
        yield store
    finally:
        await store.close()


async def move(source, target):
    async with opened(source) as old, opened(target) as new:
        return await copying.move(old, new)


async def back_up(source, path):
    async with opened(source) as store:
        return await copying.back_up(store, path)


async def run_ids(place):
    async with hf.Runtime(place) as runtime:
        return [row.id for row in await runtime.runs()]


@hf.flow
async def echo(text: str):
    return text


async def test_finished_parked_and_unknown_runs_go_on_with_no_second_write(ledger, target):
    banks = {"finished": Bank(key=by_order), "parked": Bank(approval=True), "unknown": Bank(Lost)}
    for id, bank in banks.items():
        await hf.run(paying(bank), id * 1000, id=id)
    async with hf.Runtime() as runtime:
        rows, items = await runtime.runs(), await runtime.inbox()
    assert (await move(ledger, target))["runs"] == 3
    async with hf.Runtime(target) as runtime:
        assert (await runtime.runs(), await runtime.inbox()) == (rows, items)
        await runtime.approve(items[0].id)
        await runtime.resolve(items[1].id, True, value="receipt 1")
    for id, bank in banks.items():
        assert (await hf.run(paying(bank), id * 1000, id=id, ledger=target)).value == "receipt 1"
    again = await hf.run(paying(banks["finished"]), "finished" * 1000, ledger=target)
    assert again.effects[0].reused
    assert [bank.entered for bank in banks.values()] == [1, 1, 1]


SHOP = """
    import asyncio, os, pathlib, sys
    import handoffs as hf

    async def pause_at(place):
        if place == sys.argv[2]:
            pathlib.Path("paused").write_text(place)
            while not os.path.exists("go"):
                await asyncio.sleep(0.01)

    @hf.effect
    async def send(what: str) -> str:
        with open("sent", "a") as sent:
            print(what, file=sent)
        await pause_at(f"in {what}")
        return what

    @send.read_back
    def find(what: str):
        return what if what in pathlib.Path("sent").read_text() else None

    @hf.flow
    async def shop():
        await send("first")
        await pause_at("between")
        return await send("second")

    try:
        print(hf.run_sync(shop, id="r", ledger=sys.argv[1]).value)
    except hf.LedgerError as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("target", "place"), [("sqlite", "between"), ("postgres", "in first")], indirect=["target"]
)
async def test_a_running_run_stops_in_the_old_ledger_and_ends_in_the_new(
    ledger, target, programs, place
):
    old = programs.start(SHOP, ledger, place)
    await until(lambda: programs.lines("paused"))
    await move(ledger, target)
    (programs.folder / "go").touch()
    assert "has moved to" in programs.output(old)
    assert programs.lines("sent") == ["first"]
    assert programs.run(SHOP, target, "nowhere") == "second"
    assert programs.lines("sent") == ["first", "second"]


async def test_the_old_ledger_says_where_it_went_without_the_password(
    ledger, postgres, postgres_url
):
    await hf.run(echo, "a")
    await move(ledger, postgres_url)
    with pytest.raises(hf.LedgerError, match=f"has moved to postgresql://.*:{postgres.port}/"):
        await run_ids(ledger)
    assert postgres.password.encode() not in ledger.read_bytes()


async def test_a_ledger_in_use_is_no_target(ledger, target):
    await hf.run(echo, "a", id="ours")
    await hf.run(echo, "a", id="theirs", ledger=target)
    for place in (target, ledger):
        with pytest.raises(hf.UsageError, match="is in use"):
            await move(ledger, place)
    assert (await run_ids(ledger), await run_ids(target)) == (["ours"], ["theirs"])


async def test_a_ledger_moves_once(ledger, target, tmp_path):
    await hf.run(echo, "a", id="a")
    await move(ledger, target)
    await hf.run(echo, "b", id="b", ledger=target)
    assert await move(ledger, target) is None
    with pytest.raises(hf.LedgerError, match="has moved to"):
        await move(ledger, tmp_path / "third.db")
    with pytest.raises(hf.LedgerError, match="has moved to"):
        await move(target, ledger)
    assert (await run_ids(target), await run_ids(tmp_path / "third.db")) == (["b", "a"], [])


async def test_a_copy_that_does_not_verify_is_not_used_and_the_source_goes_on(ledger, tmp_path):
    load, target = SqliteStore.load, tmp_path / "new.db"

    async def forgetful(store, *arguments):
        await load(store, *arguments)
        await store._select("UPDATE runs SET fence = 0")

    await hf.run(echo, "a", id="a")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SqliteStore, "load", forgetful)
        with pytest.raises(hf.LedgerError, match=r"The runs in .* are not what was written"):
            await move(ledger, target)
        with pytest.raises(hf.LedgerError, match="are not what was written"):
            await back_up(ledger, tmp_path / "backup.db")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["ledger", "new.db"]
    with pytest.raises(hf.LedgerError, match="unfinished copy"):
        await run_ids(target)
    await hf.run(echo, "b", id="b")
    await move(ledger, target)
    assert await run_ids(target) == ["b", "a"]


async def test_an_interrupted_move_opens_the_source_again(ledger, tmp_path):
    await hf.run(echo, "a", id="a")
    async with opened(ledger) as old, opened(tmp_path / "new.db") as new:
        moving = asyncio.create_task(copying.move(old, new))
        while not await old.sealed():
            await asyncio.sleep(0)
        moving.cancel()
        await asyncio.wait([moving])
    assert await usable(ledger, tmp_path / "new.db") == [ledger]


class Halting:
    """A store whose process dies, or is paused, just before its nth change."""

    def __init__(self, store, countdown, halt):
        self._store, self._countdown, self._halt = store, countdown, halt

    def __getattr__(self, name):
        real = getattr(self._store, name)

        async def change(*arguments):
            if next(self._countdown, 0) == 0:
                await self._halt()
            return await real(*arguments)

        return change if name in ("seal", "load") else real


async def halted_move(source, target, changes, halt):
    countdown = iter(range(changes, 0, -1))
    async with opened(source) as old, opened(target) as new:
        await copying.move(Halting(old, countdown, halt), Halting(new, countdown, halt))


async def usable(*places):
    found = []
    for place in places:
        with contextlib.suppress(hf.LedgerError):
            found += [place] if await run_ids(place) else []
    return found


async def die():
    raise InterruptedError


@pytest.mark.parametrize(
    ("target", "changes"),
    [*(("sqlite", n) for n in range(5)), ("postgres", 3)],
    indirect=["target"],
)
async def test_a_move_that_dies_at_any_point_is_finished_by_the_next(ledger, target, changes):
    await hf.run(echo, "a", id="a")
    with pytest.raises(InterruptedError):
        await halted_move(ledger, target, changes, die)
    assert await usable(ledger, target) == ([ledger] if changes < 2 else [])
    await move(ledger, target)
    assert await usable(ledger, target) == [target]


@pytest.mark.parametrize("same_target", [True, False])
@pytest.mark.parametrize("changes", range(5))
async def test_of_two_moves_at_once_one_ledger_comes_out(ledger, tmp_path, changes, same_target):
    first, second = tmp_path / "first.db", tmp_path / ("first.db" if same_target else "second.db")
    overtaken = []

    async def overtake():
        if not overtaken:
            overtaken.append(True)
            with contextlib.suppress(hf.LedgerError):
                await move(ledger, second)
                await hf.run(echo, "b", id="b", ledger=second)

    await hf.run(echo, "a", id="a")
    with contextlib.suppress(hf.LedgerError, hf.UsageError):
        await halted_move(ledger, first, changes, overtake)
    (live,) = await usable(ledger, *{first, second})
    assert await run_ids(live) == (["b", "a"] if live == second else ["a"])


@pytest.mark.parametrize("ledger", ["sqlite", "postgres"], indirect=True)
async def test_a_backup_of_a_busy_ledger_is_private_and_of_one_moment(ledger, tmp_path):
    checkout, path = paying(bank := Bank(key=by_order)), tmp_path / "backup.db"

    async def shop(runtime):
        for order in range(10**6):
            await runtime.outcome(await runtime.start(checkout, f"{order:5000}", id=str(order)))

    async with hf.Runtime() as runtime:
        shopping = asyncio.create_task(shop(runtime))
        await until(lambda: len(bank.paid) > 5)
        count = (await back_up(ledger, path))["runs"]
        await until(lambda: len(bank.paid) > count)
        shopping.cancel()
    assert [each.name for each in tmp_path.glob("*backup*")] == ["backup.db"]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    entered = bank.entered
    for order in range(count - 1):
        for id in (str(order), None):
            outcome = await hf.run(checkout, f"{order:5000}", id=id, ledger=path)
            assert outcome.value == f"receipt {order + 1}"
    assert bank.entered == entered


async def test_a_restored_run_repeats_a_later_write_under_the_same_effect_id(ledger, tmp_path):
    checkout = paying(bank := Bank(approval=True))
    await hf.run(checkout, id="r")
    await decide("approve")
    await back_up(ledger, backup := tmp_path / "backup.db")
    for place in (ledger, backup):
        await hf.run(checkout, id="r", ledger=place)
    assert (len(bank.ids), len(set(bank.ids))) == (2, 1)


@pytest.mark.parametrize("name", ["backup.db", "backup.db-wal"])
async def test_a_backup_overwrites_nothing(ledger, tmp_path, name):
    (tmp_path / name).write_text("precious")
    with pytest.raises(hf.UsageError, match="is taken"):
        await back_up(ledger, tmp_path / "backup.db")
    assert (tmp_path / name).read_text() == "precious"


async def test_a_backup_yields_to_a_file_that_appears_meanwhile(ledger, tmp_path):
    async def appear(shrink=False):
        path.write_text("precious")

    path = tmp_path / "backup.db"
    with pytest.MonkeyPatch.context() as patch, pytest.raises(hf.UsageError, match="is taken"):
        patch.setattr(SqliteStore, "scrub", appear)
        await back_up(ledger, path)
    assert path.read_text() == "precious"


KILLED_BACKUP = """
    import os, signal, sys
    from handoffs.cli.app import main
    from handoffs.ledger import sqlite

    def rows_then_die(cursor, rows=sqlite._next_rows):
        return rows(cursor) or os.kill(os.getpid(), signal.SIGKILL)

    sqlite._next_rows, sys.argv[1:] = rows_then_die, ["backup", "backup.db"]
    main()
"""


async def test_a_killed_backup_leaves_nothing_that_passes_for_one(programs, tmp_path):
    await hf.run(echo, "a")
    assert programs.start(KILLED_BACKUP).wait() == -signal.SIGKILL
    (draft,) = tmp_path.rglob("backup.db")
    assert draft.parent.name.startswith("partial-backup-")
    with pytest.raises(hf.LedgerError, match="never finished"):
        await run_ids(draft)
