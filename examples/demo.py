"""Run the triage example, kill it at the worst moment, and resume it. This is `make demo`.

    python examples/demo.py [FOLDER]

The worst moment is just after the ticket is written and before the ledger hears of it. The ledger
and the tickets go in FOLDER (default: build/demo), and each demo starts them afresh.
"""

import argparse
import multiprocessing
import os
import signal
import sys
from pathlib import Path
from unittest.mock import patch

import log_reader
import ticket_store
import triage_report
from triage import triage
from triage_report import SAMPLE, console, shortened

import handoffs as hf

LEDGER, TICKETS = "demo-ledger.db", "demo-tickets.db"


def run(folder: Path) -> hf.Outcome:
    """Start the run or, since the id is the same, continue it."""
    places = {"ledger": folder / LEDGER, "tickets": str(folder / TICKETS)}
    return hf.run_sync(triage, faulty=True, id="demo", **places)


def run_and_die(folder: Path) -> None:
    ticket_text, add = triage_report.ticket_text, ticket_store.add

    def show_verdicts(reports):
        triage_report.show_report(*reports)
        return ticket_text(reports)

    def add_and_die(*args, **kwargs):
        add(*args, **kwargs)
        os.kill(os.getpid(), signal.SIGKILL)

    triage_report.ticket_text, ticket_store.add = show_verdicts, add_and_die
    sys.exit(repr(run(folder)))


def heading(text: str) -> None:
    console.print(text, style="bold cyan")


def say(text: str) -> None:
    console.print(f"   {text}", soft_wrap=True)


def main(folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    for old in [*folder.glob(f"{LEDGER}*"), *folder.glob(f"{TICKETS}*")]:
        old.unlink()

    heading("1. Analysts compare windows of a log. Each claim is checked against its reads.")
    first = multiprocessing.get_context("spawn").Process(target=run_and_die, args=[folder])
    first.start()
    first.join()
    if first.exitcode != -signal.SIGKILL:
        sys.exit("The run ended before it wrote its ticket. The cause is above.")

    heading("\n2. The run files a ticket, and is killed before it can record that.")
    say(f"Process {first.pid} died of {signal.Signals(-first.exitcode).name}.")
    tickets = ticket_store.tickets(folder / TICKETS)
    say(f"Tickets in the store: {len(tickets)}. A plain retry would now file a second.")

    heading("\n3. Another process resumes the run. It looks for the ticket before it writes.")
    with (
        patch.object(log_reader, "read", wraps=log_reader.read) as reads,
        patch.object(ticket_store, "add", wraps=ticket_store.add) as writes,
        patch.object(ticket_store, "find", wraps=ticket_store.find) as read_backs,
    ):
        outcome = run(folder)
    if not isinstance(outcome, hf.Completed):
        sys.exit(repr(outcome))
    say(
        f"Process {os.getpid()} made {reads.call_count} reads of the log, "
        f"{writes.call_count} writes and {read_backs.call_count} read-back."
    )
    say(f"{triage_report.ticket_line(outcome)} The run is {outcome.status}.")
    tickets = ticket_store.tickets(folder / TICKETS)
    say(f"Tickets in the store: {len(tickets)}.")
    for number, text in tickets:
        say(f"#{number} {text}")

    triage_report.show_commands(outcome, f" --ledger {shortened(folder / LEDGER)}")
    return int(len(tickets) != 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=SAMPLE.parents[1] / "build/demo")
    sys.exit(main(parser.parse_args().folder.absolute()))
