"""Real processes, through one named gate, at a real HTTP server that counts what it holds."""

import asyncio
import time

import pytest
from aiohttp import web

import handoffs as hf
from tests.support import until

CLIENT = """
    import asyncio, collections, sys
    import aiohttp
    import handoffs as hf

    url, me, calls = sys.argv[1], sys.argv[2], int(sys.argv[3])

    @hf.source(gate=hf.Gate("service", capacity=5), retries=1, context="http")
    async def fetch(n, http):
        async with http.get(url, params={"from": me}, raise_for_status=True) as response:
            return await response.text()

    @hf.flow
    async def flood():
        outcomes = await hf.fan_out(fetch, range(calls), limit=calls)
        return dict(collections.Counter(each.status for each in outcomes))

    async def main():
        async with aiohttp.ClientSession() as http:
            print((await hf.run(flood, deps=http)).value)

    asyncio.run(main())
"""


class Service:
    """It goes on with a request whose client has died, as real servers do."""

    def __init__(self):
        self.inside, self.peak, self.starts = [], 0, []
        self.answer = lambda client: asyncio.sleep(0.005)

    async def handle(self, request):
        client = request.query["from"]
        self.inside.append(client)
        self.peak = max(self.peak, len(self.inside))
        self.starts.append((client, time.time()))
        try:
            return await self.answer(client) or web.Response(text="ok")
        finally:
            self.inside.remove(client)


@pytest.fixture
async def service():
    service, app = Service(), web.Application()
    app.router.add_get("/", service.handle)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    service.url = f"http://127.0.0.1:{runner.addresses[0][1]}/"
    yield service
    await runner.cleanup()


async def outputs(processes):
    return [
        (await asyncio.to_thread(process.communicate, timeout=150))[0].strip()
        for process in processes
    ]


async def test_four_floods_never_exceed_the_gate_and_a_dead_holders_slots_come_back(
    service, programs
):
    killed = asyncio.Event()

    async def answer(client):
        if client == "doomed":
            await killed.wait()
        await asyncio.sleep(0.3 if client == "doomed" else 0.005)

    service.answer = answer
    doomed = programs.start(CLIENT, service.url, "doomed", 200)
    await until(lambda: len(service.inside) == 5)
    others = [programs.start(CLIENT, service.url, client, 200) for client in "abc"]
    async with hf.Runtime() as runtime:

        async def all_are_waiting():
            return len(await runtime.runs("running")) == 4

        await until(all_are_waiting)
        (gate,) = await runtime.gates()
        assert (gate.name, [each.name for each in gate.holders]) == ("service", ["fetch"] * 5)
        doomed.kill()
        killed.set()
        assert await outputs(others) == ["{'completed': 200}"] * 3
        (gate,) = await runtime.gates()
    assert (service.peak, gate.in_use, gate.admitted) == (5, 0, 605)
    first_half = {client for client, _ in service.starts[5:305]}
    assert first_half == set("abc"), "no process may starve the others"


async def test_after_a_429_no_process_starts_a_call_until_the_time_has_passed(service, programs):
    both, paused, refused_at = asyncio.Event(), asyncio.Event(), []

    async def answer(client):
        if len({client for client, _ in service.starts}) == 2:
            both.set()
        if not both.is_set():
            return await asyncio.sleep(0.2)
        if len(service.inside) == 5 and not refused_at:
            refused_at.append(time.time())
            return web.Response(status=429, headers={"Retry-After": "2"})
        # The others stay inside until the client has had the 429, so no call is on its way.
        return await paused.wait() and None

    service.answer = answer
    clients = [programs.start(CLIENT, service.url, client, 200) for client in "ab"]
    await until(lambda: refused_at)
    async with hf.Runtime() as runtime:

        async def is_paused():
            return (await runtime.gates())[0].paused_until

        await until(is_paused)
    paused.set()
    assert await outputs(clients) == ["{'completed': 200}"] * 2
    later = [at - refused_at[0] for _, at in service.starts if at > refused_at[0]]
    assert (min(later) >= 2, service.peak) == (True, 5)
