import asyncio
import inspect
import json

import pytest

import handoffs as hf
from handoffs import mcp
from handoffs.testing import ScriptedModel, tool_call
from tests.servers import events, faulty
from tests.support import handed_off, until


@pytest.fixture
def serve(tmp_path):
    made = []

    def make(*flags, env=None, **policy):
        made.append(mcp.Server("x", {**faulty(tmp_path, *flags), "env": env}, policy=policy))
        return made[-1]

    yield make
    for each in made:
        each.close()


async def test_a_read_is_a_fact_and_a_real_function(serve):
    echo = serve()["echo"]
    assert str(inspect.signature(echo)).startswith("(text: str, *, error: str | None = None, times")
    outcome = await handed_off(echo, "hi", error=None, **{"from": "me"})
    (fact,) = outcome.evidence
    assert (outcome.value, fact.origin, fact.scope) == ("hi", "mcp:x", {"text": "hi", "from": "me"})
    assert await echo("outside a run") == "outside a run"
    assert (await handed_off(echo, "", error="No such note")).reason.code == "definite_error"


async def test_a_model_sees_the_servers_schema_and_corrects_its_call(serve, tmp_path):
    wrong = [tool_call("x_note", text=1), tool_call("x_note", text="a", dry_run=True)]
    model = ScriptedModel(wrong, tool_call("x_note", text="a"), "Done.")
    agent = hf.Agent("clerk", model=model, tools=serve(crash={"hidden": True}).tools)
    assert (await handed_off(agent, "Note it.")).value == "Done."
    offered = {it.name: it for it in model.requests[0].parameters.function_tools}
    assert "x_crash" not in offered
    assert "from" in offered["x_note"].parameters_json_schema["properties"]
    assert "text must fit" in model.requests[1].told[0]
    assert "no argument 'dry_run'" in model.requests[1].told[1]
    assert events(tmp_path, "write") == ["a"]


async def test_a_crash_leaves_a_write_unknown_whatever_it_hints(serve, tmp_path):
    server = serve(env={"API_KEY": "hunter2hunter2"})
    for _ in range(2):
        outcome = await hf.run(server["crash"], id="one")
        assert outcome.status == "unknown"
    assert "exit code 37; stderr ends: fatal: disk on fire <secret>" in outcome.reason.message
    assert await server["echo"]("back") == "back"
    assert len(events(tmp_path, "write")) == 1


async def test_a_credential_in_a_result_stays_out_of_the_ledger(serve, ledger):
    await handed_off(serve(env={"API_KEY": "hunter2hunter2"})["echo"], "key")
    assert not any(b"hunter2" in each.read_bytes() for each in ledger.parent.glob("ledger.db*"))


async def test_a_policy_can_say_that_a_tools_errors_leave_nothing_written(serve):
    server = serve(note={"not_applied": True})
    assert (await hf.run(server["note"], "a", error="HTTP 502")).status == "unknown"
    assert (await hf.run(server["note"], "refused", error="No room")).reason.code == "not_applied"
    limited = await hf.run(server["note"], "refused", error="Rate limited. Retry after 900 s")
    assert (limited.effects[0].state, limited.reason.retry_after) == ("not_applied", 900)
    assert "asked for a pause" in (await hf.run(server["echo"], "a")).reason.message


async def test_a_rate_limit_from_within_a_tool_pauses_its_gate_and_proves_nothing(serve):
    server = serve()
    limited = await hf.run(server["note"], "a", error="Rate limited. Retry after 900 s")
    assert limited.effects[0].state == "unknown"
    assert "asked for a pause" in (await hf.run(server["echo"], "a")).reason.message


async def test_a_model_hears_a_contained_tools_error_and_goes_on(serve, tmp_path):
    failing = tool_call("x_note", text="a", error="2 tests failed")
    model = ScriptedModel(failing, failing, tool_call("x_note", text="b"), "Done.")
    agent = hf.Agent("coder", model=model, tools=serve(note={"contained": True}).tools)
    assert (await hf.run(agent, "Fix it.")).value == "Done."
    told = model.requests[1].told[0]
    assert "2 tests failed" in told and "another way" not in told
    assert events(tmp_path, "write") == ["a", "a", "b"]
    async with hf.Runtime() as runtime:
        assert not await runtime.inbox()


async def test_a_reads_error_within_an_effect_does_not_say_that_the_effect_did_nothing(serve):
    echo = serve()["echo"]

    @hf.effect
    async def pay():
        await echo("", error="No such receipt")

    assert (await hf.run(pay)).status == "unknown"


async def test_a_read_back_settles_a_lost_reply_and_a_key_holds_across_runs(serve, tmp_path):
    read_back = mcp.ReadBack("notes", shows="text")
    crash = serve(crash={"key": ["text"], "read_back": read_back})["crash"]
    first, second = [await hf.run(crash, text="order 1") for _ in range(2)]
    assert (first.effects[0].state, second.effects[0].reused) == ("confirmed", True)
    assert events(tmp_path, "write") == ["order 1"]


def test_a_read_back_rules_a_write_out_only_when_told_that_it_can():
    write = {"text": "order 1\ncafé"}
    plan = mcp.ReadBack("notes", shows="text", absent="No match")
    assert plan.finding(write, json.dumps(write))
    assert plan.finding(write, "No match for order 1 café") is None
    with pytest.raises(LookupError):
        plan.finding(write, "order 10 café")
    assert mcp.ReadBack("notes", shows="text", complete=True).finding(write, "other") is None
    endless_escape = "\\" * 2_000_000  # read in one pass
    assert mcp.ReadBack("notes", shows="text", complete=True).finding(write, endless_escape) is None


async def test_a_write_waits_for_its_approval(serve, tmp_path):
    note = serve(**{"*": {"approval": lambda times: times == 1}})["note"]
    assert (await hf.run(note, "a", id="r")).status == "input_required"
    assert events(tmp_path, "write") == []
    async with hf.Runtime() as runtime:
        await runtime.approve((await runtime.inbox())[0].id)
    assert (await hf.run(note, "a", id="r")).value == "a"


async def test_a_late_reply_settles_a_write_that_timed_out(serve, tmp_path):
    note = serve(note={"timeout": 0.2})["note"]
    async with hf.Runtime() as runtime:
        await runtime.start(note, "slow")
        await until(runtime.inbox)
        (tmp_path / "answer").touch()

        async def settled():
            return not await runtime.inbox()

        await until(settled)
    assert events(tmp_path, "write") == ["slow"]


@pytest.mark.parametrize("tool", ["echo", "note"])
async def test_a_slow_restart_is_not_charged_to_the_call(serve, tmp_path, tool):
    (go := tmp_path / "go").touch()
    server = serve("held", **{"*": {"timeout": 1}})
    server.close()
    go.unlink()
    asyncio.get_running_loop().call_later(1.5, go.touch)
    assert (await handed_off(server[tool], "a")).status == "completed"


async def test_a_server_that_does_not_come_back_leaves_nothing_in_doubt(serve, tmp_path):
    server = serve("broken")
    server.close()
    (tmp_path / "broken").touch()
    outcome = await hf.run(server["note"], "a")
    assert outcome.status == "failed"
    assert "exit code 1; stderr ends: no database" in outcome.reason.message


@pytest.mark.parametrize(
    ("policy", "problem"),
    [
        ({"nose": {"approval": True}}, "does not have"),
        ({"note": {"aproval": True}}, "no setting"),
        ({"echo": {"approval": True}}, "would do nothing"),
        ({"note": {"not_applied": "No room"}}, "Give True, or a list"),
        ({"note": {"key": "txt"}}, "names 'txt'"),
        ({"note": {"read_back": mcp.ReadBack("crash", "text")}}, "not a read"),
    ],
)
def test_a_slip_in_a_policy_is_refused(serve, policy, problem):
    with pytest.raises(hf.UsageError, match=problem):
        serve(**policy)


async def test_a_configuration_file(tmp_path, monkeypatch):
    entry = {**faulty("."), "env": {"API_KEY": "${OUR_KEY}"}}
    others = {"off": {"command": "no", "disabled": True}, "gone": {"command": "no-such-command"}}
    file = tmp_path / "mcp.json"
    file.write_text(json.dumps({"mcpServers": {"x": entry, **others}}), "utf-8-sig")
    with pytest.raises(hf.UsageError, match="OUR_KEY"):
        mcp.servers(file)
    monkeypatch.setenv("OUR_KEY", "abc")
    with pytest.raises(hf.HandoffsError, match=r"no-such-command.*Correct its `command`"):
        mcp.servers(file)
    with mcp.servers(file, only=["x"])["x"] as server:
        assert await server["echo"]("key") == "abc"
    assert len(events(tmp_path, "start")) == 2
