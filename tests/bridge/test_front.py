"""Who may come in, what may be sent, and what policy hides."""

import json
import stat
import subprocess

import aiohttp

from handoffs.mcp import wire
from tests.bridge.support import HANDOFFS, LEGACY, MODERN
from tests.servers import events


async def test_a_request_needs_a_hosts_token_and_must_not_come_from_a_web_page(serve, tmp_path):
    bridge = serve()
    token = bridge.cli("bridge", "token", "host").strip()
    async with bridge.client(MODERN, "s") as client:
        for headers, status in [
            ({"Authorization": "Bearer wrong"}, 401),
            ({"Authorization": ""}, 401),
            ({"Authorization": f"Bearer {bridge.home.token('admin')}"}, 403),
            ({"Origin": "https://example.com"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": "127.0.0.1.example.com"}, 403),
            ({"Content-Type": "text/plain"}, 415),
        ]:
            assert (await client.request("tools/list", headers=headers)).status == status, headers
        assert not events(tmp_path, "start")
        assert client.token == token and (await client.request("tools/list")).status == 200
    for path in (bridge.home.tokens / "host", bridge.home.ledger, bridge.home.logs):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
    assert token not in bridge.log.read_text()


async def test_a_host_can_give_no_order_even_where_tokens_are_off(serve):
    bridge = serve(auth=False)
    url = bridge.url().replace("/mcp", "/control")
    for token, status in [("", 401), (bridge.home.token("host"), 403)]:
        headers = {"Authorization": f"Bearer {token}"}
        async with aiohttp.request("POST", url, json={"action": "stop"}, headers=headers) as reply:
            assert reply.status == status


def test_no_auth_is_refused_off_loopback_before_anything_listens(tmp_path):
    words = ["bridge", "serve", "--no-auth", "--host", "0.0.0.0", "--port", "0", "--", "true"]
    ran = subprocess.run([*HANDOFFS, *words], capture_output=True, text=True, timeout=60)
    assert ran.returncode == 2 and "leave out --no-auth" in ran.stderr


async def test_a_bad_message_is_refused_with_its_cause_and_the_bridge_goes_on(serve):
    bridge = serve()
    async with bridge.client(LEGACY, "s") as client, aiohttp.ClientSession() as http:

        async def post(body):
            async with http.post(client.url, data=body, headers=client.headers({})) as reply:
                return reply.status, await reply.text()

        async def endless():
            for _ in range(wire.MAX_BYTES // 2**20 + 1):
                yield b" " * 2**20

        def call(params):
            return b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": %b}' % params

        for body, status, cause in [
            (b"{", 400, "is not JSON-RPC"),
            (b"[]", 400, "A batch has"),
            (b"[" * 100_000, 400, "nested over 200"),
            (endless(), 413, "over 64 MB"),
            (call(b"[1]"), 400, "malformed"),
            (call(b'{"name": 7}'), 200, "`name` of a tool"),
            (call(b'{"name": "note", "arguments": [1]}'), 200, "as an object"),
            (call(b'{"name": "note", "arguments": {"text": 1e999}}'), 200, "out of range"),
            (call(b'{"name": "note", "arguments": {"text": "\xff"}}'), 400, "UTF-8"),
        ]:
            got, text = await post(body)
            assert got == status and cause in text, text

        status, text = await post(json.dumps([client.message("ping") for _ in range(3)], indent=1))
        assert status == 200 and text.count('"result":{}') == 3
        assert (await client.call("echo", text="still here")).text == "still here"


async def test_policy_hides_tools_and_overrules_their_hints(serve, tmp_path):
    bridge = serve(
        tools={"crash": {"hidden": True}, "note": {"read": True}, "echo": {"read": False}}
    )
    async with bridge.client(LEGACY, "s") as client, bridge.ledger() as ledger:
        page = (await client.request("tools/list", {"cursor": "2"})).result["tools"]
        assert [tool["name"] for tool in page] == ["note"]
        assert (await client.call("crash")).error["message"] == "Unknown tool: crash"
        for tool in ("note", "notes", "echo", "unlisted"):
            await client.call(tool, text="x")
        assert [run.flow for run in await ledger.runs()] == ["s/unlisted", "s/echo"]


async def test_a_policy_for_a_misspelt_tool_lets_no_call_through(serve, tmp_path):
    async with serve(tools={"noet": {"approval": True}}).client(LEGACY, "s") as client:
        assert "names 'noet'" in (await client.call("note", text="x")).text
    assert not events(tmp_path, "write")
