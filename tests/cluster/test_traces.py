"""One trace for a run whose steps work on other runners."""

from opentelemetry import trace

import handoffs as hf
from tests.runtime.tracing.conftest import no_inherited_settings, spans  # noqa: F401
from tests.runtime.tracing.test_legs import tree
from tests.support import until


@hf.source
async def stock() -> int:
    trace.get_tracer("shop").start_span("query").end()
    return 3


@hf.worker(tools=[stock], queue="shop")
async def clerk() -> int:
    return await stock()


@hf.flow
async def restock() -> int:
    return (await hf.handoff(clerk)).value


async def test_a_trace_goes_from_the_caller_through_the_owner_to_a_queue(cluster, spans):  # noqa: F811
    await cluster.runner("owner", restock)
    await cluster.runner("shop", clerk, queue="shop")
    with trace.get_tracer("service").start_as_current_span("POST /runs"):
        await cluster.client.start(restock, id="run")
    assert (await cluster.client.outcome("run")).value == 3
    await until(lambda: len(spans()) >= 6)
    assert tree(spans()) == [
        ("POST /runs", ""),
        ("execute_tool stock", "queue shop"),
        ("invoke_agent clerk", "invoke_workflow restock"),
        ("invoke_workflow restock", "POST /runs"),
        ("query", "execute_tool stock"),
        ("queue shop", "invoke_agent clerk"),
    ]


@hf.worker(tools=[stock], queue="shop")
async def careful_clerk() -> str:
    await stock()
    return await hf.ask("More?")


@hf.flow
async def restock_carefully() -> str:
    return (await hf.handoff(careful_clerk)).value


async def test_a_step_that_parks_on_a_queue_stays_in_the_trace(cluster, spans):  # noqa: F811
    await cluster.runner("owner", restock_carefully)
    await cluster.runner("shop", careful_clerk, queue="shop")
    assert (await cluster.run(restock_carefully)).status == "input_required"
    await cluster.client.answer((await cluster.client.inbox())[0].id, "yes")
    assert (await cluster.client.outcome("run")).value == "yes"
    await until(lambda: len(spans()) >= 10)
    names = [name for name, _ in tree(spans())]
    assert (names.count("execute_tool stock"), names.count("queue shop")) == (1, 2)
