"""`handoff`, `options` and `fan_out`."""

import asyncio
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

import handoffs as hf
from handoffs.testing import JumpClock
from tests.support import across_a_park, answer_all, forever, handed_off


@hf.worker
async def add(a: int, b: int) -> int:
    return a + b


class HurriedClock(JumpClock):
    """Skips each wait, so that the time it reads is the time that was waited."""

    async def sleep(self, delay_s):
        self.jump(max(delay_s, 0))


class PushBack(Exception):
    def __init__(self, retry_after):
        self.response = SimpleNamespace(status_code=429, headers={"Retry-After": retry_after})


async def attempts_at(error, retries):
    clock = HurriedClock(datetime(2030, 1, 1, tzinfo=UTC))
    began, times = clock.now(), []

    @hf.source(retries=retries)
    async def flaky():
        times.append(round(clock.now() - began, 3))
        if hf.current().attempt < 4:
            raise error
        return "up"

    return (await handed_off(flaky, clock=clock)).status, times


async def test_retries_back_off_and_are_bounded():
    assert await attempts_at(ConnectionError(), 9) == ("completed", [0, 0.1, 0.3, 0.7])
    assert await attempts_at(ConnectionError(), 1) == ("failed", [0, 0.1])


@pytest.mark.parametrize("header", ["20", "Tue, 01 Jan 2030 00:00:20 GMT"])
async def test_a_retry_waits_as_long_as_the_server_asks(header):
    assert await attempts_at(PushBack(header), 1) == ("failed", [0, 20])


@pytest.mark.parametrize("error", [PushBack("86400"), FileNotFoundError()])
async def test_what_another_attempt_cannot_change_is_not_retried(error):
    assert await attempts_at(error, 3) == ("failed", [0])


async def test_recorded_attempts_are_not_made_again():
    attempts = []

    @hf.worker(retries=2)
    async def flaky():
        attempts.append(hf.current().attempt)
        return 1 / (len(attempts) - 1)

    @hf.flow
    async def flow():
        return [(await hf.handoff(flaky)).value, await hf.ask("Go on?")]

    assert (await across_a_park(flow)).value == [1, "yes"]
    assert attempts == [1, 2]


def time_of_day() -> str:
    return "noon"


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: hf.handoff(len, []), "Decorate it"),
        (lambda: hf.handoff(add(1, 2)), "already called"),
        (lambda: hf.handoff(hf.source(time_of_day)()), "time_of_day was already called"),
        (lambda: hf.handoff(add, 1), "missing b"),
        (lambda: hf.handoff(add, 1, object()), "context="),
        (lambda: hf.options(add, timout=1), "no `timout`"),
        (lambda: hf.options(add, timeout=-1), "from 0 up"),
        (lambda: hf.fan_out(add, "ab"), "list of inputs"),
        (lambda: hf.fan_out(add, [], limit=0), "from 1 up"),
        (lambda: hf.run(add, 1, 2), "hf.handoff"),
    ],
)
async def test_a_mistake_in_a_call_is_explained(mistake, advice):
    @hf.flow
    async def flow():
        await mistake()

    outcome = await hf.run(flow)
    assert (outcome.reason.code, advice in outcome.reason.message) == ("wrong_use", True)


async def test_a_handoff_outside_a_run_says_how_to_start_one():
    with pytest.raises(hf.UsageError, match=r"hf\.run"):
        await hf.handoff(add, 1, 2)


async def test_fan_out_keeps_input_order_and_its_limit_and_draws_inputs_lazily():
    drawn, ended, leads = [], [], []

    def inputs():
        for n in range(40):
            drawn.append(n)
            leads.append(len(drawn) - len(ended))
            yield n

    @hf.worker
    async def uneven(n):
        await asyncio.sleep(n * 7 % 5 / 1000)
        ended.append(n)
        return 1 / 0 if n == 5 else n

    @hf.flow
    async def flow():
        return [getattr(each, "value", None) for each in await hf.fan_out(uneven, inputs(), 4)]

    assert (await hf.run(flow)).value == [None if n == 5 else n for n in range(40)]
    assert (max(leads), ended != sorted(ended)) == (4, True)


async def test_fan_out_starts_each_clock_at_admission():
    clock = JumpClock()

    @hf.worker(timeout=100)
    async def minute(n):
        clock.jump(60)
        await asyncio.sleep(0.001)

    @hf.flow
    async def flow():
        return [each.status for each in await hf.fan_out(minute, range(5), limit=1)]

    assert (await hf.run(flow, clock=clock)).value == ["completed"] * 5


async def test_fan_out_takes_async_inputs_and_several_arguments():
    async def inputs():
        yield (1, 2)
        yield {"a": 3, "b": 4}

    @hf.flow
    async def flow():
        return [each.value for each in await hf.fan_out(add, inputs()) + await hf.fan_out(add, [])]

    assert (await hf.run(flow)).value == [3, 7]


async def test_inputs_that_break_cancel_what_was_admitted():
    stopped = []

    @hf.worker
    async def endless(n):
        try:
            await forever()
        finally:
            stopped.append(n)

    async def inputs():
        yield 1
        await asyncio.sleep(0.01)
        raise OSError("the list is gone")

    @hf.flow
    async def flow():
        await hf.fan_out(endless, inputs())

    assert ((await hf.run(flow)).status, stopped) == ("failed", [1])


async def test_an_input_that_waits_for_a_person_gives_up_its_place():
    at_work, most = set(), []

    @hf.worker
    async def careful(n):
        await hf.ask(f"May I do {n}?")
        at_work.add(n)
        await asyncio.sleep(0.005)
        most.append(len(at_work))
        at_work.remove(n)
        return n

    @hf.flow
    async def flow():
        return [each.value for each in await hf.fan_out(careful, range(7), limit=2)]

    await hf.run(flow, id="r")
    assert len(await answer_all()) == 7
    assert ((await hf.run(flow, id="r")).value, max(most)) == (list(range(7)), 2)


async def test_a_run_does_not_park_while_a_fan_out_has_a_retry_to_make():
    done = []

    @hf.worker(retries=1)
    async def mixed(n):
        if n == 0:
            await hf.ask("Go on?")
        done.append(1 / (hf.current().attempt - 1))

    @hf.flow
    async def flow():
        await hf.fan_out(mixed, range(2))

    assert ((await hf.run(flow)).status, done) == ("input_required", [1])


async def test_fan_out_takes_its_inputs_by_name():
    @hf.flow
    async def flow():
        return [each.value for each in await hf.fan_out(add, inputs=[(1, 2)], limit=1)]

    assert (await hf.run(flow)).value == [3]


async def test_a_worker_that_is_the_whole_run_has_its_retries_and_keeps_its_writes():
    sent = []

    @hf.effect
    async def send(text):
        sent.append(text)

    @hf.worker(tools=[send], retries=2, checks=[lambda attempt: attempt == 3])
    async def flaky(text: str) -> int:
        await send(text)
        if hf.current().attempt == 2:
            await hf.ask("Go on?")
        return hf.current().attempt

    outcome = await across_a_park(flaky, "hello")
    assert (outcome.value, sent, outcome.done) == (3, ["hello"], ("flaky",))
    assert [check.result for check in outcome.checks] == ["holds"]
    assert (await hf.run(hf.options(flaky, retries=0), "again")).status == "rejected"
