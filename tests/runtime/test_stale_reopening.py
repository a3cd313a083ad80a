import handoffs as hf
from handoffs.testing import JumpClock


async def test_continuing_a_stale_run_reads_again_even_after_a_later_read():
    clock, reads = JumpClock(), []

    @hf.source(max_age=60)
    async def load():
        reads.append(1)
        return len(reads)

    @hf.source
    async def other():
        return 0

    @hf.worker(tools=[load, other])
    async def slow_once():
        found = await load()
        await other()
        clock.jump(100 if len(reads) == 1 else 0)
        return found

    @hf.flow
    async def flow():
        return await hf.handoff(slow_once)

    assert (await hf.run(flow, id="r", clock=clock)).status == "stale"
    assert (await hf.run(flow, id="r", clock=clock)).value == 2
