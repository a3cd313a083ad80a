import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import handoffs as hf
from handoffs.testing import JumpClock

START = datetime(2030, 1, 1, tzinfo=UTC)


async def test_a_clock_with_a_start_moves_only_by_jumps_and_sleeps():
    clock = JumpClock(START)
    await asyncio.sleep(0.01)
    clock.jump(timedelta(minutes=1))
    await clock.sleep(0.01)
    assert clock.datetime() == START + timedelta(seconds=60.01)


async def test_a_jump_ends_the_timers_that_it_passes_in_order():
    clock, fired = JumpClock(START), []
    timers = {n: clock.call_later(n, lambda n=n: fired.append(n)) for n in (300, 100, 200, 900)}
    timers[200].cancel()
    clock.jump(300)
    await asyncio.sleep(0)
    assert fired == [100, 300]


def test_time_does_not_jump_back():
    with pytest.raises(hf.UsageError, match="from 0 up"):
        JumpClock().jump(-1)
