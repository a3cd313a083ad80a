"""Agents that format 1 parked go on, and the keys that it used stay used. The model is scripted."""

import shutil
from pathlib import Path

import pytest

import handoffs as hf
from tests.formats import office
from tests.formats.test_format_1 import SAMPLE, cli
from tests.servers import events


@pytest.fixture(params=["sqlite", "postgres"], autouse=True)
def sample(request, ledger, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ledger.parent.mkdir()
    shutil.copyfile(SAMPLE / "office.db", ledger)
    if request.param == "postgres":
        cli("copy", url := request.getfixturevalue("postgres_url"))
        monkeypatch.setenv("HANDOFFS_LEDGER", url)


async def approve_all():
    async with hf.Runtime() as runtime:
        for item in await runtime.inbox():
            await runtime.approve(item.id)


async def test_each_agent_goes_on_from_its_approval_and_is_asked_nothing_again(provider):
    await approve_all()
    found, expected = {}, {}
    for id, agent in office.agents(provider).items():
        provider.requests.clear()
        outcome = await hf.run(agent, "Go.", id=id)
        found[id] = outcome.reason.code, len(provider.requests)
        expected[id] = "ok", 0 if id == "planned" else 2 if "outer" in id else 1
    assert found == expected
    assert events(Path(), "write") == [f"sign {id.replace('outer', 'inner')}" for id in found]
    assert not events(Path(), "read")


async def test_a_key_of_any_type_stays_used():
    outcome = await hf.run(office.keys)
    assert outcome.value == [*range(len(office.KEYS)), "billed 1", "billed 2", "reminded 1"]
    assert all(each.reused for each in outcome.effects) and not events(Path(), "write")


async def test_concurrent_branches_find_their_own_writes():
    await approve_all()
    outcome = await hf.run(office.branches, id="branches")
    assert outcome.value[-2:] == [["posted timed"] * 2, "closed north"]
    assert events(Path(), "write") == ["close north"]
