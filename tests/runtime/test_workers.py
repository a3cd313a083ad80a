"""The runtime decides a worker's status from its own records."""

import asyncio
import contextlib
import sys
import threading
from types import SimpleNamespace

import pytest

import handoffs as hf
from tests.support import across_a_park, handed_off


class HttpError(Exception):
    def __init__(self, status):
        self.response = SimpleNamespace(status_code=status, headers={})


@hf.source
async def healthy() -> int:
    return 7


def raising(error, **settings):
    @hf.source(**settings)
    async def broken() -> int:
        raise error

    return broken


def swallowing(*tools):
    @hf.worker(tools=tools)
    async def swallower() -> str:
        for tool in tools:
            with contextlib.suppress(Exception):
                await tool()
        return "all is well"

    return swallower


async def test_a_completed_outcome_says_what_was_done_and_on_what_it_rests():
    outcome = await handed_off(swallowing(healthy))
    assert (outcome.value, outcome.done, outcome.not_done) == ("all is well", ("healthy",), ())
    assert [(fact.source, fact.value) for fact in outcome.evidence] == [("healthy", 7)]
    assert (outcome.usage.handoffs, outcome.inference) == (0, False)


@pytest.mark.parametrize(
    ("error", "status", "code"),
    [
        (ValueError("bad"), "failed", "crashed"),
        (SystemExit(3), "failed", "crashed"),
        (asyncio.CancelledError(), "failed", "crashed"),
        (GeneratorExit(), "failed", "crashed"),
        (BaseException("from a library"), "failed", "crashed"),
        (ConnectionResetError(), "failed", "unavailable"),
        (HttpError(503), "failed", "unavailable"),
        (HttpError(429), "failed", "rate_limited"),
        (HttpError(504), "unknown", "timeout"),
        (TimeoutError(), "unknown", "timeout"),
        (FileNotFoundError("a.log"), "failed", "definite_error"),
    ],
    ids=repr,
)
async def test_an_error_is_an_outcome_and_is_not_raised(error, status, code):
    outcome = await asyncio.wait_for(handed_off(raising(error)), 5)
    assert (outcome.status, outcome.reason.code) == (status, code)


async def test_an_error_that_cannot_be_printed_is_still_an_outcome():
    class Unprintable(Exception):
        def __str__(self):
            return self.never_set

    outcome = await asyncio.wait_for(handed_off(raising(Unprintable())), 5)
    assert (outcome.status, "Unprintable" in outcome.reason.message) == ("failed", True)


@pytest.mark.parametrize("error", [HttpError(429), HttpError(500), TimeoutError(), KeyError()])
async def test_a_swallowed_failure_keeps_a_worker_from_completing(error):
    outcome = await handed_off(swallowing(healthy, raising(error)))
    assert (outcome.status, outcome.so_far) == ("partial", "all is well")
    assert outcome.missing == ("broken()",)
    assert (await handed_off(swallowing(raising(error)))).status == "failed"


@pytest.mark.parametrize(
    "tool",
    [
        raising(FileNotFoundError("a.log")),
        raising(HttpError(404)),
        raising(KeyError("ada"), answers=[KeyError]),
    ],
)
async def test_a_definite_answer_is_a_reading_and_lowers_nothing(tool):
    outcome = await handed_off(swallowing(tool))
    assert outcome.status == "completed"
    assert list(outcome.evidence[0].value) == ["error"]


async def test_an_optional_source_may_fail_but_is_no_evidence():
    optional = raising(ConnectionError(), optional=True)
    outcome = await handed_off(swallowing(healthy, optional))
    assert (outcome.status, outcome.not_done) == ("completed", ("broken(): failed",))
    assert (await handed_off(swallowing(optional))).reason.code == "no_evidence"


@pytest.mark.parametrize(("second", "status"), [("api", "completed"), ("web", "partial")])
async def test_only_the_same_read_succeeding_later_clears_a_failure(second, status):
    errors = [ConnectionError()]

    @hf.source
    async def flaky(service):
        if errors:
            raise errors.pop()
        return 1

    @hf.worker(tools=[flaky])
    async def reader():
        with contextlib.suppress(hf.NotCompleted):
            await flaky("api")
        return await flaky(second)

    assert (await handed_off(reader)).status == status


async def test_a_failed_child_lowers_a_worker_but_a_flow_decides_for_itself():
    async def delegate():
        await hf.handoff(swallowing(healthy))
        await hf.handoff(crasher)
        return "fine"

    @hf.worker
    async def crasher():
        raise ValueError

    assert (await handed_off(hf.worker(delegate))).status == "partial"
    assert (await handed_off(hf.flow(delegate))).status == "completed"


async def test_a_swallowed_failure_still_counts_after_a_resume():
    broken = raising(ConnectionError())

    @hf.worker(tools=[healthy, broken])
    async def patient():
        await healthy()
        await hf.handoff(broken)
        return await hf.ask("Go on?")

    assert (await across_a_park(patient)).status == "partial"


async def test_unused_tools_reject_and_no_tools_only_draft():
    async def guess() -> str:
        return "It is DNS"

    rejected = await handed_off(hf.worker(tools=[healthy])(guess))
    assert (rejected.status, rejected.reason.code) == ("rejected", "no_evidence")
    assert "DNS" not in repr(rejected)
    for drafter in (hf.worker(guess), hf.worker(tools=[healthy], require_tools=False)(guess)):
        draft = await handed_off(drafter)
        assert (draft.status, draft.inference) == ("completed", True)


async def test_a_result_that_rests_only_on_hearsay_is_an_inference():
    @hf.source(hearsay=True)
    async def notes():
        return "It is DNS"

    @hf.source
    async def summary():
        return await notes()

    assert (await handed_off(swallowing(notes))).inference
    assert (await handed_off(swallowing(summary))).inference


async def test_a_worker_can_call_only_its_own_tools():
    @hf.worker
    async def trespasser():
        return await healthy()

    assert (await handed_off(trespasser)).reason.code == "not_allowed"


async def test_a_workers_word_lowers_its_status_and_never_raises_it():
    @hf.worker
    async def modest():
        hf.report(missing="the EU region", unsure="the time zone")
        return 3

    @hf.worker(tools=[healthy])
    async def boastful():
        return hf.Completed(3)

    outcome = await handed_off(modest)
    assert (outcome.so_far, outcome.missing) == (3, ("the EU region", "the time zone"))
    assert (await handed_off(boastful)).status == "rejected"


async def test_the_higher_status_wins_and_the_reason_keeps_every_cause():
    @hf.worker(checks=[lambda value: False])
    async def doubly_wrong():
        hf.report(missing="half")
        return 3

    outcome = await handed_off(doubly_wrong)
    assert outcome.status == "rejected"
    assert [cause.code for cause in outcome.reason.causes] == ["check_failed", "incomplete"]


@pytest.mark.parametrize(
    ("check", "result", "status"),
    [
        (lambda value: value == 7, "holds", "completed"),
        (lambda value, evidence: evidence[0].value == value, "holds", "completed"),
        (lambda value: value == 8, "does_not_hold", "rejected"),
        (lambda value: 1 / 0, "not_established", "unknown"),
        (lambda value: None, "not_established", "unknown"),
        (lambda value: "too low", "not_established", "unknown"),
    ],
)
async def test_only_a_check_that_holds_permits(check, result, status):
    @hf.worker(tools=[healthy])
    async def reader():
        return await healthy()

    outcome = await handed_off(hf.options(reader, checks=[check]))
    assert (outcome.checks[0].result, outcome.status) == (result, status)


async def test_a_check_may_read_the_world_but_that_is_not_the_workers_work():
    async def agrees(value):
        return await healthy() == value

    @hf.worker(tools=[healthy], checks=[agrees])
    async def lucky():
        return 7

    outcome = await handed_off(lucky)
    assert (outcome.checks[0].result, outcome.reason.code) == ("holds", "no_evidence")


async def test_a_result_of_the_wrong_type_is_rejected_without_its_text():
    @hf.worker
    async def sloppy() -> int:
        return "about a dozen"

    outcome = await handed_off(sloppy)
    assert (outcome.status, outcome.reason.code) == ("rejected", "invalid_output")
    assert "dozen" not in outcome.reason.message


async def test_def_functions_run_off_the_loop_and_do_not_starve_each_other():
    together = threading.Barrier(60, timeout=20)

    @hf.source
    def meet(n):
        together.wait()
        return n

    @hf.worker(tools=[meet])
    def blocking(n):
        return meet(n)

    @hf.flow
    async def crowd():
        return [each.value for each in await hf.fan_out(blocking, range(60), limit=60)]

    assert (await hf.run(crowd)).value == list(range(60))


async def test_a_def_worker_that_exits_does_not_end_the_program():
    @hf.worker
    def quitter():
        sys.exit(3)

    assert "SystemExit: 3" in (await handed_off(quitter)).reason.message


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_def_source_that_async_code_forgot_to_await_is_named():
    @hf.source
    def read():
        return 1

    @hf.worker(tools=[read])
    async def forgetful():
        read()
        return 1

    assert "without `await`" in (await handed_off(forgetful)).reason.message


async def test_a_swallowed_reply_of_the_wrong_type_is_a_read_that_was_not_carried_out():
    @hf.source
    async def garbled() -> int:
        return "<html>Bad gateway</html>"

    assert (await handed_off(swallowing(healthy, garbled))).missing == ("garbled()",)


@pytest.mark.parametrize("wrapper", [hf.flow, hf.worker(tools=[healthy])])
@pytest.mark.parametrize("how", ["outcome", "value", "its own reading"])
async def test_a_draft_from_good_facts_stays_an_inference_through_what_wraps_it(wrapper, how):
    @hf.worker
    async def drafter(count: int) -> str:
        return f"{count} errors, so it is DNS"

    @wrapper
    async def around():
        read = await hf.handoff(healthy)
        draft = await hf.handoff(drafter, read)
        assert draft.inference and draft.evidence == read.evidence
        await hf.ask("Go on?")
        return {"outcome": draft, "value": draft.value, "its own reading": read.value}[how]

    outcome = await across_a_park(around)
    assert (outcome.status, outcome.inference) == ("completed", how != "its own reading")


async def test_a_draft_gets_no_support_from_facts_that_it_was_merely_handed():
    @hf.source
    async def gauge():
        return 7

    @hf.worker
    async def drafter(reading):
        return "all is well"

    @hf.flow
    async def flow():
        reading = await hf.handoff(gauge)
        return hf.corroborate([reading, await hf.handoff(drafter, reading)])

    assert (await hf.run(flow)).value == {7: 1, "all is well": 0}
