import json
import signal

import pytest

import handoffs as hf
from handoffs.testing import ScriptedModel, tool_call
from tests.evaluation.rig import Shop, scored
from tests.support import PATIENCE_S, answer_all, handed_off


@hf.worker
async def old(n: int) -> str:
    return "old"


@hf.worker
async def new(n: int) -> str:
    return "new"


@hf.flow
async def sides(share: float) -> list[str]:
    return [it.value for it in await hf.fan_out(hf.split(old, new, share=share), range(300))]


async def test_a_task_goes_the_same_way_in_any_process_and_a_larger_share_only_adds(programs):
    tenth, third = [(await hf.run(sides, share)).value for share in (0.1, 0.3)]
    assert 15 < tenth.count("new") < 45
    assert 65 < third.count("new") < 115
    assert ("new", "old") not in zip(tenth, third, strict=True)
    source = """
        import json, handoffs as hf
        old = hf.worker(name="old")(lambda n: "old")
        new = hf.worker(name="new")(lambda n: "new")
        @hf.flow
        async def sides():
            return [it.value for it in await hf.fan_out(hf.split(old, new, share=0.1), range(60))]
        print(json.dumps(hf.run_sync(sides).value))
    """
    assert json.loads(programs.run(source)) == tenth[:60]


async def test_a_named_task_keeps_its_side_however_it_is_worded():
    both = hf.split(old, new, share=0.5)

    @hf.flow
    async def jobs() -> list[list[str]]:
        named = [hf.options(both, task=job) for job in range(8)]
        return [sorted({it.value for it in await hf.fan_out(job, range(6))}) for job in named]

    assert set(map(tuple, (await hf.run(jobs)).value)) == {("old",), ("new",)}


CRASHES = """
    import os, signal, sys, handoffs as hf

    @hf.effect
    def pay(how: str) -> None:
        with open("paid", "a") as file:
            print(how, file=file)

    def side(name):
        async def work(order: str) -> str:
            await pay(name)
            if sys.argv[2] == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            return name
        return hf.worker(name=name, tools=[pay])(work)

    clerk = hf.split(side("old"), side("new"), share=float(sys.argv[1]))

    @hf.flow
    async def above():
        return await hf.handoff(clerk, "a")

    args = (above,) if sys.argv[3] == "nested" else (clerk, "a")
    print(hf.run_sync(*args, id="run").value)
"""


@pytest.mark.parametrize(("share", "side", "place"), [(1, "new", "root"), (0, "old", "nested")])
def test_a_task_that_was_killed_goes_on_where_it_was_whatever_the_share_is_now(
    programs, share, side, place
):
    assert programs.start(CRASHES, share, "dies", place).wait(PATIENCE_S) == -signal.SIGKILL
    assert programs.run(CRASHES, 1 - share, "lives", place) == side
    assert programs.lines("paid") == [side]


@pytest.mark.parametrize("first_share", [None, 0, 1])
async def test_handing_it_off_again_after_the_share_changed_repeats_no_write(first_share):
    shop, shares, tries = Shop(), [first_share], []

    def side(name, cents):
        async def work(order: str) -> str:
            await shop.pay(order, cents)
            tries.append(name)
            assert len(tries) > 2
            return name

        return shop.worker(work, name=name, retries=1)

    baseline, candidate = side("old", 1), side("new", 2)

    @hf.flow
    async def attempt():
        clerk = baseline if shares[-1] is None else hf.split(baseline, candidate, share=shares[-1])
        return await hf.handoff(clerk, "a")

    @hf.flow
    async def stubborn():
        await hf.handoff(attempt)
        await hf.ask("Again?")
        return await hf.handoff(attempt)

    await hf.run(stubborn, id="run")
    await answer_all()
    shares.append(0 if first_share else 1)
    assert (await hf.run(stubborn, id="run")).status == "completed"
    assert tries == ["new" if first_share else "old"] * 3
    assert shop.touched.count("pay") == 1


async def test_an_agent_can_stand_in_for_a_function_as_a_tool_and_under_its_checks():
    model = ScriptedModel("wrong", "new")
    checked = hf.options(old, checks=[lambda value: value in ("old", "new")])
    both = hf.split(checked, hf.Agent("drafter", model=model), share=1)
    calling = ScriptedModel(tool_call("old", n=3), "Done.")
    await handed_off(hf.Agent("boss", model=calling, tools=[both]), "Ask.")
    assert (model.requests[0].told, calling.requests[1].told) == (["n: 3"], ["new"])


async def test_the_report_has_the_two_side_by_side():
    @hf.worker
    async def broken(n: int) -> str:
        raise ValueError

    @hf.flow
    async def many():
        await hf.fan_out(hf.split(old, broken, share=0.5), range(20))

    await hf.run(many)
    view = await scored()
    rows = [(it["worker"], it["variant"], it["completed_rate"]) for it in view["workers"]]
    assert rows == [("old", "baseline", 1), ("old", "candidate broken", 0)]
    [split] = view["splits"]
    assert split["baseline"]["tasks"] + split["candidate"]["tasks"] == 20
    assert split["p"] < 0.001
    assert (await scored(variant="candidate"))["workers"] == view["workers"][1:]


async def test_a_candidate_that_does_not_fit_is_refused_at_once():
    @hf.worker
    async def counts(n: int) -> int: ...

    @hf.worker
    async def renamed(number: int) -> str: ...

    for message, candidate, share in [
        ("from 0 to 1", new, 10),
        ("does not return", counts, 0.1),
        ("is a flow", sides, 0.1),
        ("already split", hf.split(old, new, share=0), 0.1),
        ("on a queue", hf.options(new, queue="gpu"), 0.1),
        ("one `budget`", hf.options(new, budget=hf.Budget(usd=1)), 0.1),
    ]:
        with pytest.raises(hf.UsageError, match=message):
            hf.split(old, candidate, share=share)
    with pytest.raises(hf.UsageError, match="Wrong arguments for renamed"):
        await hf.run(hf.split(old, renamed, share=0), 1)
