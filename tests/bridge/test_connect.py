"""`handoffs bridge connect` as a host runs it: a process, in front of the real bridge."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import sqlite3
import sys

import psutil
import pytest

from handoffs.bridge import control
from handoffs.bridge.home import Home
from handoffs.runtime.children import Child
from tests.bridge.support import ERAS, HANDOFFS, INFO, LEGACY, MODERN, Bridge, Client, Reply
from tests.servers import events, faulty
from tests.support import until


class Host:
    def __init__(self, process, era):
        self.process, self.era = process, era
        self.message = Client(None, era).message

    def send(self, method, params=None, id=None):
        message = self.message(method, params, id)
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        return message.get("id")

    def greet(self):
        """Without waiting for the answer, as a pipe from a file would."""
        if self.era == LEGACY:
            hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": INFO}
            self.send("initialize", hello)
            self.send("notifications/initialized")

    def begin(self, tool, **arguments):
        return self.send("tools/call", {"name": tool, "arguments": arguments})

    async def read(self):
        return json.loads(await self.process.stdout.readline())

    async def reply(self, id):
        messages = [await self.read()]
        while messages[-1].get("id") != id or "method" in messages[-1]:
            messages.append(await self.read())
        return Reply(0, {}, messages)

    async def call(self, tool, **arguments):
        return await self.reply(self.begin(tool, **arguments))


@contextlib.asynccontextmanager
async def front(home, era, server="notes"):
    process = await asyncio.create_subprocess_exec(
        *HANDOFFS,
        *("bridge", "connect", server, "--client", "host"),
        env={**os.environ, "HANDOFFS_HOME": str(home.folder), "HANDOFFS_LEDGER": ""},
        stdin=-1,
        stdout=-1,
        limit=2**27,
    )
    try:
        host = Host(process, era)
        host.greet()
        yield host
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.fixture
def bridge(tmp_path):
    with Bridge(tmp_path, {"notes": faulty(tmp_path)}) as bridge:
        yield bridge


@pytest.fixture
def home(tmp_path):
    """One whose bridge is for a front to start."""
    home = Home(tmp_path / "home")
    home.made(home.folder)
    home.config.write_text(json.dumps({"port": 0, "mcpServers": {"notes": faulty(tmp_path)}}))
    yield home
    if found := control.address(home):
        os.kill(found.pid, signal.SIGKILL)


async def test_fronts_that_start_together_share_one_bridge_which_outlives_them(home, tmp_path):
    async def use(era):
        async with front(home, era) as host:
            assert (await host.call("echo", text="café\n☕")).text == "café\n☕"
            assert not psutil.Process(host.process.pid).children()

    await asyncio.gather(*map(use, ERAS * 2))
    assert (home.logs / "bridge.log").read_text().count("Listening") == 1
    pid = control.address(home).pid
    assert {psutil.Process(int(each)).ppid() for each in events(tmp_path, "start")} == {pid}
    assert os.getsid(pid) == pid


async def test_a_bridge_is_not_ended_with_the_tree_that_started_it(home):
    code = "from handoffs.bridge import daemon, home; print(daemon.start(home.Home()).pid)"
    printed, env = [], {**os.environ, "HANDOFFS_HOME": str(home.folder), "HANDOFFS_LEDGER": ""}
    child = await Child.start([sys.executable, "-c", code], on_stdout=printed.append, env=env)
    assert await child.wait() == 0, child.stderr
    assert (await control.status(home)).pid == int(b"".join(printed))


async def test_a_failed_start_gives_its_cause_and_the_next_call_tries_again(home):
    good = home.config.read_text()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        home.config.write_text(good.replace('"port": 0', f'"port": {taken.getsockname()[1]}'))
        async with front(home, MODERN) as host:
            refused = (await host.call("note", text="once")).text
            assert "cannot listen" in refused and "not executed" in refused
            home.config.write_text(good)
            assert (await host.call("note", text="once")).text == "once"


async def test_a_session_survives_a_killed_bridge_and_a_new_port(home, tmp_path):
    async with front(home, LEGACY) as host:
        cut = host.begin("note", text="slow")
        await until(lambda: events(tmp_path, "write"))
        first = control.address(home)
        os.kill(first.pid, signal.SIGKILL)
        assert "potentially executed" in (await host.reply(cut)).text
        assert "handoffs resolve" in (await host.call("note", text="slow")).text
        assert (await host.call("echo", text="back")).text == "back"
        assert control.address(home).pid != first.pid
        assert (await control.status(home)).servers[0].sessions == 1
    assert events(tmp_path, "write") == ["slow"]


async def test_a_forgotten_session_is_set_up_again_once(bridge, tmp_path):
    async with front(bridge.home, LEGACY) as host:
        await host.reply(host.send("resources/subscribe", {"uri": "file:///a"}))
        bridge.signal(signal.SIGTERM)
        with contextlib.closing(sqlite3.connect(bridge.home.ledger)) as ledger, ledger:
            assert ledger.execute("DELETE FROM cells WHERE space = 'session'").rowcount == 1
        bridge.start()
        ids = {host.begin("note", text=f"n{each}") for each in range(3)}
        replies = [await host.read() for _ in ids]
        assert {each["id"] for each in replies if not each["result"]["isError"]} == ids
    assert sorted(events(tmp_path, "write")) == ["n0", "n1", "n2"]
    assert len(events(tmp_path, "initialize")) == 2


@pytest.mark.parametrize("era", ERAS)
async def test_a_canceled_or_deserted_write_is_not_counted_as_delivered(bridge, tmp_path, era):
    async with front(bridge.home, era) as host:
        canceled = host.begin("note", text="slow canceled")
        await until(lambda: events(tmp_path, "write"))
        host.send("notifications/cancelled", {"requestId": canceled})
        await host.call("echo", text="after the cancel")
        if era == LEGACY:  # a modern cancel is a cut, which the bridge gives time to be picked up
            await until(lambda: events(tmp_path, "notifications/cancelled"))
        deserted = host.begin("note", text="slow deserted")
        await until(lambda: len(events(tmp_path, "write")) == 2)
        host.process.stdin.close() if era == LEGACY else host.process.terminate()
        [last] = map(json.loads, (await host.process.stdout.read()).splitlines())
        assert last["id"] == deserted and last["result"]["isError"]

    (tmp_path / "answer").touch()
    [server] = events(tmp_path, "start")
    await until(lambda: not psutil.pid_exists(int(server)))  # which the front's DELETE brings about
    async with bridge.client(era, "notes") as again:
        for text in ("slow canceled", "slow deserted"):
            state = (await again.call("note", text=text)).result["_meta"]["handoffs/state"]
            assert state in ("recorded", "potentially_executed")
    assert len(events(tmp_path, "write")) == 2


async def test_what_cannot_be_passed_on_is_answered(bridge):
    async with front(bridge.home, MODERN) as host, front(bridge.home, LEGACY, "nots") as astray:
        deep = '{"jsonrpc":"2.0","method":"ping","params":' + "[" * 999 + "]" * 999 + ',"id":"d"}'
        host.process.stdin.write(f"\nnot json\n{deep}\r\n".encode())
        assert (await host.read())["error"]["code"] == -32700
        assert "nested over" in (await host.reply("d")).error["message"]
        assert "over 64 MB" in (await host.call("echo", text="x" * 2**26)).error["message"]
        assert len((await host.call("echo", text="x", times=2**21)).text) == 2**21
        assert "/notes/mcp" in (await astray.reply(1)).error["message"]
