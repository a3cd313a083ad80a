"""The bridge's processes, with real servers, signals and restarts."""

import asyncio
import json
import shlex
import signal
import sys

import psutil
import pytest

from handoffs.bridge import control
from tests.bridge.support import ERAS, LEGACY, MODERN, Bridge
from tests.servers import HERE, events, faulty
from tests.support import until


def starts(folder):
    return list(map(int, events(folder, "start")))


def is_gone(process):
    try:
        process = psutil.Process(process) if isinstance(process, int) else process
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("flags", ["legacy", "legacy deaf", "legacy touchy", "modern"])
async def test_a_client_of_either_era_reaches_a_server_of_one(flags, serve):
    bridge = serve(*flags.split())
    for era in ERAS:
        async with bridge.client(era, "s") as client:
            for tool in ("echo", "note"):
                reply = await client.call(tool, text="é€😀", meta={"progressToken": "t"})
                assert reply.text == "é€😀"
                assert reply.messages[0]["params"]["progressToken"] == "t"
                assert era == LEGACY or reply.result["resultType"] == "complete"


@pytest.mark.parametrize("era", ERAS)
async def test_calls_that_share_an_id_and_a_progress_token_each_get_their_own(era, serve):
    async with serve().client(era, "s") as client:
        texts, meta = [f"call {number}" for number in range(40)], {"progressToken": 1}
        replies = await asyncio.gather(
            *(client.call("echo", id=1, meta=meta, text=it) for it in texts)
        )
    assert [each.text for each in replies] == texts
    assert [[it["params"]["message"] for it in each.messages[:-1]] for each in replies] == [
        [text] for text in texts
    ]
    assert {each.messages[-1]["id"] for each in replies} == {1}


async def test_junk_on_a_servers_output_does_no_harm_and_large_results_arrive_whole(serve):
    async with serve().client(LEGACY, "s") as client:
        for text in ("junk line", "junk json", "junk bytes", "junk partial"):
            assert (await client.call("echo", text=text)).text == text
        for tool in ("echo", "note"):
            assert (await client.call(tool, text="€", times=10**6)).text == "€" * 10**6


@pytest.mark.parametrize(("share", "processes"), [(False, 4), (True, 2)])
async def test_each_session_and_each_host_has_its_own_process_unless_told(
    share, processes, serve, tmp_path
):
    bridge = serve(share=share)
    assert (await bridge.status()).health == "unknown" and not starts(tmp_path)
    for era, host in [(LEGACY, "a"), (LEGACY, "a"), (MODERN, "a"), (MODERN, "a"), (MODERN, "b")]:
        async with bridge.client(era, "s", host=host) as client:
            assert (await client.call("echo", text=host)).text == host
    status = await bridge.status()
    assert status.processes == sorted(starts(tmp_path)) and len(status.processes) == processes
    assert status.health == "ok"


async def test_a_session_survives_a_restart_with_its_handshake_and_its_subscriptions(
    serve, tmp_path
):
    bridge = serve()
    async with bridge.client(LEGACY, "s", capabilities={"roots": {}}) as client:
        await client.request("logging/setLevel", {"level": "error"})
        await client.request("resources/subscribe", {"uri": "a:b"})
        await client.call("note", text="once")
        bridge.signal(signal.SIGKILL)
        bridge.start()
        await client.drop()
        async with bridge.client(LEGACY, "s", host="thief", session=client.session) as thief:
            assert (await thief.call("echo", text="x")).status == 404
        assert (await client.call("echo", text="back")).text == "back"
        for method in ("initialize", "logging/setLevel", "resources/subscribe"):
            first, second = events(tmp_path, method)
            assert first == second
        assert events(tmp_path, "write") == ["once"]

        assert await client.end_session() == 200
        await until(lambda: is_gone(starts(tmp_path)[-1]))
        assert (await client.call("echo", text="x")).status == 404


async def test_a_servers_request_waits_for_a_stream_and_is_answered_by_the_client(serve, tmp_path):
    async with serve().client(LEGACY, "s", capabilities={"roots": {}}) as client:
        reply = await client.request(
            "tools/call", {"name": "echo", "arguments": {"text": "ask"}}, headers={"Accept": "*/*"}
        )
        assert len(reply.messages) == 1
        async with client.stream() as (_, messages):
            asked = await anext(messages)
        await client.send({"jsonrpc": "2.0", "id": asked["id"], "result": {"roots": []}})
        assert await until(lambda: events(tmp_path, "answered")) == ['{"roots": []}']


async def test_a_question_that_comes_while_its_client_answers_another_is_asked(serve, tmp_path):
    params = {"name": "echo", "arguments": {"text": "slow questions"}}

    async def answer(interim):
        answers = dict.fromkeys(interim["inputRequests"], {"roots": []})  # noqa: RUF024
        more = {"inputResponses": answers, "requestState": interim["requestState"]}
        return await client.request("tools/call", params | more)

    async with serve("legacy").client(MODERN, "s", capabilities={"roots": {}}) as client:
        first = await client.request("tools/call", params)
        (tmp_path / "more").touch()
        await until(lambda: events(tmp_path, "answered"))
        second = await answer(first.result)
        (tmp_path / "answer").touch()
        assert (await answer(second.result)).text == "slow questions"
    await until(lambda: events(tmp_path, "answered").count('{"roots": []}') == 2)


async def test_at_the_cap_a_newcomer_waits_for_a_place_or_is_refused(serve, tmp_path):
    bridge = serve(max_sessions=2)
    hello = {"protocolVersion": LEGACY, "capabilities": {}}
    async with bridge.client(LEGACY, "s") as first, bridge.client(LEGACY, "s") as second:
        second.session = None
        newcomers = [asyncio.create_task(second.request("initialize", hello)) for _ in range(4)]
        await first.end_session()
        replies = await asyncio.gather(*newcomers)
    refusals = [each.error["message"] for each in replies if "error" in each.messages[-1]]
    assert len(refusals) == 3 and "raise its `max_sessions`" in refusals[0]
    status = await bridge.status()
    assert (len(starts(tmp_path)), status.failures, status.health) == (3, 3, "failing")


async def test_an_idle_process_is_reaped_unless_its_client_listens(serve, tmp_path):
    bridge = serve(idle=0.5)
    async with bridge.client(LEGACY, "s") as listening, listening.stream():
        await listening.call("echo", text="x")
        kept = starts(tmp_path)[-1]
        async with bridge.client(LEGACY, "s") as quiet:
            await until(lambda: is_gone(starts(tmp_path)[-1]))
            assert not is_gone(kept)
            assert (await quiet.call("echo", text="again")).text == "again"


async def test_recycling_lets_a_call_finish_and_loses_none_that_come_meanwhile(serve, tmp_path):
    bridge = serve()
    async with bridge.client(MODERN, "s") as client:
        call = asyncio.create_task(client.call("note", text="slow"))
        await until(lambda: events(tmp_path, "write"))
        recycling = asyncio.create_task(control.recycle(bridge.home, "s"))
        meanwhile = [asyncio.create_task(client.call("note", text=f"{n}")) for n in range(20)]
        await bridge.status()
        (tmp_path / "answer").touch()
        assert (await call).text == "slow" and (await recycling).changed == ["s"]
        assert [(await each).text for each in meanwhile] == [f"{n}" for n in range(20)]
        await client.call("echo", text="x")
    old, new = starts(tmp_path)
    assert is_gone(old) and (await bridge.status()).processes == [new]


async def test_a_process_is_replaced_on_schedule(serve, tmp_path):
    async with serve(recycle=0.3).client(LEGACY, "s") as client:
        while len(starts(tmp_path)) < 3:
            assert (await client.call("note", text="x")).text == "x"


async def test_a_client_gets_a_warm_process_and_the_pool_fills_again(serve, tmp_path):
    bridge = serve(warm=1)
    (warm,) = await until(lambda: starts(tmp_path))
    async with bridge.client(LEGACY, "s") as client:
        await client.call("crash")
    assert is_gone(warm)
    await until(lambda: len(starts(tmp_path)) == 2)
    assert (await bridge.status()).warm == 1


async def test_seventeen_package_managers_start_two_at_a_time(tmp_path):
    npx = tmp_path / "npx"  # a script of that name, around a server that is slow to start
    script = (
        f"echo in >>order; sleep 0.1; echo out >>order; exec {sys.executable} -IS {HERE}/faulty.py"
    )
    npx.write_text(f"#!/bin/sh\n{script}\n")
    npx.chmod(0o755)
    servers = {f"s{n}": {"command": str(npx), "cwd": str(tmp_path)} for n in range(17)}

    async def use(name):
        async with bridge.client(MODERN, name) as client:
            return (await client.call("echo", text=name)).text

    with Bridge(tmp_path, servers) as bridge:
        assert await asyncio.gather(*map(use, servers)) == list(servers)
    order = (tmp_path / "order").read_text().split()
    assert max(order[:n].count("in") - order[:n].count("out") for n in range(len(order))) == 2


async def test_a_slow_start_is_not_a_time_out_and_not_an_old_era(serve, tmp_path):
    bridge = serve("held", tools={"*": {"timeout": 1}})
    async with bridge.client(MODERN, "s") as client:
        call = asyncio.create_task(client.call("echo", text="patient"))
        await until(lambda: starts(tmp_path))
        await asyncio.sleep(2.5)  # past the call's time-out, and both waits of the era's probe
        (tmp_path / "go").touch()
        assert (await call).text == "patient"
    assert len(starts(tmp_path)) == 1 and not events(tmp_path, "initialize")


async def test_progress_extends_a_time_out_and_silence_does_not(serve, tmp_path):
    async with serve(tools={"echo": {"timeout": 1}}).client(MODERN, "s") as client:
        busy = client.call("echo", text="slow busy", meta={"progressToken": 1})
        busy, silent = asyncio.create_task(busy), await client.call("echo", text="slow")
        assert "no answer in 1 s" in silent.text
        await until(lambda: events(tmp_path, "notifications/cancelled"))
        await asyncio.sleep(0.5)
        (tmp_path / "answer").touch()
        assert (await busy).text == "slow busy"


async def test_a_server_that_fails_at_start_is_named_backed_off_and_tried_again(serve, tmp_path):
    (tmp_path / "broken").touch()
    bridge = serve("broken")
    async with bridge.client(MODERN, "s") as client:
        reply = await client.call("note", text="x")
        assert reply.text.startswith("exit code 1; stderr ends: no database")
        assert (await bridge.status()).health == "failing"
        (tmp_path / "broken").unlink()
        assert (await client.call("note", text="x")).text == "x"
    assert (await bridge.status()).health == "ok"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_no_process_outlives_the_bridge_even_a_stubborn_one_under_a_shell(number, tmp_path):
    entry = faulty(tmp_path, "stubborn")
    shell = ["sh", "-c", f"{shlex.join([entry['command'], *entry['args']])}; true"]
    with Bridge(tmp_path, shell) as bridge:
        async with bridge.client(LEGACY) as client:
            await client.call("echo", text="x")
        had = bridge.signal(number)
        assert starts(tmp_path)[0] in [each.pid for each in had]
        await until(lambda: all(map(is_gone, had)))


async def test_a_reload_under_load_restarts_only_what_changed_and_a_broken_file_nothing(tmp_path):
    folders = {name: tmp_path / name for name in ("same", "changed", "added")}
    for folder in folders.values():
        folder.mkdir()
    servers = {name: faulty(folders[name]) for name in ("same", "changed")}
    answered = []

    async def load(client, number):
        while True:
            text = f"{number} {len(answered)}"
            assert (await client.call("note", text=text)).text == text
            answered.append(text)

    async def save(text, is_taken):
        bridge.home.config.write_text(text)
        await until(is_taken)
        seen = len(answered)
        await until(lambda: len(answered) > seen + 20)

    with Bridge(tmp_path, servers) as bridge:
        async with (
            bridge.client(LEGACY, "same") as same,
            bridge.client(LEGACY, "changed") as changed,
            asyncio.TaskGroup() as group,
        ):
            loads = [group.create_task(load(it, n)) for n, it in enumerate([same, changed] * 3)]
            servers["changed"]["env"] = {"NEW": "1"}
            servers["added"] = faulty(folders["added"])
            servers["same"]["tools"] = {"echo": {"hidden": True}}
            good = json.dumps({"mcpServers": servers}, indent=1)
            await save(good, lambda: len(starts(folders["changed"])) == 2)
            assert "Unknown tool" in (await same.call("echo", text="x")).error["message"]
            async with bridge.client(MODERN, "added") as added:
                assert (await added.call("echo", text="new")).text == "new"

            await save(
                good.replace("hidden", "hiden"), lambda: "last good" in bridge.log.read_text()
            )
            line = good[: good.index("hidden")].count("\n") + 1
            assert f"line {line}" in (await control.status(bridge.home)).problem
            assert "Unknown tool" in (await same.call("echo", text="x")).error["message"]
            for each in loads:
                each.cancel()
    assert [len(starts(folders[name])) for name in ("same", "changed")] == [1, 2]
