"""The official conformance suite, against its fixture alone and then through the bridge."""

import json
import re
import subprocess

import pytest

from tests.bridge.support import ERAS, LEGACY, MODERN, Bridge, Client, end
from tests.servers import EVERYTHING, INSTALLED, real

REQUIREMENTS = INSTALLED / "node_modules/@modelcontextprotocol/conformance/requirements"
COUNTS = {LEGACY: 30, MODERN: 37}
UNSCORED = {LEGACY: "server-session-lifecycle", MODERN: "http-header-validation"}  # held to as well
TIMED = "server-stateless"  # it waits 0.5 s for some replies, which a loaded machine can miss


def run_suite(url, folder, *selection):
    command = [real("conformance"), "server", "--url", url, "--output-dir", folder, *selection]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=400)
    print(ran.stderr, end="")


def faults(folder, scenario):
    """What the scenario's latest run found wrong. A warning counts, though the suite allows it."""
    runs = sorted(folder.glob(f"server-{scenario}-2*/checks.json"))
    if not runs:
        return ["it did not finish"]
    return [
        f"{check['status']} {check['id']}: {check.get('errorMessage') or check.get('details')}"
        for check in json.loads(runs[-1].read_text())
        if check["status"] not in ("SUCCESS", "INFO")
    ]


async def assert_conforms(url, era, folder):
    async with Client(url, era) as client:  # the suite does not wait for a server to start
        assert (await client.request("tools/list")).result["tools"]
    run_suite(url, folder, "--requirements", era)
    listed = re.search(
        r"^server:$(.*?)^\w", (REQUIREMENTS / f"{era}.yaml").read_text(), re.M | re.S
    )
    required = re.findall(r"^  - (\S+)", listed[1], re.M)
    for _ in range(3):
        if TIMED in required and faults(folder, TIMED):
            run_suite(url, folder, "--scenario", TIMED, "--spec-version", era)

    found = {scenario: faults(folder, scenario) for scenario in [*required, UNSCORED[era]]}
    report = "".join(f"\n{scenario}: {fault}" for scenario in found for fault in found[scenario])
    passed = sum(not found[scenario] for scenario in required)
    assert (passed, len(required)) == (COUNTS[era], COUNTS[era]), report
    assert not report, report


@pytest.mark.parametrize("era", ERAS)
async def test_the_fixture_conforms_by_itself(era, tmp_path):
    fixture = subprocess.Popen([*EVERYTHING, "--http"], stdout=subprocess.PIPE, text=True)
    with fixture.stdout:
        try:
            await assert_conforms(fixture.stdout.readline().strip(), era, tmp_path)
        finally:
            end(fixture)


@pytest.mark.timeout(450)  # each of its sessions starts a process
@pytest.mark.parametrize("era", ERAS)
async def test_the_fixture_conforms_through_the_bridge(era, tmp_path):
    with Bridge(tmp_path, EVERYTHING, auth=False) as bridge:  # the suite sends no token
        await assert_conforms(bridge.url(), era, tmp_path)
