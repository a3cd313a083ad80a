"""A real Temporal server, and runners that each have a `Runtime` of their own in this process."""

import asyncio
import contextlib
import os
import types

import pytest

import handoffs as hf
from tests.services.missing import give_up
from tests.services.temporal import HOW_TO_INSTALL, Temporal, find_program


@pytest.fixture(scope="session")
def temporal():
    if not find_program():
        give_up(HOW_TO_INSTALL)
    with Temporal() as server:
        yield server


@pytest.fixture(autouse=True)
def no_profile(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))


class Cluster:
    """Steps find `world`, and their runner's `name`, in `hf.current().deps`."""

    def __init__(self, address, stack):
        self.address, self._stack, self._serving = address, stack, {}
        self.world = types.SimpleNamespace(log=[], go=asyncio.Event())

    async def open(self, **settings):
        return await self._stack.enter_async_context(hf.Runtime(**settings))

    async def runner(self, name, *flows, queue=None, slots=100, **settings):
        deps = types.SimpleNamespace(name=name, world=self.world)
        runtime = hf.Runtime(temporal=self.address, queue=queue, flows=flows, deps=deps, **settings)
        opened = asyncio.Event()

        async def serve():
            async with runtime:
                opened.set()
                await runtime.serve(slots=slots)

        self._serving[name] = asyncio.create_task(serve())
        await opened.wait()
        return runtime

    async def stop(self, *names):
        tasks = [self._serving.pop(name) for name in names or list(self._serving)]
        for task in tasks:
            task.cancel()
        for ended in await asyncio.gather(*tasks, return_exceptions=True):
            assert isinstance(ended, asyncio.CancelledError), ended

    async def run(self, flow, *args, id="run"):
        return await self.client.outcome(await self.client.start(flow, *args, id=id))


@pytest.fixture
async def cluster(temporal):
    async with contextlib.AsyncExitStack() as stack:
        cluster = Cluster(temporal.address, stack)
        cluster.client = await cluster.open(temporal=temporal.address)
        yield cluster
        await cluster.stop()
