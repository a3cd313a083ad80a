import json
import shlex
import signal
import threading

import pytest

from tests.providers import KEY, Slow

SLOW = """
    @hf.source
    async def first():
        note("first")
        return 1

    @hf.source
    async def second():
        await until_file("go")
        return 2

    @hf.flow
    async def slow():
        return await first() + await second()
"""
ASKS = """
    @hf.flow
    async def asks():
        return [await hf.ask("Ship it?", bool), await hf.ask("Which ticket?")]
"""


def test_stdout_holds_the_result_and_stderr_the_progress(cli):
    cli.write(SLOW)
    cli.touch("go")
    done = cli("run", "flows.py")
    assert done.out == "3\n"
    assert "✓ first() → 1" in done.err
    assert "completed" in done.err


def test_json_is_one_document_whatever_the_flow_and_its_children_print(cli):
    cli.write("""
        print("on import")

        @hf.flow
        async def noisy():
            print("from the flow")
            os.system("echo from a child")
            return {"n": 1}
    """)
    done = cli("run", "flows.py", "--json", "--id", "a")
    outcome = json.loads(done.out)
    assert (outcome["status"], outcome["value"], outcome["run"]) == ("completed", {"n": 1}, "a")
    assert outcome["reason"]["code"] == "ok"
    assert all(each in done.err for each in ("on import", "from the flow", "from a child"))


def test_a_failed_run_exits_1_with_no_value_and_can_be_tried_again(cli):
    cli.write("""
        @hf.flow
        async def needs_file():
            return pathlib.Path("go").read_text() or "fine"
    """)
    outcome = cli.json("run", "flows.py", "--id", "a", code=1)
    assert outcome["status"] == "failed"
    assert "value" not in outcome
    assert "FileNotFoundError" in outcome["reason"]["message"]
    cli.touch("go")
    assert cli("resume", "a").out == "fine\n"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_resumes_and_repeats_no_read(cli, stop):
    cli.write(SLOW)
    running = cli.start("run", "flows.py", "--id", "my run")
    running.expect("started second()")
    running.process.send_signal(stop)
    code = running.wait()
    if stop != signal.SIGKILL:
        assert code == 128 + stop
        assert "handoffs resume 'my run'" in running.text
    assert cli.json("runs")[0]["orphaned"] is True
    cli.touch("go")
    assert cli("resume", "my run").out == "3\n"
    assert cli.notes() == ["first"]


def test_a_second_ctrl_c_stops_a_flow_that_blocks_the_loop(cli):
    cli.write("""
        import signal

        @hf.flow
        async def blocks():
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
            time.sleep(600)
    """)
    assert "handoffs resume a" in cli("run", "flows.py", "--id", "a", code=130).err


def test_a_second_process_says_that_it_waits_for_the_owner(cli):
    cli.write(SLOW)
    owner = cli.start("run", "flows.py", "--id", "a")
    owner.expect("started second()")
    other = cli.start("resume", "a")
    other.expect("Another live process owns run a")
    cli.touch("go")
    assert (owner.wait(), other.wait()) == (0, 0)
    assert owner.out == other.out == "3\n"
    assert cli.notes() == ["first"]


def test_cancel_reaches_a_run_in_another_process(cli):
    cli.write(SLOW)
    running = cli.start("run", "flows.py", "--id", "a")
    running.expect("started second()")
    outcome = cli.json("cancel", "a", "--by", "kim")
    assert outcome["status"] == "canceled"
    assert "kim" in outcome["reason"]["message"]
    assert running.wait() == 1


def test_the_printed_command_works_when_pasted_into_a_shell(cli):
    cli.write(ASKS)
    parked = cli("run", "flows.py", "--ledger", "it's here/$x.db", code=3)
    printed = shlex.split(parked.err.partition("To answer: ")[2].splitlines()[0])
    again = cli(*["no" if word == "VALUE" else word for word in printed[1:]], code=3)
    assert "Which ticket?" in again.err
    assert cli.json("inbox") == []  # the other ledger knows nothing of it


def test_an_answer_is_read_as_its_question_expects(cli):
    cli.write(ASKS)
    (item,) = cli.json("run", "flows.py", "--id", "a", code=3)["inbox"]
    assert "is not of type 'boolean'" in cli.refused("answer", item["id"], "maybe")
    assert cli.json("answer", item["id"], "Yes", "--by", "kim")["by"] == "kim"
    cli("resume", "a", code=3)
    (item,) = cli.json("inbox")
    assert (item["kind"], item["run"]) == ("question", "a")
    assert cli.json("answer", item["id"], "42", "--resume")["value"] == [True, "42"]


def test_on_a_terminal_it_asks_in_place_and_goes_on(cli):
    cli.write(ASKS)
    terminal = cli.on_terminal("run", "flows.py")
    for keys in ("maybe\n", "y\n", "42\n"):
        terminal.expect("Your answer")
        terminal.type(keys)
    assert terminal.wait() == 0
    assert "That does not answer" in terminal.text
    assert '[true, "42"]' in terminal.text


def test_a_prompt_gives_way_to_an_answer_from_elsewhere_and_can_be_left_for_later(cli):
    cli.write(ASKS)
    terminal = cli.on_terminal("run", "flows.py")
    terminal.expect("Your answer")
    cli("answer", cli.json("inbox")[0]["id"], "no")
    terminal.expect("Which ticket?")
    terminal.expect("Your answer")
    terminal.type("\x04")
    assert terminal.wait() == 3
    assert f"handoffs answer {cli.json('inbox')[0]['id']}" in terminal.text


def test_a_terminal_gets_a_live_tree_and_its_cursor_back_after_ctrl_c(cli):
    cli.write(SLOW)
    terminal = cli.on_terminal("run", "flows.py", "--id", "a")
    terminal.expect("└ ○ second()")
    terminal.type("\x03")
    assert terminal.wait() == 130
    assert "handoffs resume a" in terminal.text
    assert terminal.raw.rfind(b"\x1b[?25h") > terminal.raw.rfind(b"\x1b[?25l")


@pytest.mark.parametrize("start", ["start", "on_terminal"])
def test_a_slow_reply_is_seen_arriving(cli, provider, monkeypatch, start):
    """The model is scripted, behind a server on loopback."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    provider.script(Slow("A long and slow reply.", go_on := threading.Event()))
    cli.write("""
        @hf.flow
        async def main() -> str:
            return (await hf.handoff(hf.Agent("poet", model="openai-chat:slow"), "Write.")).value
    """)
    running = getattr(cli, start)("run", "flows.py")
    running.expect("from slow so far")
    go_on.set()
    running.expect("completed")
