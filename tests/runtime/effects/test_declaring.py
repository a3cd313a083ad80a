import asyncio
import inspect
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
