"""Small versions of `make crashes`: real processes and signals, judged by a real destination."""

import pytest

from benchmarks.crashes import campaigns
from benchmarks.crashes.rig import Rig
from benchmarks.crashes.shop import careless


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        yield rig


def test_runs_killed_at_random_moments_write_everything_exactly_once(rig):
    campaigns.kills(rig, 25)

    assert rig.findings.problems == []
    assert (rig.findings.faults, rig.findings.writes) == (25, 4 * rig.findings.runs)


def test_the_same_kills_do_duplicate_writes_that_are_not_effects(rig):
    campaigns.kills(rig, 15, flow=careless)

    assert rig.findings.duplicated


def test_a_kill_between_sent_and_the_write_is_sent_again_once_it_is_shown_absent(rig):
    campaigns.kills_before_the_write(rig, 3)

    assert rig.findings.problems == []
    path = "sent > unknown > not_applied > sent > submitted > confirmed"
    assert rig.findings.seen == {f"sent, not written: {path}": 3}


def test_an_owner_paused_past_its_lease_wakes_and_repeats_nothing(rig):
    campaigns.pauses(rig, 6)

    assert rig.findings.problems == []
    assert {"sent, not written", "sent, written"} <= set(rig.findings.seen)


def test_eight_processes_that_approve_at_once_use_one_approval_for_one_write(rig):
    campaigns.approval_races(rig, 3)

    assert (rig.findings.problems, rig.findings.writes) == ([], 3)
    assert rig.findings.seen == {"decisions recorded: approved, used": 3}


def test_eight_processes_that_want_one_key_share_one_write(rig):
    campaigns.key_races(rig, 3)

    assert (rig.findings.problems, rig.findings.writes, rig.findings.runs) == ([], 3, 24)
    assert rig.findings.seen["won"] == 3
