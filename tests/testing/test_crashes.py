"""The `crashes` fixture on flows that are right, used as their authors would use it."""

import asyncio
import sys
import time
import uuid

import pytest

import handoffs as hf
from handoffs.testing import ScriptedModel, tool_call


def filing(tickets, **settings):
    @hf.effect(**settings)
    async def file_ticket(title: str) -> str:
        tickets.append(title)
        return f"filed {title}"

    @file_ticket.read_back
    async def find(title: str) -> str | None:
        return f"filed {title}" if title in tickets else None

    return file_ticket


def test_questions_approvals_and_long_waits_need_no_person_and_no_wait(crashes):
    tickets = crashes.destination()
    file_ticket = filing(tickets, approval=True, settle=120)

    @hf.flow
    async def triage():
        await hf.sleep(3600)
        return await file_ticket(await hf.ask("Which title?"))

    crashes.decide(answer=lambda item: item.text.upper())
    report = crashes.run_sync(triage)

    assert (report.status, report.unknown) == ("completed", {})
    assert {"before-commit-1", "after-commit-9", "after-effect-file_ticket-1"} < {*report.points}
    assert tickets == ["WHICH TITLE?"]


def test_a_denied_effect_is_never_written(crashes):
    tickets = crashes.destination()
    file_ticket = filing(tickets, approval=True)

    @hf.flow
    async def triage():
        await file_ticket("disk full")

    crashes.decide(approve=False)

    assert crashes.run_sync(triage).status == "rejected"
    assert tickets == []


def test_with_no_read_back_a_person_is_needed_only_around_the_write(crashes):
    @hf.effect
    def page(who: str) -> None: ...

    @hf.flow
    async def alert():
        await page("ops")

    report = crashes.run_sync(alert)

    assert len(report.unknown) == 4  # after `sent`, on both sides of the call, before its record
    assert "may or may not have happened" in report.unknown["after-effect-page-1"]


def test_a_contained_effect_that_was_cut_off_is_unknown_and_not_a_fault(crashes):
    @hf.effect(contained=True)
    async def shell(command: str) -> None: ...

    @hf.flow
    async def build():
        await shell("make")

    assert "after-effect-shell-1" in crashes.run_sync(build).unknown


def test_nothing_of_a_killed_execution_writes_again(crashes, tmp_path):
    leaked = tmp_path / "leaked"
    file_ticket = filing(crashes.destination())

    @hf.flow
    async def triage():
        try:
            await file_ticket("disk full")
        finally:
            if sys.exception():
                leaked.touch()

    assert "after-effect-file_ticket-1" in crashes.run_sync(triage).points
    assert not leaked.exists()


async def test_an_async_test_can_serve_the_destination_from_its_own_loop(crashes):
    received = []

    async def serve(reader, writer):
        if line := (await reader.readline()).strip():
            received.append(line)
        writer.write(b"%d" % len(received))
        writer.close()

    async def call(line):
        reader, writer = await asyncio.open_connection("127.0.0.1", hf.current().deps)
        writer.write(f"{line}\n".encode())
        return int(await reader.read())

    @hf.effect
    async def post(text: str) -> int:
        return await call(f"{text} {uuid.uuid4()}")  # differs in each run, so it is only counted

    @post.read_back
    async def posted(text: str) -> int | None:
        return await call("") or None

    @hf.flow
    async def announce(text: str):
        return await post(text)

    async def reset():
        received.clear()

    crashes.watch(lambda: received, reset=reset)
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        report = await crashes.run(announce, text="hello", deps=server.sockets[0].getsockname()[1])

    assert (report.status, report.unknown, len(received)) == ("completed", {}, 1)


def test_concurrent_repeated_and_undone_writes_are_not_duplicates(crashes):
    tickets = crashes.destination()
    file_ticket = filing(tickets, key=lambda title: title)

    @file_ticket.compensate
    async def close_ticket(title: str) -> None:
        tickets.append(f"closed {title}")

    @hf.flow
    async def triage():
        await asyncio.gather(file_ticket("a"), file_ticket("a"), file_ticket("b"))
        await close_ticket("b")

    assert "after-effect-close_ticket-1" in crashes.run_sync(triage).unknown
    assert sorted(tickets) == ["a", "b", "closed b"]


def test_a_resend_that_the_destination_drops_is_not_a_duplicate(crashes):
    @hf.effect(idempotent=True)
    async def charge(cents: int) -> None: ...

    @hf.flow
    async def pay():
        await charge(5)

    assert crashes.run_sync(pay).unknown == {}


def test_an_agent_with_a_scripted_model_files_once(crashes):
    tickets = crashes.destination()
    file_ticket = filing(tickets)
    model = ScriptedModel(tool_call(file_ticket, title="disk full"), "Filed.", by_turn=True)
    clerk = hf.Agent(name="clerk", model=model, tools=[file_ticket])

    @hf.flow
    async def triage():
        return (await hf.handoff(clerk, "File it.")).value

    assert crashes.run_sync(triage).status == "completed"
    assert tickets == ["disk full"]


async def asks():
    await hf.ask("Which one?")


async def raises():
    raise ValueError("no such order")


def hangs():
    time.sleep(60)


@pytest.mark.parametrize(
    ("function", "limit_s", "said"),
    [
        (asks, 60, r"crashes.decide\(answer="),
        (raises, 60, "ends failed, even with no crash.*no such order"),
        (hangs, 0.2, "did not end within 0.2 s"),
    ],
)
def test_a_flow_that_cannot_finish_does_not_pass_for_lack_of_writes(
    crashes, function, limit_s, said
):
    crashes.timeout = limit_s
    with pytest.raises(pytest.fail.Exception, match=said):
        crashes.run_sync(hf.worker(function))


def test_a_destination_in_memory_is_refused_since_it_would_hide_every_duplicate(crashes):
    tickets = []
    file_ticket = filing(tickets)

    @hf.flow
    async def triage():
        await file_ticket("disk full")

    crashes.watch(lambda: tickets, reset=tickets.clear)
    with pytest.raises(pytest.fail.Exception, match=r"crashes.destination\(\)"):
        crashes.run_sync(triage)
