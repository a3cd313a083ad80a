"""Processes that look like different machines, with clocks that are hours apart."""

import itertools
import signal
import subprocess
import sys

import handoffs as hf
from handoffs.adapters.command import Command
from tests.support import on_disk, until

MACHINE = """
    import asyncio, os, socket, sys, time
    name, wrong_by_s, flow = sys.argv[1], float(sys.argv[2]), sys.argv[3]
    socket.gethostname = lambda: name
    time.time = lambda real=time.time: real() + wrong_by_s
    import handoffs as hf

    def note(file, *words):
        with open(file, "a") as out:
            out.write(" ".join(map(str, words)) + "\\n")

    async def until_file(file):
        while not os.path.exists(file):
            await asyncio.sleep(0.01)

    @hf.effect(key=lambda n: n, gate=hf.Gate("bank", capacity=2, rate=100))
    async def pay(n: int) -> None:
        note("bank", "in", n, time.monotonic())
        await asyncio.sleep(0.03)
        note("bank", "out", n, time.monotonic())

    @hf.flow
    async def pay_all():
        note("ready", name)
        await until_file("go")
        orders = sorted(range(30), key=lambda n: hash((name, n)))
        assert {each.status for each in await hf.fan_out(pay, orders)} == {"completed"}

    @hf.effect(approval=True, approval_ttl=600)
    async def refund() -> None:
        note("refunds", name)

    @hf.worker
    async def work(n: int) -> None:
        note("work", name, n)
        if n == 1 and name == "first":
            await until_file("go")

    @hf.flow(budget=hf.Budget(handoffs=3))
    async def long_job():
        return [(await hf.handoff(work, n)).status for n in range(4)]

    async def main():
        async with hf.Runtime(lease=float(os.environ.get("LEASE_S", 30))) as runtime:
            id = await runtime.start(globals()[flow], id=name if flow == "pay_all" else "r")
            note("started", name)
            outcome = await runtime.outcome(id)
            print(outcome.status, *getattr(outcome, "value", None) or ())

    asyncio.run(main())
"""
HOUR_S = 3600


async def test_keys_and_a_gate_with_a_rate_hold_for_all(programs):
    """By their own clocks, a start by the one that is ahead would keep the others out for hours."""
    skews = {"behind": -HOUR_S, "right": 0, "ahead": HOUR_S}
    machines = [programs.start(MACHINE, *each, "pay_all") for each in skews.items()]
    await until(lambda: len(programs.lines("ready")) == 3)
    (programs.folder / "go").touch()
    assert [programs.output(each) for each in machines] == ["completed"] * 3
    events = [line.split() for line in programs.lines("bank")]
    assert sorted(int(n) for way, n, _ in events if way == "in") == list(range(30))
    assert max(itertools.accumulate(1 if way == "in" else -1 for way, *_ in events)) <= 2


async def test_a_clock_that_is_ahead_takes_no_run_from_its_owner(programs):
    first = programs.start(MACHINE, "first", -HOUR_S, "long_job")
    await until(lambda: "first 1" in programs.lines("work"))
    second = programs.start(MACHINE, "second", HOUR_S, "long_job")
    await until(lambda: "second" in programs.lines("started"))
    (programs.folder / "go").touch()
    assert programs.output(first) == programs.output(second)
    assert programs.lines("work") == ["first 0", "first 1", "first 2"]


async def test_a_paused_owner_loses_its_run_to_a_clock_that_is_behind_and_the_budget_holds(
    programs, monkeypatch
):
    monkeypatch.setenv("LEASE_S", "1")
    first = programs.start(MACHINE, "first", HOUR_S, "long_job")
    await until(lambda: "first 1" in programs.lines("work"))
    first.send_signal(signal.SIGSTOP)
    outcome = programs.run(MACHINE, "second", -HOUR_S, "long_job")
    first.send_signal(signal.SIGCONT)
    assert programs.output(first) == outcome == "completed completed completed completed failed"
    assert programs.lines("work") == ["first 0", "first 1", "second 1", "second 2"]


async def test_an_approval_is_in_time_on_any_clock_and_is_used_once(programs):
    assert programs.run(MACHINE, "asks", -HOUR_S, "refund") == "input_required"
    async with hf.Runtime() as person:
        await person.approve((await person.inbox())[0].id)
    machines = [programs.start(MACHINE, name, HOUR_S, "refund") for name in "ab"]
    assert [programs.output(each) for each in machines] == ["completed"] * 2
    assert len(programs.lines("refunds")) == 1


def test_the_command_line_takes_a_url_and_never_shows_its_password(
    ledger, postgres, tmp_path, monkeypatch
):
    monkeypatch.delenv("HANDOFFS_LEDGER")
    (folder := tmp_path / "began here").mkdir()
    (folder / "flow.py").write_text(
        "import handoffs as hf\n@hf.flow\nasync def flow():\n    return await hf.ask('Which?')"
    )

    def command(*words, cwd=tmp_path):
        words = [sys.executable, "-m", "handoffs", *words, "--ledger", ledger]
        done = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
        assert postgres.password not in done.stdout + done.stderr
        return done.stdout + done.stderr

    asked = command("run", "flow.py", "--id", "r", cwd=folder)
    assert f"--ledger {ledger.replace(f':{postgres.password}', '')}" in asked
    command("answer", asked.partition("handoffs answer ")[2].split()[0], "that one")
    assert "that one" in command("runner", "--once", "--json")  # by a runner in that folder
    assert "has no run" in command("resume", "none")
    assert postgres.password.encode() not in on_disk(ledger)


async def test_a_command_that_prints_its_environment_records_no_password(ledger, postgres):
    outcome = await hf.run(Command("env", ["printenv", "HANDOFFS_LEDGER"], read_only=True))
    assert outcome.status == "completed"
    assert postgres.password not in f"{outcome.value} {on_disk(ledger)}"
