"""Resuming a conversation. The model is scripted; the processes and the ledger are real."""

import asyncio

from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, ThinkingPart

import handoffs as hf
from handoffs.testing import ScriptedModel, tool_call
from tests.agents.rates import READ_BOTH, RIGHT, analyst
from tests.support import across_a_park, answer_all, query, until

ASK = tool_call("report_problem", kind="needs_person", detail="Which region?")

KILLED = """
    import asyncio, sys
    import handoffs as hf
    from handoffs.testing import ScriptedModel, tool_call

    def note(line):
        with open("calls", "a") as file:
            print(line, file=file)

    @hf.source
    async def read(n: int) -> int:
        note(f"read {n}")
        return n

    def first(messages):
        note("first reply")
        n = int(messages[0].parts[0].content)
        return [tool_call(read, n=n), tool_call(read, n=n + 10)]

    async def second(messages):
        if sys.argv[1] == "hang":
            note("hanging")
            await asyncio.Event().wait()
        return sum(int(part.content) for part in messages[-1].parts)

    model = ScriptedModel(first, second, by_turn=True)
    adder = hf.Agent("adder", model=model, tools=[read], output=int)

    @hf.flow
    async def main():
        return [outcome.value for outcome in await hf.fan_out(adder, ["1", "2", "3"])]

    outcome = hf.run_sync(main, id="one")
    print(outcome.value, len(model.requests), outcome.usage.model_calls)
"""


async def test_after_kill_9_no_finished_model_call_or_read_is_repeated(programs):
    process = programs.start(KILLED, "hang")
    await until(lambda: programs.lines("calls").count("hanging") == 3)
    process.kill()
    assert process.communicate() == ("", "")  # and so no banner
    before = programs.lines("calls")

    # Six calls were answered; the three that the kill cut off stay charged.
    assert programs.run(KILLED, "finish") == "[12, 14, 16] 3 9"
    assert programs.lines("calls") == before


async def test_a_model_can_ask_a_person_and_goes_on_with_what_it_had():
    thought = ThinkingPart("Hm.", signature="sealed", provider_name="scripted")
    model = ScriptedModel(ModelResponse([thought, *READ_BOTH]), ASK, RIGHT)
    outcome = await across_a_park(analyst(model), service="pay")

    assert (outcome.value, outcome.usage.model_calls) == (RIGHT, 3)
    _, live, resumed = model.requests
    assert resumed.messages[1] == live.messages[1]
    assert resumed.told == ["The person answered: yes"]


async def test_a_resume_repairs_again_although_the_check_would_now_hold():
    accepted = {"second"}
    model = ScriptedModel("first", ASK, "second")
    agent = hf.Agent("drafter", model=model, checks=[accepted.__contains__], can_report=True)

    assert (await hf.run(agent, id="one")).status == "input_required"
    accepted.add("first")
    await answer_all()

    assert (await hf.run(agent, id="one")).value == "second"
    model.assert_finished()


async def test_an_objection_to_one_answer_is_not_replayed_against_another():
    model = ScriptedModel("lower", ModelHTTPError(500, "big"), "UPPER")
    for instructions in ("Old.", "New."):
        agent = hf.Agent("drafter", model=model, instructions=instructions, checks=[str.isupper])
        outcome = await hf.run(agent, id="one")

    assert outcome.value == "UPPER"


async def test_identical_parallel_calls_keep_their_own_results():
    started, second_ended = [], asyncio.Event()

    @hf.source
    async def ticket() -> int:
        started.append(number := len(started))
        await second_ended.wait() if number == 0 else second_ended.set()
        return number

    model = ScriptedModel([tool_call(ticket)] * 2, ASK, "Done.")
    await across_a_park(hf.Agent("clerk", model=model, tools=[ticket]))

    assert [part.content for part in model.requests[-1].messages[2].parts] == ["0", "1"]
    assert started == [0, 1]
    model.assert_finished()


async def test_continuing_after_an_outage_repeats_only_the_request_that_failed(quick_retries):
    outage = [ModelHTTPError(500, "big")] * 8  # over six tries, so the resume needs its own
    model = ScriptedModel(READ_BOTH, *outage, RIGHT)

    assert (await hf.run(analyst(model), service="pay", id="one")).status == "failed"
    assert (await hf.run(analyst(model), service="pay", id="one")).value == RIGHT
    model.assert_finished()


async def test_a_reply_to_other_instructions_is_not_replayed():
    model = ScriptedModel(READ_BOTH, ModelHTTPError(400, "big"), READ_BOTH, RIGHT)
    await hf.run(analyst(model), service="pay", id="one")
    outcome = await hf.run(analyst(model, instructions="New."), service="pay", id="one")

    assert outcome.value == RIGHT
    model.assert_finished()


async def test_the_ledger_grows_with_what_is_new(tmp_path):
    @hf.source
    async def page(n: int) -> str:
        return f"{n:04}" * 100

    async def size(turns):
        model = ScriptedModel(*(tool_call(page, n=n) for n in range(turns)), "Done.")
        ledger = tmp_path / f"{turns}.db"
        agent = hf.Agent("reader", model=model, tools=[page], max_turns=turns + 1)
        assert (await hf.run(agent, ledger=ledger)).value == "Done."
        return query(ledger, "SELECT sum(length(body)) FROM records")[0][0]

    assert await size(100) < 11 * await size(10)
