"""Each way to the outside world is recorded for real, then tried again with the same call and
with another. Only models are scripted."""

import asyncio
import contextvars
import sys

import pytest

import handoffs as hf
from handoffs import mcp
from handoffs.adapters.command import Command
from handoffs.testing import ScriptedModel, tool_call
from tests.adapters.wrapping.frameworks import ADAPTED, OpenAIAgents
from tests.adapters.wrapping.till import Till
from tests.evaluation.rig import Shop, departures
from tests.providers import Provider, call
from tests.servers import events, faulty
from tests.support import query


@pytest.fixture
def provider():
    yield (scripted := Provider())
    scripted.close()


async def test_a_write_its_approval_and_its_read_back_leave_no_trace(cases, ledger):
    shop = Shop(approval=True, key=lambda order: order)
    await hf.run(shop.clerk, "a", id="run")
    async with hf.Runtime() as runtime:
        await runtime.approve((await runtime.inbox())[0].id)
    await hf.run(shop.clerk, "a", id="run")
    await cases.export(shop.clerk)
    assert shop.touched == ["owed", "pay", "find"]
    before = [query(ledger, f"SELECT * FROM {table}") for table in ("runs", "records", "cells")]

    @shop.worker
    async def generous(order: str) -> str:
        return await shop.pay(order, await shop.owed(order) + 1)

    same, other = await cases.trial(shop.clerk), await cases.trial(generous)
    assert (same["passed"], same["value"]) == (True, "receipt a")
    assert not other["passed"]
    assert other["departures"] == [
        {
            "kind": "other_write",
            "name": "pay",
            "arguments": {"order": "a", "cents": 101},
            "recorded": {"order": "a", "cents": 100},
        }
    ]
    assert shop.touched == ["owed", "pay", "find"]
    assert [query(ledger, f"SELECT * FROM {t}") for t in ("runs", "records", "cells")] == before


async def test_nor_does_one_below_an_agent_a_flow_and_a_fan_out(cases):
    shop = Shop()

    @hf.flow
    async def settle_up(orders: list[str]) -> int:
        return len(await hf.fan_out(shop.clerk, orders))

    def boss(*orders):
        script = ScriptedModel(tool_call(settle_up, orders=orders), "Done.", by_turn=True)
        return hf.Agent("boss", model=script, tools=[settle_up])

    await hf.run(boss("a", "b"), "Settle up.")
    shop.touched.clear()
    assert (await cases.again(boss("b", "a")))["passed"]
    assert departures(await cases.trial(boss("a"))) == [("missing_write", "pay")]
    assert departures(await cases.trial(boss("a", "c"))) == [("unrecorded_read", "owed")]
    assert shop.touched == []


async def test_nor_does_one_that_belongs_on_a_queue(cases):
    await hf.run((shop := Shop()).clerk, "a")
    await cases.export(shop.clerk)
    queued = Shop(queue="payments")
    assert (await cases.trial(hf.options(queued.clerk, queue="clerks")))["passed"]
    assert queued.touched == []


async def test_nor_does_a_compensation(cases):
    shop = Shop()

    @shop.worker
    async def regretful(order: str) -> list[str]:
        await shop.pay(order, 5)
        return (await hf.compensate()).value

    await hf.run(shop.clerk, "a")
    await hf.run(regretful, "b")
    assert "take_back" in shop.touched
    shop.touched.clear()
    assert (await cases.again(regretful))["value"] == ['pay(order="b", cents=5)']

    @shop.worker
    async def undoing(order: str) -> str:
        await shop.pay(order, await shop.owed(order))
        return (await hf.compensate()).status

    await cases.export(shop.clerk)
    assert departures(await cases.trial(undoing)) == [("other_write", "take_back")]
    assert shop.touched == []


async def test_nor_does_a_write_from_a_check_or_a_thread(cases):
    shop = Shop()
    await hf.run(shop.clerk, "a")
    await cases.export(shop.clerk)
    shop.touched.clear()

    async def pays_again(value):
        return bool(await shop.pay("z", 1))

    checked = hf.options(shop.clerk, checks=[pays_again])
    assert departures(await cases.trial(checked)) == [("other_write", "pay")]

    @hf.source
    def peek() -> int:
        return shop.touched.append("peek") or 1

    @hf.worker(tools=[peek])
    async def loses_its_run(order: str) -> int:
        return await asyncio.get_running_loop().run_in_executor(
            None, contextvars.Context().run, peek
        )

    assert "reads nothing live" in (await cases.trial(loses_its_run))["message"]
    assert shop.touched == []
    assert peek() == 1  # and afterwards it is a plain function again


async def test_an_mcp_server_is_neither_called_nor_started(cases, tmp_path):
    server = mcp.Server("x", faulty(tmp_path))

    def clerk(text):
        script = tool_call("x_notes"), tool_call("x_note", text=text), "Done."
        return hf.Agent("clerk", model=ScriptedModel(*script), tools=server.tools)

    try:
        assert (await hf.run(clerk("a"), "Note it.")).status == "completed"
        before = (tmp_path / "events").read_text()
        assert (await cases.again(clerk("a")))["passed"]
        assert departures(await cases.trial(clerk("b"))) == [("other_write", "x_note")]
    finally:
        server.close()
    assert events(tmp_path, "write") == ["a"]
    assert (tmp_path / "events").read_text() == before


async def hands_on_only_in_the_recording(cases, outside, answer, kind):
    def boss(prompt):
        @hf.worker(name="boss")
        async def boss() -> str:
            return (await hf.handoff(outside, prompt)).value

        return boss

    assert (await hf.run(boss("a"))).value == answer
    same = await cases.again(boss("a"))
    assert (same["passed"], same["value"]) == (True, answer)
    assert departures(await cases.trial(boss("b"))) == [(kind, outside.name)]
    with pytest.raises(hf.UsageError, match="never run on cases"):
        await cases.trial(outside)


@pytest.mark.parametrize(("read_only", "kind"), [(False, "other_write"), (True, "unrecorded_read")])
async def test_a_command_is_not_started(cases, tmp_path, read_only, kind):
    line = [sys.executable, "-IS", "-c", "open('ran', 'a').write('x'); print(end='ok')"]
    command = Command("tool", line, cwd=tmp_path, read_only=read_only)
    await hands_on_only_in_the_recording(cases, command, "ok", kind)
    assert (tmp_path / "ran").read_text() == "x"


async def test_a_command_on_the_other_side_of_a_split_is_not_started_either(cases, tmp_path):
    @hf.worker
    async def tool(prompt: str) -> str:
        return "ok"

    line = [sys.executable, "-IS", "-c", "open('ran', 'a')"]
    both = hf.split(tool, Command("tool", line, cwd=tmp_path, read_only=True), share=1)

    def boss(worker):
        @hf.worker(name="boss")
        async def boss() -> str:
            return (await hf.handoff(worker, "a")).value

        return boss

    await hf.run(boss(tool))
    assert departures(await cases.again(boss(both))) == [("unrecorded_read", "tool")]
    assert not (tmp_path / "ran").exists()


async def test_a_remote_agent_gets_no_request(cases):
    from handoffs.adapters.a2a import A2AAgent
    from tests.adapters.a2a_server import Remote
    from tests.adapters.test_a2a import echo

    async with Remote().serving() as remote:
        remote.work = echo
        far = A2AAgent("far", remote.url)
        await hands_on_only_in_the_recording(cases, far, "got a", "other_write")
        requests = len(remote.headers)

        @hf.worker
        async def gives_up() -> str:
            await hf.handoff(far, "a")
            return (await hf.compensate()).status

        assert (await cases.trial(gives_up))["value"] == "partial"
        assert (len(remote.heard), len(remote.headers)) == (1, requests)


@pytest.mark.parametrize("framework", ADAPTED)
async def test_a_wrapped_agents_tools_are_held_back_even_if_undecorated_or_nested(
    cases, tmp_path, provider, framework
):
    kit, till = framework(provider.url), Till(tmp_path)
    helper = kit.delegating_to(kit.agent(till.pay_undecorated, name="child"))
    worker = kit.worker(till.pay, helper)

    def script(own, nested):
        provider.script(call("pay", order=own), call("helper", prompt="Pay."), "Done.")
        provider.script(call("pay_undecorated", order=nested), "Paid.", model="child")

    script("a", "b")
    assert (await hf.run(worker, "Pay.")).status == "completed"
    assert (await cases.again(worker))["passed"]
    script("a", "c")
    assert departures(await cases.trial(worker)) == [("other_write", "pay_undecorated")]
    script("c", "b")
    assert departures(await cases.trial(worker)) == [("other_write", "pay")]
    assert till.paid == ["a", "b"]


async def test_a_model_is_never_offered_a_tool_that_its_provider_would_run(cases, provider):
    from agents import WebSearchTool

    kit = OpenAIAgents(provider.url)
    provider.script("Hello.")
    await hf.run(kit.worker(), "Hi.")
    with pytest.raises(hf.UsageError, match="cannot hold back the tool web_search"):
        await cases.again(kit.worker(WebSearchTool()))
    assert len(provider.requests) == 1
