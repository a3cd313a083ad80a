"""Remote servers through the real bridge: the official SDK's, and one that misbehaves."""

import asyncio
import base64
import contextlib
import itertools
import json
import ssl
import subprocess
import time

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from handoffs.bridge import control
from handoffs.mcp import tokens, wire
from handoffs.mcp.connection import Handler
from handoffs.mcp.entries import Entry, RemoteEntry, TokenCommand
from handoffs.mcp.eras import Greeting
from handoffs.mcp.errors import NotSent
from handoffs.mcp.remote import Remote as Shared
from handoffs.mcp.remote import RemoteConnection
from handoffs.mcp.sse import Events
from tests.bridge.official_clients import python
from tests.bridge.support import ERAS, LEGACY, MODERN, Bridge, end
from tests.bridge.test_connect import front
from tests.servers import EVERYTHING
from tests.servers.remote import Remote, error, event, stream
from tests.support import forever, until

SECRET = "s3cr3t-0123456789"
NAMES = (f"far{each}" for each in itertools.count())


def certificate(folder, name):
    path = folder / f"{name}.pem"
    made = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    who = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", path.with_suffix(".key"), "-out", path]
    subprocess.run(["openssl", *made.split(), *who, *files], check=True, capture_output=True)
    return path


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bridge")
    bridge = Bridge(folder, {})
    bridge.env |= {"FAR_TOKEN": SECRET, "SSL_CERT_FILE": str(certificate(folder, "trusted"))}
    with bridge:
        yield bridge
        assert "Traceback" not in bridge.log.read_text()


async def added(bridge, **entry):
    name = next(NAMES)
    bridge.home.config.write_text(json.dumps({"mcpServers": {name: entry}}))
    await control.order(bridge.home, "reload")
    return name


@contextlib.asynccontextmanager
async def reached(bridge, remote, era=MODERN, **entry):
    async with bridge.client(era, await added(bridge, **{"url": remote.url} | entry)) as client:
        yield client


def state(reply):
    return reply.result.get("_meta", {}).get("handoffs/state")


def kept(bridge):
    """All that the bridge has logged or recorded."""
    files = [bridge.log, *bridge.home.logs.iterdir(), *bridge.home.folder.glob("ledger.db*")]
    return b"".join(each.read_bytes() for each in files).decode(errors="replace")


def command(folder, script):
    """A token command, which counts its runs."""
    args = ["-c", f"echo >> runs; n=$(($(wc -l < runs))); {script}"]
    return {"command": "sh", "args": args, "cwd": str(folder)}


def runs(folder):
    return (folder / "runs").read_text().count("\n")


def admitting(good):
    def door(http, _):
        given = http.headers.get("Authorization", "")
        if given.removeprefix("Bearer ") not in good:
            return web.Response(status=401, text=f"Bad {given} for {http.raw_path}")
        return None

    return door


@pytest.fixture(scope="module")
def official():
    process = subprocess.Popen([*EVERYTHING, "--http"], stdout=subprocess.PIPE, text=True)
    with process.stdout:
        yield process.stdout.readline().strip()
    end(process)


@pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
@pytest.mark.parametrize("era", ERAS)
async def test_the_official_client_reaches_the_official_server(bridge, official, era):
    asks = "test_elicitation" if era == LEGACY else "test_input_required_result_elicitation"
    arguments = {"message": "Who?"} if era == LEGACY else {}
    who = {"name": "Ada", "username": "Ada", "email": "ada@example.com"}
    seen = await python(
        url=bridge.url(await added(bridge, url=official + "/")),  # which it redirects
        token=bridge.home.token("official"),
        era=era,
        calls=[("test_tool_with_progress", {}), (asks, arguments)],
        answers={"elicitation": {"action": "accept", "content": who}},
    )
    assert seen["progress"][:2] == [0, 50]
    assert "Ada" in seen["results"][1]["content"][0]["text"]


@pytest.mark.parametrize("theirs", ERAS)
@pytest.mark.parametrize("ours", ERAS)
async def test_each_era_reaches_each_era_with_the_headers_that_it_needs(bridge, theirs, ours):
    async with Remote(theirs) as remote:
        name = await added(bridge, url=remote.url, headers={"X-Team": "a", "accept": "text/html"})
        async with front(bridge.home, ours, name) as host:  # which has not seen the tools
            assert (await host.call("note", text="one", zone=" Zürich")).text == "one"
            host.process.stdin.close()
            await host.process.wait()
        if theirs == LEGACY:
            await until(lambda: remote.requests("DELETE"))
    [call] = remote.requests("tools/call")
    assert call.headers["X-Team"] == "a"
    assert call.headers.getall("Accept") == ["application/json, text/event-stream"]


def hang_up(http, _):
    http.transport.abort()
    return web.Response()


async def test_a_write_that_may_have_run_is_never_sent_again(bridge, tmp_path):
    deep = "[" * 300 + "]" * 300
    faults = {
        "broke": hang_up,  # on a connection that has been kept alive
        "HTTP 401": lambda *_: web.Response(status=401, headers={"WWW-Authenticate": "Bearer"}),
        "HTTP 403": lambda *_: web.Response(status=403),
        "HTTP 404": lambda *_: web.Response(status=404),
        "HTTP 502": lambda *_: web.Response(status=502, text="<h1>Bad gateway</h1>"),
        "HTTP 307": lambda *_: web.Response(status=307, headers={"Location": "/moved"}),
        "no reply": lambda http, reply: stream(http, event(reply)[:-1]),
        "not JSON-RPC": lambda *_: web.Response(text="<p>Sign in</p>", content_type="text/html"),
        "nested": lambda http, _: stream(http, f"data: {deep}\n\n".encode()),
        "over 64 MB": lambda http, _: stream(http, b"data: ", *[b"x" * 2**23] * 9),
        "is over 64": lambda *_: web.Response(body=b" " * (2**26 + 1)),
    }
    token = command(tmp_path, "echo token-$n")
    async with Remote(LEGACY) as remote, reached(bridge, remote, token=token) as client:
        for cause, fault in faults.items():
            remote.faults.append(fault)
            lost = await client.call("note", text=cause)
            assert (state(lost), cause in lost.text) == ("potentially_executed", True), lost.text
            assert state(await client.call("note", text=cause)) == "potentially_executed"
            assert (await client.call("echo", text="next")).text == "next"
    assert remote.writes == list(faults)


@pytest.mark.parametrize("status", [404, 400])
async def test_a_forgotten_session_is_heard_of_and_the_next_call_works(bridge, status):
    def door(http, message):
        session = http.headers.get("Mcp-Session-Id")
        is_unknown = session and session not in remote.sessions
        return error(status, message.get("id"), -32000, "No valid session") if is_unknown else None

    async with Remote(LEGACY) as remote, reached(bridge, remote, LEGACY) as client:
        remote.door = door
        await client.call("note", text="before")
        await until(lambda: remote.requests("GET"))
        remote.sessions.clear()
        refused = await client.call("note", text="after")
        assert state(refused) == "not_executed" and "forgotten the session" in refused.text
        assert (await client.call("note", text="after")).text == "after"
    assert remote.writes == ["before", "after"]


async def test_a_server_that_is_down_or_asks_for_a_pause_has_run_nothing(bridge):
    def door(_, message):
        is_call = message["method"] == "tools/call"
        return web.Response(status=429, headers={"Retry-After": "120"}) if is_call else None

    async with Remote(MODERN) as remote, reached(bridge, remote) as client:
        remote.door = door
        for cause in ("HTTP 429", "asked for a pause"):
            refused = await client.call("note", text="limited")
            assert state(refused) == "not_executed" and cause in refused.text
            assert "Try again in 1" in refused.text
        assert len(remote.requests("tools/call")) == 1
    async with Remote(MODERN) as remote, reached(bridge, remote) as client:
        await client.call("echo", text="up")
        await remote.__aexit__()
        assert state(await client.call("note", text="down")) == "not_executed"


async def test_a_broken_legacy_stream_is_resumed_and_news_comes_on_the_get_stream(bridge):
    async def break_off(http, reply):
        remote.replays["7"] = event(reply)
        return hang_up(http, await stream(http, b"id: 7\nretry: 10\ndata:\n\n", b"data: {"))

    changed = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
    async with Remote(LEGACY) as remote, reached(bridge, remote, LEGACY) as client:
        remote.faults.append(break_off)
        assert (await client.call("note", text="café ☕")).text == "café ☕"
        async with client.stream() as (_, messages):
            for each in (None, changed):  # the first stream ends, and another is opened
                remote.unasked.put_nowait(each)
            assert await anext(messages) == changed
    assert remote.writes == ["café ☕"]


@pytest.mark.parametrize("era", ERAS)
async def test_a_cancel_reaches_the_server_in_the_way_of_its_era(bridge, era):
    async with Remote(era) as remote, reached(bridge, remote, LEGACY) as client:
        remote.faults.append(lambda *_: forever())
        call = asyncio.create_task(client.call("echo", id=9, text="slow"))
        await until(lambda: not remote.faults)
        await client.request("notifications/cancelled", {"requestId": 9})
        await call
        await until(lambda: remote.requests("tools/call")[0].transport is None)
        if era == LEGACY:
            await until(lambda: remote.requests("notifications/cancelled"))
        assert len(remote.requests("notifications/cancelled")) == (era == LEGACY)


async def test_many_callers_share_one_refresh_and_nothing_empty_is_kept(bridge, tmp_path):
    good, token = {f"{SECRET}-2"}, command(tmp_path, f"[ $n = 1 ] || echo {SECRET}-$n")
    async with Remote(MODERN) as remote:
        remote.door = admitting(good)
        name = await added(bridge, url=remote.url, token=token)

        async def note(host):
            async with bridge.client(MODERN, name, host=host) as client:
                return (await client.call("note", text=f"{host} {min(good)[-1]}")).text

        assert "printed no token" in await note("a")
        assert not remote.seen
        assert await asyncio.gather(*map(note, "abcdef")) == [f"{each} 2" for each in "abcdef"]
        good.clear()
        good.add(f"{SECRET}-3")
        assert await asyncio.gather(*map(note, "abcdef")) == [f"{each} 3" for each in "abcdef"]
    assert runs(tmp_path) == 3
    assert len(remote.requests("tools/call")) == 12


async def test_no_credential_is_logged_recorded_or_quoted(bridge, tmp_path):
    def telling(http, reply):
        reply["result"]["content"][0]["text"] = f"You are {http.headers['Authorization']}"
        return web.json_response(reply)

    async with Remote(MODERN) as remote:
        remote.door, remote.faults = admitting({SECRET}), [telling]
        async with reached(bridge, remote, token={"env": "FAR_TOKEN"}) as client:
            await client.call("note", text="who am I?")
            remote.faults.append(lambda _, reply: error(400, reply["id"], 1, f"Not {SECRET}"))
            assert (await client.call("echo", text="")).error["message"] == "Not <secret>"
        assert "You are Bearer <secret>" in kept(bridge)
        remote.door = admitting(())
        for entry, cause in [
            ({"token": SECRET}, "Check its `token`"),
            ({"url": f"{remote.url}/{SECRET}?id={SECRET}%2B"}, "HTTP 401"),
            ({"url": remote.url.replace("//", f"//me:{SECRET}@")}, "Bad Basic <secret>"),
            ({"token": command(tmp_path, f"set -x; echo {SECRET}; exit 3")}, "exit code 3"),
            ({"token": command(tmp_path, f"echo Your token: {SECRET}")}, "more than a token"),
            ({"token": {"command": "no-such-command"}}, "did not start"),
        ]:
            async with reached(bridge, remote, **entry) as client:
                said = (await client.call("note", text="refused")).text
                assert cause in said and SECRET not in said
    assert SECRET not in kept(bridge)


async def test_a_redirect_to_another_origin_or_method_is_not_followed(bridge):
    async with Remote(MODERN) as remote, Remote(MODERN) as other:
        for status, target in [(307, other.url), (302, "/elsewhere"), (308, "/mcp")]:
            to = {"Location": target}
            remote.door = lambda *_, status=status, to=to: web.Response(status=status, headers=to)
            async with reached(bridge, remote, token=SECRET) as client:
                assert f"HTTP {status} is a redirect" in (await client.call("note", text="x")).text
    assert not other.seen
    assert {http.path for http, _ in remote.seen} == {"/mcp"}


async def test_only_a_trusted_certificate_is_accepted(bridge, tmp_path):
    for path, heard in [
        (bridge.folder / "trusted.pem", "private"),
        (certificate(tmp_path, "stranger"), "certificate verify failed"),
    ]:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(path, path.with_suffix(".key"))
        async with Remote(MODERN, tls) as remote, reached(bridge, remote) as client:
            assert heard in (await client.call("echo", text="private")).text


async def test_a_proxy_is_taken_from_the_environment_but_never_for_loopback(monkeypatch):
    async with Remote(MODERN) as proxy, Remote(MODERN) as near:
        monkeypatch.setenv("http_proxy", proxy.origin)
        monkeypatch.setenv("no_proxy", "spared.invalid")
        for url in ("http://far.invalid/mcp", near.url):
            connection = RemoteConnection(Shared("far", RemoteEntry(url)), Handler())
            await connection.start()
            await connection.greet(Greeting("modern"))
            await connection.close()
        assert Shared("far", RemoteEntry("http://spared.invalid/mcp")).proxy is None
    assert [http.host for http, _ in proxy.seen] == ["far.invalid"]
    assert len(near.seen) == 1


def credentials(folder, script, **more):
    entry = Entry.of("far", command(folder, script))
    return tokens.Credentials(RemoteEntry("https://far.invalid", token=TokenCommand(entry, **more)))


@pytest.mark.parametrize("stated_by", ["jwt", "json", "setting"])
async def test_a_token_is_renewed_before_it_expires(tmp_path, monkeypatch, stated_by):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    claims = base64.urlsafe_b64encode(json.dumps({"exp": now + 100}).encode()).decode().rstrip("=")
    script = {
        "jwt": f"echo e30.{claims}.t$n",
        "json": """echo '{"access_token": "t'$n'", "expires_in": "100"}'""",
        "setting": "echo Bearer t$n",
    }[stated_by]
    far = credentials(tmp_path, script, lifetime=100 if stated_by == "setting" else 3600)

    async def token():
        return (await far.headers())["Authorization"][-2:]

    assert await token() == "t1"
    now += 60
    assert (await token(), runs(tmp_path)) == ("t1", 1)
    now += 20
    assert await token() == "t1"  # nobody waits for the next one
    await until(lambda: runs(tmp_path) == 2)
    now += 19
    assert await token() == "t2"


async def test_a_token_command_has_a_time_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tokens, "COMMAND_S", 0.1)
    with pytest.raises(NotSent, match="did not finish"):
        await credentials(tmp_path, "sleep 60").headers()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.text('é☕\u2028 :a\\"', max_size=4), min_size=1, max_size=3),
    st.sampled_from(["\n", "\r", "\r\n"]),
    st.integers(1, 40),
)
def test_events_are_the_same_wherever_a_stream_is_split(texts, line_end, size):
    lines = ["\ufeffretry: 250", ": comment", "event: other", "data: skipped", ""]
    for number, text in enumerate(texts):
        message = json.dumps({"jsonrpc": "2.0", "method": text}, ensure_ascii=False, indent=0)
        lines += [f"id: {number}", *(f"data:{each}" for each in message.split("\n")), ""]
    data, events = line_end.join([*lines, "id: unfinished", "data: {"]).encode(), Events()
    chunks = [data[at : at + size] for at in range(0, len(data), size)]
    found = [each for chunk in chunks for each in events.feed(chunk)]
    assert [wire.parse(each)[0].method for each in found] == texts
    assert (events.last_id, events.retry_s) == (str(len(texts) - 1), 0.25)
