"""A real A2A server as a worker. Its agent and the calling agent's model are scripted."""

import asyncio
import itertools
import socket

import pytest
from a2a.helpers import get_data_parts, new_data_part, new_text_message
from a2a.types import Artifact, Part, Task, TaskState, TaskStatus
from a2a.utils import errors
from pydantic import BaseModel, SecretStr

import handoffs as hf
from handoffs.adapters import a2a_wire
from handoffs.adapters.a2a import A2AAgent
from handoffs.testing import ScriptedModel, tool_call
from tests.adapters.a2a_server import Remote
from tests.support import answer_all, forever, handed_off, records, until


class Quote(BaseModel):
    usd: int


async def echo(task, text):
    await task.add_artifact([Part(text="got "), Part(text=text)])
    await task.complete()


async def hang(task, text):
    await task.start_work()
    await forever()


async def ask_twice(task, text):
    if question := {"book": "Where?", "Oslo": "When?"}.get(text):
        await task.requires_input(task.new_agent_message([Part(text=question)]))
        return
    # For a while it has the answer, and is still marked as waiting for one.
    await task.add_artifact([Part(text="booked for ")])
    await asyncio.sleep(0.15)
    await task.add_artifact([Part(text=text)])
    await task.complete()


@pytest.fixture
async def remote():
    async with Remote().serving() as remote:
        remote.work = echo
        yield remote


async def inbox():
    async with hf.Runtime() as runtime:
        return await runtime.inbox()


async def reaches(remote, *states):
    async def has_reached():
        return await remote.states() == list(states)

    return await until(has_reached)


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
async def test_its_answer_is_an_inference_and_its_message_an_effect(remote, binding):
    remote.card.supported_interfaces[0].protocol_binding = binding
    outcome = await hf.run(A2AAgent("far", remote.url), "hello")
    assert (outcome.value, outcome.inference) == ("got hello", True)
    assert [effect.id for effect in outcome.effects] == [each.message_id for each in remote.heard]
    assert "cannot see" in outcome.notes[0]


async def test_its_completed_still_faces_our_type_and_checks(remote):
    async def quote(task, text):
        await task.add_artifact([new_data_part(get_data_parts(remote.heard[-1].parts)[0])])
        await task.complete()

    remote.work = quote
    far = A2AAgent("far", remote.url, output=Quote, checks=[lambda it: it.usd < 100])
    passed = await handed_off(far, usd=40)
    assert (passed.value, passed.inference) == (Quote(usd=40), False)
    assert (await handed_off(far, usd=400)).reason.code == "check_failed"
    assert (await handed_off(far, eur=40)).reason.code == "invalid_output"


async def test_a_long_number_is_not_rounded_on_its_way(remote):
    outcome = await handed_off(A2AAgent("far", remote.url), order=2**53 + 1)
    assert outcome.value == 'got {"order":9007199254740993}'


@pytest.mark.parametrize(
    ("state", "status"),
    [(each, each) for each in ("failed", "rejected", "canceled")] + [("unspecified", "unknown")],
)
async def test_each_ending_is_an_outcome_and_a_retry_sends_nothing(remote, state, status):
    async def end(task, text):
        said = task.new_agent_message([Part(text="no seats")])
        await task.update_status(TaskState.Value(f"TASK_STATE_{state.upper()}"), said)

    remote.work = end
    outcome = await handed_off(A2AAgent("far", remote.url, retries=1), "book")
    assert (outcome.status, outcome.reason.code) == (status, f"remote_{state}")
    assert "no seats" in outcome.reason.message
    assert len(remote.heard) == 1


async def test_an_agent_may_answer_without_a_task(remote):
    remote.makes_tasks = False
    remote.work = lambda task, text: task.event_queue.enqueue_event(new_text_message("hi"))
    assert (await handed_off(A2AAgent("far", remote.url), "hello")).value == "hi"


async def test_a_file_that_we_cannot_pass_on_is_missing(remote):
    async def attach(task, text):
        await task.add_artifact([Part(text="See the plot."), Part(raw=b"\x89", filename="a.png")])
        await task.complete()

    remote.work = attach
    outcome = await handed_off(A2AAgent("far", remote.url), "plot")
    assert (outcome.so_far, outcome.missing) == ("See the plot.", ("a.png",))


async def test_questions_park_the_run_and_each_answer_is_sent_once(remote):
    remote.work, remote.faults["SendMessage"] = ask_twice, iter([None, "drop"])
    far = A2AAgent("far", remote.url)
    for question, answer in [("Where?", "Oslo"), ("When?", "May")]:
        assert (await hf.run(far, "book", id="trip")).status == "input_required"
        assert await remote.states() == ["input_required"]
        (item,) = await answer_all(answer)
        assert question in item.text
    assert (await hf.run(far, "book", id="trip")).value == "booked for \nMay"
    assert [each.parts[0].text for each in remote.heard] == ["book", "Oslo", "May"]


@pytest.mark.parametrize(
    ("given", "status", "state"),
    [(True, "completed", "completed"), (False, "rejected", "canceled")],
)
async def test_authorization_is_a_yes_or_no_question(remote, given, status, state):
    remote.work = lambda task, text: task.requires_auth() if text == "pay" else echo(task, text)
    far = A2AAgent("far", remote.url)
    assert (await hf.run(far, "pay", id="bill")).status == "input_required"
    (item,) = await answer_all(given)
    assert item.schema == {"type": "boolean"}
    assert (await hf.run(far, "pay", id="bill")).status == status
    assert await remote.states() == [state]


async def test_a_dropped_first_reply_is_found_by_our_message_id(remote, monkeypatch):
    monkeypatch.setattr(a2a_wire, "_PAGE", 2)
    far = A2AAgent("far", remote.url)
    remote.faults = {"SendMessage": iter(["drop"]), "ListTasks": itertools.repeat(503)}
    lost = asyncio.create_task(hf.run(far, "mine"))
    await reaches(remote, "completed")
    for other in "abc":
        await hf.run(far, other)
    remote.faults = {}
    outcome = await lost
    assert outcome.value == "got mine"
    assert [effect.state for effect in outcome.effects] == ["confirmed"]
    assert [each.parts[0].text for each in remote.heard] == ["mine", *"abc"]


async def test_dropped_replies_leave_exactly_one_task(remote):
    remote.faults = {"SendMessage": iter(["drop"]), "GetTask": iter(["drop", 503, "lose"])}
    assert (await hf.run(A2AAgent("far", remote.url), "hello")).value == "got hello"
    assert (await remote.states(), len(remote.heard)) == (["completed"], 1)


@pytest.mark.parametrize(("fault", "listing"), [("drop", 501), ("lose", None)])
async def test_a_message_that_cannot_be_found_goes_to_a_person(remote, fault, listing):
    remote.faults = {"SendMessage": iter([fault]), "ListTasks": itertools.repeat(listing)}
    far = A2AAgent("far", remote.url, settle=0.1)
    for _ in range(2):
        assert (await hf.run(far, "hello", id="job")).status == "unknown"
    assert len(remote.heard) == (fault == "drop")
    async with hf.Runtime() as runtime:
        (item,) = await runtime.inbox()
        if remote.heard:
            await runtime.resolve(item.id, applied=True, value=remote.heard[0].task_id)
        else:
            await runtime.resolve(item.id, applied=False)
    assert (await hf.run(far, "hello", id="job")).value == "got hello"
    assert len(remote.heard) == 1


async def test_kill_9_before_the_first_reply_leaves_one_task(remote, programs):
    remote.faults["SendMessage"] = iter(["hold"])
    process = programs.start(f"""
        import handoffs as hf
        from handoffs.adapters.a2a import A2AAgent
        hf.run_sync(A2AAgent("far", {remote.url!r}), "hello", id="job")
    """)
    await until(lambda: remote.heard)
    process.kill()
    process.wait()
    assert (await hf.run(A2AAgent("far", remote.url), "hello", id="job")).value == "got hello"
    assert (await remote.states(), len(remote.heard)) == (["completed"], 1)


async def test_a_server_out_of_reach_is_unknown_and_a_resume_follows_the_same_task(remote):
    remote.faults["GetTask"] = itertools.repeat("lose")
    far = A2AAgent("far", remote.url, settle=0.1)
    outcome = await hf.run(far, "hello", id="job")
    assert (outcome.status, outcome.reason.code) == ("unknown", "unavailable")
    remote.faults = {}
    assert (await hf.run(far, "hello", id="job")).value == "got hello"
    assert len(remote.heard) == 1


async def test_a_message_that_was_not_taken_is_safe_to_send_again(remote):
    remote.faults["SendMessage"] = iter([429])
    assert (await handed_off(A2AAgent("far", remote.url, retries=1), "hello")).value == "got hello"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        outcome = await hf.run(A2AAgent("far", f"http://127.0.0.1:{deaf.getsockname()[1]}"), "hi")
    assert (outcome.status, outcome.reason.code) == ("failed", "undelivered")


@pytest.mark.parametrize("when", ["working", "sending", "parked"])
async def test_a_cancel_reaches_the_remote_task(remote, when, ledger):
    remote.work = ask_twice if when == "parked" else hang
    remote.faults["SendMessage"] = iter(["hold"] * (when == "sending"))
    far = A2AAgent("far", remote.url)
    async with hf.Runtime() as runtime:
        id = await runtime.start(far, "book")
        if when == "parked":
            assert (await runtime.outcome(id)).status == "input_required"
        await until(lambda: remote.heard if when == "sending" else records(ledger, "ended"))
        outcome = await runtime.cancel(id)
        assert outcome.status == ("unknown" if when == "sending" else "canceled")
        remote.released.set()
    assert await remote.states() == ["canceled"]


async def test_a_time_out_cancels_it_and_a_cancel_that_fails_is_on_record(remote, ledger):
    remote.work = hang
    far = hf.options(A2AAgent("far", remote.url), timeout=0.5)
    assert (await hf.run(far, "one")).reason.code == "timeout"
    assert await remote.states() == ["canceled"]
    remote.faults["CancelTask"] = itertools.repeat(500)
    await hf.run(far, "two")
    assert "could not be canceled" in records(ledger, "late")[-1]["error"]


async def test_shutting_down_leaves_the_task_at_work_for_the_resume(remote, ledger):
    async def slow(task, text):
        await remote.released.wait()
        await echo(task, text)

    remote.work, far = slow, A2AAgent("far", remote.url)
    running = asyncio.create_task(hf.run(far, "hello", id="job"))
    await until(lambda: remote.heard and records(ledger, "ended"))
    running.cancel()
    await asyncio.wait([running])
    remote.released.set()
    assert (await hf.run(far, "hello", id="job")).value == "got hello"
    assert len(remote.heard) == 1


async def test_credentials_are_sent_and_never_stored(remote, ledger):
    remote.work = lambda task, text: echo(task, remote.headers[-1][b"authorization"].decode())
    far = A2AAgent("far", remote.url, headers=lambda deps: {"Authorization": f"Bearer {deps}"})
    outcome = await hf.run(far, "hello", deps="hunter2-hunter2")
    assert outcome.value.startswith("got Bearer <secret ")
    assert remote.headers[-1][b"authorization"] == b"Bearer hunter2-hunter2"
    assert not any(b"hunter2" in file.read_bytes() for file in ledger.parent.iterdir())
    with pytest.raises(hf.UsageError, match="headers="):
        A2AAgent("far", remote.url.replace("//", "//me:hunter2@"))


async def test_a_card_cannot_send_our_credentials_elsewhere(remote):
    async with Remote().serving() as other:
        other.work, remote.card.supported_interfaces[0].url = echo, other.url
        headers = {"X-Pass": SecretStr("hunter2")}
        refused = await hf.run(A2AAgent("far", remote.url, headers=headers), "hello")
        assert "origins=" in refused.reason.message
        assert not other.headers
        allowed = A2AAgent("far", remote.url, headers=headers, origins=[other.url])
        assert (await hf.run(allowed, "hello")).value == "got hello"


async def test_a_reply_past_the_limit_is_not_read(remote, monkeypatch):
    monkeypatch.setattr(a2a_wire, "MAX_REPLY_BYTES", 5000)
    remote.work = lambda task, text: echo(task, text * 5000)
    outcome = await hf.run(A2AAgent("far", remote.url, settle=0.1), "hello")
    assert outcome.status == "unknown"
    assert "over 5000 bytes" in outcome.reason.message


async def test_it_fans_out_through_a_gate_and_serves_an_agent_as_a_tool(remote):
    at_once = []

    async def work(task, text):
        at_once.append(sum(state != "completed" for state in await remote.states()))
        await echo(task, text)

    remote.work, far = work, A2AAgent("far", remote.url, gate=hf.Gate(capacity=1))
    model = ScriptedModel(tool_call(far, prompt="d"), "Done.")

    @hf.flow
    async def flow():
        await hf.handoff(hf.Agent("lead", model=model, tools=[far]), "Ask it.")
        return [each.value for each in await hf.fan_out(far, list("abc"))]

    assert (await hf.run(flow)).value == ["got a", "got b", "got c"]
    assert model.requests[1].told == ["got d"]
    assert max(at_once) <= 1


async def test_a_task_that_ended_before_its_reply_needs_no_second_look(remote):
    async def finish(task, text):
        artifact = Artifact(artifact_id="a", parts=[Part(text="booked")])
        done = TaskStatus(state=TaskState.TASK_STATE_COMPLETED)
        ids = {"id": task.task_id, "context_id": task.context_id}
        await task.event_queue.enqueue_event(Task(**ids, status=done, artifacts=[artifact]))

    remote.makes_tasks, remote.work = False, finish
    remote.faults["GetTask"] = itertools.repeat(404)  # a server may purge what has ended
    assert (await handed_off(A2AAgent("far", remote.url, settle=0.1), "book")).value == "booked"


async def test_invalid_params_may_come_after_the_work_and_prove_nothing(remote):
    remote.makes_tasks = False
    remote.work = lambda task, text: task.event_queue.enqueue_event(Task(id="one of its own"))
    outcome = await hf.run(A2AAgent("far", remote.url, settle=0.1, retries=1), "book")
    assert (outcome.status, len(remote.heard)) == ("unknown", 1)


@pytest.mark.parametrize("error", [errors.UnsupportedOperationError, errors.TaskNotFoundError])
async def test_an_error_that_the_agent_itself_raises_proves_nothing(remote, error):
    async def fail(task, text):
        raise error("booked, but no ticket")

    remote.makes_tasks, remote.work = False, fail
    outcome = await hf.run(A2AAgent("far", remote.url, settle=0.1, retries=1), "book")
    assert (outcome.effects[0].state, len(remote.heard)) == ("confirmed", 1)  # by its read-back
