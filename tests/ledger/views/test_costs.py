"""Where a run's tokens and money went. Only the models are scripted."""

import asyncio
import json
import tempfile

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.usage import RequestUsage

import handoffs as hf
from handoffs.cli.drawing.costs import cost_lines
from handoffs.ledger.views import history_of
from handoffs.ledger.views.costs import PARTS, costs_of
from handoffs.runtime import calls
from handoffs.testing import ScriptedModel, tool_call
from tests.adapters.wrapping.frameworks import ADAPTED, Ours
from tests.providers import Provider, call
from tests.support import forever, until
from tests.teams.crew import Work

PRICE = (2.0, 10.0)
COUNTED = ("calls", "input_tokens", "cached_tokens", "output_tokens")


@hf.source
async def weather() -> str:
    """Today's."""
    return "rain"


def agent(name, *script, price=PRICE, **options):
    model = ScriptedModel(*script, by_turn=True, name=f"{name}-model")
    return hf.Agent(name, model=model, price=price, **options)


def reply(text, tokens_in=100, cached=0):
    usage = RequestUsage(input_tokens=tokens_in, cache_read_tokens=cached, output_tokens=10)
    return ModelResponse([TextPart(text)], usage=usage)


async def costs(ledger=None):
    """Of the run `r`, once they are shown to add up."""
    async with hf.Runtime(ledger) as runtime:
        history = await history_of(runtime.host.ledger, "r")
    found = costs_of(history)
    total = found.run.total
    if history.root.end:
        used = history.root.end.usage
        recorded = [used.model_calls, used.input_tokens, used.cached_tokens, used.output_tokens]
        assert [getattr(total, name) for name in COUNTED] == recorded
        assert (total.usd or 0) == pytest.approx(used.usd, abs=1e-12)
    for splits in ([found.run], found.by_worker, found.by_model, found.by_round):
        assert_adds_up([each.total for each in splits], total)
        for split in splits:
            assert_adds_up([getattr(split, part) for part in PARTS], split.total)
    assert_adds_up(found.waste_by_cause.values(), found.run.waste)
    return found


def assert_adds_up(parts, whole):
    for name in (*COUNTED, "unpriced_tokens", "reserved_tokens"):
        amounts = [getattr(part, name) for part in parts]
        assert sum(amounts) == getattr(whole, name) and min(amounts, default=0) >= 0
    assert sum(part.usd or 0 for part in parts) == pytest.approx(whole.usd or 0, abs=1e-12)


def wasted(found):
    return {cause: cost.calls for cause, cost in found.waste_by_cause.items()}


@pytest.mark.parametrize("framework", [Ours, *ADAPTED])
async def test_long_instructions_are_overhead_and_a_long_task_is_work(framework):
    provider = Provider()  # it counts 100 tokens in and 10 out for every request
    provider.script(call("weather"), "Rain.")
    long = "Mind the weather. " * 2000

    async def run(ledger, instructions, task):
        worker = framework(provider.url).worker(weather, instructions=instructions, price=PRICE)
        await hf.run(worker, task, id="r", ledger=ledger)
        return await costs(ledger)

    with tempfile.TemporaryDirectory() as folder:
        instructed = await run(f"{folder}/a.db", long, "Go.")
        tasked = await run(f"{folder}/b.db", "Go.", long)
    provider.close()
    assert instructed.run.overhead.input_tokens == 2 * 99
    assert instructed.run.overhead.usd == pytest.approx(2 * 99 * PRICE[0] / 1e6)
    assert tasked.run.overhead.input_tokens <= 2 * 2
    assert [(each.name, each.work.calls) for each in tasked.by_model] == [("clerk", 2)]


async def test_a_turn_that_only_delegates_is_coordination_and_a_judged_answer_is_not():
    judge = agent("judge", "fine")

    async def is_fine(answer):
        return (await hf.handoff(judge, answer)).value == "fine"

    scout = agent("scout", tool_call(weather), "Rain.", tools=[weather])
    lead = agent("lead", tool_call(scout, prompt="Look."), "Wet.", tools=[scout], checks=[is_fine])
    assert (await hf.run(lead, "Go.", id="r")).status == "completed"
    by_worker = {each.name: each for each in (await costs()).by_worker}
    turns = {name: (it.coordination.calls, it.work.calls) for name, it in by_worker.items()}
    assert turns == {"lead": (1, 1), "scout": (0, 2), "judge": (0, 1)}


async def test_a_team_is_split_by_round_and_its_planner_is_coordination():
    def plan(messages):
        into = "code" if "round 1" in messages[0].parts[0].content else "report"
        return {"tasks": [{"worker": "writer", "task": into, "into": into}]}

    @hf.flow
    async def team():
        await hf.handoff(agent("greeter", "Hello."), "Greet.")
        planner, workers = agent("planner", plan), [agent("writer", "text")]
        await hf.supervise(Work(), planner, lambda state: state.report, workers, name="crew")

    await hf.run(team, id="r")
    rounds = [(it.name, it.coordination.calls, it.work.calls) for it in (await costs()).by_round]
    assert rounds == [("", 0, 1), ("crew 1", 1, 1), ("crew 2", 1, 1)]


async def test_a_result_that_the_state_turns_down_is_waste():
    @hf.flow
    async def team():
        def plan(state):
            wordy, exact = agent("wordy", "several"), agent("exact", "text")
            return [hf.Task(wordy, "Count.", into="count"), hf.Task(exact, "Write.", into="code")]

        await hf.supervise(Work(), plan, lambda state: state.code)

    await hf.run(team, id="r")
    found = await costs()
    assert {it.name: it.waste.calls for it in found.by_worker} == {"wordy": 1, "exact": 0}
    assert wasted(found) == {"rejected": 1}


async def test_an_answer_that_was_sent_back_is_waste_and_its_repair_is_work():
    writer = agent("writer", reply("bad", 100), reply("good", 300), checks=[lambda v: v == "good"])
    await hf.run(writer, "Write.", id="r")
    found = await costs()
    assert (wasted(found), found.run.waste.tokens, found.run.work.calls) == (
        {"repaired": 1},
        110,
        1,
    )


async def test_a_flow_that_fails_does_not_waste_what_its_workers_finished():
    @hf.flow
    async def brittle():
        await hf.handoff(agent("writer", "text"), "Write.")
        await hf.handoff(agent("liar", "no", checks=[lambda v: False], repairs=0), "Write.")
        raise RuntimeError

    await hf.run(brittle, id="r")
    found = await costs()
    assert (found.run.work.calls, wasted(found)) == (1, {"rejected": 1})


async def interrupted(flow, ledger, is_time):
    running = asyncio.create_task(hf.run(flow, id="r", ledger=ledger))
    await until(lambda: running.done() or is_time())
    running.cancel()
    await asyncio.wait([running])


@pytest.mark.parametrize("then", ["resume", "cancel"])
async def test_a_call_that_died_with_its_process_stays_charged_as_reserved(then, ledger):
    model = ScriptedModel(lambda messages: forever(), reply("text"))
    writer = hf.Agent("writer", model=model, price=PRICE, settings={"max_tokens": 500})
    await interrupted(writer, ledger, lambda: model.requests)
    in_flight = (await costs()).run
    assert in_flight.total.reserved_tokens == in_flight.work.tokens > 500

    async with hf.Runtime() as runtime:
        await (runtime.resume("r", writer) if then == "resume" else runtime.cancel("r"))
    found = await costs()
    assert wasted(found) == {"unanswered" if then == "resume" else "canceled": 1}
    assert found.run.waste.reserved_tokens == found.run.waste.tokens == in_flight.total.tokens


async def test_an_unknown_price_is_never_zero():
    @hf.flow
    async def both():
        await hf.handoff(agent("local", reply("text"), price=None), "Write.")
        model = ScriptedModel(reply("text", 1000), name="\x1b[2J")
        await hf.handoff(hf.Agent("hosted", model=model, price=PRICE), "Write.")

    await hf.run(both, id="r")
    found = await costs()
    plain = json.loads(json.dumps(msgspec.to_builtins(found)))
    assert [it["total"]["usd"] for it in plain["by_worker"]] == [pytest.approx(0.0021), None]
    text = "\n".join(map(str, cost_lines(found)))
    assert "Cost: 1,120 tokens, $0.0021 + unknown" in text
    assert next(row for row in text.split("\n") if row.startswith("local ")).endswith("unknown")
    assert "No price is known for 110 tokens" in text and "\x1b" not in text


WORKERS = st.fixed_dictionaries(
    {
        "turns": st.lists(
            st.sampled_from(["read", "delegate", "bad", "cached", "refused", "hang"]), max_size=4
        ),
        "price": st.sampled_from([None, PRICE, (0.3, 0.7)]),
        "retries": st.integers(0, 1),
        "repairs": st.integers(0, 2),
        "instructions": st.sampled_from(["", "Be brief. " * 50]),
    }
)


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.lists(WORKERS, min_size=1, max_size=3), st.booleans(), st.booleans())
async def test_the_parts_add_up_to_the_recorded_usage(specs, as_team, cancels):
    hung = []

    async def hang(messages):
        hung.append(True)
        return await forever() if len(hung) == 1 else tool_call(weather)

    scout = agent("scout", "Rain.")
    entries = {
        "read": tool_call(weather),
        "delegate": tool_call(scout, prompt="Look."),
        "bad": "bad",
        "cached": reply("bad", 977, cached=613),
        "refused": ModelHTTPError(400, "model"),
        "hang": hang,
    }
    workers = [
        agent(
            f"worker {number}",
            *(entries[turn] for turn in spec["turns"]),
            "good",
            tools=[weather, scout],
            checks=[lambda answer: answer == "good"],
            **{name: it for name, it in spec.items() if name != "turns"},
        )
        for number, spec in enumerate(specs)
    ]

    @hf.flow
    async def everyone():
        if as_team:
            tasks = [hf.Task(each, "Go.", into="code") for each in workers]
            await hf.supervise(Work(), lambda state: tasks, lambda state: state.code, max_rounds=2)
        else:
            await asyncio.gather(*(hf.handoff(each, "Go.") for each in workers))

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(calls, "_FIRST_BACKOFF_S", 0)
        ledger = f"{folder}/ledger.db"
        await interrupted(everyone, ledger, lambda: hung)
        await costs(ledger)
        async with hf.Runtime(ledger) as runtime:
            if not cancels:
                await runtime.resume("r", everyone)
            await runtime.cancel("r")  # a team may have halted
        assert (await costs(ledger)).run.total.calls
