"""The faults. Each function makes `count` of one kind, and adds to its rig's findings."""

import functools
import itertools
import os
import random
import signal
import sqlite3
import time

import psutil

from benchmarks.crashes.rig import FORK, LEASE_S, PATIENCE_S, Rig
from benchmarks.crashes.shop import EFFECTS, READ_BACK, Trap, order, payment, reservation

RACERS = 8
_ACTIVE = ("running", "ready")
_MAX_KILLS_A_RUN = 6
_MAX_MISSES_A_FAULT = 50
_TAKEOVER_S = 1.5  # a process that is paused inside a transaction blocks the others until it wakes
_NOT_TAKEN = "not counted: the rival could not take the run"


def _begin(rig: Rig, flow, item: str, **settings):
    """Start a process, and return once it has opened the ledger."""
    reader, writer = FORK.Pipe(duplex=False)  # an Event has a lock, which a kill could leave held
    with reader, writer:
        process = rig.start(flow, item, ready=lambda: writer.send(None), **settings)
        reader.poll(PATIENCE_S)
    return process


def _usual_s(rig: Rig, flow) -> float:
    """How long a run takes here when it is left alone."""
    times = []
    for number in range(3):
        process, began = _begin(rig, flow, f"timed-{number}"), time.monotonic()
        rig.wait(process)
        times.append(time.monotonic() - began)
    return sorted(times)[1]


def _items(rig: Rig, count: int):
    for number in range(count * _MAX_MISSES_A_FAULT + 1):
        if rig.findings.faults >= count:
            return
        yield f"item-{number}"
    rig.findings.wrong.append(f"only {rig.findings.faults} of {count} faults hit a live run")


def kills(rig: Rig, count: int, seed: int = 0, flow=order) -> None:
    """kill -9 at random moments, also while a run recovers from the last one.

    A kill counts only if its victim had taken the run, and had not finished it.
    """
    chance, usual_s, findings = random.Random(seed), _usual_s(rig, flow), rig.findings
    for item in _items(rig, count):
        for _ in range(_MAX_KILLS_A_RUN):
            _, fence_before = rig.row(item)
            victim = _begin(rig, flow, item, resolves=True)
            victim.join(chance.uniform(0, usual_s))
            victim.kill()
            was_killed = rig.wait(victim, -signal.SIGKILL) == -signal.SIGKILL
            status, fence = rig.row(item)
            if was_killed and status in _ACTIVE and fence > fence_before:
                findings.faults += 1
                findings.seen[rig.moment(item)] += 1
            # The machine's load changes, so keep about one kill in five too late.
            usual_s *= 0.92 if status == "completed" else 1.02
            if status == "completed" or findings.faults == count:
                break
        if status != "completed":
            rig.wait(rig.start(flow, item, resolves=True))
        rig.judge(item, EFFECTS, [item])


def kills_before_the_write(rig: Rig, count: int) -> None:
    """kill -9 with `sent` on disk and nothing written. Only a read-back may free the next send."""
    findings = rig.findings
    for item, effect in zip(_items(rig, count), itertools.cycle(READ_BACK)):
        victim = rig.start(order, item, trap=Trap("before", effect, signal.SIGKILL))
        rig.wait(victim, -signal.SIGKILL)
        findings.faults += 1
        moment = rig.moment(item)
        rig.wait(rig.start(order, item))
        moves = [move["effect"] for move in rig.records(item, "moved")]
        states = [move["state"] for move in moves if move["name"] == effect]
        path = [state for state, _ in itertools.groupby(states) if state != "proposed"]
        findings.seen[f"{moment}: {' > '.join(path)}"] += 1
        rig.judge(item, EFFECTS, [item])


def pauses(rig: Rig, count: int, seed: int = 0) -> None:
    """SIGSTOP past the lease while a rival wants the run, then SIGCONT.

    Every other pause is at a random moment. The rest are at the worst ones, beside a write. A
    pause counts only if the rival took the run while its owner was stopped.
    """
    chance, usual_s, findings = random.Random(seed), _usual_s(rig, order), rig.findings
    traps = [Trap(when, each, signal.SIGSTOP) for each in EFFECTS for when in ("before", "after")]
    aims = itertools.cycle(aim for trap in traps for aim in (trap, None))
    for item, trap in zip(_items(rig, count), aims, strict=False):
        owner = _begin(rig, order, item, trap=trap, lease_s=LEASE_S)
        if not trap:
            time.sleep(chance.uniform(0, usual_s))
            os.kill(owner.pid, signal.SIGSTOP)  # unreaped, so the id is still its own
        rivals = []
        try:
            if _has_stopped(owner) and rig.row(item)[0] == "running":
                (_, fence), moment = rig.row(item), rig.moment(item)
                rivals.append(rig.start(order, item, lease_s=LEASE_S))
                rivals[0].join(_TAKEOVER_S)
                taken = rig.row(item)[1] > fence
                findings.faults += taken
                findings.seen[moment if taken else _NOT_TAKEN] += 1
        except sqlite3.OperationalError as error:
            if "lock" not in str(error):
                raise
            findings.seen["not counted: paused with a file locked against readers"] += 1
        _wake(owner)
        for process in (owner, *rivals):
            rig.wait(process)
        rig.wait(rig.start(order, item, resolves=True))
        rig.judge(item, EFFECTS, [item])


def _has_stopped(process) -> bool:
    """Wait until it has stopped, or else ended."""
    deadline = time.monotonic() + PATIENCE_S
    while process.is_alive() and time.monotonic() < deadline:
        if psutil.Process(process.pid).status() == psutil.STATUS_STOPPED:
            return True
        time.sleep(0.001)
    return False


def _wake(process) -> None:
    """One that takes its run back may reach its trap again, so wake it until it ends."""
    while _has_stopped(process):
        os.kill(process.pid, signal.SIGCONT)


def _race(rig: Rig, flow, item: str, runs: list[str], **settings) -> None:
    ready = functools.partial(FORK.Barrier(len(runs)).wait, PATIENCE_S)
    racers = [rig.start(flow, item, run=run, ready=ready, **settings) for run in runs]
    for racer in racers:
        rig.wait(racer)
    rig.findings.faults += 1


def approval_races(rig: Rig, count: int) -> None:
    """8 processes approve one request at once, and each tries to continue its run."""
    for item in _items(rig, count):
        rig.wait(rig.start(payment, item, approves=False))
        [(id,)] = rig.query("SELECT key FROM cells WHERE run = ? AND open", item)
        _race(rig, payment, item, [item] * RACERS, approval=id, approves=False)
        decisions = ", ".join(each["state"] for each in rig.records(item, "decided"))
        rig.findings.seen[f"decisions recorded: {decisions}"] += 1
        rig.judge(item, ["charge"], [item])


def key_races(rig: Rig, count: int) -> None:
    """8 processes start 8 runs at once, and all want the write with one key."""
    for item in _items(rig, count):
        runs = [f"{item}-{racer}" for racer in range(RACERS)]
        _race(rig, reservation, item, runs)
        results = {str(rig.records(run, "ended")[-1].get("value")) for run in runs}
        if len(results) > 1:
            rig.findings.wrong.append(f"the runs of {item} got different results: {results}")
        met = [rig.records(run, "moved")[0]["effect"] for run in runs]
        for run, effect in zip(runs, met, strict=True):
            rig.findings.seen["won" if effect["run"] == run else f"found it {effect['state']}"] += 1
        rig.judge(item, ["reserve"], runs)
