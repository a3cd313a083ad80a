"""Try each limit that the manual states, just under it and well over it.

    python -m benchmarks.limits [--quick] [WORD ...]

Under a limit the job must work. Over it, it must be refused with words that name the limit. Each
try has a process of its own, capped in memory and CPU time, as is each server that it starts.
"""

import argparse
import asyncio
import contextlib
import inspect
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
import traceback

import handoffs as hf
from benchmarks.limits import LIMITS, Refused, checks, files, remote, runs  # noqa: F401

MEMORY_BYTES = 3 * 2**30
UNDER_CPU_S, OVER_CPU_S = 120, 10
PATIENCE_S = 1800


def capped(attempt, size, cpu_s, folder, pipe):
    os.setpgrp()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (cpu_s, cpu_s))
    signal.alarm(PATIENCE_S)
    os.chdir(folder)
    os.environ.update(HANDOFFS_LEDGER=f"{folder}/ledger.db", HANDOFFS_HOME=f"{folder}/home")
    try:
        if inspect.iscoroutine(result := attempt(size)):
            asyncio.run(result)
        end = "works", ""
    except (Refused, hf.UsageError) as refusal:
        end = "refused", str(refusal)
    except Exception:
        end = "crashed", traceback.format_exc(-3)
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_kb = max(children.ru_maxrss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    pipe.send((*end, time.process_time() + children.ru_utime + children.ru_stime, peak_kb / 1024))


def tried(attempt, size, cpu_s):
    """How it ended, what it said, and its CPU time and peak memory."""
    forking = multiprocessing.get_context("fork")
    ours, theirs = forking.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder, ours:
        process = forking.Process(target=capped, args=(attempt, size, cpu_s, folder, theirs))
        process.start()
        theirs.close()
        try:
            return ours.recv()
        except EOFError:
            return "killed", "It reached a cap.", cpu_s, 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with any server that it has left
            process.join()


def holds(limit):
    """Prints the limit's row of the table."""
    row, faults = f"{limit.name:44}", []
    for size, cpu_s, expected, says in (
        (limit.under, UNDER_CPU_S, "works", ""),
        (limit.over, OVER_CPU_S, "refused", limit.says),
    ):
        end, said, took_s, peak_mb = tried(limit.attempt, size, cpu_s)
        row += f"{size:>16,} {end:8}{took_s:6.2f} s{peak_mb:6.0f} MB"
        if end != expected or says not in said:
            faults.append(f"  FAILED at {size:,}: {said[-1000:]}")
    print(row, *faults, sep="\n", flush=True)
    return not faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the limits whose names have one of these")
    parser.add_argument("--quick", action="store_true", help="only those that take no time")
    options = parser.parse_args()
    results = [
        holds(limit)
        for limit in LIMITS
        if (limit.quick or not options.quick)
        and any(word in limit.name for word in options.words or [""])
    ]
    print(f"{sum(results)} of {len(results)} limits hold.")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
