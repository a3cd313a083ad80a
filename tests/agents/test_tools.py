"""What a model is offered, and what becomes of its calls. The model is scripted."""

import asyncio
import sqlite3
from datetime import date
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field, ValidationError
from pydantic_ai.messages import ToolCallPart

import handoffs as hf
from handoffs.agents.conversation import json_of
from handoffs.llm.tools import TargetTool
from handoffs.runtime.targets import target_of
from handoffs.testing import ScriptedModel, tool_call
from tests.agents.rates import READ_BOTH, RIGHT, analyst, counts
from tests.support import handed_off


async def conversation(tools, *calls, **options):
    """The outcome of an agent that makes these calls, and what it was told of each turn's."""
    model = ScriptedModel(*calls, "Done.")
    outcome = await hf.run(
        hf.Agent("clerk", model=model, tools=tools, repairs=0, **options), deps={"db": "live"}
    )
    return outcome, [request.told for request in model.requests[1:]]


@hf.source(name="find orders", context="db")
def find(db, day: date, /, limit: Annotated[int, Field(le=9, description="Rows.")] = 5) -> str:
    """Find the orders of a day."""
    return f"{db} {day!r} {limit}"


async def test_a_tool_is_described_by_its_signature_and_docstring_without_its_context():
    model = ScriptedModel("Done.")
    await hf.run(hf.Agent("clerk", model=model, tools=[find], can_report=False, repairs=0))

    (tool,) = model.requests[0].parameters.function_tools
    assert (tool.name, tool.description) == ("find_orders", "Find the orders of a day.")
    assert tool.parameters_json_schema == {
        "type": "object",
        "properties": {
            "day": {"type": "string", "format": "date"},
            "limit": {"type": "integer", "maximum": 9, "description": "Rows.", "default": 5},
        },
        "required": ["day"],
        "additionalProperties": False,
    }


async def test_arguments_arrive_as_their_types_and_context_comes_from_the_run():
    @hf.source(context="db")
    def after_context(db, day: date, *rest, schema: int = 1, **more) -> str:
        return f"{db} {day!r} {schema} {more}"

    class Shop:
        @hf.source(context="self")
        def stock(self, item: str, /) -> str:
            return f"{type(self).__name__} {item}"

    _, told = await conversation(
        [after_context, Shop().stock],
        [
            tool_call(after_context, day="2026-01-02", db="theirs", x=1),
            tool_call("stock", item="tea"),
        ],
    )
    assert told == [["live datetime.date(2026, 1, 2) 1 {'x': 1}", "Shop tea"]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (tool_call("count"), "no such tool. You have: counts"),
        (ToolCallPart("counts", '{"service": '), "Invalid JSON"),
        (ToolCallPart("counts", "[1]"), "should be an object"),
        (ToolCallPart("counts", "[" * 100_000), "recursion limit"),
        (tool_call(counts, service="pay"), "window: Field required"),
        (tool_call(counts, service="pay", window="soon"), "'before' or 'after'"),
        (tool_call(counts, service="pay", window="after", x=1), "x: Extra inputs"),
    ],
)
async def test_a_bad_call_goes_back_to_the_model(call, words):
    model = ScriptedModel(call, READ_BOTH, RIGHT)
    outcome = await handed_off(analyst(model), service="pay")

    assert (outcome.value, outcome.done) == (RIGHT, ("counts (2 times)",))
    assert words in model.requests[1].told[0]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.text() | st.dictionaries(st.sampled_from(["service", "window", "x"]), st.text()))
def test_whatever_a_model_sends_is_valid_arguments_or_an_error_for_it(sent):
    try:
        arguments = COUNTS.arguments(json_of(ToolCallPart("counts", sent)))
    except ValidationError:
        return
    assert set(arguments) == {"service", "window"} and arguments["window"] in ("before", "after")


COUNTS = TargetTool(target_of(counts), "counts")


async def test_the_calls_of_one_reply_run_at_once_and_are_told_in_its_order():
    both_in = asyncio.Barrier(2)

    @hf.source
    async def meet(name: str) -> str:
        await both_in.wait()
        return name

    _, told = await conversation([meet], [tool_call(meet, name="a"), tool_call(meet, name="b")])
    assert told == [["a", "b"]]


async def test_calls_past_the_limit_for_one_reply_are_not_run():
    outcome, (told,) = await conversation([counts], [READ_BOTH[0]] * 65)
    assert outcome.done == ("counts (64 times)",)
    assert told[-1].startswith("Not run")


async def test_workers_flows_and_agents_are_tools_too():
    @hf.worker
    def double(n: int) -> int:
        return 2 * n

    @hf.flow
    async def greet(name: str) -> str:
        return f"hello {name}"

    child = analyst(ScriptedModel(READ_BOTH, RIGHT), inputs={"service": str})
    outcome, told = await conversation(
        [double, greet, child],
        [
            tool_call(double, n=2),
            tool_call(greet, name="Ann"),
            tool_call(child, prompt="Fell?", service="pay"),
        ],
    )
    assert told == [["4", "hello Ann", RIGHT.model_dump_json()]]
    assert (len(outcome.evidence), outcome.usage.model_calls) == (2, 4)


def flaky_source():
    faults = [ConnectionError("reset")]

    @hf.source
    def flaky() -> int:
        if faults:
            raise faults.pop()
        return 1

    return flaky


async def test_a_read_that_failed_keeps_the_agent_from_completing_until_it_succeeds():
    ignored, told = await conversation([counts, flaky_source()], [READ_BOTH[0], tool_call("flaky")])
    repeated, _ = await conversation([flaky_source()], tool_call("flaky"), tool_call("flaky"))

    assert (ignored.status, ignored.missing) == ("partial", ("flaky()",))
    assert told[0][1].startswith("Status: failed.") and "reset" in told[0][1]
    assert repeated.status == "completed"


async def test_a_tool_keeps_its_options():
    outcome, told = await conversation([hf.options(flaky_source(), retries=1)], tool_call("flaky"))
    assert (outcome.status, told) == ("completed", [["1"]])


async def test_no_such_file_is_an_answer(tmp_path):
    @hf.source
    def read() -> str:
        return (tmp_path / "absent").read_text()

    outcome, told = await conversation([read], tool_call(read))
    assert outcome.status == "completed"
    assert "FileNotFoundError" in told[0][0] and "That is its answer" in told[0][0]


async def test_partial_work_is_told_as_partial():
    @hf.worker
    def scan() -> list[str]:
        hf.report(missing="the EU logs")
        return ["one leak"]

    outcome, told = await conversation([scan], tool_call(scan))
    assert outcome.status == "partial"
    assert told[0][0].endswith('Missing: the EU logs\nSo far: ["one leak"]')


async def test_a_result_that_was_cut_is_called_so_and_the_answer_is_partial_until_one_fits():
    @hf.source
    def log(last: int = 1000) -> str:
        return ("ok\n" * 999 + "ERR")[-3 * last :]

    skimmed, told = await conversation([log], tool_call(log), max_result_chars=100)
    narrowed, _ = await conversation(
        [log], tool_call(log), tool_call(log, last=5), max_result_chars=100
    )
    assert "only 100 of its 3000 characters" in told[0][0] and len(told[0][0]) < 350
    assert told[0][0].endswith("ok\nERR")
    assert (skimmed.status, skimmed.reason.code) == ("partial", "result_cut")
    assert narrowed.status == "completed"


def test_a_parameter_that_no_model_could_fill_is_refused():
    @hf.source
    def rows(db: sqlite3.Connection) -> int:
        return 0

    with pytest.raises(hf.UsageError, match=r"arguments of rows.*context="):
        hf.Agent("clerk", model=ScriptedModel(), tools=[rows])


@pytest.mark.parametrize("name", ["final_answer", "report_problem", "open_artifact"])
def test_a_tool_cannot_have_the_name_of_one_of_ours(name):
    with pytest.raises(hf.UsageError, match=f"{name} is taken"):
        hf.Agent("clerk", model=ScriptedModel(), tools=[find, hf.source(name=name)(lambda: 0)])


async def test_tools_whose_valid_names_would_be_the_same_are_both_offered():
    def tool(name):
        return hf.source(name=name)(lambda: name)

    def call_each(messages):
        return [tool_call(it.name) for it in model.requests[0].parameters.function_tools[:4]]

    names = ["a.b", "a_b", "x" * 70 + "1", "x" * 70 + "2"]
    model = ScriptedModel(call_each, "Done.")
    await hf.run(hf.Agent("clerk", model=model, tools=map(tool, names)), "Go.")
    assert model.requests[1].told == names
