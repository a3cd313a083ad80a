import json
import stat
from datetime import date

import pytest
from pydantic import BaseModel, SecretStr

import handoffs as hf
from handoffs.evaluation.cases import read_cases, writing_cases
from tests.evaluation.rig import Shop
from tests.support import handed_off


@pytest.fixture
async def shop(cases):
    shop = Shop()
    for order in "ab":
        await hf.run(shop.clerk, order)
    await cases.export(shop.clerk)
    return shop


async def test_a_case_is_one_private_line_that_a_person_can_read(cases, shop):
    newest, _ = cases.lines
    assert (newest["format"], newest["worker"], newest["inputs"]) == (1, "clerk", {"order": "b"})
    assert [(it["kind"], it["name"], it["arguments"], it["value"]) for it in newest["calls"]] == [
        ("read", "owed", {"order": "b"}, 100),
        ("write", "pay", {"order": "b", "cents": 100}, "receipt b"),
    ]
    assert (newest["outcome"]["status"], newest["outcome"]["value"]) == ("completed", "receipt b")
    assert stat.S_IMODE(cases.path.stat().st_mode) == 0o600


async def test_edits_are_never_overwritten_unasked_or_by_a_failed_export(cases, shop):
    kept = cases.path.read_text()
    with pytest.raises(hf.UsageError, match="--force"), writing_cases(str(cases.path), False):
        pass
    with pytest.raises(hf.UsageError, match="No task of clerk fits"):
        await cases.export(shop.clerk, statuses=["failed"])
    assert cases.path.read_text() == kept
    assert list(cases.path.parent.glob(".cases-*")) == []


async def test_secrets_are_masked_and_the_case_still_runs(cases):
    @hf.source
    async def fetch(token: SecretStr) -> str:
        return f"for {token.get_secret_value()}: https://x.example/?api_key=abc123xyz"

    @hf.effect
    async def post(text: str) -> None: ...

    @hf.worker(tools=[fetch, post])
    async def relay(token: SecretStr) -> int:
        await post(await fetch(token))
        return len(token.get_secret_value())

    await handed_off(relay, SecretStr("hunter2hunter2"))
    assert (await cases.export(relay)).masked == 1
    [case] = cases.lines
    assert case["calls"][1]["arguments"] == {
        "text": "for <secret>: https://x.example/?api_key=<secret>"
    }
    assert not any(it in cases.path.read_text() for it in ("hunter2", "abc123", "<secret "))
    assert (await cases.trial(relay))["passed"]


async def test_sorted_keys_other_numbers_and_a_windows_editor_change_nothing(cases):
    @hf.source
    async def rate(amount: float) -> dict:
        return {"on": date(2026, 5, 1), "note": "2026-06-01", "rate": amount}

    @hf.worker(tools=[rate])
    async def reader(until, amount, label) -> list[str]:
        found = await rate(float(amount))
        return [type(it).__name__ for it in (until, label, found["on"], found["note"])]

    await hf.run(reader, date(2026, 5, 2), 2.0, "é\u2028")
    await cases.export(reader)
    text = json.dumps(json.loads(cases.path.read_bytes()), sort_keys=True, ensure_ascii=False)
    cases.path.write_text(f"\n{text.replace(': 2.0', ': 2')}\n\n", "utf-8-sig", newline="\r\n")
    assert (await cases.trial(reader))["value"] == ["date", "str", "date", "str"]


async def test_a_case_can_be_written_by_hand(cases):
    shop = Shop()
    calls = [
        {"kind": "read", "name": "owed", "arguments": {"order": "a"}, "value": 7},
        {"kind": "write", "name": "pay", "arguments": {"order": "a", "cents": 7}, "value": "ok"},
    ]
    case = {"format": 1, "id": "seven", "worker": "clerk", "started_at": "2026-05-01T09:00:00Z"}
    case |= {"inputs": {"order": "a"}, "calls": calls, "outcome": {"status": "completed"}}
    cases.save([case])
    assert (await cases.trial(shop.clerk))["passed"]
    calls[0]["value"] = "seven"
    cases.save([case])
    with pytest.raises(hf.UsageError, match="line 1: the value of owed does not fit its type"):
        await cases.trial(shop.clerk)


EDITS = {
    "line 2: Object contains unknown field `input`": lambda it: it.replace('"inputs"', '"input"'),
    "line 2: Invalid enum value 'done'": lambda it: it.replace('"completed"', '"done"'),
    "line 2: Expected `datetime` with a timezone": lambda it: it.replace('Z"', '"'),
    "line 2: its format is 2": lambda it: it.replace('"format": 1', '"format": 2, "new": 1'),
    "line 2: it is not one JSON object": lambda it: json.dumps(json.loads(it), indent=2),
    "line 2: Expected `object`, got `array`": lambda it: f"[{it}]",
    "line 2: a value cannot be used": lambda it: it.replace('"a"', "[" * 200 + "]" * 200),
    "line 2: it is not UTF-8": lambda it: it.replace("receipt", "reçu"),
    "line 3: line 2 has the id": lambda it: f"{it}\n{it}",
}


async def test_each_slip_in_an_edit_is_named_with_its_line(cases, shop):
    first, second = cases.path.read_text().splitlines()
    for message, edit in EDITS.items():
        cases.path.write_text(f"{first}\n{edit(second)}\n", "cp1252")
        with pytest.raises(hf.UsageError, match=message):
            read_cases(str(cases.path))


async def test_tasks_that_cannot_be_run_again_are_counted_and_left_out(cases):
    class Board(BaseModel):
        text: str = ""

    board = hf.State(Board)

    @hf.worker
    async def helper(how: str) -> str:
        return await hf.ask("Well?") if how == "asks" else board.text if how == "peeks" else ""

    @hf.flow
    async def team():
        await board.apply({"text": "hello"}, board.version)
        await hf.fan_out(helper, ["asks", "peeks", "alone"])

    await hf.run(team)
    done = await cases.export(helper)
    assert done.left_out == {"had not ended": 1, "used their caller's shared state": 1}
    assert [case["inputs"] for case in cases.lines] == [{"how": "alone"}]
