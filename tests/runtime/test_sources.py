"""Facts, their age at each use, and how they travel."""

import inspect
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pytest

import handoffs as hf
from handoffs.testing import JumpClock
from tests.support import across_a_park, answer_all, handed_off

NINE = datetime(2030, 1, 1, 9, tzinfo=UTC)


@hf.source(max_age=timedelta(minutes=5))
async def errors(service: str = "api", age_s: int = 0, final: bool = False) -> int:
    hf.provenance(as_of=NINE - timedelta(seconds=age_s), version="v1", final=final)
    return 41


@hf.worker(tools=[errors])
async def reader() -> int:
    return await errors()


@hf.worker
async def repeater(count: int) -> Annotated[int, hf.Observed(errors)]:
    return count


async def test_a_read_is_recorded_with_its_scope_origin_version_and_times():
    (fact,) = (await handed_off(errors, age_s=60, clock=JumpClock(NINE))).evidence
    assert (fact.value, fact.origin, fact.version, fact.revision) == (41, "errors", "v1", 1)
    assert fact.scope == {"service": "api", "age_s": 60, "final": False}
    assert (fact.as_of, fact.read_at) == (NINE - timedelta(seconds=60), NINE)


@pytest.mark.parametrize(
    ("age_s", "final", "status"),
    [
        (300, False, "completed"),
        (301, False, "stale"),
        (10**6, True, "completed"),
        (-300, False, "completed"),
        (-301, False, "unknown"),
        (-301, True, "unknown"),
    ],
)
async def test_age_counts_from_the_as_of_time(age_s, final, status):
    outcome = await handed_off(errors, age_s=age_s, final=final, clock=JumpClock(NINE))
    assert outcome.status == status


@pytest.mark.parametrize(("read_again", "status"), [(False, "stale"), (True, "completed")])
async def test_a_slow_worker_is_stale_unless_it_reads_again(read_again, status):
    clock = JumpClock(NINE)

    @hf.source(max_age=300)
    async def load():
        return 1

    @hf.worker(tools=[load])
    async def slow():
        first = await load()
        clock.jump(301)
        return await load() if read_again else first

    assert (await handed_off(slow, clock=clock)).status == status


async def test_forwarding_brings_facts_along_and_never_renews_them():
    clock = JumpClock(NINE)

    @hf.flow
    async def relay():
        outcome, seen = await hf.handoff(reader), []
        for _ in range(3):
            clock.jump(150)
            outcome = await hf.handoff(repeater, outcome)
            seen.append([outcome.status, outcome.checks[0].result])
        return seen

    fresh = ["completed", "holds"]
    assert (await hf.run(relay, clock=clock)).value == [fresh, fresh, ["stale", "stale"]]


async def test_a_bare_value_brings_no_facts():
    @hf.flow
    async def relay():
        return await hf.handoff(repeater, (await hf.handoff(reader)).value)

    assert (await hf.run(relay, clock=JumpClock(NINE))).status == "rejected"


async def test_facts_from_another_run_are_handed_over_and_survive_a_resume():
    clock = JumpClock(NINE)
    earlier = await hf.run(reader, clock=clock)

    @hf.flow
    async def later(found):
        await hf.ask("Go on?")
        return await hf.handoff(repeater, found)

    await hf.run(later, earlier, id="later", clock=clock)
    await answer_all()
    async with hf.Runtime(clock=clock) as runtime:
        outcome = await runtime.resume("later", later)
    assert (outcome.value, outcome.evidence) == (41, earlier.evidence)


async def test_a_past_freshness_decision_replays_but_a_new_use_is_judged_now():
    clock = JumpClock(NINE)

    @hf.flow
    async def overnight():
        found = await hf.handoff(reader)
        await hf.ask("Go on?")
        clock.jump(3600)
        return [found.status, (await hf.handoff(repeater, found)).status]

    assert (await across_a_park(overnight, clock=clock)).value == ["completed", "stale"]


async def test_a_source_built_on_another_is_no_fresher_than_it():
    @hf.source(max_age=60)
    async def doubled():
        return 2 * await errors(age_s=100)

    assert (await handed_off(doubled, clock=JumpClock(NINE))).status == "stale"


async def test_a_source_built_on_another_keeps_that_ones_age_limit():
    clock = JumpClock(NINE)

    @hf.source
    async def doubled():
        return 2 * await errors()

    @hf.worker(tools=[doubled])
    async def slow():
        found = await doubled()
        clock.jump(3600)
        return found

    assert (await handed_off(slow, clock=clock)).status == "stale"


async def test_changing_a_returned_value_does_not_change_the_fact():
    @hf.source
    async def row():
        return {"errors": [1]}

    @hf.worker(tools=[row])
    async def editor():
        (await row())["errors"].append(99)

    assert (await handed_off(editor)).evidence[0].value == {"errors": [1]}


async def test_a_time_with_no_zone_is_refused():
    @hf.source
    async def vague():
        hf.provenance(as_of=datetime(2030, 1, 1))

    assert "time zone" in (await handed_off(vague)).reason.message


async def test_a_source_stays_a_real_function_that_works_outside_a_run():
    assert inspect.iscoroutinefunction(errors)
    assert list(inspect.signature(errors).parameters) == ["service", "age_s", "final"]
    assert await errors() == 41


async def test_a_context_argument_is_passed_live_and_never_recorded():
    connection = object()

    @hf.source(context="db")
    async def lookup(key, db):
        return db is connection

    @hf.flow
    async def both_ways():
        return [await lookup("a"), await lookup("b", connection)]

    outcome = await hf.run(both_ways, deps={"db": connection})
    assert outcome.value == [True, True]
    assert [fact.scope for fact in outcome.evidence] == [{"key": "a"}, {"key": "b"}]


class NoSuchCustomer(Exception):
    pass


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (NoSuchCustomer("No Ada. Search first."), "find answered: No Ada. Search first."),
        (NoSuchCustomer("Ada"), "find answered NoSuchCustomer: Ada. Check what it was asked for."),
        (KeyError("Ada L"), "find answered KeyError: 'Ada L'. Check what it was asked for."),
    ],
)
async def test_a_declared_answer_that_explains_itself_is_given_in_its_own_words(error, message):
    @hf.source(answers=[NoSuchCustomer, KeyError])
    async def find():
        raise error

    assert (await handed_off(find)).reason.message == message
