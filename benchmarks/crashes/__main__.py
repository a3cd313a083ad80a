"""Run every campaign: `make crashes`. Exits with 1 if any write was duplicated or lost."""

import argparse
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.crashes import campaigns
from benchmarks.crashes.rig import Rig


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.crashes", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="kills at random moments")
    parser.add_argument("--aimed", type=int, default=60, help="kills between `sent` and the write")
    parser.add_argument("--pauses", type=int, default=100, help="pauses past the lease")
    parser.add_argument("--races", type=int, default=50, help="races of each kind")
    parser.add_argument("--seed", type=int, default=0, help="for the delays; timing still varies")
    options = parser.parse_args()
    plan = {
        "kills at random moments": (partial(campaigns.kills, seed=options.seed), options.kills),
        "kills between sent and the write": (campaigns.kills_before_the_write, options.aimed),
        "pauses past the lease": (partial(campaigns.pauses, seed=options.seed), options.pauses),
        "races for one approval": (campaigns.approval_races, options.races),
        "races for one key": (campaigns.key_races, options.races),
    }
    failed = False
    for title, (campaign, count) in plan.items():
        folder, began = Path(tempfile.mkdtemp(prefix="handoffs-crashes-")), time.monotonic()
        with Rig(folder) as rig:
            campaign(rig, count)
        found = rig.findings
        print(
            f"{found.faults} {title}: {found.runs} runs, {found.writes} writes, "
            f"{len(found.duplicated)} duplicated, {len(found.lost)} lost, "
            f"{len(found.wrong)} other problems ({time.monotonic() - began:.0f} s)"
        )
        for what, times in found.seen.most_common():
            print(f"{times:8}  {what}")
        if found.problems:
            failed = True
            print(*found.problems, f"The ledger and the destination are in {folder}", sep="\n")
        else:
            shutil.rmtree(folder)
        sys.stdout.flush()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
