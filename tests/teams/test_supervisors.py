import asyncio

import pytest
from pydantic import BaseModel

import handoffs as hf
from handoffs.testing import ScriptedModel, tool_call
from tests.teams.crew import Supervised, Work, add_one, counting, decide, exchange_rate, say


async def test_independent_results_of_one_round_all_land():
    def plan(state):
        assert state.value.goal
        return [hf.Task(say, f"{key} {state.count}", into=key) for key in ("code", "report")]

    initial = Work(goal="ship", code="old code", report="old report")
    team = Supervised(plan, lambda s: s.version == 2, initial, max_rounds=1)
    assert (await team.run()).value == Work(goal="ship", code="code 0", report="report 0")


async def test_two_keys_that_hold_the_same_by_chance_stay_independent():
    class Pair(BaseModel):
        left: int = 0
        right: int = 0

    def plan(state):
        return [hf.Task(add_one, state[key], into=key) for key in ("left", "right")]

    team = Supervised(plan, lambda s: s.left == s.right == 3, Pair, max_rounds=3)
    assert (await team.run()).status == "completed"


@hf.worker
async def judge(code: str) -> str:
    return "pass" if "v2" in code else "fail"


@hf.worker
async def judge_state(state: hf.State) -> str:
    return await judge(state.code)


@pytest.mark.parametrize("pass_first", [True, False])
@pytest.mark.parametrize(
    "testing",
    [
        lambda s: hf.Task(judge, s.code, into="report"),
        lambda s: hf.Task(judge, f"Please test {s.code}.", into="report"),
        lambda s: hf.Task(judge_state, s, into="report"),
        lambda s: hf.Task(say, "pass", into="report", reads="code"),
    ],
)
async def test_a_pass_for_version_2_says_nothing_of_version_3(testing, pass_first):
    def plan(state, round):
        tasks = [testing(state), hf.Task(say, "v3", into="code")]
        return (tasks if pass_first else tasks[::-1]) if round == 1 else []

    team = Supervised(plan, lambda s: s.report == "pass", Work(code="v2"))
    await team.halted("deadlock")
    assert team.state.code == "v3"


async def test_a_tester_that_takes_no_argument_still_rests_on_the_code():
    def plan(state, round):
        test = hf.Task(say, "pass" if state.code == "v2" else "fail", into="report")
        write = hf.Task(say, f"v{round}", into="code")
        return {1: [test], 2: [write], 3: [write, test]}.get(round)

    await Supervised(plan, lambda s: s.report == "pass", Work(code="v1")).halted("deadlock")


@pytest.mark.parametrize("initial", [Work(), Work(code="v0"), Work(report="not tested")])
async def test_feedback_is_no_dependency(initial):
    @hf.worker
    async def implement(report: str | None, round: int) -> str:
        return "v2" if round > 3 else f"try {round}"

    def plan(state, round):
        if state.report == "fail" or state.code is None:
            return hf.Task(implement, state.report if round > 1 else None, round, into="code")
        return hf.Task(judge, state.code, into="report")

    outcome = await Supervised(plan, lambda s: s.report == "pass", initial).run()
    assert outcome.value == Work(code="v2", report="pass")


async def test_the_plan_hears_of_a_result_that_did_not_land():
    heard = []

    async def plan(state, outcomes):
        heard.append([each.reason.code for each in outcomes])
        return hf.Task(say, 1 if outcomes else "many", into="count")

    assert (await Supervised(plan, lambda s: s.count).run()).value.count == 1
    assert heard == [[], ["invalid_patch"]]


async def test_a_partial_result_does_not_land():
    @hf.worker
    async def half() -> str:
        hf.report(missing="the rest")
        return "half"

    await Supervised(lambda s: hf.Task(half, into="code"), lambda s: s.code).halted("plateau")


@pytest.mark.parametrize(
    ("plan", "said"),
    [
        (lambda s: [say], "Return a list of hf.Task"),
        (lambda s: hf.Task(say, 1, into="cont"), "'cont', which is no key"),
        (lambda s: hf.Task(say, into="count"), "missing value"),
        (lambda s, outcomes, mood: [], "It may take: outcomes, guidance, round"),
        ("gpt", "Pass `workers=`"),
    ],
)
async def test_a_wrong_plan_is_explained(plan, said):
    outcome = await Supervised(plan, lambda s: False).run()
    assert outcome.status == "failed"
    assert said in outcome.reason.message


# Hierarchy


@hf.worker(tools=[exchange_rate])
async def look_up() -> str:
    return str(await exchange_rate())


@hf.flow
async def department(levels: int) -> str:
    task = hf.Task(department, levels - 1, into="code") if levels else hf.Task(look_up, into="code")
    below = await hf.supervise(Work(), plan=lambda s: task, done=lambda s: s.code)
    if not isinstance(below, hf.Completed):
        return below
    return f"summary of {below.value.code}"


async def test_a_summary_keeps_its_evidence():
    team = Supervised(lambda s: hf.Task(department, 0, into="report"), lambda s: s.report)
    outcome = await team.run()
    assert outcome.value.report == "summary of 1.25"
    assert [fact.value for fact in outcome.evidence] == [1.25]
    assert team.state.entry("report").evidence == outcome.evidence


async def test_a_third_level_of_supervisors_must_be_asked_for():
    def plan(state):
        return hf.Task(department, 1, into="report")

    item = await Supervised(plan, lambda s: s.report).halted("plateau")
    assert "level 3 of supervisors" in item.about
    deeper = await hf.run(Supervised(plan, lambda s: s.report, max_depth=3).flow)
    assert deeper.value.report == "summary of summary of 1.25"


async def test_a_halt_below_reaches_the_one_inbox():
    @hf.worker
    async def below(state: hf.State) -> str:
        await hf.supervise(state, plan=counting, done=lambda s: s.count == 2, max_rounds=1)
        return "counted"

    team = Supervised(lambda s: hf.Task(below, s, into="report"), lambda s: s.report)
    await decide("extend", (await team.halted("round_limit")).id)
    assert (await team.run()).value == Work(report="counted", count=2)


async def test_two_supervisors_share_one_state_without_tripping_each_other():
    @hf.worker
    async def below(state: hf.State, key: str, result: str) -> str:
        await hf.supervise(state, lambda s: hf.Task(say, "made", into=key), lambda s: s[key])
        return result

    def plan(state):
        return [
            hf.Task(below, state, "code", "done", into="goal"),
            hf.Task(below, state, "report", "1", into="count"),
        ]

    outcome = await Supervised(plan, lambda s: s.goal and s.count, max_rounds=1).run()
    assert outcome.value == Work(goal="done", code="made", report="made", count=1)


async def test_a_draft_from_good_facts_is_still_an_inference():
    def plan(state):
        if state.code is None:
            return hf.Task(look_up, into="code")
        return hf.Task(say, f"{state.code} will last", into="report")

    team = Supervised(plan, lambda s: s.report)
    await team.run()
    code, report = team.state.entry("code"), team.state.entry("report")
    assert (code.inference, report.inference, team.seen.inference) == (False, True, True)
    assert report.evidence == code.evidence


async def test_done_is_judged_again_if_the_state_changes_under_it():
    async def done(state):
        passed = state.report == "pass"
        if passed and state.code == "v2":
            await asyncio.create_task(say_v3(state))
        return passed

    @hf.worker
    async def say_v3(state: hf.State) -> None:
        await state.apply({"code": "v3"}, state.version)

    def plan(state):
        return hf.Task(judge, state.code, into="report")

    await Supervised(plan, done, Work(code="v2")).halted("plateau")


# A model's plan


def planned(worker, into, task="", reads=()):
    return {"tasks": [{"worker": worker, "task": task, "reads": reads, "into": into}]}


async def test_a_model_plans_from_outcomes_and_previews_alone():
    long_answer = "The rate is 1.25. " * 1000
    writing = ScriptedModel(["thinking aloud", tool_call(exchange_rate)], long_answer)
    writer = hf.Agent("writer", model=writing, tools=[exchange_rate], description="Writes code.")
    planning = ScriptedModel(
        planned("writer", "code", "Write.", ["goal"]), planned("judge", "report")
    )
    planner = hf.Agent("boss", model=planning, instructions="Be brief.")

    team = Supervised(planner, lambda s: s.report, Work(goal="ship"), workers=[writer, judge])

    assert (await team.run()).value == Work(goal="ship", code=long_answer, report="fail")
    assert writing.requests[0].told == ['Write.\n\ngoal: "ship"']
    (prompt,) = planning.requests[1].told
    assert "writer into code: completed" in prompt and "Writes code." in prompt
    assert len(prompt) < len(long_answer) / 20
    assert "thinking aloud" not in repr(planning.requests)


async def test_a_model_is_told_a_persons_guidance():
    model = ScriptedModel({"tasks": []}, planned("say", "code", "v1"))
    team = Supervised(model, lambda s: s.code, workers=[say], goal="Have code.")
    await decide("answer", (await team.halted("deadlock")).id, "Ask say.")
    assert (await team.run()).value.code == "v1"
    assert all(part in model.requests[1].told[0] for part in ("Have code.", "Ask say."))


def plan_of(*tasks):
    return {"tasks": [planned(*task)["tasks"][0] for task in tasks]}


async def test_a_plan_that_uses_a_key_twice_or_too_early_goes_back_with_that_key():
    @hf.worker
    async def test(code: str | None) -> str:
        return f"{code} passes"

    write = "say", "code", "v1"
    plans = plan_of(write, write), plan_of(write, ("test", "report")), plan_of(write)
    model = ScriptedModel(*plans, planned("test", "report"))
    outcome = await Supervised(model, lambda s: s.report, workers=[say, test]).run()

    assert outcome.value.report == "v1 passes"
    assert "The key `code` is used twice or more, by say and say" in model.requests[1].told[0]
    assert "test reads `code`, which has no value until say" in model.requests[2].told[0]
    assert "test needs code" in model.requests[0].messages[0].instructions


async def test_a_plan_that_keeps_using_a_key_twice_stands_and_halts_on_the_conflict():
    model = ScriptedModel(*[plan_of(("say", "code", "v1"), ("say", "code", "v2"))] * 3)
    await Supervised(model, lambda s: s.code, workers=[say]).halted("conflict")


async def test_a_provider_failure_in_the_planner_fails_the_team_and_can_be_resumed():
    model = ScriptedModel(ValueError("no such region"), planned("say", "code", "v1"))
    team = Supervised(model, lambda s: s.code, workers=[say])
    assert "no such region" in (await team.run()).reason.message
    assert (await team.run()).value.code == "v1"


async def test_a_model_cannot_get_a_write_repeated_through_another_worker():
    opened = []

    @hf.effect
    async def open_request(title: str) -> None:
        opened.append(title)

    def opener(name):
        @hf.worker(name=name, tools=[open_request])
        async def work(title: str) -> str:
            await open_request(title)
            raise ValueError("lost my place")

        return work

    model = ScriptedModel(planned("one", "code", "Fix it"), planned("two", "code", "Fix the bug"))
    outcome = await Supervised(model, lambda s: s.code, workers=map(opener, ["one", "two"])).run()
    assert (outcome.status, opened) == ("input_required", ["Fix it"])


async def test_an_agent_that_is_handed_a_state_is_told_its_value():
    model = ScriptedModel("fine")
    task = lambda s: hf.Task(hf.Agent("reader", model=model), work=s, into="report")  # noqa: E731
    await Supervised(task, lambda s: s.report, Work(goal="ship")).run()
    assert '"goal":"ship"' in model.requests[0].told[0]


async def test_a_flow_around_a_supervisor_keeps_its_result_an_inference():
    def plan(state):
        if state.code is None:
            return hf.Task(look_up, into="code")
        return hf.Task(say, f"{state.code} will last", into="report")

    @hf.flow
    async def around():
        return (await hf.supervise(Work(), plan, lambda s: s.report)).value

    assert (await hf.run(around)).inference


async def test_a_task_whose_result_cannot_land_writes_once_and_the_halt_names_it():
    sent = []

    @hf.effect
    async def mail(to):
        sent.append(to)

    @hf.worker(tools=[mail])
    async def notifier():
        await mail("ada")
        return ["not", "text"]

    team = Supervised(lambda state: hf.Task(notifier, into="report"), lambda s: s.report)
    halt = await team.halted("plateau")
    assert "notifier was rejected" in halt.text and "report" in halt.text
    await decide("extend", halt.id)
    await team.halted("plateau")
    assert sent == ["ada"]
