"""The loop: inputs, answers, repairs and limits. The model is scripted."""

import dataclasses
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, SecretStr
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.test import TestModel
from pydantic_ai.usage import RequestUsage

import handoffs as hf
from handoffs.testing import JumpClock, ScriptedModel, tool_call
from tests.agents.rates import READ_BOTH, RIGHT, WRONG, Counts, Verdict, analyst, counts
from tests.support import across_a_park, forever, handed_off


async def test_an_agent_reads_and_gives_a_cited_answer():
    model = ScriptedModel(READ_BOTH, tool_call("final_answer", **RIGHT.model_dump()))
    outcome = await handed_off(analyst(model, instructions="Be exact."), "Fell?", service="pay")

    assert outcome.value == RIGHT
    assert len(outcome.evidence) == outcome.usage.model_calls == 2
    assert outcome.usage.input_tokens > outcome.usage.output_tokens > 0
    first, second = model.requests
    assert (first.messages[0].instructions, first.told) == (
        "Be exact.",
        [
            'Fell?\n\nservice: "pay"\n\n'
            "Your answer is checked against what your tools return. Call counts first.\n"
            'For `before`, first call counts with exactly service="pay", window="before".\n'
            'For `after`, first call counts with exactly service="pay", window="after".'
        ],
    )
    assert second.told == ['{"errors":10,"requests":1000}', '{"errors":6,"requests":600}']


async def test_the_tools_never_change_and_a_call_is_forced_only_after_prose():
    model = ScriptedModel(READ_BOTH, "It stayed the same.", RIGHT)
    outcome = await handed_off(analyst(model, repairs=0), "Fell?", service="pay")

    assert outcome.value == RIGHT
    for request in model.requests:
        assert list(request.parameters.tool_defs) == ["counts", "report_problem", "final_answer"]
    assert [it.parameters.allow_text_output for it in model.requests] == [True, True, False]


async def test_an_answer_beside_a_call_was_written_too_early_to_count():
    early = tool_call("final_answer", **WRONG.model_dump())
    model = ScriptedModel([*READ_BOTH, early], RIGHT)

    assert (await handed_off(analyst(model, repairs=0), service="pay")).value == RIGHT
    assert model.requests[1].told[2].startswith("Too early")


@dataclasses.dataclass
class Node:
    children: list["Node"]


@pytest.mark.parametrize(
    ("output", "reply", "value"),
    [
        (str, '{"answer": 1}', '{"answer": 1}'),
        (int, "7", 7),
        (int, {"answer": 7}, 7),
        (list[date], ["2026-01-02"], [date(2026, 1, 2)]),
        (Literal["a", "b"], tool_call("final_answer", answer="b"), "b"),
        (Counts | None, "null", None),
        (dict[str, int], {"answer": 7}, {"answer": 7}),
        (Counts, '```json\n{"errors": 1, "requests": 2}\n```', Counts(errors=1, requests=2)),
        (Node, {"answer": {"children": [{"children": []}]}}, Node([Node([])])),
        (Annotated[int, AfterValidator(lambda n: n * 100)], 2, 200),
    ],
)
async def test_an_answer_has_any_type(output, reply, value):
    agent = hf.Agent("drafter", model=ScriptedModel(reply), output=output)
    assert (await handed_off(agent, "Go.")).value == value


async def test_an_agent_with_no_tools_is_held_to_its_type_at_once():
    agent = hf.Agent("drafter", model=TestModel(), output=list[int])
    assert (await handed_off(agent, "Go.")).value == [0]


async def test_each_kind_of_fault_goes_back_to_the_model_with_its_reason():
    model = ScriptedModel("It fell.", READ_BOTH, {"fell": "maybe"}, WRONG, RIGHT)
    outcome = await handed_off(analyst(model, repairs=3), "Fell?", service="pay")

    assert outcome.value == RIGHT
    assert "You have not used a tool yet" in model.requests[1].told[0]
    assert "before: Field required" in model.requests[3].told[0]
    assert "`fell`" in model.requests[4].told[0]


async def test_the_model_alone_is_told_what_is_right():
    class Trend(Verdict):
        word: Annotated[str, hf.Recomputed(lambda v: "down" if v.fell else "level")]

    misread = RIGHT.model_dump() | {"after": {"errors": 1, "requests": 600}, "word": "up"}
    misworded = RIGHT.model_dump() | {"word": "up"}
    model = ScriptedModel(READ_BOTH, misread, misworded, misworded)
    outcome = await handed_off(analyst(model, output=Trend), "Fell?", service="pay")

    first, second = (each.told[0] for each in model.requests[2:])
    assert 'window="after") holds {"errors":6,"requests":600}' in first
    assert "right value" not in first  # it would be computed from the figure that is wrong
    assert 'The right value of `word` is "level".' in second
    assert outcome.status == "rejected" and "level" not in repr(outcome)


async def test_an_answer_that_never_fits_is_rejected_without_its_text():
    model = ScriptedModel(*["seven-ish"] * 3)
    outcome = await handed_off(hf.Agent("drafter", model=model, output=int), "Go.")

    assert (outcome.status, outcome.reason.code) == ("rejected", "invalid_output")
    assert "seven" not in repr(outcome)
    model.assert_finished()


async def test_checks_run_once_for_each_answer_and_read_the_world_anew():
    states, seen = ["red", "green"], []

    @hf.source
    def build() -> str:
        return states.pop(0)

    async def is_green(answer):
        seen.append(answer)
        return await build() == "green"

    agent = hf.Agent("fixer", model=ScriptedModel("one", "two"), checks=[is_green])

    @hf.flow
    async def main():
        fixed = await hf.handoff(agent, "Fix it.")
        await hf.ask("Ship?")
        return fixed.value

    assert (await across_a_park(main)).value == "two"
    assert (seen, states) == (["one", "two"], [])


async def test_a_check_that_cannot_be_made_is_not_the_models_to_repair():
    agent = hf.Agent("drafter", model=ScriptedModel("text"), checks=[lambda _: 1 / 0])
    outcome = await handed_off(agent, "Go.")
    assert (outcome.status, outcome.reason.code) == ("unknown", "not_established")


async def test_a_reading_that_aged_while_the_model_thought_is_read_again():
    clock = JumpClock()

    @hf.source(max_age=60)
    def level() -> int:
        return 3

    def slowly(_):
        clock.jump(120)
        return "3"

    model = ScriptedModel(tool_call(level), slowly, tool_call(level), "3")
    outcome = await handed_off(hf.Agent("reader", model=model, tools=[level]), clock=clock)

    assert outcome.value == "3"
    assert "Read it again" in model.requests[2].told[0]


async def test_running_out_of_turns_fails_and_runs_no_call_that_nobody_would_hear_of():
    model = ScriptedModel(*[READ_BOTH[0]] * 3)
    outcome = await handed_off(analyst(model, max_turns=3), service="pay")

    assert (outcome.status, outcome.reason.code) == ("failed", "out_of_turns")
    assert outcome.done == ("counts (2 times)",)


async def test_a_wrong_answer_on_the_last_turn_is_rejected_for_what_it_is():
    outcome = await handed_off(analyst(ScriptedModel(READ_BOTH, WRONG), max_turns=2), service="pay")
    assert (outcome.status, outcome.reason.code) == ("rejected", "check_failed")


@pytest.mark.parametrize(
    ("parts", "finish", "code", "tries"),
    [
        ([TextPart("All is we")], "length", "cut_off", 2),
        ([ToolCallPart("counts", '{"service": "pay", "window": "after"}')], "length", "cut_off", 2),
        ([TextPart("All is we")], "error", "unavailable", 6),
        ([TextPart("I cannot.")], "content_filter", "content_filter", 1),
        ([TextPart(" \n")], "stop", "empty_reply", 3),
        ([], "stop", "empty_reply", 3),
    ],
)
async def test_a_reply_that_is_not_whole_fails_and_is_paid_for(
    parts, finish, code, tries, quick_retries
):
    usage = RequestUsage(input_tokens=1_000_000, cache_read_tokens=400_000, output_tokens=100_000)
    reply = ModelResponse(
        parts, finish_reason=finish, usage=usage, model_name="gpt-4o", provider_name="openai"
    )
    outcome = await handed_off(analyst(ScriptedModel(*[reply] * tries)), service="pay")

    assert (outcome.status, outcome.reason.code, outcome.done) == ("failed", code, ())
    assert (outcome.usage.tokens, outcome.usage.cached_tokens) == (
        tries * 1_100_000,
        tries * 400_000,
    )
    assert outcome.usage.usd == pytest.approx(tries * (0.6 * 2.50 + 0.4 * 1.25 + 0.1 * 10))


async def test_a_model_that_never_answers_is_unknown():
    model = ScriptedModel(lambda _: forever())
    outcome = await handed_off(hf.Agent("slow", model=model, settings={"request_timeout": 0.01}))
    assert (outcome.status, outcome.reason.code) == ("unknown", "timeout")
    assert outcome.usage.model_calls == 1


@pytest.mark.parametrize("kind", ["unsure", "incomplete"])
async def test_a_model_can_lower_its_own_status(kind):
    report = tool_call("report_problem", kind=kind, detail="the EU region")
    outcome = await handed_off(analyst(ScriptedModel(READ_BOTH, report, RIGHT)), service="pay")

    assert (outcome.status, outcome.reason.code) == ("partial", kind)
    assert (outcome.so_far, outcome.missing) == (RIGHT, ("the EU region",))


async def test_a_report_is_no_evidence():
    report = tool_call("report_problem", kind="unsure", detail="all of it")
    outcome = await handed_off(analyst(ScriptedModel(report, "Fine."), output=str, repairs=0))
    assert (outcome.status, outcome.reason.code) == ("rejected", "no_evidence")


async def test_a_completed_input_is_shown_as_its_value_and_brings_its_facts():
    model = ScriptedModel(RIGHT)

    @hf.flow
    async def main():
        read = await hf.fan_out(counts, [("pay", "before"), ("pay", "after")])
        return await hf.handoff(analyst(model, tools=[]), service="pay", read=read)

    assert (await hf.run(main)).value == RIGHT
    assert model.requests[0].told == [
        'service: "pay"\nread: [{"errors":10,"requests":1000},{"errors":6,"requests":600}]'
    ]


async def test_an_input_that_did_not_complete_is_shown_as_its_status():
    model = ScriptedModel("Unknown.")

    @hf.flow
    async def main():
        failed = await hf.handoff(hf.Agent("scout", model=ScriptedModel("")))
        await hf.handoff(hf.Agent("editor", model=model), "Sum up.", report=failed)

    await hf.run(main)
    assert 'report: "Status: failed.' in model.requests[0].told[0]


async def test_fan_out_takes_prompts_and_dicts_of_inputs():
    agent = hf.Agent("echo", model=ScriptedModel(lambda it: it[0].parts[0].content, by_turn=True))

    @hf.flow
    async def main():
        return [it.value for it in await hf.fan_out(agent, ["a", {"prompt": "b", "n": "1\nm: 2"}])]

    assert (await hf.run(main)).value == ["a", 'b\n\nn: "1\\nm: 2"']


async def test_secrets_reach_neither_the_model_nor_the_ledger(ledger):
    @hf.source(context="token")
    def whoami(token: SecretStr) -> str:
        return f"signed in with {token.get_secret_value()}"

    model = ScriptedModel(tool_call(whoami), "Done.")
    agent = hf.Agent("clerk", model=model, tools=[whoami])
    outcome = await hf.run(
        agent, key=SecretStr("given-9f3a"), deps={"token": SecretStr("live-77c1")}
    )

    assert outcome.value == "Done."
    written = repr(model.requests).encode() + b"".join(map(_bytes, ledger.parent.iterdir()))
    assert b"signed in with" in written
    assert b"given-9f3a" not in written and b"live-77c1" not in written


def _bytes(path):
    return path.read_bytes() if path.is_file() else b""


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_turns": 0}, "max_turns"),
        ({"instructions": print}, "must be text"),
        ({"output": type("Socket", (), {})}, "cannot write the output of drafter"),
        ({"output": SecretStr}, "secret"),
        ({"tools": [print]}, "Decorate it"),
    ],
)
def test_an_agent_that_cannot_work_is_refused_at_once(settings, message):
    with pytest.raises(hf.UsageError, match=message):
        hf.Agent("drafter", model=ScriptedModel(), **settings)


async def test_an_agent_takes_one_prompt():
    with pytest.raises(hf.UsageError, match="takes one prompt"):
        await hf.run(hf.Agent("drafter", model=ScriptedModel()), "a", "b")


@pytest.mark.parametrize(
    ("replies", "value"),
    [
        (['Here:\n{"name": "final_answer", "arguments": {"answer": 7}}'], 7),
        (['It might be\n{"answer": 1}', 'Here it is:\n```json\n{\n "answer": 7\n}\n```'], 7),
    ],
)
async def test_an_answer_that_is_written_out_after_words_is_read(replies, value):
    @hf.source
    def look() -> int:
        return 7

    model = ScriptedModel(tool_call(look), *replies)
    assert (
        await hf.run(hf.Agent("a", model=model, tools=[look], output=int), "Go.")
    ).value == value
