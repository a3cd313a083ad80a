"""The command line on queues, in real processes, and a short fault campaign."""

import asyncio
import json
import subprocess
import sys

import pytest

from benchmarks.cluster import faults
from tests.support import PATIENCE_S

FLOWS = """
import os
import handoffs as hf

deps = {"key": os.environ.get("BANK_KEY")}

@hf.effect(queue="bank", approval=True, context="key")
async def pay(amount: int, key: str) -> str:
    return f"paid {amount} with {key}"

@hf.flow
async def refund(amount: int) -> str:
    return await pay(amount)
"""


def test_a_run_goes_from_the_terminal_to_the_one_runner_that_has_the_key(
    temporal, tmp_path, monkeypatch, request
):
    def start(*words):
        command = [sys.executable, "-m", "handoffs", *words]
        process = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        request.addfinalizer(process.kill)
        return process

    def finish(*words):
        process = start(*words)
        return process.communicate(timeout=2 * PATIENCE_S)[0], process.returncode

    (tmp_path / "flows.py").write_text(FLOWS)
    runners = [start("runner", "--temporal", temporal.address)]
    with monkeypatch.context() as privileged:
        privileged.setenv("BANK_KEY", "k1")
        privileged.setenv("TEMPORAL_ADDRESS", temporal.address)
        runners.append(start("runner", "--queue", "bank", "flows.py"))

    out, code = finish("run", "flows.py", "--temporal", temporal.address, "--json", "--", "5")
    (item,) = json.loads(out)["inbox"]
    assert code == 3
    assert finish("approve", item["id"], "--resume") == ("paid 5 with k1\n", 0)
    assert "pay(amount=5) on bank" in finish("show", item["run"])[0]

    for runner in runners:
        runner.terminate()
    assert [runner.wait(PATIENCE_S) for runner in runners] == [0, 0]


BLOCKS = """
import time
import handoffs as hf

@hf.worker(queue="far")
async def crunch() -> None:
    with open("starts", "a") as starts:
        print("start", file=starts)
    time.sleep(4)

@hf.flow
async def job() -> None:
    await crunch()
"""


def test_a_step_that_blocks_its_runners_loop_past_the_lease_is_not_taken_from_it(
    temporal, tmp_path, request
):
    (tmp_path / "flows.py").write_text(BLOCKS)
    handoffs, at = [sys.executable, "-m", "handoffs"], ["--temporal", temporal.address]
    for queue in ("handoffs", "far", "far"):
        words = ["runner", "flows.py", *at, "--queue", queue, "--lease", "1"]
        runner = subprocess.Popen([*handoffs, *words], cwd=tmp_path, stderr=subprocess.PIPE)
        request.addfinalizer(runner.communicate)
        request.addfinalizer(runner.kill)
        assert b"Working for" in runner.stderr.readline()
    command = [*handoffs, "run", "flows.py", *at]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=2 * PATIENCE_S)
    assert (tmp_path / "starts").read_text() == "start\n"


@pytest.mark.timeout(400)
def test_runs_survive_each_fault_once(postgres, temporal, tmp_path):
    campaign = faults.Campaign(postgres, temporal, tmp_path, lease_s=2)
    report = asyncio.run(campaign.run(30, ("kill", "pause", "postgres", "cut", "temporal")))
    assert report.violations == []
    assert report.statuses["completed"] >= 15
