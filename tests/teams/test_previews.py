"""A model that plans sees long results as handles. The models are scripted."""

from pydantic import create_model

import handoffs as hf
from handoffs.ledger.views import find_step
from handoffs.testing import ScriptedModel, tool_call
from tests.agents.test_handles import (
    TOPICS,
    handles,
    open_all,
    opened,
    prompt_chars,
    research,
    text_of,
)
from tests.support import across_a_park

Findings = create_model(
    "Findings", size=(int, 0), note=(str, ""), **dict.fromkeys(TOPICS, (str, ""))
)
GATHER = {"tasks": [{"worker": "research", "task": topic, "into": topic} for topic in TOPICS]}


@hf.worker
async def measure(text: str) -> int:
    return len(text)


def measure_first(said):
    return {"tasks": [{"worker": "measure", "task": (handles(said) or ["x"])[0], "into": "size"}]}


def team(plan, *workers):
    @hf.flow
    async def survey():
        return await hf.supervise(Findings(), plan, lambda s: s.size, [research, measure, *workers])

    return survey


async def test_ten_results_of_20_kb_make_prompts_ten_times_smaller_and_all_stay_in_reach():
    by_handle, as_text = ScriptedModel(GATHER, measure_first), ScriptedModel(GATHER, measure_first)
    reader = ScriptedModel(GATHER, open_all, measure_first)
    for plan in (hf.Agent("planner", model=as_text, handle_over=None), reader, by_handle):
        outcome = await hf.run(team(plan))
        assert (outcome.status, len(outcome.evidence)) == ("completed", 10)

    print(f"{prompt_chars(as_text)} characters as text, {prompt_chars(by_handle)} by handle")
    assert prompt_chars(as_text) >= 10 * prompt_chars(by_handle)
    assert opened(reader.requests[2]) == "".join(map(text_of, TOPICS))
    assert outcome.value.size == 20_000
    async with hf.Runtime() as runtime:
        replies = [
            each for each in await runtime.messages(outcome.run) if each.sender == "research"
        ]
    assert {each.artifacts[0] for each in replies} == set(handles(by_handle.requests[1].told))


async def test_a_handle_in_a_task_brings_its_keys_facts_and_lasts_through_a_resume():
    def summarise_first(said):
        return {
            "tasks": [{"worker": "writer", "task": f"Sum up {handles(said)[0]}", "into": "note"}]
        }

    writing = ScriptedModel(
        tool_call("report_problem", kind="needs_person", detail="Read it?"),
        lambda said: tool_call("open_artifact", handle=handles(said)[0], length=6),
        "It is about topic0.",
    )
    planning = ScriptedModel(GATHER, summarise_first, measure_first)
    writer = hf.Agent("writer", model=writing, can_report=True)
    outcome = await across_a_park(team(planning, writer))

    assert (outcome.value.note, opened(writing.requests[2])) == ("It is about topic0.", "topic0")
    assert handles(planning.requests[1].told) == handles(planning.requests[2].told)
    async with hf.Runtime() as runtime:
        (reply,) = [each for each in await runtime.messages("parked") if each.sender == "writer"]
        _, step = await find_step(runtime.host.ledger, reply.id)
    assert [fact.scope for fact in step.evidence] == [{"topic": "topic0"}]
