"""Makes `1/office.db`. It was run with the source of 79f3975, and is kept to show how."""

import asyncio
import contextlib
import os
import tempfile
from pathlib import Path

import handoffs as hf
from tests.formats import make, office
from tests.providers import Provider


async def make_runs():
    with contextlib.closing(Provider()) as provider:
        for id, agent in office.agents(provider).items():
            outcome = await hf.run(agent, "Go.", id=id)
            assert outcome.reason.code == "approval", (id, outcome)
    assert (await hf.run(office.keys, id="keys")).status == "completed"
    assert (await hf.run(office.branches, id="branches")).reason.code == "approval"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["HANDOFFS_LEDGER"] = str(make.LEDGER.absolute())
        asyncio.run(make_runs())
        make.publish(Path.cwd(), "office.db")
