import asyncio
import contextlib
import os
import random
import signal
import time

import pytest

import handoffs as hf
from handoffs.ledger import sqlite
from handoffs.ledger.sqlite import SqliteStore
from handoffs.ledger.store import Cell, Put, Write
from handoffs.runtime import pruning
from tests.runtime.effects.world import Bank, Lost, by_order, decide, paying, verdict
from tests.support import answer_all, query

PRUNED = "has been pruned"


async def prune(cutoff=None, **settings):
    async with hf.Runtime() as runtime:
        done = pruning.Pruning(runtime.host.ledger, cutoff or time.time() + 1, **settings)
        await done.go()
        await runtime.host.ledger.store.scrub()
    return dict(done.pruned), dict(done.spared)


ON_BOTH = pytest.mark.parametrize("ledger", ["sqlite", "postgres"], indirect=True)


def keyed(*faults, **settings):
    return Bank(*faults, key=by_order, **settings)


def on_disk(ledger):
    """Read in another process, since closing a database's file drops this one's locks on it."""
    with os.popen(f"cat {ledger}*") as files:
        return files.buffer.read()


@hf.flow
async def echo(text: str):
    return text


async def test_a_pruned_run_says_so_and_its_id_cannot_write_again(ledger):
    checkout = paying(bank := Bank())
    await hf.run(checkout, id="r")
    assert await prune() == ({"completed": 1}, {})
    async with hf.Runtime(flows=[checkout]) as runtime:
        calls = [runtime.resume, runtime.outcome, runtime.cancel, runtime.messages]
        for call in [*calls, lambda id: runtime.start(checkout, "other", id=id)]:
            with pytest.raises(hf.UsageError, match=f"'r' of checkout was completed .* {PRUNED}"):
                await call("r")
    assert bank.entered == 1
    assert query(ledger, "SELECT kind FROM records") == [("pruned",)]
    assert query(ledger, "SELECT * FROM cells") == []
    assert await prune() == ({}, {})


@ON_BOTH
async def test_a_key_stays_used_after_its_run_is_pruned(ledger):
    checkout = paying(bank := keyed())
    await hf.run(checkout, id="first")
    for _ in range(2):  # the second time, those who came after it have been pruned too
        await prune()
        same, other = await hf.run(checkout), await hf.run(checkout, amount=2)
        assert verdict(same) == ("failed", "result_lost")
        assert "was applied" in same.reason.message and PRUNED in same.reason.message
        assert verdict(other) == ("rejected", "conflict")
        assert "run first used the key a" in other.reason.message
    assert bank.entered == 1


async def test_a_keyed_write_with_no_result_is_still_reused():
    sent = []

    @hf.effect(key=by_order)
    async def notify(order: str) -> None:
        sent.append(order)

    await hf.run(notify, "a")
    await prune()
    again = await hf.run(notify, "a")
    assert (again.status, again.effects[0].reused, sent) == ("completed", True, ["a"])


async def test_a_key_that_was_free_stays_free():
    checkout = paying(bank := keyed(hf.NotApplied("declined")))
    assert verdict(await hf.run(checkout)) == ("failed", "not_applied")
    await prune()
    assert [(await hf.run(checkout)).value for _ in range(2)] == ["receipt 1"] * 2
    assert bank.paid == ["a"]


async def test_a_result_that_a_read_back_brings_back_is_pruned_with_the_run_that_asked(ledger):
    await hf.run(paying(bank := keyed()))
    await prune()
    bank.pay.read_back(lambda: "found later")
    assert (await hf.run(paying(bank))).value == "found later"
    await prune()
    assert (b"found later" in on_disk(ledger), bank.entered) == (False, 1)


async def test_young_runs_stay_and_a_dry_run_changes_nothing(ledger):
    await hf.run(echo, "old", id="old")
    cutoff = time.time()
    await hf.run(echo, "young", id="young")
    before = query(ledger, "SELECT * FROM records")
    assert await prune(cutoff, dry_run=True) == ({"completed": 1}, {})
    assert query(ledger, "SELECT * FROM records") == before
    assert await prune(cutoff) == ({"completed": 1}, {})
    assert (await hf.run(echo, "young", id="young")).value == "young"


@ON_BOTH
async def test_parked_unknown_and_running_runs_are_spared_and_go_on(ledger):
    doubtful, careful, release = Bank(Lost), Bank(approval=True), asyncio.Event()

    @hf.flow
    async def slow():
        await release.wait()
        return "done"

    await hf.run(paying(doubtful), id="unknown")
    await hf.run(paying(careful), id="parked")
    async with hf.Runtime() as runtime:
        await runtime.start(slow, id="running")
        assert await prune() == ({}, {"unsettled": 3})
        release.set()
        assert (await runtime.outcome("running")).value == "done"
    await decide("resolve", True, value="seen", kind="unknown")
    await decide("approve")
    assert (await hf.run(paying(doubtful), id="unknown")).value == "seen"
    assert (await hf.run(paying(careful), id="parked")).value == "receipt 1"
    assert (await prune(), doubtful.entered) == (({"completed": 3}, {}), 1)


async def test_a_run_is_spared_while_another_that_reused_its_result_can_go_on():
    bank = keyed()

    @hf.flow
    async def reusing():
        return await bank.pay("a"), await hf.ask("Go on?")

    await hf.run(paying(bank), id="first")
    await hf.run(reusing, id="second")
    assert await prune() == ({}, {"unsettled": 1, "needed": 1})
    await answer_all()
    assert (await hf.run(reusing, id="second")).value == ("receipt 1", "yes")
    assert await prune() == ({"completed": 2}, {})


@pytest.mark.parametrize("padding", ["", "x" * 5000], ids=["in a record", "in a blob"])
async def test_a_run_is_spared_while_another_that_holds_its_artifact_can_go_on(padding):
    @hf.flow
    async def drafting():
        return await hf.artifact("draft", "the text")

    @hf.flow
    async def reviewing(draft: hf.Artifact[str], padding: str):
        raise ConnectionError

    handle = (await hf.run(drafting, id='a "quoted" é')).value
    await hf.run(drafting, id="twin")
    cutoff = time.time()
    assert (await hf.run(reviewing, handle, padding)).status == "failed"
    assert await prune(cutoff) == ({"completed": 1}, {"needed": 1})
    async with hf.Runtime() as runtime:
        assert await runtime.open(handle) == "the text"
        assert await prune() == ({"completed": 1, "failed": 1}, {})
        with pytest.raises(hf.UsageError, match=PRUNED):
            await runtime.open(handle)


async def test_an_effect_outlives_the_pruned_inbox_item_of_a_run_that_waited_for_it():
    checkout = paying(bank := keyed(Lost))
    for id in ("sender", "waiter"):
        assert (await hf.run(checkout, id=id)).status == "unknown"
    async with hf.Runtime() as runtime:
        await runtime.resolve((await runtime.inbox())[0].id, False)
        await runtime.cancel("waiter")
    assert await prune() == ({"canceled": 1}, {"unsettled": 1})
    assert (await hf.run(checkout, id="sender")).status == "completed"
    assert bank.entered == 2


async def test_a_damaged_run_is_left_as_it_is_and_the_rest_are_pruned(ledger):
    for id in "ab":
        await hf.run(echo, id, id=id)
    query(ledger, "UPDATE records SET body = x'ff' WHERE run = 'a'")
    assert await prune() == ({"completed": 1}, {"damaged": 1})


async def test_what_was_pruned_is_gone_from_the_files_of_an_open_ledger(ledger):
    @hf.effect(key=by_order, approval=True)
    async def ship(order: str, address: str) -> str:
        return f"MARK parcel {order}"

    @hf.flow
    async def shipping(order: str):
        await ship(order, "MARK street " * 500)
        raise ValueError(await echo("shared " * 1000) and await hf.ask("MARK question?"))

    async with hf.Runtime():
        await hf.run(shipping, "MARK order", id="r")
        await decide("approve", by="MARK person")
        await hf.run(shipping, "MARK order", id="r")
        await answer_all("MARK answer")
        assert "MARK" in (await hf.run(shipping, "MARK order", id="r")).reason.message
        cutoff = time.time()
        await hf.run(echo, "shared " * 1000, id="young")
        assert b"MARK" in on_disk(ledger)
        assert await prune(cutoff) == ({"failed": 1}, {})
        assert b"MARK" not in on_disk(ledger)
    assert (await hf.run(echo, "shared " * 1000, id="young")).value == "shared " * 1000


async def test_no_copy_stays_of_a_row_that_moved_between_pages_before_it_was_erased(ledger):
    dice = random.Random(0)
    async with hf.Runtime() as runtime:
        for text in (b"MARK", b"MARK", b"MARK", b"bare"):
            keys = dice.sample(range(2000), 2000)
            cells = [Cell("space", str(key), text * dice.randrange(1, 200)) for key in keys]
            await runtime.host.ledger.commit(Write(puts=[Put(cell) for cell in cells]))
    await prune()
    assert b"MARK" not in on_disk(ledger)


async def test_a_ledger_that_is_pruned_grows_only_by_tombstones(ledger, monkeypatch):
    monkeypatch.setattr(sqlite, "QUICK_REWRITE_BYTES", 0)
    sizes = []
    for turn in range(4):
        async with hf.Runtime() as runtime:
            for n in range(25):
                await runtime.outcome(await runtime.start(echo, f"{turn} {n} " * 2000))
        await prune()
        sizes.append(ledger.stat().st_size)
    assert sizes[-1] - sizes[0] < 75 * 1000 < sizes[0] / 5


@contextlib.contextmanager
def just_before(method, condition, intrusion):
    """Let `intrusion` happen once, just before the first call of a store that meets `condition`."""
    real, happened = getattr(SqliteStore, method), []

    async def intruded(store, argument):
        if not happened and condition(argument):
            happened.append(True)
            await intrusion()
        return await real(store, argument)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SqliteStore, method, intruded)
        yield
    assert happened


def erases(writes):
    return any(write.erase for write in writes)


def failing_once(bank):
    failures = [ConnectionError()]

    @hf.flow
    async def checkout(order: str = "a"):
        receipt = await bank.pay(order)
        if failures:
            raise failures.pop()
        return receipt

    return checkout


async def test_a_resume_that_comes_first_keeps_its_run():
    checkout = failing_once(bank := Bank())
    await hf.run(checkout, id="r")
    with just_before("commit", erases, lambda: hf.run(checkout, id="r")):
        assert await prune() == ({}, {"changed": 1})
    assert ((await hf.run(checkout, id="r")).value, bank.entered) == ("receipt 1", 1)


@pytest.mark.parametrize(
    ("method", "condition"),
    [("blobs", bool), ("commit", lambda writes: any(write.row for write in writes))],
    ids=["while it reads", "as it takes the run"],
)
async def test_a_resume_that_comes_second_is_refused(method, condition):
    checkout = failing_once(bank := Bank())
    await hf.run(checkout, "a" * 5000, id="r")
    with just_before(method, condition, prune), pytest.raises(hf.UsageError, match=PRUNED):
        await hf.run(checkout, "a" * 5000, id="r")
    assert bank.entered == 1


async def test_a_keyed_call_that_comes_first_keeps_its_write():
    checkout = paying(bank := keyed(hf.NotApplied()))
    await hf.run(checkout)
    with just_before("commit", erases, lambda: hf.run(checkout)):
        assert await prune() == ({}, {"changed": 1})
    assert ((await hf.run(checkout)).value, bank.paid) == ("receipt 1", ["a"])


async def test_a_keyed_call_that_comes_second_writes_once():
    checkout = paying(bank := keyed(hf.NotApplied()))
    await hf.run(checkout, id="declined")

    def claims(writes):
        return any(put.cell.space == "key" for write in writes for put in write.puts)

    async def prune_the_holder():
        with pytest.MonkeyPatch.context() as patch:  # as if it had looked before this run began
            patch.setattr(pruning, "UNSETTLED", ())
            assert (await prune())[0] == {"failed": 1}

    with just_before("commit", claims, prune_the_holder):
        assert (await hf.run(checkout)).value == "receipt 1"
    assert ((await hf.run(checkout)).value, bank.paid) == ("receipt 1", ["a"])


@pytest.mark.parametrize(
    ("ledger", "seed"), [("sqlite", 0), ("sqlite", 1), ("postgres", 2)], indirect=["ledger"]
)
async def test_no_order_of_runs_and_prunes_writes_twice(ledger, seed):
    dice = random.Random(seed)
    faults = dice.choices([None, Lost, hf.NotApplied()], [3, 1, 2], k=100)
    checkout = paying(bank := keyed(*faults, read_back=True))

    async def caller():
        for _ in range(12):
            with contextlib.suppress(hf.UsageError):
                n = dice.randrange(20)
                await hf.run(checkout, str(n % 8), id=f"run {n}")

    pruned = 0
    callers = asyncio.gather(*(caller() for _ in range(3)))
    while not callers.done():
        pruned += sum((await prune())[0].values())
    await callers
    assert pruned and len(bank.paid) == len(set(bank.paid)) > 0


KILLED_PRUNE = """
    import os, signal, sys
    from handoffs.cli.app import main
    from handoffs.ledger.sqlite import SqliteStore
    from handoffs.runtime import pruning

    erase, erased, pruning._BATCH_ROWS = SqliteStore._erase, [], 15

    def erase_then_die(store, write):
        erase(store, write)
        erased.append(write)
        if len(erased) == 5:
            os.kill(os.getpid(), signal.SIGKILL)

    SqliteStore._erase = erase_then_die
    sys.argv[1:] = ["prune", "--older-than", "0s"]
    main()
"""


async def test_a_prune_that_is_killed_in_a_commit_leaves_each_run_whole_or_pruned(programs):
    checkout, seen = paying(bank := keyed()), []
    for order in "abcdefgh":
        await hf.run(checkout, order, id=order)
    assert programs.start(KILLED_PRUNE).wait() == -signal.SIGKILL
    for order in "abcdefgh":
        try:
            assert (await hf.run(checkout, order, id=order)).status == "completed"
            seen.append((await hf.run(checkout, order)).status)
        except hf.UsageError as error:
            assert PRUNED in str(error)
            seen.append((await hf.run(checkout, order)).reason.code)
    assert seen == ["completed"] * 5 + ["result_lost"] * 3
    assert (await prune(), bank.entered) == (({"completed": 10, "failed": 3}, {}), 8)
