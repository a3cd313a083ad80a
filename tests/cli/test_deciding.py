import pytest

APPROVED = """
    @hf.source(max_age=float(os.environ.get("MAX_AGE", 300)))
    async def balance(account: str) -> dict:
        path = pathlib.Path("balance")
        return {"currency": "EUR", "cents": int(path.read_text()) if path.exists() else 5000}

    @hf.effect(approval=True, key=lambda account, memo: account)
    async def refund(account: str, memo: str) -> str:
        note("refunded")
        return "receipt"

    @hf.flow
    async def refunds():
        await balance("acme")
        return await refund("acme", "x" * 3000 + " THE END")
"""
LOST = """
    @hf.effect
    async def charge(cents: int) -> int:
        note("sent")
        if not os.path.exists("go"):
            raise ConnectionResetError
        return 7

    @hf.flow
    async def charges():
        return await charge(5)
"""


def parked(cli, source, code=3):
    cli.write(source)
    (item,) = cli.json("run", "flows.py", "--id", "a", code=code)["inbox"]
    return item["id"]


def test_an_approval_shows_its_action_in_full_and_sends_it_once(cli):
    id = parked(cli, APPROVED)
    shown = cli("inbox").out
    assert f'memo = "{"x" * 3000} THE END"' in shown
    for words in ('balance(account="acme")', "cents=5000", "good for 5 min", f"approve {id}"):
        assert words in shown
    assert cli.notes() == []
    for _ in range(2):
        outcome = cli.json("approve", id, "--by", "kim", "--resume")
        assert outcome["value"] == "receipt"
    assert cli.notes() == ["refunded"]
    assert [(each["state"], each["by"]) for each in outcome["effects"]] == [("submitted", "kim")]
    step = cli.json("show", "a")["root"]["children"][-1]
    why = cli("why", step["id"]).out
    assert all(words in why for words in ("submitted", "approved by kim", "cents=5000"))


def test_a_second_run_shows_the_write_as_reused(cli):
    cli("approve", parked(cli, APPROVED), "--resume")
    (effect,) = cli.json("run", "flows.py", "--id", "b")["effects"]
    assert (effect["reused"], effect["run"]) == (True, "a")
    assert "reused from run a" in cli("show", "b").out


def test_a_denial_reaches_the_flow_with_its_reason(cli):
    id = parked(cli, APPROVED)
    assert "handoffs approve" in cli.refused("answer", id, "yes")
    outcome = cli.json("deny", id, "--reason", "too much", "--resume", code=1)
    assert outcome["status"] == "rejected"
    assert "too much" in outcome["reason"]["message"]
    assert cli.notes() == []


@pytest.mark.parametrize(("reply", "code", "notes"), [("y", 0, ["refunded"]), ("no, wait", 1, [])])
def test_on_a_terminal_only_a_plain_reply_to_the_prompt_decides(cli, reply, code, notes):
    cli.write(APPROVED)
    terminal = cli.on_terminal("run", "flows.py")
    terminal.type("yes\n")  # typed before there was anything to see
    for keys in ("\n", "yes but less\n", f"{reply}\n"):
        terminal.expect("Allow refund? yes or no")
        assert cli.notes() == []
        terminal.type(keys)
    assert (terminal.wait(), cli.notes()) == (code, notes)
    assert "THE END" in " ".join(terminal.text.split())


def test_changed_evidence_is_shown_beside_the_old(cli, monkeypatch):
    monkeypatch.setenv("MAX_AGE", "1")
    id = parked(cli, APPROVED)
    (cli.folder / "balance").write_text("12")
    while "past its limit" not in cli("inbox").out:
        pass
    asked_again = cli("approve", id, "--resume", code=3).err
    assert ["cents=5000", "→", "cents=12"] in [line.split() for line in asked_again.splitlines()]
    assert cli.notes() == []


def test_an_unknown_write_that_happened_is_not_sent_again(cli):
    id = parked(cli, LOST, code=1)
    assert "[unknown]" in cli("show", "a").out
    assert "either --applied or --not-applied" in cli.refused("resolve", id)
    assert "not JSON" in cli.refused("resolve", id, "--applied", "--value", "{")
    assert "integer" in cli.refused("resolve", id, "--applied", "--value", '"7"')
    outcome = cli.json("resolve", id, "--applied", "--value", "8", "--resume")
    assert (outcome["value"], outcome["effects"][0]["state"]) == (8, "confirmed")
    assert cli.notes() == ["sent"]


def test_an_unknown_write_that_did_not_happen_is_sent_by_the_runner(cli):
    id = parked(cli, LOST, code=1)
    cli.touch("go")
    assert cli.json("resolve", id, "--not-applied")["state"] == "not_applied"
    (outcome,) = cli.json("runner", "--once")
    assert outcome["value"] == 7
    assert cli.notes() == ["sent", "sent"]


def test_a_run_with_an_unknown_write_is_canceled_and_sends_no_more(cli):
    id = parked(cli, LOST, code=1)
    assert "It is canceled, and stays unknown" in cli("cancel", "a").err
    assert cli.json("resolve", id, "--not-applied", "--resume", code=1)["status"] == "canceled"
    assert cli.notes() == ["sent"]
