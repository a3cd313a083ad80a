import pytest

import handoffs as hf
from handoffs.cli.commands import keeping
from handoffs.ledger import sqlite

FLOW = """
    @hf.effect
    async def pay() -> str:
        note("paid")
        return "receipt"

    @hf.flow
    async def checkout():
        return await pay()
"""


@hf.flow
async def greet():
    return "hello"


def test_every_command_says_that_a_run_was_pruned(cli):
    cli.write(FLOW)
    cli("run", "flows.py", "--id", "r")
    assert cli.json("prune", "--older-than", "0s")["pruned"] == 1
    (row,) = cli.json("runs", "--status", "pruned")
    assert (row["status"], row["note"]) == ("pruned", "It was completed.")
    for words in ("show r", "why r/root", "resume r", "run flows.py --id r"):
        assert "has been pruned" in cli.refused(*words.split())
    assert cli.notes() == ["paid"]


@pytest.mark.parametrize("age", ["30", "-1d", "1.5d", "d", "", "9" * 400 + "d"], ids=range(6))
async def test_an_age_needs_a_whole_number_and_a_unit(age):
    with pytest.raises(hf.UsageError, match="such as 90d"):
        await keeping.prune(older_than=age)


@pytest.mark.parametrize("age", [{}, {"older_than": "1m"}, {"older_than": "999999999d"}])
async def test_a_new_run_is_not_old(capsys, age):
    await hf.run(greet)
    await keeping.prune(**age)
    assert capsys.readouterr().out.startswith("Pruned 0 runs")


@pytest.mark.parametrize("ledger", ["sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize("shrink", [False, True])
async def test_a_large_ledger_is_rewritten_only_on_request(capsys, monkeypatch, ledger, shrink):
    monkeypatch.setattr(sqlite, "QUICK_REWRITE_BYTES", 0)
    await hf.run(greet)
    await keeping.prune(older_than="0s", shrink=shrink)
    out = capsys.readouterr().out
    assert (out.startswith("Pruned 1 run"), "Fragments" in out) == (True, not shrink)


async def test_a_dry_run_only_counts(capsys):
    await hf.run(greet, id="r")
    await keeping.prune(older_than="0s", dry_run=True)
    assert capsys.readouterr().out.startswith("Would prune 1 run")
    assert (await hf.run(greet, id="r")).value == "hello"


async def test_a_backup_needs_its_folder(tmp_path):
    await hf.run(greet)
    with pytest.raises(hf.LedgerError, match="cannot be written"):
        await keeping.backup(tmp_path / "no" / "backup.db")


async def test_a_missing_ledger_is_neither_backed_up_nor_copied(tmp_path):
    for command in (keeping.backup(tmp_path / "a.db"), keeping.copy(str(tmp_path / "a.db"))):
        with pytest.raises(hf.UsageError, match="There is no ledger"):
            await command
    assert list(tmp_path.iterdir()) == []


def test_a_ledger_goes_to_postgres_and_comes_back_as_a_backup(cli, postgres, postgres_url):
    hf.run_sync(greet, id="r")
    done = cli("copy", postgres_url)
    assert done.out.startswith("Copied and verified 1 run.")
    assert postgres.password not in done.out + done.err
    assert "has moved to" in cli.refused("inbox")
    assert cli.json("backup", "backup.db", "--ledger", postgres_url)["rows"]["runs"] == 1
    assert hf.run_sync(greet, id="r", ledger=cli.folder / "backup.db").value == "hello"
