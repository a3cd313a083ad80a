"""Writes meet servers that are busy, fail halfway or talk oddly, and people who step in."""

import asyncio
import json
import math
import signal

import pytest

from handoffs.bridge import control
from handoffs.runtime.pruning import Pruning
from tests.bridge.support import LEGACY, MODERN
from tests.bridge.test_writes import id_in, lose, until_run
from tests.servers import HERE, events
from tests.support import until

ROOTS = {"roots": {}}


@pytest.fixture
def awkward(serve):
    def start(*flags, **options):
        return serve(args=["-IS", str(HERE / "awkward.py"), *flags], **options)

    return start


async def held(folder, request):
    """The task of a request whose write the server has made, and not answered."""
    before, task = len(events(folder, "write")), asyncio.create_task(request)
    await until(lambda: len(events(folder, "write")) > before)
    return task


def answering(client, interim, **arguments):
    state, asked = interim.result["requestState"], interim.result["inputRequests"]
    more = {"requestState": state, "inputResponses": {key: {"roots": []} for key in asked}}
    return client.request("tools/call", {"name": "plain", "arguments": arguments, **more})


async def test_an_error_in_answer_to_a_cancel_does_not_say_that_nothing_was_written(
    awkward, tmp_path
):
    bridge = awkward()
    async with bridge.client(LEGACY, "s") as client, bridge.ledger() as ledger:
        first = await held(tmp_path, client.call("plain", id="mine", hold=True))
        await client.request("notifications/cancelled", {"requestId": "mine"})
        await first
        await until(lambda: ledger.runs("unknown", "failed"))
        (tmp_path / "answer").touch()
        assert (await client.call("plain", hold=True)).state == "potentially_executed"
    assert len(events(tmp_path, "write")) == 1


async def test_an_error_reaches_its_host_as_it_was_and_the_ledger_without_credentials(awkward):
    bridge = awkward("--api-key", "hunter2-99")
    async with bridge.client(MODERN, "s") as client:
        said = '{"content": [{"type": "text", "text": "pwd\\u003dswordfish \\u0068unter2-99"}], '
        reply = await client.call("plain", result=said + '"isError": true}')
    assert reply.text == "pwd=swordfish hunter2-99"
    stored = b"".join(it.read_bytes() for it in bridge.home.folder.glob("ledger*"))
    assert b"pwd=<secret> <secret>" in stored and b"pwd=swordfish" not in stored


async def test_a_tool_that_failed_halfway_is_not_run_again_for_a_reissue(awkward, tmp_path):
    bridge = awkward()
    async with bridge.client(MODERN, "s") as client, bridge.ledger() as ledger:
        call = {"text": "copied 3 of 5, then: permission denied", "hold": True, "fails": True}
        await lose(client, await held(tmp_path, client.call("plain", **call)))
        await bridge.status()
        (tmp_path / "answer").touch()
        await until(lambda: ledger.runs("completed", "failed"))
        reply = await client.call("plain", **call)
    assert len(events(tmp_path, "write")) == 1
    assert reply.state == "recorded" and reply.result["isError"] and "3 of 5" in reply.text


async def test_a_reissue_joins_its_write_though_the_server_is_too_busy_to_list_its_tools(
    awkward, tmp_path
):
    async with awkward("serial", tools={"*": {"timeout": 20}}).client(LEGACY, "s") as client:
        changed = json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        call = {"text": "long", "hold": True, "says": changed}
        await lose(client, await held(tmp_path, client.call("plain", **call)))
        again = asyncio.create_task(client.call("plain", **call))
        await client.request("ping")
        (tmp_path / "answer").touch()
        assert (await again).state == "recorded"
    assert len(events(tmp_path, "tools/list")) == len(events(tmp_path, "write")) == 1


async def test_a_write_gets_its_input_while_its_process_drains(awkward, tmp_path):
    bridge = awkward("legacy", drain=5)
    async with bridge.client(MODERN, "s", capabilities=ROOTS) as client:
        interim = await client.call("plain", text="x", asks="roots/list")
        recycling = asyncio.create_task(control.recycle(bridge.home))
        await bridge.status()
        assert (await answering(client, interim, text="x", asks="roots/list")).text == "x"
        await recycling


async def test_a_repeat_that_finds_no_server_is_not_told_that_nothing_changed(awkward, tmp_path):
    bridge = awkward("broken")
    async with bridge.client(MODERN, "s") as client:
        call = await held(tmp_path, client.call("plain", hold=True))
        bridge.signal(signal.SIGKILL)
        await lose(client, call)
        (tmp_path / "broken").touch()
        bridge.start()
        assert (await client.call("plain", hold=True)).state == "potentially_executed"
        assert (await client.call("plain", text="another")).state == "failed"


async def test_a_later_round_is_sent_once_and_giving_up_after_it_leaves_doubt(awkward, tmp_path):
    bridge, call = awkward(), {"rounds": 2, "hold": True}
    async with bridge.client(MODERN, "s", capabilities=ROOTS) as client, bridge.ledger() as ledger:
        first = await client.call("plain", **call)
        await lose(client, await held(tmp_path, answering(client, first, **call)))
        await bridge.status()
        (tmp_path / "answer").touch()
        while (await bridge.status()).in_flight:
            pass
        assert (await answering(client, first, **call)).result["requestState"] == "2"
        assert (await client.call("plain", **call)).result["requestState"] == "2"
        assert len(events(tmp_path, "write")) == 1

        await client.call("plain", text="only asked", rounds=1)
        await asyncio.to_thread(bridge.signal, signal.SIGTERM)
        assert [run.status for run in await ledger.runs()] == ["failed", "unknown"]


async def test_a_modern_client_is_asked_only_what_it_can_answer(awkward, tmp_path):
    async with awkward("legacy").client(MODERN, "s", capabilities=ROOTS) as client:
        for method in ("elicitation/create", "tasks/list"):
            assert (await client.call("plain", text="done", asks=method)).text == "done"
    assert [json.loads(it)["error"]["code"] for it in events(tmp_path, "answered")] == [-32601] * 2


async def test_an_approval_for_one_credential_does_not_hold_for_another(awkward, tmp_path):
    env = {"TEST_KEY": "test-secret", "LIVE_KEY": "live-secret"}
    bridge = awkward(env=env, tools={"approved": {"approval": True}})
    async with bridge.client(LEGACY, "s") as client, bridge.ledger() as ledger:
        await ledger.approve(id_in(await client.call("approved", text="test-secret"), "approve"))
        assert (await client.call("approved", text="live-secret")).state == "needs_approval"
        assert (await client.call("approved", text="test-secret")).text == "test-secret"


async def test_a_call_made_right_after_its_twin_was_delivered_is_new(awkward, tmp_path):
    bridge = awkward(tools={"plain": {"gate": "g"}}, settings={"gates": {"g": {"capacity": 9}}})
    async with bridge.client(MODERN, "s") as client:

        async def states(text):
            return [(await client.call("plain", text=text)).state for _ in range(10)]

        assert await asyncio.gather(*map(states, "abcd")) == [[None] * 10] * 4
    assert len(events(tmp_path, "write")) == 40


async def test_a_new_key_in_the_policy_does_not_free_a_write_in_doubt(awkward, tmp_path):
    bridge = awkward()
    async with bridge.client(MODERN, "s") as client:
        call = await held(tmp_path, client.call("plain", text="x", hold=True))
        bridge.signal(signal.SIGKILL)
        await lose(client, call)
        (tmp_path / "answer").touch()
        config = json.loads(bridge.home.config.read_text())
        config["mcpServers"]["s"]["tools"] = {"plain": {"key": "text"}}
        bridge.home.config.write_text(json.dumps(config))
        bridge.start()
        assert (await client.call("plain", text="x", hold=True)).state == "potentially_executed"
    assert events(tmp_path, "write") == ["x"]


async def test_a_credential_that_is_also_a_number_damages_no_record(awkward, tmp_path):
    bridge = awkward(env={"API_KEY": "12345678"})
    async with bridge.client(MODERN, "s") as client:
        call = {"hold": True, "result": '{"content": [], "structuredContent": {"n": 12345678}}'}
        await lose(client, await held(tmp_path, client.call("plain", **call)))
        await bridge.status()
        (tmp_path / "answer").touch()
        await until_run(bridge, "completed")
        assert (await client.call("plain", **call)).result["structuredContent"] == {"n": 12345678}
        assert (await client.call("plain", text="x", n=12345678)).text == "x"


async def test_a_stopping_bridge_takes_no_new_work(awkward, tmp_path):
    bridge = awkward()
    async with bridge.client(MODERN, "s") as client, bridge.client(MODERN, "s") as late:
        await late.call("written")
        call = await held(tmp_path, client.call("plain", text="last", hold=True))
        bridge.process.terminate()
        while (reply := await late.call("written")).state is None:
            assert len(events(tmp_path, "start")) == 1
        assert "is stopping" in reply.text
        (tmp_path / "answer").touch()
        assert (await call).text == "last"


async def test_a_client_that_listens_does_not_put_off_a_scheduled_recycling(awkward):
    async with awkward(recycle=0.3).client(MODERN, "s") as client, asyncio.timeout(20):
        reply = await client.request("subscriptions/listen", {"notifications": {}})
        assert reply.result["resultType"] == "complete"


async def test_canceling_and_pruning_runs_hides_no_write(awkward, tmp_path):
    bridge = awkward(tools={"approved": {"approval": True}})
    async with bridge.client(LEGACY, "s") as client, bridge.ledger() as ledger:
        cancel = ledger.host.desk.cancel  # with no process of its own to end the run
        doubted = await held(tmp_path, client.call("plain", id="mine", text="lost", hold=True))
        await client.request("notifications/cancelled", {"requestId": "mine"})
        await doubted
        await ledger.cancel((await until_run(bridge, "unknown"))[0].id)
        reply = await client.call("plain", text="lost", hold=True)
        assert [item.id for item in await ledger.inbox()] == [id_in(reply, "resolve")]

        call = await held(tmp_path, client.call("plain", text="made", hold=True))
        await cancel((await ledger.runs("running"))[0].id, None)
        (tmp_path / "answer").touch()
        assert (await call).text == "made"

        await ledger.approve(id_in(await client.call("approved"), "approve"))
        await cancel((await ledger.runs("ready"))[0].id, None)
        while await ledger.runs("ready", "running"):
            await asyncio.sleep(0.05)
        await Pruning(ledger.host.ledger, math.inf).go()
        assert (await client.call("approved")).text.startswith("Not executed")
        assert (await client.call("plain", text="lost", hold=True)).state == "potentially_executed"
    assert events(tmp_path, "write") == ["lost", "made"]
