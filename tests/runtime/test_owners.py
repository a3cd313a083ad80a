"""Leases and fencing, with real processes and real signals."""

import asyncio
import contextlib
import json
import signal
import sqlite3

import handoffs as hf
from tests.support import forever, query, records, until

# It reads 20 inputs. A process given a number stops at each input from there on, until `go` exists.
READER = """
    import asyncio, json, os, sys
    import handoffs as hf

    name, stall_from, lease = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])

    @hf.source
    async def read(n):
        with open(name, "a") as log:
            print(n, file=log)
        while n >= stall_from and not os.path.exists("go"):
            await asyncio.sleep(0.01)
        return [name, hf.current().fence]

    @hf.flow
    async def survey():
        return [each.value for each in await hf.fan_out(read, range(20), limit=4)]

    async def main():
        async with hf.Runtime(lease=lease) as runtime:
            await runtime.start(survey, id="r")
            open(name + ".started", "w").close()
            print(json.dumps((await runtime.outcome("r")).value))

    asyncio.run(main())
"""


async def pause_between_commits(process, ledger):
    while True:  # a process that is paused inside a commit holds the file's lock
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(0.05)
        if can_be_written(ledger):
            break
        process.send_signal(signal.SIGCONT)


def can_be_written(ledger):
    with contextlib.closing(sqlite3.connect(ledger, timeout=0)) as db:
        with contextlib.suppress(sqlite3.OperationalError):
            db.execute("BEGIN IMMEDIATE")
        return db.in_transaction


async def stalled_halfway(programs, lease):
    process = programs.start(READER, "first", 10, lease)
    await until(lambda: len(programs.lines("first")) == 14)
    return process


async def test_after_kill_9_a_fan_out_resumes_at_once_and_repeats_no_finished_read(programs):
    (await stalled_halfway(programs, lease=3600)).send_signal(signal.SIGKILL)
    result = json.loads(programs.run(READER, "second", 99, 3600))
    assert result == [["first", 1]] * 10 + [["second", 2]] * 10
    assert programs.lines("second") == [str(n) for n in range(10, 20)]


async def test_an_owner_paused_past_its_lease_is_fenced(programs, ledger):
    first = await stalled_halfway(programs, lease=0.6)
    await pause_between_commits(first, ledger)
    result = programs.run(READER, "second", 99, 30)
    ended = records(ledger, "ended")
    (programs.folder / "go").touch()
    first.send_signal(signal.SIGCONT)
    assert programs.output(first) == result
    assert json.loads(result)[10:] == [["second", 2]] * 10
    assert (records(ledger, "ended"), len(programs.lines("first"))) == (ended, 14)


async def test_a_second_process_waits_for_a_live_owner_and_gets_its_outcome(programs):
    first = await stalled_halfway(programs, lease=30)
    second = programs.start(READER, "second", 99, 30)
    await until((programs.folder / "second.started").exists)
    (programs.folder / "go").touch()
    assert programs.output(first) == programs.output(second)
    assert programs.lines("second") == []


def test_processes_that_start_one_run_together_do_each_read_once(programs):
    names = ["a", "b", "c"]
    racers = [programs.start(READER, name, 99, 30) for name in names]
    assert len({programs.output(racer) for racer in racers}) == 1
    assert sorted(int(n) for name in names for n in programs.lines(name)) == list(range(20))


async def test_an_open_runtime_continues_a_run_that_another_left(ledger):
    executions = []

    @hf.flow
    async def flow(n: int):
        executions.append(hf.current().fence)
        return n if len(executions) > 1 else await forever()

    async with hf.Runtime() as first:
        await first.start(flow, 5, id="r")
        await until(lambda: executions)
    assert query(ledger, "SELECT status, owner FROM runs") == [("ready", None)]
    async with hf.Runtime(flows=[flow]) as second:
        assert (await second.outcome("r")).value == 5
    assert executions[0] < executions[1]


async def test_concurrent_calls_with_one_id_share_one_execution():
    executions = []

    @hf.flow
    async def flow():
        executions.append(await hf.now())
        return len(executions)

    outcomes = await asyncio.gather(*(hf.run(flow, id="r") for _ in range(5)))
    assert [each.value for each in outcomes] == [1] * 5
