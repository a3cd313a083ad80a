"""A write is not ruled out while a thread, task or process that its effect started still runs."""

import asyncio
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio.to_thread
import pytest

import handoffs as hf
from tests.runtime.effects.world import states
from tests.support import refusing

# It lands once the file `go` is there.
SHELL = "while [ ! -e go ]; do sleep 0.02; done; echo x >> landed"


def land():
    while not Path("go").exists():
        time.sleep(0.01)
    with Path("landed").open("a") as file:
        file.write("x\n")


def landed():
    return len(Path("landed").read_text().split()) if Path("landed").exists() else 0


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def land_later():
    await until(Path("go").exists)
    land()


def by_hand(work):
    return asyncio.sleep(60, work())


STARTS = {
    "to_thread": lambda: asyncio.to_thread(land),
    "anyio": lambda: anyio.to_thread.run_sync(land, abandon_on_cancel=True),
    "pool": lambda: asyncio.wrap_future(ThreadPoolExecutor().submit(land)),
    "thread": lambda: by_hand(threading.Thread(target=land).start),
    "task": lambda: asyncio.shield(land_later()),
    "subprocess": lambda: by_hand(lambda: subprocess.run(f"({SHELL}) &", shell=True, env={})),
    "system": lambda: by_hand(lambda: os.system(f"({SHELL}) &")),
    "fork": lambda: by_hand(multiprocessing.get_context("fork").Process(target=land).start),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    (tmp_path / "go").touch()


@pytest.mark.parametrize("start", STARTS)
async def test_work_that_outlives_its_effect_keeps_it_unknown(start):
    entered = []

    @hf.effect(settle=0.05, timeout=1)
    async def pay() -> None:
        entered.append(1)
        await asyncio.wait_for(STARTS[start](), 0.1)

    pay.read_back(landed_at_all := lambda: landed() or None)
    async with hf.Runtime() as runtime:
        outcome = await runtime.outcome(await runtime.start(pay, id="r"))
        assert (states(outcome), entered) == (["unknown"], [1])
        Path("go").touch()
        await until(landed_at_all)
        assert (states(await runtime.resume("r")), landed()) == (["confirmed"], 1)


async def test_once_that_work_has_ended_the_write_can_be_ruled_out():
    entered = []

    @hf.effect(settle=0.3)
    async def pay() -> None:
        entered.append(1)
        if len(entered) == 1:
            await asyncio.wait_for(asyncio.to_thread(time.sleep, 0.2), 0.01)

    pay.read_back(lambda: len(entered) > 1)
    assert (states(await hf.run(pay)), entered) == (["confirmed"], [1, 1])


PROGRAM = """
import os, subprocess, sys
from pathlib import Path
import handoffs as hf

@hf.effect(settle=0.05, timeout=float(sys.argv[3]))
def migrate() -> None:
    command = "echo x >> started; [ -e go ] || kill -9 $PPID; " + sys.argv[2]
    os.system(command) if sys.argv[1] == "system" else subprocess.run(command, shell=True)

migrate.read_back(lambda: Path("landed").exists())
print(hf.run_sync(migrate, id="r").status)
"""


def status_of(start, command, timeout_s):
    Path("program.py").write_text(PROGRAM)
    with Path("out").open("w") as out:
        arguments = [sys.executable, "program.py", start, command, str(timeout_s)]
        subprocess.run(arguments, stdout=out, timeout=60)
    return Path("out").read_text().strip()


@pytest.mark.parametrize("start", ["subprocess", "system"])
async def test_a_command_that_outlives_a_killed_process_is_not_run_again(start):
    def status():
        return status_of(start, SHELL, timeout_s=2)

    assert [status(), status()] == ["", "unknown"]
    Path("go").touch()
    await until(landed)
    assert (status(), Path("started").read_text(), landed()) == ("completed", "x\n", 1)


def test_such_a_command_gets_the_rest_of_its_time_before_a_person_is_asked():
    statuses = [status_of("subprocess", "sleep 3; echo x >> landed", 50) for _ in range(2)]

    assert (statuses, Path("started").read_text(), landed()) == (["", "completed"], "x\n", 1)


async def test_such_work_is_remembered_when_the_ledger_cannot_be_told_of_it(ledger):
    entered = []

    @hf.effect(settle=0.05, timeout=1)
    async def pay() -> None:
        entered.append(1)
        threading.Thread(target=land).start()
        raise ConnectionError

    pay.read_back(lambda: landed() or None)
    async with hf.Runtime() as runtime:
        with refusing(ledger, "still running"), pytest.raises(hf.LedgerError):
            await runtime.outcome(await runtime.start(pay, id="r"))
        assert (states(await runtime.resume("r", pay)), entered) == (["unknown"], [1])


async def test_the_inbox_says_that_a_sender_which_timed_out_is_still_running():
    pay = hf.effect(timeout=0.1)(land)
    async with hf.Runtime() as runtime:
        await runtime.outcome(await runtime.start(pay))
        [item] = await runtime.inbox()
        Path("go").touch()
    assert "Its sender is still running, so it may yet land" in item.text
