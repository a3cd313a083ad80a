"""Runs on a queue."""

import asyncio
import contextvars
import time
import types

import pytest
from pydantic import SecretStr
from temporalio.client import Client

import handoffs as hf
from handoffs.runtime import alarms
from tests.cluster.support import held, note
from tests.support import until


@hf.effect(approval=True)
async def pay(order: str) -> str:
    note(f"pay {order}")
    return f"paid {order}"


@hf.flow
async def refund(order: str) -> str:
    return await pay(order)


@hf.effect
async def mark(what: str) -> None:
    note(what)


@hf.flow
async def slow() -> str:
    await mark("begun")
    await held()
    await mark("ended")
    return "done"


@hf.flow
async def quick(token: SecretStr | None = None) -> str:
    return hf.current().deps.name


async def test_a_parked_run_holds_no_runner_and_a_decision_with_no_address_wakes_it(cluster):
    await cluster.runner("a", refund, quick, slots=1)
    assert (await cluster.run(refund, "A-1")).status == "input_required"
    assert (await cluster.run(quick, id="next")).value == "a"

    plain = await cluster.open(flows=[refund])
    (item,) = await plain.inbox()
    await plain.approve(item.id)

    assert (await plain.outcome("run")).value == "paid A-1"
    assert cluster.world.log == [("pay A-1", "a")]


async def test_a_runner_leaves_a_run_that_was_given_other_deps(cluster, caplog):
    await cluster.runner("a", quick)
    client = await cluster.open(temporal=cluster.address, deps=types.SimpleNamespace(name="b"))
    with pytest.raises(hf.UsageError, match="cannot go to a queue"):
        await client.start(quick, deps={"name": "c"})
    following = asyncio.create_task(client.outcome(await client.start(quick, id="run")))
    await until(lambda: "Run 'run' does not go on" in caplog.text)
    assert (await cluster.client.resume("run", replace_deps=True)).value == "a"
    assert (await following).value == "a"


user = contextvars.ContextVar("user", default="nobody")


@hf.worker(queue="bank", context="key")
async def teller(key: str) -> list[str]:
    return [key, user.get()]


@hf.flow
async def at_the_bank() -> list[str]:
    return [*await teller(), user.get()]


async def test_only_its_queues_runners_need_an_entry_and_none_lends_its_context(cluster):
    user.set("opener")
    for queue, deps in ((None, {}), ("bank", {"key": "k1"})):
        settings = {"temporal": cluster.address, "queue": queue, "flows": [at_the_bank]}
        runner = await cluster.open(deps=deps, **settings)
        serving = asyncio.create_task(runner.serve())
    assert (await cluster.run(at_the_bank)).value == ["k1", "nobody", "nobody"]
    assert not serving.done()


@hf.worker(queue="bank")
async def clerk() -> str:
    note("begun")
    await held()
    return hf.current().deps.name


@hf.flow
async def visits_the_clerk() -> str:
    return await clerk()


async def test_a_step_that_broke_off_is_given_back_though_its_runners_lease_runs(cluster, ledger):
    await cluster.runner("owner", visits_the_clerk)
    bank = await cluster.runner("bank", queue="bank", lease=3600)
    await cluster.client.start(visits_the_clerk, id="run")
    await until(lambda: cluster.world.log)
    await cluster.runner("other", queue="bank")
    (guest,) = bank.host.visits
    guest.stop(hf.LedgerError("It cannot be reached."))
    cluster.world.go.set()
    assert (await cluster.client.outcome("run")).value in ("bank", "other")


async def test_a_run_that_temporal_never_heard_of_is_not_lost_nor_stolen(cluster, monkeypatch):
    monkeypatch.setattr(cluster.client.host, "wake", lambda row: None)  # it dies just then
    await cluster.client.start(quick, id="run")
    plain = await cluster.open(flows=[quick])
    waiting = asyncio.create_task(hf.run(quick, id="run"))
    assert await plain.host.adopt(await plain.host.desk.row("run")) is None

    await cluster.runner("a", quick)

    assert (await waiting).value == "a"


async def test_a_runner_that_stops_hands_its_run_to_another(cluster):
    await cluster.runner("a", slow)
    await cluster.client.start(slow, id="run")
    await until(lambda: cluster.world.log)

    await cluster.stop("a")
    (row,) = await cluster.client.runs()
    assert (row.status, row.owner) == ("ready", None)
    cluster.world.go.set()
    await cluster.runner("b", slow)

    assert (await cluster.client.outcome("run")).value == "done"
    assert cluster.world.log == [("begun", "a"), ("ended", "b")]


async def test_closing_a_runtime_ends_its_serving(cluster):
    async with hf.Runtime(temporal=cluster.address, flows=[slow]) as runtime:
        serving = asyncio.create_task(runtime.serve())
        await asyncio.sleep(0)
    await asyncio.wait([serving])
    assert serving.cancelled()


async def test_a_runner_that_lacks_the_flow_leaves_the_run_for_one_that_has_it(cluster, caplog):
    await cluster.runner("old", slow)
    await cluster.client.start(quick, id="run")
    await until(lambda: "does not have the flow quick" in caplog.text)
    await cluster.runner("new", quick)
    assert (await cluster.client.outcome("run")).value == "new"


@hf.flow
async def patient(seconds: float, ask: bool = False) -> str:
    note("begun")
    waits = [hf.sleep(seconds), *([hf.ask("Sooner?")] if ask else [])]
    await asyncio.wait(map(asyncio.create_task, waits), return_when="FIRST_COMPLETED")
    return "woke"


@pytest.mark.parametrize("ask", [False, True])
async def test_a_long_sleep_holds_no_runner_and_ends_on_time(cluster, monkeypatch, ask):
    monkeypatch.setattr(alarms, "LONG_SLEEP_S", 0.1)
    runner = await cluster.runner("a", patient)
    began = time.time()
    await cluster.client.start(patient, 2, ask, id="run")
    await until(lambda: cluster.world.log and not runner.host.drivers)

    await until(lambda: cluster.client.runs("completed"))

    assert time.time() - began >= 2
    assert len(cluster.world.log) >= 2, "it was replayed, and so had been let go"
    assert await cluster.client.inbox() == []


async def test_an_alarm_that_temporal_never_heard_of_still_rings(cluster, monkeypatch):
    monkeypatch.setattr(alarms, "LONG_SLEEP_S", 0.1)
    first = await cluster.runner("a", patient)

    async def die(*_, **__):  # just after it has parked the run, with no attempt to follow
        return True

    monkeypatch.setattr(first.host.cluster, "wake", die)
    assert (await cluster.run(patient, 1, True)).status == "input_required"
    await until(lambda: not first.host.drivers)
    await cluster.stop("a")
    await cluster.runner("b", patient)

    await until(lambda: cluster.client.runs("completed"))


async def test_a_runner_forgets_a_run_that_it_could_not_continue_once_that_is_over(cluster):
    runner = await cluster.runner("a", quick)
    await cluster.run(quick)
    runner.host.beyond_us["run"] = hf.UsageError("Its traceback holds the run's whole history.")
    await until(lambda: not runner.host.beyond_us)


@hf.flow(budget=hf.Budget(deadline=1.5))
async def oversleeps() -> None:
    note("oversleeps")
    await hf.sleep(3600)


async def test_a_sleeping_run_keeps_its_deadline_and_can_be_canceled(cluster):
    await cluster.runner("a", oversleeps, patient)
    await cluster.client.start(patient, 3600, id="canceled")
    assert (await cluster.run(oversleeps)).reason.code == "over_budget"
    assert cluster.world.log.count(("oversleeps", "a")) <= 3, "it is not replayed while it waits"

    (row,) = await until(lambda: cluster.client.runs("running"))
    assert row.owner is None and "It sleeps until" in row.note
    assert (await cluster.client.cancel("canceled")).status == "canceled"


@hf.flow
async def flaky(word: str) -> str:
    if not hf.current().deps.world.go.is_set():
        raise RuntimeError(f"no {word}")
    return f"found {word}"


async def test_a_failed_run_resumes_on_its_queue_and_temporal_learns_only_ids(cluster):
    await cluster.runner("a", flaky)
    assert (await cluster.run(flaky, "xylophone", id="secretive")).status == "failed"
    cluster.world.go.set()
    plain = await cluster.open()
    assert (await plain.resume("secretive")).value == "found xylophone"

    client = await Client.connect(cluster.address)

    async def histories():
        found = [each async for each in client.list_workflows() if "secretive" in each.id]
        return found if len(found) >= 2 else None

    for each in await until(histories):
        history = await client.get_workflow_handle(each.id).fetch_history()
        kept = b"".join(event.SerializeToString() for event in history.events)
        assert b"secretive" in kept and b"xylophone" not in kept


async def test_a_secret_input_is_refused_before_anything_is_recorded(cluster):
    with pytest.raises(hf.UsageError, match="holds a secret, which cannot go to a queue"):
        await cluster.client.start(quick, SecretStr("hunter2hunter2"))
    assert await cluster.client.runs() == []


async def test_the_address_and_namespace_come_from_a_temporal_profile(
    cluster, monkeypatch, tmp_path
):
    with pytest.raises(hf.UsageError, match="Temporal has no address"):
        await cluster.open(queue="handoffs")
    profile = f'[profile.prod]\naddress = "{cluster.address}"\nnamespace = "nowhere"\n'
    (tmp_path / "temporal.toml").write_text(profile)
    monkeypatch.setenv("TEMPORAL_PROFILE", "prod")
    runtime = await cluster.open(queue="handoffs")
    with pytest.raises(hf.UsageError, match=f"{cluster.address} cannot be used.*nowhere"):
        await runtime.serve()
