"""At most one write, through a real bridge and a real server that logs each write it makes."""

import asyncio
import contextlib
import json
import re
import signal
import sqlite3

import aiohttp
import pytest

import handoffs as hf
from tests.bridge.support import ERAS, LEGACY, MODERN, Bridge
from tests.servers import EVERYTHING, events
from tests.support import until

READ_BACK = {"tool": "notes", "shows": "text", "complete": True}


async def begun(client, folder, text, **more):
    """A write that the server has made, and not answered."""
    before = len(events(folder, "write"))
    call = asyncio.create_task(client.call("note", text=text, **more))
    await until(lambda: len(events(folder, "write")) > before)
    return call


async def lose(client, call):
    await client.drop()
    with contextlib.suppress(aiohttp.ClientError):
        await call


async def until_run(bridge, status):
    async with bridge.ledger() as ledger:
        return await until(lambda: ledger.runs(status))


def id_in(reply, command):
    return re.search(rf"`handoffs {command} ([\w-]+)", reply.text)[1]


@pytest.mark.parametrize("era", ERAS)
async def test_a_reissue_joins_the_write_whose_stream_broke(era, serve, tmp_path):
    async with serve().client(era, "s") as client:
        await lose(client, await begun(client, tmp_path, "slow order"))
        again = asyncio.create_task(client.call("note", text="slow order"))
        await client.call("echo", text="it has arrived")
        (tmp_path / "answer").touch()
        reply = await again
    assert reply.result["content"][0]["text"] == "slow order"
    assert reply.state == "recorded" and "was not run again" in reply.text
    assert events(tmp_path, "write") == ["slow order"]
    assert not events(tmp_path, "notifications/cancelled")


async def test_a_write_sent_again_while_the_first_request_still_waits_is_one_write(serve, tmp_path):
    async with serve().client(LEGACY, "s") as client:
        first = await begun(client, tmp_path, "slow")
        second = asyncio.create_task(client.call("note", text="slow"))
        await client.call("echo", text="it has arrived")
        (tmp_path / "answer").touch()
        assert [(await first).state, (await second).state] == [None, "recorded"]
    assert events(tmp_path, "write") == ["slow"]


async def test_an_undelivered_result_is_kept_for_its_own_host_across_a_restart(serve, tmp_path):
    bridge = serve()
    async with bridge.client(MODERN, "s") as client:
        await lose(client, await begun(client, tmp_path, "slow"))
        (tmp_path / "answer").touch()
        await until_run(bridge, "completed")
        bridge.signal(signal.SIGKILL)
        bridge.start()
        async with bridge.client(MODERN, "s", host="other") as other:
            assert (await other.call("note", text="slow")).state is None
        assert (await client.call("note", text="slow")).state == "recorded"
        assert len(events(tmp_path, "write")) == 2
        assert (await client.call("note", text="slow")).state is None  # delivered, so this is new
    assert len(events(tmp_path, "write")) == 3


async def test_a_write_that_nobody_picks_up_is_canceled_and_its_late_reply_settles_it(
    serve, tmp_path
):
    bridge = serve()
    async with bridge.client(MODERN, "s") as client, bridge.ledger() as ledger:
        await lose(client, await begun(client, tmp_path, "slow"))
        assert [item.kind for item in await until(ledger.inbox)] == ["unknown"]
        assert len(events(tmp_path, "notifications/cancelled")) == 1
        assert (await client.call("note", text="slow")).state == "potentially_executed"
        (tmp_path / "answer").touch()
        await until_run(bridge, "completed")
        assert not await ledger.inbox()
        assert (await client.call("note", text="slow")).state == "recorded"
    assert events(tmp_path, "write") == ["slow"]


async def test_a_client_that_times_out_and_cancels_then_calls_again_writes_once(serve, tmp_path):
    async with serve().client(LEGACY, "s") as client:
        first = await begun(client, tmp_path, "slow", id="mine")
        await client.request("notifications/cancelled", {"requestId": "mine"})
        assert (await first).messages == []
        await until(lambda: events(tmp_path, "notifications/cancelled"))
        assert (await client.call("note", text="slow")).state == "potentially_executed"
    assert events(tmp_path, "write") == ["slow"]


@pytest.mark.parametrize("era", ERAS)
async def test_a_crash_leads_with_its_exit_code_and_holds_the_repeat_for_a_person(
    era, serve, tmp_path
):
    bridge = serve(env={"API_KEY": "hunter2-secret"})
    async with bridge.client(era, "s") as client:
        reply = await client.call("crash", text="a")
        assert reply.text.startswith("exit code 37; stderr ends: fatal: disk on fire <secret>")
        assert reply.result["isError"] and "potentially executed" in reply.text
        assert (await client.call("echo", text="alive")).text == "alive"
        again = await client.call("crash", text="a")
        assert again.text.startswith("exit code 37") and "potentially executed" in again.text
        assert events(tmp_path, "write") == ["a"]

        (item,) = json.loads(bridge.cli("inbox", "--json"))
        assert (item["id"], item["kind"]) == (id_in(reply, "resolve"), "unknown")
        assert "next identical call" in bridge.cli("resolve", item["id"], "--not-applied")
        await until_run(bridge, "failed")
        assert events(tmp_path, "write") == ["a"]  # the bridge replays no call
        second = await client.call("crash", text="a")
        bridge.cli("resolve", id_in(second, "resolve"), "--applied", "--by", "the owner")
        assert "executed, according to the owner" in (await client.call("crash", text="a")).text
    assert events(tmp_path, "write") == ["a", "a"]
    assert "hunter2" not in bridge.log.read_text() + bridge.cli("show", item["run"], "--json")


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("tools", [{}, {"note": {"key": "text"}}], ids=["plain", "keyed"])
async def test_kill_9_in_the_middle_of_a_write_gives_potentially_executed_and_one_write(
    era, tools, serve, tmp_path
):
    bridge = serve(tools=tools)
    async with bridge.client(era, "s") as client:
        call = await begun(client, tmp_path, "slow")
        bridge.signal(signal.SIGKILL)
        await lose(client, call)
        bridge.start()
        if era == LEGACY:  # it reaches the inbox with no repeat, too
            await until_run(bridge, "unknown")
        reply = await client.call("note", text="slow")
    assert "potentially executed" in reply.text and reply.result["isError"]
    assert events(tmp_path, "write") == ["slow"]
    async with bridge.ledger() as ledger:
        assert [item.id for item in await ledger.inbox()] == [id_in(reply, "resolve")]


async def test_a_write_that_times_out_goes_on_and_keeps_its_slot(serve, tmp_path):
    gates = {"gates": {"one": {"capacity": 1, "max_wait": 0.2}}}
    bridge = serve(tools={"*": {"gate": "one"}, "note": {"timeout": 0.3}}, settings=gates)
    async with bridge.client(MODERN, "s") as client:
        reply = await client.call("note", text="slow")
        assert reply.state == "potentially_executed" and "no answer in 0.3 s" in reply.text
        for tool in ("note", "echo"):
            assert "refused by the gate one" in (await client.call(tool, text="next")).text
        (tmp_path / "answer").touch()
        await until_run(bridge, "completed")
        assert (await client.call("note", text="slow")).state == "recorded"
        assert (await client.call("echo", text="next")).text == "next"
    assert events(tmp_path, "write") == ["slow"]


async def test_a_write_cut_off_by_the_drain_deadline_is_potentially_executed(serve, tmp_path):
    bridge = serve(drain=0.2)
    async with bridge.client(MODERN, "s") as client:
        call = await begun(client, tmp_path, "slow")
        await asyncio.to_thread(bridge.signal, signal.SIGTERM)
        assert (await call).state == "potentially_executed"
    async with bridge.ledger() as ledger:
        assert [item.kind for item in await ledger.inbox()] == ["unknown"]


async def test_an_approval_is_for_one_call_with_those_arguments(serve, tmp_path):
    bridge = serve(tools={"*": {"approval": True}})
    async with bridge.client(LEGACY, "s") as client:
        assert (await client.call("echo", text="a read")).text == "a read"
        asked = await client.call("note", text="a")
        assert asked.state == "needs_approval"
        assert (await client.call("note", text="a")).text == asked.text
        shown = bridge.cli("inbox")
        assert 's/note(text="a")' in shown and "--resume" not in shown
        bridge.cli("approve", id_in(asked, "approve"))
        other = await client.call("note", text="b")
        assert other.state == "needs_approval" and not events(tmp_path, "write")

        bridge.signal(signal.SIGKILL)
        bridge.start()
        await client.drop()
        bridge.cli("deny", id_in(other, "deny"), "--reason", "not that one")
        await until_run(bridge, "rejected")
        assert "not that one" in (await client.call("note", text="b")).text
        assert (await client.call("note", text="a")).text == "a"
        assert (await client.call("note", text="a")).state == "needs_approval"
    assert events(tmp_path, "write") == ["a"]


async def test_a_key_holds_after_delivery_and_for_other_hosts_who_see_no_result(serve, tmp_path):
    bridge = serve(tools={"note": {"key": "from"}})
    order = {"from": "order-1", "text": "private"}
    async with bridge.client(MODERN, "s") as one, bridge.client(LEGACY, "s", host="b") as other:
        assert (await one.call("note", **order)).state is None
        assert (await one.call("note", **order)).result["content"][0]["text"] == "private"
        same = await other.call("note", **order)
        differing = await other.call("note", **order | {"text": "other"})
        assert (same.state, differing.state) == ("recorded", "rejected")
        assert "private" not in same.text + differing.text
        assert "needs its key" in (await one.call("note", text="none")).error["message"]
    assert events(tmp_path, "write") == ["private"]


async def test_a_key_in_the_request_makes_identity_exact(serve, tmp_path):
    bridge, first, second = serve(), {"handoffs/key": "1"}, {"handoffs/key": "2"}
    async with bridge.client(MODERN, "s") as one, bridge.client(MODERN, "s", host="b") as other:
        calls = [(one, first), (one, first), (one, second), (other, first)]
        states = [(await who.call("note", text="x", meta=key)).state for who, key in calls]
        assert states == [None, "recorded", None, None]
        assert (await one.call("note", text="y", meta=first)).state == "rejected"
    assert events(tmp_path, "write") == ["x"] * 3


@pytest.mark.parametrize(
    ("tools", "error", "writes"),
    [
        ({}, "the test timed out", 2),
        ({}, "rate limit exceeded", 2),
        ({"note": {"key": "text"}}, "no such file", 1),
        ({"note": {"key": "text"}}, "Unknown tool: note", 2),
        ({"note": {"key": "text", "not_applied": ["no such"]}}, "no such file", 2),
        ({"note": {"key": "text"}}, "upstream timed out", 1),
    ],
)
async def test_a_tools_own_error_is_passed_on_and_holds_only_a_guarded_write(
    tools, error, writes, serve, tmp_path
):
    bridge = serve(tools=tools)
    async with bridge.client(LEGACY, "s") as client, bridge.ledger() as ledger:
        for _ in range(2):
            reply = await client.call("note", text="x", error=error)
            assert reply.result["isError"] and error in reply.text
            assert (reply.text == error) is (writes == 2)
        assert len(await ledger.inbox()) == 2 - writes
    assert len(events(tmp_path, "write")) == writes


async def test_an_error_holds_an_approved_write_for_a_person(serve, tmp_path):
    bridge, call = serve(tools={"note": {"approval": True}}), {"text": "x", "error": "no receipt"}
    async with bridge.client(LEGACY, "s") as client, bridge.ledger() as ledger:
        await ledger.approve(id_in(await client.call("note", **call), "approve"))
        for _ in range(2):
            reply = await client.call("note", **call)
            assert reply.state == "potentially_executed" and "no receipt" in reply.text
    assert events(tmp_path, "write") == ["x"]


async def test_a_rate_limit_is_passed_on_and_pauses_the_gate(serve):
    gates = {"gates": {"one": {"capacity": 1, "max_wait": 0.2}}}
    async with serve(tools={"*": {"gate": "one"}}, settings=gates).client(LEGACY, "s") as client:
        error = "Rate limited. Retry after 900 s"
        assert (await client.call("note", text="x", error=error)).text == error
        assert "pause" in (await client.call("echo", text="next")).text


async def test_a_read_back_settles_a_crash_either_way_and_nothing_is_replayed(serve, tmp_path):
    bridge = serve(tools={"crash": {"read_back": READ_BACK, "settle": 0.2}})
    async with bridge.client(LEGACY, "s") as client, bridge.ledger() as ledger:
        found = await client.call("crash", text="landed")
        assert "executed, according to a read-back" in found.text and not found.result["isError"]
        absent = await client.call("crash", text="refused")
        assert absent.text.startswith("exit code 37") and absent.state == "not_executed"
        assert not await ledger.inbox()
    assert sum('"crash"' in each for each in events(tmp_path, "tools/call")) == 2


async def test_a_read_back_cannot_rule_out_a_write_that_the_server_still_works_on(serve, tmp_path):
    plan = READ_BACK | {"shows": "from", "arguments": {"text": ""}}
    bridge = serve(tools={"note": {"read_back": plan, "settle": 0.1, "timeout": 0.2}})
    async with bridge.client(LEGACY, "s") as client:
        for _ in range(2):
            reply = await client.call("note", text="slow", **{"from": "not shown yet"})
            assert reply.state == "potentially_executed"
    assert events(tmp_path, "write") == ["slow"]


@pytest.mark.parametrize(
    ("client_era", "flags"), [(MODERN, []), (MODERN, ["--other-era"]), (LEGACY, ["--other-era"])]
)
async def test_the_rounds_of_an_exchange_are_one_call_under_one_approval(
    client_era, flags, tmp_path
):
    entry = {"command": EVERYTHING[0], "args": [*EVERYTHING[1:], *flags]}
    tool, asked = "test_input_required_result_multi_round", 0
    answer = {"action": "accept", "content": {"name": "Ada", "color": "red"}}
    with Bridge(tmp_path, {"s": entry | {"tools": {tool: {"approval": True}}}}) as bridge:
        async with (
            bridge.client(client_era, "s", capabilities={"elicitation": {}}) as client,
            bridge.ledger() as ledger,
        ):
            await ledger.approve(id_in(await client.call(tool), "approve"))
            params, result = {"name": tool, "arguments": {}}, {"resultType": "input_required"}
            while result.get("resultType") == "input_required":
                async with client.stream(client.message("tools/call", params)) as (_, messages):
                    async for message in messages:
                        if "method" in message:
                            asked += 1
                            await client.send(
                                {"jsonrpc": "2.0", "id": message["id"], "result": answer}
                            )
                result = message["result"]
                asked += len(questions := result.get("inputRequests", {}))
                params["inputResponses"] = dict.fromkeys(questions, answer)
                params["requestState"] = result.get("requestState")
            assert asked == 2 and not result.get("isError") and "red" in json.dumps(result)
            assert [run.status for run in await ledger.runs()] == ["completed"]


async def test_the_short_way_stores_what_the_runtime_would(serve, tmp_path):
    @hf.effect(name="s/note")
    async def note(text):
        return {"content": [{"type": "text", "text": text}], "isError": False}

    def stored(path):
        with contextlib.closing(sqlite3.connect(path)) as db:
            query = """SELECT body FROM records UNION ALL SELECT body FROM cells
                WHERE space = 'effect' UNION ALL SELECT json_array(flow, status, version, fence,
                owner, note) FROM runs"""
            return [plain(json.loads(body)) for (body,) in db.execute(query)]

    def plain(part):
        varying = ("at", "id", "run", "sender", "where", "file", "cwd", "usage")
        if isinstance(part, dict):
            if "effects" in part:
                part["effects"] = [each[1:] for each in part["effects"]]
            if "arguments" in part:  # a hash under each ledger's own key
                part["arguments"] = len(part["arguments"])
            return {key: plain(it) for key, it in part.items() if key not in varying}
        return part

    await hf.run(note, "x", ledger=tmp_path / "own.db")
    async with (bridge := serve()).client(LEGACY, "s") as client:
        await client.call("note", text="x")
    assert stored(bridge.home.ledger) == stored(tmp_path / "own.db")


async def test_a_credential_reaches_its_caller_but_not_the_ledger(serve, tmp_path):
    bridge = serve(env={"API_KEY": "hunter2-secret"})
    async with bridge.client(LEGACY, "s") as client:
        assert (await client.call("note", text="key")).text == "hunter2-secret"
        await client.call("note", text="use hunter2-secret")
    assert events(tmp_path, "write")[-1] == "use hunter2-secret"
    assert not [it for it in bridge.home.folder.glob("ledger*") if b"hunter2" in it.read_bytes()]


async def test_no_write_goes_out_unrecorded(serve, tmp_path):
    bridge = serve()
    async with bridge.client(MODERN, "s") as client, bridge.ledger() as ledger:
        await ledger.host.ledger.store.seal("was moved.", "")
        assert "was moved" in (await client.call("note", text="x")).text
        assert (await client.call("echo", text="reads go on")).text == "reads go on"
    assert not events(tmp_path, "write")
