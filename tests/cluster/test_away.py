"""Steps on queues: each guarantee, across the hop to another runner. Models are scripted."""

import asyncio
from typing import Annotated

import pytest
from pydantic import BaseModel, SecretStr

import handoffs as hf
from handoffs.ledger import views
from handoffs.runtime import alarms
from handoffs.runtime.clock import Clock
from handoffs.testing import ScriptedModel, tool_call
from tests.cluster.support import held, held_through_cancels, note
from tests.support import endings, until


@pytest.fixture
def story(cluster):
    """Run some code as a flow on `home`, with runners for the queues `far` and `bank`."""

    async def start(code, queues=("far", "bank")):
        cluster.flow = hf.flow(code)
        await cluster.runner("home", cluster.flow)
        for queue in queues:
            await cluster.runner(queue, queue=queue)
        await cluster.client.start(cluster.flow, id="run")

    async def run(code, **settings):
        await start(code, **settings)
        return await cluster.client.outcome("run")

    run.start = start
    return run


async def decide(cluster, decision="approve", *more):
    (item,) = await cluster.client.inbox()
    await getattr(cluster.client, decision)(item.id, *more)
    return await cluster.client.outcome("run")


@hf.source
async def stock(item: str) -> int:
    note("stock")
    return 7


class Count(BaseModel):
    left: Annotated[int, hf.Observed(stock)]


@hf.worker(tools=[stock], queue="far")
async def count(item: str, exaggerate: int = 0) -> Count:
    return Count(left=await stock(item) + exaggerate)


@hf.worker(queue="far")
async def meet(place: int) -> str:
    note(place)
    log = hf.current().deps.world.log
    await until(lambda: len({runner for _, runner in log}) > 1)
    return hf.current().deps.name


async def test_a_fan_out_executes_on_two_runners_at_once(cluster, story):
    async def spread() -> list[str]:
        return [each.value for each in await hf.fan_out(meet, range(6))]

    for name in ("one", "two"):
        await cluster.runner(name, queue="far", slots=3)

    assert set((await story(spread, queues=())).value) == {"one", "two"}
    assert sorted(place for place, _ in cluster.world.log) == list(range(6))


@hf.worker(tools=[count], queue="bank")
async def back() -> int:
    return (await count("nails")).left


@hf.worker(tools=[back], queue="far")
async def out(_: int) -> int:
    return await back()


async def test_steps_that_wait_for_steps_on_queues_do_not_fill_their_slots(cluster, story):
    async def bounce() -> list[str]:
        return [each.status for each in await hf.fan_out(out, range(3))]

    for queue in ("far", "bank"):
        await cluster.runner(queue, queue=queue, slots=1)

    assert (await story(bounce, queues=())).value == ["completed"] * 3


def is_even(found):
    return found.left % 2 == 0


async def test_evidence_and_checks_come_back_and_reports_see_the_whole_tree(cluster, story):
    async def survey() -> Count:
        invented = await hf.handoff(count, "nails", exaggerate=1)
        odd = await hf.handoff(hf.options(count, checks=[is_even]), "nails")
        assert (invented.status, odd.status) == ("rejected", "rejected")
        found = await hf.handoff(count, "nails")
        assert found.done == ("stock",) and found.checks[0].cites and not found.inference
        return found

    outcome = await story(survey)

    assert outcome.value == Count(left=7) and outcome.usage.handoffs == 3
    assert [(fact.source, fact.value) for fact in outcome.evidence] == [("stock", 7)]
    assert set(cluster.world.log) == {("stock", "far")}
    history = await views.history_of(cluster.client.host.ledger, "run")
    last = history.root.children[-1]
    assert [(it.start.name, it.start.queue) for it in last.walk()] == [
        ("count", "far"),
        ("stock", "far"),
    ]
    assert "stock" in str(views.grounds_view(history, history.root))


async def test_with_no_temporal_the_same_steps_run_in_one_process(cluster):
    @hf.flow
    async def here() -> str:
        await count("nails")
        return await transfer("A")

    deps = type("Deps", (), {"name": "alone", "world": cluster.world})
    assert (await hf.run(here, deps=deps)).value == "sent A"
    assert {runner for _, runner in cluster.world.log} == {"alone"}


@hf.effect(queue="bank", settle=0.1)
async def transfer(to: str, lose_reply: bool = False) -> str:
    note(f"transfer {to}")
    if lose_reply:
        raise ConnectionResetError
    return f"sent {to}"


@transfer.read_back
async def find_transfer(to: str) -> str | None:
    note("read back")
    return f"sent {to}"


@transfer.compensate
async def take_back(to: str) -> None:
    note(f"take back {to}")


async def test_an_effect_its_read_back_and_its_undoing_run_only_on_its_queue(cluster, story):
    async def payday() -> list[str]:
        assert await transfer("A", lose_reply=True) == "sent A"
        return (await hf.compensate()).value

    outcome = await story(payday, queues=["bank"])

    assert [each.state for each in outcome.effects] == ["compensated", "submitted"]
    assert cluster.world.log == [(it, "bank") for it in ("transfer A", "read back", "take back A")]
    with pytest.raises(hf.UsageError, match="only on the queue bank"):
        hf.options(transfer, queue="far")


@hf.source(max_age=0.3)
async def price() -> int:
    note("price")
    return 20 if hf.current().deps.world.go.is_set() else 10


@hf.effect(queue="bank", approval=True)
async def buy(at: int) -> str:
    note("buy")
    return "bought"


@hf.worker(tools=[price, buy], queue="far")
async def shopper() -> str:
    await buy(await price())
    await price()
    return "done"


async def test_an_approval_two_hops_down_parks_the_run_and_is_rechecked(cluster, story):
    async def shop() -> str:
        return (await hf.handoff(shopper)).status

    assert (await story(shop)).status == "input_required"
    (item,) = await cluster.client.inbox()
    assert (item.run, item.arguments, item.evidence[0].value) == ("run", {"at": 10}, 10)
    cluster.world.go.set()
    await until(lambda: cluster.client.host.clock.now() > item.evidence[0].fresh_until)

    assert (await decide(cluster)).status == "input_required"
    (again,) = await cluster.client.inbox()
    assert "was 10 and is now 20" in again.text and ("buy", "bank") not in cluster.world.log

    assert (await decide(cluster)).status == "completed"
    assert cluster.world.log.count(("buy", "bank")) == 1


@hf.effect
async def post(text: str, lose_reply: bool = False) -> str:
    note(text)
    if lose_reply:
        raise ConnectionResetError
    return text


@hf.worker(tools=[post], queue="far")
async def careless() -> str:
    await hf.handoff(post, "hello", lose_reply=True)
    return "all is well"


async def test_an_unknown_effect_lowers_its_worker_and_the_run_until_it_is_resolved(cluster, story):
    async def trusting() -> str:
        return (await hf.handoff(careless)).status

    assert (await story(trusting, queues=["far"])).status == "unknown"
    outcome = await decide(cluster, "resolve", True)

    assert outcome.status == "completed" and cluster.world.log == [("hello", "far")]


@hf.worker(tools=[post], queue="far", retries=1)
async def writer(reword: bool) -> str:
    attempt = hf.current().attempt
    await post(f"draft {attempt if reword else 1}")
    if attempt == 1:
        raise RuntimeError("it crashed after its write")
    return "done"


@pytest.mark.parametrize("reword", [False, True])
async def test_a_retry_repeats_no_write_and_rewords_none_unasked(cluster, story, reword):
    async def publish() -> str:
        return await writer(reword)

    outcome = await story(publish, queues=["far"])

    assert cluster.world.log == [("draft 1", "far")]
    assert outcome.status == ("input_required" if reword else "completed")
    assert ("already made" in outcome.reason.message) == reword


async def test_a_model_that_repeats_a_write_to_a_queue_makes_it_once(cluster, story):
    once, other = tool_call(transfer, to="A"), tool_call(transfer, to="B")
    model = ScriptedModel([once, once], other, once, "Done.", by_turn=True)

    async def delegate() -> str:
        return (await hf.handoff(hf.Agent("teller", model=model, tools=[transfer]), "Pay.")).status

    outcome = await story(delegate, queues=["bank"])

    assert "already made this same call" in outcome.reason.message
    writes = [what for what, _ in cluster.world.log if what != "read back"]
    assert writes == ["transfer A", "transfer B"]


@hf.worker(tools=[post], queue="far")
async def dawdler() -> str:
    await post("early")
    note("dawdling")
    await held_through_cancels()
    try:
        return await post("late")
    finally:
        note("gave up")


class Impatient(Clock):
    """The real clock, on which a test says when ten minutes are up."""

    def call_later(self, delay_s, callback):
        if delay_s == 600:
            self.time_out = callback
        return super().call_later(delay_s, callback)


@pytest.mark.parametrize("how", ["abandoned", "timed out", "canceled"])
async def test_a_step_that_was_stopped_lists_its_write_and_makes_no_more(cluster, story, how):
    world, clock = cluster.world, Impatient()

    @hf.flow
    async def errand() -> None:
        task = asyncio.create_task(hf.handoff(dawdler))
        await until(lambda: len(world.log) == 2)
        if how == "abandoned":
            task.cancel()
            await asyncio.wait([task])
            return
        if how == "timed out":
            clock.time_out()
        await task

    async def impatient() -> None:
        await hf.handoff(hf.options(errand, timeout=600))
        world.go.set()

    cluster.flow = hf.flow(impatient)
    await cluster.runner("home", cluster.flow, clock=clock)
    await cluster.runner("far", queue="far")
    await cluster.client.start(cluster.flow, id="run")
    await until(lambda: len(world.log) == 2)
    outcome = await (cluster.client.cancel if how == "canceled" else cluster.client.outcome)("run")
    world.go.set()
    await until(lambda: ("gave up", "far") in world.log)

    assert [each.action for each in outcome.effects] == ['post(text="early", lose_reply=false)']
    assert world.log == [("early", "far"), ("dawdling", "far"), ("gave up", "far")]


@hf.source
async def broken() -> int:
    raise OSError("exit code 127")


@hf.worker
async def helper() -> None:
    await hf.now()  # once this is recorded, so is the helper
    note("stuck")
    await held()


@hf.worker(tools=[broken], queue="far", timeout=600)
async def stuck() -> None:
    await hf.handoff(broken)
    await helper()


async def test_a_time_out_ends_the_steps_below_and_hides_no_known_cause(cluster, ledger):
    @hf.flow
    async def waits() -> str:
        return (await hf.handoff(stuck)).reason.message

    await cluster.runner("home", waits, clock=(clock := Impatient()))
    await cluster.runner("far", queue="far")
    await cluster.client.start(waits, id="run")
    await until(lambda: cluster.world.log)
    clock.time_out()

    reason = (await cluster.client.outcome("run")).value
    assert "no answer within 600 s" in reason and "exit code 127" in reason
    assert (endings(ledger)["stuck"], endings(ledger)["helper"]) == ("unknown", "canceled")


async def test_a_step_that_no_runner_takes_times_out(cluster, story):
    async def hopeful() -> str:
        return (await hf.handoff(hf.options(count, timeout=0.2), "nails")).reason.code

    assert (await story(hopeful, queues=())).value == "timeout"


@hf.effect(queue="bank", settle=0.1)
async def wire() -> str:
    note("wire")
    await held()
    raise ConnectionResetError


@wire.read_back
async def find_wire() -> str:
    note("read back")
    return "there"


async def test_a_write_that_its_caller_gave_up_on_is_read_back_on_its_queue(cluster, story):
    async def hasty() -> None:
        task = asyncio.create_task(wire())
        await until(lambda: cluster.world.log)
        task.cancel()
        await asyncio.wait([task])
        cluster.world.go.set()

    outcome = await story(hasty, queues=["bank"])

    assert outcome.status == "completed" and outcome.effects[0].state == "confirmed"
    assert set(cluster.world.log[1:]) == {("read back", "bank")}


async def test_a_run_that_is_moved_onto_a_queue_reads_back_on_its_effects_queue(cluster):
    @hf.flow
    async def moved() -> None:
        await hf.handoff(transfer, "A", lose_reply=True)
        await hf.ask("Go on?")

    # With no deps here, its write and its read-back both raise.
    assert (await hf.run(moved, id="run")).status == "input_required"
    await cluster.runner("home", moved)
    await cluster.runner("bank", queue="bank")
    (question,) = [item for item in await cluster.client.inbox() if item.kind == "question"]
    await cluster.client.answer(question.id, "yes")

    await cluster.client.resume("run", moved)

    assert set(cluster.world.log) == {("read back", "bank")}


@hf.worker(tools=[post], queue="far")
async def twice() -> str:
    await post("first")
    await held()
    return await post("second")


@pytest.mark.parametrize("lost", ["far", "home"])
async def test_a_step_goes_on_where_it_was_when_either_runner_is_replaced(cluster, story, lost):
    async def both() -> str:
        return await twice()

    await story.start(both, queues=["far"])
    await until(lambda: cluster.world.log)
    await cluster.stop(lost)
    await cluster.runner("new", cluster.flow, queue="far" if lost == "far" else None)
    cluster.world.go.set()

    assert (await cluster.client.outcome("run")).value == "second"
    assert [what for what, _ in cluster.world.log] == ["first", "second"]


@hf.worker
async def leaf() -> None:
    note("leaf")


@hf.worker(queue="far")
async def branch(_: int) -> list[str]:
    return [(await hf.handoff(leaf)).reason.message for _ in range(3)]


thinker = hf.Agent(
    "thinker", model=ScriptedModel("word " * 300, by_turn=True), settings={"max_tokens": 600}
)


async def test_runners_share_one_budget_and_do_not_overshoot_it(cluster, story):
    @hf.flow(budget=hf.Budget(handoffs=8))
    async def few_handoffs() -> str:
        return " ".join(each.reason.message for each in await hf.fan_out(branch, range(3)))

    @hf.flow(budget=hf.Budget(tokens=1200))
    async def few_tokens() -> list[str]:
        far = hf.options(thinker, queue="far")
        return [each.status for each in await hf.fan_out(far, ["a", "b", "c", "d"])]

    async def thrifty() -> list[str]:
        assert "few_handoffs is at its budget's `handoffs` limit of 8" in await few_handoffs()
        return await few_tokens()

    outcome = await story(thrifty, queues=["far"])

    assert len(cluster.world.log) == 8 - 3
    assert {"completed", "failed"} == set(outcome.value)
    assert 800 < outcome.usage.tokens <= 1200


@hf.worker(queue="far")
async def reviser(draft: hf.Artifact[str]) -> hf.Artifact[str]:
    return await hf.artifact("text", draft.open() + "!")


async def test_artifacts_travel_both_ways_and_each_has_its_own_version(cluster, story):
    async def edit() -> list[tuple[int, str]]:
        draft = await hf.artifact("text", "hi")
        revised = await hf.fan_out(reviser, [draft, draft])
        return sorted((each.value.version, each.value.open()) for each in revised)

    assert (await story(edit, queues=["far"])).value == [(2, "hi!"), (3, "hi!")]


@hf.worker(queue="far")
async def napper() -> str:
    note("napper")
    await hf.sleep(1.5)
    return await hf.ask("Awake?")


async def test_a_long_sleep_and_a_question_on_a_queue_hold_no_runner(cluster, story, monkeypatch):
    async def wait() -> str:
        return await napper()

    monkeypatch.setattr(alarms, "LONG_SLEEP_S", 0.1)
    assert (await story(wait, queues=["far"])).status == "input_required"
    assert len(cluster.world.log) == 2
    assert (await decide(cluster, "answer", "yes")).value == "yes"


class Board(BaseModel):
    text: str = ""


board = hf.State(Board)


@hf.worker(queue="far")
async def reads_board() -> str:
    return board.text


@hf.worker(tools=[transfer])
async def acts_on_board() -> str:
    return await transfer(board.text)


@hf.worker(queue="far", context="db")
async def takes(given: object = None, db: object = None) -> object:
    return SecretStr("hunter2hunter2")


async def test_what_cannot_cross_to_another_runner_is_refused_with_the_reason(cluster, story):
    @hf.worker(queue="far")
    async def inner() -> None: ...

    async def careless() -> list[str]:
        refused = await asyncio.gather(
            hf.handoff(inner),
            hf.handoff(hf.options(count, checks=[lambda found: True]), "nails"),
            hf.handoff(takes, SecretStr("swordfish-swordfish")),
            hf.handoff(takes, db=object()),
            hf.handoff(takes),
            hf.handoff(reads_board),
            hf.handoff(acts_on_board),
        )
        return [f"{each.status}: {each.reason}" for each in refused]

    reasons = (await story(careless, queues=["far"])).value

    expected = [
        "inner must be at the top level of a module",
        "A check that hf.options gives count must be at the top level",
        "holds a secret, which cannot go to a queue",
        "The live argument `db`",
        "cannot come back from a queue",
        "A shared state stays with its run",
        "has read a shared state",
    ]
    for reason, words in zip(reasons, expected, strict=True):
        assert reason.startswith("failed") and words in reason, reason
    assert cluster.world.log == []
