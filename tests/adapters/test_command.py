"""Real programs as workers. Only the agent's model is scripted."""

import asyncio
import json
import sys
import textwrap
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

import handoffs as hf
from handoffs.adapters.command import Command
from handoffs.testing import ScriptedModel, tool_call
from tests.support import across_a_park, handed_off, until

MARKS = "open('marks', 'a').write('ran\\n')\n"
# The grandchild leaves the session and the pipes, as a daemon would.
TREE = ["sh", "-c", "setsid sleep 60 >/dev/null 2>&1 & echo $$ $! >>pids; echo warm >&2; sleep 60"]


class Total(BaseModel):
    total: int


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def python(source):
    return [sys.executable, "-IS", "-c", "import json, os, sys\n" + textwrap.dedent(source)]


ADD = python("print(json.dumps({'total': sum(json.load(sys.stdin)['numbers'])}))")


def words(name):
    return Path(name).read_text().split() if Path(name).exists() else []


def living():
    alive = []
    for pid in map(int, words("pids")):
        try:
            alive += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            continue
    return alive


async def inbox():
    async with hf.Runtime() as runtime:
        return await runtime.inbox()


async def test_json_goes_in_and_a_typed_inference_comes_out():
    outcome = await hf.run(Command("add", ADD, output=Total), numbers=[2**60, 1])
    assert outcome.value == Total(total=2**60 + 1)
    assert outcome.inference
    assert [effect.state for effect in outcome.effects] == ["submitted"]
    assert "cannot see" in outcome.notes[0]


@pytest.mark.parametrize("read_only", [False, True])
async def test_checks_back_its_answer_or_reject_it(read_only):
    add = Command("add", ADD, output=Total, checks=[lambda it: it.total < 9], read_only=read_only)
    passed = await handed_off(add, numbers=[1, 2])
    assert (passed.status, passed.inference) == ("completed", False)
    assert len(passed.effects) == (not read_only)
    assert (await handed_off(add, numbers=[9])).reason.code == "check_failed"


async def test_a_handed_fact_backs_it_and_arrives_as_its_value():
    @hf.source
    async def prices() -> list[int]:
        return [3, 4]

    seen = []

    @hf.flow
    async def flow():
        add = Command("add", ADD, output=Total)
        seen.append(await hf.handoff(add, numbers=await hf.handoff(prices)))

    await hf.run(flow)
    assert (seen[0].value.total, seen[0].inference) == (7, False)


async def test_prose_in_place_of_json_is_rejected():
    outcome = await handed_off(Command("add", ["echo", "done!"], output=Total, read_only=True))
    assert (outcome.status, outcome.reason.code) == ("rejected", "invalid_output")


async def test_no_shell_reads_an_argument():
    hostile = "$(touch hit); `touch hit` > hit *"
    echo = Command("echo", lambda prompt: ["printf", "%s", prompt], read_only=True)
    assert (await handed_off(echo, hostile, unused=1)).value == hostile
    assert not Path("hit").exists()
    with pytest.raises(hf.UsageError, match="No shell"):
        Command("echo", "echo hi")


CRASH = python(MARKS + "print('noise ' * 9999, 'disk full', file=sys.stderr); sys.exit(37)")


@pytest.mark.parametrize(
    ("options", "status", "runs", "items"),
    [
        ({}, "unknown", 1, 1),
        ({"read_only": True}, "failed", 2, 0),
        ({"contained": True}, "failed", 2, 0),
        ({"not_applied": [37]}, "failed", 2, 0),
    ],
)
async def test_a_crash_names_its_cause_and_is_repeated_only_if_that_is_safe(
    options, status, runs, items
):
    seen = []

    @hf.flow
    async def flow():
        seen.append(await hf.handoff(Command("coder", CRASH, retries=1, **options), "go"))

    await hf.run(flow)
    assert seen[0].status == status
    assert "exit code 37" in seen[0].reason.message
    assert "disk full" in seen[0].reason.message
    assert (len(words("marks")), len(await inbox())) == (runs, items)


async def test_a_retry_in_other_words_waits_for_a_person():
    coder = Command("coder", python(MARKS), checks=[bool])

    @hf.flow
    async def flow():
        assert (await hf.handoff(coder, "Open a pull request.")).status == "rejected"
        await hf.handoff(coder, "Please open the pull request.")

    assert (await hf.run(flow)).status == "input_required"
    assert words("marks") == ["ran"]


@settings(derandomize=True, max_examples=15, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.text(), st.integers() | st.text() | st.lists(st.none() | st.booleans())))
async def test_any_json_comes_back_as_it_went(data):
    cat = Command("cat", ["cat"], output=dict, read_only=True)
    assert (await hf.run(cat, data=data)).value == {"data": data}


async def test_a_program_that_is_not_there_wrote_nothing():
    outcome = await handed_off(Command("coder", ["./no-such-program"]))
    assert outcome.status == "failed"
    assert "no-such-program" in outcome.reason.message
    assert [effect.state for effect in outcome.effects] == ["not_applied"]


async def test_a_time_out_does_not_hide_the_exit_code_while_a_straggler_is_ended():
    line = ["sh", "-c", "trap '' TERM; sleep 60 & echo $! >pids; echo bad flag >&2; exit 37"]
    outcome = await handed_off(Command("coder", line, read_only=True, startup=20, timeout=1))
    assert (outcome.status, outcome.reason.code) == ("failed", "exit_code")
    assert "exit code 37; stderr ends: bad flag" in outcome.reason.message
    assert words("pids") and not living()


async def test_a_time_out_ends_the_tree_and_keeps_stderr():
    coder = Command("coder", TREE, startup=20)
    outcome = await hf.run(hf.options(coder, timeout=0.2))
    assert outcome.status == "unknown"
    assert "no answer within 0.2 s" in outcome.reason.message
    assert "warm" in outcome.reason.message
    assert len(words("pids")) == 2 and not living()


async def test_start_up_has_a_limit_of_its_own():
    slow = ["sh", "-c", "sleep 1.2; echo up"]
    assert (await handed_off(Command("a", slow, startup=20, timeout=1))).value == "up\n"
    never = await handed_off(Command("b", ["sleep", "60"], startup=0.1, read_only=True))
    assert (never.status, never.reason.code) == ("unknown", "startup")


@pytest.mark.parametrize(
    ("options", "status"),
    [({}, "unknown"), ({"read_only": True}, "canceled")],
)
async def test_a_cancel_ends_the_tree(options, status):
    async with hf.Runtime() as runtime:
        id = await runtime.start(Command("coder", TREE, **options))
        await until(lambda: words("pids"))
        assert (await runtime.cancel(id)).status == status
        await until(lambda: not living())


async def test_after_kill_9_the_tree_ends_and_only_a_person_can_have_it_run_again(programs):
    source = f"""
        import handoffs as hf
        from handoffs.adapters.command import Command
        print(hf.run_sync(Command("coder", {TREE!r}), "go", id="job").status)
    """
    first = programs.start(source)
    await until(lambda: words("pids"))
    first.kill()
    first.wait()
    await until(lambda: not living())
    assert (await hf.run(Command("coder", TREE), "go", id="job")).status == "unknown"
    assert len(words("pids")) == 2
    async with hf.Runtime() as runtime:
        (item,) = await runtime.inbox()
        await runtime.resolve(item.id, applied=False)
    assert (await hf.run(Command("coder", ["echo", "ok"]), "go", id="job")).value == "ok\n"


async def test_endless_output_is_cut_off():
    outcome = await handed_off(Command("yes", ["yes"], read_only=True, max_output_bytes=10**5))
    assert (outcome.status, outcome.reason.code) == ("failed", "too_large")


async def test_a_large_input_that_is_never_read_does_not_block():
    assert (await handed_off(Command("deaf", ["true"], read_only=True), "x" * 10**6)).value == ""


@pytest.mark.parametrize("code", [0, 1])
async def test_secrets_reach_it_and_are_never_recorded(code, ledger, monkeypatch):
    monkeypatch.setenv("VENDOR_API_KEY", "inherited-hunter2-hunter2")
    leak = python(f"""
        said = [os.environ['VENDOR_API_KEY'], os.environ['GIVEN'], len(os.environ['GIVEN'])]
        print(json.dumps(said)); print(*said, file=sys.stderr); sys.exit({code})
    """)
    outcome = await hf.run(Command("leak", leak, env={"GIVEN": SecretStr('a"b' + "hunter2" * 200)}))
    assert "1403" in (outcome.reason.message if code else outcome.value)
    assert not any(b"hunter2" in file.read_bytes() for file in ledger.parent.iterdir())
    refused = await handed_off(Command("leak", leak), token=SecretStr("hunter2"))
    assert (refused.reason.code, refused.effects) == ("wrong_use", ())


async def test_it_waits_for_approval_and_a_key_makes_it_run_once():
    deploy = Command("deploy", python(MARKS), approval=True, key=lambda version: version)
    assert (await hf.run(deploy, "go", version=3, id="a")).status == "input_required"
    assert not words("marks")
    async with hf.Runtime() as runtime:
        await runtime.approve((await runtime.inbox())[0].id)
    assert (await hf.run(deploy, "go", version=3, id="a")).status == "completed"
    assert (await hf.run(deploy, "go", version=3, id="b")).effects[0].reused
    assert words("marks") == ["ran"]


async def test_a_fan_out_passes_its_gate_one_at_a_time():
    line = ["sh", "-c", "mkdir lock || exit 1; cat; sleep 0.05; rmdir lock"]
    echo = Command("echo", line, output=dict[str, int], gate=hf.Gate(capacity=1))

    @hf.flow
    async def flow():
        return [each.value for each in await hf.fan_out(echo, [{"n": n} for n in range(4)])]

    assert (await hf.run(flow)).value == [{"n": n} for n in range(4)]


async def test_an_agent_uses_it_as_a_tool():
    add = Command("add", ADD, output=Total, inputs={"numbers": list[int]}, description="Adds.")
    model = ScriptedModel(tool_call(add, prompt="Add.", numbers=[1, 2]), "It is 3.")
    outcome = await hf.run(hf.Agent("clerk", model=model, tools=[add]), "Add 1 and 2.")
    assert outcome.value == "It is 3."
    assert json.loads(model.requests[1].told[0]) == {"total": 3}


@pytest.mark.parametrize("how", ["at once", "in turn", "across a park"])
async def test_a_model_that_repeats_its_call_does_not_run_it_again(how):
    deploy = Command("deploy", python(MARKS))
    call = tool_call(deploy, prompt="go")
    pause = tool_call("report_problem", kind="needs_person", detail="Sure?")
    script = {
        "at once": [[call, tool_call(deploy, prompt="go")]],
        "in turn": [call, call],
        "across a park": [call, pause, call],
    }[how]
    model = ScriptedModel(*script, "Deployed.", by_turn=True)
    agent = hf.Agent("ops", model=model, tools=[deploy])
    outcome = await (across_a_park if pause in script else hf.run)(agent, "Deploy.")
    assert outcome.status == "completed"
    assert "Not done again" in model.requests[-1].told[-1]
    assert words("marks") == ["ran"]


async def test_a_caller_that_stops_waiting_ends_the_tree():
    @hf.flow
    async def flow():
        handoff = asyncio.ensure_future(hf.handoff(Command("coder", TREE, contained=True)))
        await until(lambda: words("pids"))
        handoff.cancel()
        await until(lambda: not living())

    assert (await hf.run(flow)).status == "completed"
