"""Only a process that is paused, dead or cut off loses its lease; not one that is busy."""

import os
import threading

import pytest

import handoffs as hf
from handoffs.runtime.heartbeat import Heartbeat
from tests.runtime.test_owners import pause_between_commits
from tests.support import until

LEASE_S = 0.6
# The first process blocks until the second has been kept out for several leases.
MIGRATE = f"""
    import asyncio, ctypes, os, socket, sys, time
    name, machine, way = sys.argv[1:]
    socket.gethostname = lambda: machine
    import handoffs as hf

    def note(what):
        with open("log", "a") as log:
            print(what, file=log)

    @hf.source(gate=hf.Gate("db", capacity=1, grace=0, max_wait={4 * LEASE_S}))
    async def migrate() -> int:
        note(name)
        if name == "first" and way == "holds the GIL":
            libc = ctypes.PyDLL(None)
            libc.read(libc.open(b"go", os.O_RDONLY), ctypes.create_string_buffer(1), 1)
        while name == "first" and not os.path.exists("go"):
            time.sleep(0.01)
        return hf.current().fence

    async def main():
        async with hf.Runtime(flows=[migrate], lease={LEASE_S}) as runtime:
            outcome = await runtime.outcome(await runtime.start(migrate, id=name))
            print(getattr(outcome, "value", outcome.reason.code))

    asyncio.run(main())
"""


@pytest.mark.parametrize("ledger", ["sqlite", "postgres"], indirect=True)
async def test_a_blocked_event_loop_keeps_its_run_and_its_slot(programs):
    first = programs.start(MIGRATE, "first", "here", "sleeps")
    await until(lambda: programs.lines("log"))
    assert programs.run(MIGRATE, "second", "another machine", "") == "gate_refused"
    (programs.folder / "go").touch()
    assert (programs.output(first), programs.lines("log")) == ("1", ["first"])


async def test_a_call_that_holds_the_gil_keeps_them_against_its_own_machine(programs):
    os.mkfifo(programs.folder / "go")
    first = programs.start(MIGRATE, "first", "here", "holds the GIL")
    await until(lambda: programs.lines("log"))
    assert programs.run(MIGRATE, "second", "here", "") == "gate_refused"
    (programs.folder / "go").write_text("!")
    assert (programs.output(first), programs.lines("log")) == ("1", ["first"])


async def test_a_process_that_is_paused_while_blocked_loses_them(programs, ledger):
    first = programs.start(MIGRATE, "first", "here", "sleeps")
    await until(lambda: programs.lines("log"))
    await pause_between_commits(first, ledger)
    assert programs.run(MIGRATE, "second", "here", "") == "1"


def heartbeats():
    return {each for each in threading.enumerate() if each.name == "handoffs-lease"}


async def test_the_thread_runs_only_while_there_is_work():
    before = heartbeats()

    @hf.flow
    async def count():
        return len(heartbeats() - before)

    async with hf.Runtime(lease=LEASE_S) as runtime:
        assert heartbeats() <= before
        for _ in range(2):
            assert (await runtime.outcome(await runtime.start(count))).value == 1
            await until(lambda: heartbeats() <= before)
    assert (await hf.run(count)).value == 1
    await until(lambda: heartbeats() <= before)


async def test_after_a_failed_renewal_another_thread_tries_so_that_the_lease_can_end():
    threads = []

    async def renew():
        threads.append(threading.current_thread())
        if len(threads) == 1:
            raise hf.LedgerError("It cannot be reached.")

    heartbeat = Heartbeat(0.02, lambda: True, renew)
    named = heartbeat.start()
    await until(lambda: len(threads) > 2 and not threads[0].is_alive())
    heartbeat.stop()
    assert threads[0].native_id == named
    assert threads[1] is threads[2]
