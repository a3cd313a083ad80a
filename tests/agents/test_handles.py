"""Long results reach a model as handles. The models are scripted."""

from typing import Annotated

import handoffs as hf
from handoffs.core.artifacts import handles_in
from handoffs.testing import ScriptedModel, tool_call
from tests.support import across_a_park

SIZE = 20_000


def text_of(topic):
    return "".join(f"{topic} line {n:05}.\n" for n in range(SIZE))[:SIZE]


@hf.source
async def library(topic: str) -> str:
    return text_of(topic)


@hf.worker(tools=[library])
async def research(topic: str) -> str:
    return await library(topic)


def handles(messages):
    return handles_in(str(messages))


def prompt_chars(model):
    """All that the model was sent, in all of its requests, with its tools' definitions."""
    return sum(
        len(str(getattr(part, "content", None) or part.args))
        for request in model.requests
        for message in request.messages
        for part in message.parts
    ) + sum(len(str(request.parameters.function_tools)) for request in model.requests)


def open_all(messages):
    return [
        tool_call("open_artifact", handle=handle, start=start)
        for handle in handles(messages)
        for start in range(0, SIZE, 8000)
    ]


def opened(request):
    return "".join(told.partition("\n")[2] for told in request.told)


TOPICS = [f"topic{n}" for n in range(10)]
ASK_ALL = [tool_call(research, topic=topic) for topic in TOPICS]


async def test_ten_results_of_20_kb_make_prompts_ten_times_smaller_and_all_stay_in_reach():
    by_handle, as_text = ScriptedModel(ASK_ALL, "Done."), ScriptedModel(ASK_ALL, "Done.")
    reader = ScriptedModel(ASK_ALL, open_all, "Done.")
    for model, options in ((by_handle, {}), (as_text, {"handle_over": None}), (reader, {})):
        outcome = await hf.run(hf.Agent("lead", model=model, tools=[research], **options))
        assert (outcome.status, len(outcome.evidence)) == ("completed", 10)

    print(f"{prompt_chars(as_text)} characters as text, {prompt_chars(by_handle)} by handle")
    assert prompt_chars(as_text) >= 10 * prompt_chars(by_handle)
    assert opened(reader.requests[2]) == "".join(map(text_of, TOPICS))
    offered = [[tool.name for tool in each.parameters.function_tools] for each in reader.requests]
    assert "open_artifact" in offered[0] and offered[0] == offered[1] == offered[2]


async def test_a_handle_goes_to_a_function_as_its_content_and_to_an_agent_as_itself():
    got = []

    @hf.worker
    async def by_value(text: str, more: list[str]) -> int:
        got.extend([text, *more])
        return 1

    @hf.worker
    async def by_handle(text: hf.Artifact[str]) -> int:
        got.append(text.open())
        return 1

    inner = ScriptedModel(
        lambda said: tool_call("open_artifact", handle=handles(said)[0], search="LINE 00900"),
        "tea line 00900.",
    )
    quoter = hf.Agent("quoter", model=inner, output=Annotated[str, hf.Quoted(library)])

    def pass_on(said):
        (handle,) = handles(said)
        return [
            tool_call(by_value, text=handle, more=[handle]),
            tool_call(by_handle, text=handle),
            tool_call(quoter, prompt=f"Quote {handle}."),
        ]

    model = ScriptedModel(tool_call(research, topic="tea"), pass_on, "Done.")
    outcome = await hf.run(
        hf.Agent("lead", model=model, tools=[research, by_value, by_handle, quoter])
    )

    assert (outcome.status, len(outcome.evidence)) == ("completed", 1)
    assert got == [text_of("tea")] * 3
    assert model.requests[2].told == ["1", "1", "tea line 00900."]
    assert len(inner.requests[0].told[0]) < 1000
    assert inner.requests[1].told[0].startswith("At 14404: ")


async def test_opening_is_no_evidence_and_a_handle_that_was_not_handed_over_stays_shut():
    known = []

    def open_both(_):
        return [tool_call("open_artifact", handle=each.id, field="rows.1") for each in known]

    models = [ScriptedModel(open_both, "It is b.") for _ in range(2)]
    drafter = hf.Agent("drafter", model=models[0])
    checker = hf.Agent("checker", model=models[1], tools=[library], repairs=0)

    @hf.flow
    async def team():
        for name in ("guess", "private"):
            known.append(await hf.artifact(name, {"rows": ["a", "b"]}))
        drafted = await hf.handoff(drafter, "Which?", table=known[0])
        checked = await hf.handoff(checker, "Which?", table=known[0])
        return drafted.inference, len(drafted.evidence), checked.reason.code

    assert (await hf.run(team)).value == (True, 0, "no_evidence")
    handed, other = models[0].requests[1].told
    assert handed.endswith("\nb") and other.startswith("Not opened")


async def test_a_partial_result_keeps_its_status_and_a_rejected_one_gets_no_handle():
    @hf.worker
    async def half() -> str:
        hf.report(missing="the end")
        return text_of("half")

    model = ScriptedModel([tool_call(half), tool_call(research, topic="tea")], "Done.")
    refused = hf.options(research, checks=[lambda _: False])
    assert (await hf.run(hf.Agent("lead", model=model, tools=[half, refused]))).status == "partial"
    partial, rejected = model.requests[1].told
    assert "Missing: the end" in partial and handles(partial) and len(partial) < 1000
    assert not handles(rejected) and "tea line" not in rejected


async def test_a_resumed_agent_has_the_same_handles_and_repeats_no_request():
    ask = tool_call("report_problem", kind="needs_person", detail="Read on?")
    model = ScriptedModel(ASK_ALL[:2], ask, open_all, "Done.", by_turn=True)
    outcome = await across_a_park(hf.Agent("lead", model=model, tools=[research]))

    assert (outcome.status, len(outcome.evidence), len(model.requests)) == ("completed", 2, 4)
    assert opened(model.requests[3]) == "".join(map(text_of, TOPICS[:2]))
