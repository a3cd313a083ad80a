"""One trace for a run, whatever befalls its processes. The SDK and its exporter are real."""

import asyncio
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import Span
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from pydantic import SecretStr

import handoffs as hf
from handoffs.runtime.tracing import legs
from tests.support import PATIENCE_S, across_a_park, answer_all, forever, records, until

FLOWS = """
import asyncio, os, signal
from opentelemetry import trace
import handoffs as hf

def mine(name):
    trace.get_tracer("mine").start_span(name).end()
    trace.get_tracer_provider().force_flush()

@hf.source
def stock(item: str) -> int:
    mine(f"query {item}")
    if os.environ.get("DIES_AT") == item:
        os.kill(os.getpid(), signal.SIGKILL)
    return len(item)

@hf.worker(tools=[stock])
async def clerk(item: str) -> int:
    if os.environ.get("HANGS_AT") == item:
        await asyncio.Event().wait()
    return await stock(item)

@hf.effect(approval=True)
async def order(amount: int) -> None:
    mine("post")

@hf.flow
async def restock() -> None:
    await order(sum([(await hf.handoff(clerk, item)).value for item in ("pears", "figs")]))
"""
ROOT = "invoke_workflow restock"
PEARS = [
    f"{ROOT} > invoke_agent clerk",
    f"{ROOT} > invoke_agent clerk > execute_tool stock",
    f"{ROOT} > invoke_agent clerk > execute_tool stock > query pears",
]
FIGS = [path.replace("pears", "figs") for path in PEARS]
ORDER = [
    f"{ROOT} > execute_tool order",
    f"{ROOT} > {ROOT}",
    f"{ROOT} > {ROOT} > execute_tool order",
    f"{ROOT} > {ROOT} > execute_tool order > post",
]


@pytest.fixture
def handoffs(collector, tmp_path, monkeypatch):
    """Starts the command, traced by the standard variables alone."""
    (tmp_path / "flows.py").write_text(FLOWS)
    started = []

    def start(*words, **settings):
        with monkeypatch.context() as patch:
            for name, value in {"OTEL_TRACES_EXPORTER": "otlp", **settings}.items():
                patch.setenv(name, value)
            command = [sys.executable, "-m", "handoffs", *words]
            pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
            started.append(subprocess.Popen(command, cwd=tmp_path, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


async def test_kill_9_a_park_and_a_runner_give_one_trace(handoffs, collector):
    first = handoffs("run", "flows.py", "--id", "r", HANGS_AT="figs")
    await until(lambda: collector.has("invoke_agent clerk"))
    first.kill()
    first.wait()
    assert not collector.has(ROOT)

    assert handoffs("resume", "r").wait(PATIENCE_S) == 3
    assert collector.paths() == sorted([ROOT, *PEARS, *FIGS, ORDER[0]])
    async with hf.Runtime() as runtime:
        await runtime.approve((await runtime.inbox())[0].id)
    assert handoffs("runner", "--once").wait(PATIENCE_S) == 0

    assert collector.paths() == sorted([ROOT, *PEARS, *FIGS, *ORDER])
    first_leg, last_leg = (span for span in collector.spans if span.name == ROOT)
    assert (first_leg.status, last_leg.status) == ("parked", "completed")
    assert first_leg.start == min(span.start for span in collector.spans)
    assert first_leg.end < last_leg.start


def test_spans_that_died_unreported_come_from_the_ledger(handoffs, collector):
    dying = handoffs("run", "flows.py", "--id", "r", DIES_AT="figs")
    assert dying.wait(PATIENCE_S) == -signal.SIGKILL
    assert collector.has("query figs")  # and the spans above it were still open

    assert handoffs("resume", "r").wait(PATIENCE_S) == 3
    read_again = FIGS[-1]
    assert collector.paths() == sorted([ROOT, *PEARS, *FIGS, read_again, ORDER[0]])


async def test_canceling_a_crashed_run_ends_the_spans_that_it_left_open(
    handoffs, collector, ledger
):
    first = handoffs("run", "flows.py", "--id", "r", HANGS_AT="figs")
    await until(lambda: collector.has("invoke_agent clerk"))
    await until(lambda: any("figs" in str(each) for each in records(ledger, "opened")))
    first.kill()
    first.wait()
    handoffs("cancel", "r").wait(PATIENCE_S)
    assert collector.paths() == sorted([ROOT, *PEARS, FIGS[0]])
    assert {span.status for span in collector.spans} >= {"canceled", "interrupted"}


def test_a_wrong_exporter_is_named_and_stops_no_command(handoffs):
    listing = handoffs("runs", OTEL_TRACES_EXPORTER="pigeon")
    assert "there is no exporter pigeon" in listing.communicate(timeout=PATIENCE_S)[1]
    assert listing.returncode == 0


def test_a_program_with_no_provider_imports_and_records_nothing(programs, ledger):
    source = """
        import sys
        import handoffs as hf

        @hf.flow
        async def plain():
            await hf.now()

        hf.run_sync(plain)
        print([name for name in sys.modules if name.startswith("opentelemetry")])
        import opentelemetry.trace
        hf.run_sync(plain)
    """
    assert programs.run(source) == "[]"
    assert records(ledger, "traced") == records(ledger, "reported") == []


@hf.source
async def stock() -> int:
    return 3


@hf.flow
async def asking():
    await stock()
    return await hf.ask("More?")


def tree(spans):
    """Each span's name with its parent's."""
    names = {span.context.span_id: span.name for span in spans}
    assert len(names) == len(spans) and len({span.context.trace_id for span in spans}) == 1
    return sorted((span.name, names[span.parent.span_id] if span.parent else "") for span in spans)


async def test_a_run_joins_its_callers_trace_and_stays_in_it(spans):
    tracer = trace.get_tracer("service")
    with tracer.start_as_current_span("POST /runs"):
        await hf.run(asking, id="r")
    await answer_all()
    with tracer.start_as_current_span("POST /resume") as resuming:
        await hf.run(asking, id="r")
    *joined, last_leg, _ = spans()
    flow = "invoke_workflow asking"
    assert tree([*joined, last_leg]) == [
        ("POST /runs", ""),
        *[("ask", flow)] * 2,
        ("execute_tool stock", flow),
        (flow, "POST /runs"),
        (flow, flow),
    ]
    assert [link.context for link in last_leg.links] == [resuming.get_span_context()]


async def test_an_interrupted_run_and_a_reopened_one_go_on_in_new_legs(spans):
    tries = []

    @hf.flow
    async def fickle():
        await stock()
        tries.append(True)
        if len(tries) < 3:
            await forever() if len(tries) == 1 else 1 / 0

    running = asyncio.create_task(hf.run(fickle, id="r"))
    await until(lambda: tries)
    running.cancel()
    await asyncio.wait([running])
    for _ in range(3):  # the last only reads the outcome
        await hf.run(fickle, id="r")
    statuses = [span.attributes["handoffs.status"] for span in spans()]
    assert statuses == ["completed", "interrupted", "failed", "completed"]
    assert len(tree(spans())) == 4


async def test_a_step_that_holds_a_secret_and_so_runs_again_has_a_span_in_each_leg(spans):
    @hf.source
    async def key() -> SecretStr:
        return SecretStr("hunter2hunter2")

    @hf.flow
    async def careful():
        await key()
        await hf.ask("Go?")

    await across_a_park(careful)
    assert [name for name, _ in tree(spans())].count("execute_tool key") == 2


async def test_many_steps_are_reported_before_they_could_fill_the_sdks_queue(spans, monkeypatch):
    monkeypatch.setattr(legs, "REPORT_AFTER_S", 3600)

    @hf.flow
    async def busy():
        await asyncio.gather(*(stock() for _ in range(600)))
        return len(spans())

    assert (await hf.run(busy)).value >= 256
    assert len(tree(spans())) == 601


async def test_a_run_that_was_not_sampled_stays_so(spans, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(trace.get_tracer("handoffs"), "sampler", ALWAYS_OFF)
        await hf.run(asking, id="r")
    await answer_all()
    assert (await hf.run(asking, id="r")).value == "yes"
    assert spans() == ()


async def test_a_provider_that_cannot_be_given_ids_still_gets_one_trace(spans, monkeypatch):
    tracer = SimpleNamespace(start_span=trace.get_tracer("real").start_span)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", SimpleNamespace(get_tracer=lambda *_: tracer))
    await across_a_park(asking)
    assert len(tree(spans())) == 5


async def test_a_failing_provider_fails_no_run(spans, caplog, monkeypatch):
    monkeypatch.setattr(Span, "end", lambda *_: 1 / 0)
    assert (await across_a_park(asking)).value == "yes"
    assert "failed to take" in caplog.text
