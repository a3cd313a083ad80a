"""Time durable no-op handoffs and effects as a Markdown table.

SQLite runs in WAL mode with synchronous=FULL. PostgreSQL is a server that this starts on loopback,
with its default settings. Each measurement has a new process and a new database. The systems take
turns, so that a change in the machine's load falls on all of them. Only ratios from one invocation
can be compared.
"""

import argparse
import contextlib
import json
import os
import platform
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import ROOT, add_folder, positive, print_table
from benchmarks.timing.workloads import WORKLOADS
from tests.services.postgres import HOW_TO_INSTALL, Postgres, find_programs, query

OURS = "handoffs"
PEERS = ("langgraph", "dbos")


class Case(NamedTuple):
    system: str
    workload: str
    api: str


class Figures(NamedTuple):
    per_second: float
    bytes_each: float
    spread: float
    api: str


def workload_and_size(text: str) -> tuple[str, int]:
    name, _, size = text.partition("=")
    if name not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(WORKLOADS)}, not {name!r}")
    return name, positive(size) if size else WORKLOADS[name].size


def cases(workload: str, peers: tuple[str, ...], postgres: bool) -> list[Case]:
    ours = [Case(OURS, workload, api) for api, _ in WORKLOADS[workload].our_apis]
    apis = WORKLOADS[workload].peer_apis
    theirs = [Case(peer, workload, api) for peer in peers for api in apis.get(peer, ())]
    return ours + [case for case in theirs if postgres or case.api != "pool"]


def measure(case: Case, size: int, folder: Path, server: Postgres | None) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=folder.resolve()) as scratch:
        command = [sys.executable, "-m", "benchmarks.timing.measure", *case, str(size)]
        database = server.database() if server else f"{scratch}/db"
        process = subprocess.run([*command, database], cwd=ROOT, stdout=subprocess.PIPE)
    if process.returncode:
        sys.exit(f"{' '.join(case)} failed; the cause is above.")
    return json.loads(process.stdout.splitlines()[-1])


def postgres_in(folder: Path) -> Postgres:
    if not find_programs():
        sys.exit(HOW_TO_INSTALL)
    return Postgres(folder.resolve())


def medians(case: Case, samples: list[dict[str, float]]) -> Figures:
    rates = [sample["per_second"] for sample in samples]
    rate = statistics.median(rates)
    bytes_each = statistics.median(sample["bytes_each"] for sample in samples)
    return Figures(rate, bytes_each, (max(rates) - min(rates)) / rate, case.api)


def rows(figures: dict[Case, Figures], sizes: dict[str, int], peers: tuple[str, ...]):
    yield ["Handoffs a second", OURS, *peers, "Ratio to better peer", "Bytes a handoff", "Spread"]
    for name, size in sizes.items():
        fastest = [
            max((f for case, f in figures.items() if case[:2] == (peer, name)), default=None)
            for peer in peers
        ]
        better = max(filter(None, fastest), default=None)
        for api, note in WORKLOADS[name].our_apis:
            ours = figures[Case(OURS, name, api)]
            yield [
                WORKLOADS[name].title.format(size) + note,
                f"{ours.per_second:,.0f}",
                *(f"{peer.per_second:,.0f} ({peer.api})" if peer else "-" for peer in fastest),
                f"{ours.per_second / better.per_second:.1f}x" if better else "-",
                " / ".join(f"{f.bytes_each:,.0f}" if f else "-" for f in (ours, *fastest)),
                " / ".join(f"{f.spread:.0%}" if f else "-" for f in (ours, *fastest)),
            ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.timing", description=__doc__)
    defaults = [(name, workload.size) for name, workload in WORKLOADS.items()]
    parser.add_argument(
        "workloads",
        nargs="*",
        type=workload_and_size,
        metavar="WORKLOAD[=SIZE]",
        help="default: " + " ".join(f"{name}={size}" for name, size in defaults),
    )
    parser.add_argument("--repeats", type=positive, default=5, help="default: 5")
    parser.add_argument("--only-ours", action="store_true", help="leave the peers out")
    parser.add_argument("--postgres", action="store_true", help="on PostgreSQL, not SQLite")
    add_folder(parser)
    options = parser.parse_args()
    sizes = dict(options.workloads or defaults)
    peers = () if options.only_ours else PEERS
    try:
        versions = ", ".join(f"{system} {version(system)}" for system in (OURS, *peers))
    except PackageNotFoundError as error:
        sys.exit(f"{error.name} is not installed. Use `make bench`, or pass --only-ours.")

    options.folder.mkdir(parents=True, exist_ok=True)
    samples = defaultdict(list)
    everything = [case for workload in sizes for case in cases(workload, peers, options.postgres)]
    with postgres_in(options.folder) if options.postgres else contextlib.nullcontext() as server:
        store = f"SQLite {sqlite3.sqlite_version}"
        if server:
            store = f"PostgreSQL {query(server.url(), 'SHOW server_version')[0][0].split()[0]}"
        for repeat in range(1, options.repeats + 1):
            for case in everything:
                sample = measure(case, sizes[case.workload], options.folder, server)
                samples[case].append(sample)
                progress = f"{repeat}/{options.repeats} {' '.join(case)}"
                print(f"{progress}: {sample['per_second']:,.0f} a second", file=sys.stderr)

    figures = {case: medians(case, taken) for case, taken in samples.items()}
    print_table(list(rows(figures, sizes, peers)))
    print(
        f"\nMedian of {options.repeats}. Spread is the range of rates over their median."
        f"\n{versions}; Python {platform.python_version()}, {store}, "
        f"{os.cpu_count()} cores, {platform.machine()}."
    )


if __name__ == "__main__":
    main()
