import asyncio
import inspect
import re
import subprocess
import sys
import threading

import pytest
from pydantic import SecretStr

import handoffs as hf
from tests.runtime.effects.world import Bank, decide, inbox, states, verdict
from tests.support import across_a_park, handed_off, on_disk

SECRET = "hunter2-hunter2"


async def test_an_effect_is_a_real_function_that_refuses_outside_a_run():
    bank = Bank()
    assert inspect.iscoroutinefunction(bank.pay)
    assert list(inspect.signature(bank.pay).parameters) == ["order", "amount"]
    with pytest.raises(hf.UsageError, match="outside a run"):
        await bank.pay("a")
    assert bank.paid == []


async def test_plain_functions_work_off_the_loop_and_know_their_effect():
    seen = []

    @hf.effect(context="db")
    def insert(row: str, db) -> str:
        seen.append((hf.current().effect_id, threading.current_thread(), db))
        raise TimeoutError

    @insert.read_back
    def find(row: str, db) -> str:
        seen.append((hf.current().effect_id, threading.current_thread(), db))
        return row

    @hf.worker(tools=[insert])
    def work():
        return insert("row")

    outcome = await hf.run(work, deps=(db := object()))
    assert outcome.value == "row"
    assert {(id, handle) for id, _, handle in seen} == {(outcome.effects[0].id, db)}
    assert threading.current_thread() not in [thread for _, thread, _ in seen]


@pytest.mark.parametrize("kind", [hf.source, hf.worker, hf.effect])
async def test_a_source_an_effect_or_a_worker_without_the_tool_cannot_write(kind):
    bank = Bank()

    @kind
    async def intruder():
        await bank.pay("a")

    assert (await hf.run(intruder)).status != "completed"
    assert bank.paid == []


@pytest.mark.parametrize(
    "settings",
    [
        {"key": "order"},
        {"key": lambda a, b, c: a},
        {"settle": -1},
        {"not_applied": "KeyError"},
        {"approval": lambda a, b, c: True},
        {"rests_on": 7},
    ],
)
def test_a_wrong_setting_is_refused_when_the_effect_is_declared(settings):
    with pytest.raises(hf.UsageError):
        Bank(**settings)


def test_a_read_back_that_does_not_fit_is_refused_before_it_is_needed():
    with pytest.raises(hf.UsageError, match="does not fit pay"):
        Bank().pay.read_back(lambda a, b, c: None)


@pytest.mark.parametrize(("result", "code"), [(object(), "result_lost"), ("x", "invalid_output")])
async def test_a_bad_result_does_not_make_a_retry_write_again(result, code):
    written = []

    @hf.effect(retries=2)
    async def write() -> int:
        written.append(1)
        return result

    outcome = await handed_off(write)
    assert (outcome.reason.code, states(outcome), written) == (code, ["submitted"], [1])


@pytest.mark.parametrize("key", [lambda token: token, lambda token: token.get_secret_value()])
async def test_a_secret_argument_is_sent_but_never_stored_or_shown(ledger, key):
    sent = []

    @hf.effect(key=key, approval=True)
    async def revoke(token: SecretStr):
        sent.append(token.get_secret_value())
        raise ConnectionError(f"could not revoke {sent[-1]}")

    for id in "12":
        await hf.run(revoke, SecretStr(SECRET + id), id=id)
        item = await decide("approve", kind="approval")
        outcome = await hf.run(revoke, SecretStr(SECRET + id), id=id)
    assert sent == [SECRET + "1", SECRET + "2"]
    assert SECRET not in repr([item, outcome, outcome.effects, await inbox()])
    assert SECRET.encode() not in on_disk(ledger)


@pytest.mark.parametrize("read_back", [False, True])
async def test_a_secret_result_is_read_back_on_resume_or_lost_but_never_made_again(
    ledger, read_back
):
    minted, seen = [], []

    @hf.effect
    async def mint() -> SecretStr:
        minted.append(1)
        return SecretStr(SECRET)

    if read_back:
        mint.read_back(lambda: SecretStr(SECRET))

    @hf.flow
    async def flow():
        seen.append((await mint()).get_secret_value())
        await hf.ask("Go on?")

    outcome = await across_a_park(flow)
    assert verdict(outcome) == (("completed", "ok") if read_back else ("failed", "result_lost"))
    assert (minted, seen) == ([1], [SECRET] * (1 + read_back))
    assert SECRET.encode() not in on_disk(ledger)


async def test_many_effects_of_one_flow_all_land_once():
    bank = Bank()

    @hf.flow
    async def flow():
        await asyncio.gather(*(bank.pay("a") for _ in range(200)))

    assert len((await hf.run(flow)).effects) == len(set(bank.ids)) == len(bank.paid) == 200


PROGRAM = """
from typing import assert_type

import handoffs as hf


@hf.effect(key=lambda order: order, approval=True)
async def pay(order: str) -> int:
    return 1


@pay.read_back
async def find(order: str) -> int | None:
    return None


@pay.compensate
async def refund(order: str, result: int) -> str:
    return "refunded"


@hf.effect
def note(text: str) -> bool:
    return True


class Shop:
    @hf.effect(context="self")
    async def ship(self, order: str) -> float:
        return 1.0


@hf.worker(tools=[pay, note])
async def work() -> None:
    assert_type(await pay("a"), int)
    assert_type(await find("a"), int | None)
    assert_type(await refund("a"), str)
    assert_type(await hf.handoff(pay, "a"), hf.Outcome[int])
    assert_type(await hf.handoff(note, "a"), hf.Outcome[bool])
    assert_type(await hf.compensate(), hf.Outcome[list[str]])
    assert_type(await Shop().ship("a"), float)
    await pay(1)  # wrong
    await Shop().ship(1)  # wrong
    hf.effect(aproval=True)  # wrong
"""


def test_mypy_keeps_an_effects_signature(tmp_path, pytestconfig):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-pydantic_ai.*]\nfollow_imports = skip\n")
    cache = pytestconfig.cache.mkdir("mypy")
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", cache, "program.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = {int(line) for line in re.findall(r"^program\.py:(\d+): error", report, re.MULTILINE)}
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert found == wrong, report
