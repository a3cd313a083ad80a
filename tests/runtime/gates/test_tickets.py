"""One process at a gate. Each test runs with a gate in memory and with one in the ledger."""

import asyncio
import itertools
import threading
import time

import pytest

import handoffs as hf
from handoffs.testing import JumpClock
from tests.support import answer_all, forever, until


@pytest.fixture(params=[None, "downstream"])
def name(request):
    return request.param


class Downstream:
    def __init__(self):
        self.inside = self.peak = 0
        self.starts = []

    async def call(self, label, weight=1, takes=0.005):
        self.inside += weight
        self.peak = max(self.peak, self.inside)
        self.starts.append((label, time.time()))
        try:
            await asyncio.sleep(takes)
        finally:
            self.inside -= weight
        return label


class TooManyRequests(Exception):
    status_code = 429

    def __init__(self, wait):
        self.headers = {"Retry-After": str(wait)}


async def all_at_once(target, inputs, **settings):
    @hf.flow
    async def flood():
        return await hf.fan_out(target, inputs, limit=len(inputs))

    return (await hf.run(flood, **settings)).value


async def test_a_flood_enters_in_order_and_never_over_capacity(name):
    gate, service = hf.Gate(name, capacity=5), Downstream()

    @hf.source(gate=gate)
    async def read(n):
        return await service.call(n)

    outcomes = await all_at_once(read, range(60))
    assert [each.value for each in outcomes] == [n for n, _ in service.starts] == list(range(60))
    statistics = gate.statistics()
    assert (service.peak, statistics.admitted, statistics.in_use) == (5, 60, 0)


async def test_a_heavy_call_is_not_overtaken_by_light_ones(name):
    service = Downstream()

    @hf.source(gate=hf.Gate(name, capacity=4), weight=lambda size: size)
    async def read(n, size):
        return await service.call(n, size)

    outcomes = await all_at_once(read, [(0, 1), (1, 4), (2, 1), (3, 3), (4, 5)])
    assert ([n for n, _ in service.starts], service.peak) == ([0, 1, 2, 3], 4)
    assert "weighs 5" in outcomes[4].reason.message


async def test_a_source_with_no_gate_gets_a_generous_one():
    service = Downstream()

    @hf.source
    async def read(n):
        return await service.call(n, takes=0.05)

    assert {each.status for each in await all_at_once(read, range(200))} == {"completed"}
    assert service.peak == 64


async def test_starts_are_spaced_to_the_rate(name):
    gate, since = hf.Gate(name, rate=5, per=0.2), []

    @hf.source(gate=gate)
    async def read(n):
        since.extend(it.since for it in gate.statistics().holders if it.step == hf.current().step)

    await all_at_once(read, range(6))
    assert len(since) == 6
    assert min(b - a for a, b in itertools.pairwise(since)) >= 0.04 - 1e-6


@pytest.mark.parametrize("max_wait", [0, 0.05])
async def test_a_refusal_is_counted_and_names_the_holder(name, max_wait):
    gate = hf.Gate(name, capacity=1, max_wait=max_wait)

    @hf.source(gate=gate)
    async def read(n):
        await until(lambda: gate.statistics().refused)

    held, refused = await all_at_once(read, [0, 1])
    assert (held.status, refused.status, refused.reason.code) == (
        "completed",
        "failed",
        "gate_refused",
    )
    assert f"read ({held.id})" in refused.reason.message


async def test_choosing_availability_is_recorded(name):
    gate = hf.Gate(name, capacity=1, max_wait=0.02, on_timeout="proceed")

    @hf.source(gate=gate)
    async def read(n):
        await until(lambda: gate.statistics().proceeded)

    first, second = await all_at_once(read, [0, 1])
    assert (first.notes, second.status) == ((), "completed")
    assert "went ahead" in second.notes[0]


async def test_a_time_out_starts_at_the_slot_and_not_in_the_line(name):
    clock, started = JumpClock(), []

    @hf.source(gate=hf.Gate(name, capacity=1), timeout=60)
    async def read(n):
        started.append(n)
        clock.jump(40)
        await asyncio.sleep(0.005)

    outcomes = await all_at_once(read, range(4), clock=clock)
    assert {each.status for each in outcomes} == {"completed"}


@pytest.mark.parametrize("decorator", [hf.source, hf.effect])
async def test_a_timed_out_thread_keeps_its_slot_until_it_has_really_ended(name, decorator):
    gate, release, order = hf.Gate(name, capacity=1), threading.Event(), []

    @decorator(gate=gate, timeout=0.05)
    def slow():
        release.wait(30)
        order.append("slow ended")

    @hf.source(gate=gate)
    async def quick():
        order.append("quick began")

    @hf.flow
    async def both():
        timed_out = await hf.handoff(slow)
        waiting = asyncio.create_task(quick())
        await until(lambda: gate.statistics().waiting)
        await asyncio.sleep(0.05)
        release.set()
        await waiting
        return timed_out.status

    await hf.run(both)
    assert order == ["slow ended", "quick began"]


async def test_a_canceled_waiter_and_a_canceled_holder_leave_nothing_behind(name):
    gate = hf.Gate(name, capacity=1)

    @hf.source(gate=gate)
    async def read(n):
        return n if n == 9 else await forever()

    @hf.flow
    async def impatient():
        flood = asyncio.create_task(hf.fan_out(read, range(3)))
        await until(lambda: gate.statistics().waiting == 2)
        flood.cancel()
        return await read(9)

    assert (await hf.run(impatient)).value == 9
    assert (gate.statistics().in_use, gate.statistics().waiting) == (0, 0)


@pytest.mark.parametrize(("parents", "capacity"), [(1, 1), (3, 3)])
async def test_parents_that_hold_every_slot_get_an_error_and_not_a_hang(name, parents, capacity):
    gate, arrived = hf.Gate(name, capacity=capacity), asyncio.Barrier(parents)

    @hf.source(gate=gate)
    async def read(n):
        return n

    @hf.worker(gate=gate, tools=[read])
    async def parent(n):
        await arrived.wait()
        return await read(n)

    codes = sorted(each.reason.code for each in await all_at_once(parent, range(parents)))
    assert codes == ["gate_deadlock"] + ["ok"] * (parents - 1)


async def test_waiting_for_a_person_holds_no_slot(name):
    gate, service = hf.Gate(name, capacity=1), Downstream()

    @hf.worker(gate=gate)
    async def careful(n):
        await hf.ask(f"Go on with {n}?")
        return await service.call(n)

    @hf.flow
    async def everyone():
        return [each.value for each in await hf.fan_out(careful, range(3))]

    assert (await hf.run(everyone, id="r")).status == "input_required"
    assert len(await answer_all()) == 3
    assert ((await hf.run(everyone, id="r")).value, service.peak) == ([0, 1, 2], 1)


async def test_a_recheck_reads_in_the_slot_of_its_effect(name):
    gate, clock, reads = hf.Gate(name, capacity=1), JumpClock(), []

    @hf.source(gate=gate, max_age=60)
    async def level():
        reads.append(1)
        return 7

    @hf.effect(gate=gate)
    async def act():
        return "done"

    @hf.flow
    async def slow():
        await level()
        clock.jump(120)
        return await act()

    assert ((await hf.run(slow, clock=clock)).value, len(reads)) == ("done", 2)


@pytest.mark.parametrize(
    "error",
    [
        TooManyRequests(0.2),
        RuntimeError("API rate limit exceeded. Please try again in 200ms."),
        RuntimeError("Too many requests; retry after 0.2 seconds"),
    ],
)
async def test_push_back_pauses_the_gate_for_all(name, error):
    service = Downstream()

    @hf.source(gate=hf.Gate(name, capacity=1))
    async def read(n):
        await service.call(n, takes=0)
        if n == 0:
            raise error

    first, second = await all_at_once(read, [0, 1])
    assert (first.reason.code, first.reason.retry_after) == ("rate_limited", 0.2)
    assert second.status == "completed"
    assert service.starts[1][1] - service.starts[0][1] >= 0.2


@pytest.mark.parametrize("on_timeout", ["refuse", "proceed"])
async def test_a_long_pause_fails_the_waiters_at_once_with_the_time(name, on_timeout):
    calls = []

    @hf.source(gate=hf.Gate(name, capacity=1, on_timeout=on_timeout))
    async def read(n):
        calls.append(n)
        await asyncio.sleep(0.02)
        raise TooManyRequests(3000)

    outcomes = await all_at_once(read, range(3))
    assert ({each.reason.code for each in outcomes}, calls) == ({"rate_limited"}, [0])
    assert 2990 < outcomes[2].reason.retry_after <= 3000


async def test_an_error_that_only_mentions_a_rate_limit_pauses_nothing():
    gate = hf.Gate(capacity=1)

    @hf.source(gate=gate)
    async def read(path):
        raise FileNotFoundError(path)

    (outcome,) = await all_at_once(read, ["docs/rate-limit.md"])
    assert (outcome.reason.code, gate.statistics().paused_until) == ("definite_error", 0)


def test_a_gate_with_no_name_holds_across_the_threads_of_a_process():
    service, lock = Downstream(), threading.Lock()

    @hf.source(gate=hf.Gate(capacity=2))
    def read(n):
        with lock:
            service.inside += 1
            service.peak = max(service.peak, service.inside)
        time.sleep(0.01)
        with lock:
            service.inside -= 1
            service.starts.append(n)

    threads = [
        threading.Thread(target=asyncio.run, args=(all_at_once(read, range(10)),)) for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(service.starts), service.peak) == (30, 2)


@pytest.mark.parametrize(
    "settings",
    [{"capacity": 0}, {"rate": 0}, {"max_wait": -1}, {"on_timeout": "drop"}, {"name": 5}],
)
def test_a_wrong_setting_is_refused_when_the_gate_is_made(settings):
    with pytest.raises(hf.UsageError, match="Give"):
        hf.Gate(**settings)


@pytest.mark.parametrize("fanned", [False, True])
async def test_a_worker_that_gives_up_on_a_person_goes_on_only_with_its_slot(name, fanned):
    gate, taken, given_up = hf.Gate(name, capacity=1), asyncio.Event(), asyncio.Event()
    order = []

    @hf.worker(optional=True)
    async def asks(question):
        return await hf.ask(question)

    @hf.worker(gate=gate)
    async def impatient():
        asking = asyncio.create_task(hf.fan_out(asks, ["May I?"]) if fanned else hf.ask("May I?"))
        await taken.wait()
        asking.cancel()
        given_up.set()
        await asyncio.wait([asking])
        order.append("impatient")

    @hf.worker(gate=gate)
    async def other():
        taken.set()
        await given_up.wait()
        await asyncio.sleep(0.05)
        order.append("other")

    @hf.flow
    async def flow():
        await asyncio.gather(impatient(), other())

    assert ((await hf.run(flow)).status, order) == ("completed", ["other", "impatient"])
