"""One agent going round in circles. The model is scripted."""

import itertools

import pytest

import handoffs as hf
from handoffs.testing import ScriptedModel, tool_call


@hf.source
async def page(number: int) -> str:
    return "nothing here"


async def run(tools, calls, **options):
    """The outcome, and the turns after which the model was warned."""
    model = ScriptedModel(*calls, "The answer is 42.")
    outcome = await hf.run(hf.Agent("seeker", model=model, tools=tools, **options))
    told = ["".join(request.told) for request in model.requests]
    return outcome, [turn for turn, text in enumerate(told) if "nothing new" in text]


def pages(*numbers):
    return [tool_call(page, number=number) for number in numbers]


@pytest.mark.parametrize(
    ("calls", "warned_after"),
    [
        (pages(*[1] * 9), 5),
        (pages(*[1, 2] * 5), 6),
        ([tool_call("no_such_tool")] * 9, 5),
        ([pages(*range(9))] * 3, 2),
    ],
    ids=["one call", "two in turn", "a wrong call", "told first, however many at once"],
)
async def test_it_is_told_after_four_and_stopped_after_four_more(calls, warned_after):
    outcome, warned = await run([page], calls)
    assert (outcome.status, outcome.reason.code, warned) == ("failed", "circling", [warned_after])
    assert outcome.usage.model_calls == len(calls)
    assert "42" not in repr(outcome)


async def test_a_model_that_heeds_the_warning_gets_a_clean_slate():
    outcome, warned = await run([page], pages(*[1] * 8, *[2] * 8))
    assert (outcome.status, warned) == ("completed", [5, 13])


async def test_paging_changing_polls_and_checking_again_after_a_write_are_work():
    states = itertools.cycle(["up", "down"])

    @hf.source
    async def poll() -> str:
        return next(states)

    @hf.effect(contained=True, name="edit_in_circles")
    async def edit(text: str) -> None:
        pass

    calls = [
        *pages(*range(9)),
        *[tool_call(poll)] * 9,
        tool_call(edit, text="a"),
        *pages(*range(9)),
    ]
    outcome, warned = await run([page, poll, edit], calls)
    assert (outcome.status, warned) == ("completed", [])


async def test_an_agent_that_is_meant_to_wait_can_turn_it_off():
    outcome, warned = await run([page], pages(*[1] * 12), max_repeats=None)
    assert (outcome.status, warned) == ("completed", [])
