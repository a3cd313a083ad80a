import asyncio
import json
import sys

import psutil
import pytest

from handoffs.mcp import eras, supervisor, wire
from handoffs.mcp.connection import Handler
from handoffs.mcp.entries import Entry
from handoffs.mcp.errors import NoAnswer, NotSent, ServerLost
from handoffs.mcp.replies import result_of
from tests.servers import HERE, events, faulty
from tests.support import until


@pytest.fixture
async def supervised(tmp_path):
    made = []

    def make(*flags, era="legacy", entry=None, **settings):
        entry = Entry.of("x", entry or faulty(tmp_path, *flags))
        idle_s, opener = (
            settings.pop("idle_s", None),
            supervisor.child_opener("x", entry, **settings),
        )
        made.append(supervisor.Supervisor("x", opener, eras.Greeting(era), idle_s=idle_s))
        return made[-1]

    yield make
    await asyncio.gather(*(each.close() for each in made))


async def call(server, tool="echo", meta=None, listener=None, timeout_s=None, **arguments):
    params = {"name": tool, "arguments": arguments, "_meta": meta or {}}
    connection, message = await server.connection(), wire.request("tools/call", params, 1)
    reply = await connection.request(message, listener=listener, timeout_s=timeout_s)
    assert reply.id == 1
    return result_of(reply, arguments).value


@pytest.mark.parametrize(
    ("flags", "wanted", "spoken"),
    [
        ("modern", "legacy", "modern"),
        ("legacy", "modern", "legacy"),
        ("legacy deaf", "modern", "legacy"),
        ("legacy touchy", "modern", "legacy"),
    ],
)
async def test_a_server_of_the_other_era_works(supervised, flags, wanted, spoken):
    server = supervised(*flags.split(), era=wanted)
    assert await call(server, text="hé", meta=eras.Greeting().envelope) == "hé"
    assert server.current.welcome.era == spoken


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_server_on_the_sdk_speaks_the_era_that_is_wanted(supervised, era):
    entry = {"command": sys.executable, "args": [HERE / "on_sdk.py"]}
    server = supervised(era=era, entry=entry)
    assert await call(server, "add", a=1, b=2) == {"result": 3}
    assert server.current.welcome.era == era
    with pytest.raises(NoAnswer):  # the SDK hides that this was a time-out
        await call(server, "send")


async def test_a_slow_server_is_not_old_and_callers_share_its_start(
    supervised, tmp_path, monkeypatch
):
    monkeypatch.setattr("handoffs.mcp.connection.Connection._probe_s", 0.2)
    server = supervised("held", era="modern")
    calls = asyncio.gather(*(call(server, text=text) for text in "ab"))
    await asyncio.sleep(0.8)
    (tmp_path / "go").touch()
    assert await calls == ["a", "b"]
    assert (server.current.welcome.era, len(events(tmp_path, "start"))) == ("modern", 1)


async def test_start_up_has_its_own_limit(supervised, tmp_path):
    with pytest.raises(NotSent, match=r"not ready in 0\.3 s"):
        await supervised("held", startup_s=0.3).connection()
    assert not any(psutil.pid_exists(int(pid)) for pid in events(tmp_path, "start"))


async def test_callers_with_one_id_and_one_token_each_get_their_own(supervised, tmp_path):
    server, heard, meta = supervised(), {"slow": [], "quick": []}, {"progressToken": "t"}
    slow, quick = (
        asyncio.create_task(call(server, meta=meta, listener=heard[it].append, text=it))
        for it in heard
    )
    assert await quick == "quick"
    (tmp_path / "answer").touch()
    assert await slow == "slow"
    for text, (told,) in heard.items():
        assert json.loads(bytes(told.params)) == {**meta, "progress": 1, "message": text}


async def test_a_time_out_cancels_the_request(supervised, tmp_path):
    server = supervised()
    with pytest.raises(TimeoutError):
        await call(server, text="slow", timeout_s=0.05)
    assert await until(lambda: events(tmp_path, "notifications/cancelled")) == ['{"requestId": 2}']


async def test_what_a_server_asks_reaches_the_handler(supervised, tmp_path):
    class Roots(Handler):
        async def asked(self, request):
            return wire.reply(request.id, {"asked": request.method})

    await call(supervised(handler=Roots()), text="ask")
    assert await until(lambda: events(tmp_path, "answered")) == ['{"asked": "roots/list"}']


async def test_a_subscription_is_known_by_its_callers_id(supervised):
    connection, heard = await supervised(era="modern").connection(), []
    listen = wire.request("subscriptions/listen", {"notifications": {}}, "mine")
    assert (await connection.request(listen, listener=heard.append)).id == "mine"
    assert json.loads(bytes(heard[0].params)) == {"_meta": {eras.SUBSCRIPTION_KEY: "mine"}}


async def test_a_crash_gives_its_cause_and_only_the_handshake_is_replayed(supervised, tmp_path):
    server = supervised()
    old = await server.connection()
    with pytest.raises(ServerLost, match=r"^exit code 37; stderr ends: fatal: disk on fire"):
        await call(server, "crash")
    assert await call(server, text="back") == "back"
    await old.close()
    assert await call(server, text="still") == "still"
    assert (len(events(tmp_path, "initialize")), len(events(tmp_path, "write"))) == (2, 1)


async def test_a_server_that_cannot_start_is_backed_off(supervised, tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "_FIRST_PAUSE_S", 20)
    (tmp_path / "broken").touch()
    server = supervised("broken")
    for _ in range(3):
        with pytest.raises(NotSent, match=r"^exit code 1; stderr ends: no database") as caught:
            await server.connection()
    assert caught.value.retry_after > 0
    assert len(events(tmp_path, "start")) == 1


async def test_an_idle_server_ends_and_comes_back(supervised):
    server = supervised(idle_s=0.1)
    await (await server.connection()).wait()
    assert await call(server, text="again") == "again"
    assert server.failures == 0
