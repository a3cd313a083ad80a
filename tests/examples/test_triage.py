"""The triage example, run as a user runs it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import query

EXAMPLES = Path(__file__).parents[2] / "examples"
TRIAGE = EXAMPLES / "triage.py"


@pytest.fixture
def run(tmp_path):
    def run(*arguments):
        environment = {**os.environ, "HANDOFFS_LEDGER": str(tmp_path / "ledger"), "COLUMNS": "200"}
        environment.pop("FORCE_COLOR", None)
        command = [sys.executable, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def write_log(path, *hours):
    """A log with these (errors, lines) in successive hours."""
    path.write_text(
        "".join(
            f"2027-01-02T{hour:02}:30:00Z {'ERROR' if i < errors else 'INFO'} request {i}\n"
            for hour, (errors, lines) in enumerate(hours)
            for i in range(lines)
        )
    )


def rows(output):
    return [
        " ".join(line.split()[1:]) for line in output.splitlines() if re.match(r" \d{4}-.*%", line)
    ]


def tickets(path):
    return [text for (text,) in query(path, "SELECT text FROM tickets")]


def test_the_demo_kills_the_run_and_ends_with_one_ticket_every_time(run, tmp_path):
    for _ in range(2):
        done = run(EXAMPLES / "demo.py", "out")

        assert done.returncode == 0, done.stderr
        story = [
            "cites these reads",
            "faulty analyst.*rejected",
            "died of SIGKILL",
            "Tickets in the store: 1",
            "0 reads of the log, 0 writes and 1 read-back",
            "confirmed by read-back",
        ]
        assert re.search(".*".join(story), done.stdout, re.DOTALL), done.stdout
        [ticket] = tickets(tmp_path / "out" / "demo-tickets.db")
        assert ticket.endswith("rose from 4.0% to 30.0% at 2026-11-03 09:30")
    assert os.listdir(tmp_path) == ["out"]
    cited = re.search(r"(demo/\w+)  21 errors in 70 lines", done.stdout)[1]
    assert "09:30" in run("-m", "handoffs", "why", cited, "--ledger", "out/demo-ledger.db").stdout


def test_the_same_rise_is_filed_once_whoever_runs_it(run, tmp_path):
    assert run("-m", "handoffs", "run", TRIAGE).returncode == 0

    assert "Ticket 1 already reports this" in run(TRIAGE).stdout
    assert len(tickets(tmp_path / "tickets.db")) == 1


def test_a_ticket_store_that_cannot_be_opened_is_named(run):
    done = run(TRIAGE, "--tickets", "no/such/folder")

    assert done.returncode == 1
    assert re.search("not applied.*no/such/folder.*--tickets", done.stderr)


def test_the_sample_is_counted_right_and_the_faulty_analyst_is_rejected(run):
    done = run(TRIAGE, "--faulty")

    assert done.returncode == 0, done.stderr
    assert rows(done.stdout) == [
        "09:00 4 80 5.0%",
        "09:10 2 40 5.0% same",
        "09:20 3 75 4.0% fell, but within chance",
        "09:30 21 70 30.0% rose",
        "09:40 12 30 40.0% rose, but within chance",
        "09:50 2 65 3.1% fell",
    ]
    assert re.search(r"deliberately faulty analyst.*09:10: rejected", done.stdout)


def test_fewer_errors_in_less_traffic_are_not_a_lower_rate(run, tmp_path):
    write_log(tmp_path / "a.log", (10, 1000), (6, 600))
    write_log(tmp_path / "b.log", (50, 1000), (40, 100))

    assert rows(run(TRIAGE, "a.log", "b.log", "--window", "1h").stdout) == [
        "00:00 10 1,000 1.0%",
        "01:00 6 600 1.0% same",
        "00:00 50 1,000 5.0%",
        "01:00 40 100 40.0% rose",
    ]


def test_counts_that_also_occur_in_the_date_are_not_taken_for_an_echo(run, tmp_path):
    write_log(tmp_path / "a.log", (0, 2), (1, 1))

    done = run(TRIAGE, "a.log", "--window", "1h")

    assert rows(done.stdout) == ["00:00 0 2 0.0%", "01:00 1 1 100.0% rose, but within chance"]
    assert "no ticket was filed" in done.stdout


def test_the_command_runs_it_and_shows_what_a_verdict_rests_on(run, tmp_path):
    write_log(tmp_path / "a.log", (10, 987), (6, 321))

    done = run("-m", "handoffs", "run", TRIAGE, "--json", "--", "a.log", "--window", "1h")

    assert done.returncode == 0, done.stderr
    [report] = json.loads(done.stdout)["value"]["reports"]
    [finding] = report["findings"]
    assert finding["verdict"] == {
        "before": {"errors": 10, "lines": 987},
        "after": {"errors": 6, "lines": 321},
        "rate": "rose",
    }
    why = run("-m", "handoffs", "why", finding["id"]).stdout
    assert "987" in why
    assert "321" in why


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "Cannot read a.log: No such file or directory"),
        (b"", [], "a.log is empty"),
        (b"\x1f\x8b\x08\x00\xff", [], "No line of a.log begins with a date and time"),
        (b"2027-01-02 10:00:00 started\n", [], "No line of a.log has a level"),
        (b"2027-01-02 10:00:00 INFO ok\n", ["--window", "soon"], "'soon' is not a window"),
    ],
)
def test_unusable_input_gets_one_clear_message(run, tmp_path, content, options, message):
    if content is not None:
        (tmp_path / "a.log").write_bytes(content)

    done = run(TRIAGE, "a.log", *options)

    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert line.startswith(message)
