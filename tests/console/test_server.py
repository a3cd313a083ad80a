import json
import signal
import subprocess
import sys
import urllib.request

import aiohttp
import pytest
import pytest_asyncio
from yarl import URL

import handoffs as hf
from tests.console.flows import asks, incident, survey, waiting

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(loop_scope="module")
async def client(address):
    url = URL(address)
    headers = {"Authorization": f"Bearer {url.query['token']}"}
    async with aiohttp.ClientSession(url.origin(), headers=headers) as session:
        yield session


async def read(client, view, code=200, **query):
    async with client.get(f"/api/{view}", params=query) as reply:
        assert reply.status == code
        return await reply.json()


async def test_nothing_is_served_without_the_token(address):
    url = URL(address)
    async with aiohttp.ClientSession(url.origin()) as stranger:
        for path in ("/", "/?token=wrong", "/?token=é", "/static/main.js", "/api/runs", "/other"):
            assert (await stranger.get(path)).status == 401
        assert (await stranger.post("/api/decide")).status == 401
        assert (await stranger.get("/api/runs", params=url.query)).status == 401


async def test_the_cookie_which_other_ports_see_opens_no_data(address):
    url = URL(address)
    async with aiohttp.ClientSession(
        url.origin(), cookie_jar=aiohttp.CookieJar(unsafe=True)
    ) as web:
        arrival = await web.get(url.path_qs)
        assert url.query["token"] not in arrival.headers["Set-Cookie"]
        assert "script-src 'self';" in arrival.headers["Content-Security-Policy"]
        assert (await web.get("/static/main.js")).status == 200
        assert (await web.get("/api/runs")).status == 401
        assert (await web.post("/api/decide")).status == 401


@pytest.mark.parametrize("header", [{"Host": "other.test"}, {"Origin": "http://127.0.0.1:1"}])
async def test_a_request_from_another_page_is_refused_even_with_the_token(client, header):
    assert (await client.get("/api/runs", headers=header)).status == 403


async def test_a_decision_on_what_was_not_shown_is_refused(client):
    await hf.run(incident, "checkout", id="a")
    await hf.run(incident, "search", id="b")
    a, b = [await read(client, "item", id=(await waiting(run)).id) for run in "ab"]
    decision = {"id": b["id"], "verb": "approve"}
    for wrong in ({"digest": a["digest"]}, {}, {"digest": b["digest"], "verb": "answer"}):
        assert (await client.post("/api/decide", json=decision | wrong)).status == 400
    assert (await read(client, "inbox"))["count"] == 2
    for _ in range(2):
        reply = await client.post("/api/decide", json=decision | {"digest": b["digest"]})
        assert (await reply.json())["state"] == "approved"


async def test_runs_are_searched_filtered_and_paged(client):
    async with hf.Runtime() as runtime:
        await runtime.outcome(await runtime.start(asks, "Which colour?", id="asks"))
        for number in range(51):
            await runtime.outcome(await runtime.start(survey, 0, id=f"survey {number}"))

    async def ids(**query):
        return [run["id"] for run in (await read(client, "runs", **query))["runs"]]

    first = await ids()
    assert first[0] == "survey 50"
    assert await ids(before=first[-1]) == ["survey 0", "asks"]
    assert await ids(text="COLOUR") == await ids(status="input_required") == ["asks"]
    assert await ids(flow="asks", status="completed") == []


async def test_looking_creates_no_ledger_and_wrong_names_are_explained(client, ledger):
    assert (await read(client, "news"))["ledgers"] == []
    assert (await read(client, "inbox"))["count"] == 0
    assert "no ledger at" in (await read(client, "run", 400, run="a"))["error"]
    assert not ledger.parent.exists()
    await hf.run(survey, 1, id="a")
    assert "no run 'b'" in (await read(client, "graph", 400, run="b"))["error"]
    assert "no step" in (await read(client, "why", 400, run="a", step="x"))["error"]
    assert "whole number" in (await read(client, "news", 400, seen="x"))["error"]
    assert "no ledger 'x'" in (await read(client, "runs", 400, ledger="x"))["error"]


async def test_the_command_prints_its_address_and_refuses_a_port_in_use():
    command = [sys.executable, "-m", "handoffs", "ui", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as ui:
        try:
            address = json.loads(b"".join(ui.stdout.readline() for _ in range(3)))["address"]
            with urllib.request.urlopen(address) as page:
                assert b"main.js" in page.read()
            again = subprocess.run([*command, f"--port={URL(address).port}"], capture_output=True)
            assert (again.returncode, b"Give another with --port" in again.stderr) == (2, True)
        finally:
            ui.send_signal(signal.SIGINT)
        assert b"Traceback" not in ui.stderr.read()
    assert ui.returncode == 130
